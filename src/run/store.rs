//! A run's folder under the state folder. The process that works on a run holds the folder's lock.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::record::{FORMAT, Record};
use crate::error::Problem;
use crate::host::{Host, create_private_folder};
use crate::repo::Stage;

/// No vowels, so that no id is a word.
const ID_ALPHABET: &[u8] = b"bcdfghjkmnpqrstvwxz23456789";
const RECORD: &str = "record.json";

pub struct RunFolder {
    pub id: String,
    path: PathBuf,
    _lock: File,
}

impl RunFolder {
    pub fn create(host: &Host) -> Result<Self> {
        create_private_folder(&runs(host))?;
        // Ids grow only when short ones become scarce.
        for length in (0..).map(|collisions| 4 + collisions / 4) {
            let mut random = vec![0; length];
            getrandom::fill(&mut random)?;
            let id =
                random.iter().map(|&byte| char::from(ID_ALPHABET[usize::from(byte) % ID_ALPHABET.len()]));
            let id = id.collect::<String>();
            match fs::create_dir(runs(host).join(&id)) {
                Ok(()) => return Self::lock(host, &id)?.context("another yolo took the new run's folder"),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot write to {}", runs(host).display()));
                }
            }
        }
        unreachable!("the lengths do not end")
    }

    /// `None` while another process works on the run.
    pub fn lock(host: &Host, id: &str) -> Result<Option<Self>> {
        let path = runs(host).join(id);
        let lock = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { id: id.into(), path, _lock: lock })),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", path.display()))
            }
        }
    }

    /// The runs that have a record and a scratch disk, ended or not.
    pub fn with_disks(host: &Host) -> Vec<String> {
        let folders = fs::read_dir(runs(host)).into_iter().flatten().flatten();
        let folders = folders
            .filter(|folder| scratch_disk(&folder.path()).exists() && folder.path().join(RECORD).exists());
        let mut ids = folders.filter_map(|folder| folder.file_name().into_string().ok()).collect::<Vec<_>>();
        ids.sort();
        ids
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn log(&self) -> PathBuf {
        self.path.join("1.log")
    }

    pub fn patch(&self) -> PathBuf {
        self.path.join("1.patch")
    }

    /// All that goes once the work is in a branch or a patch.
    pub fn work(&self) -> PathBuf {
        self.path.join("work")
    }

    pub fn stage(&self) -> Stage {
        Stage::at(self.work())
    }

    pub fn scratch_disk(&self) -> PathBuf {
        scratch_disk(&self.path)
    }

    pub fn remove_work(&self) -> Result<()> {
        fs::remove_dir_all(self.work()).with_context(|| format!("cannot remove {}", self.work().display()))
    }

    /// For a run whose command never started.
    pub fn discard(self) {
        let _ = fs::remove_dir_all(&self.path);
    }

    pub fn read(&self) -> Result<Record> {
        let path = self.path.join(RECORD);
        let unreadable = || format!("cannot read {}", path.display());
        let record: serde_json::Value =
            serde_json::from_slice(&fs::read(&path).with_context(unreadable)?).with_context(unreadable)?;
        let too_new = Problem::failure(format!("a later yolo made the run {}", self.id), "upgrade yolo");
        ensure!(record["format"].as_u64().is_none_or(|format| format <= FORMAT.into()), too_new);
        serde_json::from_value(record).with_context(unreadable)
    }

    /// Replaces the record in one step, so that a crash leaves the old one or the new.
    pub fn write(&self, record: &Record) -> Result<()> {
        let write = || -> Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
            file.write_all((serde_json::to_string_pretty(record)? + "\n").as_bytes())?;
            file.as_file().sync_all()?;
            Ok(file.persist(self.path.join(RECORD)).map(drop)?)
        };
        write().with_context(|| format!("cannot write the record in {}", self.path.display()))
    }
}

fn runs(host: &Host) -> PathBuf {
    host.state().join("runs")
}

fn scratch_disk(run: &Path) -> PathBuf {
    run.join("work/1.scratch")
}
