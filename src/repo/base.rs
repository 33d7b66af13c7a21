//! The commit that a run starts from, and the refs that lead into its history.

use std::path::PathBuf;

use anyhow::Result;
use git2::Oid;

use super::Repo;
use crate::error::Problem;
use crate::process::Run;

/// The guest's branch when the user has none checked out at the base.
const DETACHED_BRANCH: &str = "work";

#[derive(Clone, Default)]
pub struct Base {
    /// What the guest starts on. A repository without commits has none.
    pub commit: Option<Oid>,
    /// What the result is measured against: the same, unless the run continues earlier work.
    pub fork: Option<Oid>,
    /// Whether it is what the user has checked out.
    pub is_head: bool,
    /// The branch that it was taken from, and that a pull request would be for.
    pub branch: Option<String>,
    /// Whether it has the user's uncommitted work.
    pub is_dirty: bool,
    /// The untracked files and folders that are copied in beside it, and that no result may hold.
    pub copied: Vec<PathBuf>,
    /// The paths that the user gave for those.
    pub named: Vec<PathBuf>,
}

impl Base {
    pub(super) fn guests_branch(&self) -> String {
        format!("refs/heads/{}", self.branch.as_deref().filter(|_| self.is_head).unwrap_or(DETACHED_BRANCH))
    }
}

impl Repo {
    pub async fn base(&self, revision: Option<&str>) -> Result<Base> {
        let (head, current) = tokio::try_join!(self.resolve("HEAD"), self.current_branch())?;
        let Some(revision) = revision else {
            return Ok(Base { commit: head, fork: head, is_head: true, branch: current, ..Base::default() });
        };
        let commit = Some(self.resolve(revision).await.ok().flatten().ok_or_else(|| {
            Problem::usage(
                format!("`{revision}` names no commit here"),
                "list the branches with: git branch --all",
            )
        })?);
        let mut name = self.git();
        let name = name
            .args(["rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", revision])
            .text()
            .await?;
        let of_remote = || Some(name.strip_prefix("refs/remotes/")?.split_once('/')?.1);
        let branch = name.strip_prefix("refs/heads/").or_else(of_remote).map(String::from);
        Ok(Base { commit, fork: commit, is_head: commit == head, branch, ..Base::default() })
    }

    /// Its short name.
    pub async fn current_branch(&self) -> Result<Option<String>> {
        let name = self.git().args(["symbolic-ref", "--quiet", "HEAD"]).answer().await?;
        Ok(name.and_then(|name| name.strip_prefix("refs/heads/").map(String::from)))
    }

    /// The newest subjects first.
    pub async fn subjects(&self, commit: Option<Oid>, count: usize) -> Result<Vec<String>> {
        let Some(commit) = commit else { return Ok(Vec::new()) };
        let mut log = self.git();
        log.args([
            "log",
            "--no-merges",
            "--no-show-signature",
            "--encoding=UTF-8",
            "--format=%s",
            &format!("-{count}"),
        ]);
        Ok(log.args([&commit.to_string(), "--"]).text().await?.lines().map(String::from).collect())
    }

    /// What builds and agents ask for: the tags in the history, and where it left the remote's default
    /// branch. Each is an id and a full name.
    pub(super) async fn refs_into(&self, commit: Oid) -> Result<Vec<(String, String)>> {
        let mut tags = self.git();
        tags.args([
            "for-each-ref",
            "--format=%(objectname) %(refname)",
            &format!("--merged={commit}"),
            "refs/tags",
        ]);
        let (tags, upstream) = tokio::try_join!(tags.text(), self.fork_from_origin(commit))?;
        let tags =
            tags.lines().filter_map(|line| line.split_once(' ')).map(|(id, name)| (id.into(), name.into()));
        Ok(tags.chain(upstream).collect())
    }

    async fn fork_from_origin(&self, commit: Oid) -> Result<Option<(String, String)>> {
        let mut list = self.git();
        list.args(["for-each-ref", "--format=%(if)%(symref)%(then)%(symref)%(else)%(refname)%(end)"]);
        let list = list
            .args(["HEAD", "main", "master"].map(|name| format!("refs/remotes/origin/{name}")))
            .text()
            .await?;
        let Some(default) = list.lines().next() else { return Ok(None) };
        let fork = self.git().args(["merge-base", &commit.to_string(), default]).answer().await?;
        Ok(fork.map(|fork| (fork, default.into())))
    }
}
