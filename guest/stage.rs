//! Making the index equal the workspace, less ignored files and those of the setup layer.
//! `git add --all` alone would miss edits
//! behind index flags, and would store a nested repository as a link to a commit that nobody has.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::git::Git;
use crate::layers;
use crate::workspace::FILES;

const GITLINK_MODE: &[u8] = b"160000";
/// Past this, the paths that remain count as left out.
const MAX_FAILED_BATCHES: usize = 200;

/// Returns the changed paths that git cannot store. What is at or below `without` stays as in the base.
pub async fn stage_workspace(git: &Git, base: Option<&str>, without: &[String]) -> Result<Vec<Vec<u8>>> {
    for path in without {
        let path = format!(":(literal){path}");
        git.run(&["reset", "--quiet", "--no-refresh", base.unwrap_or("HEAD"), "--", &path], b"").await?;
    }
    let excluded = without.iter().map(|path| format!(":(exclude,literal){path}")).collect::<Vec<_>>();
    let scope = excluded.iter().map(String::as_str).collect::<Vec<_>>();
    let mut left_out = Vec::new();
    // Opening one nested repository can reveal another.
    let mut seen = HashSet::new();
    let mut meets_layer = false;
    loop {
        let list = ["ls-files", "-zv", "--stage", "--others", "--killed", "--exclude-standard"];
        let listing = git.run(&[&list, &scope[..]].concat(), b"").await?;
        let mut edits = Vec::new();
        for line in records(&listing) {
            if line.strip_prefix(b"? ").is_some_and(layers::has) {
                meets_layer = true;
                continue;
            }
            match Obstacle::of(line)? {
                Some((path, _)) if !seen.insert(path.to_vec()) => {}
                Some((path, Obstacle::Flagged { entry })) => {
                    edits.extend([entry, b"\t", path, b"\0"].concat())
                }
                Some((path, Obstacle::FilledSubmodule)) if is_submodule_of(git, base, path).await? => {
                    git.run(&["update-index", "--skip-worktree", "-z", "--stdin"], path).await?;
                    left_out.push(path.to_vec());
                }
                Some((path, _)) => edits.extend(placeholder_in(git, path).await?),
                None => {}
            }
        }
        if edits.is_empty() {
            break;
        }
        git.run(&["update-index", "--add", "--replace", "-z", "--index-info"], &edits).await?;
    }

    if meets_layer
        || git.run(&[&["add", "--all", "--ignore-errors"], &scope[..]].concat(), b"").await.is_err()
    {
        left_out.extend(add_what_git_takes(git, &scope).await?);
    }
    Ok(left_out)
}

/// One path can make git store none, so this halves the list until it has found each such path.
async fn add_what_git_takes(git: &Git, scope: &[&str]) -> Result<Vec<Vec<u8>>> {
    let list = [&["ls-files", "-zt", "--modified", "--others", "--exclude-standard"], scope].concat();
    let unstaged = async || -> Result<Vec<Vec<u8>>> {
        let listing = git.run(&list, b"").await?;
        let lines = records(&listing).filter(|line| !line.strip_prefix(b"? ").is_some_and(layers::has));
        Ok(lines.map(|line| line[2..].into()).collect())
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

enum Obstacle<'a> {
    /// Marked as unchanged. Entering it again clears the mark.
    Flagged {
        entry: &'a [u8],
    },
    NestedRepository,
    FilledSubmodule,
}

impl<'a> Obstacle<'a> {
    /// Reads `? PATH`, `K PATH` for what took a tracked path's place, or `TAG MODE OID STAGE<tab>PATH`.
    fn of(line: &'a [u8]) -> Result<Option<(&'a [u8], Self)>> {
        let [tag, b' ', rest @ ..] = line else { anyhow::bail!("git listed a file in an unknown form") };
        if matches!(tag, b'?' | b'K') {
            return Ok(rest.strip_suffix(b"/").map(|path| (path, Self::NestedRepository)));
        }
        let tab = rest.iter().position(|&byte| byte == b'\t').context("git listed a file without a name")?;
        let (entry, path) = (&rest[..tab], &rest[tab + 1..]);
        let obstacle = if entry.starts_with(GITLINK_MODE) {
            let folder = in_workspace(path);
            let filled =
                !folder.is_symlink() && fs::read_dir(folder).is_ok_and(|mut names| names.next().is_some());
            filled.then_some(Self::FilledSubmodule)
        } else {
            // An absent file with this tag lies outside a sparse checkout, and was not deleted.
            let skipped = *tag == b'S' && in_workspace(path).symlink_metadata().is_ok();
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

fn in_workspace(path: &[u8]) -> PathBuf {
    Path::new(FILES).join(OsStr::from_bytes(path))
}

fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}
