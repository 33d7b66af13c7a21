//! Bringing a result into the user's checkout, whole or not at all.

mod submodules;
mod working_files;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, ensure};
use git2::Oid;

use super::git::fields;
use super::{Change, Repo};
use crate::error::Problem;
use crate::process::{Failed, Run};
use crate::text::names;

const FAST_FORWARD: [&str; 6] =
    ["merge", "--quiet", "--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-verify-signatures"];

pub enum Applied {
    Commits(usize),
    /// The change is staged.
    Files,
    /// The change is in the working files alone.
    WorkingFiles,
    Already,
    /// Nothing was changed.
    Conflicts(Vec<Vec<u8>>),
}

impl Repo {
    pub async fn apply(&self, change: Change, commit: bool) -> Result<Applied> {
        let checkout = self.working_files()?;
        let head = self.resolve("HEAD").await?;
        let replayed = self.replay(change, head, commit && self.signs_commits()).await?;
        let Some(tip) = replayed.tip.filter(|&tip| Some(tip) != head) else { return Ok(Applied::Already) };
        if !replayed.conflicts.is_empty() {
            return Ok(Applied::Conflicts(replayed.conflicts));
        }

        let steps = self.submodule_steps(head, tip).await?;
        // A fast-forward looks at every file that it would write before it writes any.
        let mut update = self.git_in(checkout);
        if head.is_none() {
            self.refuse_existing_files(checkout, tip).await?;
        }
        if head.is_none() && !commit {
            update.args(["read-tree", "-m", "-u"]);
        } else {
            update.args(FAST_FORWARD);
            update
                .arg(if commit { "--no-squash" } else { "--squash" })
                .env("GIT_REFLOG_ACTION", "yolo apply");
        }
        update.arg(tip.to_string()).attended().await.map_err(explain)?;
        for step in steps {
            step.take(commit).await?;
        }
        Ok(if commit {
            Applied::Commits(self.commits(&[], &[tip], head).await?.len())
        } else {
            Applied::Files
        })
    }

    /// Git takes no care of ignored files when there is no commit yet.
    async fn refuse_existing_files(&self, checkout: &Path, tip: Oid) -> Result<()> {
        let paths = self.git().args(["ls-tree", "-r", "-z", "--name-only", &tip.to_string()]).bytes().await?;
        let is_absent = |path: &&[u8]| {
            let found = checkout.join(OsStr::from_bytes(path)).symlink_metadata();
            found.is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        };
        let existing = fields(&paths).filter(|path| !is_absent(path)).collect::<Vec<_>>();
        ensure!(existing.is_empty(), in_the_way(&existing));
        Ok(())
    }
}

fn in_the_way(paths: &[impl AsRef<[u8]>]) -> Problem {
    Problem::refusal(
        format!("nothing was changed, because the result would overwrite your own {}", names(paths)),
        "commit, stash or move those files, then apply it again",
    )
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    let Some(Failed { complaint, .. }) = error.downcast_ref() else { return error };
    let paths = complaint.lines().filter_map(|line| line.strip_prefix('\t')).collect::<Vec<_>>();
    if paths.is_empty() {
        Problem::refusal(format!("git did not apply the result: {complaint}"), "git status").into()
    } else {
        in_the_way(&paths).into()
    }
}
