//! Which files a result changes, and by how much.

use std::path::PathBuf;

use anyhow::{Context, Result};
use git2::Oid;
use tokio::process::Command;

use super::git::{STREAMING, fields};
use super::{Change, Quarantine, Repo};
use crate::process::Run;

#[derive(Debug, Clone)]
pub struct FileChange {
    pub path: Vec<u8>,
    pub renamed_from: Option<Vec<u8>>,
    /// Lines added and removed. A binary or very large file has none.
    pub lines: Option<(u64, u64)>,
}

impl Quarantine {
    /// Empty when the workspace ended as the fork is.
    pub async fn changes(&self, commit: Oid) -> Result<Vec<FileChange>> {
        let mut diff = self.git();
        diff.args(STREAMING).args(["diff-tree", "-r", "--find-renames"]).args(FileChange::OPTIONS);
        diff.args(self.unfold([self.fork, Some(commit)])?.map(|tree| tree.to_string()));
        FileChange::list(diff).await
    }
}

impl Repo {
    pub async fn changes(&self, change: Change, borrowed: &[PathBuf]) -> Result<Vec<FileChange>> {
        let whole = self.unfold(change, borrowed.into()).await?;
        FileChange::list(self.diff(whole.change, &whole.borrowed, &FileChange::OPTIONS).await?).await
    }
}

impl FileChange {
    pub const OPTIONS: [&str; 2] = ["-z", "--numstat"];

    /// From a diff with those options.
    pub async fn list(mut diff: Command) -> Result<Vec<Self>> {
        parse(&diff.bytes().await?).context("git wrote a diffstat in an unknown form")
    }
}

/// Reads `ADDED<tab>REMOVED<tab>PATH`. A rename has no path there, and two more fields.
fn parse(output: &[u8]) -> Option<Vec<FileChange>> {
    let mut fields = fields(output);
    let mut changes = Vec::new();
    while let Some(field) = fields.next() {
        let mut parts = field.splitn(3, |&byte| byte == b'\t');
        let mut number = || str::from_utf8(parts.next()?).ok()?.parse().ok();
        let lines = number().zip(number());
        let (renamed_from, path) = match parts.next()? {
            b"" => (Some(fields.next()?.into()), fields.next()?),
            path => (None, path),
        };
        changes.push(FileChange { path: path.into(), renamed_from, lines });
    }
    Some(changes)
}
