use std::ffi::OsString;
use std::io::IsTerminal;

use anyhow::Result;

use super::launch::Launch;
use super::options::RunOptions;
use super::repo_here;
use crate::host::Host;
use crate::run::{Job, Source};

/// Run a command in a VM, and get its changes as a branch
#[derive(clap::Args)]
#[command(after_help = "Example: yolo run -- sh -c 'make format && make test'")]
pub struct Run {
    /// The program and its arguments; no shell reads them
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,

    /// Start from this commit [default: HEAD]
    #[arg(long, value_name = "REV")]
    base: Option<String>,

    /// Bring uncommitted and untracked work in too, as a commit of its own
    #[arg(long)]
    dirty: bool,

    #[command(flatten)]
    options: RunOptions,
}

impl Run {
    pub async fn run(self, host: Host) -> Result<u8> {
        let input: Source = if std::io::stdin().is_terminal() {
            Box::new(tokio::io::empty())
        } else {
            Box::new(tokio::io::stdin())
        };
        let repo = repo_here(&host).await?;
        let flags = self.options.layer(&repo)?;
        let (base, ()) = tokio::try_join!(repo.base(self.base.as_deref()), repo.check_subfolder())?;
        let mut launch = Launch::new(host, repo, self.options, flags)?;
        launch.dirty = self.dirty;
        launch.go(base, Job::Command(self.command), input).await
    }
}
