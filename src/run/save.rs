//! Getting a guest's work into a branch or a patch. Until that has worked, nothing is deleted.

use std::fs;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use git2::Oid;
use yolo_protocol::message::{Collect, Keep};

use super::artefacts;
use super::execute::Ending;
use super::record::{Record, Status};
use super::site::{Bay, Site};
use super::store::remove_folder;
use crate::error::Problem;
use crate::event::Reporter;
use crate::repo::{FileChange, Limit, Parcel, Quarantine, Work};
use crate::text::{names, shell_word};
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
            if let Err(error) = self.keep_artefacts(&mut guest).await {
                self.reporter.notice(format!("the files of --keep did not come back: {error:#}"), None);
            }
            drop(guest);
            let Collected { quarantine, work, left_out } = collected;
            self.deliver(quarantine, work, &ending, &mut saved).await.map(|()| left_out)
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
        let of_setup = sent.of_setup.clone();
        let parcel = Parcel { pack: pack.clone(), sent, disk, earlier: self.bay().objects() };
        let (quarantine, work) =
            Quarantine::admit(&ground.repo, &stage, git_dir, &ground.base, parcel).await?;
        fs::remove_file(pack)?;
        if !of_setup.is_empty() {
            let message =
                format!("changes to files that setup made stay out of the result: {}", names(&of_setup));
            self.reporter.notice(
                message,
                Some("to get one back, have the agent or command run: git add -f FILE".into()),
            );
        }
        Ok(Collected { quarantine, work, left_out })
    }

    /// Without it, a follow-up starts a new conversation, so a failure here costs no work.
    async fn keep_conversation(&self, guest: &mut Guest) -> Option<()> {
        let arriving = self.bay().incoming().join("conversation");
        guest.archive(self.conversation?, &arriving, MAX_CONVERSATION).await.ok()?;
        fs::rename(arriving, self.site.folder.conversation(self.index)).ok()
    }

    /// A failure here costs no work either.
    async fn keep_artefacts(&self, guest: &mut Guest) -> Result<()> {
        let (site, arriving) = (self.site, self.bay().incoming().join("artefacts"));
        let Record { lineage, subfolder, .. } = site.record.borrow().clone();
        if lineage.keep.is_empty() {
            return Ok(());
        }
        let wanted = artefacts::wanted(&lineage.keep, &subfolder.to_path(), &site.ground.base.copied);
        let sent = guest.artefacts(wanted, &arriving).await?;
        if !sent.left_out.is_empty() {
            let (bytes, files) = (artefacts::MAX_BYTES, artefacts::MAX_FILES);
            let message = format!(
                "--keep is limited to {bytes} in {files} files, so it left out {}",
                names(&sent.left_out)
            );
            self.reporter.notice(message, Some("use a narrower pattern".into()));
        } else if sent.files.is_empty() {
            self.reporter
                .notice(format!("the run wrote no file that matches --keep {}", names(&lineage.keep)), None);
        }
        if !sent.files.is_empty() {
            let kept = artefacts::unpack(&sent, fs::File::open(arriving)?, &site.folder.kept(self.index))?;
            site.record.borrow_mut().report.attempts[self.index].kept = kept;
        }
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
