//! What is stored about a run. Later releases must read it, so a new field needs a default, and any
//! other change a migration.

mod stored;

use std::path::PathBuf;

use git2::Oid;
use serde::{Deserialize, Serialize};

pub use self::stored::{Id, StoredPath};
use crate::config::Chosen;
use crate::forge::PullRequest;
use crate::gateway::{Traffic, Usage};
use crate::repo::{Change, Identity, Inspection};

pub const FORMAT: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    /// In RFC 3339 form, to the millisecond, so that it sorts.
    pub started: String,
    /// The git directory that all of the repository's worktrees share.
    pub repository: StoredPath,
    /// The top of the working files.
    #[serde(default)]
    pub checkout: Option<StoredPath>,
    /// Where the command started, below the top of the checkout.
    pub subfolder: StoredPath,
    pub request: Request,
    pub author: Identity,
    /// What the guests started on: the base, unless the run continues earlier work.
    pub start: Option<Id>,
    /// The branch that the base was taken from.
    pub target: Option<String>,
    pub lineage: Lineage,
    /// Whether the network was off, which a follow-up keeps to.
    #[serde(default)]
    pub offline: bool,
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

/// Where a run's work came from. A follow-up hands it on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Lineage {
    /// The attempt that this run follows up.
    pub continues: Option<String>,
    /// What was asked before, oldest first.
    pub requests: Vec<Request>,
    /// The first that an agent gave, which explains the change.
    pub first_answer: Option<String>,
    /// As the forge refers to it.
    pub issue: Option<String>,
    /// What the user committed between two runs.
    pub users_commits: Vec<Id>,
    /// The review comments that earlier runs dealt with.
    pub comments: Vec<String>,
    /// Those that this run was given.
    pub new_comments: Vec<String>,
    #[serde(default)]
    pub dirty: Option<Dirty>,
    /// What `--copy` brought in, from the top of the checkout.
    #[serde(default)]
    pub copied: Vec<StoredPath>,
    /// The paths that the user gave for that.
    #[serde(default)]
    pub named: Vec<StoredPath>,
    /// The patterns of `--keep`.
    #[serde(default)]
    pub keep: Vec<String>,
    #[serde(default)]
    pub environment: Chosen,
}

/// The commit that `--dirty` made of the user's uncommitted work.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dirty {
    pub commit: Id,
    /// Its parent.
    pub head: Option<Id>,
    /// Those that it made in submodules.
    pub in_submodules: Vec<Id>,
}

/// What `--json` prints.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub run: String,
    pub base: Option<Id>,
    /// The attempt whose work is the run's result.
    pub best: Option<String>,
    pub check: Option<Check>,
    pub attempts: Vec<Attempt>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Check {
    pub command: String,
    /// Where it runs, below the top of the checkout.
    pub folder: StoredPath,
    pub protect: Vec<String>,
    /// How it fared without any attempt's work.
    pub base: Option<Verdict>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Attempt {
    pub id: String,
    pub status: Status,
    pub exit_code: Option<u8>,
    /// The name that the result's branch gets, if it is free.
    pub planned_branch: String,
    pub branch: Option<String>,
    pub commit: Option<Id>,
    pub tree: Option<Id>,
    /// Whether that tree differs from the one that the attempt started with.
    pub changed: bool,
    /// The run's own copy of the patch.
    pub patch: Option<String>,
    pub agent: Option<String>,
    pub answer: Option<String>,
    pub usage: Option<Usage>,
    /// What the whole conversation has used, if it was saved and so can be resumed.
    pub conversation: Option<Usage>,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub stat: Stat,
    #[serde(flatten)]
    pub inspection: Inspection,
    pub check: Option<Verdict>,
    pub retries: u32,
    /// From 1.
    pub rank: Option<usize>,
    /// Why it has that rank.
    pub reason: Option<String>,
    /// A better-ranked attempt with the same tree.
    pub same_as: Option<String>,
    pub pull_request: Option<Published>,
    pub error: Option<String>,
    /// Patches of the guest's stashes and other branches.
    pub asides: Vec<String>,
    /// The first few changed paths that git cannot store.
    pub left_out: Vec<String>,
    /// Whether work that is in no branch or patch may be on the scratch disk.
    pub disk_kept: bool,
    /// Whether the user has discarded its work.
    pub removed: bool,
    /// The branches that the result's commit points to, innermost first.
    #[serde(default)]
    pub submodules: Vec<SubmoduleBranch>,
    #[serde(default)]
    pub kept: Vec<Kept>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SubmoduleBranch {
    /// From the top of the checkout.
    pub path: StoredPath,
    /// The submodule's git directory.
    pub repository: StoredPath,
    pub branch: String,
    pub commit: Id,
}

/// A file of `--keep`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kept {
    /// Where the guest says that it was, made safe to show.
    pub path: String,
    /// The run's copy.
    pub file: String,
    pub size: u64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Stat {
    pub files: usize,
    pub added: u64,
    pub removed: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub passed: bool,
    pub status: Status,
    pub exit_code: Option<u8>,
    /// Why it did not pass.
    pub error: Option<String>,
    /// The end of what it printed.
    pub output: String,
    /// The name of the file, in the run's folder, that has all of it.
    pub log: String,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Published {
    #[serde(flatten)]
    pub pull_request: PullRequest,
    pub remote: String,
    /// The branch on the remote.
    pub head: String,
    /// What yolo last saw there, and so may replace.
    pub pushed: Id,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Queued,
    /// Also what a killed yolo leaves.
    Running,
    Done,
    Failed,
    TimedOut,
    Interrupted,
    /// Another attempt passed first.
    Stopped,
    OutOfMemory,
    OutOfDisk,
    OverBudget,
    /// yolo, the VM or the provider failed.
    Error,
    Recovered,
}

impl Status {
    pub fn words(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::TimedOut => "timed out",
            Self::Interrupted => "interrupted",
            Self::Stopped => "stopped",
            Self::OutOfMemory => "out of memory",
            Self::OutOfDisk => "out of disk",
            Self::OverBudget => "over budget",
            Self::Error => "error",
            Self::Recovered => "recovered",
        }
    }
}

impl Request {
    pub fn text(&self) -> &str {
        let (Self::Task(text) | Self::Command(text)) = self;
        text
    }
}

impl Record {
    /// The request that all follow-ups go back to.
    pub fn first_request(&self) -> &Request {
        self.lineage.requests.first().unwrap_or(&self.request)
    }

    /// The uncommitted work that the result stands on, unless it has been carried elsewhere since.
    pub fn dirty(&self) -> Option<&Dirty> {
        self.lineage.dirty.as_ref().filter(|dirty| Some(dirty.commit) == self.report.base)
    }

    pub fn copied(&self) -> Vec<PathBuf> {
        self.lineage.copied.iter().map(StoredPath::to_path).collect()
    }

    /// What a patch's own objects stand on. No ref keeps a commit of uncommitted work, so they include that.
    pub fn below_patch(&self) -> Option<Oid> {
        self.dirty().map_or(self.start, |dirty| dirty.head).map(Oid::from)
    }

    pub fn change(&self, attempt: &Attempt) -> Option<Change> {
        Some(Change { base: self.report.base.map(Oid::from), commit: attempt.commit?.into() })
    }
}

impl Report {
    /// The attempts with their indexes, best first.
    pub fn ranked(&self) -> Vec<(usize, &Attempt)> {
        let mut ranked = self.attempts.iter().enumerate().collect::<Vec<_>>();
        ranked.sort_by_key(|(_, attempt)| attempt.rank);
        ranked
    }

    /// The index of the attempt that stands for the run.
    pub fn leader(&self) -> usize {
        self.ranked()[0].0
    }

    pub fn passed_on_base(&self) -> bool {
        self.check.as_ref().and_then(|check| check.base.as_ref()).is_some_and(|verdict| verdict.passed)
    }
}

impl Verdict {
    pub fn words(&self) -> &'static str {
        match self.status {
            Status::Done => "check passed",
            Status::Error => "check could not run",
            _ => "check failed",
        }
    }
}

impl Attempt {
    pub fn passed(&self) -> bool {
        self.check.as_ref().is_some_and(|verdict| verdict.passed)
    }

    /// Whether it passed with a change that left the existing tests alone.
    pub fn passed_fairly(&self) -> bool {
        self.passed() && self.stat.files > 0 && self.inspection.changed_tests.is_empty()
    }

    /// How it fared, in a few words.
    pub fn standing(&self) -> String {
        let verdict = match &self.check {
            _ if self.removed => return "removed".into(),
            None => return self.status.words().into(),
            Some(_) if self.passed() && !self.inspection.changed_tests.is_empty() => {
                "check passed, with changed tests"
            }
            Some(verdict) => verdict.words(),
        };
        if self.status == Status::Done {
            verdict.into()
        } else {
            format!("{}, {verdict}", self.status.words())
        }
    }

    pub fn needs_recovery(&self) -> bool {
        self.disk_kept && self.left_out.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_record_of_format_1_opens_whole() {
        let stored = include_str!("../../../tests/fixtures/record-1.json");
        let record: Record = serde_json::from_str(stored).unwrap();
        assert_holds(&serde_json::to_value(record).unwrap(), &serde_json::from_str(stored).unwrap());
    }

    /// Fields may have joined, but none is lost or changed.
    fn assert_holds(opened: &Value, stored: &Value) {
        match stored {
            Value::Object(fields) => {
                fields.iter().for_each(|(name, value)| assert_holds(opened.get(name).unwrap(), value))
            }
            Value::Array(items) => {
                assert_eq!(opened.as_array().unwrap().len(), items.len());
                items.iter().enumerate().for_each(|(index, item)| assert_holds(&opened[index], item));
            }
            _ => assert_eq!(opened, stored),
        }
    }
}
