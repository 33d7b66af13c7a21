use anyhow::Result;

use super::terminal::say;
use super::watched;
use crate::agent::AgentChoice;
use crate::config::{Layer, Settings};
use crate::host::Host;
use crate::image::base::BaseImage;

/// Manage what VMs boot from
#[derive(clap::Subcommand)]
pub enum Image {
    /// Build the kernel and the base system, as the first run would
    Build {
        /// Build anew, to get Debian's latest updates
        #[arg(long)]
        fresh: bool,

        /// Download these agents too
        #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
        agent: Vec<AgentChoice>,
    },
}

impl Image {
    pub async fn run(self, host: Host) -> Result<u8> {
        let Self::Build { fresh, agent } = self;
        let settings = Settings::load(&host, None, Layer::default())?;
        let agents =
            agent.iter().map(|choice| settings.roster.agent(&choice.name)).collect::<Result<Vec<_>>>()?;
        let image = watched(&host, async |context| {
            let (host, reporter, mirror) =
                (&context.host, &context.reporter, settings.debian_mirror.as_ref());
            let build = async {
                let image = if fresh {
                    BaseImage::rebuild(host, mirror, reporter).await?
                } else {
                    BaseImage::ensure(host, mirror, reporter).await?
                };
                for package in agents.iter().filter_map(|agent| agent.package()) {
                    package.ensure(host, reporter).await?;
                }
                Ok(image)
            };
            context.interrupts.cancel(build).await
        });
        say(format_args!("the base system is ready in {}", image.await?.folder.display()));
        Ok(0)
    }
}
