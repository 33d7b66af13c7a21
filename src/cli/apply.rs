use anyhow::{Result, bail, ensure};

use super::target::Target;
use super::terminal::{self, say};
use super::view;
use crate::error::Problem;
use crate::host::Host;
use crate::repo::Applied;
use crate::run::lookup::Purpose;
use crate::run::record::Status;
use crate::text::{count, names, shell_word};

/// Bring a result onto the current branch, whole or not at all
#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    target: Target,

    /// Stage the changes in the working files, and make no commit
    #[arg(long)]
    no_commit: bool,
}

impl Apply {
    pub async fn run(self, host: Host) -> Result<u8> {
        // A result is applied here or nowhere.
        let repo = super::repo_here(&host).await?;
        let found = self.target.find_in(&host, Some(&repo), Purpose::Take("apply")).await?;
        let repo = found.place(repo);
        let going = Problem::usage(
            format!("{} is still going", found.name()),
            "wait for it, or name one of its attempts",
        );
        ensure!(found.named.is_some() || !found.files.is_live(), going);
        let (change, attempt) = (found.import(&repo).await?, found.attempt());
        let (id, branch) = (&attempt.id, repo.current_branch().await?.unwrap_or("HEAD".into()));
        let applied = match found.record.dirty() {
            Some(_) => repo.apply_to_working_files(change, &found.record.copied()).await?,
            None => repo.apply(change, !self.no_commit).await?,
        };
        match applied {
            Applied::WorkingFiles => {
                say(format_args!("applied {id} to the working files; nothing is staged or committed"))
            }
            Applied::Already if found.record.dirty().is_some() => {
                say(format_args!("the working files have {id} already"));
                return Ok(0);
            }
            Applied::Conflicts(paths) if found.record.dirty().is_some() => {
                let message = format!(
                    "nothing was changed, because {id} conflicts with your files in {}",
                    names(&paths)
                );
                let hint = format!(
                    "commit your work, then have an agent resolve it: yolo continue {id} --onto {}",
                    shell_word(&branch)
                );
                bail!(Problem::refusal(message, hint));
            }
            Applied::Commits(commits) => {
                say(format_args!("applied {id} to {branch}: {}", count(commits, "commit")))
            }
            Applied::Files => {
                say(format_args!("applied {id} to the working files and the index; nothing is committed"))
            }
            Applied::Already => {
                say(format_args!("{branch} has {id} already"));
                return Ok(0);
            }
            Applied::Conflicts(paths) => {
                let message =
                    format!("nothing was changed, because {id} conflicts with {branch} in {}", names(&paths));
                let theirs = attempt.branch.as_deref().map_or(change.commit.to_string(), shell_word);
                let hint = format!(
                    "have an agent resolve it: yolo continue {id} --onto {}\nor do it yourself: git merge {theirs}",
                    shell_word(&branch)
                );
                bail!(Problem::refusal(message, hint));
            }
        }
        if attempt.status != Status::Done || (attempt.check.is_some() && !attempt.passed_fairly()) {
            terminal::notice(&format!("{id}: {}", attempt.standing()), None);
        }
        terminal::write(&view::flags(attempt));
        super::target::mention_what_is_newer(&host, &repo, &found).await.map(|()| 0)
    }
}
