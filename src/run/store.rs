//! A run's files under the state folder. The process that works on a run holds its folder's lock.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::record::{FORMAT, Record};
use crate::error::Problem;
use crate::host::{Host, create_private_folder};
use crate::repo::Stage;

/// No vowels, so that no id is a word.
const ID_ALPHABET: &[u8] = b"bcdfghjkmnpqrstvwxz23456789";
const RECORD: &str = "record.json";
const RUNS: &str = "runs";
/// Apart from the records, so that finding unsaved work does not take longer with every run.
const WORK: &str = "work";
/// Longer than another yolo holds a lock that it only tests.
const LOCK_PATIENCE: (u32, Duration) = (20, Duration::from_millis(10));

/// Where a run's files are. Attempts are numbered from 1 in their names.
#[derive(Clone)]
pub struct RunFiles {
    pub id: String,
    path: PathBuf,
    work: PathBuf,
}

impl RunFiles {
    /// `None` for a text that cannot be an id.
    pub fn of(host: &Host, id: &str) -> Option<Self> {
        let is_id = !id.is_empty() && id.bytes().all(|byte| ID_ALPHABET.contains(&byte));
        let [path, work] = [RUNS, WORK].map(|kind| host.state().join(kind).join(id));
        is_id.then(|| Self { id: id.into(), path, work })
    }

    pub fn all(host: &Host) -> Vec<Self> {
        Self::listed_in(host, RUNS)
    }

    /// The runs that are going, or that ended with files that should have been removed or saved.
    pub fn with_work(host: &Host) -> Vec<Self> {
        Self::listed_in(host, WORK)
    }

    fn listed_in(host: &Host, kind: &str) -> Vec<Self> {
        let entries = fs::read_dir(host.state().join(kind)).into_iter().flatten().flatten();
        let mut runs =
            entries.filter_map(|entry| Self::of(host, entry.file_name().to_str()?)).collect::<Vec<_>>();
        runs.sort_by(|one, other| one.id.cmp(&other.id));
        runs
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn log(&self, index: usize) -> PathBuf {
        self.of_attempt(index, "log")
    }

    pub fn patch(&self, index: usize) -> PathBuf {
        self.of_attempt(index, "patch")
    }

    /// The objects of a result that is a patch, which the user's repository lacks.
    pub fn objects(&self, index: usize) -> PathBuf {
        self.of_attempt(index, "objects")
    }

    pub fn conversation(&self, index: usize) -> PathBuf {
        self.of_attempt(index, "conversation")
    }

    /// The files of `--keep`.
    pub fn kept(&self, index: usize) -> PathBuf {
        self.of_attempt(index, "kept")
    }

    pub fn aside(&self, index: usize, number: usize) -> PathBuf {
        self.of_attempt(index, &format!("aside-{number}.patch"))
    }

    fn of_attempt(&self, index: usize, kind: &str) -> PathBuf {
        self.path.join(format!("{}.{kind}", index + 1))
    }

    /// All that goes once the work is in a branch or a patch.
    pub fn work(&self) -> &Path {
        &self.work
    }

    pub fn stage(&self) -> Stage {
        Stage::at(self.work.clone())
    }

    pub fn has_record(&self) -> bool {
        self.path.join(RECORD).exists()
    }

    pub fn read(&self) -> Result<Record> {
        #[derive(serde::Deserialize)]
        struct Version {
            format: u32,
        }
        let path = self.path.join(RECORD);
        let unreadable = || {
            Problem::failure(
                format!("cannot read {}", path.display()),
                "repair that file, or delete its folder",
            )
        };
        let bytes = fs::read(&path).with_context(unreadable)?;
        let Version { format } = serde_json::from_slice(&bytes).with_context(unreadable)?;
        ensure!(
            format <= FORMAT,
            Problem::failure(format!("a later yolo made the run {}", self.id), "upgrade yolo")
        );
        let record: Record = serde_json::from_slice(&bytes).with_context(unreadable)?;
        ensure!(!record.report.attempts.is_empty(), unreadable());
        Ok(record)
    }

    /// Whether a process is working on the run.
    pub fn is_live(&self) -> bool {
        File::open(&self.path).is_ok_and(|folder| folder.try_lock_shared().is_err())
    }

    pub fn try_lock(&self) -> Option<RunFolder> {
        let lock = File::open(&self.path).ok()?;
        lock.try_lock().ok().map(|()| RunFolder { files: self.clone(), _lock: lock })
    }

    pub async fn lock(&self) -> Result<RunFolder> {
        for _ in 0..LOCK_PATIENCE.0 {
            if let Some(folder) = self.try_lock() {
                return Ok(folder);
            }
            tokio::time::sleep(LOCK_PATIENCE.1).await;
        }
        bail!(Problem::usage(format!("the run {} is still going", self.id), "wait for it, or interrupt it"))
    }
}

/// A run's files, which this process alone may change.
pub struct RunFolder {
    files: RunFiles,
    _lock: File,
}

impl Deref for RunFolder {
    type Target = RunFiles;

    fn deref(&self) -> &RunFiles {
        &self.files
    }
}

impl RunFolder {
    pub async fn create(host: &Host) -> Result<Self> {
        [RUNS, WORK].iter().try_for_each(|kind| create_private_folder(&host.state().join(kind)))?;
        // Ids grow only when short ones become scarce.
        for length in (0..).map(|collisions| 4 + collisions / 4) {
            let mut random = vec![0; length];
            getrandom::fill(&mut random)?;
            let id =
                random.iter().map(|&byte| char::from(ID_ALPHABET[usize::from(byte) % ID_ALPHABET.len()]));
            let files = RunFiles::of(host, &id.collect::<String>()).expect("it is made of the alphabet");
            if files.work.exists() {
                continue;
            }
            match fs::create_dir(&files.path) {
                Ok(()) => return files.lock().await,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot create {}", files.path.display()));
                }
            }
        }
        unreachable!("the lengths do not end")
    }

    pub fn remove_work(&self) -> Result<()> {
        remove_folder(&self.work)
    }

    pub fn remove(self) -> Result<()> {
        self.remove_work()?;
        remove_folder(&self.path)
    }

    /// Replaces the record in one step, so that a crash leaves the old one or the new.
    pub fn write(&self, record: &Record) -> Result<()> {
        let write = || -> Result<()> {
            // Under one name, so that the next write replaces what a kill left.
            let next = self.path.join("record.next");
            let mut file = File::create(&next)?;
            file.write_all((serde_json::to_string_pretty(record)? + "\n").as_bytes())?;
            file.sync_all()?;
            fs::rename(next, self.path.join(RECORD))?;
            Ok(File::open(&self.path)?.sync_all()?)
        };
        write().with_context(|| format!("cannot write the record in {}", self.path.display()))
    }
}

/// One that is not there counts as removed.
pub fn remove_folder(path: &Path) -> Result<()> {
    let removed = fs::remove_dir_all(path)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) });
    removed.with_context(|| format!("cannot remove {}", path.display()))
}
