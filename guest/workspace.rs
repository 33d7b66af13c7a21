//! The workspace: the host's read-only worktree under an overlay whose changes go to the scratch disk.

use std::fs::{self, File};
use std::os::unix::fs::{chown, lchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{io, thread};

use anyhow::{Context, Result};
use rustix::mount::MountFlags;
use rustix::time::ClockId;
use yolo_protocol::layout::{SHARE, SHARE_TAG, UID, share};
use yolo_protocol::message::{Prepare, Workspace};

use crate::git::Git;
use crate::mounts::{bind, mount, mount_with, overlay};

const SCRATCH_DISK: &str = "/dev/vdb";
const RESULT_DISK: &str = "/dev/vdc";

pub const SCRATCH: &str = "/run/yolo/scratch";
/// Room for building the result that the command cannot have filled.
pub const RESULT: &str = "/run/yolo/result";
/// The workspace, as PID 1 sees it.
pub const FILES: &str = "/run/yolo/workspace";
/// The command's git directory. It lies outside the workspace, so that it survives `rm -rf .git`.
pub const GIT_DIR: &str = "/run/yolo/git";

/// How much work a crash of the VM can lose.
const SYNC_INTERVAL: Duration = Duration::from_secs(2);

pub async fn prepare(prepare: &Prepare) -> Result<()> {
    rustix::time::clock_settime(ClockId::Realtime, prepare.clock.duration_since(UNIX_EPOCH)?.try_into()?)?;
    fs::write("/dev/urandom", prepare.entropy)?;

    mount_with(MountFlags::RDONLY, "virtiofs", SHARE_TAG, SHARE, "")?;
    // Both disks start as holes, which read as the zeros that ext4 would otherwise write.
    // Without `dioread_lock`, a crash can keep the rename that replaced a file and lose both its contents.
    mount_with(MountFlags::NOATIME, "ext4", SCRATCH_DISK, SCRATCH, "noinit_itable,dioread_lock")?;
    mount("ext4", RESULT_DISK, RESULT, "noinit_itable,nobarrier")?;

    let worktree = format!("{SHARE}/{}", share::WORKTREE);
    let changes = format!("{SCRATCH}/workspace");
    let git_dir = format!("{SCRATCH}/git");
    if prepare.workspace == Workspace::Recovered {
        // As an upper layer again, the changes would name lower files by the earlier share's node ids.
        let layers = format!("lowerdir={changes}:{worktree},redirect_dir=follow,xino=on");
        mount_with(MountFlags::RDONLY, "overlay", "overlay", FILES, &layers)?;
    } else {
        seed_git_dir(&git_dir)?;
        fs::create_dir(&changes)?;
        let pointer = format!("{changes}/.git");
        fs::write(&pointer, format!("gitdir: {GIT_DIR}\n"))?;
        chown(&pointer, Some(UID), Some(UID))?;
        chown(&changes, Some(UID), Some(UID))?;
        overlay(&worktree, &changes, FILES)?;
    }
    bind(&git_dir, GIT_DIR)?;

    let git = Git { dir: GIT_DIR.into(), user: UID };
    if let Workspace::Commit(commit) | Workspace::FilesOf(commit) = &prepare.workspace {
        // Unlike `reset --hard`, this looks only at the files that differ.
        let has_base = git.line(&["rev-parse", "--verify", "HEAD"]).await.is_ok();
        let trees = if has_base { &["HEAD", commit][..] } else { &[commit.as_str()] };
        git.line(&[&["read-tree", "-m", "-u"], trees].concat()).await?;
    }
    if let Workspace::Commit(commit) = &prepare.workspace {
        git.line(&["update-ref", "HEAD", commit]).await?;
    }
    keep_synced(File::open(SCRATCH)?).context("cannot write to the scratch disk")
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

/// Makes a git directory at the base, from what the host generated.
pub fn seed_git_dir(target: &str) -> Result<()> {
    copy_for_user(&Path::new(SHARE).join(share::SEED), target.as_ref())
        .context("cannot create the git directory")
}

fn copy_for_user(source: &Path, target: &Path) -> io::Result<()> {
    if source.is_dir() {
        fs::create_dir(target)?;
        for entry in fs::read_dir(source)? {
            let name = entry?.file_name();
            copy_for_user(&source.join(&name), &target.join(&name))?;
        }
    } else {
        copy_with_time(source, target)?;
    }
    lchown(target, Some(UID), Some(UID))
}

/// Git distrusts the index entries that are as new as the index, so a copy must not look newer.
pub fn copy_with_time(source: &Path, target: &Path) -> io::Result<()> {
    let mut source = File::open(source)?;
    let mut target = File::create(target)?;
    io::copy(&mut source, &mut target)?;
    target.set_modified(source.metadata()?.modified()?)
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
