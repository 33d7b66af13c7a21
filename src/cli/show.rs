use std::collections::BTreeSet;

use anyhow::Result;

use super::output::{self, Format};
use super::target::Target;
use super::terminal::{DIM, RED};
use super::view::{self, indented, styled};
use crate::host::Host;
use crate::repo::Repo;
use crate::run::local::path_names;
use crate::run::lookup::{self, Found, Purpose};
use crate::text::{plain, shell_word};

/// Show a run: its task, ranking, answer, changes, verdict and risk flags
#[derive(clap::Args)]
pub struct Show {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    format: Format,
}

impl Show {
    pub async fn run(self, host: Host) -> Result<u8> {
        let here = super::repo_here(&host).await.ok();
        let mut found = self.target.find_in(&host, here.as_ref(), Purpose::Look).await?;
        if self.format.json {
            let id = found.named.map(|_| found.attempt().id.clone());
            found.record.report.attempts.retain(|attempt| id.as_ref().is_none_or(|id| *id == attempt.id));
            return output::json(&found.record).map(|()| 0);
        }
        // The record is worth showing even when its repository or commits are gone.
        let repo = super::target::repo_for(&host, here, &found).await.ok();
        let changes = async |repo: &Repo| repo.changes(found.change(repo).await?, &found.borrowed()).await;
        let changes = match &repo {
            Some(repo) => changes(repo).await.unwrap_or_default(),
            None => Vec::new(),
        };
        let (report, attempt) = (&found.record.report, found.attempt());
        let sections = [
            facts(&found, found.successor(&lookup::list(&host, repo.as_ref()).0)),
            indented(&plain(found.record.request.text())),
            view::ranking(report),
            attempt.answer.as_deref().map(plain).unwrap_or_default(),
            view::changes(&changes)
                + &view::extras(attempt)
                + &view::verdict(report, attempt, true)
                + &view::flags(attempt),
            attempt.error.as_deref().map(|error| styled(RED, plain(error))).unwrap_or_default(),
            next_steps(&found),
        ];
        let sections =
            sections.iter().map(|section| section.trim_end()).filter(|section| !section.is_empty());
        self.format.print(&host, repo.as_ref(), &(sections.collect::<Vec<_>>().join("\n\n") + "\n")).await
    }
}

fn facts(found: &Found, successor: Option<&Found>) -> String {
    let (record, attempt) = (&found.record, found.attempt());
    let target = record.target.as_ref().map(|branch| format!(" ({branch})")).unwrap_or_default();
    let outcome = format!("{}, {}; {}", attempt.id, view::standing(attempt), view::size(attempt));
    let mut traffic = attempt.traffic.clone();
    attempt.check.iter().for_each(|verdict| traffic.add(&verdict.traffic));
    let hosts =
        |hosts: &BTreeSet<String>| (!hosts.is_empty()).then(|| Vec::from_iter(hosts.clone()).join(", "));
    let facts = [
        ("run", found.files.is_live().then(|| "is still going".into())),
        ("started", Some(format!("{} ({})", view::ago(record), record.started))),
        ("base", record.report.base.map(|base| format!("{:.12}{target}", base.0.to_string()))),
        ("uncommitted", record.dirty().map(|_| "work of yours is the base's last commit".into())),
        ("copied", (!record.lineage.copied.is_empty()).then(|| path_names(&record.copied()))),
        ("agent", attempt.agent.clone()),
        ("used", view::tokens(&record.report)),
        ("reached", hosts(&traffic.reached)),
        ("refused", hosts(&traffic.denied)),
        ("issue", record.lineage.issue.clone()),
        ("follows", record.lineage.continues.clone()),
        ("followed by", successor.map(|later| later.name().into())),
        ("branch", attempt.branch.clone()),
        ("patch", attempt.patch.clone()),
        ("pull request", attempt.pull_request.as_ref().map(|published| published.pull_request.url.clone())),
    ];
    let facts = facts.into_iter().filter_map(|(name, value)| Some((name, plain(&value?))));
    view::table(
        [("attempt", outcome)].into_iter().chain(facts).map(|(name, value)| [styled(DIM, name), value]),
    )
}

fn next_steps(found: &Found) -> String {
    let (attempt, id) = (found.attempt(), &found.attempt().id);
    let mut steps = view::step("log:", &format!("yolo log {id}"));
    if attempt.needs_recovery() && !found.files.is_live() {
        steps += &view::step("recover:", &format!("yolo recover {id}"));
    }
    if attempt.commit.is_some() {
        steps += &(view::step("review:", &format!("yolo diff {id}")) + &view::advice(attempt));
    }
    steps.extend(
        attempt.asides.iter().map(|file| view::step("stashed:", &format!("git apply {}", shell_word(file)))),
    );
    steps
}
