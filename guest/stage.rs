//! Making the index equal the workspace, less ignored files and those of the setup layer. `git add --all`
//! alone would miss edits behind index flags, and would store a nested repository as a link to a commit that
//! nobody has.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use yolo_protocol::checkout::Checkout;

use crate::git::Git;
use crate::layers;
use crate::workspace::CHANGES;

const GITLINK_MODE: &[u8] = b"160000";
/// Past this, the paths that remain count as left out.
const MAX_FAILED_BATCHES: usize = 200;

#[derive(Default)]
pub struct Staged<'a> {
    /// The changed paths that git cannot store.
    pub left_out: Vec<PathBuf>,
    /// The setup layer's files that the command changed, and that would count if they were its own.
    pub of_setup: BTreeSet<PathBuf>,
    /// The submodules that the host filled, each where it is now and with the commit that the index has for it.
    /// Their links are left to the caller.
    pub submodules: Vec<(&'a Checkout, PathBuf, String)>,
}

/// What is at or below `without` stays as in the base.
pub async fn stage_workspace<'a>(
    git: &Git,
    checkout: &'a Checkout,
    without: &[PathBuf],
) -> Result<Staged<'a>> {
    let (base, mut scope) = (checkout.start.as_deref(), Vec::new());
    let is_inner = |path: &Path| {
        checkout.submodules.iter().any(|inner| path.starts_with(inner.path()) && path != inner.path())
    };
    for path in without.iter().filter(|path| !is_inner(path)) {
        let reset = ["reset", "--quiet", "--no-refresh", base.unwrap_or("HEAD")];
        git.run(&within(&reset, &[pathspec(":(literal)", path)]), b"").await?;
        scope.push(pathspec(":(exclude,literal)", path));
    }
    let mut staged = Staged::default();
    // Opening one nested repository can reveal another.
    let mut seen = HashSet::new();
    let mut meets_layer = false;
    loop {
        let list = ["ls-files", "-zv", "--stage", "--others", "--killed", "--exclude-standard"];
        let listing = git.run(&within(&list, &scope), b"").await?;
        let mut edits = Vec::new();
        for line in records(&listing) {
            if is_of_layer(git, line) {
                meets_layer = true;
                let path = git.folder.join(as_path(&line[2..]));
                let is_changed =
                    Path::new(CHANGES).join(&path).symlink_metadata().is_ok_and(|found| !found.is_dir());
                staged.of_setup.extend(is_changed.then_some(path));
                continue;
            }
            match Obstacle::of(git, line)? {
                Some((path, _)) if !seen.insert(path.to_vec()) => {}
                Some((path, Obstacle::Flagged { entry })) => {
                    edits.extend([entry, b"\t", path, b"\0"].concat())
                }
                Some((path, Obstacle::Submodule { is_filled, entry })) => {
                    if staged.claim(git, checkout, as_path(path), entry) {
                        scope.push(pathspec(":(exclude,literal)", as_path(path)));
                    } else if is_filled && is_submodule_of(git, base, path).await? {
                        git.run(&["update-index", "--skip-worktree", "-z", "--stdin"], path).await?;
                        staged.left_out.push(as_path(path).into());
                    } else if is_filled {
                        edits.extend(placeholder_in(git, path).await?);
                    }
                }
                Some((path, Obstacle::NestedRepository)) => edits.extend(placeholder_in(git, path).await?),
                None => {}
            }
        }
        if edits.is_empty() {
            break;
        }
        git.run(&["update-index", "--add", "--replace", "-z", "--index-info"], &edits).await?;
    }

    if meets_layer || git.run(&within(&["add", "--all", "--ignore-errors"], &scope), b"").await.is_err() {
        staged
            .left_out
            .extend(add_what_git_takes(git, &scope).await?.iter().map(|path| as_path(path).into()));
    }
    Ok(staged)
}

impl<'a> Staged<'a> {
    /// Takes the folder for one of the host's submodules, if it is where that was, or was moved from there.
    fn claim(&mut self, git: &Git, checkout: &'a Checkout, path: &Path, entry: &[u8]) -> bool {
        let points_to = |folder: &Path, inner: &Checkout| {
            let end = format!("/git/{}\n", inner.git_dir.trim_end_matches('/'));
            let pointer = git.top().join(folder).join(".git");
            pointer.is_file() && fs::read(pointer).is_ok_and(|pointer| pointer.ends_with(end.as_bytes()))
        };
        let is_free =
            |inner: &&Checkout| self.submodules.iter().all(|(taken, ..)| taken.git_dir != inner.git_dir);
        let mut free = checkout.submodules.iter().filter(is_free);
        let moved = free.clone().find(|inner| points_to(path, inner) && !points_to(inner.path(), inner));
        let found = moved.or(free.find(|inner| inner.path() == path));
        let linked = String::from_utf8_lossy(entry).split(' ').nth(1).unwrap_or_default().to_owned();
        self.submodules.extend(found.map(|inner| (inner, path.into(), linked)));
        found.is_some()
    }
}

/// One path can make git store none, so this halves the list until it has found each such path.
async fn add_what_git_takes(git: &Git, scope: &[OsString]) -> Result<Vec<Vec<u8>>> {
    let list = within(&["ls-files", "-zt", "--modified", "--others", "--exclude-standard"], scope);
    let unstaged = async || -> Result<Vec<Vec<u8>>> {
        let listing = git.run(&list, b"").await?;
        Ok(records(&listing).filter(|line| !is_of_layer(git, line)).map(|line| line[2..].into()).collect())
    };
    let paths = unstaged().await?;
    let (mut batches, mut failures) = (vec![&paths[..]], 0);
    while let Some(batch) = batches.pop().filter(|_| failures < MAX_FAILED_BATCHES) {
        let add = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
        if git.run(&add, &batch.join(&0)).await.is_err() && batch.len() > 1 {
            batches.extend(<[_; 2]>::from(batch.split_at(batch.len() / 2)));
            failures += 1;
        }
    }
    unstaged().await
}

fn is_of_layer(git: &Git, line: &[u8]) -> bool {
    line.strip_prefix(b"? ")
        .is_some_and(|path| layers::has(git.folder.join(as_path(path)).as_os_str().as_bytes()))
}

fn pathspec(magic: &str, path: &Path) -> OsString {
    [OsStr::new(magic), path.as_os_str()].into_iter().collect()
}

fn within(command: &[&str], pathspecs: &[OsString]) -> Vec<OsString> {
    command.iter().chain(&["--"]).map(OsString::from).chain(pathspecs.iter().cloned()).collect()
}

enum Obstacle<'a> {
    /// Marked as unchanged. Entering it again clears the mark.
    Flagged {
        entry: &'a [u8],
    },
    NestedRepository,
    Submodule {
        is_filled: bool,
        entry: &'a [u8],
    },
}

impl<'a> Obstacle<'a> {
    /// Reads `? PATH`, `K PATH` for what took a tracked path's place, or `TAG MODE OID STAGE<tab>PATH`.
    fn of(git: &Git, line: &'a [u8]) -> Result<Option<(&'a [u8], Self)>> {
        let [tag, b' ', rest @ ..] = line else { anyhow::bail!("git listed a file in an unknown form") };
        if matches!(tag, b'?' | b'K') {
            return Ok(rest.strip_suffix(b"/").map(|path| (path, Self::NestedRepository)));
        }
        let tab = rest.iter().position(|&byte| byte == b'\t').context("git listed a file without a name")?;
        let (entry, path) = (&rest[..tab], &rest[tab + 1..]);
        let obstacle = if entry.starts_with(GITLINK_MODE) {
            let folder = git.top().join(as_path(path));
            let names =
                fs::read_dir(&folder).ok().filter(|_| folder.canonicalize().is_ok_and(|real| real == folder));
            names.map(|mut names| Self::Submodule { is_filled: names.next().is_some(), entry })
        } else {
            // An absent file with this tag lies outside a sparse checkout, and was not deleted.
            let skipped = *tag == b'S' && git.top().join(as_path(path)).symlink_metadata().is_ok();
            (skipped || tag.is_ascii_lowercase()).then_some(Self::Flagged { entry })
        };
        Ok(obstacle.map(|obstacle| (path, obstacle)))
    }
}

/// Git looks into any folder that has a tracked file. `git add` then finds this one deleted.
async fn placeholder_in(git: &Git, folder: &[u8]) -> Result<Vec<u8>> {
    let empty = git.line(&["hash-object", "-w", "--stdin"]).await?;
    Ok([format!("100644 {empty} 0\t").as_bytes(), folder, b"/.yolo-placeholder\0"].concat())
}

async fn is_submodule_of(git: &Git, base: Option<&str>, path: &[u8]) -> Result<bool> {
    let Some(base) = base else { return Ok(false) };
    let entries = git.run(&["ls-tree", "-rdz", base], b"").await?;
    let named = [b"\t", path].concat();
    Ok(records(&entries).any(|entry| entry.starts_with(GITLINK_MODE) && entry.ends_with(&named)))
}

fn as_path(path: &[u8]) -> &Path {
    OsStr::from_bytes(path).as_ref()
}

fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}
