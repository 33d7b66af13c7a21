//! Getting a guest's work into a branch or a patch. Until that has worked, nothing is deleted.

use std::fs;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use git2::Oid;
use yolo_protocol::message::{Collect, Keep};

use super::execute::Ending;
use super::record::{Check, Id, Record, Stat, Status};
use super::site::{Bay, Site};
use super::store::remove_folder;
use super::wording::{Story, commit_message};

use crate::error::Problem;
use crate::event::Reporter;
use crate::repo::{FileChange, Judge, Limit, Parcel, Protection, Quarantine, Work};
use crate::text::{count, names, shell_word};
use crate::vm::Guest;

const MAX_CONVERSATION: ByteSize = ByteSize::mib(256);

pub struct Saver<'a> {
    pub site: &'a Site<'a>,
    pub index: usize,
    pub reporter: &'a Reporter,
    /// The folder in the guest's home that holds the agent's conversation.
    pub conversation: Option<&'static str>,
    pub as_patch: bool,
    /// The branch that the result goes on top of, and its tip.
    pub branch: Option<(String, Oid)>,
    /// The paths whose changes the user gives up.
    pub without: &'a [String],
}

/// How an attempt stands after one VM.
#[derive(Default)]
pub struct Saved {
    pub changes: Vec<FileChange>,
    /// Why it did not end well, and what to do about it.
    pub problems: Vec<Problem>,
    pub has_conversation: bool,
    /// The result, unless there is no change.
    pub result: Option<(Quarantine, Oid)>,
}

struct Collected {
    quarantine: Quarantine,
    work: Work,
    left_out: Vec<String>,
}

impl Saver<'_> {
    /// Ends the VM and brings the record up to date.
    pub async fn save(&self, mut guest: Guest, mut ending: Ending) -> Saved {
        let (site, index) = (self.site, self.index);
        self.reporter.waiting("saving the work");
        let mut saved = Saved { problems: Vec::from_iter(ending.problem.take()), ..Saved::default() };
        let save = async {
            let collected = match ending.lost.take() {
                None => self.collect(&mut guest).await,
                Some(error) => Err(error),
            };
            let collected = match collected {
                Ok(collected) => collected,
                Err(error) if error.is::<Limit>() => return Err(error),
                Err(error) => return Err(guest.explain(error).await),
            };
            saved.has_conversation = self.keep_conversation(&mut guest).await.is_some();
            drop(guest);
            self.deliver(collected, &ending, &mut saved).await
        };
        let (status, left_out, disk_kept) = match self.unless_abandoned(save).await {
            Ok(left_out) if left_out.is_empty() => (ending.status, left_out, false),
            Ok(left_out) => {
                saved.problems.push(self.left_out(&left_out));
                (Status::Error, left_out, true)
            }
            Err(error) => {
                saved.problems.push(self.unsaved(&error));
                (Status::Error, Vec::new(), true)
            }
        };

        let failures = saved.problems.iter().map(|problem| problem.message.as_str()).collect::<Vec<_>>();
        let written = site.update(index, |attempt| {
            (attempt.status, attempt.exit_code, attempt.answer) = (status, ending.exit_code, ending.answer);
            (attempt.left_out, attempt.disk_kept) = (left_out, disk_kept);
            attempt.error = (!failures.is_empty()).then(|| failures.join("\n"));
        });
        // The disk goes last, so that a kill leaves no record that points at a missing one. On a full
        // host disk, though, only its removal makes room for the record.
        let removed =
            if disk_kept { Ok(()) } else { fs::remove_file(self.bay().scratch_disk()).map_err(Into::into) };
        let written = written.or_else(|_| site.update(index, |_| ()));
        saved
            .problems
            .extend([removed, written].iter().filter_map(|result| result.as_ref().err()).map(Problem::of));
        saved
    }

    fn bay(&self) -> Bay {
        Bay::of_attempt(self.site.folder, self.index)
    }

    /// The first interrupt here only warns, because an impatient second Ctrl-C should cost nothing.
    async fn unless_abandoned<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let interrupts = &self.site.context.interrupts;
        let insisted = async {
            let before = interrupts.count();
            interrupts.reach(before + 1).await;
            self.reporter.notice("still saving the work; interrupt again to leave it on its disk", None);
            interrupts.reach(before + 2).await;
        };
        tokio::select! {
            result = step => result,
            () = insisted => bail!("interrupted while saving the work"),
        }
    }

    /// A command can damage its repository, or make commits that fail the checks. Its files still count.
    async fn collect(&self, guest: &mut Guest) -> Result<Collected> {
        let first = match self.collect_once(guest, Keep::Commits).await {
            Err(error) if guest.is_idle() => error,
            result => return result,
        };
        let collected = match self.collect_once(guest, Keep::Index).await {
            Err(_) if guest.is_idle() => self.collect_once(guest, Keep::Nothing).await?,
            result => result?,
        };
        self.reporter
            .notice(format!("the result has the guest's files but not its commits: {first:#}"), None);
        Ok(collected)
    }

    async fn collect_once(&self, guest: &mut Guest, keep: Keep) -> Result<Collected> {
        let (ground, incoming) = (self.site.ground, self.bay().incoming());
        remove_folder(&incoming)?;
        fs::create_dir(&incoming)?;
        let (pack, git_dir) = (incoming.join("pack"), incoming.join("quarantine.git"));
        // An honest pack is compressed, so it is smaller than the disk that its files fill.
        let disk = ByteSize(fs::metadata(self.bay().scratch_disk())?.len());
        let base = ground.base.commit.map(|id| id.to_string());
        let sent = guest.collect(Collect { base, keep, without: self.without.into() }, &pack, disk).await?;
        let (stage, left_out) = (self.site.folder.stage(), sent.left_out.clone());
        let parcel = Parcel { pack: pack.clone(), sent, disk };
        let (quarantine, work) =
            Quarantine::admit(&ground.repo, &stage, git_dir, &ground.base, parcel).await?;
        fs::remove_file(pack)?;
        Ok(Collected { quarantine, work, left_out })
    }

    /// Without it, a follow-up starts a new conversation, so a failure here costs no work.
    async fn keep_conversation(&self, guest: &mut Guest) -> Option<()> {
        let arriving = self.bay().incoming().join("conversation");
        guest.archive(self.conversation?, &arriving, MAX_CONVERSATION).await.ok()?;
        fs::rename(arriving, self.site.folder.conversation(self.index)).ok()
    }

    /// Returns the paths that are left out.
    async fn deliver(&self, collected: Collected, ending: &Ending, saved: &mut Saved) -> Result<Vec<String>> {
        let (site, index, Collected { quarantine, work, left_out }) = (self.site, self.index, collected);
        self.keep_asides(&quarantine, &work).await?;
        let changes = quarantine.changes(&work).await?;
        let base = &site.ground.base;
        // Undoing earlier work is a result too.
        if changes.is_empty() && base.commit == base.fork && site.attempt(index).commit.is_none() {
            return Ok(left_out);
        }

        let record = site.record.borrow().clone();
        let story = Story {
            request: &record.request,
            status: ending.status,
            answer: ending.answer.as_deref(),
            proposed_message: ending.proposed_message.as_deref(),
            subjects: site.subjects.wait().await,
        };
        let commit = quarantine.commit(&work, &commit_message(&story, &changes), &record.author)?;
        let inspection = quarantine.inspect(commit, judge(&record, &quarantine, commit).await?).await?;
        let (tree, start) =
            (quarantine.tree(commit)?, base.commit.map(|start| quarantine.tree(start)).transpose()?);
        let (mut branch, mut patch, mut delivered) = (None, None, commit);
        if self.as_patch {
            quarantine.write_patch(commit, &site.folder.patch(index)).await?;
            quarantine.export(commit, &site.folder.objects(index)).await?;
            patch = Some(site.folder.patch(index).display().to_string());
        } else {
            quarantine.import(&site.ground.repo, commit).await?;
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
        Ok(left_out)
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
        for (number, &aside) in (earlier + 1..).zip(&work.asides) {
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

    fn unsaved(&self, error: &anyhow::Error) -> Problem {
        let id = &self.site.attempt(self.index).id;
        let hint = if error.is::<Limit>() {
            let disk = shell_word(&self.bay().scratch_disk().to_string_lossy());
            format!(
                "the work is kept under /workspace in the ext4 image {disk}\n\
                 give up what is too large, and get the rest, with: yolo recover {id} --without PATH"
            )
        } else {
            format!("the work is kept on its disk; get it with: yolo recover {id}")
        };
        Problem::failure(format!("{error:#}"), hint)
    }

    fn left_out(&self, paths: &[String]) -> Problem {
        let disk = shell_word(&self.bay().scratch_disk().to_string_lossy());
        Problem::failure(
            format!("git cannot store the changes to {}, so the result lacks them", names(paths)),
            format!("they are kept under /workspace in the ext4 image {disk}"),
        )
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
