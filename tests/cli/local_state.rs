//! Uncommitted work, copied files and kept artefacts.
