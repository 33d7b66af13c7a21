//! Setup layers and services.
