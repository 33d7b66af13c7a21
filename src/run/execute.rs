//! Running a command, an agent or a check in a prepared guest, and telling how it ended.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::future::pending;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use yolo_protocol::layout::{HOME, USER};
use yolo_protocol::message::{Exec, Exit};

use super::input::Source;
use super::record::Status;
use super::site::Site;
use super::transcript::{Conclusion, Transcript};
use super::wording;
use crate::agent::{Usage, Worker};
use crate::config::Settings;
use crate::config::units::show_size;
use crate::error::Problem;
use crate::event::Reporter;
use crate::gateway::Gateway;
use crate::host::require_space;
use crate::vm::{Guest, Size, Stdio};

/// The command is stopped while the host still has room to save its work.
const SPACE_TO_CONTINUE: ByteSize = ByteSize::mib(256);
const SPACE_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Program<'a> {
    /// What messages call it.
    pub title: &'a str,
    pub exec: Exec,
    /// Only an agent can reach a model.
    pub worker: Option<&'a Worker>,
    pub input: Source<'a>,
    pub log: PathBuf,
}

/// Why a program is ended early.
pub type Stop = (Status, Option<Problem>);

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

/// `own` variables outrank the user's.
pub fn exec(settings: &Settings, argv: Vec<OsString>, folder: &Path, own: Vec<(&str, String)>) -> Exec {
    let path = format!("{HOME}/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    let basics =
        [("PATH", path.as_str()), ("HOME", HOME), ("USER", USER), ("LOGNAME", USER), ("SHELL", "/bin/bash")];
    let basics = basics.into_iter().chain([("LANG", "C.UTF-8"), ("TERM", "dumb")]);
    let mut env = basics.map(|(name, value)| (name.to_owned(), value.to_owned())).collect::<BTreeMap<_, _>>();
    env.extend(settings.env.clone());
    env.extend(own.into_iter().map(|(name, value)| (name.into(), value)));
    Exec {
        argv,
        env: env.into_iter().collect(),
        folder: folder.into(),
        merge_output: true,
        conversation: None,
    }
}

pub async fn execute(
    site: &Site<'_>,
    guest: &mut Guest,
    program: Program<'_>,
    reporter: &Reporter,
    halt: impl Future<Output = Stop>,
) -> Ending {
    let Program { title, exec, worker, input, log } = program;
    let execute = async || -> Result<Ending> {
        let gateway = worker.map(|worker| Gateway::new(worker.credential.clone())).transpose()?;
        let transcript = Transcript::open(&log, worker.map(|worker| worker.choice.agent), reporter)?;
        let stopped = Cell::new(None);
        let stop = async {
            stopped.set(Some(
                tokio::select! { stop = halt => stop, stop = trouble(site, gateway.as_deref()) => stop },
            ));
            reporter.waiting("stopping");
        };
        // Without a gateway, a connection is dropped.
        let serve = |connection| {
            gateway.iter().zip(Some(connection)).for_each(|(gateway, connection)| gateway.serve(connection))
        };
        let exit = guest.exec(exec, Stdio { input, output: &transcript, gateway: &serve }, stop).await;

        // An agent can give up before yolo has stopped it.
        let fault =
            gateway.and_then(|gateway| gateway.fault_so_far()).map(|fault| (Status::Error, Some(fault)));
        let conclusion = transcript.conclude();
        let (status, problem) = stopped.take().or(fault).unwrap_or_else(|| match &exit {
            Ok(exit) => judge(title, site.ground.settings.size, exit, worker.map(|_| &conclusion)),
            Err(_) => (Status::Error, None),
        });
        let (answer, proposed_message) = conclusion.said.as_deref().map(wording::split_answer).unzip();
        Ok(Ending {
            status,
            exit_code: exit.as_ref().ok().map(|exit| exit.code),
            answer: answer.filter(|answer| !answer.is_empty()),
            proposed_message: proposed_message.flatten(),
            usage: conclusion.usage,
            problem,
            lost: exit.err(),
        })
    };
    execute().await.unwrap_or_else(|error| Ending {
        status: Status::Error,
        problem: Some(Problem::of(&error)),
        ..Ending::default()
    })
}

async fn trouble(site: &Site<'_>, gateway: Option<&Gateway>) -> Stop {
    let fault = async {
        match gateway {
            Some(gateway) => gateway.fault().await,
            None => pending().await,
        }
    };
    let host_is_full = async {
        loop {
            match require_space(site.folder.work(), SPACE_TO_CONTINUE, "XDG_STATE_HOME") {
                Ok(()) => tokio::time::sleep(SPACE_POLL_INTERVAL).await,
                Err(error) => return Problem::of(&error),
            }
        }
    };
    let timeout = site.ground.settings.timeout;
    let [allowed, doubled] = [timeout, timeout.saturating_mul(2)]
        .map(|time| humantime::format_duration(time).to_string().replace(' ', ""));
    let late = Problem::failure(
        format!("timed out after {allowed}"),
        format!("allow more with --timeout {doubled}"),
    );
    tokio::select! {
        () = tokio::time::sleep(timeout) => (Status::TimedOut, Some(late)),
        problem = fault => (Status::Error, Some(problem)),
        problem = host_is_full => (Status::Error, Some(problem)),
    }
}

/// How a program that ended by itself fared. A shortage is named even when it got past it.
fn judge(title: &str, size: Size, exit: &Exit, of_agent: Option<&Conclusion>) -> Stop {
    let shortages = [
        (exit.out_of_memory, Status::OutOfMemory, "memory", size.memory),
        (exit.out_of_disk, Status::OutOfDisk, "disk", size.disk),
    ];
    let shortage = shortages.into_iter().find(|(ran_out, ..)| *ran_out).map(|(_, status, what, had)| {
        let hint = format!("raise it with --{what} {}", show_size(had * 2u64));
        (status, Problem::failure(format!("the VM ran out of {what} (it had {})", show_size(had)), hint))
    });
    let failure = of_agent.and_then(|conclusion| conclusion.failure.as_ref());
    let succeeded =
        exit.code == 0 && failure.is_none() && of_agent.is_none_or(|conclusion| conclusion.finished);
    match (succeeded, shortage, failure) {
        (true, shortage, _) => (Status::Done, shortage.map(|(_, problem)| problem)),
        (false, Some((status, problem)), _) => (status, Some(problem)),
        (false, None, Some(why)) => (Status::Failed, Some(Problem::bare(format!("{title} failed: {why}")))),
        (false, None, None) => {
            (Status::Failed, Some(Problem::bare(format!("{title} exited with status {}", exit.code))))
        }
    }
}
