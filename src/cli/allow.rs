use anyhow::{Result, bail, ensure};

use super::terminal::{self, say};
use super::{output, repo_here};
use crate::config::Grants;
use crate::error::Problem;
use crate::gateway::{Allowance, Network, Pattern};
use crate::host::Host;
use crate::repo::Repo;
use crate::run::lookup::{self, Found};
use crate::text::shell_word;

/// Let a live run download from a host; without one, list those remembered for this repository
#[derive(clap::Args)]
#[command(after_help = "Example: yolo allow github.com --remember")]
pub struct Allow {
    /// A host, or '*.DOMAIN' for the names below a domain; without a port, 80 and 443
    #[arg(value_name = "HOST[:PORT]")]
    hosts: Vec<Pattern>,

    /// Allow any request, and so uploads too
    #[arg(long, requires = "hosts")]
    write: bool,

    /// The run [default: the only one that is going in this repository]
    #[arg(long, requires = "hosts")]
    run: Option<String>,

    /// Allow it for later runs in this repository too
    #[arg(long, requires = "hosts")]
    remember: bool,

    /// Stop allowing it for later runs
    #[arg(long, requires = "hosts", conflicts_with_all = ["write", "run", "remember"])]
    forget: bool,
}

impl Allow {
    pub async fn run(self, host: Host) -> Result<u8> {
        let here = repo_here(&host).await;
        if self.hosts.is_empty() || self.forget {
            return self.manage(&Grants::of(&host, &here?)).map(|()| 0);
        }
        let named =
            self.run.as_ref().map(|name| lookup::named(&host, here.as_ref().ok(), name)).transpose()?;
        let repo = match &named {
            Some(found) => found.repo(&host).await?,
            None => here?,
        };
        let live = self.live_run(&host, &repo, named)?;
        let grants = Grants::of(&host, &repo);
        for allowance in self.hosts.iter().map(|host| Allowance { host: host.clone(), writes: self.write }) {
            let what = format!("{} {}", if self.write { "send to" } else { "download from" }, allowance.host);
            if let Some(Found { files, .. }) = &live {
                Network::allowances(files.work()).add(&allowance)?;
                say(format_args!("the run {} may now {what}", files.id));
            }
            if self.remember {
                grants.prepare().and_then(|()| grants.allowances().add(&allowance))?;
                say(format_args!("later runs in this repository may {what}"));
            }
        }
        if !self.remember {
            terminal::step("keep:", &self.again("--remember"));
        }
        Ok(0)
    }

    fn live_run(&self, host: &Host, repo: &Repo, named: Option<Found>) -> Result<Option<Found>> {
        let none = named.as_ref().map_or("no run is going in this repository".into(), |found| {
            format!("the run {} has ended", found.files.id)
        });
        let mut live = named.map_or_else(|| lookup::live(host, repo), |found| vec![found]);
        live.retain(|found| found.files.is_live());
        let commands =
            live.iter().map(|found| self.again(&format!("--run {}", found.files.id))).collect::<Vec<_>>();
        match live.pop() {
            Some(found) if live.is_empty() && !found.record.offline => Ok(Some(found)),
            _ if self.remember => {
                if !live.is_empty() {
                    terminal::notice(
                        "several runs are going, and none of them is changed",
                        Some(&commands.join("\n")),
                    );
                }
                Ok(None)
            }
            Some(_) if !live.is_empty() => {
                bail!(Problem::usage("several runs are going; name one", commands.join("\n")))
            }
            Some(found) => {
                bail!(Problem::usage(
                    format!("the run {} has no network", found.files.id),
                    "start one with --net allowlist"
                ))
            }
            None => {
                bail!(Problem::usage(none, format!("{}  # for later runs here", self.again("--remember"))))
            }
        }
    }

    fn manage(&self, grants: &Grants) -> Result<()> {
        for host in &self.hosts {
            let unknown = Problem::usage(
                format!("{host} is not remembered for this repository"),
                "yolo allow  # lists those that are",
            );
            ensure!(grants.allowances().remove(host)?, unknown);
            say(format_args!("{host} is forgotten"));
        }
        if self.forget {
            return Ok(());
        }
        let remembered = grants.allowances().read();
        if remembered.is_empty() {
            terminal::notice("no host is remembered for this repository", Some("yolo allow HOST --remember"));
        }
        remembered.iter().try_for_each(|Allowance { host, writes }| {
            output::line(&format!("{host}{}", if *writes { " --write" } else { "" }))
        })
    }

    /// This command, with another option.
    fn again(&self, option: &str) -> String {
        let hosts = self.hosts.iter().map(|host| shell_word(&host.to_string())).collect::<Vec<_>>().join(" ");
        format!("yolo allow {}{hosts} {option}", if self.write { "--write " } else { "" })
    }
}
