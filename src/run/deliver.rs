//! From a checked workspace to commits, and those to branches or a patch.

use anyhow::Result;
use git2::Oid;

use super::execute::Ending;
use super::local::path_names;
use super::record::{Check, Id, Record, Stat, Status, StoredPath, SubmoduleBranch};
use super::save::{Saved, Saver};
use super::wording::{Story, commit_message};
use crate::repo::{FileChange, Judge, Piece, Pieces, Protection, Quarantine, Work};
use crate::text::{count, name, names, shell_word};

impl Saver<'_> {
    pub(super) async fn deliver(
        &self,
        quarantine: Quarantine,
        work: Work,
        ending: &Ending,
        saved: &mut Saved,
    ) -> Result<()> {
        let (site, index) = (self.site, self.index);
        let (base, record) = (&site.ground.base, site.record.borrow().clone());
        self.keep_asides(&quarantine, &work).await?;
        if let withheld @ [_, ..] = &work.withheld()[..] {
            self.reporter.notice(
                format!("what was copied in is taken out of every commit: {}", names(withheld)),
                None,
            );
        }
        self.mention_pins(&work);
        // The message depends on the changes.
        let draft = quarantine.commit(&work, "Draft\n", &record.author)?;
        // An aside's patch holds only pointers, even where nothing else comes back.
        for piece in draft.submodules.iter().chain([&draft.top]).filter(|_| !work.asides().is_empty()) {
            quarantine.import_lfs(&site.ground.repo, piece).await?;
        }
        let changes = quarantine.changes(draft.top.commit).await?;
        // Undoing earlier work is a result too.
        if changes.is_empty() && base.commit == base.fork && site.attempt(index).commit.is_none() {
            return Ok(());
        }

        let story = Story {
            request: &record.request,
            status: ending.status,
            answer: ending.answer.as_deref(),
            proposed_message: ending.proposed_message.as_deref(),
            subjects: site.subjects.wait().await,
        };
        let pieces = quarantine.commit(&work, &commit_message(&story, &changes), &record.author)?;
        let commit = pieces.top.commit;
        let inspection = quarantine.inspect(&pieces, judge(&record, &quarantine, commit).await?).await?;
        let (tree, start) =
            (quarantine.tree(commit)?, base.commit.map(|start| quarantine.tree(start)).transpose()?);
        let (mut branch, mut patch, mut delivered) = (None, None, commit);
        if self.as_patch && self.fits_a_patch(&quarantine, &pieces)? {
            quarantine.write_patch(commit, &site.folder.patch(index)).await?;
            quarantine.export_since(commit, record.below_patch(), &site.folder.objects(index)).await?;
            self.keep_lfs_objects(&quarantine, &pieces.top).await?;
            patch = Some(site.folder.patch(index).display().to_string());
        } else {
            // Innermost first, so that no branch ever points to a commit that is missing.
            for piece in &pieces.submodules {
                self.deliver_submodule(&quarantine, piece, &record).await?;
            }
            quarantine.import(&site.ground.repo, &pieces.top).await?;
            let (name, tip) = match self.branch_made_before(commit, ending).await? {
                Some(made) => made,
                None => (self.point_branch_at(commit).await?, commit),
            };
            (branch, delivered) = (Some(name), tip);
        }
        let attempt = &mut site.record.borrow_mut().report.attempts[index];
        (attempt.commit, attempt.tree, attempt.changed) =
            (Some(Id(delivered)), Some(Id(tree)), Some(tree) != start);
        (attempt.branch, attempt.patch, attempt.check) = (branch, patch, None);
        (attempt.stat, attempt.inspection) = (stat(&changes), inspection);
        (saved.changes, saved.result) = (changes, Some((quarantine, commit)));
        Ok(())
    }

    fn mention_pins(&self, work: &Work) {
        for (path, pin) in work.pins() {
            let (path, commit) = (name(&path), pin.commit);
            let message = match pin.holds {
                true => format!("{path} now points to {commit}, which the guest did not check out"),
                false => format!(
                    "the guest pointed {path} to {commit}, but the result points to its work there instead"
                ),
            };
            self.reporter.notice(message, None);
        }
    }

    /// After one try has become a branch, so do its retries.
    fn fits_a_patch(&self, quarantine: &Quarantine, pieces: &Pieces) -> Result<bool> {
        let mut changed = Vec::new();
        for piece in &pieces.submodules {
            changed.extend(quarantine.is_new(piece)?.then(|| piece.path.clone()));
        }
        if !changed.is_empty() {
            let message = format!(
                "a patch cannot carry commits in a submodule ({}), so the result becomes a branch",
                path_names(&changed)
            );
            self.reporter.notice(message, None);
        }
        Ok(changed.is_empty() && self.site.attempt(self.index).branch.is_none())
    }

    async fn keep_lfs_objects(&self, quarantine: &Quarantine, top: &Piece) -> Result<()> {
        if let objects @ 1.. = quarantine.import_lfs(&self.site.ground.repo, top).await? {
            let message = format!(
                "the patch carries only the pointers of {}, whose content is in this repository's LFS store",
                count(objects, "LFS file")
            );
            self.reporter
                .notice(message, Some("apply it here, or upload the content too with: git lfs push".into()));
        }
        Ok(())
    }

    /// The commit that `--dirty` made there needs a branch as much as the guest's do.
    async fn deliver_submodule(&self, quarantine: &Quarantine, piece: &Piece, record: &Record) -> Result<()> {
        let is_dirty =
            record.dirty().is_some_and(|dirty| dirty.in_submodules.iter().any(|id| Some(id.0) == piece.fork));
        if !is_dirty && !quarantine.is_new(piece)? {
            return Ok(());
        }
        let (repo, attempt) =
            (quarantine.import(&self.site.ground.repo, piece).await?, &record.report.attempts[self.index]);
        let is_same = |made: &SubmoduleBranch| made.repository.to_path() == repo.common_dir;
        let own = attempt
            .submodules
            .iter()
            .find(|made| is_same(made))
            .map(|made| (made.branch.clone(), made.commit.0));
        let inherited = self.branch.clone().zip(piece.start).map(|((name, _), start)| (name, start));
        let mut branch = None;
        // Earlier commits of the result may point to the branch's tip, so it only goes forward.
        if let Some((name, tip)) = own.or(inherited)
            && repo.tip(&name).await? == Some(tip)
            && repo.descends(piece.commit, Some(tip)).await?
            && (tip == piece.commit || repo.move_branch(&name, tip, Some(piece.commit)).await?)
        {
            branch = Some(name);
        }
        let branch = match branch {
            Some(name) => name,
            None => repo.create_branch(&attempt.planned_branch, piece.commit).await?,
        };
        let (path, repository) = (StoredPath::new(&piece.path), StoredPath::new(&repo.common_dir));
        self.site.update(self.index, |attempt| {
            attempt.submodules.retain(|made| !is_same(made) || made.branch != branch);
            attempt.submodules.push(SubmoduleBranch { path, repository, branch, commit: Id(piece.commit) });
        })
    }

    /// A yolo that was killed just after it made the branch did not record that.
    async fn branch_made_before(&self, commit: Oid, ending: &Ending) -> Result<Option<(String, Oid)>> {
        if ending.status != Status::Recovered {
            return Ok(None);
        }
        let attempt = self.site.attempt(self.index).clone();
        let name = attempt.branch.unwrap_or(attempt.planned_branch);
        Ok(self.site.ground.repo.tip_like(&name, commit).await?.map(|tip| (name, tip)))
    }

    async fn point_branch_at(&self, commit: Oid) -> Result<String> {
        let (repo, attempt) = (&self.site.ground.repo, self.site.attempt(self.index).clone());
        let own = attempt.branch.zip(attempt.commit.map(Oid::from));
        let Some((name, tip)) = own.or(self.branch.clone()) else {
            return repo.create_branch(&attempt.planned_branch, commit).await;
        };
        if (tip == commit && repo.tip(&name).await? == Some(tip))
            || repo.move_branch(&name, tip, Some(commit)).await?
        {
            return Ok(name);
        }
        self.reporter
            .notice(format!("{name} is checked out or has moved, so the result gets a new branch"), None);
        repo.create_branch(&attempt.planned_branch, commit).await
    }

    async fn keep_asides(&self, quarantine: &Quarantine, work: &Work) -> Result<()> {
        let mut files = Vec::new();
        let earlier = self.site.attempt(self.index).asides.len();
        for (number, aside) in (earlier + 1..).zip(&work.asides()) {
            let file = self.site.folder.aside(self.index, number);
            quarantine.write_aside(aside, &file).await?;
            files.push(file.display().to_string());
        }
        if !files.is_empty() {
            let message = format!(
                "the guest left work in a stash or on another branch, kept as {}",
                count(files.len(), "patch file")
            );
            let commands = files.iter().map(|file| format!("git apply {}", shell_word(file)));
            self.reporter.notice(message, Some(commands.collect::<Vec<_>>().join("\n")));
        }
        self.site.record.borrow_mut().report.attempts[self.index].asides.extend(files);
        Ok(())
    }
}

async fn judge(record: &Record, quarantine: &Quarantine, commit: Oid) -> Result<Judge> {
    let Some(Check { command, folder, protect, .. }) = &record.report.check else {
        return Ok(Judge::default());
    };
    let protected =
        quarantine.protected_changes(commit, &Protection::new(protect, &record.subfolder.to_path())).await?;
    Ok(Judge { command: command.clone(), folder: folder.to_path().display().to_string(), protected })
}

fn stat(changes: &[FileChange]) -> Stat {
    let lines = || changes.iter().filter_map(|change| change.lines);
    Stat {
        files: changes.len(),
        added: lines().map(|lines| lines.0).sum(),
        removed: lines().map(|lines| lines.1).sum(),
    }
}
