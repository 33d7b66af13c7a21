//! One attempt: its place in the queue, its VM, its result, its verdict and its retries.

use std::fs;
use std::io::{Cursor, Write};

use anyhow::Result;
use yolo_protocol::message::{Layer, Workspace};

use super::check::Checker;
use super::execute::{Program, Stop, execute};
use super::plan::{Conversation, Delivery, Job};
use super::provision::{ScriptFailed, Stack};
use super::record::{Status, Verdict};
use super::save::{Saved, Saver};
use super::site::Bay;
use super::{Run, prompts};
use crate::agent::{Brief, Launch, Worker};
use crate::error::Problem;
use crate::event::Reporter;
use crate::gateway::{Gateway, Model};
use crate::text::names;

pub struct Attempter<'a> {
    pub run: &'a Run<'a>,
    pub index: usize,
    pub reporter: Reporter,
}

/// What one VM of an attempt starts with.
struct Turn {
    stack: Stack,
    workspace: Workspace,
    prompt: String,
    conversation: Option<Conversation>,
}

impl Attempter<'_> {
    pub async fn attempt(&self) -> Saved {
        let (site, mut saved) = (self.run.site, Saved::default());
        if let Err((status, problem)) = self.take_turns(&mut saved).await {
            let written = site.update(self.index, |attempt| {
                // A result keeps the status that it was made with.
                if attempt.status == Status::Queued || status == Status::Error {
                    attempt.status = status;
                }
                attempt.error =
                    problem.as_ref().map(|problem| problem.message.clone()).or(attempt.error.take());
            });
            saved.problems.extend(problem.into_iter().chain(written.err().as_ref().map(Problem::of)));
        }
        saved.result = None;
        if !site.attempt(self.index).disk_kept {
            saved.problems.extend(self.bay().remove().err().as_ref().map(Problem::of));
        }
        self.reporter.settled(site.attempt(self.index).standing());
        saved
    }

    fn bay(&self) -> Bay {
        Bay::of_attempt(self.run.site.folder, self.index)
    }

    fn worker(&self) -> Option<&Worker> {
        self.run.plan.job.worker(self.index)
    }

    async fn take_turns(&self, saved: &mut Saved) -> Result<(), Stop> {
        let (Run { site, checker, .. }, index) = (self.run, self.index);
        self.reporter.waiting("queued");
        let _slot = self.unless_halted(self.run.take_slot()).await?;
        self.run.boundary.budget.check().map_err(|problem| (Status::OverBudget, Some(problem)))?;
        let mut turn = self.unless_halted(self.first_turn()).await?;
        for retries in 0.. {
            self.take_turn(turn, retries, saved).await?;
            self.refuse_markers(saved).map_err(failure)?;
            let Some(checker) = checker.as_ref().filter(|_| !site.attempt(index).disk_kept) else { break };
            let verdict = self.judge(checker, saved).await?;
            let is_finished = site.attempt(index).status == Status::Done;
            if self.run.plan.first
                && is_finished
                && site.attempt(index).changed
                && site.attempt(index).passed_fairly()
            {
                let _ = self.run.passed.set(());
            }
            let is_agents_fault = !verdict.passed && verdict.status != Status::Error;
            let can_retry =
                self.worker().is_some() && is_finished && self.run.boundary.budget.check().is_ok();
            if !is_agents_fault || !can_retry || retries == site.ground.settings.retries {
                break;
            }
            self.reporter.info(format!(
                "the check failed; retry {} of {}",
                retries + 1,
                site.ground.settings.retries
            ));
            turn = self.unless_halted(self.retry(saved, &checker.check.command, &verdict)).await?;
        }
        Ok(())
    }

    async fn judge(&self, checker: &Checker<'_>, saved: &Saved) -> Result<Verdict, Stop> {
        let (site, index) = (self.run.site, self.index);
        let verdict = self.unless_halted(checker.verdict(saved.result.as_ref(), &self.reporter)).await?;
        // Whatever its edits look like, a result that mends a failing check with tests alone has changed them.
        let mut suspects = site.attempt(index).inspection.only_tests.clone();
        if !verdict.passed
            || suspects.is_empty()
            || self.unless_halted(async { Ok(checker.passes_on_base().await) }).await?
        {
            suspects.clear();
        }
        let judged = site.update(index, |attempt| {
            attempt.check = Some(verdict.clone());
            if attempt.inspection.changed_tests.is_empty() {
                attempt.inspection.changed_tests = suspects;
            }
        });
        judged.map_err(failure)?;
        Ok(verdict)
    }

    /// An agent that was given conflicts has failed if it left them.
    fn refuse_markers(&self, saved: &mut Saved) -> Result<()> {
        let (site, Some((quarantine, commit))) = (self.run.site, &saved.result) else { return Ok(()) };
        let paths = quarantine.with_markers(*commit, &self.run.plan.inheritance.conflicts)?;
        if paths.is_empty() || site.attempt(self.index).status != Status::Done {
            return Ok(());
        }
        let message = format!("conflict markers are left in {}", names(&paths));
        let hint = format!("yolo continue {} \"resolve the conflicts\"", site.attempt(self.index).id);
        saved.problems.push(Problem::failure(&message, hint));
        site.update(self.index, |attempt| (attempt.status, attempt.error) = (Status::Failed, Some(message)))
    }

    /// For steps that hold no unsaved work, which can simply be dropped.
    async fn unless_halted<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            stop = self.run.halt() => Err(stop),
            result = step => result.map_err(failure),
        }
    }

    async fn first_turn(&self) -> Result<Turn> {
        let (ground, inheritance) = (self.run.site.ground, &self.run.plan.inheritance);
        let mut workspace = Workspace::Base;
        if let Some(commit) = inheritance.files {
            ground.repo.export(commit, ground.base.commit, &self.bay().objects()).await?;
            workspace = Workspace::FilesOf(commit.to_string());
        }
        let name = self.worker().map(|worker| &worker.choice.name);
        let conversation =
            inheritance.conversation.clone().filter(|earlier| Some(&earlier.agent.name) == name);
        let briefing = if conversation.is_some() { "" } else { &inheritance.briefing };
        Ok(Turn {
            stack: self.run.provisioner.for_base().await?,
            workspace,
            prompt: format!("{briefing}{}", self.run.plan.job.request().text()),
            conversation,
        })
    }

    async fn retry(&self, saved: &Saved, command: &str, verdict: &Verdict) -> Result<Turn> {
        let (site, attempt) = (self.run.site, self.run.site.attempt(self.index).clone());
        let (mut workspace, mut stack) = (Workspace::Base, self.run.provisioner.for_base().await?);
        if let Some((quarantine, commit)) = &saved.result {
            match self.run.provisioner.for_result(quarantine, *commit, &self.reporter).await {
                // That is what the agent is to mend.
                Err(error) if error.is::<ScriptFailed>() => {}
                own => stack = own?,
            }
            quarantine.export(*commit, &self.bay().objects()).await?;
            workspace = Workspace::Commit(commit.to_string());
        }
        let conversation = Conversation::of(site.folder, self.index, &attempt);
        let briefing = match conversation {
            Some(_) => String::new(),
            None => prompts::briefing(&site.record.borrow(), &attempt),
        };
        let feedback = prompts::feedback(command, verdict);
        writeln!(
            fs::File::options().append(true).open(site.folder.log(self.index))?,
            "\n[retry] {feedback}\n"
        )?;
        Ok(Turn { stack, workspace, prompt: briefing + &feedback, conversation })
    }

    async fn take_turn(&self, turn: Turn, retries: u32, saved: &mut Saved) -> Result<(), Stop> {
        let (Run { site, plan, .. }, index, reporter) = (self.run, self.index, &self.reporter);
        let agent = self.worker().map(|worker| &worker.agent);
        let start = async {
            let layer =
                agent.and_then(|agent| agent.package()).map(|package| package.files(&site.context.host));
            turn.stack.lay(&self.bay())?;
            let guest = site.start(&self.bay(), turn.workspace.clone(), layer, reporter).await?;
            turn.conversation
                .as_ref()
                .map(|earlier| fs::copy(&earlier.file, self.bay().conversation()))
                .transpose()?;
            site.update(index, |attempt| {
                (attempt.status, attempt.retries, attempt.disk_kept) = (Status::Running, retries, true)
            })?;
            Ok(guest)
        };
        let mut guest = self.unless_halted(start).await?;
        self.run.has_started.set(true);

        let before = turn.conversation.as_ref().map(|earlier| earlier.used).unwrap_or_default();
        let gateway = self.run.boundary.gateway(self.worker());
        let ending =
            execute(site, &mut guest, self.program(turn, &gateway).await, reporter, self.run.halt()).await;
        let used = gateway.model.as_ref().and_then(Model::usage);
        let conversation = agent.and_then(|agent| agent.conversation_folder());
        let as_patch = matches!(plan.delivery, Delivery::Patch);
        let branch = plan.inheritance.branch.clone().filter(|_| plan.attempts == 1);
        *saved = Saver { site, index, reporter, conversation, as_patch, branch, without: &[] }
            .save(guest, ending)
            .await;
        let counted = site.update(index, |attempt| {
            attempt.usage = used.map(|used| used.plus(attempt.usage.unwrap_or_default())).or(attempt.usage);
            attempt.conversation = saved.has_conversation.then(|| before.plus(used.unwrap_or_default()));
        });
        counted.map_err(failure)
    }

    async fn program<'a>(&'a self, turn: Turn, gateway: &'a Gateway<'a>) -> Program<'a> {
        let Run { site, plan, input, boundary, .. } = self.run;
        let (settings, folder, attempt) =
            (&site.ground.settings, &site.ground.repo.subfolder, Some(self.index));
        let (log, mut own) =
            (site.folder.log(self.index), vec![("YOLO_ATTEMPT", (self.index + 1).to_string())]);
        let Worker { agent, model, credential, .. } = match (&plan.job, self.worker()) {
            (_, Some(worker)) => worker,
            (Job::Command(argv), None) => {
                self.reporter.done_waiting();
                let (exec, input) =
                    (boundary.exec(&turn.stack, argv.clone(), folder, own, Vec::new()), input.reader());
                return Program {
                    title: "the command",
                    exec,
                    gateway,
                    reader: None,
                    input,
                    log,
                    attempt,
                    timeout: settings.timeout,
                };
            }
            (Job::Task { .. }, None) => unreachable!("a task has a worker for every attempt"),
        };
        self.reporter.waiting(format!("{} is working", agent.title()));
        let Launch { argv, env, files } = agent.launch(&Brief {
            model: model.as_deref(),
            credential,
            instructions: &prompts::instructions(
                site.subjects.wait().await,
                settings,
                turn.stack.get(Layer::Setup).is_some(),
            ),
            resumes: turn.conversation.is_some(),
            has_provider_tools: settings.provider_tools,
        });
        own.extend(env);
        let mut exec =
            boundary.exec(&turn.stack, argv.into_iter().map(Into::into).collect(), folder, own, files);
        exec.merge_output = agent.reader().is_none();
        exec.conversation = turn.conversation.and(agent.conversation_folder()).map(String::from);
        let input = Box::new(Cursor::new(turn.prompt));
        Program {
            title: agent.title(),
            exec,
            gateway,
            reader: agent.reader(),
            input,
            log,
            attempt,
            timeout: settings.timeout,
        }
    }
}

fn failure(error: anyhow::Error) -> Stop {
    (Status::Error, Some(Problem::of(&error)))
}
