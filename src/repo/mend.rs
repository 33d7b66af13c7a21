//! Making a stage whole again after the host has restarted. Syncing a checkout would slow every run, so
//! a power cut can leave its files empty, and a recovery over those would take that for the guest's work.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Base, Identity, Repo, Stage};
use crate::error::Problem;
use crate::host::Host;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

impl Stage {
    /// Names the boot in whose page cache the stage is known to be whole.
    fn boot_file(&self) -> PathBuf {
        self.folder.join("boot")
    }

    pub(super) fn note_boot(&self) -> Result<()> {
        Ok(fs::write(self.boot_file(), this_boot()?)?)
    }

    /// Builds the stage again beside itself, and takes from there whatever differs. The other files keep
    /// their inodes and times, so the guest's index still knows them as untouched.
    pub async fn mend(&self, host: &Host, repo: &Repo, base: &Base, identity: &Identity) -> Result<()> {
        if fs::read(self.boot_file()).ok() == Some(this_boot()?) {
            return Ok(());
        }
        let fresh = Self::at(self.folder.join("mending"));
        remove(&fresh.folder)?;
        let build = async |source: &Repo| {
            fresh.create(host, source, base, identity)?;
            fresh.fill(source, base).await
        };
        match base.commit {
            Some(commit) if !repo.has(commit).await => {
                let lost = Problem::failure(
                    "the repository no longer has the run's base, and the run's own copy is damaged",
                    format!("fetch the commit {commit} from another clone, then try again"),
                );
                async { build(&Repo::discover(host, &self.history()).await?).await }.await.context(lost)?
            }
            _ => build(repo).await?,
        };
        for part in [Self::history, Self::worktree, Self::seed] {
            mirror(&part(&fresh), &part(self)).context("cannot restore the run's copy of the base")?;
        }
        remove(&fresh.folder)?;
        self.note_boot()
    }
}

fn this_boot() -> Result<Vec<u8>> {
    fs::read(BOOT_ID).with_context(|| format!("cannot read {BOOT_ID}"))
}

/// Makes `target` equal `source`, by moving what differs. It follows no link.
fn mirror(source: &Path, target: &Path) -> io::Result<()> {
    let (wanted, found) = (source.symlink_metadata()?, target.symlink_metadata().ok());
    let Some(found) = found.filter(|found| found.file_type() == wanted.file_type()) else {
        remove(target)?;
        return fs::rename(source, target);
    };
    if wanted.is_dir() {
        let (wanted, found) = (names(source)?, names(target)?);
        wanted.iter().try_for_each(|name| mirror(&source.join(name), &target.join(name)))?;
        return found.difference(&wanted).try_for_each(|name| remove(&target.join(name)));
    }
    let is_same = if wanted.is_symlink() {
        fs::read_link(target).ok() == Some(fs::read_link(source)?)
    } else {
        (wanted.len(), wanted.permissions()) == (found.len(), found.permissions())
            && same_bytes(source, target)?
    };
    if is_same { Ok(()) } else { fs::rename(source, target) }
}

fn names(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().into())).collect()
}

/// For files of one length.
fn same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    let (mut one, mut other, mut theirs) = (BufReader::new(File::open(one)?), File::open(other)?, Vec::new());
    while let ours @ [_, ..] = one.fill_buf()? {
        theirs.resize(ours.len(), 0);
        other.read_exact(&mut theirs)?;
        if ours != theirs {
            return Ok(false);
        }
        one.consume(theirs.len());
    }
    Ok(true)
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
