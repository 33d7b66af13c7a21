//! What a run is to do, once it has passed every check that needs no VM.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::SystemTime;

use git2::Oid;

use super::record::{Attempt, Check, FORMAT, Id, Lineage, Published, Record, Report, Request, StoredPath};
use super::{RunFiles, wording};
use crate::agent::{AgentChoice, Worker};
use crate::config::Settings;
use crate::gateway::{Mode, Usage};
use crate::repo::{Base, Identity, Repo};
use crate::text::shell_word;
use crate::vm::Candidates;

pub struct Plan {
    pub ground: Ground,
    pub job: Job,
    pub attempts: usize,
    /// Whether the first fair pass stops the other attempts.
    pub first: bool,
    pub delivery: Delivery,
    /// Where the check runs, below the top of the checkout.
    pub check_folder: PathBuf,
    pub inheritance: Inheritance,
}

/// What every VM of a run stands on.
pub struct Ground {
    pub repo: Repo,
    pub base: Base,
    pub settings: Settings,
    pub vmms: Candidates,
}

pub enum Job {
    Command(Vec<OsString>),
    /// The attempts take the workers in turn.
    Task {
        prompt: String,
        workers: Vec<Worker>,
    },
}

pub enum Delivery {
    /// Under this name, or one that yolo makes up.
    Branch(Option<String>),
    Patch,
}

/// What a run takes over from an earlier one, or from an issue.
#[derive(Default)]
pub struct Inheritance {
    pub lineage: Lineage,
    /// A commit whose files the workspace starts with, uncommitted.
    pub files: Option<Oid>,
    /// Those of them that hold conflict markers.
    pub conflicts: Vec<Vec<u8>>,
    pub conversation: Option<Conversation>,
    /// What an agent that cannot resume that conversation is told first.
    pub briefing: String,
    /// The branch that the result goes on top of, and its tip.
    pub branch: Option<(String, Oid)>,
    pub pull_request: Option<Published>,
}

#[derive(Clone)]
pub struct Conversation {
    pub agent: AgentChoice,
    pub file: PathBuf,
    pub used: Usage,
}

impl Conversation {
    /// The one that an attempt saved, if any.
    pub(super) fn of(files: &RunFiles, index: usize, attempt: &Attempt) -> Option<Self> {
        let file = Some(files.conversation(index)).filter(|file| file.exists())?;
        Some(Self { agent: attempt.agent.as_ref()?.parse().ok()?, file, used: attempt.conversation? })
    }
}

impl Job {
    pub fn request(&self) -> Request {
        match self {
            Self::Task { prompt, .. } => Request::Task(prompt.clone()),
            Self::Command(argv) => Request::Command(
                argv.iter().map(|word| shell_word(&word.to_string_lossy())).collect::<Vec<_>>().join(" "),
            ),
        }
    }

    pub fn worker_count(&self) -> usize {
        match self {
            Self::Task { workers, .. } => workers.len(),
            Self::Command(_) => 0,
        }
    }

    pub fn worker(&self, index: usize) -> Option<&Worker> {
        match self {
            Self::Task { workers, .. } => Some(&workers[index % workers.len()]),
            Self::Command(_) => None,
        }
    }
}

impl Plan {
    /// What tells an attempt's id and branch from those of the others.
    pub fn suffix(attempts: usize, index: usize) -> String {
        if attempts == 1 { String::new() } else { format!("-{}", index + 1) }
    }

    /// Each worker that an attempt will use, once.
    pub fn workers(&self) -> Vec<&Worker> {
        let mut workers = Vec::<&Worker>::new();
        for worker in (0..self.attempts).filter_map(|index| self.job.worker(index)) {
            if workers.iter().all(|known| known.choice != worker.choice) {
                workers.push(worker);
            }
        }
        workers
    }

    /// The record as the run starts.
    pub(super) fn record(&self, run: &str, author: Identity) -> Record {
        let Ground { repo, base, settings, .. } = &self.ground;
        let (request, lineage) = (self.job.request(), self.inheritance.lineage.clone());
        let [copied, named] =
            [&base.copied, &base.named].map(|paths| paths.iter().map(|path| StoredPath::new(path)).collect());
        let lineage = Lineage { copied, named, keep: settings.keep.clone(), ..lineage };
        let attempt = |index: usize| {
            let suffix = Self::suffix(self.attempts, index);
            let branch = match &self.delivery {
                Delivery::Branch(Some(name)) => name.clone(),
                _ => wording::branch_name(lineage.requests.first().unwrap_or(&request), run),
            };
            Attempt {
                id: format!("{run}{suffix}"),
                planned_branch: branch + &suffix,
                agent: self.job.worker(index).map(|worker| worker.choice.to_string()),
                pull_request: self.inheritance.pull_request.clone(),
                ..Attempt::default()
            }
        };
        let check = settings.check.clone().map(|command| Check {
            command,
            folder: StoredPath::new(&self.check_folder),
            protect: settings.protect.clone(),
            base: None,
        });
        let attempts = (0..self.attempts).map(attempt).collect();
        Record {
            format: FORMAT,
            started: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            repository: StoredPath::new(&repo.common_dir),
            checkout: repo.made_in.as_ref().or(repo.checkout.as_ref()).map(|top| StoredPath::new(top)),
            subfolder: StoredPath::new(&repo.subfolder),
            request,
            author,
            start: base.commit.map(Id),
            target: base.branch.clone(),
            lineage,
            offline: settings.net == Mode::Off,
            report: Report { run: run.into(), base: base.fork.map(Id), best: None, check, attempts },
        }
    }
}
