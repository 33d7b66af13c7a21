//! What a run's guest is given: a private repository with only the objects that the base reaches, and
//! a fresh worktree of it. The user's own repository is only read, so no worktree is registered there.
//! Submodules share that repository's objects, and each has a git directory below its parent's.

mod mend;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::Oid;
use yolo_protocol::checkout::{self, Checkout};
use yolo_protocol::layout::share;

use self::source::{Source, Staged};
use super::git::quoted;
use super::lfs::Store;
use super::trees::{Entry, as_path};
use super::{Base, Identity, Repo, copied, seed};
use crate::host::Host;

pub struct Stage {
    folder: PathBuf,
}

/// What the guest's checkout lacks that the user's has.
#[derive(Default)]
pub struct Gaps {
    pub submodules: Vec<PathBuf>,
    /// The LFS files that have no content, by the submodule that they are in.
    pub pointers: BTreeMap<PathBuf, Vec<PathBuf>>,
    pub filters: BTreeSet<Vec<u8>>,
}

/// What the repositories of one stage add up to.
struct Filling<'a> {
    copied: &'a [PathBuf],
    /// For a stage that is built again: its submodules then, and its own history, if that can be read.
    earlier: Option<(&'a Checkout, Option<&'a Repo>)>,
    gaps: Gaps,
    boundary: String,
}

impl Stage {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub(super) fn history(&self) -> PathBuf {
        self.folder.join("history.git")
    }

    pub(super) fn worktree(&self) -> PathBuf {
        self.folder.join("worktree")
    }

    pub(super) fn seed(&self) -> PathBuf {
        self.folder.join("seed")
    }

    pub(super) fn copied(&self) -> PathBuf {
        self.folder.join("copied")
    }

    pub(super) fn lfs_store(&self) -> Store {
        Store::within(&self.history())
    }

    pub(super) fn checkout(&self) -> Result<Checkout> {
        Checkout::read(&self.seed()).context("cannot read the run's list of submodules")
    }

    /// Each folder that the guest is served, by its name in the share.
    pub fn shared_folders(&self) -> Vec<(&'static str, PathBuf)> {
        let always = [
            (share::WORKTREE, self.worktree()),
            (share::HISTORY, self.history().join("objects")),
            (share::SEED, self.seed()),
        ];
        let others = [(share::LFS, self.history().join("lfs")), (share::COPIED, self.copied())];
        always.into_iter().chain(others.into_iter().filter(|(_, folder)| folder.exists())).collect()
    }

    /// Creates those folders, so that a VM can boot while [`Self::fill`] works.
    pub fn create(&self, host: &Host, repo: &Repo, base: &Base, identity: &Identity) -> Result<()> {
        self.init_private(repo, &self.history())?;
        seed::init_for_guest(&self.seed(), repo, &base.guests_branch(), identity)?;
        for git_dir in [self.history(), self.seed()] {
            seed::copy_global_rules(host, repo, &git_dir)?;
        }
        seed::copy_rules(repo, &self.seed(), base.copied.iter().map(PathBuf::as_path))?;
        fs::create_dir(self.history().join("lfs"))?;
        fs::create_dir(self.worktree())?;
        if !base.copied.is_empty() {
            fs::create_dir(self.copied())?;
        }
        self.note_boot()
    }

    fn init_private(&self, repo: &Repo, git_dir: &Path) -> Result<()> {
        let attributes = quoted(self.history().join("info/global-attributes"));
        let settings = [
            b"bare = true\nfsync = none\nattributesfile = ",
            &attributes[..],
            b"\n[checkout]\nworkers = 0\n",
        ];
        seed::init(git_dir, &repo.object_format, "ref: refs/heads/none", &settings.concat())?;
        seed::copy_rules(repo, git_dir, [].into_iter())
    }

    pub async fn fill(&self, repo: &Repo, base: &Base) -> Result<Gaps> {
        let (top, paths, target) =
            (repo.checkout.clone().or(repo.made_in.clone()), base.copied.clone(), self.copied());
        let named = base.named.clone();
        let copy = tokio::task::spawn_blocking(move || {
            top.iter().try_for_each(|top| copied::copy_all(top, &paths, &named, &target))
        });
        // The copy is waited for in any case, because its folder is removed after a failure.
        let (gaps, copy) = tokio::join!(self.fill_from_git(repo, base, None), copy);
        copy?.and(gaps)
    }

    async fn fill_from_git(
        &self,
        repo: &Repo,
        base: &Base,
        earlier: Option<(&Checkout, Option<&Repo>)>,
    ) -> Result<Gaps> {
        let Some(commit) = base.commit else { return Ok(Gaps::default()) };
        let settings = fs::read(self.seed().join("config"))?;
        let mut filling =
            Filling { copied: &base.copied, earlier, gaps: Gaps::default(), boundary: String::new() };
        let source =
            Source { stage: self, repo, commit, fork: base.fork, folder: "".into(), git_dir: "".into() };
        let top = filling.add(source, Some(base.guests_branch()), &settings).await?;
        write_boundary(&self.history(), &filling.boundary)?;
        if top.uses_lfs || !top.submodules.is_empty() {
            let file = self.seed().join(checkout::FILE);
            fs::write(&file, serde_json::to_vec(&top)?)?;
            // Nothing else tells, after a power cut, which submodules the guest had.
            file.ancestors().take(3).try_for_each(|path| File::open(path)?.sync_all())?;
        }
        Ok(filling.gaps)
    }
}

impl Filling<'_> {
    /// `settings` are what each of the guest's git directories starts with.
    async fn add(&mut self, source: Source<'_>, branch: Option<String>, settings: &[u8]) -> Result<Checkout> {
        let Staged { uses_lfs, links, boundary } = source.copy(branch, &mut self.gaps).await?;
        self.boundary += &boundary;
        let mut checkout = Checkout { git_dir: source.git_dir.clone(), uses_lfs, ..Checkout::default() };
        if links.is_empty() {
            return Ok(checkout);
        }
        let Source { stage, repo, .. } = source;
        let names = repo.submodule_names(&source.commit.to_string()).await;
        let names_at_fork = repo.submodule_names(&source.fork.unwrap_or(source.commit).to_string()).await;
        let since_fork =
            repo.differences([source.fork.or(Some(source.commit)), Some(source.commit)], &[]).await?;
        for (number, (path, commit)) in links.into_iter().enumerate() {
            let (name, folder) = (names.get(as_path(&path)), source.folder.join(as_path(&path)));
            let copy = repo.submodule(as_path(&path), name.map(String::as_str), commit).await;
            let name = name.cloned().unwrap_or(format!("unnamed-{number}"));
            let git_dir = format!("{}modules/{name}/", source.git_dir);
            let Some(copy) = self.choose(copy.and_then(|(copy, has)| has.then_some(copy)), &git_dir) else {
                self.gaps.submodules.push(folder);
                continue;
            };
            // Earlier work may have moved it.
            let old_path =
                names_at_fork.iter().find(|(_, old)| **old == name).map_or(as_path(&path), |(path, _)| path);
            let old = since_fork.iter().find(|changed| as_path(&changed.path) == old_path);
            let fork = old.and_then(|changed| Entry::gitlink(changed.old?));
            let fork = fork_in(&copy, fork).await.unwrap_or(commit);
            let inner = Source { stage, repo: &copy, commit, fork: Some(fork), folder, git_dir };
            stage.init_private(&copy, &stage.history().join(&inner.git_dir))?;
            seed::init_submodule(&source.seed(), &name, commit, settings)?;
            let copied = self.copied.iter().filter_map(|path| path.strip_prefix(&inner.folder).ok());
            seed::copy_rules(&copy, &inner.seed(), copied)?;
            let about = format!("in the submodule {}", inner.folder.display());
            let inner = Box::pin(self.add(inner, None, settings)).await.context(about)?;
            let [start, fork] = [commit, fork].map(|id| Some(id.to_string()));
            checkout.submodules.push(Checkout { name, path, start, fork, ..inner });
        }
        Ok(checkout)
    }

    fn choose(&self, copy: Option<Repo>, git_dir: &str) -> Option<Repo> {
        let Some((top, history)) = self.earlier else { return copy };
        let was_there = top.all().iter().any(|checkout| checkout.git_dir == git_dir);
        copy.or(history.cloned()).filter(|_| was_there)
    }
}

async fn fork_in(repo: &Repo, fork: Option<Oid>) -> Option<Oid> {
    repo.has(fork?).await.then_some(fork?)
}

/// Lists the commits whose parents a shallow history lacks.
fn write_boundary(git_dir: &Path, commits: &str) -> Result<()> {
    if !commits.is_empty() {
        fs::write(git_dir.join("shallow"), commits)?;
    }
    Ok(())
}
