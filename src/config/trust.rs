//! What the user has granted one repository. It is kept outside the repository, where a clone cannot bring it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::gateway::Allowances;
use crate::host::{Host, create_private_folder};
use crate::repo::Repo;
use crate::text::hex;

pub struct Grants(PathBuf);

impl Grants {
    /// All worktrees of a repository share them.
    pub fn of(host: &Host, repo: &Repo) -> Self {
        let digest = Sha256::digest(repo.common_dir.as_os_str().as_encoded_bytes());
        Self(host.state().join("repositories").join(hex(&digest)))
    }

    pub fn prepare(&self) -> Result<()> {
        create_private_folder(&self.0)
    }

    /// The hosts that `yolo allow --remember` added.
    pub fn allowances(&self) -> Allowances {
        Allowances(self.0.join("allowed"))
    }

    /// The part of `yolo.toml` that needs trust, as it was when the user gave it.
    pub fn trusted(&self) -> Option<toml::Table> {
        fs::read_to_string(self.file()).ok()?.parse().ok()
    }

    pub fn trust(&self, wishes: &toml::Table) -> Result<()> {
        self.prepare()?;
        fs::write(self.file(), wishes.to_string())
            .with_context(|| format!("cannot write {}", self.file().display()))
    }

    pub fn revoke(&self) -> Result<()> {
        fs::remove_file(self.file()).with_context(|| format!("cannot remove {}", self.file().display()))
    }

    fn file(&self) -> PathBuf {
        self.0.join("trusted.toml")
    }
}
