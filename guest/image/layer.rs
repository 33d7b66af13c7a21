//! Applying one layer to the root folder. The caller has made the image's tree the root, so the kernel keeps
//! every path and link inside it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{lchown, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use tar::{Archive, Entry, EntryType};

use super::files::{make_folder, remove, set_mode};

const WHITEOUT: &[u8] = b".wh.";
/// After [`WHITEOUT`].
const OPAQUE: &[u8] = b".wh..opq";
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Layer {
    /// What this layer has written, and the folders that hold it. Its own whiteouts spare these.
    own: HashSet<PathBuf>,
    /// Set last, since each new file changes its folder's.
    folder_times: Vec<(PathBuf, u64)>,
    chunk: Vec<u8>,
}

pub fn apply(tar: File) -> Result<()> {
    let mut layer = Layer { chunk: vec![0; CHUNK_BYTES], ..Layer::default() };
    // Some builders leave out the padding after the last file.
    let padding = tar.metadata()?.len().wrapping_neg() % 512;
    let tar = BufReader::with_capacity(CHUNK_BYTES, tar);
    for entry in Archive::new(tar.chain(io::repeat(0).take(padding))).entries()? {
        let mut entry = entry?;
        let path = from_root(&entry.path()?);
        layer.add(&mut entry, &path).with_context(|| path.display().to_string())?;
    }
    for (folder, time) in layer.folder_times {
        // A later entry may have replaced a folder above it.
        let _ = set_time(&folder, time);
    }
    Ok(())
}

impl Layer {
    fn add(&mut self, entry: &mut Entry<impl Read>, path: &Path) -> Result<()> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        match name.as_bytes().strip_prefix(WHITEOUT) {
            Some(OPAQUE) => return Ok(self.hide_contents(parent)?),
            Some(hidden) => {
                ensure!(!matches!(hidden, b"" | b"." | b".."), "this whiteout names no file");
                return Ok(self.hide(&parent.join(OsStr::from_bytes(hidden)))?);
            }
            None => {}
        }
        let kind = match entry.header().entry_type() {
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => EntryType::Directory,
            EntryType::XGlobalHeader => return Ok(()),
            kind => kind,
        };
        make_folder(parent)?;
        if !self.own.contains(parent) {
            self.own.extend(parent.ancestors().map(Path::to_owned));
        }
        self.own.insert(path.into());
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        if kind.is_hard_link() && from_root(&target) == path {
            return Ok(());
        }

        let mut create = || match kind {
            EntryType::Directory => fs::create_dir(path),
            EntryType::Symlink => symlink(&target, path),
            EntryType::Link => fs::hard_link(from_root(&target), path),
            EntryType::Fifo => Ok(rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::empty(), 0)?),
            _ => self.write(entry, File::create_new(path)?),
        };
        // The VM has its own devices, and an overlay would take some of these for its own marks.
        if kind.is_character_special() || kind.is_block_special() {
            return Ok(remove(path)?);
        }
        match create() {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            Err(_) if !(kind.is_dir() && path.symlink_metadata()?.is_dir()) => {
                remove(path)?;
                create()?;
            }
            _ => {}
        }
        if kind.is_hard_link() { Ok(()) } else { self.describe(entry, kind, path) }
    }

    fn write(&mut self, content: &mut impl Read, mut file: File) -> io::Result<()> {
        while let count @ 1.. = content.read(&mut self.chunk)? {
            file.write_all(&self.chunk[..count])?;
        }
        Ok(())
    }

    /// In this order, because a change of owner clears setuid and capabilities.
    fn describe(&mut self, entry: &mut Entry<impl Read>, kind: EntryType, path: &Path) -> Result<()> {
        let header = entry.header();
        let [user, group] = [header.uid(), header.gid()].map(|id| id.ok()?.try_into().ok());
        let time = header.mtime().unwrap_or_default();
        lchown(path, user, group)?;
        if !kind.is_symlink() {
            set_mode(path, header.mode()? & 0o7777)?;
        }
        for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
            let Some(name) = record.key().ok().and_then(|key| key.strip_prefix("SCHILY.xattr.")) else {
                continue;
            };
            if name == "security.capability" {
                rustix::fs::lsetxattr(path, name, record.value_bytes(), XattrFlags::empty())?;
            } else if name.starts_with("user.") || name.starts_with("system.posix_acl_") {
                // ext4 has no room for large ones, and Docker drops those too.
                let _ = rustix::fs::lsetxattr(path, name, record.value_bytes(), XattrFlags::empty());
            }
        }
        if kind.is_dir() {
            self.folder_times.push((path.into(), time));
            return Ok(());
        }
        Ok(set_time(path, time)?)
    }

    /// Removes what the earlier layers have at this path.
    fn hide(&self, path: &Path) -> io::Result<()> {
        if self.own.contains(path) { self.hide_contents(path) } else { remove(path) }
    }

    fn hide_contents(&self, folder: &Path) -> io::Result<()> {
        if !folder.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Ok(());
        }
        fs::read_dir(folder)?.try_for_each(|entry| self.hide(&entry?.path()))
    }
}

fn from_root(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::from("/"), |mut whole, part| {
        match part {
            Component::Normal(name) => whole.push(name),
            Component::ParentDir => drop(whole.pop()),
            _ => {}
        }
        whole
    })
}

fn set_time(path: &Path, seconds: u64) -> io::Result<()> {
    let time = Timespec { tv_sec: seconds.try_into().unwrap_or_default(), tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
