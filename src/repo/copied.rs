//! The files that the user names with `--copy`, which git does not track.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use git2::Oid;

use super::git::fields;
use super::trees::as_path;
use super::{Repo, parse_id};
use crate::error::Problem;
use crate::process::Run;
use crate::text::shell_word;

/// Each becomes an ignore rule, and a line of the run's record.
const MAX_SPELLED_OUT: usize = 1000;

impl Repo {
    /// The topmost files and folders, at or below `wanted`, that `commit` lacks. `None` if there is nothing there.
    pub async fn untracked(&self, commit: Option<Oid>, wanted: &Path) -> Result<Option<Vec<PathBuf>>> {
        let Some(top) = self.checkout.as_ref().or(self.made_in.as_ref()) else { return Ok(None) };
        let wanted = wanted.components().filter(|part| *part != Component::CurDir).collect::<PathBuf>();
        let refused =
            |why: &str, hint: &str| Problem::usage(format!("cannot copy {}: {why}", wanted.display()), hint);
        let outside =
            refused("it is not among the checkout's own files", "name a file or folder inside the checkout");
        ensure!(is_plain(&wanted), outside);
        let Ok(real) = top.join(&wanted).canonicalize() else { return Ok(None) };
        let instead = format!("put a copy of {} in the link's place", shell_word(&real.to_string_lossy()));
        ensure!(is_inside(top, &real), refused("a link leads out of the checkout", &instead));
        let mut found = Vec::new();
        self.find_untracked(commit, top, "".as_ref(), "".as_ref(), &wanted, &mut found).await?;
        Ok(Some(self.spell_out(top, found).await?))
    }

    /// Gives a folder that git does not ignore as what is in it, so that a new file there is still the agent's work.
    async fn spell_out(&self, top: &Path, mut level: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        while !level.is_empty() {
            let is_folder =
                |path: &PathBuf| top.join(path).symlink_metadata().is_ok_and(|found| found.is_dir());
            let (folders, files): (Vec<_>, Vec<_>) =
                std::mem::take(&mut level).into_iter().partition(is_folder);
            paths.extend(files);
            for folder in folders {
                let names = fs::read_dir(top.join(&folder))?.map(|entry| Ok(folder.join(entry?.file_name())));
                let mut inside = names.collect::<Result<Vec<_>>>()?;
                inside.retain(|path| is_plain(path));
                let mut ask = self.git_in(top);
                ask.args(["check-ignore", "--no-index"]).arg(Path::new(".").join(&folder));
                let has_room = paths.len() + level.len() + inside.len() <= MAX_SPELLED_OUT;
                if has_room && !inside.is_empty() && matches!(ask.answer().await, Ok(None)) {
                    level.extend(inside);
                } else {
                    paths.push(folder);
                }
            }
        }
        Ok(paths)
    }

    /// `tree` stands at `folder` in this repository, and this repository at `own` below `top`.
    async fn find_untracked(
        &self,
        tree: Option<Oid>,
        top: &Path,
        own: &Path,
        folder: &Path,
        wanted: &Path,
        found: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let listing =
            self.git().args(["ls-tree", "-z", &self.name_or_empty_tree(tree).await?]).bytes().await?;
        let tracked = fields(&listing).filter_map(|entry| {
            let (kind, name) = entry.split_at(memchr::memchr(b'\t', entry)?);
            let (_, kind) = str::from_utf8(kind).ok()?.split_once(' ')?;
            Some((as_path(&name[1..]), kind.split_once(' ')?))
        });
        let (tracked, here) = (tracked.collect::<BTreeMap<_, _>>(), own.join(folder));
        let next = wanted.strip_prefix(&here).ok().and_then(|rest| rest.iter().next());
        let names = match next {
            Some(name) => vec![name.to_owned()],
            None => {
                fs::read_dir(top.join(&here))?.map(|entry| Ok(entry?.file_name())).collect::<Result<_>>()?
            }
        };
        for name in names.iter().map(Path::new).filter(|name| is_plain(name)) {
            let (path, inner) = (here.join(name), folder.join(name));
            let is_folder = top.join(&path).symlink_metadata().is_ok_and(|found| found.is_dir());
            match tracked.get(name) {
                None => found.push(if next.is_some() { wanted.into() } else { path }),
                Some(("tree", id)) if is_folder => {
                    Box::pin(self.find_untracked(Some(parse_id(id)?), top, own, &inner, wanted, found))
                        .await?
                }
                Some(("commit", id)) if is_folder => {
                    if let Some((copy, true)) = self.submodule(&inner, None, parse_id(id)?).await {
                        let tree = Some(parse_id(id)?);
                        Box::pin(copy.find_untracked(tree, top, &path, "".as_ref(), wanted, found)).await?
                    }
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}

/// Whether it leads only downwards, and into no git directory.
pub(super) fn is_plain(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git")))
}

fn is_inside(top: &Path, real: &Path) -> bool {
    top.canonicalize().is_ok_and(|top| real.strip_prefix(top).is_ok_and(is_plain))
}

/// A link to a file is followed if it is among `named` and stays in the checkout. Any other stays a link.
pub(super) fn copy_all(top: &Path, paths: &[PathBuf], named: &[PathBuf], target: &Path) -> Result<()> {
    let real = |path: &Path| top.join(path).canonicalize().ok().filter(|real| is_inside(top, real));
    for path in paths {
        let itself = || {
            Some(real(path.parent()?)?.join(path.file_name()?))
                .filter(|found| found.symlink_metadata().is_ok())
        };
        // A link to a folder may lead to tracked files, which git gives as it stores them.
        let followed = real(path).filter(|real| real.is_file() && named.contains(path));
        let (Some(source), target) = (followed.or_else(itself), target.join(path)) else { continue };
        fs::create_dir_all(target.parent().expect("it is below the target"))?;
        copy(&source, &target).with_context(|| format!("cannot copy {}", path.display()))?;
    }
    Ok(())
}

fn copy(source: &Path, target: &Path) -> io::Result<()> {
    let found = source.symlink_metadata()?;
    if found.is_dir() {
        fs::create_dir(target)?;
        for entry in fs::read_dir(source)? {
            let name = entry?.file_name();
            if is_plain(name.as_ref()) {
                copy(&source.join(&name), &target.join(&name))?;
            }
        }
    } else if found.is_symlink() {
        std::os::unix::fs::symlink(fs::read_link(source)?, target)?;
    } else if found.is_file() {
        fs::copy(source, target)?;
        // Copied build output must not look newer than the sources.
        fs::File::open(target)?.set_modified(found.modified()?)?;
    }
    Ok(())
}
