//! The way from the options of `task`, `run` or `continue` to an exit status.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::options::RunOptions;
use super::summary::Summary;
use super::{interrupts, terminal, watched};
use crate::config::{Chosen, Layer, Settings};
use crate::error::Problem;
use crate::gateway::Secret;
use crate::host::Host;
use crate::repo::{Base, Remote, Repo};
use crate::run::lookup::Found;
use crate::run::record::Status;
use crate::run::{Context, Ground, Inheritance, Job, Outcome, Plan, Source, local};
use crate::vm::Candidates;

pub struct Launch {
    pub host: Host,
    pub repo: Repo,
    pub options: RunOptions,
    /// Where the check runs, below the top of the checkout.
    pub check_folder: PathBuf,
    pub inheritance: Inheritance,
    pub dirty: bool,
    /// What `--copy` names on the command line.
    typed_copies: Vec<PathBuf>,
    chosen: Chosen,
    settings: Settings,
    remote: Option<Remote>,
    started: Instant,
}

impl Launch {
    /// `flags` hold the options' own layer.
    pub fn new(host: Host, repo: Repo, options: RunOptions, flags: Layer) -> Result<Self> {
        let needs_check = [
            ("--first", options.attempts.first),
            ("--protect", !options.attempts.protect.is_empty()),
            ("--retries", flags.retries > Some(0)),
        ];
        let (typed_copies, chosen) =
            (flags.copy.clone(), Chosen::of(&flags.environment, &std::env::current_dir()?));
        let settings = Settings::load(&host, Some(&repo), flags)?;
        for Problem { message, hint, .. } in &settings.notices {
            terminal::notice(message, hint.as_deref());
        }
        settings.access.secrets.iter().try_for_each(|rule| Secret::find(&host, rule).map(drop))?;
        if let Some((flag, _)) = needs_check.iter().find(|(_, is_set)| *is_set && settings.check.is_none()) {
            return Err(Problem::usage(
                format!("{flag} does nothing without a check"),
                "add: --check \"your test command\"",
            )
            .into());
        }
        if let Some(flag) = options.pull_request.first_given().filter(|_| !options.pr) {
            return Err(Problem::usage(format!("{flag} is for a pull request"), "add: --pr").into());
        }
        // A file's setting is written for the top, and a flag for where it is typed.
        let check_folder =
            if options.attempts.check.is_some() { repo.subfolder.clone() } else { PathBuf::new() };
        let (inheritance, started) = (Inheritance::default(), Instant::now());
        Ok(Self {
            host,
            repo,
            options,
            check_folder,
            inheritance,
            dirty: false,
            typed_copies,
            chosen,
            settings,
            remote: None,
            started,
        })
    }

    pub async fn remote(&mut self, target: Option<&str>) -> Result<Remote> {
        if self.remote.is_none() {
            let earlier = self.inheritance.pull_request.as_ref();
            self.remote =
                Some(self.options.pull_request.connect(&self.host, &self.repo, target, earlier).await?);
        }
        Ok(self.remote.clone().expect("it was just set"))
    }

    pub fn task(&self, prompt: String) -> Result<Job> {
        Ok(Job::Task { prompt, workers: self.settings.roster.choose(&self.host, &self.settings.agents)? })
    }

    pub async fn go(mut self, mut base: Base, job: Job, input: Source<'static>) -> Result<u8> {
        let delivery = self.options.delivery()?;
        let attempts = self.options.attempts.count.map_or(job.worker_count().max(1), |count| count as usize);
        let names = async {
            let Some(name) = &self.options.branch else { return Ok(()) };
            for index in 0..attempts {
                self.repo.check_branch_name(&format!("{name}{}", Plan::suffix(attempts, index))).await?;
            }
            anyhow::Ok(())
        };
        let (names, vmms) = tokio::join!(names, Candidates::find(&self.host, self.settings.vmm));
        let vmms = names.and(vmms)?;
        if self.options.pr {
            // Better told now than after the work.
            interrupts()?
                .cancel(async { self.remote(base.branch.as_deref()).await?.forge.check_token().await })
                .await?;
        }

        let Self { host, repo, options, check_folder, mut inheritance, settings, remote, started, .. } = self;
        inheritance.lineage.environment = self.chosen;
        let mut take_local_state = async |context: &Context| {
            local::copy(&repo, &mut base, &settings.copy, &self.typed_copies, &context.reporter).await?;
            if self.dirty {
                context.reporter.waiting("reading the uncommitted work");
                inheritance.lineage.dirty =
                    local::take_uncommitted(&repo, &mut base, &context.reporter).await?;
            }
            Ok(())
        };
        watched(&host, async |context| context.interrupts.cancel(take_local_state(context)).await).await?;
        let ground = Ground { repo, base, settings, vmms };
        let plan = Plan {
            ground,
            job,
            attempts,
            first: options.attempts.first,
            delivery,
            check_folder,
            inheritance,
        };
        let mut outcome =
            watched(&host, async |context| crate::run::run(context, &plan, input).await).await?;
        let summary =
            Summary { started, json: options.json, publishes: options.pr, patch: options.patch.clone() };
        summary.tell(&outcome)?;
        let mut published = Ok(());
        if let Some(remote) = remote.filter(|_| options.pr) {
            published = publish(&options, &plan.ground.repo, &remote, &mut outcome).await;
        }
        let status = summary.conclude(&outcome)?;
        match published {
            Err(error) if status == 0 => Err(error),
            Err(error) => {
                terminal::problem(&Problem::of(&error));
                Ok(status)
            }
            Ok(()) => Ok(status),
        }
    }
}

async fn publish(options: &RunOptions, repo: &Repo, remote: &Remote, outcome: &mut Outcome) -> Result<()> {
    let found = Found { files: outcome.files.clone(), record: outcome.record.clone(), named: None };
    let attempt = found.attempt();
    if attempt.commit.is_none() {
        terminal::notice("there is no change, so there is no pull request", None);
        return Ok(());
    }
    let unfinished = Problem::refusal(
        "nothing was pushed, because the run did not finish",
        format!("yolo pr {}", attempt.id),
    );
    ensure!(attempt.status == Status::Done && !outcome.was_interrupted, unfinished);
    let published = options.pull_request.publish(repo, remote, &found, None).await?;
    // Signing replaces the commit.
    let attempt = &mut outcome.record.report.attempts[found.index()];
    (attempt.commit, attempt.pull_request) =
        (found.files.read()?.report.attempts[found.index()].commit, Some(published));
    Ok(())
}
