//! Getting a guest's work into a branch or a patch. Until that has worked, nothing is deleted.

use std::fs;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use yolo_protocol::message::Collect;

use super::record::{Record, Status};
use super::store::RunFolder;
use super::wording::{Story, commit_message};
use super::{Context, Outcome};
use crate::error::Problem;
use crate::repo::{FileChange, Quarantine, Repo, Work, parse_id};
use crate::text::{names, shell_word};
use crate::vm::Guest;

pub struct Saver<'a> {
    pub context: &'a Context,
    pub repo: &'a Repo,
    pub folder: &'a RunFolder,
    pub story: Story<'a>,
    pub as_patch: bool,
}

struct Collected {
    quarantine: Quarantine,
    work: Work,
    left_out: Vec<String>,
}

impl Saver<'_> {
    /// Ends the VM and completes the record. `lost` is why the guest cannot be asked, if it cannot.
    pub async fn save(
        &self,
        mut guest: Guest,
        lost: Option<anyhow::Error>,
        mut record: Record,
        problem: Option<Problem>,
    ) -> Outcome {
        let Self { context, folder, .. } = self;
        context.reporter.waiting("saving the work");
        let collected = match lost {
            None => self.unless_abandoned(self.collect(&mut guest, &record)).await,
            Some(error) => Err(error),
        };
        let saved = match collected {
            Ok(collected) => {
                drop(guest);
                self.deliver(&collected, &mut record).await.map(|changes| (changes, collected.left_out))
            }
            Err(error) => Err(guest.explain(error).await),
        };

        let mut problems = Vec::from_iter(problem);
        let attempt = record.attempt();
        let mut changes = Vec::new();
        match saved {
            Ok((saved, left_out)) => {
                changes = saved;
                attempt.disk_kept = !left_out.is_empty();
                problems.extend(attempt.disk_kept.then(|| self.left_out(&left_out)));
            }
            Err(error) => {
                (attempt.status, attempt.disk_kept) = (Status::Error, true);
                let hint = format!("the work is kept on its disk; get it with: yolo recover {}", folder.id);
                problems.push(Problem::failure(format!("{error:#}"), hint));
            }
        }
        let failures = problems.iter().map(|problem| problem.message.as_str()).collect::<Vec<_>>();
        attempt.error = (!failures.is_empty()).then(|| failures.join("\n"));

        // In this order, a full disk has room for the record again.
        let tidied = if attempt.disk_kept { Ok(()) } else { folder.remove_work() };
        let patch = attempt.patch.is_some().then(|| folder.patch());
        problems.extend(
            [tidied, folder.write(&record)]
                .iter()
                .filter_map(|result| result.as_ref().err())
                .map(Problem::of),
        );
        context.reporter.done_waiting();
        Outcome { report: record.report, changes, patch, log: folder.log(), problems }
    }

    /// The first interrupt here only warns, because an impatient second Ctrl-C should cost nothing.
    async fn unless_abandoned<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let Context { interrupts, reporter, .. } = self.context;
        let insisted = async {
            let before = interrupts.count();
            interrupts.reach(before + 1).await;
            reporter.notice("still saving the work; interrupt again to leave it on its disk", None);
            interrupts.reach(before + 2).await;
        };
        tokio::select! {
            result = step => result,
            () = insisted => bail!("interrupted while saving the work"),
        }
    }

    /// A command can damage its repository, or make commits that fail the checks. Its files still count.
    async fn collect(&self, guest: &mut Guest, record: &Record) -> Result<Collected> {
        let first = match self.collect_once(guest, record, true).await {
            Err(error) if guest.is_idle() => error,
            result => return result,
        };
        let collected = self.collect_once(guest, record, false).await?;
        self.context
            .reporter
            .notice(format!("the result has the guest's files but not its commits: {first:#}"), None);
        Ok(collected)
    }

    async fn collect_once(
        &self,
        guest: &mut Guest,
        record: &Record,
        with_commits: bool,
    ) -> Result<Collected> {
        let incoming = self.folder.work().join("1.incoming");
        if incoming.exists() {
            fs::remove_dir_all(&incoming)?;
        }
        fs::create_dir(&incoming)?;
        let (pack, base) = (incoming.join("pack"), record.report.base.clone());
        // An honest pack is compressed, so it is smaller than the disk that its files fill.
        let limit = ByteSize(fs::metadata(self.folder.scratch_disk())?.len());
        let sent = guest.collect(Collect { base: base.clone(), with_commits }, &pack, limit).await?;
        let base = base.as_deref().map(parse_id).transpose()?;
        let (quarantine, work) = Quarantine::admit(
            self.repo,
            &self.folder.stage(),
            incoming.join("quarantine.git"),
            base,
            &pack,
            &sent.commit,
        )
        .await?;
        fs::remove_file(pack)?;
        Ok(Collected { quarantine, work, left_out: sent.left_out })
    }

    async fn deliver(
        &self,
        Collected { quarantine, work, .. }: &Collected,
        record: &mut Record,
    ) -> Result<Vec<FileChange>> {
        let changes = quarantine.changes(work).await?;
        if changes.is_empty() {
            return Ok(changes);
        }
        let commit = quarantine.commit(work, &commit_message(&self.story, &changes), &record.author)?;
        if self.as_patch {
            quarantine.write_patch(commit, &self.folder.patch()).await?;
            record.attempt().patch = Some(self.folder.patch().display().to_string());
        } else {
            quarantine.import(self.repo, commit).await?;
            let branch = self.repo.create_branch(&record.planned_branch, commit).await?;
            (record.attempt().branch, record.attempt().commit) = (Some(branch), Some(commit.to_string()));
        }
        record.report.best = Some(record.attempt().id.clone());
        Ok(changes)
    }

    fn left_out(&self, paths: &[String]) -> Problem {
        let [disk, work] =
            [self.folder.scratch_disk(), self.folder.work()].map(|path| shell_word(&path.to_string_lossy()));
        Problem::failure(
            format!("git cannot store the changes to {}, so the result lacks them", names(paths)),
            format!("they are kept under /workspace in the ext4 image {disk}\ndelete it with: rm -r {work}"),
        )
    }
}
