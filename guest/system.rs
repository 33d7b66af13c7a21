//! The root folder that the command sees: the base system, writable, with the workspace in it.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Gid, Uid, chdir, pivot_root, setsid};
use rustix::thread::{UnshareFlags, set_thread_gid, set_thread_groups, set_thread_uid, unshare_unsafe};
use yolo_protocol::layout::{HOME, SHARE, UID, WORKSPACE};
use yolo_protocol::message::SystemFile;

use crate::mounts::{bind, mount, overlay};
use crate::workspace::{FILES, GIT_DIR, create_for_user};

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

pub fn add(SystemFile { path, text }: &SystemFile) -> Result<()> {
    let add = || -> Result<()> {
        let target = PathBuf::from(format!("{ROOT}{path}"));
        let in_home = Path::new(path).strip_prefix(HOME).ok().and_then(Path::parent);
        match in_home {
            Some(folder) => drop(create_for_user(format!("{ROOT}{HOME}").as_ref(), folder)?),
            None => fs::create_dir_all(target.parent().context("it has no folder")?)?,
        }
        let mut file = File::options().create(true).append(true).open(target)?;
        let owner = in_home.map(|_| UID);
        fchown(&file, owner, owner)?;
        Ok(file.write_all(text.as_bytes())?)
    };
    add().with_context(|| format!("cannot write {path}"))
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
