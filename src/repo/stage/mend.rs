//! Making a stage whole again after the host has restarted. Syncing a checkout would slow every run, so
//! a power cut can leave its files empty, and a recovery over those would take that for the guest's work.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Base, Identity, Repo, Stage};
use crate::error::Problem;
use crate::host::{Host, boot_id};

impl Stage {
    /// Names the boot in whose page cache the stage is known to be whole.
    fn boot_file(&self) -> PathBuf {
        self.folder.join("boot")
    }

    pub(super) fn note_boot(&self) -> Result<()> {
        Ok(fs::write(self.boot_file(), boot_id()?)?)
    }

    /// Builds the stage again beside itself, and takes from there whatever differs. The other files keep
    /// their inodes and times, so the guest's index still knows them as untouched.
    pub async fn mend(&self, host: &Host, repo: &Repo, base: &Base, identity: &Identity) -> Result<()> {
        if fs::read_to_string(self.boot_file()).ok() == Some(boot_id()?) {
            return Ok(());
        }
        let fresh = Self::at(self.folder.join("mending"));
        remove(&fresh.folder)?;
        // The guest's work stands on exactly the submodules that it was given.
        let (given, history) =
            (self.checkout().unwrap_or_default(), Repo::discover(host, &self.history()).await);
        let build = async |source: &Repo| {
            fresh.create(host, source, base, identity)?;
            fresh.fill_from_git(source, base, Some((&given, history.as_ref().ok()))).await?;
            let lost = Problem::failure(
                "a submodule of the run's base is gone",
                "git submodule update --init --recursive",
            );
            anyhow::ensure!(fresh.checkout()?.all().len() == given.all().len(), lost);
            Ok(())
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use git2::{Repository, Signature};

    use super::*;

    #[tokio::test]
    async fn a_pruned_base_is_restored_from_the_stages_own_history_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        let [whole, _] = ["whole", "pruned"].map(|name| Repository::init_bare(root.join(name)).unwrap());
        let (mut tree, file) = (whole.treebuilder(None).unwrap(), whole.blob(b"text").unwrap());
        for name in ["intact", "zeroed"] {
            tree.insert(name, file, 0o100644).unwrap();
        }
        let (tree, who) =
            (whole.find_tree(tree.write().unwrap()).unwrap(), Signature::now("A", "a").unwrap());
        let commit = Some(whole.commit(None, &who, &who, "Base", &tree, &[]).unwrap());
        let base = Base { commit, fork: commit, ..Base::default() };
        let (host, identity) =
            (Host::new(Default::default(), root.into(), "yolo".into()), Identity::anonymous());
        let open = async |name| Repo::discover(&host, &root.join(name)).await.unwrap();
        let (whole, pruned, stage) =
            (open("whole").await, open("pruned").await, Stage::at(root.join("stage")));
        stage.create(&host, &whole, &base, &identity).unwrap();
        stage.fill(&whole, &base).await.unwrap();

        let [intact, zeroed] = ["intact", "zeroed"].map(|name| stage.worktree().join(name));
        let inode = intact.metadata().unwrap().ino();
        fs::write(&zeroed, [0; 4]).unwrap();
        fs::remove_file(stage.boot_file()).unwrap();
        stage.mend(&host, &pruned, &base, &identity).await.unwrap();
        assert_eq!((fs::read(&zeroed).unwrap(), intact.metadata().unwrap().ino()), (b"text".into(), inode));

        fs::remove_dir_all(stage.history().join("objects/pack")).unwrap();
        fs::remove_file(stage.boot_file()).unwrap();
        let error = stage.mend(&host, &pruned, &base, &identity).await.unwrap_err();
        assert!(Problem::of(&error).hint.unwrap().starts_with("fetch the commit"));
    }
}
