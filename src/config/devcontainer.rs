//! The part of a repository's `devcontainer.json` that a VM can follow.

use std::path::Path;

use crate::image::oci::Source;

#[derive(Debug, Default)]
pub struct Devcontainer {
    /// From a registry only.
    pub image: Option<Source>,
    /// A value may hold `${containerEnv:NAME}` or `${containerEnv:NAME:DEFAULT}`.
    pub env: Vec<(String, String)>,
    /// Shell scripts for the top of the workspace. Each stops at its first failure.
    pub setup: Option<String>,
    pub start: Option<String>,
    /// What is not supported, or why the file cannot be used.
    pub notices: Vec<String>,
}

/// `None` if the checkout has no such file.
pub fn read(_checkout: &Path) -> Option<Devcontainer> {
    None
}
