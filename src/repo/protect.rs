//! Putting protected files back to the base's version, in the commit that a check sees.

use std::path::Path;

use anyhow::{Context, Result};
use git2::Oid;

use super::git::fields;
use super::{Identity, Quarantine, Repo, parse_id};
use crate::process::Run;

/// Patterns as in `.gitignore`, in the form that git's commands take.
#[derive(Default)]
pub struct Protection {
    /// Each pattern, and its pathspecs.
    patterns: Vec<(String, Vec<String>)>,
}

impl Protection {
    /// A pattern with a slash counts from the top of the repository, and from `subfolder` too.
    pub fn new(patterns: &[String], subfolder: &Path) -> Self {
        let subfolder = subfolder.to_string_lossy().replace('\\', r"\\").replace('[', r"\[");
        let pathspecs = |pattern: &String| {
            let name = pattern.trim_end_matches('/');
            let path = name.trim_start_matches("./").trim_start_matches('/');
            let starts = if name.contains('/') { vec![".", &subfolder] } else { vec!["**"] };
            let paths = starts.into_iter().map(|start| Path::new(start).join(path).display().to_string());
            paths.flat_map(|path| [format!(":(glob){path}"), format!(":(glob){path}/**")]).collect()
        };
        Self { patterns: patterns.iter().map(|pattern| (pattern.clone(), pathspecs(pattern))).collect() }
    }

    /// The patterns that match no file of `commit`, and so are probably misspelt.
    pub async fn idle_patterns(&self, repo: &Repo, commit: Oid) -> Result<Vec<&str>> {
        let mut idle = Vec::new();
        for (pattern, pathspecs) in &self.patterns {
            let mut list = repo.git();
            list.args([
                "diff-tree",
                "-r",
                "--name-only",
                &repo.empty_tree().await?,
                &commit.to_string(),
                "--",
            ]);
            idle.extend(list.args(pathspecs).bytes().await?.is_empty().then_some(pattern.as_str()));
        }
        Ok(idle)
    }
}

impl Quarantine {
    /// Git's raw diff from `commit` back to the base, for the protected files.
    async fn undoing(&self, commit: Oid, protection: &Protection) -> Result<Vec<u8>> {
        if protection.patterns.is_empty() {
            return Ok(Vec::new());
        }
        let mut diff = self.git();
        diff.args(["diff-tree", "-r", "-z", &commit.to_string(), &self.fork_tree()?.to_string(), "--"]);
        diff.args(protection.patterns.iter().flat_map(|(_, pathspecs)| pathspecs)).bytes().await
    }

    pub async fn protected_changes(&self, commit: Oid, protection: &Protection) -> Result<Vec<Vec<u8>>> {
        Ok(fields(&self.undoing(commit, protection).await?).skip(1).step_by(2).map(Vec::from).collect())
    }

    /// `commit` itself, unless it changed a protected file.
    pub async fn protect(&self, commit: Oid, protection: &Protection) -> Result<Oid> {
        let diff = self.undoing(commit, protection).await?;
        let mut edits = Vec::new();
        for [change, path] in fields(&diff).collect::<Vec<_>>().as_chunks().0 {
            // `:MODE MODE ID ID STATUS`, with the base's second. A mode of zero removes the path.
            let change = change.split(|&byte| byte == b' ').collect::<Vec<_>>();
            let [_, mode, _, id, _] =
                <[_; 5]>::try_from(change).ok().context("git wrote a diff in an unknown form")?;
            edits.extend([mode, b" ", id, b"\t", path, b"\0"].concat());
        }
        if edits.is_empty() {
            return Ok(commit);
        }
        self.git().args(["read-tree", &commit.to_string()]).bytes().await?;
        self.git().args(["update-index", "--replace", "-z", "--index-info"]).feed(&edits).await?;
        let tree = parse_id(&self.git().arg("write-tree").text().await?)?;
        self.write_commit(tree, Some(commit), "Put back the protected files\n", &Identity::anonymous())
    }
}
