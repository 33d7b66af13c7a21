//! The root folder that the command sees: the base system, writable, with the workspace in it.

use std::ffi::CStr;
use std::io;

use anyhow::Result;
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Gid, Uid, chdir, pivot_root, setsid};
use rustix::thread::{UnshareFlags, set_thread_gid, set_thread_groups, set_thread_uid, unshare_unsafe};
use yolo_protocol::layout::{SHARE, UID, WORKSPACE};

use crate::mounts::{bind, mount, overlay};
use crate::workspace::{FILES, GIT_DIR};

pub const ROOT: &str = "/run/yolo/system";
/// All that the command wrote outside the workspace.
pub const CHANGES: &str = "/run/yolo/scratch/system";

pub fn mount_root() -> Result<()> {
    overlay("/", CHANGES, ROOT)?;
    mount("tmpfs", "run", &format!("{ROOT}/run"), "mode=755")?;
    for path in ["/dev", "/proc", "/sys", SHARE, GIT_DIR] {
        bind(path, &format!("{ROOT}{path}"))?;
    }
    bind(FILES, &format!("{ROOT}{WORKSPACE}"))
}

/// Moves a newly forked child into that root, as the ordinary user. It makes only system calls.
///
/// A plain chroot would not do: the kernel refuses user namespaces there, and test suites use them.
pub fn enter(folder: &CStr) -> io::Result<()> {
    setsid()?;
    // SAFETY: a new mount namespace leaves the descriptor table as it is.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    chdir(ROOT)?;
    pivot_root(c".", c".")?;
    unmount(c".", UnmountFlags::DETACH)?;
    set_thread_groups(&[])?;
    set_thread_gid(Gid::from_raw(UID))?;
    set_thread_uid(Uid::from_raw(UID))?;
    Ok(chdir(folder)?)
}
