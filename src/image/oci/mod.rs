//! Container images, from a registry or an archive.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Result, bail};
use bytesize::ByteSize;

use crate::event::Reporter;
use crate::host::Host;

/// What `--image` names.
#[derive(Debug, Clone)]
pub struct Source(String);

pub struct Fetched {
    pub layers: usize,
    pub env: Vec<(String, String)>,
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

impl Source {
    /// With an archive's relative path taken from `folder`, as for one that a settings file names.
    pub fn anchored(self, _folder: &Path) -> Self {
        self
    }

    /// What the cache knows it by. It asks no server, and it changes when an archive does.
    pub fn identity(&self) -> Result<String> {
        Ok(self.0.clone())
    }

    /// Writes the layers into `folder` as `0.tar`, `1.tar`..., which together are no larger than `limit`.
    pub async fn fetch(
        &self,
        _host: &Host,
        _folder: &Path,
        _limit: ByteSize,
        _reporter: &Reporter,
    ) -> Result<Fetched> {
        bail!("cannot fetch {self} yet")
    }
}
