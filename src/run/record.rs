//! What is stored about a run. Later releases must read it, so change it only with a migration.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::agent::Usage;
use crate::repo::Identity;

pub const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    /// In RFC 3339 form.
    pub started: String,
    /// The git directory that all of the repository's worktrees share.
    pub repository: StoredPath,
    pub request: Request,
    pub author: Identity,
    /// The name that the result's branch gets, if it is free.
    pub planned_branch: String,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Task(String),
    /// Quoted as for a shell.
    Command(String),
}

/// What `--json` prints.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub run: String,
    pub base: Option<String>,
    /// The attempt whose work is the run's result.
    pub best: Option<String>,
    pub attempts: Vec<Attempt>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Attempt {
    pub id: String,
    pub status: Status,
    pub exit_code: Option<u8>,
    pub branch: Option<String>,
    pub commit: Option<String>,
    /// The run's own copy of the patch.
    pub patch: Option<String>,
    pub agent: Option<String>,
    pub answer: Option<String>,
    pub usage: Option<Usage>,
    pub error: Option<String>,
    /// Whether work that is in no branch or patch remains on the scratch disk.
    pub disk_kept: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Also what a killed yolo leaves.
    #[default]
    Running,
    Done,
    Failed,
    TimedOut,
    Interrupted,
    OutOfMemory,
    OutOfDisk,
    /// yolo, the VM or the provider failed.
    Error,
    Recovered,
}

/// A path need not be UTF-8, but JSON must be.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum StoredPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl StoredPath {
    pub fn new(path: &Path) -> Self {
        path.to_str().map_or_else(
            || Self::Bytes(path.as_os_str().as_encoded_bytes().into()),
            |text| Self::Text(text.into()),
        )
    }

    pub fn to_path(&self) -> PathBuf {
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => OsString::from_vec(bytes.clone()).into(),
        }
    }
}

impl Record {
    pub fn attempt(&mut self) -> &mut Attempt {
        &mut self.report.attempts[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_format_1_opens_whole() {
        let stored = include_str!("../../tests/fixtures/record-1.json");
        let record: Record = serde_json::from_str(stored).unwrap();
        assert_eq!(
            serde_json::to_value(record).unwrap(),
            serde_json::from_str::<serde_json::Value>(stored).unwrap()
        );
    }

    #[test]
    fn any_path_is_stored_exactly() {
        let path = PathBuf::from(OsString::from_vec(b"/caf\xe9/.git".into()));
        let stored = serde_json::to_string(&StoredPath::new(&path)).unwrap();
        assert_eq!(serde_json::from_str::<StoredPath>(&stored).unwrap().to_path(), path);
    }
}
