//! Bringing the user's submodules along to the commits that an applied result records.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use git2::Oid;

use super::{FAST_FORWARD, explain, in_the_way};
use crate::error::Problem;
use crate::process::Run;
use crate::repo::Repo;
use crate::repo::submodules::Move;
use crate::repo::trees::{Entry, as_path};
use crate::text::shell_word;

/// A checked-out submodule that nothing keeps from going to another commit.
pub struct Step {
    repo: Repo,
    top: PathBuf,
    from: Oid,
    to: Oid,
}

impl Repo {
    /// This checkout's own copy, which gets the commit from another worktree's if need be.
    pub(super) async fn own_copy(&self, moved: &Move) -> Result<Option<Self>> {
        let (Some(own), Some(new)) = (self.checked_out(&moved.path).await, moved.new) else {
            return Ok(None);
        };
        if !own.has(new).await {
            let folder = tempfile::tempdir()?;
            let known = if own.has(moved.old.unwrap_or(new)).await { moved.old } else { None };
            moved.repo.export_own(new, known, folder.path()).await?;
            own.import(folder.path()).await?;
        }
        Ok(Some(own))
    }

    /// Innermost first. Refuses before anything has changed.
    pub(super) async fn submodule_steps(&self, head: Option<Oid>, tip: Oid) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for moved in self.moves([head, Some(tip)], &[]).await? {
            let (Some(from), Some(to), Some(repo)) = (moved.old, moved.new, self.own_copy(&moved).await?)
            else {
                continue;
            };
            let (Some(top), Some(at)) = (repo.checkout.clone(), repo.resolve("HEAD").await?) else {
                continue;
            };
            if at == to {
                continue;
            }
            let message = format!(
                "nothing was changed, because {} is not at the commit that HEAD records",
                moved.path.display()
            );
            let hint = format!(
                "commit that, or go back with: git -C {} checkout {from}",
                shell_word(&top.to_string_lossy())
            );
            ensure!(at == from, Problem::refusal(message, hint));
            let step = Step { repo, top, from, to };
            let obstacles = step.obstacles().await?;
            let obstacles = obstacles
                .iter()
                .map(|path| moved.path.join(as_path(path)).into_os_string().into_encoded_bytes());
            let obstacles = obstacles.collect::<Vec<_>>();
            ensure!(obstacles.is_empty(), in_the_way(&obstacles));
            steps.push(step);
        }
        Ok(steps)
    }
}

impl Step {
    /// The user's own files that the step would overwrite.
    async fn obstacles(&self) -> Result<Vec<Vec<u8>>> {
        let mut changed = self.repo.differences([Some(self.from), Some(self.to)], &[]).await?;
        changed.retain(|changed| changed.old.and_then(Entry::gitlink).is_none());
        let uncommitted = self.repo.own_uncommitted().await?;
        let leaving =
            changed.iter().filter(|changed| changed.new.is_none()).map(|changed| as_path(&changed.path));
        let leaving = leaving.collect::<Vec<_>>();
        let is_taken = |path: &Path| {
            let is_free = self
                .top
                .join(path)
                .symlink_metadata()
                .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
            !is_free && !leaving.iter().any(|old| old.starts_with(path) || path.starts_with(old))
        };
        let obstacles = changed.iter().filter(|changed| {
            let path = as_path(&changed.path);
            uncommitted.iter().any(|own| as_path(own).starts_with(path))
                || (changed.old.is_none() && is_taken(path))
        });
        Ok(obstacles.map(|changed| changed.path.clone()).collect())
    }

    /// With `commit`, a branch that the submodule is on moves too.
    pub async fn take(&self, commit: bool) -> Result<()> {
        let mut git = self.repo.git_in(&self.top);
        git.env("GIT_REFLOG_ACTION", "yolo apply");
        if commit && self.repo.descends(self.to, Some(self.from)).await? {
            git.args(FAST_FORWARD).arg("--no-squash");
        } else {
            git.args(["checkout", "--quiet", "--no-recurse-submodules", "--detach"]);
        }
        git.arg(self.to.to_string()).attended().await.map(drop).map_err(explain)
    }
}
