//! Submodules and LFS.
