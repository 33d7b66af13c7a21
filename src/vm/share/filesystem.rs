//! The FUSE face of a [`Tree`]. It has no operation that writes, so no remount in the guest can add one.

use std::ffi::CStr;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rustix::fs::{FileType, Stat};
use rustix::io::Errno;
use virtiofsd::filesystem::{
    Context, DirEntry, DirectoryIterator, Entry, FileSystem, FsOptions, OpenOptions, SerializableFileSystem,
    ZeroCopyWriter,
};
use virtiofsd::fuse::Attr;
use yolo_protocol::layout::UID;

use super::tree::{Name, Tree};

/// Nothing changes under a guest, so it may cache all that it learns.
const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);

pub struct ReadOnlyFileSystem(Mutex<Tree>);

impl ReadOnlyFileSystem {
    pub fn new(tree: Tree) -> Self {
        Self(Mutex::new(tree))
    }

    fn tree(&self) -> MutexGuard<'_, Tree> {
        self.0.lock().expect("a panic ends the daemon")
    }
}

impl SerializableFileSystem for ReadOnlyFileSystem {}

impl FileSystem for ReadOnlyFileSystem {
    type Inode = u64;
    type Handle = u64;
    type DirIter = Listing;

    fn init(&self, _: FsOptions) -> io::Result<FsOptions> {
        let without_handles = FsOptions::ZERO_MESSAGE_OPEN | FsOptions::ZERO_MESSAGE_OPENDIR;
        Ok(without_handles | FsOptions::DO_READDIRPLUS | FsOptions::CACHE_SYMLINKS)
    }

    fn lookup(&self, _: Context, parent: u64, name: &CStr) -> io::Result<Entry> {
        let (inode, attr) = match self.tree().lookup(parent, name) {
            Ok((inode, stat)) => (inode, attributes(&stat)),
            // Inode 0 lets the guest remember that there is no such file.
            Err(error) if error.kind() == io::ErrorKind::NotFound => (0, Attr::default()),
            Err(error) => return Err(error),
        };
        Ok(Entry { inode, generation: 0, attr, attr_timeout: FOREVER, entry_timeout: FOREVER })
    }

    fn getattr(&self, _: Context, inode: u64, _: Option<u64>) -> io::Result<(Attr, Duration)> {
        Ok((attributes(&self.tree().stat(inode)?), FOREVER))
    }

    fn readlink(&self, _: Context, inode: u64) -> io::Result<Vec<u8>> {
        self.tree().link_target(inode)
    }

    /// This answer tells the guest never to ask again.
    fn open(&self, _: Context, _: u64, _: bool, _: u32) -> io::Result<(Option<u64>, OpenOptions)> {
        Err(Errno::NOSYS.into())
    }

    fn opendir(&self, _: Context, _: u64, _: u32) -> io::Result<(Option<u64>, OpenOptions)> {
        Err(Errno::NOSYS.into())
    }

    fn read<W: ZeroCopyWriter>(
        &self,
        _: Context,
        inode: u64,
        _: u64,
        mut guest: W,
        size: u32,
        offset: u64,
        _: Option<u64>,
        _: u32,
    ) -> io::Result<usize> {
        let file = self.tree().file(inode)?;
        guest.read_from_file_at(&file, size as usize, offset, None)
    }

    fn readdir(&self, _: Context, inode: u64, _: u64, _: u32, offset: u64) -> io::Result<Listing> {
        Ok(Listing { names: self.tree().listing(inode)?, next: offset as usize })
    }
}

pub struct Listing {
    names: Arc<[Name]>,
    next: usize,
}

impl DirectoryIterator for Listing {
    fn next(&mut self) -> Option<DirEntry<'_>> {
        let Name { name, inode, kind } = self.names.get(self.next)?;
        self.next += 1;
        let type_ = if *kind == FileType::Unknown { 0 } else { kind.as_raw_mode() >> 12 };
        Some(DirEntry { ino: *inode, offset: self.next as u64, type_, name })
    }
}

/// The guest's user owns every file, with git's usual modes whatever the host's umask.
fn attributes(stat: &Stat) -> Attr {
    let permissions = match FileType::from_raw_mode(stat.st_mode) {
        FileType::Symlink => 0o777,
        _ if stat.st_mode & 0o100 != 0 => 0o755,
        _ => 0o644,
    };
    Attr {
        ino: stat.st_ino,
        size: stat.st_size as u64,
        blocks: stat.st_blocks as u64,
        atime: stat.st_mtime as u64,
        mtime: stat.st_mtime as u64,
        ctime: stat.st_ctime as u64,
        mtimensec: stat.st_mtime_nsec as u32,
        ctimensec: stat.st_ctime_nsec as u32,
        mode: stat.st_mode & libc::S_IFMT | permissions,
        nlink: stat.st_nlink as u32,
        uid: UID.into(),
        gid: UID.into(),
        ..Attr::default()
    }
}
