//! The files that a guest can name. A node is a path below a root and holds no descriptor, so a large
//! tree needs no more open files than a small one.

use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::fs::{Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use virtiofsd::fuse::ROOT_ID;
use yolo_protocol::layout::{CHECKOUT_TIME, share};

use super::Root;

/// A folder's entry, as `readdir` gives it.
pub struct Name {
    pub name: CString,
    pub inode: u64,
    pub kind: FileType,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Node {
    root: usize,
    path: PathBuf,
}

/// Only files that exist get a node, and ids are never reused, so the host's tree bounds this.
pub struct Tree {
    roots: Vec<(CString, OwnedFd)>,
    nodes: Vec<Node>,
    ids: HashMap<Node, u64>,
    /// Reads come in runs on one file or folder.
    last_file: Option<(u64, Arc<File>)>,
    last_listing: Option<(u64, Arc<[Name]>)>,
}

impl Tree {
    pub fn open(roots: &[Root]) -> Result<Self> {
        let open = |root: &Root| {
            let folder =
                File::open(&root.folder).with_context(|| format!("cannot open {}", root.folder.display()))?;
            Ok((CString::new(root.name.as_str())?, folder.into()))
        };
        let roots = roots.iter().map(open).collect::<Result<_>>()?;
        Ok(Self { roots, nodes: Vec::new(), ids: HashMap::new(), last_file: None, last_listing: None })
    }

    pub fn lookup(&mut self, parent: u64, name: &CStr) -> io::Result<(u64, Stat)> {
        let node = if parent == ROOT_ID {
            let root = self.roots.iter().position(|(root, _)| root.as_c_str() == name).ok_or(Errno::NOENT)?;
            Node { root, path: PathBuf::new() }
        } else if is_served(name) {
            let parent = self.node(parent)?;
            Node { root: parent.root, path: parent.path.join(OsStr::from_bytes(name.to_bytes())) }
        } else {
            return Err(Errno::NOENT.into());
        };
        let stat = self.stat_node(&node)?;
        let id = *self.ids.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            ROOT_ID + self.nodes.len() as u64
        });
        Ok((id, stat))
    }

    pub fn stat(&self, id: u64) -> io::Result<Stat> {
        if id == ROOT_ID {
            let mut stat = rustix::fs::fstat(&self.roots.first().ok_or(Errno::NOENT)?.1)?;
            stat.st_ino = ROOT_ID;
            return Ok(stat);
        }
        self.stat_node(self.node(id)?)
    }

    fn stat_node(&self, node: &Node) -> io::Result<Stat> {
        let mut stat = rustix::fs::fstat(self.open_node(node, OFlags::PATH)?)?;
        if self.roots[node.root].0.as_bytes() == share::WORKTREE.as_bytes() {
            (stat.st_mtime, stat.st_mtime_nsec) = (CHECKOUT_TIME.into(), 0);
        }
        Ok(stat)
    }

    pub fn link_target(&self, id: u64) -> io::Result<Vec<u8>> {
        let link = self.open_node(self.node(id)?, OFlags::PATH)?;
        Ok(rustix::fs::readlinkat(link, c"", Vec::new())?.into_bytes())
    }

    pub fn file(&mut self, id: u64) -> io::Result<Arc<File>> {
        if let Some((_, file)) = self.last_file.as_ref().filter(|(last, _)| *last == id) {
            return Ok(file.clone());
        }
        let file = Arc::new(File::from(self.open_node(self.node(id)?, OFlags::RDONLY | OFlags::NONBLOCK)?));
        Ok(self.last_file.insert((id, file)).1.clone())
    }

    pub fn listing(&mut self, id: u64) -> io::Result<Arc<[Name]>> {
        if let Some((_, names)) = self.last_listing.as_ref().filter(|(last, _)| *last == id) {
            return Ok(names.clone());
        }
        let folder = |name: &CStr| Name { name: name.into(), inode: ROOT_ID, kind: FileType::Directory };
        let mut names = vec![folder(c"."), folder(c"..")];
        if id == ROOT_ID {
            names.extend(self.roots.iter().map(|(name, _)| folder(name)));
        } else {
            for entry in Dir::new(self.open_node(self.node(id)?, OFlags::RDONLY | OFlags::DIRECTORY)?)? {
                let entry = entry?;
                if is_served(entry.file_name()) {
                    names.push(Name {
                        name: entry.file_name().into(),
                        inode: entry.ino(),
                        kind: entry.file_type(),
                    });
                }
            }
        }
        Ok(self.last_listing.insert((id, names.into())).1.clone())
    }

    fn node(&self, id: u64) -> io::Result<&Node> {
        Ok(id.checked_sub(ROOT_ID + 1).and_then(|index| self.nodes.get(index as usize)).ok_or(Errno::BADF)?)
    }

    /// Takes one name at a time and follows no symbolic link, so it stays below the root. `openat2` would
    /// do that in one call, but seccomp cannot read its flags and so refuses it.
    fn open_node(&self, node: &Node, flags: OFlags) -> io::Result<OwnedFd> {
        let open = |folder: &Option<OwnedFd>, name: &OsStr, flags: OFlags| {
            let folder = folder.as_ref().unwrap_or(&self.roots[node.root].1);
            rustix::fs::openat(folder, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
        };
        let mut names = node.path.iter();
        let last = names.next_back().unwrap_or(".".as_ref());
        let mut folder = None;
        for name in names {
            folder = Some(open(&folder, name, OFlags::PATH | OFlags::DIRECTORY)?);
        }
        Ok(open(&folder, last, flags)?)
    }
}

/// A worktree's `.git` file names a path on the host.
fn is_served(name: &CStr) -> bool {
    let name = name.to_bytes();
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.eq_ignore_ascii_case(b".git")
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Read;
    use std::os::unix::fs::symlink;

    use super::*;

    /// A guest's kernel can send any name and any id, not only those that a real one would.
    #[test]
    fn no_sequence_of_lookups_leaves_the_root() {
        let outside = tempfile::tempdir().unwrap();
        let folder = outside.path().join("served");
        fs::create_dir_all(folder.join("inner")).unwrap();
        fs::write(outside.path().join("secret"), "secret").unwrap();
        fs::write(folder.join(".git"), "secret").unwrap();
        fs::write(folder.join("inner/file"), "served").unwrap();
        symlink("..", folder.join("up")).unwrap();
        symlink(outside.path().join("secret"), folder.join("link")).unwrap();
        let mut tree = Tree::open(&[Root { name: "root".into(), folder }]).unwrap();

        let names = [
            c"root",
            c"inner",
            c"file",
            c"up",
            c"link",
            c"secret",
            c"..",
            c".",
            c"",
            c"../secret",
            c"/",
            c".git",
        ];
        let mut rng = fastrand::Rng::with_seed(5);
        let mut contents = std::collections::BTreeSet::new();
        for _ in 0..5000 {
            let _ = tree.lookup(rng.u64(..10), names[rng.usize(..names.len())]);
            let mut content = String::new();
            if tree
                .file(rng.u64(..10))
                .and_then(|file| (&*file).read_to_string(&mut content))
                .is_ok_and(|size| size > 0)
            {
                contents.insert(content);
            }
        }
        assert_eq!(contents, ["served".to_owned()].into());
        assert_eq!(tree.nodes.len(), 5);
    }
}
