//! Where a guest's pack is checked. It can borrow only from the history that the guest was given, so a
//! result cannot point at one of the user's other objects.

mod pointers;
mod rewrite;
mod twins;
mod work;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use git2::{Oid, Repository, Signature};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::process::Command;
use tokio::task::spawn_blocking;
use yolo_protocol::message::Collected;

use self::rewrite::Rules;
use self::work::Examiner;
pub use self::work::{Aside, Piece, Pieces, Work};
use super::git::STREAMING;
use super::inspect::inspect_in;
use super::lfs::Store;
use super::limits;
use super::trees::{self, as_path};
use super::{Base, Change, Git, Identity, Inspection, Judge, Repo, Stage, pack, parse_id, seed};
use crate::process::{Failed, Run};
use yolo_protocol::checkout::Checkout;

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
    pub(super) checkout: Checkout,
}

/// What a guest sent.
pub struct Parcel {
    pub pack: PathBuf,
    /// The commits that it says are in the pack.
    pub sent: Collected,
    /// The size of its disk, which bounds honest work.
    pub disk: ByteSize,
    /// The object folder that it was served besides the history.
    pub earlier: PathBuf,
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
        seed::init(&git_dir, &repo.object_format, "ref: refs/heads/none", b"bare = true\nfsync = none\n")?;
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
            checkout: stage.checkout()?,
        };
        quarantine.excuse_base()?;
        let rules = Rules::new(repo, stage, base, &parcel)?;
        quarantine.check(parcel, rules).await.context("the guest's pack was refused")
    }

    /// The long steps have threads of their own, so that an interrupt is still heard.
    async fn check(self, Parcel { pack, sent, disk, .. }: Parcel, rules: Rules) -> Result<(Self, Work)> {
        let (file, inflation) = (File::open(&pack)?, limits::inflation(disk));
        spawn_blocking(move || pack::measure(file, inflation)).await??;
        self.index(&pack).await?;
        spawn_blocking(move || Examiner::examine(&self, &sent, &rules, inflation).map(|work| (self, work)))
            .await?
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
        let starts = self.checkout.all().into_iter().filter_map(|checkout| checkout.start.as_deref());
        let mut excused = String::new();
        for start in starts.map(parse_id).chain(self.base.map(Ok)) {
            let tree = self.objects.find_commit(start?)?.tree()?;
            let entries =
                [".gitmodules", ".gitattributes"].into_iter().filter_map(|name| tree.get_name(name));
            excused.extend(entries.map(|entry| format!("{}\n", entry.id())));
        }
        Ok(fs::write(self.git_dir.join("excused"), excused)?)
    }

    /// It has only the objects that the result's pointers name.
    pub(super) fn lfs_store(&self) -> Store {
        Store::within(&self.git_dir)
    }

    /// The trees of two commits, with the submodules that differ as plain folders.
    pub(super) fn unfold(&self, commits: [Option<Oid>; 2]) -> Result<[Oid; 2]> {
        let trees = [self.tree_or_empty(commits[0])?, self.tree_or_empty(commits[1])?];
        if self.checkout.submodules.is_empty() {
            Ok(trees)
        } else {
            trees::unfold(&self.objects, trees.map(Some))
        }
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

    /// A file in a submodule is judged as any other, and so is each commit there.
    pub async fn inspect(&self, Pieces { top, submodules }: &Pieces, judge: Judge) -> Result<Inspection> {
        let inspect = |base, commit, judge| inspect_in(self.git_dir.clone(), Change { base, commit }, judge);
        let changed = submodules.iter().filter(|piece| piece.fork != Some(piece.commit)).collect::<Vec<_>>();
        if changed.is_empty() {
            return inspect(self.fork, top.commit, judge).await;
        }
        let [old, new] = self
            .unfold([self.fork, Some(top.commit)])?
            .map(|tree| trees::stand_in(&self.objects, tree, None));
        let mut whole = inspect(Some(old?), new?, judge).await?;
        for piece in changed.into_iter().chain([top]) {
            let (own, folder) =
                (inspect(piece.fork, piece.commit, Judge::default()).await?, piece.path.as_os_str());
            for mut flag in own.flags {
                flag.path = crate::text::name(&trees::join(folder.as_encoded_bytes(), b"")) + &flag.path;
                if !whole.flags.iter().any(|known| (known.kind, &known.path) == (flag.kind, &flag.path)) {
                    whole.flags.push(flag);
                }
            }
        }
        whole.flags.sort_by_key(|flag| flag.kind);
        Ok(whole)
    }

    /// Those of `paths` that hold git's conflict markers in `commit`.
    pub fn with_markers<'a>(&self, commit: Oid, paths: &'a [Vec<u8>]) -> Result<Vec<&'a Vec<u8>>> {
        let tree = self.objects.find_tree(self.unfold([self.base, Some(commit)])?[1])?;
        let has_marker = |path: &[u8]| {
            let id = tree.get_path(as_path(path)).ok()?.id();
            self.objects.odb().ok()?.read_header(id).ok().filter(|(size, _)| *size <= MAX_MERGED_BYTES)?;
            let blob = self.objects.find_blob(id).ok()?;
            Some(blob.content().split(|&byte| byte == b'\n').any(|line| line.starts_with(b"<<<<<<< ")))
        };
        Ok(paths.iter().filter(|path| has_marker(path) == Some(true)).collect())
    }
}
