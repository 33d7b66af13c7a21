//! Making the index equal the workspace, less ignored files. `git add --all` alone would miss edits
//! behind index flags, and would store a nested repository as a link to a commit that nobody has.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::git::Git;
use crate::workspace::FILES;

const GITLINK_MODE: &[u8] = b"160000";

/// Returns the changed paths that git cannot store.
pub async fn stage_workspace(git: &Git, base: Option<&str>) -> Result<Vec<Vec<u8>>> {
    let mut left_out = Vec::new();
    // Opening one nested repository can reveal another.
    let mut seen = HashSet::new();
    loop {
        let listing = git.run(&["ls-files", "-zv", "--stage", "--others", "--exclude-standard"], b"").await?;
        let mut edits = Vec::new();
        for line in records(&listing) {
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

    if let Err(error) = git.run(&["add", "--all", "--ignore-errors"], b"").await {
        // Status 1 means that only some paths were refused. Anything else stored nothing.
        if error.downcast_ref::<crate::git::Failure>().is_none_or(|failure| failure.code != Some(1)) {
            return Err(error);
        }
        let refused =
            git.run(&["ls-files", "-z", "--modified", "--others", "--exclude-standard"], b"").await?;
        left_out.extend(records(&refused).map(<[u8]>::to_vec));
    }
    Ok(left_out)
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
    /// Reads `? PATH` or `TAG MODE OID STAGE<tab>PATH`.
    fn of(line: &'a [u8]) -> Result<Option<(&'a [u8], Self)>> {
        let [tag, b' ', rest @ ..] = line else { anyhow::bail!("git listed a file in an unknown form") };
        if *tag == b'?' {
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
