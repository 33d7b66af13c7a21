//! Whom to kill, and when. A moment is tied to the run's progress, so it holds on a machine of any speed.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use super::work::{Progress, STEPS};
use crate::support::{Running, Sandbox};

/// Only a hang reaches it.
const DEADLINE: Duration = Duration::from_secs(20 * 60);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Victim {
    Yolo,
    Vmm,
    Share,
}

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Start,
    Boot,
    Work,
    /// The guest builds and sends its pack.
    Save,
    /// The host checks the pack.
    Check,
    /// The host writes the objects, the branch and the record, and tidies up.
    Import,
}

pub struct Watched<'a> {
    pub sandbox: &'a Sandbox,
    pub running: &'a Running,
}

impl Watched<'_> {
    /// Kills at a random moment of `phase`, once the guest has reported `step`. Returns the phase that it
    /// hit, or `None` if the victim had ended.
    pub fn kill(&self, victim: Victim, phase: Phase, step: usize, rng: &mut Rng) -> Option<Phase> {
        let longest_wait_ms = match phase {
            Phase::Start => 150,
            Phase::Boot => 5000,
            Phase::Work => 200,
            Phase::Save => 1500,
            Phase::Check | Phase::Import => 60,
        };
        let mut reached = Phase::Start;
        let mut advance = || {
            reached = self.phase_after(reached);
            reached
        };
        self.wait_until(|| advance() >= phase && self.steps() >= step);
        let end = Instant::now() + Duration::from_micros(rng.u64(..longest_wait_ms * 1000));
        self.wait_until(|| advance() > phase || Instant::now() >= end);
        let process = self.find(victim).filter(|_| !self.running.has_ended())?;
        kill_process(process, Signal::KILL).ok().map(|()| reached)
    }

    /// It looks far more often than `eventually`, because some phases last only milliseconds.
    fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        let started = Instant::now();
        while !condition() && !self.running.has_ended() {
            assert!(started.elapsed() < DEADLINE, "it hangs:\n{}", self.running.said());
            sleep(Duration::from_millis(2));
        }
    }

    fn steps(&self) -> usize {
        Progress::of(&self.running.said()).steps()
    }

    fn phase_after(&self, reached: Phase) -> Phase {
        let work = fs::read_dir(self.sandbox.home.join(".local/state/yolo/work")).into_iter().flatten();
        let incoming = work.flatten().next().map(|run| run.path().join("1/incoming"));
        let has = |path: &str| incoming.as_ref().is_some_and(|incoming| incoming.join(path).exists());
        match reached {
            Phase::Start if self.find(Victim::Vmm).is_some() => Phase::Boot,
            // A recovery has no steps, and goes from its boot to saving.
            Phase::Boot | Phase::Work if self.steps() == STEPS || has("") => Phase::Save,
            Phase::Boot if self.steps() > 0 => Phase::Work,
            Phase::Save if has("quarantine.git") => Phase::Check,
            Phase::Check if has("quarantine.git/outgoing") => Phase::Import,
            _ => reached,
        }
    }

    /// Looks only among yolo and its own children.
    fn find(&self, victim: Victim) -> Option<Pid> {
        let yolo = self.running.id();
        let marks: &[&str] = match victim {
            Victim::Yolo => return Pid::from_raw(yolo as i32),
            Victim::Vmm => &["-kernel", "--api-socket"],
            Victim::Share => &["internal-share"],
        };
        let children = fs::read_to_string(format!("/proc/{yolo}/task/{yolo}/children")).ok()?;
        let is_victim = |child: &&str| {
            let line = fs::read_to_string(PathBuf::from("/proc").join(child).join("cmdline"));
            line.is_ok_and(|line| line.split('\0').any(|argument| marks.contains(&argument)))
        };
        Pid::from_raw(children.split_whitespace().find(is_victim)?.parse().ok()?)
    }
}
