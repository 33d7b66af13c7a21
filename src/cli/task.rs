use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::launch::Launch;
use super::options::{AgentOptions, RunOptions};
use super::{prompt, repo_here, terminal};
use crate::host::Host;
use crate::run::publish::read_issue;
use crate::text::headline;

/// Have an agent work on a prompt in a VM, and get its changes as a branch
#[derive(clap::Args)]
#[command(after_help = "Example: yolo task \"fix the failing test\" -n 4 --check \"cargo test\"")]
pub struct Task {
    /// What to do; `-` reads it from standard input
    #[arg(required_unless_present_any = ["file", "issue"])]
    prompt: Vec<String>,

    /// Read the prompt from a file
    #[arg(long, conflicts_with = "prompt")]
    file: Option<PathBuf>,

    /// Take the task from an issue; a prompt is added to it
    #[arg(long, value_name = "N|URL")]
    issue: Option<String>,

    /// Start from this commit, and aim a pull request at this branch [default: HEAD]
    #[arg(long, value_name = "REV")]
    base: Option<String>,

    /// Bring uncommitted and untracked work in too, as a commit of its own
    #[arg(long)]
    dirty: bool,

    #[command(flatten)]
    agents: AgentOptions,

    #[command(flatten)]
    options: RunOptions,
}

impl Task {
    pub async fn run(self, host: Host) -> Result<u8> {
        let mut prompt = prompt::read(&self.prompt, self.file.as_deref())?;
        ensure!(
            !prompt.is_empty() || self.issue.is_some(),
            prompt::empty("yolo task \"fix the failing test\"")
        );
        let repo = repo_here(&host).await?;
        let flags = self.agents.over(self.options.layer(&repo)?);
        let (base, ()) = tokio::try_join!(repo.base(self.base.as_deref()), repo.check_subfolder())?;
        let mut launch = Launch::new(host, repo, self.options, flags)?;
        launch.dirty = self.dirty;
        if let Some(reference) = &self.issue {
            let (words, reference) =
                read_issue(&launch.remote(base.branch.as_deref()).await?, reference).await?;
            terminal::info(&format!(
                "issue {reference}: {}",
                headline(words.lines().next().unwrap_or_default(), 100)
            ));
            prompt = [words, prompt].join("\n\n").trim().into();
            launch.inheritance.lineage.issue = Some(reference);
        }
        let job = launch.task(prompt)?;
        launch.go(base, job, Box::new(tokio::io::empty())).await
    }
}
