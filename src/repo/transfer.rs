//! Moving a result's objects between repositories: what its commit reaches, and nothing else.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::Oid;
use tokio::process::Command;

use super::branch::DURABLE;
use super::git::{STREAMING, alternate, revisions, write_whole};
use super::{Quarantine, Repo};
use crate::process::Run;

/// As for `git fetch`, fewer objects than this are stored loose.
const MIN_OBJECTS_TO_KEEP_PACKED: u32 = 100;

impl Quarantine {
    /// Writes what `commit` adds to the base into the object folder `objects`.
    pub async fn export(&self, commit: Oid, objects: &Path) -> Result<()> {
        // A patch's record, or a retry's disk, needs these objects after a power cut too.
        let mut git = self.git();
        git.args(["-c", "core.fsync=pack,pack-metadata"]);
        pack(git, &self.git_dir.join("objects"), commit, self.base, objects).await.map(drop)
    }

    pub async fn import(&self, repo: &Repo, commit: Oid) -> Result<()> {
        // The user may have rebased and pruned since the run began.
        let known = match self.base {
            Some(base) => repo.has(base).await.then_some(base),
            None => None,
        };
        let [source, target] = ["objects", "outgoing"].map(|name| self.git_dir.join(name));
        repo.store(&pack(self.git(), &source, commit, known, &target).await?).await
    }
}

impl Repo {
    pub async fn has(&self, commit: Oid) -> bool {
        self.git().args(["cat-file", "-e", &commit.to_string()]).bytes().await.is_ok()
    }

    /// Writes what `commit` adds to `known` into the object folder `objects`.
    pub async fn export(&self, commit: Oid, known: Option<Oid>, objects: &Path) -> Result<()> {
        pack(self.git(), &self.objects, commit, known, objects).await.map(drop)
    }

    /// Copies in an object folder that [`Quarantine::export`] wrote.
    pub async fn import(&self, objects: &Path) -> Result<()> {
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

async fn pack(
    mut git: Command,
    source: &Path,
    commit: Oid,
    known: Option<Oid>,
    objects: &Path,
) -> Result<PathBuf> {
    fs::create_dir_all(objects.join("pack"))?;
    // Git would build the pack among the source's objects, and cannot move it to another file system.
    git.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", alternate(&[source]));
    git.env("GIT_OBJECT_DIRECTORY", objects);
    git.args(STREAMING).args(["pack-objects", "--revs", "--quiet", "--window=0", "--delta-base-offset"]);
    let name = git.arg(objects.join("pack/pack")).feed(revisions(commit, known).as_bytes()).await?;
    Ok(objects.join(format!("pack/pack-{}.pack", String::from_utf8(name)?.trim())))
}
