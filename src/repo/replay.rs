//! Carrying a result's commits onto another commit. No working file, index or ref is touched.

use anyhow::{Context, Result};
use git2::Oid;

use super::git::fields;
use super::submodules::Move;
use super::trees::join;
use super::{Identity, Repo, parse_id};
use crate::process::{Failed, Run};

/// All that `commit` adds to `base`.
#[derive(Clone, Copy)]
pub struct Change {
    pub base: Option<Oid>,
    pub commit: Oid,
}

pub struct Replayed {
    /// The last carried commit; or where they were to go, if that has the change already.
    pub tip: Option<Oid>,
    /// With any of these, `tip` is one commit whose files hold git's markers.
    pub conflicts: Vec<Vec<u8>>,
}

impl Repo {
    pub fn signs_commits(&self) -> bool {
        self.switch("commit.gpgsign").unwrap_or(false)
    }

    /// Commits that already stand on `onto` are kept as they are, unless they are to be signed.
    pub async fn replay(&self, change: Change, onto: Option<Oid>, sign: bool) -> Result<Replayed> {
        let mut commits = self
            .commits(&["--first-parent", "--reverse"], &[change.commit], change.base.into_iter().chain(onto))
            .await?;
        let Some(&first) = commits.first() else { return Ok(Replayed { tip: onto, conflicts: vec![] }) };
        // A merge can reach the base by its second parent alone.
        let mut fork = change.base;
        if let Some(parent) = self.resolve(&format!("{first}^")).await?
            && self.descends(parent, change.base).await?
        {
            fork = Some(parent);
        }
        if fork == onto && !sign {
            return Ok(Replayed { tip: Some(change.commit), conflicts: vec![] });
        }

        // The whole comes first, because a later commit can undo what conflicts in an earlier one.
        let (mut whole, mut conflicts) = self.merge(fork, onto, change.commit).await?;
        if !conflicts.is_empty()
            && let Some(last) = self.last_taken(&commits, fork, onto).await?
        {
            fork = commits.drain(..=last).next_back();
            (whole, conflicts) = self.merge(fork, onto, change.commit).await?;
        }
        if conflicts.is_empty() && whole == self.tree_of(onto).await? {
            return Ok(Replayed { tip: onto, conflicts });
        }
        if conflicts.is_empty()
            && let Some(tip) = self.pick_each(&commits, fork, onto, sign).await?
        {
            return Ok(Replayed { tip: Some(tip), conflicts });
        }
        let tip =
            self.copy_commit(change.commit, &whole, onto.as_slice(), sign && conflicts.is_empty()).await?;
        Ok(Replayed { tip: Some(tip), conflicts })
    }

    /// The index of the last commit up to which `onto` has the work already, as after an earlier `apply`.
    async fn last_taken(
        &self,
        commits: &[Oid],
        base: Option<Oid>,
        onto: Option<Oid>,
    ) -> Result<Option<usize>> {
        for (index, &commit) in commits.iter().enumerate().rev().skip(1) {
            if self.adds_nothing(Change { base, commit }, onto).await? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    pub async fn adds_nothing(&self, change: Change, onto: Option<Oid>) -> Result<bool> {
        let (tree, conflicts) = self.merge(change.base, onto, change.commit).await?;
        Ok(conflicts.is_empty() && tree == self.tree_of(onto).await?)
    }

    /// `None` if any of them conflicts.
    async fn pick_each(
        &self,
        commits: &[Oid],
        mut fork: Option<Oid>,
        mut tip: Option<Oid>,
        sign: bool,
    ) -> Result<Option<Oid>> {
        for &commit in commits {
            let (tree, conflicts) = self.merge(fork, tip, commit).await?;
            if !conflicts.is_empty() {
                return Ok(None);
            }
            if tree != self.tree_of(tip).await? {
                tip = Some(self.copy_commit(commit, &tree, tip.as_slice(), sign).await?);
            }
            fork = Some(commit);
        }
        Ok(tip)
    }

    /// The merged tree, and the paths that conflict in it.
    pub(super) async fn merge(
        &self,
        ancestor: Option<Oid>,
        ours: Option<Oid>,
        theirs: Oid,
    ) -> Result<(String, Vec<Vec<u8>>)> {
        // Before git 2.40 the ancestor cannot be named, so each side becomes a child of it.
        let mut merge = self.git();
        merge.args([
            "merge-tree",
            "--write-tree",
            "--name-only",
            "--no-messages",
            "-z",
            "--allow-unrelated-histories",
        ]);
        let Identity { name, email } = Identity::anonymous();
        for side in [ours, Some(theirs)] {
            let mut child = self.git();
            child.args(["-c", &format!("user.name={name}"), "-c", &format!("user.email={email}")]);
            child.args(["commit-tree", "-m", "side"]);
            child.args(ancestor.map(|ancestor| format!("-p{ancestor}")));
            merge.arg(child.arg(self.tree_of(side).await?).text().await?);
        }
        let output = match merge.bytes().await {
            Ok(output) => output,
            Err(error) => error
                .downcast_ref::<Failed>()
                .filter(|failed| failed.code == Some(1))
                .map(|failed| failed.output.clone())
                .ok_or(error)?,
        };
        let mut fields = fields(&output);
        let tree = parse_id(str::from_utf8(fields.next().context("git could not merge the result")?)?)?;
        self.merge_submodules([ancestor, ours, Some(theirs)], tree, fields.map(Vec::from).collect()).await
    }

    /// Where both sides have moved a submodule, their commits there are carried onto ours.
    async fn merge_submodules(
        &self,
        [ancestor, ours, theirs]: [Option<Oid>; 3],
        tree: Oid,
        mut conflicts: Vec<Vec<u8>>,
    ) -> Result<(String, Vec<Vec<u8>>)> {
        if conflicts.is_empty() {
            return Ok((tree.to_string(), conflicts));
        }
        let (our_changes, mut links) = (self.differences([ancestor, ours], &[]).await?, Vec::new());
        for Move { path, repo, old, new } in self.own_moves([ancestor, theirs], &[]).await? {
            let path = path.into_os_string().into_encoded_bytes();
            let onto = our_changes
                .iter()
                .find(|changed| changed.path == path)
                .and_then(|changed| changed.new?.gitlink());
            let (Some(base), Some(commit), Some(onto)) = (old, new, onto) else { continue };
            // Going back to an older commit is nothing that commits can carry.
            if !conflicts.contains(&path)
                || !repo.has(onto).await
                || !repo.descends(commit, Some(base)).await?
            {
                continue;
            }
            let inner = Box::pin(repo.replay(Change { base: Some(base), commit }, Some(onto), false)).await?;
            conflicts.retain(|conflict| *conflict != path);
            conflicts.extend(inner.conflicts.iter().map(|inner| join(&path, inner)));
            links.extend(
                [format!("160000 {}\t", inner.tip.unwrap_or(onto)).as_bytes(), &path, b"\0"].concat(),
            );
        }
        if links.is_empty() {
            return Ok((tree.to_string(), conflicts));
        }
        let folder = tempfile::tempdir()?;
        let git = || {
            let mut git = self.git_in(folder.path());
            git.env("GIT_INDEX_FILE", folder.path().join("index"));
            git.args(["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"]);
            git
        };
        git().args(["read-tree", "--no-recurse-submodules", &tree.to_string()]).bytes().await?;
        git().args(["update-index", "-z", "--index-info"]).feed(&links).await?;
        Ok((git().args(["write-tree", "--missing-ok"]).text().await?, conflicts))
    }

    /// A commit with the author and message of `original`, which the user commits.
    pub(super) async fn copy_commit(
        &self,
        original: Oid,
        tree: &str,
        parents: &[Oid],
        sign: bool,
    ) -> Result<Oid> {
        let mut read = self.git();
        read.args([
            "log",
            "-1",
            "--no-show-signature",
            "--encoding=UTF-8",
            "--format=%an%n%ae%n@%ad%n%B",
            "--date=raw",
        ]);
        let text = read.args([&original.to_string(), "--"]).text().await?;
        let mut parts = text.splitn(4, '\n');
        let mut commit = self.git();
        commit
            .envs(["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE"].into_iter().zip(parts.by_ref()));
        let message = tempfile::NamedTempFile::new()?;
        std::fs::write(&message, format!("{}\n", parts.next().unwrap_or_default()))?;
        commit.args(["-c", "i18n.commitEncoding=UTF-8", "commit-tree", tree, "-F"]).arg(message.path());
        commit.args(parents.iter().map(|parent| format!("-p{parent}"))).args(sign.then_some("-S"));
        let failure = if sign { "cannot sign the commit" } else { "cannot make the commit" };
        let hint = "see that `git commit` works here, then try again";
        parse_id(&commit.attended().await.context(crate::error::Problem::failure(failure, hint))?)
    }

    pub(super) async fn tree_of(&self, commit: Option<Oid>) -> Result<String> {
        match commit {
            Some(commit) => self.git().args(["rev-parse", &format!("{commit}^{{tree}}")]).text().await,
            None => self.empty_tree().await,
        }
    }
}
