//! Seeded work for a guest, and telling from a result how much of it is lost.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;

use fastrand::Rng;

use crate::support::Sandbox;

pub const STEPS: usize = 60;
const BASE_FILES: usize = 300;
const PAUSE_SECONDS: f64 = 0.15;
/// A step that took longer was held up by the host, during which the guest could not sync either.
const LONGEST_STEP_SECONDS: f64 = 0.25;

/// A file's path and content from some step on. Step 0 is the base.
#[derive(Clone)]
struct Version {
    step: usize,
    file: Option<(String, String)>,
}

pub struct Work {
    pub script: String,
    /// The life of each file, across renames.
    files: Vec<Vec<Version>>,
    commits: Vec<usize>,
}

impl Work {
    /// Commits the base in the sandbox, and plans the steps.
    pub fn plan(sandbox: &Sandbox, rng: &mut Rng) -> Self {
        let mut work = Self { script: String::new(), files: Vec::new(), commits: Vec::new() };
        for number in 0..BASE_FILES {
            let (path, content) =
                (format!("folder-{}/base-{number}", number % 10), format!("base {number}\n"));
            fs::create_dir_all(sandbox.repo.join(&path).parent().unwrap()).unwrap();
            fs::write(sandbox.repo.join(&path), &content).unwrap();
            work.files.push(vec![Version { step: 0, file: Some((path, content)) }]);
        }
        sandbox.sh("git init -q; echo swap >> .git/info/exclude; git add -A; git commit -qm Base");
        // Many objects are imported as a pack, and a few as loose files.
        for _ in 0..rng.choice([0, 100]).unwrap() {
            work.create(1, rng);
        }
        for step in 1..=STEPS {
            work.add_step(step, rng);
            writeln!(work.script, "read now _ < /proc/uptime; echo \"step {step} at $now\"").unwrap();
            if step < STEPS {
                writeln!(work.script, "sleep {PAUSE_SECONDS}").unwrap();
            }
        }
        work
    }

    fn create(&mut self, step: usize, rng: &mut Rng) {
        let number = self.files.len();
        let (path, content) = (format!("folder-{}/new-{number}", rng.u8(..10)), format!("new {number}\n"));
        writeln!(self.script, "printf '{content}' > {path}").unwrap();
        self.files.push(vec![Version { step: 0, file: None }, Version { step, file: Some((path, content)) }]);
    }

    fn add_step(&mut self, step: usize, rng: &mut Rng) {
        if step % 20 == 8 {
            writeln!(self.script, "git add -A; git commit -qm 'Step {step}'").unwrap();
            return self.commits.push(step);
        }
        // Half of the edits go to files that hold earlier work, which they must not endanger.
        let wants_touched = rng.bool();
        let fits = |life: &&mut Vec<Version>| {
            (life.len() > 1) == wants_touched && life.last().unwrap().file.is_some()
        };
        let Some(life) = rng.choice(self.files.iter_mut().filter(fits).collect::<Vec<_>>()) else {
            return self.create(step, rng);
        };
        let ((path, content), line) = (life.last().unwrap().file.clone().unwrap(), format!("step {step}\n"));
        let (command, file) = match rng.u8(..5) {
            0 => (format!("printf '{line}' >> {path}"), Some((path, content + &line))),
            1 => (format!("printf '{line}' > swap; mv swap {path}"), Some((path, line))),
            2 => {
                let moved = format!("folder-{}/moved-{step}", rng.u8(..10));
                (format!("mv {path} {moved}"), Some((moved, content)))
            }
            3 if !wants_touched => (format!("rm {path}"), None),
            _ => return self.create(step, rng),
        };
        writeln!(self.script, "{command}").unwrap();
        life.push(Version { step, file });
    }

    /// The first step whose work `revision` lacks. It panics at a file that no step explains.
    pub fn first_missing_step(&self, sandbox: &Sandbox, revision: &str) -> Option<usize> {
        let mut found = files_of(sandbox, revision);
        let subjects = sandbox.sh(&format!("git log --format=%s {revision}"));
        let is_lost = |step: &usize| !subjects.lines().any(|subject| subject == format!("Step {step}"));
        let mut missing = self.commits.iter().copied().filter(is_lost).collect::<Vec<_>>();
        for life in &self.files {
            let mut paths = life.iter().filter_map(|version| Some(&version.file.as_ref()?.0));
            let mut file = paths.find_map(|path| found.remove_entry(path));
            // A length that reached the disk before the appended bytes shows as zeros.
            if let Some((_, content)) = file.as_mut().filter(|_| life.len() > 1) {
                content.truncate(content.trim_end_matches('\0').len());
            }
            // A file whose name reached the disk before its content has lost every step.
            let is_empty = life.len() > 1 && file.as_ref().is_some_and(|(_, content)| content.is_empty());
            let kept = life.iter().position(|version| version.file == file).or(is_empty.then_some(0));
            let kept = kept.unwrap_or_else(|| panic!("no step made {file:?} of {:?}", life[0].file));
            missing.extend(life.get(kept + 1).map(|version| version.step));
        }
        assert_eq!(found, BTreeMap::new(), "no step made these");
        missing.into_iter().min()
    }
}

fn files_of(sandbox: &Sandbox, revision: &str) -> BTreeMap<String, String> {
    let folder = tempfile::tempdir_in(&sandbox.root).unwrap();
    let unpack =
        format!("git archive {revision} | tar -xC {0}; cd {0}; find * -type f", folder.path().display());
    let read = |path: &str| (path.into(), fs::read_to_string(folder.path().join(path)).unwrap());
    sandbox.sh(&unpack).lines().map(read).collect()
}

/// The guest's clock at each step that it has reported.
pub struct Progress(Vec<f64>);

impl Progress {
    pub fn of(output: &str) -> Self {
        let lines = output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        Self(
            lines.filter_map(|line| line.strip_prefix("step ")?.split_once(" at ")?.1.parse().ok()).collect(),
        )
    }

    pub fn steps(&self) -> usize {
        self.0.len()
    }

    /// The seconds from `step` to the last report: without the host's hold-ups, and with them.
    pub fn since(&self, step: usize) -> (f64, f64) {
        let lengths = self.0.get(step - 1..).unwrap_or_default().windows(2).map(|pair| pair[1] - pair[0]);
        lengths.fold((0.0, 0.0), |(run, all), length| (run + length.min(LONGEST_STEP_SECONDS), all + length))
    }
}
