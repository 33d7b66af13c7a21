use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::launch::Launch;
use super::options::{AgentOptions, RunOptions};
use super::target::repo_for;
use super::{prompt, repo_here, terminal, watched};
use crate::config::Layer;
use crate::error::Problem;
use crate::gateway::Mode;
use crate::host::Host;
use crate::run::follow_up::FollowUp;
use crate::run::lookup::{self, Found, Purpose};

/// Resume an agent's conversation in a fresh VM, on top of its result
#[derive(clap::Args)]
#[command(after_help = "Example: yolo continue k3f9 \"now add a test\"")]
pub struct Continue {
    /// A run, an attempt or a branch [default: the checked-out branch's run, or the only one]
    run: Option<String>,

    /// What to do now; `-` reads it from standard input
    prompt: Vec<String>,

    /// Read the prompt from a file
    #[arg(long, conflicts_with = "prompt")]
    file: Option<PathBuf>,

    /// Carry the work to this commit first; the agent resolves any conflicts
    #[arg(long, value_name = "REV")]
    onto: Option<String>,

    /// Address the pull request's new comments, and update it
    #[arg(long, conflicts_with = "patch")]
    review: bool,

    #[command(flatten)]
    agents: AgentOptions,

    #[command(flatten)]
    options: RunOptions,
}

impl Continue {
    pub async fn run(mut self, host: Host) -> Result<u8> {
        let here = repo_here(&host).await.ok();
        // No name of a run has a space, so `yolo continue "add a test"` can only be a prompt.
        let lone_prompt = self.run.take_if(|word| word.contains(char::is_whitespace) || word == "-");
        self.prompt.splice(..0, lone_prompt);
        let earlier =
            lookup::find(&host, here.as_ref(), self.run.as_deref(), Purpose::Act("continue")).await?;
        let mut repo = repo_for(&host, here, &earlier).await?;
        let earlier = super::target::latest(&host, &repo, earlier.or_the_published());
        let words = prompt::read(&self.prompt, self.file.as_deref())?;
        let example = format!("yolo continue {} \"now add a test\"", earlier.name());
        ensure!(!words.is_empty() || self.review || self.onto.is_some(), prompt::empty(&example));

        // An agent finds its conversation by the folder that it works in.
        repo.subfolder = earlier.record.subfolder.to_path();
        let mut follow_up = FollowUp::of(&repo, &earlier).await?;
        self.options.pr |= self.review;
        let inherited_check =
            earlier.record.report.check.as_ref().filter(|_| self.options.attempts.check.is_none());
        let flags = self.agents.over(self.options.layer(&repo)?).over(inherited(&earlier)?);
        let mut launch = Launch::new(host, repo, self.options, flags)?;
        launch.check_folder = inherited_check.map_or(launch.check_folder, |check| check.folder.to_path());
        launch.inheritance.pull_request.clone_from(&follow_up.inheritance.pull_request);

        let remote =
            if self.review { Some(launch.remote(earlier.record.target.as_deref()).await?) } else { None };
        let catch_up = watched(&launch.host, async |context| {
            let steps = async {
                if let Some(remote) = &remote {
                    follow_up.review(&launch.repo, remote, &context.reporter).await?;
                }
                if let Some(revision) = &self.onto {
                    follow_up.carry_onto(&launch.repo, revision, &context.reporter).await?;
                }
                Ok(())
            };
            context.interrupts.cancel(steps).await
        });
        catch_up.await?;
        follow_up.news.extend(Some(words).filter(|words| !words.is_empty()));
        if follow_up.news.is_empty() {
            if let Some(branch) = follow_up.fast_forward(&launch.repo).await? {
                terminal::info(&format!("{branch} now has the commits that were pushed to the pull request"));
            }
            terminal::notice("the pull request has no new comment", Some(&format!("{example} --review")));
            return Ok(0);
        }
        let FollowUp { base, mut inheritance, news } = follow_up;
        inheritance.branch.take_if(|_| launch.options.branch.is_some());
        launch.inheritance = inheritance;
        let job = launch.task(news.join("\n\n"))?;
        launch.go(base, job, Box::new(tokio::io::empty())).await
    }
}

fn inherited(earlier: &Found) -> Result<Layer> {
    let unknown = |why| Problem::usage(format!("the agent of {} is unknown", earlier.name()), why);
    let agent = earlier.attempt().agent.as_ref().map(|name| name.parse().map_err(unknown)).transpose()?;
    let (check, protect) =
        earlier.record.report.check.clone().map(|check| (check.command, check.protect)).unzip();
    Ok(Layer {
        agents: agent.map(|agent| vec![agent]),
        check,
        protect: protect.unwrap_or_default(),
        net: earlier.record.offline.then_some(Mode::Off),
        keep: earlier.record.lineage.keep.clone(),
        environment: earlier.record.lineage.environment.clone().into(),
        ..Layer::default()
    })
}
