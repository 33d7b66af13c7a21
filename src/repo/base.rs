//! The commit that a run starts from, and the refs that lead into its history.

use anyhow::Result;
use git2::Oid;

use super::{Repo, parse_id};
use crate::error::Problem;
use crate::process::Run;

/// The guest's branch when the user has none checked out at the base.
const DETACHED_BRANCH: &str = "refs/heads/work";

pub struct Base {
    /// A repository without commits has none.
    pub commit: Option<Oid>,
    /// Whether it is what the user has checked out.
    pub is_head: bool,
    /// The full name of the branch that the guest is on.
    pub(super) branch: String,
}

impl Repo {
    pub async fn base(&self, revision: Option<&str>) -> Result<Base> {
        let (head, branch) = tokio::try_join!(self.resolve("HEAD"), self.current_branch())?;
        let commit = match revision {
            None => head,
            Some(revision) => Some(self.resolve(revision).await.ok().flatten().ok_or_else(|| {
                Problem::usage(
                    format!("`{revision}` names no commit here"),
                    "list the branches with: git branch --all",
                )
            })?),
        };
        let branch = branch.filter(|_| commit == head).unwrap_or(DETACHED_BRANCH.into());
        Ok(Base { commit, is_head: commit == head, branch })
    }

    async fn resolve(&self, revision: &str) -> Result<Option<Oid>> {
        let verify = async |name: &str| {
            self.git().args(["rev-parse", "--verify", "--quiet", "--end-of-options", name]).answer().await
        };
        // In two steps, because a suffix would become part of a revision such as `:/fix`.
        let Some(object) = verify(revision).await? else { return Ok(None) };
        verify(&format!("{object}^{{commit}}")).await?.map(|commit| parse_id(&commit)).transpose()
    }

    pub(super) async fn current_branch(&self) -> Result<Option<String>> {
        self.git().args(["symbolic-ref", "--quiet", "HEAD"]).answer().await
    }

    /// The newest subjects first.
    pub async fn subjects(&self, base: &Base, count: usize) -> Result<Vec<String>> {
        let Some(commit) = base.commit else { return Ok(Vec::new()) };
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
