//! Finding the run or attempt that the user means.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::ranking;
use super::record::{Attempt, Record, Status};
use super::store::RunFiles;
use crate::error::Problem;
use crate::host::Host;
use crate::repo::{Change, Repo};
use crate::text::headline;

const MAX_CANDIDATES_LISTED: usize = 10;
/// Asking git about each takes time, and nobody means an older run without naming it.
const MAX_RUNS_CONSIDERED: usize = 100;

#[derive(Clone)]
pub struct Found {
    pub files: RunFiles,
    pub record: Record,
    /// The attempt's index, if one was meant and not the whole run.
    pub named: Option<usize>,
}

impl Found {
    /// An attempt that a killed yolo left queued or running reads as an error.
    fn open(files: RunFiles) -> Result<Self> {
        let (is_live, mut record) = (files.is_live(), files.read()?);
        for attempt in &mut record.report.attempts {
            if !is_live && matches!(attempt.status, Status::Queued | Status::Running) {
                (attempt.status, attempt.error) = (Status::Error, Some("yolo was killed".into()));
            }
        }
        if record.report.attempts.iter().any(|attempt| attempt.rank.is_none()) {
            ranking::rank(&mut record.report);
        }
        Ok(Self { files, record, named: None })
    }

    /// The follow-up that has taken over this attempt's branch, among `runs`.
    pub fn successor<'a>(&self, runs: &'a [Self]) -> Option<&'a Self> {
        let is_next = |later: &&Self| {
            later.record.lineage.continues.as_ref() == Some(&self.attempt().id)
                && later.attempt().branch == self.attempt().branch
                && later.attempt().commit.is_some() == self.attempt().commit.is_some()
        };
        let next = runs.iter().find(is_next)?;
        next.successor(runs).or(Some(next))
    }

    pub fn index(&self) -> usize {
        self.named.unwrap_or_else(|| self.record.report.leader())
    }

    pub fn attempt(&self) -> &Attempt {
        &self.record.report.attempts[self.index()]
    }

    pub fn name(&self) -> &str {
        if self.named.is_some() { &self.attempt().id } else { &self.files.id }
    }

    /// For a whole run, the attempt that has a pull request, whether or not it is the best.
    pub fn or_the_published(self) -> Self {
        let report = &self.record.report;
        let published = report
            .ranked()
            .into_iter()
            .find(|(_, attempt)| attempt.pull_request.is_some())
            .map(|(index, _)| index);
        Self { named: self.named.or(published.filter(|&index| index != report.leader())), ..self }
    }

    /// The repository that the run was made in.
    pub async fn repo(&self, host: &Host) -> Result<Repo> {
        let path = self.record.repository.to_path();
        let gone = Problem::usage(
            format!("{} is gone", path.display()),
            "run this again in the repository that has moved",
        );
        ensure!(path.exists(), gone);
        Ok(self.place(Repo::discover(host, &path).await?))
    }

    /// Tells the run's repository where the run found its submodules and copied files.
    pub fn place(&self, mut repo: Repo) -> Repo {
        repo.made_in = self.record.checkout.as_ref().map(|top| top.to_path()).filter(|top| top.exists());
        repo
    }

    /// Whether it has a pull request, and the checked-out branch lacks its work.
    pub async fn is_under_review(&self, host: &Host) -> bool {
        let published = self.record.report.attempts.iter().find(|attempt| attempt.pull_request.is_some());
        let Some(change) = published.and_then(|attempt| self.record.change(attempt)) else { return false };
        let Ok(repo) = self.repo(host).await else { return false };
        !repo.holds(change, &[]).await.unwrap_or(false)
    }

    /// The object folders that hold what the repository lacks of the result.
    pub fn borrowed(&self) -> Vec<PathBuf> {
        Vec::from_iter(self.attempt().patch.as_ref().map(|_| self.files.objects(self.index())))
    }

    /// The attempt's work, where `repo` can read it with [`Self::borrowed`].
    pub async fn change(&self, repo: &Repo) -> Result<Change> {
        let (attempt, id) = (self.attempt(), &self.attempt().id);
        let Some(change) = self.record.change(attempt) else {
            let (why, command) = match (self.files.is_live(), attempt.needs_recovery()) {
                _ if attempt.removed => ("was removed", "show"),
                (true, _) => ("has no result yet", "log"),
                (false, true) => ("ended before its work was saved", "recover"),
                (false, false) => ("changed nothing", "show"),
            };
            bail!(Problem::usage(format!("{id} {why}"), format!("yolo {command} {id}")));
        };
        let needed = if attempt.patch.is_some() { self.record.below_patch() } else { Some(change.commit) };
        if let Some(commit) = needed {
            let hint = format!(
                "it was made in {}; if its branch was deleted there, git has dropped it",
                self.record.repository.to_path().display()
            );
            ensure!(
                repo.has(commit).await,
                Problem::usage(format!("this repository lacks the commits of {id}"), hint)
            );
        }
        Ok(change)
    }

    /// As [`Self::change`], with all of its objects in `repo`.
    pub async fn import(&self, repo: &Repo) -> Result<Change> {
        let change = self.change(repo).await?;
        for objects in self.borrowed() {
            repo.import(&objects).await?;
        }
        Ok(change)
    }
}

/// The runs that are going in a repository.
pub fn live(host: &Host, repo: &Repo) -> Vec<Found> {
    let live = RunFiles::with_work(host)
        .into_iter()
        .filter(RunFiles::is_live)
        .filter_map(|files| Found::open(files).ok());
    live.filter(|found| found.record.repository.to_path() == repo.common_dir).collect()
}

/// The runs of one repository or of all, newest first, and the records that cannot be read.
pub fn list(host: &Host, repo: Option<&Repo>) -> (Vec<Found>, Vec<Problem>) {
    let (mut runs, mut problems) = (Vec::new(), Vec::new());
    for files in RunFiles::all(host) {
        match Found::open(files.clone()) {
            Ok(run) if repo.is_some_and(|repo| run.record.repository.to_path() != repo.common_dir) => {}
            Ok(run) => runs.push(run),
            Err(error) => problems.extend(files.has_record().then(|| Problem::of(&error))),
        }
    }
    runs.sort_by(|one, other| other.record.started.cmp(&one.record.started));
    (runs, problems)
}

/// By a run's id, an attempt's id or a branch.
pub fn named(host: &Host, repo: Option<&Repo>, name: &str) -> Result<Found> {
    let id = name.split('-').next().unwrap_or_default();
    if let Some(files) = RunFiles::of(host, id).filter(RunFiles::has_record) {
        let run = Found::open(files)?;
        let named = run.record.report.attempts.iter().position(|attempt| attempt.id == name && name != id);
        if named.is_some() || name == id {
            return Ok(Found { named, ..run });
        } else if name[id.len() + 1..].parse::<u32>().is_ok() {
            bail!(Problem::usage(format!("there is no attempt {name}"), format!("yolo show {id}")));
        }
    }
    let missing = || {
        Problem::usage(
            format!("there is no run, attempt or result's branch `{}`", headline(name, 80)),
            "yolo ls",
        )
    };
    Ok(with_branch(&list(host, repo).0, name.trim_start_matches("refs/heads/")).ok_or_else(missing)?)
}

fn with_branch(runs: &[Found], branch: &str) -> Option<Found> {
    runs.iter().find_map(|run| {
        let index = run
            .record
            .report
            .attempts
            .iter()
            .position(|attempt| attempt.branch.as_deref() == Some(branch))?;
        Some(Found { named: Some(index), ..run.clone() })
    })
}

/// What a command does with a run, which decides the run that it takes when none is named.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The latest.
    Look,
    /// The only one with a result that HEAD lacks. It holds the command's name.
    Take(&'static str),
    /// The only one.
    Act(&'static str),
}

pub async fn find(host: &Host, repo: Option<&Repo>, name: Option<&str>, purpose: Purpose) -> Result<Found> {
    if let Some(name) = name {
        return named(host, repo, name);
    }
    let runs = list(host, repo).0;
    if let Some(repo) = repo
        && let Some(branch) = repo.current_branch().await?
        && let Some(found) = with_branch(&runs, &branch)
    {
        return Ok(found);
    }
    let none = || Problem::usage("there is no run here yet", "yolo task \"fix the failing test\"");
    let (Purpose::Take(command) | Purpose::Act(command)) = purpose else {
        return Ok(runs.into_iter().next().ok_or_else(none)?);
    };
    ensure!(!runs.is_empty(), none());

    let mut candidates = Vec::new();
    for run in runs.iter().take(MAX_RUNS_CONSIDERED) {
        let is_followed_up =
            runs.iter().any(|later| later.record.lineage.continues.as_ref() == Some(&run.attempt().id));
        let is_open = async || match (run.record.change(run.attempt()), repo) {
            (Some(change), Some(repo)) => !repo.has_taken(change, &run.borrowed()).await.unwrap_or(true),
            (change, _) => change.is_some(),
        };
        if !is_followed_up && (purpose == Purpose::Act(command) || is_open().await) {
            candidates.push(run);
        }
        if candidates.len() == MAX_CANDIDATES_LISTED {
            break;
        }
    }
    let commands = candidates.iter().map(|run| {
        format!("yolo {command} {}  # {}", run.files.id, headline(run.record.first_request().text(), 50))
    });
    match candidates[..] {
        [only] => Ok(only.clone()),
        [] => bail!(Problem::usage("no run has a result that this branch lacks", "yolo ls")),
        _ => bail!(Problem::usage("name the run", commands.collect::<Vec<_>>().join("\n"))),
    }
}
