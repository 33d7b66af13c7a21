//! Where a guest's pack is checked. It can borrow only from the history that the guest was given, so a
//! result cannot point at one of the user's other objects.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use git2::{ObjectType, Oid, Repository, Signature};
use tokio::process::Command;

use super::branch::DURABLE;
use super::git::revisions;
use super::{Git, Identity, Repo, Stage, parse_id, seed};
use crate::process::Run;

/// A few bytes of pack can claim an object of any size.
const MAX_ALLOCATION: &str = "2g";
/// A few objects can describe a tree of billions of files.
const MAX_NEW_PATHS: usize = 2_000_000;
/// Git refuses to read a deeper tree.
const MAX_TREE_DEPTH: usize = 2048;
/// As for `git fetch`, fewer objects than this are stored loose.
const MIN_OBJECTS_TO_KEEP_PACKED: u32 = 100;

pub struct Quarantine {
    git: Git,
    git_dir: PathBuf,
    objects: Repository,
    pub(super) base: Option<Oid>,
}

/// A workspace that has passed the checks.
pub struct Work {
    pub(super) tree: Oid,
    /// The last of the guest's own commits that descend from the base, else the base.
    parent: Option<Oid>,
}

impl Quarantine {
    /// Checks `pack`, and `commit` in it, in a new repository at `git_dir`.
    pub async fn admit(
        repo: &Repo,
        stage: &Stage,
        git_dir: PathBuf,
        base: Option<Oid>,
        pack: &Path,
        commit: &str,
    ) -> Result<(Self, Work)> {
        seed::init(&git_dir, &repo.object_format, "refs/heads/none", b"bare = true\nfsync = none\n")?;
        // Through a link, because libgit2 cannot read an alternate whose path needs quoting.
        std::os::unix::fs::symlink(stage.history().join("objects"), git_dir.join("history"))?;
        fs::write(git_dir.join("objects/info/alternates"), "../history\n")?;
        if stage.history().join("shallow").exists() {
            fs::copy(stage.history().join("shallow"), git_dir.join("shallow"))?;
        }
        // Not `open_bare`, which overlooks that a history is shallow.
        let quarantine = Self { git: repo.git.clone(), objects: Repository::open(&git_dir)?, git_dir, base };
        let check = async {
            let mut index = quarantine.git();
            index
                .args(["index-pack", "--strict", "--stdin"])
                .stdin(File::open(pack)?)
                .stdout(Stdio::null())
                .finish()
                .await?;
            quarantine.inspect(parse_id(commit)?)
        };
        let work = check.await.context("the guest's pack was refused")?;
        Ok((quarantine, work))
    }

    pub(super) fn git(&self) -> Command {
        let mut command = self.git.isolated(&self.git_dir);
        command.env("GIT_ALLOC_LIMIT", MAX_ALLOCATION);
        command
    }

    fn inspect(&self, commit: Oid) -> Result<Work> {
        let commit = self.objects.find_commit(commit)?;
        let descends =
            |head: Oid| self.base.map_or(Ok(true), |base| self.objects.graph_descendant_of(head, base));
        let parent = match commit.parent_ids().next() {
            Some(head) if descends(head)? => Some(head),
            _ => self.base,
        };

        let mut budget = MAX_NEW_PATHS;
        self.count_new_paths(parent, commit.tree_id(), &mut budget)?;
        let mut commits = self.objects.revwalk()?;
        parent.iter().try_for_each(|&parent| commits.push(parent))?;
        self.base.iter().try_for_each(|&base| commits.hide(base))?;
        for own in commits {
            let own = self.objects.find_commit(own?)?;
            self.count_new_paths(own.parent_ids().next(), own.tree_id(), &mut budget)?;
        }
        Ok(Work { tree: commit.tree_id(), parent })
    }

    fn count_new_paths(&self, parent: Option<Oid>, tree: Oid, budget: &mut usize) -> Result<()> {
        let mut pending = vec![(self.tree_of(parent)?, tree, 1)];
        while let Some((old, new, depth)) = pending.pop() {
            ensure!(depth <= MAX_TREE_DEPTH, "it nests folders more than {MAX_TREE_DEPTH} deep");
            let old = old.map(|old| self.objects.find_tree(old)).transpose()?;
            for entry in &self.objects.find_tree(new)? {
                let before = old.as_ref().and_then(|old| old.get_name_bytes(entry.name_bytes()));
                if before.as_ref().is_some_and(|before| before.id() == entry.id()) {
                    continue;
                }
                *budget = budget
                    .checked_sub(1)
                    .with_context(|| format!("it changes more than {MAX_NEW_PATHS} paths"))?;
                if entry.kind() == Some(ObjectType::Tree) {
                    let before = before.filter(|before| before.kind() == entry.kind());
                    pending.push((before.map(|before| before.id()), entry.id(), depth + 1));
                }
            }
        }
        Ok(())
    }

    fn tree_of(&self, commit: Option<Oid>) -> Result<Option<Oid>> {
        commit.map(|commit| Ok(self.objects.find_commit(commit)?.tree_id())).transpose()
    }

    /// The tree that the run started from, which is empty if there was no commit.
    pub(super) fn base_tree(&self) -> Result<Oid> {
        self.tree_of(self.base)?.map_or_else(|| Ok(self.objects.treebuilder(None)?.write()?), Ok)
    }

    /// The result's commit. It is a new one unless the guest had committed everything itself.
    pub fn commit(&self, work: &Work, message: &str, author: &Identity) -> Result<Oid> {
        let parent = work.parent.map(|parent| self.objects.find_commit(parent)).transpose()?;
        if let Some(own) = parent.as_ref().filter(|parent| parent.tree_id() == work.tree) {
            return Ok(own.id());
        }
        let (author, tree) =
            (Signature::now(&author.name, &author.email)?, self.objects.find_tree(work.tree)?);
        Ok(self.objects.commit(None, &author, &author, message, &tree, &parent.iter().collect::<Vec<_>>())?)
    }

    /// Copies what `commit` reaches, and nothing else of the pack, into the user's repository.
    pub async fn import(&self, repo: &Repo, commit: Oid) -> Result<()> {
        let mut known = None;
        // The user may have rebased and pruned since the run began.
        if let Some(base) = self.base {
            known = repo.git().args(["cat-file", "-e", &base.to_string()]).bytes().await.ok().map(|_| base);
        }
        let mut pack = self.git();
        pack.args(["pack-objects", "--revs", "--quiet", "--window=0", "--delta-base-offset", "import"]);
        let name = String::from_utf8(pack.feed(revisions(commit, known).as_bytes()).await?)?;
        let pack = self.git_dir.join(format!("import-{}.pack", name.trim()));

        let mut header = [0; 12];
        File::open(&pack)?.read_exact(&mut header)?;
        let [.., a, b, c, d] = header;
        let is_small = u32::from_be_bytes([a, b, c, d]) < MIN_OBJECTS_TO_KEEP_PACKED;
        let mut store = repo.git();
        store.args(DURABLE).args(if is_small { ["unpack-objects", "-q"] } else { ["index-pack", "--stdin"] });
        store
            .stdin(File::open(&pack)?)
            .stdout(Stdio::null())
            .finish()
            .await
            .context("cannot import the result")
    }
}
