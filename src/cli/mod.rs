//! The command line. Only this module reads arguments, the environment and the terminal.

mod allow;
mod apply;
mod compare;
mod diff;
mod doctor;
mod follow_up;
mod image;
mod init;
mod launch;
mod log;
mod ls;
mod options;
mod output;
mod pr;
mod prompt;
mod recover;
mod run;
mod share;
mod show;
mod summary;
mod target;
mod task;
mod terminal;
mod tidy;
mod trust;
mod view;
mod watch;

use std::env;
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::{Context as _, Result};
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use self::watch::Watcher;
use crate::error::{Kind, Problem};
use crate::host::Host;
use crate::repo::Repo;
use crate::run::{Context, Interrupts};

mod status {
    pub const FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const TIMED_OUT: u8 = 124;
    pub const OWN_FAILURE: u8 = 125;
    pub const INTERRUPTED: u8 = 130;
}

/// Run a coding agent in a throwaway VM, and get a git branch back
#[derive(Parser)]
#[command(version, after_help = "Start with: yolo task \"fix the failing test\"")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Task(task::Task),
    Run(run::Run),
    Continue(follow_up::Continue),
    Ls(ls::Ls),
    Show(show::Show),
    Diff(diff::Diff),
    Log(log::Log),
    Compare(compare::Compare),
    Apply(apply::Apply),
    Pr(pr::Pr),
    Rm(tidy::Rm),
    Gc(tidy::Gc),
    Allow(allow::Allow),
    Recover(recover::Recover),
    Doctor(doctor::Doctor),
    Init(init::Init),
    Trust(trust::Trust),
    #[command(subcommand)]
    Image(image::Image),
    #[command(name = crate::vm::share::COMMAND, hide = true)]
    Share(share::Share),
}

pub fn main() -> ExitCode {
    dispatch(Arguments::parse().command).unwrap_or_else(|error| fail(&error)).into()
}

/// Tells the user, and returns the exit status.
fn fail(error: &anyhow::Error) -> u8 {
    let problem = Problem::of(error);
    terminal::problem(&problem);
    match problem.kind {
        Kind::Usage => status::USAGE,
        Kind::Refusal => status::FAILED,
        Kind::Failure => status::OWN_FAILURE,
        Kind::Interrupted => status::INTERRUPTED,
    }
}

fn dispatch(command: Command) -> Result<u8> {
    if let Command::Share(share) = command {
        return share.run();
    }
    let host = host()?;
    if !matches!(command, Command::Recover(_) | Command::Rm(_) | Command::Doctor(_)) {
        mention_unsaved_work(&host);
    }
    match command {
        Command::Task(command) => block_on(command.run(host)),
        Command::Run(command) => block_on(command.run(host)),
        Command::Continue(command) => block_on(command.run(host)),
        Command::Ls(command) => block_on(command.run(host)),
        Command::Show(command) => block_on(command.run(host)),
        Command::Diff(command) => block_on(command.run(host)),
        Command::Log(command) => block_on(command.run(host)),
        Command::Compare(command) => block_on(command.run(host)),
        Command::Apply(command) => block_on(command.run(host)),
        Command::Pr(command) => block_on(command.run(host)),
        Command::Rm(command) => block_on(command.run(host)),
        Command::Gc(command) => block_on(command.run(host)),
        Command::Allow(command) => block_on(command.run(host)),
        Command::Recover(command) => block_on(command.run(host)),
        Command::Doctor(command) => block_on(command.run(host)),
        Command::Init(command) => block_on(command.run(host)),
        Command::Trust(command) => block_on(command.run(host)),
        Command::Image(command) => block_on(command.run(host)),
        Command::Share(_) => unreachable!("it was run above"),
    }
}

fn mention_unsaved_work(host: &Host) {
    let ids = crate::run::recover::candidates(host, None);
    if let Some(first) = ids.first() {
        let message = match &ids[..] {
            [only] => format!("the run {only} ended before its work was in a branch"),
            _ => format!("the runs {} ended before their work was in a branch", crate::text::names(&ids)),
        };
        terminal::notice(&message, Some(&format!("yolo recover {first}")));
    }
}

/// On one thread, because a child process dies with the thread that started it.
fn block_on(command: impl Future<Output = Result<u8>>) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime.block_on(command);
    // A read of standard input may never return.
    runtime.shutdown_background();
    status
}

fn host() -> Result<Host> {
    let home = env::home_dir().filter(|home| home.is_absolute());
    let home =
        home.ok_or_else(|| Problem::failure("there is no home folder", "export HOME=<a folder of yours>"))?;
    Ok(Host::new(env::vars_os().collect(), home, env::current_exe()?))
}

async fn repo_here(host: &Host) -> Result<Repo> {
    let unreadable = Problem::usage("the current folder cannot be read", "cd to a folder that exists");
    Repo::discover(host, &env::current_dir().context(unreadable)?).await
}

/// Runs `work` with its progress on standard error.
async fn watched<T>(host: &Host, work: impl AsyncFnOnce(&Context) -> Result<T>) -> Result<T> {
    let (interrupts, (reporter, watcher)) = (interrupts()?, Watcher::start());
    let result = work(&Context { host: host.clone(), reporter, interrupts }).await;
    watcher.finish();
    result
}

/// From the first call on, no signal ends yolo: each is a request to stop.
fn interrupts() -> Result<Interrupts> {
    static ONLY: OnceLock<Interrupts> = OnceLock::new();
    if let Some(interrupts) = ONLY.get() {
        return Ok(interrupts.clone());
    }
    let interrupts = ONLY.get_or_init(Interrupts::default);
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        if is_ignored(kind) && kind == SignalKind::hangup() {
            continue;
        }
        let (mut signals, interrupts) = (signal(kind)?, interrupts.clone());
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                interrupts.raise();
            }
        });
    }
    Ok(interrupts.clone())
}

/// As SIGHUP is under `nohup`.
fn is_ignored(kind: SignalKind) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only writes the current one there.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(kind.as_raw_value(), std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
