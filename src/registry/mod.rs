//! The package registries that the user's own settings name, and what makes a guest's tools use the same.
//! No file of the repository or the current folder is read.

mod address;
mod apt;
mod cargo;
mod conda;
mod go;
mod netrc;
mod npm;
mod pip;
mod search;
#[cfg(test)]
mod tests;
mod uv;

use std::fmt;
use std::path::{Path, PathBuf};

use secrecy::SecretString;
use url::Url;

use self::search::Search;
use crate::host::Host;
use crate::image::base::BaseImage;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ecosystem {
    Apt,
    Pip,
    Npm,
    Cargo,
    /// A cargo registry whose index is a git repository.
    CargoGit,
    Go,
    Conda,
}

impl fmt::Display for Ecosystem {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Apt => "apt",
            Self::Pip => "pip",
            Self::Npm => "npm",
            Self::Cargo | Self::CargoGit => "cargo",
            Self::Go => "go",
            Self::Conda => "conda",
        })
    }
}

#[derive(Clone)]
pub struct Registry {
    pub ecosystem: Ecosystem,
    /// An origin and a path prefix that ends in `/`, with no login, query or token.
    pub url: Url,
    /// It is the tool's own default, whose known download hosts are listed as registries too.
    pub is_default: bool,
    /// The whole value of an `Authorization` header.
    pub authorization: Option<SecretString>,
    /// Only a proxy that this tool's own settings name. It may hold a login.
    pub proxy: Option<Url>,
}

#[derive(Default)]
pub struct Registries {
    pub all: Vec<Registry>,
    /// The PEM files that the tools' settings name.
    pub authorities: Vec<PathBuf>,
    /// Absolute paths in the guest and their contents, which hold no credential and no proxy.
    pub guest_files: Vec<(String, String)>,
    /// Variables for the guest, likewise.
    pub guest_env: Vec<(String, String)>,
    /// Settings that could not be used. They are named and never quoted, since any may hold a credential.
    pub notices: Vec<String>,
}

impl Registries {
    pub async fn find(host: &Host, image: &BaseImage, debian_mirror: Option<&Url>) -> Self {
        Self::find_under(Path::new("/"), host, image, debian_mirror).await
    }

    /// `root` holds the system-wide settings.
    async fn find_under(root: &Path, host: &Host, image: &BaseImage, debian_mirror: Option<&Url>) -> Self {
        let mut search = Search::new(root, host, image);
        apt::find(&mut search, debian_mirror).await;
        pip::find(&mut search);
        npm::find(&mut search);
        cargo::find(&mut search);
        go::find(&mut search).await;
        conda::find(&mut search).await;
        search.found
    }
}

/// The conda-forge channel, which only a VM that installs toolchains is given.
pub async fn conda_forge(host: &Host, image: &BaseImage) -> Option<Registry> {
    conda::forge(Search::new(Path::new("/"), host, image)).await
}
