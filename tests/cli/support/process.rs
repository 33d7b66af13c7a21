//! Starting a process and watching it, always against a deadline.

use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

/// Long enough for an agent in a VM inside an emulated VM. Only a hang reaches it.
const DEADLINE: Duration = Duration::from_secs(20 * 60);

/// Whether the condition came true before the deadline.
#[must_use]
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > DEADLINE {
            return false;
        }
        thread::sleep(Duration::from_millis(20));
    }
    true
}

pub trait Start {
    /// With standard input left open, for [`Running::answer`].
    fn start_attended(&mut self) -> Running;

    fn start_with_input(&mut self, input: &[u8]) -> Running {
        let mut running = self.start_attended();
        let (mut stdin, input) = (running.child.stdin.take().unwrap(), input.to_vec());
        thread::spawn(move || stdin.write_all(&input));
        running
    }

    fn start(&mut self) -> Running {
        self.start_with_input(b"")
    }

    fn finish(&mut self) -> Finished {
        self.start().finish()
    }
}

impl Start for Command {
    fn start_attended(&mut self) -> Running {
        let command =
            self.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) =
            (Capture::of(child.stdout.take().unwrap()), Capture::of(child.stderr.take().unwrap()));
        Running { child, stdout, stderr }
    }
}

struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let shared = bytes.clone();
        let reader = thread::spawn(move || {
            let mut chunk = [0; 8192];
            while let Ok(count @ 1..) = pipe.read(&mut chunk) {
                shared.lock().unwrap().extend(&chunk[..count]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into()
    }
}

pub struct Running {
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its standard error so far.
    pub fn said(&self) -> String {
        self.stderr.text()
    }

    pub fn has_ended(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }

    /// Waits for a line of standard error that starts with `start`.
    #[track_caller]
    pub fn wait_for(self, start: &str) -> Self {
        let has_said = || self.stderr.text().lines().any(|line| line.trim_start().starts_with(start));
        let said = eventually(|| has_said() || self.stderr.reader.is_finished()) && has_said();
        assert!(said, "it never said {start:?}:\n{}", self.stderr.text());
        self
    }

    /// Types a line once a question has been asked on the terminal.
    #[track_caller]
    pub fn answer(mut self, line: &str) -> Self {
        let has_asked = || self.stdout.text().contains("[y/N]");
        let asked = eventually(|| has_asked() || self.stdout.reader.is_finished()) && has_asked();
        assert!(asked, "it never asked:\n{}", self.stdout.text());
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
        self
    }

    /// To the whole group, as a terminal does.
    pub fn signal(self, signal: Signal) -> Self {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let ended = eventually(|| self.has_ended());
        assert!(ended, "it never ended:\n{}", self.stderr.text());
        let status = self.child.wait().unwrap();
        let status = status.code().or(status.signal().map(|signal| -signal)).unwrap();
        let is_utf8 = [&self.stdout, &self.stderr]
            .iter()
            .all(|each| str::from_utf8(&each.bytes.lock().unwrap()).is_ok());
        Finished { status, stdout: self.stdout.text(), stderr: self.stderr.text(), is_utf8 }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Finished {
    /// Negative for a fatal signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    /// Whether both were, before they became strings.
    pub is_utf8: bool,
}

impl Finished {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "\n{}{}", self.stderr, self.stdout);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "it did not say {text:?}:\n{}", self.stderr);
        self
    }

    /// The one line of standard output.
    #[track_caller]
    pub fn branch(&self) -> &str {
        let lines = self.stdout.lines().collect::<Vec<_>>();
        assert_eq!(lines.len(), 1, "{lines:?}\n{}", self.stderr);
        lines[0]
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "it did not print {text:?}:\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// The only attempt in the output of `--json`.
    #[track_caller]
    pub fn attempt(&self) -> serde_json::Value {
        self.json()["attempts"][0].take()
    }
}
