//! What the host changes in every new commit: copied files go, LFS files become pointers, and links
//! follow the commits of submodules. A commit that needs none of that keeps its id.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use git2::{ObjectType, Oid, Repository};
use yolo_protocol::checkout::Checkout;

use super::pointers::Pointers;
use super::twins::Twins;
use super::{Parcel, Quarantine, Work};
use crate::repo::lfs::{Pointer, Store};
use crate::repo::limits::{self, Tally};
use crate::repo::trees::{self, Difference, Entry, GITLINK, as_path};
use crate::repo::{Base, Repo, Stage, parse_id};

pub struct Rules {
    copied: Vec<PathBuf>,
    twins: Twins,
    pub history: Repository,
    /// Whether the user's git would hand new LFS files to git-lfs.
    pub has_lfs: bool,
    /// Those that the guest was served.
    pub stores: [Store; 2],
    /// The blobs that the guest says are the objects of its own git-lfs, by hash.
    pub sent: HashMap<String, Oid>,
}

impl Rules {
    pub fn new(
        repo: &Repo,
        stage: &Stage,
        base: &Base,
        Parcel { sent, earlier, .. }: &Parcel,
    ) -> Result<Self> {
        let history = Repository::open_bare(stage.history())?;
        let twins = Twins::of(
            base.copied.iter().map(|path| (stage.copied().join(path), !base.named.contains(path))),
            &history,
        )?;
        let sent =
            sent.lfs.iter().map(|(hash, blob)| Ok((hash.clone(), parse_id(blob)?))).collect::<Result<_>>()?;
        let stores = [stage.lfs_store(), Store::within(earlier)];
        Ok(Self { copied: base.copied.clone(), twins, history, has_lfs: repo.has_lfs(), stores, sent })
    }
}

pub struct Rewriter<'a> {
    objects: &'a Repository,
    rules: &'a Rules,
    checkout: &'a Checkout,
    start_tree: Oid,
    submodules: &'a [(Vec<u8>, Work)],
    /// Below this repository's top.
    copied: HashSet<&'a Path>,
    pointers: Pointers<'a>,
    uses_lfs: bool,
    withheld: BTreeSet<Vec<u8>>,
    effort: Tally,
}

impl<'a> Rewriter<'a> {
    pub fn new(
        quarantine: &'a Quarantine,
        rules: &'a Rules,
        checkout: &'a Checkout,
        folder: &Path,
        start_tree: Oid,
        submodules: &'a [(Vec<u8>, Work)],
    ) -> Self {
        Self {
            objects: &quarantine.objects,
            rules,
            checkout,
            start_tree,
            submodules,
            copied: rules.copied.iter().filter_map(|path| path.strip_prefix(folder).ok()).collect(),
            pointers: Pointers::new(quarantine, rules, checkout),
            uses_lfs: checkout.uses_lfs,
            withheld: BTreeSet::new(),
            effort: limits::ENTRIES.tally(),
        }
    }

    /// It comes first, because it tells whether the result starts to use LFS.
    pub fn workspace(&mut self, tree: Oid) -> Result<Oid> {
        if !self.uses_lfs && (self.rules.has_lfs || !self.rules.sent.is_empty()) {
            let changed = trees::differences(self.objects, Some(self.start_tree), Some(tree))?;
            self.uses_lfs = self.pointers.may_apply(&changed)?;
        }
        self.rewrite(tree, true)
    }

    pub fn tree(&mut self, tree: Oid) -> Result<Oid> {
        self.rewrite(tree, false)
    }

    fn rewrite(&mut self, tree: Oid, is_workspace: bool) -> Result<Oid> {
        if self.rules.copied.is_empty() && !self.uses_lfs && self.checkout.submodules.is_empty() {
            return Ok(tree);
        }
        let (mut edits, mut files) = (Vec::new(), Vec::new());
        let changed = trees::differences(self.objects, Some(self.start_tree), Some(tree))?;
        self.effort.add(changed.len() as u64)?;
        for Difference { path, old, new } in changed {
            let Some(new) = new else { continue };
            if as_path(&path).ancestors().any(|path| self.copied.contains(path))
                || self.rules.twins.has(as_path(&path), new.id)
            {
                self.withheld.insert(path.clone());
                edits.push((path, old));
            } else if new.mode == GITLINK {
                let id = self.link(&path, new.id, is_workspace)?;
                edits.extend((id != new.id).then_some((path, Some(Entry { id, ..new }))));
            } else if self.uses_lfs && new.is_file() {
                files.push((path, new));
            }
        }
        edits.extend(self.pointers.edits(tree, files)?);
        if edits.is_empty() { Ok(tree) } else { trees::edit(self.objects, Some(tree), &edits) }
    }

    /// A submodule's commit that does not come back gives way to one that does.
    fn link(&self, path: &[u8], commit: Oid, is_workspace: bool) -> Result<Oid> {
        let mut works = self.submodules.iter();
        if let Some(&rewritten) = works.clone().find_map(|(_, work)| work.rewritten.get(&commit)) {
            return Ok(rewritten);
        }
        let fallback = match works.find(|(now, work)| *now == path || work.checkout.path == path) {
            Some((_, work)) if is_workspace && work.sent == commit => None,
            Some((_, work)) if work.pin.is_some_and(|pin| pin.holds && pin.commit == commit) => None,
            Some((_, work)) => work.parent,
            None => {
                let known = self.checkout.submodules.iter().find(|inner| inner.path == path);
                known.and_then(|inner| inner.start.as_deref()).map(parse_id).transpose()?
            }
        };
        Ok(fallback.filter(|_| self.rules.history.find_commit(commit).is_err()).unwrap_or(commit))
    }

    /// Parents come before their children in `own`. Returns what each commit became.
    pub fn commits(&mut self, own: &[Oid]) -> Result<HashMap<Oid, Oid>> {
        let mut rewritten = HashMap::new();
        for &id in own {
            let commit = self.objects.find_commit(id)?;
            let tree = self.tree(commit.tree_id())?;
            let parents = commit.parent_ids().map(|parent| *rewritten.get(&parent).unwrap_or(&parent));
            let parents = parents.collect::<Vec<_>>();
            let is_same = tree == commit.tree_id() && commit.parent_ids().eq(parents.iter().copied());
            rewritten.insert(id, if is_same { id } else { self.copy(&commit, tree, &parents)? });
        }
        Ok(rewritten)
    }

    /// A signature would no longer hold, so it goes.
    fn copy(&self, commit: &git2::Commit, tree: Oid, parents: &[Oid]) -> Result<Oid> {
        let parents = parents.iter().map(|parent| format!("parent {parent}\n")).collect::<String>();
        let lines = commit.raw_header_bytes().split_inclusive(|&byte| byte == b'\n');
        let kept = lines.filter(|line| {
            ["author ", "committer ", "encoding "].iter().any(|key| line.starts_with(key.as_bytes()))
        });
        let header =
            [format!("tree {tree}\n{parents}").into_bytes(), kept.collect::<Vec<_>>().concat()].concat();
        let text = [&header[..], b"\n", commit.message_raw_bytes()].concat();
        Ok(self.objects.odb()?.write(ObjectType::Commit, &text)?)
    }

    /// The pointers that have an object here, and the paths that were taken out.
    pub fn finish(self) -> (BTreeSet<Pointer>, BTreeSet<Vec<u8>>) {
        (self.pointers.stored, self.withheld)
    }
}
