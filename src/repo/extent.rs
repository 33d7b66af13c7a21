//! Measuring what a result's trees describe. One object can stand at any number of paths, so a small pack
//! can still be too much to list, to compare or to write as a patch.

use anyhow::Result;
use git2::{ObjectType, Odb, Oid, Repository};

use super::limits::{self, Limit, Tally};

/// The sum of many changes.
pub struct Extent<'a> {
    repository: &'a Repository,
    database: Odb<'a>,
    paths: Tally,
    path_bytes: Tally,
    content_bytes: Tally,
    pub(super) entries: Tally,
}

impl<'a> Extent<'a> {
    pub fn new(repository: &'a Repository, inflation: Limit) -> Result<Self> {
        let [paths, path_bytes, content_bytes, entries] =
            [limits::CHANGED_PATHS, limits::ALL_PATHS_LENGTH, inflation, limits::ENTRIES].map(Limit::tally);
        Ok(Self { repository, database: repository.odb()?, paths, path_bytes, content_bytes, entries })
    }

    /// Adds what `tree` has that the commit `parent` does not.
    pub fn add(&mut self, parent: Option<Oid>, tree: Oid) -> Result<()> {
        let repository = self.repository;
        let parent = parent.map(|parent| repository.find_commit(parent)).transpose()?;
        // With each folder go its depth, and the length of its path up to and with the slash.
        let mut pending = vec![(parent.map(|parent| parent.tree_id()), tree, 1, 0)];
        while let Some((old, new, depth, prefix)) = pending.pop() {
            limits::DEPTH.check(depth)?;
            let (old, new) =
                (old.map(|old| repository.find_tree(old)).transpose()?, repository.find_tree(new)?);
            self.entries.add(new.len().max(old.as_ref().map_or(0, |old| old.len())) as u64)?;
            for entry in &new {
                let before = old.as_ref().and_then(|old| old.get_name_bytes(entry.name_bytes()));
                if before.as_ref().is_some_and(|before| before.id() == entry.id()) {
                    continue;
                }
                let length = prefix + entry.name_bytes().len() as u64;
                limits::PATH_LENGTH.check(length).and(self.paths.add(1)).and(self.path_bytes.add(length))?;
                match entry.kind() {
                    Some(ObjectType::Tree) => {
                        let before = before.filter(|before| before.kind() == entry.kind());
                        pending.push((before.map(|before| before.id()), entry.id(), depth + 1, length + 1));
                    }
                    Some(ObjectType::Blob) => {
                        self.content_bytes.add(self.database.read_header(entry.id())?.0 as u64)?
                    }
                    // A submodule's files are compared and inspected like any others.
                    _ => {
                        let tree_of = |commit| Some(repository.find_commit(commit).ok()?.tree_id());
                        let before = before.and_then(|before| tree_of(before.id()));
                        pending.extend(tree_of(entry.id()).map(|tree| (before, tree, depth + 1, length + 1)));
                    }
                }
            }
        }
        Ok(())
    }
}
