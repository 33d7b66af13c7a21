//! Where a guest's pack is checked. It can borrow only from the history that the guest was given, so a
//! result cannot point at one of the user's other objects.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use git2::{ObjectType, Oid, Repository, Signature};
use tokio::process::Command;
use yolo_protocol::message::Collected;

use super::inspect::inspect_in;
use super::{Base, Change, Git, Identity, Inspection, Judge, Repo, Stage, parse_id, seed};
use crate::process::Run;

/// A few bytes of pack can claim an object of any size.
const MAX_ALLOCATION: &str = "2g";
/// A few objects can describe a tree of billions of files.
const MAX_NEW_PATHS: usize = 2_000_000;
const MAX_ASIDES: usize = 100;
/// Git refuses to read a deeper tree.
const MAX_TREE_DEPTH: usize = 2048;

pub struct Quarantine {
    git: Git,
    pub(super) git_dir: PathBuf,
    pub(super) objects: Repository,
    /// What the guest started on.
    pub(super) base: Option<Oid>,
    /// What the result is measured against.
    pub(super) fork: Option<Oid>,
}

/// A workspace that has passed the checks.
pub struct Work {
    pub(super) tree: Oid,
    /// The last of the guest's own commits that descend from the base, else the base.
    parent: Option<Oid>,
    /// The guest's stashes and other branches, where they hold something that the workspace does not.
    pub asides: Vec<Oid>,
}

impl Quarantine {
    /// Checks `pack`, and the commits that the guest says are in it, in a new repository at `git_dir`.
    pub async fn admit(
        repo: &Repo,
        stage: &Stage,
        git_dir: PathBuf,
        base: &Base,
        pack: &Path,
        sent: &Collected,
    ) -> Result<(Self, Work)> {
        seed::init(&git_dir, &repo.object_format, "refs/heads/none", b"bare = true\nfsync = none\n")?;
        // Through a link, because libgit2 cannot read an alternate whose path needs quoting.
        std::os::unix::fs::symlink(stage.history().join("objects"), git_dir.join("history"))?;
        fs::write(git_dir.join("objects/info/alternates"), "../history\n")?;
        if stage.history().join("shallow").exists() {
            fs::copy(stage.history().join("shallow"), git_dir.join("shallow"))?;
        }
        // Not `open_bare`, which overlooks that a history is shallow.
        let quarantine = Self {
            git: repo.git.clone(),
            objects: Repository::open(&git_dir)?,
            git_dir,
            base: base.commit,
            fork: base.fork,
        };
        quarantine.excuse_base()?;
        let check = async {
            let mut index = quarantine.git();
            index
                .args(["index-pack", "--strict=skiplist=excused", "--stdin"])
                .stdin(File::open(pack)?)
                .stdout(Stdio::null())
                .finish()
                .await?;
            quarantine.examine(sent)
        };
        let work = check.await.context("the guest's pack was refused")?;
        Ok((quarantine, work))
    }

    pub(super) fn git(&self) -> Command {
        let mut command = self.git.isolated(&self.git_dir);
        command.env("GIT_ALLOC_LIMIT", MAX_ALLOCATION);
        command
    }

    /// Git checks `.gitmodules` in each new top tree, but a fault that the base has is not the guest's.
    fn excuse_base(&self) -> Result<()> {
        let tree = self.objects.find_tree(self.tree_or_empty(self.base)?)?;
        let entries = [".gitmodules", ".gitattributes"].into_iter().filter_map(|name| tree.get_name(name));
        Ok(fs::write(
            self.git_dir.join("excused"),
            entries.map(|entry| format!("{}\n", entry.id())).collect::<String>(),
        )?)
    }

    fn examine(&self, sent: &Collected) -> Result<Work> {
        let commit = self.objects.find_commit(parse_id(&sent.commit)?)?;
        let descends =
            |head: Oid| self.base.map_or(Ok(true), |base| self.objects.graph_descendant_of(head, base));
        let parent = match commit.parent_ids().next() {
            Some(head) if descends(head)? => Some(head),
            _ => self.base,
        };

        let mut budget = MAX_NEW_PATHS;
        self.count_new_paths(parent, commit.tree_id(), &mut budget)?;
        let mut commits = self.objects.revwalk()?;
        parent.iter().try_for_each(|&parent| commits.push(parent))?;
        self.base.iter().try_for_each(|&base| commits.hide(base))?;
        for own in commits {
            let own = self.objects.find_commit(own?)?;
            self.count_new_paths(own.parent_ids().next(), own.tree_id(), &mut budget)?;
        }
        ensure!(sent.asides.len() <= MAX_ASIDES, "it has over {MAX_ASIDES} stashes and branches");
        let mut seen = vec![commit.tree_id(), self.tree_or_empty(self.base)?];
        let mut asides = Vec::new();
        for aside in &sent.asides {
            let aside = self.objects.find_commit(parse_id(aside)?)?;
            let untracked = aside.parents().nth(2).map(|commit| commit.tree_id());
            if !seen.contains(&aside.tree_id()) || untracked.is_some() {
                self.count_new_paths(self.base, aside.tree_id(), &mut budget)?;
                untracked.map(|tree| self.count_new_paths(None, tree, &mut budget)).transpose()?;
                seen.push(aside.tree_id());
                asides.push(aside.id());
            }
        }
        Ok(Work { tree: commit.tree_id(), parent, asides })
    }

    fn count_new_paths(&self, parent: Option<Oid>, tree: Oid, budget: &mut usize) -> Result<()> {
        let mut pending = vec![(self.tree_of(parent)?, tree, 1)];
        while let Some((old, new, depth)) = pending.pop() {
            ensure!(depth <= MAX_TREE_DEPTH, "it nests folders more than {MAX_TREE_DEPTH} deep");
            let old = old.map(|old| self.objects.find_tree(old)).transpose()?;
            for entry in &self.objects.find_tree(new)? {
                let before = old.as_ref().and_then(|old| old.get_name_bytes(entry.name_bytes()));
                if before.as_ref().is_some_and(|before| before.id() == entry.id()) {
                    continue;
                }
                *budget = budget
                    .checked_sub(1)
                    .with_context(|| format!("it changes more than {MAX_NEW_PATHS} paths"))?;
                if entry.kind() == Some(ObjectType::Tree) {
                    let before = before.filter(|before| before.kind() == entry.kind());
                    pending.push((before.map(|before| before.id()), entry.id(), depth + 1));
                }
            }
        }
        Ok(())
    }

    fn tree_of(&self, commit: Option<Oid>) -> Result<Option<Oid>> {
        commit.map(|commit| Ok(self.objects.find_commit(commit)?.tree_id())).transpose()
    }

    pub(super) fn tree_or_empty(&self, commit: Option<Oid>) -> Result<Oid> {
        self.tree_of(commit)?.map_or_else(|| Ok(self.objects.treebuilder(None)?.write()?), Ok)
    }

    /// The tree that the result is measured against.
    pub fn fork_tree(&self) -> Result<Oid> {
        self.tree_or_empty(self.fork)
    }

    pub fn tree(&self, commit: Oid) -> Result<Oid> {
        self.tree_or_empty(Some(commit))
    }

    /// The result's commit. It is a new one unless the guest had committed everything itself.
    pub fn commit(&self, work: &Work, message: &str, author: &Identity) -> Result<Oid> {
        match work.parent {
            Some(own) if self.tree(own)? == work.tree => Ok(own),
            parent => self.write_commit(work.tree, parent, message, author),
        }
    }

    pub(super) fn write_commit(
        &self,
        tree: Oid,
        parent: Option<Oid>,
        message: &str,
        author: &Identity,
    ) -> Result<Oid> {
        let parent = parent.map(|parent| self.objects.find_commit(parent)).transpose()?;
        let (author, tree) = (Signature::now(&author.name, &author.email)?, self.objects.find_tree(tree)?);
        Ok(self.objects.commit(None, &author, &author, message, &tree, &parent.iter().collect::<Vec<_>>())?)
    }

    pub async fn inspect(&self, commit: Oid, judge: Judge) -> Result<Inspection> {
        inspect_in(self.git_dir.clone(), Change { base: self.fork, commit }, judge).await
    }

    /// Those of `paths` that hold git's conflict markers in `commit`.
    pub fn with_markers<'a>(&self, commit: Oid, paths: &'a [Vec<u8>]) -> Result<Vec<&'a Vec<u8>>> {
        let tree = self.objects.find_commit(commit)?.tree()?;
        let has_marker = |path: &[u8]| {
            let blob =
                self.objects.find_blob(tree.get_path(OsStr::from_bytes(path).as_ref()).ok()?.id()).ok()?;
            Some(blob.content().split(|&byte| byte == b'\n').any(|line| line.starts_with(b"<<<<<<< ")))
        };
        Ok(paths.iter().filter(|path| has_marker(path) == Some(true)).collect())
    }
}
