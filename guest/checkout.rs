//! The workspace's git directories, and putting a commit's files over the base's.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{chown, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use yolo_protocol::checkout::{Checkout, ignore_rule};
use yolo_protocol::layout::{GIT_DIR, SHARE, UID, share};
use yolo_protocol::message::Workspace;

use crate::git::Git;
use crate::layers;
use crate::workspace::create_for_user;

pub fn top() -> Result<Checkout> {
    Checkout::read(&Path::new(SHARE).join(share::SEED)).context("cannot read the list of submodules")
}

/// Creates the command's git directory, and points to it from `changes`, the workspace's upper layer to be.
pub fn create(git_dir: &str, changes: &str) -> Result<()> {
    seed_git_dir(git_dir)?;
    point(&top()?, changes.as_ref())
}

fn point(checkout: &Checkout, folder: &Path) -> Result<()> {
    let pointer = folder.join(".git");
    fs::write(
        &pointer,
        format!("gitdir: {}\n", format!("{GIT_DIR}/{}", checkout.git_dir).trim_end_matches('/')),
    )?;
    chown(&pointer, Some(UID), Some(UID))?;
    checkout.submodules.iter().try_for_each(|inner| point(inner, &create_for_user(folder, inner.path())?))
}

/// Takes the mounted workspace from the base to what it is to start as.
pub async fn advance(workspace: &Workspace) -> Result<()> {
    let top = top()?;
    ignore_layer_in_submodules(&top, "".as_ref())?;
    match workspace {
        Workspace::Commit(commit) => check_out(&top, PathBuf::new(), commit, true).await,
        Workspace::FilesOf(commit) => check_out(&top, PathBuf::new(), commit, false).await,
        _ => Ok(()),
    }
}

async fn check_out(checkout: &Checkout, folder: PathBuf, commit: &str, moves_head: bool) -> Result<()> {
    let git = Git { dir: format!("{GIT_DIR}/{}", checkout.git_dir), folder, user: UID };
    let mut moving = Vec::new();
    for inner in &checkout.submodules {
        let (old, found) = (git.top().join(inner.path()), find(&git, inner, commit).await?);
        // Git leaves a submodule's files where they are, whatever takes their place.
        match &found {
            None => fs::remove_dir_all(old)?,
            Some((path, _)) if path != inner.path() => fs::rename(old, aside(&git, moving.len()))?,
            Some(_) => {}
        }
        moving.extend(found.map(|found| (inner, found)));
    }
    // Unlike `reset --hard`, this looks only at the files that differ.
    let has_base = git.line(&["rev-parse", "--verify", "HEAD"]).await.is_ok();
    let trees = if has_base { &["HEAD", commit][..] } else { &[commit] };
    // With `--reset`, a file of the setup layer gives way to a tracked one.
    git.line(&[&["read-tree", "--reset", "-u"], trees].concat()).await?;
    if moves_head {
        git.line(&["update-ref", "HEAD", commit]).await?;
    }
    for (number, (inner, (path, commit))) in moving.into_iter().enumerate() {
        if path != inner.path() {
            fs::rename(aside(&git, number), git.top().join(&path))?;
        }
        // A link can name a commit that the guest lacks. Every git directory here reads the same objects.
        if inner.start.as_ref() != Some(&commit) && git.line(&["cat-file", "-e", &commit]).await.is_ok() {
            Box::pin(check_out(inner, git.folder.join(path), &commit, moves_head)).await?;
        }
    }
    Ok(())
}

fn aside(git: &Git, number: usize) -> PathBuf {
    git.top().join(format!(".yolo-moving-{number}"))
}

/// Where `commit` has the submodule, and at which commit.
async fn find(git: &Git, submodule: &Checkout, commit: &str) -> Result<Option<(PathBuf, String)>> {
    let link_at = async |path: &Path| {
        let arguments = ["--literal-pathspecs", "ls-tree", "-z", commit, "--"].map(OsStr::new);
        let entry = git.run(&[&arguments[..], &[path.as_os_str()]].concat(), b"").await?;
        let id =
            entry.strip_prefix(b"160000 commit ").and_then(|rest| rest.split(|&byte| byte == b'\t').next());
        anyhow::Ok(id.map(|id| (path.to_owned(), String::from_utf8_lossy(id).into_owned())))
    };
    if let Some(found) = link_at(submodule.path()).await? {
        return Ok(Some(found));
    }
    let (file, key) = (format!("{commit}:.gitmodules"), format!("submodule.{}.path", submodule.name));
    match git.run(&["config", "--no-includes", "--blob", &file, &key], b"").await {
        Ok(path) => Ok(link_at(OsStr::from_bytes(path.trim_ascii_end()).as_ref()).await.unwrap_or_default()),
        Err(_) => Ok(None),
    }
}

fn ignore_layer_in_submodules(checkout: &Checkout, folder: &Path) -> Result<()> {
    for inner in &checkout.submodules {
        let (folder, exclude) =
            (folder.join(inner.path()), format!("{GIT_DIR}/{}info/exclude", inner.git_dir));
        File::options().append(true).open(exclude)?.write_all(&layer_rules(&folder))?;
        ignore_layer_in_submodules(inner, &folder)?;
    }
    Ok(())
}

/// The setup layer's ignore rules for the submodule at `folder`.
pub fn layer_rules(folder: &Path) -> Vec<u8> {
    let rules = fs::read(Path::new(layers::WORKSPACE).with_file_name(layers::RULES)).unwrap_or_default();
    let start = ignore_rule(folder);
    let own = rules.split_inclusive(|&byte| byte == b'\n').filter_map(|rule| rule.strip_prefix(&start[..]));
    own.filter(|rule| rule.starts_with(b"/")).collect::<Vec<_>>().concat()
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
