//! Child processes that outlive neither their handle nor yolo.

use std::io;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

/// How much of a child's diagnostics is kept. A guest can make its VMM print without end.
const TAIL_BYTES: usize = 8 << 10;

/// A child in a session of its own, so that Ctrl-C reaches yolo alone and the work can still be saved.
/// Dropping it ends the child's whole group and waits for the child.
pub struct Tethered {
    child: Child,
    ender: Signal,
}

impl Tethered {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        Self::spawn_ended_by(Signal::KILL, command)
    }

    pub fn spawn_ended_by(ender: Signal, command: &mut Command) -> Result<Self> {
        Self::tether(ender, command);
        Self::start(ender, command)
    }

    /// The child runs `last_step` once it is tethered, so that step may take away the means to undo that.
    ///
    /// # Safety
    /// As for `pre_exec`: `last_step` may make only system calls.
    pub unsafe fn spawn_after(
        command: &mut Command,
        last_step: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::tether(Signal::KILL, command);
        // SAFETY: the caller vouches for it.
        Self::start(Signal::KILL, unsafe { command.pre_exec(last_step) })
    }

    fn tether(ender: Signal, command: &mut Command) {
        let parent = rustix::process::getpid();
        // SAFETY: the closure makes only system calls, as the time between fork and exec demands.
        unsafe {
            command.pre_exec(move || {
                rustix::process::setsid()?;
                rustix::process::set_parent_process_death_signal(Some(ender))?;
                let orphaned = rustix::process::getppid() != Some(parent);
                if orphaned { Err(rustix::io::Errno::SRCH.into()) } else { Ok(()) }
            });
        }
    }

    /// The kernel ties a child to the thread that starts it, so only the main thread may call this.
    fn start(ender: Signal, command: &mut Command) -> Result<Self> {
        let child = command.spawn().with_context(|| format!("cannot start {}", name(command)))?;
        Ok(Self { child, ender })
    }
}

impl Deref for Tethered {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.child
    }
}

impl DerefMut for Tethered {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.child
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        // There is an id only until the child is reaped, so it cannot be another process's.
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = rustix::process::kill_process_group(pid, self.ender);
            let exited = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), exited));
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{program} failed: {complaint}")]
pub struct Failed {
    program: String,
    pub code: Option<i32>,
    pub complaint: String,
    pub output: Vec<u8>,
}

/// Running a command to its end. Any status but 0 is a [`Failed`].
pub trait Run {
    /// Returns the standard output.
    async fn feed(&mut self, input: &[u8]) -> Result<Vec<u8>>;

    /// Leaves the standard input and output as they were set.
    async fn finish(&mut self) -> Result<()>;

    /// As `text`, for a command that may ask for a passphrase: it keeps the user's terminal.
    async fn attended(&mut self) -> Result<String>;

    async fn bytes(&mut self) -> Result<Vec<u8>> {
        self.feed(b"").await
    }

    async fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes().await?).trim_end().to_owned())
    }

    /// For commands that say "no" with status 1.
    async fn answer(&mut self) -> Result<Option<String>> {
        match self.text().await {
            Err(error) if error.downcast_ref::<Failed>().is_some_and(|failed| failed.code == Some(1)) => {
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

impl Run for Command {
    async fn feed(&mut self, input: &[u8]) -> Result<Vec<u8>> {
        complete(self.stdin(Stdio::piped()).stdout(Stdio::piped()), input).await
    }

    async fn finish(&mut self) -> Result<()> {
        complete(self, b"").await.map(drop)
    }

    async fn attended(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).kill_on_drop(true).output().await;
        let output = output.with_context(|| format!("cannot start {}", name(self)))?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
        let (code, complaint) = (output.status.code(), text(&output.stderr));
        ensure!(
            output.status.success(),
            Failed { program: name(self), code, complaint, output: output.stdout }
        );
        Ok(text(&output.stdout))
    }
}

async fn complete(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let mut child = Tethered::spawn(command.stderr(Stdio::piped()))?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let mut output = Vec::new();
    // A child that stops reading has failed, and its own words say why.
    let write = async { stdin?.write_all(input).await.ok() };
    let read = async { Some(stdout?.read_to_end(&mut output).await) };
    let (_, read, complaint) = tokio::join!(write, read, tail(stderr.expect("it is piped")));
    read.transpose()?;
    let status = child.wait().await?;
    let complaint = if complaint.is_empty() { status.to_string() } else { complaint };
    ensure!(status.success(), Failed { program: name(command), code: status.code(), complaint, output });
    Ok(output)
}

/// Reads to the end and returns the last of it.
pub async fn tail(mut source: impl AsyncRead + Unpin) -> String {
    let mut kept = Vec::with_capacity(2 * TAIL_BYTES);
    while source.read_buf(&mut kept).await.is_ok_and(|count| count > 0) {
        kept.drain(..kept.len().saturating_sub(TAIL_BYTES));
    }
    String::from_utf8_lossy(&kept).trim().to_owned()
}

fn name(command: &Command) -> String {
    let program = Path::new(command.as_std().get_program());
    program.file_name().unwrap_or(program.as_os_str()).display().to_string()
}
