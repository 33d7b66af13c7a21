//! The workspace: the host's read-only worktree under an overlay whose changes go to the scratch disk.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use rustix::mount::MountFlags;

pub use yolo_protocol::layout::GIT_DIR;
use yolo_protocol::layout::{SHARE, SHARE_TAG, UID, share};
use yolo_protocol::message::{Prepare, Workspace};

use crate::mounts::{bind, mount, mount_with, overlay};
use crate::{checkout, layers};

const SCRATCH_DISK: &str = "/dev/vdb";
const RESULT_DISK: &str = "/dev/vdc";

pub const SCRATCH: &str = "/run/yolo/scratch";
/// All that was written in the workspace.
pub const CHANGES: &str = "/run/yolo/scratch/workspace";
/// Room for building the result that the command cannot have filled.
pub const RESULT: &str = "/run/yolo/result";
/// The workspace, as PID 1 sees it.
pub const FILES: &str = "/run/yolo/workspace";

/// How much work a crash of the VM can lose.
const SYNC_INTERVAL: Duration = Duration::from_secs(2);

pub async fn prepare(prepare: &Prepare) -> Result<()> {
    crate::clock::set(prepare.clock)?;
    reseed(&prepare.entropy).context("cannot seed the random numbers")?;

    mount_with(MountFlags::RDONLY, "virtiofs", SHARE_TAG, SHARE, "")?;
    // Both disks start as holes, which read as the zeros that ext4 would otherwise write.
    // Without `dioread_lock`, a crash can keep the rename that replaced a file and lose both its contents.
    mount_with(MountFlags::NOATIME, "ext4", SCRATCH_DISK, SCRATCH, "noinit_itable,dioread_lock")?;
    mount("ext4", RESULT_DISK, RESULT, "noinit_itable,nobarrier")?;

    layers::mount(&prepare.layers)?;

    let git_dir = format!("{SCRATCH}/git");
    let lower = [share::COPIED, share::WORKTREE].map(|name| format!("{SHARE}/{name}"));
    let lower =
        lower.into_iter().chain([layers::WORKSPACE.into()]).filter(|folder| Path::new(folder).is_dir());
    let lower = lower.collect::<Vec<_>>().join(":");
    if prepare.workspace == Workspace::Recovered {
        // As an upper layer again, the changes would name lower files by the earlier share's node ids.
        let layers = format!("lowerdir={CHANGES}:{lower},redirect_dir=follow,xino=on");
        mount_with(MountFlags::RDONLY, "overlay", "overlay", FILES, &layers)?;
        bind(&git_dir, GIT_DIR)?;
    } else if prepare.workspace == Workspace::Empty {
        [FILES, GIT_DIR].iter().try_for_each(fs::create_dir_all)?;
    } else {
        fs::create_dir(CHANGES)?;
        checkout::create(&git_dir, CHANGES)?;
        chown(CHANGES, Some(UID), Some(UID))?;
        overlay(&lower, CHANGES, FILES)?;
        bind(&git_dir, GIT_DIR)?;
        checkout::advance(&prepare.workspace).await?;
        layers::settle().context("cannot lay the workspace over the setup layer")?;
    }
    keep_synced(File::open(SCRATCH)?).context("cannot write to the scratch disk")
}

/// Guests of one snapshot would otherwise draw the same numbers, until the kernel next reseeds by itself.
fn reseed(entropy: &[u8]) -> io::Result<()> {
    const RNDRESEEDCRNG: libc::Ioctl = 0x5207;
    let mut device = File::options().write(true).open("/dev/urandom")?;
    device.write_all(entropy)?;
    // SAFETY: this request takes no argument, and the descriptor is open.
    match unsafe { libc::ioctl(device.as_raw_fd(), RNDRESEEDCRNG) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Creates what is missing of `folder` below `top`, and returns the whole path.
pub fn create_for_user(top: &Path, folder: &Path) -> Result<PathBuf> {
    let mut path = top.to_owned();
    for name in folder {
        path.push(name);
        if !path.is_dir() {
            fs::create_dir(&path).with_context(|| format!("{} is not a folder", folder.display()))?;
            chown(&path, Some(UID), Some(UID))?;
        }
    }
    Ok(path)
}

/// The first sync is waited for, because the host then takes the disk for one that can be recovered.
fn keep_synced(disk: File) -> io::Result<()> {
    let mut last = Instant::now();
    rustix::fs::syncfs(&disk)?;
    thread::spawn(move || {
        loop {
            thread::sleep(SYNC_INTERVAL.saturating_sub(last.elapsed()));
            last = Instant::now();
            let _ = rustix::fs::syncfs(&disk);
        }
    });
    Ok(())
}
