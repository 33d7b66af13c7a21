//! Running the command, and leaving no process behind it.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{interval, timeout};
use yolo_protocol::layout::{START_LOG, UID, WORKSPACE};
use yolo_protocol::link::{Opener, Purpose};
use yolo_protocol::message::{Exec, Exit, Request};

use crate::net::Network;
use crate::workspace::{FILES, create_for_user};
use crate::{Control, conversation, pressure, system};

/// The time between SIGTERM and SIGKILL when the host stops the command.
const STOP_GRACE: Duration = Duration::from_secs(3);
/// A process stuck in the kernel must not hold up the result.
const KILL_PATIENCE: Duration = Duration::from_secs(10);
const SLOW_START: Duration = Duration::from_secs(60);
const KILLED: u8 = 128 + libc::SIGKILL as u8;

pub async fn run(exec: &Exec, link: &Opener, control: &mut Control) -> Result<Exit> {
    system::mount_root()?;
    // The folder where yolo was called may be one that the base lacks.
    create_for_user(FILES.as_ref(), exec.folder.as_ref())?;
    exec.conversation.as_deref().map(conversation::restore).transpose()?;
    system::within(system::ROOT, || exec.files.iter().try_for_each(system::add))?;
    let network = Network::start(link).await?;
    for &address in &exec.forwards {
        network.forward(address).await;
    }

    let mut out_of_disk = false;
    let (code, start_failed) = tokio::select! {
        ending = start_and_run(exec, link, control, &network) => ending?,
        () = watch_disk(&mut out_of_disk) => unreachable!("the watch has no end"),
    };
    out_of_disk |= pressure::disk_is_full();

    signal_all(Signal::KILL);
    let _ = timeout(KILL_PATIENCE, reap(None)).await;
    Ok(Exit { code, start_failed, out_of_disk, out_of_memory: pressure::memory_ran_out() })
}

/// Returns the exit status, and whether it is that of the start command.
async fn start_and_run(
    exec: &Exec,
    link: &Opener,
    control: &mut Control,
    network: &Network,
) -> Result<(u8, bool)> {
    let stdin = input_pipe(link).await?;
    let stdout = output_pipe(link, Purpose::Stdout).await?;
    let separate = output_pipe(link, Purpose::Stderr).await?;
    let stderr = if exec.merge_output { stdout.try_clone()? } else { separate };

    if let Some(start) = &exec.start {
        // A file, because the servers that it leaves running would write into the command's output.
        let log = system::within(system::ROOT, || Ok(File::create(START_LOG)?))?;
        fchown(&log, Some(UID), Some(UID))?;
        let streams = (File::open("/dev/null")?.into(), log.try_clone()?.into(), log.into());
        let started = match spawn(start, "".as_ref(), exec, streams)? {
            Ok(process) => tokio::select! {
                ending = supervise(process, control, network) => ending?,
                () = lose_patience(&stderr, exec.start_is_optional) => Ending::Exited(0),
            },
            Err(code) => Ending::Exited(code),
        };
        if let Ending::Exited(code @ 1..) | Ending::Stopped(code) = started {
            let mut log = tokio::fs::File::open(format!("{}{START_LOG}", system::ROOT)).await?;
            let mut shown = tokio::fs::File::from_std(OwnedFd::from(stderr.try_clone()?).into());
            tokio::io::copy(&mut log, &mut shown).await?;
            if !exec.start_is_optional || matches!(started, Ending::Stopped(_)) {
                return Ok((code, true));
            }
            shown
                .write_all(
                    format!("postStartCommand exited with status {code}; going on without it\n").as_bytes(),
                )
                .await?;
            shown.flush().await?;
        }
    }
    let code =
        match spawn(&exec.argv, exec.folder.as_ref(), exec, (stdin.into(), stdout.into(), stderr.into()))? {
            Ok(process) => {
                let (Ending::Exited(code) | Ending::Stopped(code)) =
                    supervise(process, control, network).await?;
                code
            }
            Err(code) => code,
        };
    Ok((code, false))
}

/// Editors leave a dev container's start command running, so that one is waited for only so long.
async fn lose_patience(mut stderr: &io::PipeWriter, is_optional: bool) {
    tokio::time::sleep(SLOW_START).await;
    if !is_optional {
        let _ =
            writeln!(stderr, "`start` is still running; to leave a server running, end its command with &");
        std::future::pending().await
    }
}

/// Gives the new process, or the status with which a shell would have failed to start it.
fn spawn(
    argv: &[OsString],
    folder: &Path,
    exec: &Exec,
    (stdin, stdout, stderr): (OwnedFd, OwnedFd, OwnedFd),
) -> Result<Result<Pid, u8>> {
    let (program, arguments) = argv.split_first().context("the command is empty")?;
    let folder = CString::new(Path::new(WORKSPACE).join(folder).into_os_string().into_vec())?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(exec.env.iter().cloned());
    command.stdin(stdin).stdout(stdout).stderr(stderr.try_clone()?);
    // SAFETY: `enter` makes only system calls, as the time between fork and exec demands.
    unsafe { command.pre_exec(move || system::enter(&folder)) };

    Ok(match command.spawn() {
        Ok(child) => Ok(Pid::from_child(&child)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            writeln!(File::from(stderr), "{}: command not found in the VM", program.display())?;
            Err(127)
        }
        Err(error) => {
            writeln!(File::from(stderr), "{}: {error}", program.display())?;
            Err(126)
        }
    })
}

/// The user owns the pipes, or opening `/dev/stdout` would fail.
fn user_pipe() -> io::Result<(io::PipeReader, io::PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    fchown(&reader, Some(UID), Some(UID))?;
    Ok((reader, writer))
}

async fn input_pipe(link: &Opener) -> Result<io::PipeReader> {
    let (reader, writer) = user_pipe()?;
    let mut writer = pipe::Sender::from_owned_fd(OwnedFd::from(writer))?;
    let mut stream = link.open(Purpose::Stdin).await?;
    tokio::spawn(async move { tokio::io::copy(&mut stream, &mut writer).await });
    Ok(reader)
}

async fn output_pipe(link: &Opener, purpose: Purpose) -> Result<io::PipeWriter> {
    let (reader, writer) = user_pipe()?;
    let mut reader =
        BufReader::with_capacity(64 << 10, pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?);
    let mut stream = link.open(purpose).await?;
    tokio::spawn(async move {
        tokio::io::copy_buf(&mut reader, &mut stream).await?;
        stream.shutdown().await
    });
    Ok(writer)
}

async fn watch_disk(was_full: &mut bool) {
    let mut ticks = interval(pressure::DISK_POLL_INTERVAL);
    loop {
        ticks.tick().await;
        *was_full |= pressure::disk_is_full();
    }
}

enum Ending {
    Exited(u8),
    /// At the host's request.
    Stopped(u8),
}

async fn supervise(main: Pid, control: &mut Control, network: &Network) -> Result<Ending> {
    loop {
        let request = tokio::select! {
            code = reap(Some(main)) => return code.map(Ending::Exited),
            request = control.receive() => request?,
        };
        match request {
            Request::Forward(address) => network.forward(address).await,
            Request::Clock(time) => crate::clock::catch_up(time)?,
            _ => break,
        }
    }
    signal_all(Signal::TERM);
    timeout(STOP_GRACE, reap(Some(main))).await.unwrap_or(Ok(KILLED)).map(Ending::Stopped)
}

/// Reaps children, orphans included, until `main` has exited or none is left.
async fn reap(main: Option<Pid>) -> Result<u8> {
    let mut exits = signal(SignalKind::child())?;
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if Some(pid) == main => {
                let signalled = status.terminating_signal().map(|signal| 128 + signal);
                return Ok(status.exit_status().or(signalled).map_or(KILLED, |code| code as u8));
            }
            Ok(Some(_)) => {}
            Ok(None) => drop(exits.recv().await),
            Err(Errno::CHILD) => return Ok(KILLED),
            Err(error) => return Err(error.into()),
        }
    }
}

/// `kill(-1)`: every process but this one.
fn signal_all(signal: Signal) {
    let _ = kill_process_group(Pid::INIT, signal);
}
