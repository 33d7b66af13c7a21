//! Where a guest's pack is checked. It can borrow only from the history that the guest was given, so a
//! result cannot point at one of the user's other objects.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use git2::{Oid, Repository, Signature};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::process::Command;
use tokio::task::spawn_blocking;
use yolo_protocol::message::Collected;

use super::extent::Extent;
use super::git::STREAMING;
use super::inspect::inspect_in;
use super::limits::{self, Limit};
use super::{Base, Change, Git, Identity, Inspection, Judge, Repo, Stage, pack, parse_id, seed};
use crate::process::{Failed, Run};

/// Only a patch needs a whole file in memory.
const MAX_ALLOCATION: &str = "2g";
/// A larger file is not searched for conflict markers.
const MAX_MERGED_BYTES: usize = 64 << 20;

pub struct Quarantine {
    git: Git,
    pub(super) git_dir: PathBuf,
    pub(super) objects: Repository,
    /// What the guest started on.
    pub(super) base: Option<Oid>,
    /// What the result is measured against.
    pub(super) fork: Option<Oid>,
}

/// What a guest sent.
pub struct Parcel {
    pub pack: PathBuf,
    /// The commits that it says are in the pack.
    pub sent: Collected,
    /// The size of its disk, which bounds honest work.
    pub disk: ByteSize,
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
    /// Checks a parcel in a new repository at `git_dir`. An error has a [`Limit`] in it if that is the cause.
    pub async fn admit(
        repo: &Repo,
        stage: &Stage,
        git_dir: PathBuf,
        base: &Base,
        parcel: Parcel,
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
        quarantine.check(parcel).await.context("the guest's pack was refused")
    }

    /// The long steps have threads of their own, so that an interrupt is still heard.
    async fn check(self, Parcel { pack, sent, disk }: Parcel) -> Result<(Self, Work)> {
        let (file, inflation) = (File::open(&pack)?, limits::inflation(disk));
        spawn_blocking(move || pack::measure(file, inflation)).await??;
        self.index(&pack).await?;
        spawn_blocking(move || self.examine(&sent, inflation).map(|work| (self, work))).await?
    }

    /// Git keeps a note of every id that a tree names, present or not, which no size in the pack bounds.
    async fn index(&self, pack: &Path) -> Result<()> {
        let mut index = self.git();
        index.args(STREAMING).args(["index-pack", "--strict=skiplist=excused", "--threads=1", "--stdin"]);
        let most = Some(limits::CHECK_MEMORY.most.min(getrlimit(Resource::Data).current.unwrap_or(u64::MAX)));
        // SAFETY: the closure makes one system call, as the time between fork and exec demands.
        unsafe {
            index.pre_exec(move || Ok(setrlimit(Resource::Data, Rlimit { current: most, maximum: most })?))
        };
        let indexed = index.stdin(File::open(pack)?).stdout(Stdio::null()).finish().await;
        indexed.map_err(|error| match error.downcast_ref::<Failed>() {
            Some(failed) if failed.complaint.contains("fatal: Out of memory") => limits::CHECK_MEMORY.into(),
            _ => error,
        })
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

    fn examine(&self, sent: &Collected, inflation: Limit) -> Result<Work> {
        let commit = self.objects.find_commit(parse_id(&sent.commit)?)?;
        let descends =
            |head: Oid| self.base.map_or(Ok(true), |base| self.objects.graph_descendant_of(head, base));
        let parent = match commit.parent_ids().next() {
            Some(head) if descends(head)? => Some(head),
            _ => self.base,
        };

        let mut extent = Extent::new(&self.objects, inflation)?;
        extent.add(parent, commit.tree_id())?;
        let mut commits = self.objects.revwalk()?;
        parent.iter().try_for_each(|&parent| commits.push(parent))?;
        self.base.iter().try_for_each(|&base| commits.hide(base))?;
        for own in commits {
            let own = self.objects.find_commit(own?)?;
            extent.add(own.parent_ids().next(), own.tree_id())?;
        }
        limits::ASIDES.check(sent.asides.len() as u64)?;
        let mut seen = vec![commit.tree_id(), self.tree_or_empty(self.base)?];
        let mut asides = Vec::new();
        for aside in &sent.asides {
            let aside = self.objects.find_commit(parse_id(aside)?)?;
            let untracked = aside.parents().nth(2).map(|commit| commit.tree_id());
            if !seen.contains(&aside.tree_id()) || untracked.is_some() {
                extent.add(self.base, aside.tree_id())?;
                untracked.map(|tree| extent.add(None, tree)).transpose()?;
                seen.push(aside.tree_id());
                asides.push(aside.id());
            }
        }
        Ok(Work { tree: commit.tree_id(), parent, asides })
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
            let id = tree.get_path(OsStr::from_bytes(path).as_ref()).ok()?.id();
            self.objects.odb().ok()?.read_header(id).ok().filter(|(size, _)| *size <= MAX_MERGED_BYTES)?;
            let blob = self.objects.find_blob(id).ok()?;
            Some(blob.content().split(|&byte| byte == b'\n').any(|line| line.starts_with(b"<<<<<<< ")))
        };
        Ok(paths.iter().filter(|path| has_marker(path) == Some(true)).collect())
    }
}
