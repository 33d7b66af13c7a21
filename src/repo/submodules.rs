//! The user's copies of submodules, and what a change does to them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::{Oid, Repository};
use tempfile::TempDir;

use super::copied::is_plain;
use super::git::{alternate, fields};
use super::trees::{self, Difference, Entry, as_path};
use super::{Change, Repo, parse_id, seed};
use crate::process::Run;

/// A submodule that a change adds, removes or points at another commit.
pub struct Move {
    pub path: PathBuf,
    /// A copy that has the newer commit.
    pub repo: Repo,
    pub old: Option<Oid>,
    pub new: Option<Oid>,
}

/// A change with its submodules as plain folders, to be shown and never to be taken.
pub struct Unfolded {
    pub change: Change,
    pub borrowed: Vec<PathBuf>,
    _folder: Option<TempDir>,
}

impl Repo {
    /// The submodule whose working files are at `path` in this checkout.
    pub(super) async fn checked_out(&self, path: &Path) -> Option<Self> {
        let folder = self.checkout.as_ref()?.join(path);
        // A link could lead back to this checkout.
        folder.canonicalize().ok().filter(|real| *real == folder || real.ends_with(path))?;
        self.open_other(Some(&folder).filter(|folder| folder.join(".git").exists())?).await
    }

    /// The first copy of a submodule that has `commit`, or else any. A linked worktree has copies of its own.
    pub(super) async fn submodule(
        &self,
        path: &Path,
        name: Option<&str>,
        commit: Oid,
    ) -> Option<(Self, bool)> {
        let checkouts = [&self.checkout, &self.made_in].into_iter().flatten().map(|top| top.join(path));
        let initialised = name.filter(|name| {
            ["url", "active"].iter().any(|key| self.setting(&format!("submodule.{name}.{key}")).is_some())
        });
        let git_dirs = initialised
            .into_iter()
            .flat_map(|name| [&self.git_dir, &self.common_dir].map(|dir| dir.join("modules").join(name)));
        let folders = checkouts.filter(|folder| folder.join(".git").exists());
        let mut lacking = None;
        for folder in folders.chain(git_dirs.filter(|folder| folder.join("HEAD").exists())) {
            let Some(mut copy) = self.open_other(&folder).await else { continue };
            copy.made_in = self.made_in.as_ref().map(|top| top.join(path));
            if copy.has(commit).await {
                return Some((copy, true));
            }
            lacking.get_or_insert((copy, false));
        }
        lacking
    }

    /// Where a submodule's git directory is damaged, git finds the one above it.
    pub async fn open_other(&self, folder: &Path) -> Option<Self> {
        let other = Self::open(self.git.apart(), folder).await.ok()?;
        let is_own = other.subfolder == Path::new("") && other.common_dir != self.common_dir;
        (is_own && other.object_format == self.object_format).then_some(other)
    }

    /// By path. One whose name or path could lead elsewhere is left out.
    pub(super) async fn submodule_names(&self, tree: &str) -> BTreeMap<PathBuf, String> {
        let mut list = self.git();
        list.args(["config", "--no-includes", "-z", "--list", "--blob", &format!("{tree}:.gitmodules")]);
        let list = list.bytes().await.unwrap_or_default();
        let named = fields(&list).filter_map(|entry| {
            let (key, path) = entry.split_at(memchr::memchr(b'\n', entry)?);
            let name = str::from_utf8(key).ok()?.strip_prefix("submodule.")?.strip_suffix(".path")?;
            let path = as_path(&path[1..]);
            let is_safe = |path: &Path| {
                path != Path::new("") && is_plain(path) && path.iter().all(|part| part.len() < 256)
            };
            (is_safe(name.as_ref()) && is_safe(path)).then(|| (path.into(), name.into()))
        });
        named.collect()
    }

    /// Between two commits or trees.
    pub(super) async fn differences(
        &self,
        trees: [Option<Oid>; 2],
        borrowed: &[PathBuf],
    ) -> Result<Vec<Difference>> {
        let mut diff = self.git();
        diff.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", alternate(borrowed));
        diff.args(["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none"]);
        for tree in trees {
            diff.arg(self.name_or_empty_tree(tree).await?);
        }
        parse_raw_diff(&diff.arg("--").bytes().await?)
    }

    /// At any depth, innermost first. One of which there is no copy with that commit is left out.
    pub(super) async fn moves(&self, trees: [Option<Oid>; 2], borrowed: &[PathBuf]) -> Result<Vec<Move>> {
        let mut moves = Vec::new();
        for outer in self.own_moves(trees, borrowed).await? {
            let has_old = match outer.old {
                Some(old) => outer.repo.has(old).await,
                None => true,
            };
            let inner = Box::pin(outer.repo.moves([outer.old.filter(|_| has_old), outer.new], &[])).await?;
            moves.extend(inner.into_iter().map(|inner| Move { path: outer.path.join(inner.path), ..inner }));
            moves.push(outer);
        }
        Ok(moves)
    }

    pub(super) async fn own_moves(&self, trees: [Option<Oid>; 2], borrowed: &[PathBuf]) -> Result<Vec<Move>> {
        let mut moves = Vec::new();
        for Difference { path, old, new } in self.differences(trees, borrowed).await? {
            let ([old, new], path) = ([old, new].map(|side| side.and_then(Entry::gitlink)), as_path(&path));
            let Some((commit, tree)) = new.zip(trees[1]).or(old.zip(trees[0])) else { continue };
            let name = self.submodule_names(&tree.to_string()).await.remove(path);
            if let Some((repo, true)) = self.submodule(path, name.as_deref(), commit).await {
                moves.push(Move { path: path.into(), repo, old, new });
            }
        }
        Ok(moves)
    }

    pub async fn unfold(&self, change: Change, borrowed: Vec<PathBuf>) -> Result<Unfolded> {
        let moves = self.moves([change.base, Some(change.commit)], &borrowed).await?;
        if moves.is_empty() {
            return Ok(Unfolded { change, borrowed, _folder: None });
        }
        let folder = self.borrower(borrowed.iter().chain(moves.iter().map(|each| &each.repo.objects)))?;
        let objects = Repository::open(folder.path())?;
        let old = change.base.map(|base| trees::tree_of(&objects, base)).transpose()?;
        let [old, new] = trees::unfold(&objects, [old, Some(trees::tree_of(&objects, change.commit)?)])?;
        let [old, new] = [trees::stand_in(&objects, old, None)?, trees::stand_in(&objects, new, None)?];
        let borrowed = vec![folder.path().join("objects")];
        Ok(Unfolded { change: Change { base: Some(old), commit: new }, borrowed, _folder: Some(folder) })
    }

    /// A plain repository that reads this one's objects and `others`. libgit2 can open it, whatever this
    /// one's extensions.
    pub(super) fn borrower<'a>(&'a self, others: impl Iterator<Item = &'a PathBuf>) -> Result<TempDir> {
        let folder = tempfile::tempdir()?;
        seed::init(
            folder.path(),
            &self.object_format,
            "ref: refs/heads/none",
            b"bare = true\nfsync = none\n",
        )?;
        let mut alternates = String::new();
        // Through links, because libgit2 cannot read an alternate whose path needs quoting.
        for (number, objects) in others.chain([&self.objects]).enumerate() {
            std::os::unix::fs::symlink(objects, folder.path().join(number.to_string()))?;
            alternates += &format!("../{number}\n");
        }
        fs::write(folder.path().join("objects/info/alternates"), alternates)?;
        if let Ok(boundary) = fs::read(self.common_dir.join("shallow")) {
            fs::write(folder.path().join("shallow"), boundary)?;
        }
        Ok(folder)
    }
}

/// Reads `:MODE MODE ID ID STATUS`, then the path. A mode of zero stands for nothing.
pub(super) fn parse_raw_diff(output: &[u8]) -> Result<Vec<Difference>> {
    let parse = |[change, path]: &[&[u8]; 2]| {
        let words = str::from_utf8(change).ok()?.strip_prefix(':')?.split(' ').collect::<Vec<_>>();
        let entry = |side: usize| {
            let mode = i32::from_str_radix(words.get(side)?, 8).ok()?;
            Some(Some(Entry { mode, id: parse_id(words.get(side + 2)?).ok()? }).filter(|_| mode != 0))
        };
        Some(Difference { path: path.to_vec(), old: entry(0)?, new: entry(1)? })
    };
    let fields = fields(output).collect::<Vec<_>>();
    fields
        .as_chunks()
        .0
        .iter()
        .map(parse)
        .collect::<Option<_>>()
        .context("git wrote a diff in an unknown form")
}
