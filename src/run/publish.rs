//! Pushing a result and opening its pull request, in two steps so that the user can be asked between them.

use std::collections::BTreeMap;

use anyhow::Result;
use git2::Oid;

use super::destination::Destination;
use super::lookup::Found;
use super::record::{Attempt, Id, Published, Record, Status};
use super::{prompts, proposal, unpushed};
use crate::error::Problem;
use crate::forge::{Proposal, markdown};
use crate::repo::{Change, FlagKind, Remote, Repo, holds_secret};
use crate::text::{count, decode, headline, names};

/// What a push needs the user's yes for.
#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Consent {
    /// A change to what CI runs
    Ci,
    /// A likely secret, or a file too large to search for one
    Secret,
    /// Commits of yours that the remote lacks
    Commits,
    /// The uncommitted work that --dirty brought in
    Dirty,
    /// A check that failed, did not run, or passed with changed tests
    Check,
}

/// A pull request that is ready to be sent.
pub struct Publication<'a> {
    repo: &'a Repo,
    remote: &'a Remote,
    found: &'a Found,
    commit: Oid,
    pub destination: Destination,
    chosen_target: Option<&'a str>,
    pub concerns: Vec<(Consent, String)>,
    pub title: String,
    /// Whether the title is the user's, and so replaces that of an open pull request.
    pub retitles: bool,
    pub body: String,
}

/// The issue's words as a prompt, and how a pull request refers to it.
pub async fn read_issue(remote: &Remote, reference: &str) -> Result<(String, String)> {
    let issue = remote.forge.issue(reference).await?;
    Ok((prompts::issue(&issue), issue.reference))
}

impl<'a> Publication<'a> {
    /// Changes nothing on the remote.
    pub async fn prepare(
        repo: &'a Repo,
        remote: &'a Remote,
        found: &'a Found,
        chosen_target: Option<&'a str>,
    ) -> Result<Self> {
        let (record, attempt) = (&found.record, found.attempt());
        drop(found.files.lock().await?);
        let result = found.import(repo).await?;
        // People and follow-ups may have moved the branch, and what counts is what is pushed.
        let commit = match &attempt.branch {
            Some(branch) => repo.tip(branch).await?.unwrap_or(result.commit),
            None => result.commit,
        };
        unpushed::refuse(repo, record, attempt).await?;
        let destination =
            Destination::find(repo, remote, found, Change { commit, ..result }, chosen_target).await?;
        let mut pushed = found.clone();
        // Nobody has read the uncommitted work with an eye to publishing it.
        if commit != result.commit || record.dirty().is_some() {
            let bases = record
                .dirty()
                .map_or(result.base, |dirty| dirty.head.map(Oid::from))
                .into_iter()
                .chain([destination.branches[&destination.target]]);
            let change = Change { base: repo.fork_point(commit, &Vec::from_iter(bases)).await?, commit };
            pushed.record.report.attempts[found.index()].inspection.flags = repo.inspect(change).await?.flags;
        }
        let mut concerns = Vec::new();
        if destination.theirs() != Some(commit) {
            concerns = concerns_about(record, pushed.attempt(), commit);
            concerns.extend(unpublished(repo, record, result, commit, &destination.branches).await?);
        }

        let frame = match &destination.open {
            Some(open) => open.body.clone(),
            None => template(repo, result.base).await?,
        };
        let (title, body) = (title(repo, found, result).await?, proposal::body(&pushed, commit, &frame));
        Ok(Self {
            repo,
            remote,
            found,
            commit,
            destination,
            chosen_target,
            concerns,
            title,
            retitles: false,
            body,
        })
    }

    /// Returns the pull request, and whether it is new.
    pub async fn send(&self, draft: bool) -> Result<(Published, bool)> {
        let Self { remote, found, destination, .. } = self;
        let (head, theirs) = (&destination.head, destination.theirs());
        let known = destination.branches.values().copied().collect::<Vec<_>>();
        let commit = &self.sign(&known).await?;
        remote.push_lfs(*commit, &known).await?;
        if theirs != Some(*commit)
            && let Err(error) = remote.push(*commit, head, theirs).await
            // Another yolo may have pushed the same just now.
            && !remote.branches().await.is_ok_and(|branches| branches.get(head) == Some(commit))
        {
            return Err(error);
        }
        let proposal = Proposal {
            head,
            base: self.chosen_target,
            default_base: &destination.target,
            title: self.retitles.then_some(&self.title),
            default_title: &self.title,
            body: &self.body,
            draft,
        };
        let (pull_request, is_new) = remote.forge.publish(&proposal).await?;
        let published =
            Published { pull_request, remote: remote.name.clone(), head: head.clone(), pushed: Id(*commit) };
        let folder = found.files.lock().await?;
        let mut record = folder.read()?;
        record.report.attempts[found.index()].pull_request = Some(published.clone());
        folder.write(&record)?;
        Ok((published, is_new))
    }

    /// Returns what to push. The result's branch and record follow, so that a follow-up stands on that.
    async fn sign(&self, known: &[Oid]) -> Result<Oid> {
        let Self { repo, found, commit, .. } = *self;
        if !repo.signs_commits() {
            return Ok(commit);
        }
        let known = [known, found.record.report.base.map(Oid::from).as_slice()].concat();
        let signed = repo.signed(commit, &known).await?;
        if let Some(branch) = found.attempt().branch.as_ref().filter(|_| signed != commit)
            && repo.move_branch(branch, commit, Some(signed)).await?
            && found.attempt().commit == Some(Id(commit))
        {
            let folder = found.files.lock().await?;
            let mut record = folder.read()?;
            record.report.attempts[found.index()].commit = Some(Id(signed));
            folder.write(&record)?;
        }
        Ok(signed)
    }
}

fn concerns_about(record: &Record, attempt: &Attempt, pushed: Oid) -> Vec<(Consent, String)> {
    let flagged = |kind: FlagKind, what: &str| {
        let flags = attempt.inspection.flags.iter().filter(|flag| flag.kind == kind);
        let paths = flags.map(|flag| &flag.path).collect::<Vec<_>>();
        (!paths.is_empty()).then(|| format!("{what}: {}", names(&paths)))
    };
    let tests = &attempt.inspection.changed_tests;
    let check = match &attempt.check {
        _ if record.report.check.is_none() => None,
        _ if attempt.commit != Some(Id(pushed)) => Some("the branch has changed since it was checked".into()),
        Some(verdict) if verdict.passed => {
            (!tests.is_empty()).then(|| format!("the check passed with changed tests: {}", names(tests)))
        }
        Some(verdict) if verdict.status != Status::Error => Some("the check failed".into()),
        _ => Some("the check did not run".into()),
    };
    let concerns = [
        (Consent::Ci, flagged(FlagKind::Ci, "it changes CI, which runs with the repository's secrets")),
        (Consent::Ci, flagged(FlagKind::NotInspected, "it could not be inspected, so it may change CI in")),
        (
            Consent::Secret,
            flagged(FlagKind::NotInspected, "it could not be inspected, so it may hold a secret in"),
        ),
        (Consent::Secret, flagged(FlagKind::Secret, "it holds a likely secret")),
        (Consent::Secret, flagged(FlagKind::LargeBinary, "it holds a large file, which may hide a secret")),
        (Consent::Check, check),
    ];
    concerns.into_iter().filter_map(|(consent, why)| Some((consent, why?))).collect()
}

/// The user's own commits below, among or on top of the agent's.
async fn unpublished(
    repo: &Repo,
    record: &Record,
    result: Change,
    commit: Oid,
    branches: &BTreeMap<String, Oid>,
) -> Result<Vec<(Consent, String)>> {
    let among = record.lineage.users_commits.iter().map(|id| id.0).collect::<Vec<_>>();
    let agents = repo.commits(&[], &[result.commit], result.base).await?;
    let mut users = repo.commits(&[], &[&among[..], &[commit]].concat(), branches.values().copied()).await?;
    users.retain(|id| among.contains(id) || !agents.contains(id));
    let mut concerns = Vec::new();
    if let Some(dirty) = record.lineage.dirty.as_ref().filter(|dirty| users.contains(&dirty.commit.0)) {
        users.retain(|&id| id != dirty.commit.0);
        let changes =
            repo.changes(Change { base: dirty.head.map(Oid::from), commit: dirty.commit.0 }, &[]).await?;
        let paths = changes.iter().map(|change| &change.path).collect::<Vec<_>>();
        concerns.push((Consent::Dirty, format!("it publishes your uncommitted work in {}", names(&paths))));
    }
    let Some(&newest) = users.first() else { return Ok(concerns) };
    let subject = headline(&repo.subjects(Some(newest), 1).await?.concat(), 60);
    let why = format!(
        "it publishes {} of yours that the remote lacks, up to \"{subject}\"",
        count(users.len(), "commit")
    );
    concerns.push((Consent::Commits, why));
    Ok(concerns)
}

/// From the base, because the guest could have rewritten the result's.
async fn template(repo: &Repo, base: Option<Oid>) -> Result<String> {
    let Some(base) = base else { return Ok(String::new()) };
    let bytes = repo.read_first(base, markdown::TEMPLATES).await?.unwrap_or_default();
    let unreadable =
        |why| Problem::usage(format!("cannot read the pull request template: {why}"), "save it as UTF-8");
    Ok(decode(&bytes).map_err(unreadable)?)
}

async fn title(repo: &Repo, found: &Found, result: Change) -> Result<String> {
    let request = found.record.first_request().text();
    let title = match &repo.commits(&[], &[result.commit], result.base).await?[..] {
        [_] => repo.subjects(Some(result.commit), 1).await?.concat(),
        _ => headline(request.lines().next().unwrap_or_default(), 72),
    };
    // A title may hold only the start of a secret, which no search would find.
    let has_secret = holds_secret(request) || holds_secret(&title);
    Ok(if has_secret { format!("Result of yolo's {}", found.attempt().id) } else { markdown::title(&title) })
}
