//! Trees and blobs, read within limits.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use anyhow::{Result, ensure};
use git2::{Odb, Oid, Repository, TreeEntry};

use super::patterns::{fold, split};

pub const MAX_FILE_BYTES: u64 = 16 << 20;
/// A small pack can hold many large blobs.
const MAX_TOTAL_BYTES: u64 = 1 << 30;
/// A few trees can describe billions of paths. Each costs its length and `BYTES_PER_PATH`.
const MAX_PATH_BYTES: usize = 512 << 20;
const BYTES_PER_PATH: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    File,
    Executable,
    Link,
    Submodule,
    Folder,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Entry {
    pub id: Oid,
    pub kind: Kind,
}

impl From<TreeEntry<'_>> for Entry {
    fn from(entry: TreeEntry) -> Self {
        let kind = match entry.filemode() {
            0o040000 => Kind::Folder,
            0o100755 => Kind::Executable,
            0o120000 => Kind::Link,
            0o160000 => Kind::Submodule,
            _ => Kind::File,
        };
        Self { id: entry.id(), kind }
    }
}

/// A path that differs between two trees. Neither side is a folder.
pub struct Change {
    pub path: Vec<u8>,
    pub renamed_from: Option<Vec<u8>>,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

impl Change {
    pub fn old_path(&self) -> &[u8] {
        self.renamed_from.as_ref().unwrap_or(&self.path)
    }

    pub fn keeps_content(&self) -> bool {
        self.old.map(|old| old.id) == self.new.map(|new| new.id)
    }
}

pub struct Objects<'a> {
    pub repository: &'a Repository,
    database: Odb<'a>,
    bytes_read: Cell<u64>,
    path_bytes: Cell<usize>,
    folded: RefCell<HashMap<Oid, HashMap<String, Entry>>>,
}

impl<'a> Objects<'a> {
    pub fn new(repository: &'a Repository) -> Result<Self> {
        let (bytes_read, path_bytes, folded) = Default::default();
        Ok(Self { repository, database: repository.odb()?, bytes_read, path_bytes, folded })
    }

    pub fn tree_of(&self, commit: Oid) -> Result<Oid> {
        Ok(self.repository.find_commit(commit)?.tree_id())
    }

    pub fn size(&self, entry: Option<Entry>) -> Result<u64> {
        let blob = entry.filter(|entry| !matches!(entry.kind, Kind::Folder | Kind::Submodule));
        blob.map_or(Ok(0), |blob| Ok(self.database.read_header(blob.id)?.0 as u64))
    }

    /// A blob's content, even if it is binary. Empty where there is no file, and None if it is too much.
    pub fn text(&self, entry: Option<Entry>) -> Result<Option<String>> {
        let Some(entry) = entry.filter(|entry| entry.kind != Kind::Folder) else {
            return Ok(Some(String::new()));
        };
        if entry.kind == Kind::Submodule {
            return Ok(Some(entry.id.to_string()));
        }
        let size = self.size(Some(entry))?;
        if size > MAX_FILE_BYTES || self.bytes_read.get() + size > MAX_TOTAL_BYTES {
            return Ok(None);
        }
        self.bytes_read.set(self.bytes_read.get() + size);
        let blob = self.repository.find_blob(entry.id)?;
        Ok(Some(encoding_rs::UTF_8.decode(blob.content()).0.into_owned()))
    }

    /// What a name opens in a folder, where case may be ignored.
    pub fn child(&self, folder: Oid, name: &[u8]) -> Result<Option<Entry>> {
        self.spend(name.len())?;
        if let Some(known) = self.folded.borrow().get(&folder) {
            let exact = str::from_utf8(name).ok().and_then(|name| known.get(&format!("/{name}")));
            return Ok(exact.or_else(|| known.get(&fold(name))).copied());
        }
        // No name has a slash, so exact names can share the map with folded ones.
        let mut names = HashMap::new();
        for entry in &self.repository.find_tree(folder)? {
            let (name, entry) = (entry.name_bytes().to_vec(), Entry::from(entry));
            names.extend(str::from_utf8(&name).map(|name| (format!("/{name}"), entry)));
            names.insert(fold(&name), entry);
        }
        // A long history has many versions of each wide folder.
        if self.folded.borrow().len() > 256 {
            self.folded.take();
        }
        self.folded.borrow_mut().insert(folder, names);
        self.child(folder, name)
    }

    pub fn find(&self, tree: Option<Oid>, path: &[u8]) -> Result<Option<Entry>> {
        let mut found = tree.map(|id| Entry { id, kind: Kind::Folder });
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            let Some(folder) = found.filter(|entry| entry.kind == Kind::Folder) else { return Ok(None) };
            found = self.child(folder.id, name)?;
        }
        Ok(found)
    }

    /// Enters only the folders that differ.
    pub fn changes(&self, old: Option<Oid>, new: Oid) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        let mut pending = vec![(Vec::new(), old, Some(new))];
        while let Some((folder, old, new)) = pending.pop() {
            let open = |tree: Option<Oid>| tree.map(|tree| self.repository.find_tree(tree)).transpose();
            let (old, new) = (open(old)?, open(new)?);
            let mut names = HashMap::<_, [Option<Entry>; 2]>::new();
            for (side, tree) in [old, new].iter().enumerate() {
                for entry in tree.iter().flatten() {
                    let name = entry.name_bytes().to_vec();
                    names.entry(name).or_default()[side] = Some(entry.into());
                }
            }
            for (name, sides) in names.into_iter().filter(|(_, [old, new])| old != new) {
                let path = if folder.is_empty() { name } else { [&folder[..], &name].join(&b'/') };
                self.spend(path.len())?;
                let [old, new] = sides.map(|side| Some(side.filter(|side| side.kind == Kind::Folder)?.id));
                if old.or(new).is_some() {
                    pending.push((path.clone(), old, new));
                }
                let [old, new] = sides.map(|side| side.filter(|side| side.kind != Kind::Folder));
                if old.or(new).is_some() {
                    changes.push(Change { path, renamed_from: None, old, new });
                }
            }
        }
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        pair_renames(&mut changes, |path, entry| (split(path).1.to_vec(), entry.id));
        pair_renames(&mut changes, |_, entry| entry.id);
        pair_renames(&mut changes, |path, _| split(path).1.to_vec());
        Ok(changes)
    }

    fn spend(&self, path_length: usize) -> Result<()> {
        self.path_bytes.set(self.path_bytes.get() + path_length + BYTES_PER_PATH);
        ensure!(self.path_bytes.get() <= MAX_PATH_BYTES, "the result has too many paths to inspect");
        Ok(())
    }
}

/// Joins a deletion and an addition that have the same key. Comparing contents would be quadratic.
fn pair_renames<K: Eq + std::hash::Hash>(changes: &mut Vec<Change>, key: impl Fn(&[u8], Entry) -> K) {
    let mut deleted = HashMap::<K, Vec<usize>>::new();
    for (index, change) in changes.iter().enumerate().rev() {
        if let (Some(old), None) = (change.old, change.new) {
            deleted.entry(key(&change.path, old)).or_default().push(index);
        }
    }
    for index in 0..changes.len() {
        let (None, Some(new)) = (changes[index].old, changes[index].new) else { continue };
        if let Some(source) = deleted.get_mut(&key(&changes[index].path, new)).and_then(Vec::pop) {
            changes[index].old = changes[source].old.take();
            changes[index].renamed_from = Some(changes[source].path.clone());
        }
    }
    changes.retain(|change| change.old.or(change.new).is_some());
}
