use std::time::Instant;

use anyhow::Result;

use super::options::MachineOptions;
use super::summary::Summary;
use super::{current_folder, watched};
use crate::config::Settings;
use crate::host::Host;
use crate::repo::Repo;
use crate::run::recover::recover;

/// Make a branch of the work of a run that ended without a result
#[derive(clap::Args)]
pub struct Recover {
    /// The run's id [default: the only one in this repository that needs it]
    run: Option<String>,

    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    machine: MachineOptions,
}

impl Recover {
    pub async fn run(self, host: Host) -> Result<u8> {
        let started = Instant::now();
        let here = Repo::discover(&host, &current_folder()?).await.ok();
        let settings = Settings::load(&host, None, self.machine.layer())?;
        let outcome =
            watched(host, async |context| recover(context, self.run.as_deref(), here, &settings).await)
                .await?;
        Summary { outcome, started, json: self.json, patch: None, passes_on_status: false }.print()
    }
}
