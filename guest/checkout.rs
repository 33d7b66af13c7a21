//! The workspace's git directory, and putting a commit's files over the base's.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{chown, lchown};
use std::path::Path;

use anyhow::{Context, Result};
use yolo_protocol::layout::{SHARE, UID, share};
use yolo_protocol::message::Workspace;

use crate::git::Git;
use crate::workspace::GIT_DIR;

/// Creates the command's git directory, and points to it from `changes`, the workspace's upper layer to be.
pub fn create(git_dir: &str, changes: &str) -> Result<()> {
    seed_git_dir(git_dir)?;
    let pointer = format!("{changes}/.git");
    fs::write(&pointer, format!("gitdir: {GIT_DIR}\n"))?;
    Ok(chown(&pointer, Some(UID), Some(UID))?)
}

/// Takes the mounted workspace from the base to what it is to start as.
pub async fn advance(workspace: &Workspace) -> Result<()> {
    let git = Git { dir: GIT_DIR.into(), user: UID };
    if let Workspace::Commit(commit) | Workspace::FilesOf(commit) = workspace {
        // Unlike `reset --hard`, this looks only at the files that differ.
        let has_base = git.line(&["rev-parse", "--verify", "HEAD"]).await.is_ok();
        let trees = if has_base { &["HEAD", commit][..] } else { &[commit.as_str()] };
        // With `--reset`, a file of the setup layer gives way to a tracked one.
        git.line(&[&["read-tree", "--reset", "-u"], trees].concat()).await?;
    }
    if let Workspace::Commit(commit) = workspace {
        git.line(&["update-ref", "HEAD", commit]).await?;
    }
    Ok(())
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
