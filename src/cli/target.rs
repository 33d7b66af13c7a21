//! The run that a command is about, and its repository.

use anyhow::Result;

use super::{repo_here, terminal};
use crate::host::Host;
use crate::repo::Repo;
use crate::run::lookup::{self, Found, Purpose};
use crate::text::shell_word;

#[derive(clap::Args)]
pub struct Target {
    /// A run, an attempt or a branch [default: the checked-out branch's run; else the latest to look at, or the only one to act on]
    run: Option<String>,
}

impl Target {
    pub async fn find_in(&self, host: &Host, here: Option<&Repo>, purpose: Purpose) -> Result<Found> {
        lookup::find(host, here, self.run.as_deref(), purpose).await
    }

    pub async fn find_with_repo(&self, host: &Host, purpose: Purpose) -> Result<(Repo, Found)> {
        let here = repo_here(host).await.ok();
        let found = self.find_in(host, here.as_ref(), purpose).await?;
        Ok((repo_for(host, here, &found).await?, found))
    }
}

/// The repository that the run was made in. If that has gone from its place, it is taken to be this one.
pub async fn repo_for(host: &Host, here: Option<Repo>, found: &Found) -> Result<Repo> {
    let recorded = found.record.repository.to_path();
    match here {
        Some(here) if here.common_dir == recorded || !recorded.exists() => Ok(found.place(here)),
        _ => found.repo(host).await,
    }
}

/// For commands that go by a result's branch, which a follow-up may have moved on.
pub fn latest(host: &Host, repo: &Repo, found: Found) -> Found {
    let Some(later) = found.successor(&lookup::list(host, Some(repo)).0).cloned() else { return found };
    terminal::info(&format!("{} was followed up by {}, so this takes that", found.name(), later.name()));
    later
}

/// For commands that go by a result's commit.
pub async fn mention_what_is_newer(host: &Host, repo: &Repo, found: &Found) -> Result<()> {
    let (attempt, id) = (found.attempt(), &found.attempt().id);
    let Some(branch) = &attempt.branch else { return Ok(()) };
    if repo.tip(branch).await?.is_some_and(|tip| Some(tip) != attempt.commit.map(Into::into)) {
        let hint = match found.successor(&lookup::list(host, Some(repo)).0) {
            Some(later) => format!("yolo show {}", later.name()),
            None => format!("git log {}", shell_word(branch)),
        };
        terminal::notice(&format!("this is {id} as it ended; {branch} has changed since"), Some(&hint));
    }
    Ok(())
}
