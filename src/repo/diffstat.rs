//! Which files a result changes, and by how much.

use anyhow::{Context, Result};

use super::git::fields;
use super::{Quarantine, Work};
use crate::process::Run;

#[derive(Debug, Clone)]
pub struct FileChange {
    pub path: Vec<u8>,
    pub renamed_from: Option<Vec<u8>>,
    /// Lines added and removed. A binary or very large file has none.
    pub lines: Option<(u64, u64)>,
}

impl Quarantine {
    /// Empty when the workspace ended as it began.
    pub async fn changes(&self, work: &Work) -> Result<Vec<FileChange>> {
        let mut diff = self.git();
        diff.args(["-c", "core.bigFileThreshold=8m", "diff-tree", "-r", "-z", "--numstat", "--find-renames"]);
        let output = diff.args([self.base_tree()?, work.tree].map(|tree| tree.to_string())).bytes().await?;
        parse(&output).context("git wrote a diffstat in an unknown form")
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
