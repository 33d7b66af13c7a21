//! Comparing and editing trees in yolo's own repositories, where a submodule's objects lie beside its parent's.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use git2::{Oid, Repository, Signature, Time, TreeEntry};

pub const FOLDER: i32 = 0o040000;
pub const GITLINK: i32 = 0o160000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Entry {
    pub mode: i32,
    pub id: Oid,
}

impl Entry {
    fn of(entry: TreeEntry) -> Self {
        Self { mode: entry.filemode(), id: entry.id() }
    }

    pub fn is_file(&self) -> bool {
        self.mode & 0o170000 == 0o100000
    }

    pub fn gitlink(self) -> Option<Oid> {
        (self.mode == GITLINK).then_some(self.id)
    }
}

/// A path that differs between two trees. Neither side is a folder.
pub struct Difference {
    pub path: Vec<u8>,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

/// A path, and what is to stand there.
pub type Edit = (Vec<u8>, Option<Entry>);

pub fn as_path(path: &[u8]) -> &Path {
    OsStr::from_bytes(path).as_ref()
}

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.into() } else { [folder, name].join(&b'/') }
}

pub fn tree_of(objects: &Repository, commit: Oid) -> Result<Oid> {
    Ok(objects.find_commit(commit)?.tree_id())
}

/// Enters only the folders that differ.
pub fn differences(objects: &Repository, old: Option<Oid>, new: Option<Oid>) -> Result<Vec<Difference>> {
    let (mut found, mut pending) = (Vec::new(), vec![(Vec::new(), [old, new])]);
    while let Some((folder, trees)) = pending.pop() {
        let mut names = BTreeMap::<Vec<u8>, [Option<Entry>; 2]>::new();
        for (side, tree) in trees.into_iter().enumerate() {
            for entry in tree.map(|tree| objects.find_tree(tree)).transpose()?.iter().flatten() {
                let name = entry.name_bytes().into();
                names.entry(name).or_default()[side] = Some(Entry::of(entry));
            }
        }
        for (name, sides) in names.into_iter().filter(|(_, [old, new])| old != new) {
            let path = join(&folder, &name);
            let folders = sides.map(|side| Some(side.filter(|side| side.mode == FOLDER)?.id));
            if folders != [None, None] {
                pending.push((path.clone(), folders));
            }
            let [old, new] = sides.map(|side| side.filter(|side| side.mode != FOLDER));
            if old.or(new).is_some() {
                found.push(Difference { path, old, new });
            }
        }
    }
    Ok(found)
}

/// An edit below a submodule makes a commit on top of the submodule's.
pub fn edit(objects: &Repository, tree: Option<Oid>, edits: &[Edit]) -> Result<Oid> {
    let edits = edits.iter().map(|(path, entry)| (&path[..], *entry));
    Ok(edit_below(objects, tree, edits.collect())?.0)
}

/// Also tells whether anything is left in the tree.
fn edit_below(
    objects: &Repository,
    tree: Option<Oid>,
    edits: Vec<(&[u8], Option<Entry>)>,
) -> Result<(Oid, bool)> {
    let mut builder = objects.treebuilder(tree.map(|tree| objects.find_tree(tree)).transpose()?.as_ref())?;
    let mut deeper = BTreeMap::<&[u8], Vec<_>>::new();
    for (path, entry) in edits {
        match (memchr::memchr(b'/', path), entry) {
            (Some(slash), _) => deeper.entry(&path[..slash]).or_default().push((&path[slash + 1..], entry)),
            (None, Some(Entry { mode, id })) => drop(builder.insert(as_path(path), id, mode)?),
            (None, None) if builder.get(as_path(path))?.is_some_and(|found| found.filemode() != FOLDER) => {
                builder.remove(as_path(path))?
            }
            (None, None) => {}
        }
    }
    for (name, edits) in deeper {
        let (name, found) = (as_path(name), builder.get(as_path(name))?.map(Entry::of));
        if let Some(commit) = found.and_then(Entry::gitlink).filter(|&id| objects.find_commit(id).is_ok()) {
            let (tree, _) = edit_below(objects, Some(tree_of(objects, commit)?), edits)?;
            builder.insert(name, stand_in(objects, tree, Some(commit))?, GITLINK)?;
            continue;
        }
        let folder = found.filter(|found| found.mode == FOLDER).map(|found| found.id);
        match edit_below(objects, folder, edits)? {
            (tree, true) => drop(builder.insert(name, tree, FOLDER)?),
            (_, false) if folder.is_some() => builder.remove(name)?,
            (_, false) => {}
        }
    }
    Ok((builder.write()?, !builder.is_empty()))
}

/// A commit that is in no result, for whatever needs one. The same tree and parent give the same id.
pub fn stand_in(objects: &Repository, tree: Oid, parent: Option<Oid>) -> Result<Oid> {
    let who = Signature::new("yolo", "yolo@localhost", &Time::new(1 << 30, 0))?;
    let (tree, parent) = (objects.find_tree(tree)?, parent.map(|id| objects.find_commit(id)).transpose()?);
    Ok(objects.commit(None, &who, &who, "Stand in for a tree\n", &tree, &Vec::from_iter(&parent))?)
}

/// The two trees with each submodule that differs as a plain folder, so that its files can be compared.
pub fn unfold(objects: &Repository, trees: [Option<Oid>; 2]) -> Result<[Oid; 2]> {
    let mut edits = [Vec::new(), Vec::new()];
    for Difference { path, old, new } in differences(objects, trees[0], trees[1])? {
        let commits = [old, new].map(|side| side.and_then(Entry::gitlink));
        let [old, new] = commits.map(|commit| commit.map(|commit| tree_of(objects, commit)).transpose());
        let (Ok(old), Ok(new), true) = (old, new, commits != [None, None]) else { continue };
        let inner = unfold(objects, [old, new])?;
        // With no file to show, the link itself is the change.
        for side in (0..2).filter(|&side| commits[side].is_some() && inner[0] != inner[1]) {
            edits[side].push((path.clone(), Some(Entry { mode: FOLDER, id: inner[side] })));
        }
    }
    Ok([edit(objects, trees[0], &edits[0])?, edit(objects, trees[1], &edits[1])?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_differences_of_any_two_trees_turn_one_into_the_other() {
        let folder = tempfile::tempdir().unwrap();
        let objects = Repository::init_bare(folder.path()).unwrap();
        let mut rng = fastrand::Rng::with_seed(3);
        let mut random_tree = || {
            (0..rng.usize(..8)).fold(edit(&objects, None, &[]).unwrap(), |tree, _| {
                let path = (0..rng.usize(1..4)).map(|_| [&b"a"[..], b"a.b", b"\xff\n"][rng.usize(..3)]);
                let path = path.collect::<Vec<_>>().join(&b'/');
                let mode = [0o100644, 0o100755, 0o120000][rng.usize(..3)];
                let entry = Entry { mode, id: objects.blob(&[rng.u8(..2)]).unwrap() };
                edit(&objects, Some(tree), &[(path, Some(entry))]).unwrap()
            })
        };
        for _ in 0..300 {
            let (old, new) = (random_tree(), random_tree());
            let edits = differences(&objects, Some(old), Some(new)).unwrap().into_iter();
            let edits = edits.map(|difference| (difference.path, difference.new)).collect::<Vec<_>>();
            assert_eq!(edit(&objects, Some(old), &edits).unwrap(), new);
        }
    }
}
