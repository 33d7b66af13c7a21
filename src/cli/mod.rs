//! The command line. Only this module reads arguments, the environment and the terminal.

mod doctor;
mod image;
mod options;
mod recover;
mod run;
mod share;
mod summary;
mod task;
mod terminal;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use self::terminal::Watcher;
use crate::error::{Kind, Problem};
use crate::host::Host;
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
    Recover(recover::Recover),
    Doctor(doctor::Doctor),
    #[command(subcommand)]
    Image(image::Image),
    #[command(name = crate::vm::share::COMMAND, hide = true)]
    Share(share::Share),
}

pub fn main() -> ExitCode {
    let status = dispatch(Arguments::parse().command).unwrap_or_else(|error| {
        let problem = Problem::of(&error);
        terminal::problem(&problem);
        match problem.kind {
            Kind::Usage => status::USAGE,
            Kind::Failure => status::OWN_FAILURE,
            Kind::Interrupted => status::INTERRUPTED,
        }
    });
    status.into()
}

fn dispatch(command: Command) -> Result<u8> {
    match command {
        Command::Task(task) => block_on(task.run(host()?)),
        Command::Run(run) => block_on(run.run(host()?)),
        Command::Recover(recover) => block_on(recover.run(host()?)),
        Command::Doctor(doctor) => block_on(doctor.run(host()?)),
        Command::Image(image) => block_on(image.run(host()?)),
        Command::Share(share) => share.run(),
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

fn current_folder() -> Result<PathBuf> {
    env::current_dir()
        .context(Problem::usage("the current folder cannot be read", "cd to a folder that exists"))
}

/// Runs `work` with its progress on standard error, and with signals turned into requests to stop.
async fn watched<T>(host: Host, work: impl AsyncFnOnce(&Context) -> Result<T>) -> Result<T> {
    let interrupts = Interrupts::default();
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
    let (reporter, watcher) = Watcher::start();
    let result = work(&Context { host, reporter, interrupts }).await;
    watcher.finish();
    result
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
