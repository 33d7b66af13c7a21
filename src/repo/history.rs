//! Questions about the commits in the user's repository.

use std::path::PathBuf;

use anyhow::Result;
use git2::Oid;
use tokio::process::Command;

use super::git::alternate;
use super::{Change, Repo, parse_id};
use crate::process::Run;

impl Repo {
    pub async fn resolve(&self, revision: &str) -> Result<Option<Oid>> {
        let verify = async |name: &str| {
            self.git().args(["rev-parse", "--verify", "--quiet", "--end-of-options", name]).answer().await
        };
        // In two steps, because a suffix would become part of a revision such as `:/fix`.
        let Some(object) = verify(revision).await? else { return Ok(None) };
        verify(&format!("{object}^{{commit}}")).await?.map(|commit| parse_id(&commit)).transpose()
    }

    pub(super) async fn empty_tree(&self) -> Result<String> {
        self.git().args(["hash-object", "-t", "tree", "--stdin"]).text().await
    }

    pub(super) async fn name_or_empty_tree(&self, id: Option<Oid>) -> Result<String> {
        match id {
            Some(id) => Ok(id.to_string()),
            None => self.empty_tree().await,
        }
    }

    /// Every commit descends from itself, and from no commit at all.
    pub async fn descends(&self, commit: Oid, ancestor: Option<Oid>) -> Result<bool> {
        let Some(ancestor) = ancestor else { return Ok(true) };
        let mut ask = self.git();
        ask.args(["merge-base", "--is-ancestor", &ancestor.to_string(), &commit.to_string()]);
        Ok(ask.answer().await?.is_some())
    }

    /// Where `commit` last met any of `others`.
    pub async fn fork_point(&self, commit: Oid, others: &[Oid]) -> Result<Option<Oid>> {
        if others.is_empty() {
            return Ok(None);
        }
        let ids = [commit].into_iter().chain(others.iter().copied()).map(|id| id.to_string());
        self.git().arg("merge-base").args(ids).answer().await?.as_deref().map(parse_id).transpose()
    }

    /// What `tips` reach and `known` do not, newest first. Those of `known` that are not here hide nothing.
    pub async fn commits(
        &self,
        options: &[&str],
        tips: &[Oid],
        known: impl IntoIterator<Item = Oid>,
    ) -> Result<Vec<Oid>> {
        let input =
            tips.iter().map(|tip| format!("{tip}\n")).chain(known.into_iter().map(|id| format!("^{id}\n")));
        let mut list = self.git();
        list.args(["rev-list", "--ignore-missing"]).args(options).arg("--stdin");
        String::from_utf8(list.feed(input.collect::<String>().as_bytes()).await?)?
            .lines()
            .map(parse_id)
            .collect()
    }

    /// Whether HEAD has the change, as it is or as copies of its commits. It is quick, and blind to white space.
    pub async fn has_taken(&self, change: Change, borrowed: &[PathBuf]) -> Result<bool> {
        let Some(head) = self.resolve("HEAD").await? else { return Ok(false) };
        let mut cherry = self.git();
        cherry.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", alternate(borrowed));
        cherry
            .arg("cherry")
            .args([Some(head), Some(change.commit), change.base].iter().flatten().map(Oid::to_string));
        Ok(cherry.text().await?.lines().all(|line| line.starts_with('-')))
    }

    /// Whether the checked-out branch has, or once had, exactly this change.
    pub async fn holds(&self, change: Change, borrowed: &[PathBuf]) -> Result<bool> {
        let (Some(_), Some(head)) = (self.current_branch().await?, self.resolve("HEAD").await?) else {
            return Ok(false);
        };
        if !borrowed.is_empty() && !self.has_taken(change, borrowed).await? {
            return Ok(false);
        }
        for objects in borrowed {
            self.import(objects).await?;
        }
        if self.descends(head, Some(change.commit)).await? || self.adds_nothing(change, Some(head)).await? {
            return Ok(true);
        }
        // Later commits may have edited the same lines again.
        let mut list = self.git();
        let list = list
            .args(["rev-list", "--cherry-mark", "--left-only", &format!("{head}...{}", change.commit)])
            .text()
            .await?;
        let Some(copy) = list.lines().find_map(|line| line.strip_prefix('=')) else { return Ok(false) };
        self.adds_nothing(change, Some(parse_id(copy)?)).await
    }

    /// The full names of the refs that reach `commit`.
    pub async fn refs_with(&self, commit: Oid) -> Result<Vec<String>> {
        let mut list = self.git();
        list.args(["for-each-ref", "--format=%(refname)", &format!("--contains={commit}")]);
        Ok(list.text().await?.lines().map(String::from).collect())
    }

    /// The first of `paths`, compared without case, that is a file in `commit`.
    pub async fn read_first(&self, commit: Oid, paths: &[&str]) -> Result<Option<Vec<u8>>> {
        let mut list = self.git();
        list.args(["diff-tree", "-r", "--name-only", &self.empty_tree().await?, &commit.to_string(), "--"]);
        let found = list.args(paths.iter().map(|path| format!(":(icase,literal){path}"))).text().await?;
        let Some(path) =
            paths.iter().find_map(|path| found.lines().find(|found| found.eq_ignore_ascii_case(path)))
        else {
            return Ok(None);
        };
        self.git().args(["cat-file", "blob", &format!("{commit}:{path}")]).bytes().await.map(Some)
    }

    /// Git's diff between two results. No program that the settings or attributes name sees their content.
    /// `borrowed` are object folders to read besides the repository's own.
    pub async fn diff(&self, change: Change, borrowed: &[PathBuf], options: &[&str]) -> Result<Command> {
        let from = self.name_or_empty_tree(change.base).await?;
        let mut diff = self.git();
        diff.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", alternate(borrowed));
        // A larger file counts as binary, so it is read only for a patch that must hold it.
        diff.args(["-c", "core.bigFileThreshold=64m"]);
        diff.args([
            "diff-tree",
            "-r",
            "--find-renames",
            "--no-ext-diff",
            "--no-textconv",
            "--ignore-submodules=none",
        ]);
        diff.args(options).args([from, change.commit.to_string()]).arg("--");
        Ok(diff)
    }
}
