//! Risks in the shape of a tree: links that lead out of it, and repositories inside it.

use anyhow::Result;
use git2::Oid;

use crate::repo::inspect::objects::{Kind, Objects};
use crate::repo::inspect::patterns::fold;

/// As in Linux.
const MAX_HOPS: usize = 40;
const MAX_TARGET_BYTES: u64 = 4096;
/// Git takes a folder for a repository if it has all the names of one row.
const REPOSITORY_SHAPES: [&[&str]; 2] = [&["HEAD", "objects", "refs"], &["HEAD", "commondir"]];
const REPOSITORY_PARTS: [&str; 6] = ["head", "objects", "refs", "commondir", "config", "hooks"];

/// Follows the link at `path` as the kernel would, and says how it leaves the tree.
pub fn escape(objects: &Objects, tree: Oid, path: &[u8]) -> Result<Option<&'static str>> {
    let parts = |path: &[u8]| path.rsplit(|&byte| byte == b'/').map(Vec::from).collect::<Vec<_>>();
    // A folder that the tree lacks is None. A build may well create it.
    let (mut folders, mut pending, mut hops) = (vec![Some(tree)], parts(path), 0);
    while let Some(name) = pending.pop() {
        match &name[..] {
            b"" | b"." => continue,
            b".." if folders.len() == 1 => return Ok(Some("leads above the top of the tree")),
            b".." => {
                folders.pop();
                continue;
            }
            _ if fold(&name) == ".git" => return Ok(Some("leads into .git")),
            _ => {}
        }
        let folder = folders.last().copied().flatten();
        let entry = folder.map(|folder| objects.child(folder, &name)).transpose()?.flatten();
        if entry.is_none_or(|entry| entry.kind != Kind::Link) {
            folders.push(entry.filter(|entry| entry.kind == Kind::Folder).map(|entry| entry.id));
            continue;
        }
        hops += 1;
        let can_follow = hops <= MAX_HOPS && objects.size(entry)? <= MAX_TARGET_BYTES;
        let Some(target) = can_follow.then(|| objects.text(entry)).transpose()?.flatten() else {
            return Ok(Some("cannot be followed to its end"));
        };
        // The system call ends the target at a NUL.
        let target = target.split('\0').next().unwrap_or_default();
        if target.starts_with('/') {
            return Ok(Some("leads to an absolute path"));
        }
        pending.extend(parts(target.as_bytes()));
    }
    Ok(None)
}

/// The folder that git would take for a repository of which `path` is a part.
pub fn repository_around<'a>(objects: &Objects, tree: Oid, path: &'a [u8]) -> Result<Option<&'a [u8]>> {
    let names = || path.split(|&byte| byte == b'/');
    if !names().map(fold).any(|name| name == ".git" || REPOSITORY_PARTS.contains(&&*name)) {
        return Ok(None);
    }
    let (mut folder, mut start) = (tree, 0);
    for name in names() {
        if fold(name) == ".git" {
            return Ok(Some(&path[..start + name.len()]));
        }
        for shape in REPOSITORY_SHAPES.iter().filter(|_| REPOSITORY_PARTS.contains(&&*fold(name))) {
            let found = shape.iter().map(|part| objects.child(folder, part.as_bytes()));
            let found = found.collect::<Result<Option<Vec<_>>>>()?;
            if found.is_some_and(|found| found[0].kind != Kind::Folder) {
                return Ok(Some(if start == 0 { b"." } else { &path[..start - 1] }));
            }
        }
        let Some(next) = objects.child(folder, name)?.filter(|next| next.kind == Kind::Folder) else { break };
        (folder, start) = (next.id, start + name.len() + 1);
    }
    Ok(None)
}
