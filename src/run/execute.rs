//! Running a command, an agent or a check in a prepared guest, and telling how it ended.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytesize::ByteSize;
use futures::{FutureExt, StreamExt};
use yolo_protocol::message::{Exec, Exit};

use super::input::Source;
use super::record::Status;
use super::site::Site;
use super::transcript::{Conclusion, Transcript};
use super::wording;
use crate::agent::Reader;
use crate::config::units::show_size;
use crate::error::Problem;
use crate::event::Reporter;
use crate::gateway::{Fault, Gateway, Model, Traffic};
use crate::host::require_space;
use crate::vm::{Guest, Size, Stdio};

/// The command is stopped while the host still has room to save its work.
const SPACE_TO_CONTINUE: ByteSize = ByteSize::mib(256);
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

pub struct Program<'a> {
    /// What messages call it.
    pub title: &'a str,
    pub exec: Exec,
    pub gateway: &'a Gateway<'a>,
    /// For an agent that reports in JSON.
    pub reader: Option<Reader>,
    pub input: Source<'a>,
    pub log: PathBuf,
    /// The attempt whose record follows the traffic as it happens.
    pub attempt: Option<usize>,
    pub timeout: Duration,
}

/// Why a program is ended early.
pub type Stop = (Status, Option<Problem>);

#[derive(Default)]
pub struct Ending {
    pub status: Status,
    pub exit_code: Option<u8>,
    pub answer: Option<String>,
    pub proposed_message: Option<String>,
    pub problem: Option<Problem>,
    /// Why the guest can no longer be asked for its work.
    pub lost: Option<anyhow::Error>,
}

pub async fn execute(
    site: &Site<'_>,
    guest: &mut Guest,
    program: Program<'_>,
    reporter: &Reporter,
    halt: impl Future<Output = Stop>,
) -> Ending {
    let Program { title, exec, gateway, reader, input, log, attempt, timeout } = program;
    let execute = async || -> Result<Ending> {
        let transcript = Transcript::open(&log, reader, reporter)?;
        let watch = Watch { site, gateway, transcript: &transcript, attempt, recorded: Cell::default() };
        let stopped = Cell::new(None);
        let stop = async {
            stopped.set(Some(tokio::select! { stop = halt => stop, stop = watch.trouble(timeout) => stop }));
            reporter.waiting("stopping");
        };
        let forwards = gateway.network.loopback_besides(exec.forwards.clone()).boxed_local();
        let serve = |connection| gateway.serve(connection).boxed_local();
        let exit =
            guest.exec(exec, Stdio { input, output: &transcript, gateway: &serve, forwards }, stop).await;

        // A program can end before yolo has stopped it.
        let stop = stopped.take().or(watch.look().err());
        let conclusion = transcript.conclude();
        let (status, mut problem) = stop.unwrap_or_else(|| match &exit {
            Ok(exit) => judge(title, site.ground.settings.size, exit, reader.map(|_| &conclusion)),
            Err(_) => (Status::Error, None),
        });
        if status == Status::TimedOut && exit.as_ref().is_ok_and(|exit| exit.start_failed) {
            let message = format!("timed out while `start` was still running, so {title} did not run");
            problem = Some(Problem::failure(message, "to leave a server running, end its command with &"));
        }
        let (answer, proposed_message) = conclusion.said.as_deref().map(wording::split_answer).unzip();
        Ok(Ending {
            status,
            exit_code: exit.as_ref().ok().filter(|exit| !exit.start_failed).map(|exit| exit.code),
            answer: answer.filter(|answer| !answer.is_empty()),
            proposed_message: proposed_message.flatten(),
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

/// Looks after a running program.
struct Watch<'a> {
    site: &'a Site<'a>,
    gateway: &'a Gateway<'a>,
    transcript: &'a Transcript<'a>,
    attempt: Option<usize>,
    recorded: Cell<Traffic>,
}

impl Watch<'_> {
    async fn trouble(&self, timeout: Duration) -> Stop {
        let mut left = timeout;
        while !left.is_zero() {
            let space = require_space(self.site.folder.work(), SPACE_TO_CONTINUE, "XDG_STATE_HOME");
            if let Err(stop) =
                self.look().and(space.map_err(|error| (Status::Error, Some(Problem::of(&error)))))
            {
                return stop;
            }
            let since = Instant::now();
            tokio::time::sleep(WATCH_INTERVAL.min(left)).await;
            if !self.gateway.model.as_ref().is_some_and(Model::is_paused) {
                left = left.saturating_sub(since.elapsed());
            }
        }
        let [allowed, doubled] = [timeout, timeout.saturating_mul(2)]
            .map(|time| humantime::format_duration(time).to_string().replace(' ', ""));
        let late = Problem::failure(
            format!("timed out after {allowed}"),
            format!("allow more with --timeout {doubled}"),
        );
        (Status::TimedOut, Some(late))
    }

    /// Brings the record up to date, and says whether the program may go on.
    fn look(&self) -> Result<(), Stop> {
        let traffic = self.gateway.traffic.borrow().clone();
        if let Some(index) = self.attempt.filter(|_| self.recorded.replace(traffic.clone()) != traffic) {
            // The record is written again, and checked, when the work is saved.
            let _ = self.site.update(index, |attempt| attempt.traffic.add(&traffic));
        }
        match self.gateway.model.as_ref().and_then(Model::fault) {
            Some(Fault::Budget(problem)) => Err((Status::OverBudget, Some(problem))),
            Some(Fault::Provider(problem)) => Err((Status::Error, Some(problem))),
            None => self.transcript.check().map_err(|problem| (Status::Error, Some(problem))),
        }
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
        (false, None, _) if exit.start_failed => {
            let message = format!("`start` exited with status {}, so {title} did not run", exit.code);
            (
                Status::Failed,
                Some(Problem::failure(message, "its output is above; mend `start` in the settings")),
            )
        }
        (false, None, Some(why)) => (Status::Failed, Some(Problem::bare(format!("{title} failed: {why}")))),
        (false, None, None) => {
            (Status::Failed, Some(Problem::bare(format!("{title} exited with status {}", exit.code))))
        }
    }
}
