//! Adding the result of a `--dirty` run to the working files, which still hold the work that it stands on.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use git2::Oid;
use tempfile::NamedTempFile;

use super::Applied;
use crate::error::Problem;
use crate::process::{Failed, Run};
use crate::repo::{Change, Repo, parse_id};

/// A change to one repository's files.
struct Patch {
    repo: Repo,
    top: PathBuf,
    file: NamedTempFile,
}

impl Repo {
    /// No index and no ref changes. What is at or below `copied` was no part of the run.
    pub async fn apply_to_working_files(&self, change: Change, copied: &[PathBuf]) -> Result<Applied> {
        let now = self.snapshot(copied).await?.commit;
        let (tree, conflicts) = self.merge(change.base, now, change.commit).await?;
        if !conflicts.is_empty() {
            return Ok(Applied::Conflicts(conflicts));
        } else if tree == self.tree_of(now).await? {
            return Ok(Applied::Already);
        }
        let (tree, mut patches) = (parse_id(&tree)?, Vec::new());
        for moved in self.moves([now, Some(tree)], &[]).await? {
            let (Some(old), Some(new), Some(own)) = (moved.old, moved.new, self.own_copy(&moved).await?)
            else {
                bail!(misplaced(&moved.path, change.commit));
            };
            patches.extend(Patch::of(own, Some(old), new).await?);
        }
        patches.extend(Patch::of(self.clone(), now, tree).await?);
        for options in [&["--check"][..], &[]] {
            for patch in &patches {
                patch.apply(options).await?;
            }
        }
        Ok(Applied::WorkingFiles)
    }
}

impl Patch {
    async fn of(repo: Repo, from: Option<Oid>, to: Oid) -> Result<Option<Self>> {
        let (mut diff, file) = (repo.git(), NamedTempFile::new()?);
        diff.args([
            "diff-tree",
            "-p",
            "--binary",
            "--full-index",
            "--no-renames",
            "--no-ext-diff",
            "--no-textconv",
        ]);
        diff.args(["--ignore-submodules=all", &repo.name_or_empty_tree(from).await?, &to.to_string(), "--"]);
        diff.stdout(file.reopen()?).finish().await?;
        let top =
            repo.checkout.clone().filter(|_| file.as_file().metadata().is_ok_and(|file| file.len() > 0));
        Ok(top.map(|top| Self { repo, top, file }))
    }

    async fn apply(&self, options: &[&str]) -> Result<()> {
        let mut git = self.repo.git_in(&self.top);
        git.args(["apply", "--whitespace=nowarn", "--no-ignore-whitespace"])
            .args(options)
            .arg(self.file.path());
        git.attended().await.map(drop).map_err(|error| {
            let Some(Failed { complaint, .. }) = error.downcast_ref() else { return error };
            let why = complaint.lines().last().unwrap_or_default().trim_start_matches("error: ");
            let message = format!("nothing was changed, because the result does not fit your files: {why}");
            Problem::refusal(message, "move that file away or check it out, then apply the result again")
                .into()
        })
    }
}

fn misplaced(path: &Path, commit: Oid) -> Problem {
    Problem::refusal(
        format!(
            "nothing was changed, because the result adds, moves or removes the submodule {}",
            path.display()
        ),
        format!("commit your work, then: git merge {commit}"),
    )
}
