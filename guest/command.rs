//! Running the command, and leaving no process behind it.

use std::ffi::CString;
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
use yolo_protocol::layout::{UID, WORKSPACE};
use yolo_protocol::link::{Opener, Purpose};
use yolo_protocol::message::{Exec, Exit, Request};

use crate::net::Network;
use crate::workspace::{FILES, create_for_user};
use crate::{Control, conversation, pressure, system};

/// The time between SIGTERM and SIGKILL when the host stops the command.
const STOP_GRACE: Duration = Duration::from_secs(3);
/// A process stuck in the kernel must not hold up the result.
const KILL_PATIENCE: Duration = Duration::from_secs(10);
const KILLED: u8 = 128 + libc::SIGKILL as u8;

pub async fn run(exec: &Exec, link: &Opener, control: &mut Control) -> Result<Exit> {
    system::mount_root()?;
    // The folder where yolo was called may be one that the base lacks.
    create_for_user(FILES.as_ref(), exec.folder.as_ref())?;
    exec.conversation.as_deref().map(conversation::restore).transpose()?;
    exec.files.iter().try_for_each(system::add)?;
    let network = Network::start(link).await?;
    for &address in &exec.forwards {
        network.forward(address).await;
    }

    let mut out_of_disk = false;
    let code = match spawn(exec, link).await? {
        Ok(main) => tokio::select! {
            code = supervise(main, control, &network) => code?,
            () = watch_disk(&mut out_of_disk) => unreachable!("the watch has no end"),
        },
        Err(code) => code,
    };
    out_of_disk |= pressure::disk_is_full();

    signal_all(Signal::KILL);
    let _ = timeout(KILL_PATIENCE, reap(None)).await;
    Ok(Exit { code, out_of_disk, out_of_memory: pressure::memory_ran_out() })
}

/// Gives the new process, or the status with which a shell would have failed to start it.
async fn spawn(exec: &Exec, link: &Opener) -> Result<Result<Pid, u8>> {
    let stdin = input_pipe(link).await?;
    let stdout = output_pipe(link, Purpose::Stdout).await?;
    let separate = output_pipe(link, Purpose::Stderr).await?;
    let mut stderr = if exec.merge_output { stdout.try_clone()? } else { separate };

    let (program, arguments) = exec.argv.split_first().context("the command is empty")?;
    let folder = CString::new(Path::new(WORKSPACE).join(&exec.folder).into_os_string().into_vec())?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(exec.env.iter().cloned());
    command.stdin(stdin).stdout(stdout).stderr(stderr.try_clone()?);
    // SAFETY: `enter` makes only system calls, as the time between fork and exec demands.
    unsafe { command.pre_exec(move || system::enter(&folder)) };

    Ok(match command.spawn() {
        Ok(child) => Ok(Pid::from_child(&child)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            writeln!(stderr, "{}: command not found in the VM", program.display())?;
            Err(127)
        }
        Err(error) => {
            writeln!(stderr, "{}: {error}", program.display())?;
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

/// Waits for the command's exit status.
async fn supervise(main: Pid, control: &mut Control, network: &Network) -> Result<u8> {
    loop {
        let request = tokio::select! {
            code = reap(Some(main)) => return code,
            request = control.receive() => request?,
        };
        let Request::Forward(address) = request else { break };
        network.forward(address).await;
    }
    signal_all(Signal::TERM);
    timeout(STOP_GRACE, reap(Some(main))).await.unwrap_or(Ok(KILLED))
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
