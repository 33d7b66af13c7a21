use anyhow::Result;

use super::terminal::{self, say};
use super::{repo_here, view};
use crate::config::{self, Grants};
use crate::host::Host;
use crate::text::name;

/// Let this repository's yolo.toml and dev container widen access, until that part of them changes
#[derive(clap::Args)]
pub struct Trust {
    /// Only print what it asks for
    #[arg(long)]
    show: bool,

    /// Take the trust back
    #[arg(long, conflicts_with = "show")]
    revoke: bool,
}

impl Trust {
    pub async fn run(self, host: Host) -> Result<u8> {
        let repo = repo_here(&host).await?;
        let grants = Grants::of(&host, &repo);
        if self.revoke {
            grants.trusted().map(|_| grants.revoke()).transpose()?;
            say("this repository's yolo.toml is not trusted");
            return Ok(0);
        }
        let wishes = config::wishes(&repo)?;
        if wishes.is_empty() {
            say("no yolo.toml here asks for anything that needs your trust");
            return Ok(0);
        }
        let lines = wishes.to_string().lines().map(|line| name(line.as_bytes()) + "\n").collect::<String>();
        terminal::write(&format!("this repository asks for:\n{}", view::indented(&lines)));
        if !self.show {
            grants.trust(&wishes)?;
        }
        if grants.trusted() == Some(wishes) {
            say("that is trusted, until it changes");
            terminal::step("undo:", "yolo trust --revoke");
        } else {
            terminal::step("grant:", "yolo trust");
        }
        Ok(0)
    }
}
