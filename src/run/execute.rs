//! Running the command or the agent in a prepared guest, and telling how it ended.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::future::pending;
use std::io::Cursor;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use tokio::io::AsyncRead;
use yolo_protocol::layout::{HOME, USER};
use yolo_protocol::message::{Exec, Exit};

use super::record::Status;
use super::store::RunFolder;
use super::transcript::{Conclusion, Transcript};
use super::{Context, Job, Plan, wording};
use crate::agent::Usage;
use crate::config::units::show_size;
use crate::error::Problem;
use crate::gateway::Gateway;
use crate::host::require_space;
use crate::vm::{Guest, Stdio};

/// The command is stopped while the host still has room to save its work.
const SPACE_TO_CONTINUE: ByteSize = ByteSize::mib(256);
const SPACE_POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Ending {
    pub status: Status,
    pub exit_code: Option<u8>,
    pub answer: Option<String>,
    pub proposed_message: Option<String>,
    pub usage: Option<Usage>,
    pub problem: Option<Problem>,
    /// Why the guest can no longer be asked for its work.
    pub lost: Option<anyhow::Error>,
}

pub async fn execute(
    context: &Context,
    plan: &Plan,
    folder: &RunFolder,
    guest: &mut Guest,
    subjects: &[String],
    input: Box<dyn AsyncRead + Unpin>,
) -> Ending {
    let execute = async || -> Result<Ending> {
        let agent = plan.job.agent().map(|choice| choice.agent);
        let (gateway, input) = match &plan.job {
            Job::Command(_) => (None, input),
            Job::Task { prompt, credential, .. } => {
                (Some(Gateway::new(credential.clone())?), Box::new(Cursor::new(prompt.clone())) as _)
            }
        };
        let transcript = Transcript::create(&folder.log(), agent, &context.reporter)?;
        match agent {
            Some(agent) => context.reporter.waiting(format!("{} is working", agent.title())),
            None => context.reporter.done_waiting(),
        }

        let stopped = Cell::new(None);
        let stop = async {
            stopped.set(Some(reason_to_stop(context, plan, folder, gateway.as_deref()).await));
            context.reporter.waiting("stopping");
        };
        // Without a gateway, a connection is dropped.
        let serve = |connection| {
            gateway.iter().zip(Some(connection)).for_each(|(gateway, connection)| gateway.serve(connection))
        };
        let exit = guest
            .exec(command(plan, subjects), Stdio { input, output: &transcript, gateway: &serve }, stop)
            .await;
        // An agent can give up before yolo has stopped it.
        let stopped = stopped
            .take()
            .or(gateway.and_then(|gateway| gateway.fault_so_far()).map(|fault| (Status::Error, fault)));
        Ok(ending(plan, exit, stopped, transcript.conclude()))
    };
    execute().await.unwrap_or_else(|error| Ending {
        status: Status::Error,
        problem: Some(Problem::of(&error)),
        ..Ending::default()
    })
}

fn command(plan: &Plan, subjects: &[String]) -> Exec {
    let path = format!("{HOME}/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    let basics =
        [("PATH", path.as_str()), ("HOME", HOME), ("USER", USER), ("LOGNAME", USER), ("SHELL", "/bin/bash")];
    let basics = basics.into_iter().chain([("LANG", "C.UTF-8"), ("TERM", "dumb"), ("YOLO_ATTEMPT", "1")]);
    let mut env = basics.map(|(name, value)| (name.to_owned(), value.to_owned())).collect::<BTreeMap<_, _>>();
    env.extend(plan.settings.env.clone());
    let argv = match &plan.job {
        Job::Command(argv) => argv.clone(),
        Job::Task { agent: choice, .. } => {
            let launch = choice.agent.launch(choice.model.as_deref(), &wording::instructions(subjects));
            env.extend(launch.env.into_iter().map(|(name, value)| (name.into(), value)));
            launch.argv.into_iter().map(Into::into).collect()
        }
    };
    let merge_output = plan.job.agent().is_none();
    Exec { argv, env: env.into_iter().collect(), folder: plan.repo.subfolder.clone().into(), merge_output }
}

async fn reason_to_stop(
    context: &Context,
    plan: &Plan,
    folder: &RunFolder,
    gateway: Option<&Gateway>,
) -> (Status, Problem) {
    let fault = async {
        match gateway {
            Some(gateway) => gateway.fault().await,
            None => pending().await,
        }
    };
    let host_is_full = async {
        loop {
            match require_space(folder.path(), SPACE_TO_CONTINUE, "XDG_STATE_HOME") {
                Ok(()) => tokio::time::sleep(SPACE_POLL_INTERVAL).await,
                Err(error) => return Problem::of(&error),
            }
        }
    };
    let timeout = plan.settings.timeout;
    tokio::select! {
        () = context.interrupts.reach(1) => (Status::Interrupted, Problem::interrupted()),
        () = tokio::time::sleep(timeout) => {
            let [allowed, doubled] = [timeout, timeout.saturating_mul(2)].map(|time| humantime::format_duration(time).to_string().replace(' ', ""));
            (Status::TimedOut, Problem::failure(format!("timed out after {allowed}"), format!("allow more with --timeout {doubled}")))
        }
        problem = fault => (Status::Error, problem),
        problem = host_is_full => (Status::Error, problem),
    }
}

fn ending(
    plan: &Plan,
    exit: Result<Exit>,
    stopped: Option<(Status, Problem)>,
    conclusion: Conclusion,
) -> Ending {
    let (status, problem) = match (stopped, &exit) {
        (Some((status, problem)), _) => (status, Some(problem)),
        (None, Ok(exit)) => verdict(plan, exit, &conclusion),
        (None, Err(_)) => (Status::Error, None),
    };
    let (answer, proposed_message) = conclusion.said.as_deref().map(wording::split_answer).unzip();
    Ending {
        status,
        exit_code: exit.as_ref().ok().map(|exit| exit.code),
        answer: answer.filter(|answer| !answer.is_empty()),
        proposed_message: proposed_message.flatten(),
        usage: conclusion.usage,
        problem,
        lost: exit.err(),
    }
}

/// How a command that ended by itself fared. A shortage is named even when the command got past it.
fn verdict(plan: &Plan, exit: &Exit, conclusion: &Conclusion) -> (Status, Option<Problem>) {
    let size = plan.settings.size;
    let shortages = [
        (exit.out_of_memory, Status::OutOfMemory, "memory", size.memory),
        (exit.out_of_disk, Status::OutOfDisk, "disk", size.disk),
    ];
    let shortage = shortages.into_iter().find(|(ran_out, ..)| *ran_out).map(|(_, status, what, had)| {
        let hint = format!("raise it with --{what} {}", show_size(had * 2u64));
        (status, Problem::failure(format!("the VM ran out of {what} (it had {})", show_size(had)), hint))
    });
    let agent = plan.job.agent().map(|choice| choice.agent);
    let succeeded =
        exit.code == 0 && agent.is_none_or(|_| conclusion.finished && conclusion.failure.is_none());
    match (succeeded, shortage) {
        (true, shortage) => (Status::Done, shortage.map(|(_, problem)| problem)),
        (false, Some((status, problem))) => (status, Some(problem)),
        (false, None) => {
            let who = agent.map_or("the command", |agent| agent.title());
            let message = match &conclusion.failure {
                Some(why) => format!("{who} failed: {why}"),
                None => format!("{who} exited with status {}", exit.code),
            };
            (Status::Failed, Some(Problem { kind: crate::error::Kind::Failure, message, hint: None }))
        }
    }
}
