//! Knowing a copied file by its content, wherever a result has it.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use git2::{ObjectType, Oid, Repository};

/// These keep a copied `node_modules` cheap. The files nearest the top come first.
const MAX_PATHS: usize = 10_000;
const MAX_TOTAL_BYTES: u64 = 64 << 20;
/// In a folder, a shorter text may be one that anybody would write, so the file's name must match too.
const MIN_TELLING_BYTES: u64 = 32;

/// The contents of the copied files, but for those that the history has anyway.
pub struct Twins(HashSet<(Oid, Option<OsString>)>);

impl Twins {
    /// With each path goes whether it was only found in a folder, and not named.
    pub fn of(copied: impl Iterator<Item = (PathBuf, bool)>, history: &Repository) -> Result<Self> {
        let mut pending = copied.collect::<VecDeque<_>>();
        let (mut twins, mut room) = (HashSet::new(), MAX_TOTAL_BYTES);
        for _ in 0..MAX_PATHS {
            let Some((path, is_in_folder)) = pending.pop_front() else { break };
            let Ok(found) = path.symlink_metadata() else { continue };
            if found.is_dir() {
                pending
                    .extend(fs::read_dir(path)?.flatten().take(MAX_PATHS).map(|entry| (entry.path(), true)));
            } else if found.is_file() && (1..=room).contains(&found.len()) {
                room -= found.len();
                let id = Oid::hash_file_ext(ObjectType::Blob, &path, history.object_format())?;
                let name = path.file_name().filter(|_| is_in_folder && found.len() < MIN_TELLING_BYTES);
                twins.extend(history.find_blob(id).is_err().then(|| (id, name.map(OsString::from))));
            }
        }
        Ok(Self(twins))
    }

    pub fn has(&self, path: &Path, content: Oid) -> bool {
        [None, path.file_name()].iter().any(|name| self.0.contains(&(content, name.map(OsString::from))))
    }
}
