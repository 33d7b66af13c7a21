//! What a guest's commits amount to, in the top repository and in each submodule.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::Oid;
use yolo_protocol::checkout::Checkout;
use yolo_protocol::message::Collected;

use super::Quarantine;
use super::rewrite::{Rewriter, Rules};
use crate::repo::extent::Extent;
use crate::repo::lfs::Pointer;
use crate::repo::limits::{self, Limit};
use crate::repo::trees::{self, Entry, GITLINK, as_path, tree_of};
use crate::repo::{Identity, parse_id};

/// A repository's files and commits that have passed the checks.
pub struct Work {
    pub(super) checkout: Checkout,
    pub(super) start: Option<Oid>,
    /// The guest's stand-in for the workspace, which the parent's tree links to until [`Quarantine::commit`].
    pub(super) sent: Oid,
    pub(super) tree: Oid,
    /// The last of the guest's own commits that count, else the start.
    pub(super) parent: Option<Oid>,
    /// What each of those commits became.
    pub(super) rewritten: HashMap<Oid, Oid>,
    pub(super) pin: Option<Pin>,
    pub(super) pointers: BTreeSet<Pointer>,
    pub(super) asides: Vec<Aside>,
    /// The paths that were taken out, because they were copied in.
    pub(super) withheld: BTreeSet<Vec<u8>>,
    /// Each with the path where the workspace has it.
    pub(super) submodules: Vec<(Vec<u8>, Work)>,
}

/// A commit that the guest had its parent point a submodule to by id, without checking it out.
#[derive(Clone, Copy)]
pub struct Pin {
    pub commit: Oid,
    /// It does not where the submodule has work of its own, which the result points to instead.
    pub holds: bool,
}

/// A stash or another branch of the guest's, where it holds something that the workspace does not.
#[derive(Clone)]
pub struct Aside {
    /// The submodule that it is in.
    pub(in crate::repo) folder: PathBuf,
    pub(in crate::repo) start: Option<Oid>,
    pub(in crate::repo) tree: Oid,
    pub(in crate::repo) untracked: Option<Oid>,
}

/// The result in one repository.
pub struct Piece {
    /// Where the result has it, below the top.
    pub path: PathBuf,
    pub commit: Oid,
    pub start: Option<Oid>,
    pub fork: Option<Oid>,
    /// The submodules on the way to it, from the top.
    pub(in crate::repo) route: Vec<Checkout>,
    /// Of the LFS objects that its new commits need.
    pub(in crate::repo) pointers: BTreeSet<Pointer>,
}

pub struct Pieces {
    pub top: Piece,
    /// Innermost first.
    pub submodules: Vec<Piece>,
}

impl Work {
    pub fn asides(&self) -> Vec<Aside> {
        self.submodules.iter().flat_map(|(_, inner)| inner.asides()).chain(self.asides.clone()).collect()
    }

    /// Each with its submodule's path.
    pub fn pins(&self) -> Vec<(Vec<u8>, Pin)> {
        let inner = self.submodules.iter().flat_map(|(folder, inner)| {
            let deeper = inner.pins().into_iter().map(|(path, pin)| (trees::join(folder, &path), pin));
            deeper.chain(inner.pin.map(|pin| (folder.clone(), pin)))
        });
        inner.collect()
    }

    fn is_untouched(&self, quarantine: &Quarantine) -> Result<bool> {
        let whole = quarantine.commit(self, "Draft\n", &Identity::anonymous())?;
        Ok(Some(whole.top.commit) == self.start)
    }

    pub fn withheld(&self) -> Vec<Vec<u8>> {
        let inner = self
            .submodules
            .iter()
            .flat_map(|(folder, inner)| inner.withheld().into_iter().map(|path| trees::join(folder, &path)));
        inner.chain(self.withheld.iter().cloned()).collect()
    }
}

pub(super) struct Examiner<'a> {
    quarantine: &'a Quarantine,
    sent: &'a Collected,
    rules: &'a Rules,
    extent: Extent<'a>,
}

impl<'a> Examiner<'a> {
    pub fn examine(
        quarantine: &'a Quarantine,
        sent: &'a Collected,
        rules: &'a Rules,
        inflation: Limit,
    ) -> Result<Work> {
        limits::ASIDES.check(sent.commits.iter().map(|commits| commits.asides.len() as u64).sum())?;
        let mut examiner =
            Self { quarantine, sent, rules, extent: Extent::new(&quarantine.objects, inflation)? };
        let work = examiner.repository(&quarantine.checkout, quarantine.base, "".as_ref())?;
        work.context("it names no commit")
    }

    /// `folder` is where the base has it.
    fn repository(&mut self, checkout: &Checkout, start: Option<Oid>, folder: &Path) -> Result<Option<Work>> {
        let Some(sent) = self.sent.commits.iter().find(|sent| sent.git_dir == checkout.git_dir) else {
            return Ok(None);
        };
        let objects = &self.quarantine.objects;
        let commit = objects.find_commit(parse_id(&sent.workspace)?)?;
        let descends = |head: Oid| start.map_or(Ok(true), |start| objects.graph_descendant_of(head, start));
        // Pointing a submodule at an older or another commit is a change like any other.
        let parent = match commit.parent_ids().next() {
            Some(head) if !checkout.git_dir.is_empty() || descends(head)? => Some(head),
            _ => start,
        };
        self.extent.add(parent, commit.tree_id())?;
        let mut walk = objects.revwalk()?;
        walk.set_sorting(git2::Sort::TOPOLOGICAL | git2::Sort::REVERSE)?;
        parent.iter().try_for_each(|&parent| walk.push(parent))?;
        start.iter().try_for_each(|&start| walk.hide(start))?;
        let own = walk.collect::<Result<Vec<_>, _>>()?;
        for &own in &own {
            let own = objects.find_commit(own)?;
            self.extent.add(own.parent_ids().next(), own.tree_id())?;
        }
        let start_tree = self.quarantine.tree_or_empty(start)?;
        let mut asides = self.asides(&sent.asides, start, [commit.tree_id(), start_tree], folder)?;

        let mut submodules = Vec::new();
        if !checkout.submodules.is_empty() {
            let changed = trees::differences(objects, Some(start_tree), Some(commit.tree_id()))?;
            for inner in &checkout.submodules {
                let start = inner.start.as_deref().map(parse_id).transpose()?;
                let Some(mut work) = self.repository(inner, start, &folder.join(inner.path()))? else {
                    continue;
                };
                if let Some(pin) = work.pin {
                    work.pin = Some(Pin { holds: work.is_untouched(self.quarantine)?, ..pin });
                }
                let link =
                    changed.iter().find(|changed| changed.new.and_then(Entry::gitlink) == Some(work.sent));
                submodules.push((link.context("a submodule's commit is linked nowhere")?.path.clone(), work));
            }
        }
        let mut rewriter =
            Rewriter::new(self.quarantine, self.rules, checkout, folder, start_tree, &submodules);
        let tree = rewriter.workspace(commit.tree_id())?;
        let rewritten = rewriter.commits(&own)?;
        for aside in &mut asides {
            aside.tree = rewriter.tree(aside.tree)?;
            aside.untracked = aside.untracked.map(|tree| rewriter.tree(tree)).transpose()?;
        }
        let empty = self.quarantine.tree_or_empty(None)?;
        asides.retain(|aside| aside.tree != start_tree || aside.untracked.is_some_and(|tree| tree != empty));
        let (pointers, withheld) = rewriter.finish();
        // One in the pack has passed no check.
        let is_outside =
            |id: &Oid| objects.find_commit(*id).is_err() || self.rules.history.find_commit(*id).is_ok();
        let pin =
            sent.pin.as_deref().map(parse_id).transpose()?.filter(|id| Some(*id) != parent && is_outside(id));
        let pin = pin.map(|commit| Pin { commit, holds: true });
        let parent = parent.map(|parent| *rewritten.get(&parent).unwrap_or(&parent));
        let (checkout, sent) = (Checkout { submodules: Vec::new(), ..checkout.clone() }, commit.id());
        Ok(Some(Work {
            checkout,
            start,
            sent,
            tree,
            parent,
            rewritten,
            pin,
            pointers,
            asides,
            withheld,
            submodules,
        }))
    }

    fn asides(
        &mut self,
        sent: &[String],
        start: Option<Oid>,
        known: [Oid; 2],
        folder: &Path,
    ) -> Result<Vec<Aside>> {
        let (mut seen, mut asides) = (Vec::from(known), Vec::new());
        for aside in sent {
            let aside = self.quarantine.objects.find_commit(parse_id(aside)?)?;
            // A stash keeps its untracked files in a third parent.
            let (tree, untracked) = (aside.tree_id(), aside.parents().nth(2).map(|commit| commit.tree_id()));
            if !seen.contains(&tree) || untracked.is_some() {
                self.extent.add(start, tree)?;
                untracked.map(|tree| self.extent.add(None, tree)).transpose()?;
                seen.push(tree);
                asides.push(Aside { folder: folder.into(), start, tree, untracked });
            }
        }
        Ok(asides)
    }
}

impl Quarantine {
    /// The result's commits. Each is a new one unless the guest had committed everything there itself.
    pub fn commit(&self, work: &Work, message: &str, author: &Identity) -> Result<Pieces> {
        let (mut links, mut submodules) = (Vec::new(), Vec::new());
        for (path, inner) in &work.submodules {
            let Pieces { top, submodules: deeper } = self.commit(inner, message, author)?;
            let id = inner.pin.filter(|pin| pin.holds).map_or(top.commit, |pin| pin.commit);
            links.push((path.clone(), Some(Entry { mode: GITLINK, id })));
            for mut piece in deeper.into_iter().chain([top]) {
                piece.path = as_path(path).iter().chain(&piece.path).collect();
                piece.route.insert(0, inner.checkout.clone());
                submodules.push(piece);
            }
        }
        let tree =
            if links.is_empty() { work.tree } else { trees::edit(&self.objects, Some(work.tree), &links)? };
        let commit = match work.parent {
            Some(own) if tree_of(&self.objects, own)? == tree => own,
            parent => self.write_commit(tree, parent, message, author)?,
        };
        let fork = work.checkout.fork.as_deref().map(parse_id).transpose()?.or(self.fork);
        let (start, pointers) = (work.start, work.pointers.clone());
        Ok(Pieces {
            top: Piece { path: PathBuf::new(), commit, start, fork, route: Vec::new(), pointers },
            submodules,
        })
    }

    /// Whether the piece has commits that its fork lacks.
    pub fn is_new(&self, piece: &Piece) -> Result<bool> {
        let Some(fork) = piece.fork else { return Ok(true) };
        Ok(fork != piece.commit && !self.objects.graph_descendant_of(fork, piece.commit)?)
    }
}
