//! Namespaces for a process that connects to sockets by name: a root that holds only its own files, and a
//! network of its own, which is where abstract sockets live.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::files::Grant;
use crate::host::create_private_folder;

/// In the process's folder. It holds only empty mount points.
const ROOT: &str = "root";

pub struct View {
    root: CString,
    /// What to mount, and where.
    mounts: Vec<(CString, CString)>,
    working_folder: CString,
}

impl View {
    /// Shows `folder` and each grant at its usual path.
    pub fn lay_out(folder: &Path, grants: &[Grant]) -> Result<Self> {
        let root = folder.join(ROOT);
        let outside =
            grants.iter().map(|grant| grant.path.as_path()).filter(|path| !path.starts_with(folder));
        let mut mounts = Vec::new();
        for path in outside.chain([folder]).collect::<BTreeSet<_>>() {
            let point = root.join(below_root(path));
            if path.is_dir() {
                create_private_folder(&point)?;
            } else {
                fs::create_dir_all(point.parent().unwrap_or(&root))
                    .and_then(|()| File::create(&point))
                    .with_context(|| format!("cannot create {}", point.display()))?;
            }
            mounts.push((c_path(path)?, c_path(&point)?));
        }
        Ok(Self { root: c_path(&root)?, mounts, working_folder: c_path(folder)? })
    }

    /// Hides nothing, but takes the same privileges to enter.
    pub fn of_everything() -> Self {
        Self { root: c"/".into(), mounts: Vec::new(), working_folder: c"/".into() }
    }

    /// Makes only system calls. The process must have one thread.
    pub fn enter(&self) -> io::Result<()> {
        let namespaces = UnshareFlags::NEWNS | UnshareFlags::NEWNET;
        // Root needs no user namespace, and in one could not pass through other users' folders.
        // SAFETY: only unsharing the table of descriptors is unsound, and these flags leave it alone.
        unsafe {
            unshare_unsafe(namespaces).or_else(|_| unshare_unsafe(namespaces | UnshareFlags::NEWUSER))
        }?;
        mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        for (source, point) in &self.mounts {
            mount_bind(source.as_c_str(), point.as_c_str())?;
        }
        // There is no way back out without a capability or a descriptor of a folder, and it keeps neither.
        rustix::process::chroot(self.root.as_c_str())?;
        Ok(rustix::process::chdir(self.working_folder.as_c_str())?)
    }
}

/// Where an absolute path leads in a root that has no symbolic links.
fn below_root(path: &Path) -> PathBuf {
    let mut below = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => below.push(name),
            Component::ParentDir => drop(below.pop()),
            _ => {}
        }
    }
    below
}

fn c_path(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
