use std::io::ErrorKind;

use anyhow::{Context, Result};
use serde_json::json;

use super::output::{self, Format};
use super::target::Target;
use crate::error::Problem;
use crate::host::Host;
use crate::run::lookup::Purpose;
use crate::text::{Filter, plain};

/// Show what an attempt did and printed
#[derive(clap::Args)]
pub struct Log {
    #[command(flatten)]
    target: Target,

    /// Show what its check printed instead
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    format: Format,
}

impl Log {
    pub async fn run(self, host: Host) -> Result<u8> {
        let here = super::repo_here(&host).await.ok();
        let found = self.target.find_in(&host, here.as_ref(), Purpose::Look).await?;
        let (attempt, id) = (found.attempt(), &found.attempt().id);
        let unchecked = || Problem::usage(format!("{id} has not been checked"), format!("yolo show {id}"));
        let path = match self.check {
            true => found.files.path().join(&attempt.check.as_ref().ok_or_else(unchecked)?.log),
            false => found.files.log(found.index()),
        };
        let log = match std::fs::read(&path) {
            // Its command never started.
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            log => log.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let log = Filter::default().push(&log);
        if self.format.json {
            return output::json(&json!({"id": id, "log": plain(&log)})).map(|()| 0);
        }
        let reset = if log.contains('\x1b') { "\x1b[0m" } else { "" };
        self.format.print(&host, here.as_ref(), &(log + reset)).await
    }
}
