use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::options::RunOptions;
use crate::agent::{self, AgentChoice};
use crate::error::Problem;
use crate::host::Host;
use crate::run::Job;

/// More than any model takes.
const MAX_PROMPT_BYTES: u64 = 4 << 20;

/// Have an agent work on a prompt in a VM, and get its changes as a branch
#[derive(clap::Args)]
#[command(after_help = "Example: yolo task \"fix the failing test\"")]
pub struct Task {
    /// What to do; `-` reads it from standard input
    #[arg(required_unless_present = "file")]
    prompt: Vec<String>,

    /// Read the prompt from a file
    #[arg(long, conflicts_with = "prompt")]
    file: Option<PathBuf>,

    /// claude or codex, and optionally its model [default: the first that you have a key for]
    #[arg(long, value_name = "NAME[:MODEL]")]
    agent: Option<AgentChoice>,

    #[command(flatten)]
    options: RunOptions,
}

impl Task {
    pub async fn run(self, host: Host) -> Result<u8> {
        let prompt = match (&self.file, self.prompt.join(" ")) {
            (Some(file), _) => read_prompt(File::open(file), &file.display())?,
            (None, words) if words == "-" => read_prompt(Ok(io::stdin()), &"standard input")?,
            (None, words) => words,
        };
        let prompt = prompt.trim().to_owned();
        ensure!(
            !prompt.is_empty(),
            Problem::usage(
                "the prompt is empty",
                "say what to do, as in: yolo task \"fix the failing test\""
            )
        );
        let job = |host: &Host, wanted| {
            agent::choose(host, wanted).map(|(agent, credential)| Job::Task { prompt, agent, credential })
        };
        self.options.run(host, self.agent, Box::new(tokio::io::empty()), job).await
    }
}

fn read_prompt(source: io::Result<impl Read>, name: &dyn Display) -> Result<String> {
    let unreadable = |why: &dyn Display| {
        Problem::usage(
            format!("cannot read the prompt from {name}: {why}"),
            "give a text file of at most 4 MiB",
        )
    };
    let mut bytes = Vec::new();
    source
        .and_then(|source| source.take(MAX_PROMPT_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(&error))?;
    ensure!(bytes.len() as u64 <= MAX_PROMPT_BYTES, unreadable(&"it is too long"));
    Ok(crate::text::decode(&bytes).map_err(|error| unreadable(&error))?)
}
