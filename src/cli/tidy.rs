//! `rm` and `gc`.

use std::time::Duration;

use anyhow::{Result, bail};

use super::terminal::{self, say};
use super::{repo_here, view};
use crate::config::units;
use crate::error::Problem;
use crate::host::Host;
use crate::run::lookup::{self, Found, Purpose};
use crate::run::tidy::Removal;
use crate::text::count;

/// Remove runs or attempts, with their branches
#[derive(clap::Args)]
pub struct Rm {
    /// Runs, attempts or branches [default: the checked-out branch's run, or the only one]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,

    /// Delete the only copy of any work without asking
    #[arg(short, long)]
    force: bool,
}

/// Remove the ended runs whose work is merged or empty, and offer to remove the rest
#[derive(clap::Args)]
pub struct Gc {
    /// Only runs that started longer ago than this
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    older_than: Option<Duration>,

    /// The runs of every repository
    #[arg(long)]
    all: bool,

    /// Delete the only copy of any work without asking
    #[arg(short, long)]
    force: bool,
}

impl Rm {
    pub async fn run(self, host: Host) -> Result<u8> {
        let here = repo_here(&host).await.ok();
        let mut leaving = self
            .runs
            .iter()
            .map(|name| lookup::named(&host, here.as_ref(), name))
            .collect::<Result<Vec<_>>>()?;
        if leaving.is_empty() {
            leaving.push(lookup::find(&host, here.as_ref(), None, Purpose::Act("rm")).await?);
        }
        let removals = Removal::assess(&host, leaving, self.force).await?;
        if !may_lose(&removals, self.force).await {
            let names = removals.iter().map(|removal| removal.found.name()).collect::<Vec<_>>().join(" ");
            bail!(Problem::refusal(
                "nothing was removed, because that needs your yes",
                format!("yolo rm --force {names}")
            ));
        }
        carry_out(removals).await
    }
}

impl Gc {
    pub async fn run(self, host: Host) -> Result<u8> {
        let here = if self.all { None } else { Some(repo_here(&host).await?) };
        let mut leaving = Vec::<Found>::new();
        for run in lookup::list(&host, here.as_ref()).0 {
            let is_young = self.older_than.is_some_and(|age| view::age(&run.record) < age);
            if is_young || run.files.is_live() {
                continue;
            } else if run.is_under_review(&host).await {
                terminal::info(&format!(
                    "{} stays, because this branch lacks the work of its pull request",
                    run.name()
                ));
            } else {
                leaving.push(run);
            }
        }
        let mut removals = Removal::assess(&host, leaving, self.force).await?;
        if !may_lose(&removals, self.force).await {
            let (safe, kept): (Vec<_>, Vec<_>) =
                removals.into_iter().partition(|removal| removal.losses.is_empty());
            let hint = "add --force to remove them too, or name them with: yolo rm RUN";
            terminal::notice(
                &format!("kept {} with work that has no other copy", count(kept.len(), "run")),
                Some(hint),
            );
            removals = Removal::assess(&host, safe.into_iter().map(|removal| removal.found).collect(), false)
                .await?;
        } else if removals.is_empty() {
            say("there is nothing to remove");
        }
        carry_out(removals).await
    }
}

async fn may_lose(removals: &[Removal], force: bool) -> bool {
    let losses = removals
        .iter()
        .flat_map(|removal| &removal.losses)
        .map(|loss| format!("\n  {loss}"))
        .collect::<String>();
    if force || losses.is_empty() {
        return true;
    }
    terminal::notice(&format!("this work has no other copy:{losses}"), None);
    terminal::confirm("Delete all of that?").await
}

async fn carry_out(removals: Vec<Removal>) -> Result<u8> {
    for removal in removals {
        for (branch, tip) in removal.carry_out().await? {
            terminal::info(&format!("deleted {branch} (was {:.12})", tip.to_string()));
        }
        removal.spared.iter().for_each(|why| terminal::notice(why, None));
        say(format_args!("removed {}", removal.found.name()));
    }
    Ok(0)
}
