//! What of the user's local state a run starts with: `--copy` and `--dirty`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::record::{Dirty, Id};
use crate::error::Problem;
use crate::event::Reporter;
use crate::repo::{Base, Repo};
use crate::text::names;

/// Adds `wanted` to what an earlier run copied. A missing one is an error if it is among `typed`.
pub async fn copy(
    repo: &Repo,
    base: &mut Base,
    wanted: &[PathBuf],
    typed: &[PathBuf],
    reporter: &Reporter,
) -> Result<()> {
    let mut copied = Vec::new();
    for path in std::mem::take(&mut base.copied) {
        // The user may have committed it since. If it is gone, the agent may still remember it.
        copied.extend(repo.untracked(base.commit, &path).await.ok().flatten().unwrap_or(vec![path]));
    }
    for path in wanted {
        let absent = format!("there is no {} to copy", path.display());
        match repo.untracked(base.commit, path).await? {
            Some(found) if found.is_empty() => {
                let message = format!("{} is tracked, so the VM has it as it was committed", path.display());
                reporter.notice(message, Some("to bring your edits in, add: --dirty".into()));
            }
            Some(found) => copied.extend(found),
            None if typed.contains(path) => return Err(Problem::usage(absent, "git status --ignored").into()),
            None => reporter.notice(absent, None),
        }
    }
    copied.sort();
    copied.dedup_by(|later, earlier| later.starts_with(earlier));
    if !copied.is_empty() {
        reporter.info(format!("copying in, never to come back: {}", path_names(&copied)));
    }
    base.copied = copied;
    base.named.extend_from_slice(wanted);
    base.named.sort();
    base.named.dedup();
    Ok(())
}

/// Moves the base to a commit of the uncommitted work, if there is any.
pub async fn take_uncommitted(repo: &Repo, base: &mut Base, reporter: &Reporter) -> Result<Option<Dirty>> {
    let elsewhere = Problem::usage(
        "uncommitted work stands on HEAD, and --base names another commit",
        "leave out --base or --dirty",
    );
    ensure!(base.is_head, elsewhere);
    let snapshot = repo.snapshot(&base.copied).await?;
    if !snapshot.filtered.is_empty() {
        let message = format!(
            "git filters do not run, so the changes to these files stay out: {}",
            path_names(&snapshot.filtered)
        );
        reporter.notice(message, Some("to bring one in as git stores it, stage it with `git add`".into()));
    }
    if !snapshot.repositories.is_empty() {
        let message = format!(
            "these are repositories of their own, and stay out: {}",
            path_names(&snapshot.repositories)
        );
        reporter.notice(message, Some("to bring one's files in, add: --copy PATH".into()));
    }
    base.is_dirty = true;
    let Some(commit) = snapshot.commit.filter(|_| snapshot.commit != base.commit) else {
        reporter.info("there is no uncommitted work to bring in");
        return Ok(None);
    };
    reporter.info(format!("your uncommitted work goes in as the commit {:.12}", commit.to_string()));
    let head = base.commit.map(Id);
    (base.commit, base.fork) = (Some(commit), Some(commit));
    Ok(Some(Dirty {
        commit: Id(commit),
        head,
        in_submodules: snapshot.in_submodules.into_iter().map(Id).collect(),
    }))
}

pub fn path_names(paths: &[PathBuf]) -> String {
    names(&paths.iter().map(|path| path.as_os_str().as_encoded_bytes()).collect::<Vec<_>>())
}
