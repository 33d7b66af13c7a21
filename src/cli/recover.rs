use std::path::{Component, Path};
use std::time::Instant;

use anyhow::Result;

use super::options::MachineOptions;
use super::summary::Summary;
use super::{repo_here, watched};
use crate::config::Settings;
use crate::host::Host;
use crate::run::recover::recover;

/// Make a branch of the work of a run that ended without a result
#[derive(clap::Args)]
pub struct Recover {
    /// A run or an attempt [default: the only one in this repository that needs it]
    run: Option<String>,

    /// Give up the changes to this file or folder, named from the top of the repository
    #[arg(long, value_name = "PATH", value_parser = below_top)]
    without: Vec<String>,

    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    machine: MachineOptions,
}

fn below_top(path: &str) -> Result<String, &'static str> {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir).collect::<Vec<_>>();
    let is_below = !parts.is_empty() && parts.iter().all(|part| matches!(part, Component::Normal(_)));
    is_below.then(|| path.into()).ok_or("name a file or folder inside the repository, such as: build/output")
}

impl Recover {
    pub async fn run(self, host: Host) -> Result<u8> {
        let started = Instant::now();
        let here = repo_here(&host).await.ok();
        let settings = Settings::load(&host, None, self.machine.layer())?;
        let outcome = watched(&host, async |context| {
            recover(context, self.run.as_deref(), here, settings, &self.without).await
        })
        .await?;
        let summary = Summary { started, json: self.json, publishes: false, patch: None };
        summary.tell(&outcome)?;
        summary.conclude(&outcome)
    }
}
