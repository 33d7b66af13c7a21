//! Pinned toolchains, which take minutes to install.
