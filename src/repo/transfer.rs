//! Moving a result's objects between repositories: what its commit reaches, and nothing else.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::Oid;
use tokio::process::Command;

use super::branch::DURABLE;
use super::git::{STREAMING, alternate, revisions, write_whole};
use super::lfs::Store;
use super::trees::{self, Entry};
use super::{Piece, Quarantine, Repo, parse_id};
use crate::error::Problem;
use crate::process::Run;

/// As for `git fetch`, fewer objects than this are stored loose.
const MIN_OBJECTS_TO_KEEP_PACKED: u32 = 100;

impl Quarantine {
    /// Writes what `commit` adds to the base into the object folder `objects`, for submodules and LFS too.
    pub async fn export(&self, commit: Oid, objects: &Path) -> Result<()> {
        self.export_since(commit, self.base, objects).await
    }

    pub async fn export_since(&self, commit: Oid, known: Option<Oid>, objects: &Path) -> Result<()> {
        let mut wanted = revisions(commit, known);
        if !self.checkout.submodules.is_empty() {
            wanted += &self.linked_revisions(self.base, commit)?;
        }
        // A patch's record, or a retry's disk, needs these objects after a power cut too.
        let mut git = self.git();
        git.args(["-c", "core.fsync=pack,pack-metadata"]);
        pack(git, &self.git_dir.join("objects"), &wanted, objects).await?;
        Store::within(objects).take_all(&self.lfs_store(), &self.lfs_store().list())
    }

    /// For the submodules that differ between two commits.
    fn linked_revisions(&self, old: Option<Oid>, new: Oid) -> Result<String> {
        let mut all = String::new();
        for changed in
            trees::differences(&self.objects, Some(self.tree_or_empty(old)?), Some(self.tree(new)?))?
        {
            let is_here = |commit: &Oid| self.objects.find_commit(*commit).is_ok();
            if let [old, Some(new)] =
                [changed.old, changed.new].map(|side| side.and_then(Entry::gitlink).filter(is_here))
            {
                all += &(revisions(new, old) + &self.linked_revisions(old, new)?);
            }
        }
        Ok(all)
    }

    /// Returns how many objects the piece has, with those of its stashes and side branches.
    pub async fn import_lfs(&self, top: &Repo, piece: &Piece) -> Result<usize> {
        if !piece.pointers.is_empty() {
            Self::home_of(top, piece).await?.lfs_store().take_all(&self.lfs_store(), &piece.pointers)?;
        }
        Ok(piece.pointers.len())
    }

    async fn home_of(top: &Repo, piece: &Piece) -> Result<Repo> {
        let mut repo = top.clone();
        for step in &piece.route {
            let start = parse_id(step.start.as_deref().unwrap_or_default())?;
            let gone =
                Problem::bare(format!("the submodule {} is no longer initialised", piece.path.display()));
            repo = repo.submodule(step.path(), Some(&step.name), start).await.ok_or(gone)?.0;
        }
        Ok(repo)
    }

    /// Returns the repository that the piece belongs in: `top`, or a submodule of it.
    pub async fn import(&self, top: &Repo, piece: &Piece) -> Result<Repo> {
        self.import_lfs(top, piece).await?;
        let repo = Self::home_of(top, piece).await?;
        // The user may have rebased and pruned since the run began.
        let known = match piece.start {
            Some(start) => repo.has(start).await.then_some(start),
            None => None,
        };
        let [source, target] = ["objects", "outgoing"].map(|name| self.git_dir.join(name));
        repo.store(&pack(self.git(), &source, &revisions(piece.commit, known), &target).await?).await?;
        Ok(repo)
    }
}

impl Repo {
    pub async fn has(&self, commit: Oid) -> bool {
        self.git().args(["cat-file", "-e", &commit.to_string()]).bytes().await.is_ok()
    }

    /// Writes what `commit` adds to `known` into the object folder `objects`, for submodules and LFS too.
    pub async fn export(&self, commit: Oid, known: Option<Oid>, objects: &Path) -> Result<()> {
        for moved in self.moves([known, Some(commit)], &[]).await? {
            if let Some(new) = moved.new {
                let has_old = moved.repo.has(moved.old.unwrap_or(new)).await;
                moved.repo.export_own(new, moved.old.filter(|_| has_old), objects).await?;
            }
        }
        self.export_own(commit, known, objects).await
    }

    pub(super) async fn export_own(&self, commit: Oid, known: Option<Oid>, objects: &Path) -> Result<()> {
        pack(self.git(), &self.objects, &revisions(commit, known), objects).await?;
        Store::within(objects).take_all(&self.lfs_store(), &self.new_pointers([known, Some(commit)]).await?)
    }

    /// Copies in an object folder that [`Quarantine::export`] wrote.
    pub async fn import(&self, objects: &Path) -> Result<()> {
        let stored = Store::within(objects);
        self.lfs_store().take_all(&stored, &stored.list())?;
        for entry in fs::read_dir(objects.join("pack"))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "pack") {
                self.store(&path).await?;
            }
        }
        Ok(())
    }

    async fn store(&self, pack: &Path) -> Result<()> {
        let mut header = [0; 12];
        File::open(pack)?.read_exact(&mut header)?;
        let [.., a, b, c, d] = header;
        let is_small = u32::from_be_bytes([a, b, c, d]) < MIN_OBJECTS_TO_KEEP_PACKED;
        let mut store = self.git();
        store.args(DURABLE).args(STREAMING).args(if is_small {
            ["unpack-objects", "-q"]
        } else {
            ["index-pack", "--stdin"]
        });
        write_whole(&mut store, File::open(pack)?).await.context("cannot import the result")
    }
}

async fn pack(mut git: Command, source: &Path, revisions: &str, objects: &Path) -> Result<PathBuf> {
    fs::create_dir_all(objects.join("pack"))?;
    // Git would build the pack among the source's objects, and cannot move it to another file system.
    git.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", alternate(&[source]));
    git.env("GIT_OBJECT_DIRECTORY", objects);
    git.args(STREAMING).args(["pack-objects", "--revs", "--quiet", "--window=0", "--delta-base-offset"]);
    let name = git.arg(objects.join("pack/pack")).feed(revisions.as_bytes()).await?;
    Ok(objects.join(format!("pack/pack-{}.pack", String::from_utf8(name)?.trim())))
}
