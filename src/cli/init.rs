use anyhow::Result;

use crate::host::Host;

/// Write what yolo detects in this repository to a commented yolo.toml
#[derive(clap::Args)]
pub struct Init {}

impl Init {
    pub async fn run(self, host: Host) -> Result<u8> {
        let repo = super::repo_here(&host).await?;
        let _files = repo.survey(repo.resolve("HEAD").await?).await?.files;
        Ok(0)
    }
}
