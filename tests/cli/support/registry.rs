//! A real container registry on loopback.
