//! Putting protected files back to the base's version, in the commit that a check sees.

use std::path::Path;

use anyhow::Result;
use git2::Oid;

use super::submodules::parse_raw_diff;
use super::trees::{self, Difference};
use super::{Change, Identity, Quarantine, Repo};
use crate::process::Run;

/// Patterns as in `.gitignore`, in the form that git's commands take.
#[derive(Default)]
pub struct Protection {
    /// Each pattern, and its pathspecs.
    patterns: Vec<(String, Vec<String>)>,
}

/// A pattern as in `.gitignore`, as globs from the top. One with a slash also counts from `subfolder`.
pub fn globs(pattern: &str, subfolder: &Path) -> Vec<String> {
    let subfolder = subfolder.to_string_lossy().replace('\\', r"\\").replace('[', r"\[");
    let name = pattern.trim_end_matches('/');
    let path = name.trim_start_matches("./").trim_start_matches('/');
    let starts = if name.contains('/') { vec![".", &subfolder] } else { vec!["**"] };
    starts.into_iter().map(|start| Path::new(start).join(path).display().to_string()).collect()
}

impl Protection {
    pub fn new(patterns: &[String], subfolder: &Path) -> Self {
        let pathspecs = |pattern: &String| {
            let globs = globs(pattern, subfolder).into_iter();
            globs.flat_map(|glob| [format!(":(glob){glob}"), format!(":(glob){glob}/**")]).collect()
        };
        Self { patterns: patterns.iter().map(|pattern| (pattern.clone(), pathspecs(pattern))).collect() }
    }

    /// The patterns that match no file of `commit`, and so are probably misspelt.
    pub async fn idle_patterns(&self, repo: &Repo, commit: Oid) -> Result<Vec<&str>> {
        let mut idle = Vec::new();
        if self.patterns.is_empty() {
            return Ok(idle);
        }
        let all = repo.unfold(Change { base: None, commit }, Vec::new()).await?;
        for (pattern, pathspecs) in &self.patterns {
            let mut list = repo.diff(all.change, &all.borrowed, &["--name-only"]).await?;
            idle.extend(list.args(pathspecs).bytes().await?.is_empty().then_some(pattern.as_str()));
        }
        Ok(idle)
    }
}

impl Quarantine {
    /// The way from `commit` back to the base, for the protected files.
    async fn undoing(&self, commit: Oid, protection: &Protection) -> Result<Vec<Difference>> {
        if protection.patterns.is_empty() {
            return Ok(Vec::new());
        }
        let mut diff = self.git();
        diff.args(["diff-tree", "-r", "-z"])
            .args(self.unfold([Some(commit), self.fork])?.map(|tree| tree.to_string()));
        parse_raw_diff(
            &diff
                .arg("--")
                .args(protection.patterns.iter().flat_map(|(_, pathspecs)| pathspecs))
                .bytes()
                .await?,
        )
    }

    pub async fn protected_changes(&self, commit: Oid, protection: &Protection) -> Result<Vec<Vec<u8>>> {
        Ok(self.undoing(commit, protection).await?.into_iter().map(|change| change.path).collect())
    }

    /// `commit` itself, unless it changed a protected file.
    pub async fn protect(&self, commit: Oid, protection: &Protection) -> Result<Oid> {
        let undoing = self.undoing(commit, protection).await?.into_iter();
        let edits = undoing.map(|change| (change.path, change.new)).collect::<Vec<_>>();
        if edits.is_empty() {
            return Ok(commit);
        }
        let tree = trees::edit(&self.objects, Some(self.tree(commit)?), &edits)?;
        self.write_commit(tree, Some(commit), "Put back the protected files\n", &Identity::anonymous())
    }
}
