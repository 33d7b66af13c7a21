use std::ffi::OsString;
use std::io::IsTerminal;

use anyhow::Result;
use tokio::io::AsyncRead;

use super::options::RunOptions;
use crate::host::Host;
use crate::run::Job;

/// Run a command in a VM, and get its changes as a branch
#[derive(clap::Args)]
#[command(after_help = "Example: yolo run -- sh -c 'make format && make test'")]
pub struct Run {
    /// The program and its arguments; no shell reads them
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,

    #[command(flatten)]
    options: RunOptions,
}

impl Run {
    pub async fn run(self, host: Host) -> Result<u8> {
        let input: Box<dyn AsyncRead + Unpin> = if std::io::stdin().is_terminal() {
            Box::new(tokio::io::empty())
        } else {
            Box::new(tokio::io::stdin())
        };
        self.options.run(host, None, input, |_, _| Ok(Job::Command(self.command))).await
    }
}
