//! The coding agents: one small adapter each, which says how to start it and how to read it.

mod claude;
mod codex;

use std::str::FromStr;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use yolo_protocol::layout::{GATEWAY_PORT, SHARE, share};

use crate::error::Problem;
use crate::gateway::{Credential, Provider};
use crate::host::Host;
use crate::image::npm::Package;

/// In order of preference.
pub static AGENTS: [&dyn Agent; 2] = [&claude::Claude, &codex::Codex];

pub trait Agent: Sync {
    /// What `--agent` takes.
    fn name(&self) -> &'static str;
    fn title(&self) -> &'static str;
    fn provider(&self) -> &'static Provider;
    fn package(&self) -> Package;
    /// The agent reads its prompt from standard input. `instructions` come on top of its own.
    fn launch(&self, model: Option<&str>, instructions: &str, resumes: bool) -> Launch;
    /// The folder below the home folder that holds all that resuming needs.
    fn conversation_folder(&self) -> &'static str;
    /// What a resumed agent used, from what it reports and what its conversation had used before.
    fn used_since(&self, reported: Usage, _before: Usage) -> Usage {
        reported
    }
    /// Reads one of the agent's JSON lines. Unknown ones mean nothing.
    fn read(&self, line: &Value) -> Vec<Step>;
}

pub struct Launch {
    pub argv: Vec<String>,
    pub env: Vec<(&'static str, String)>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Said(String),
    /// A verb, and what it acts on.
    Did(String, String),
    /// A setback that the agent may get over.
    Stumbled(String),
    Used(Usage),
    Failed(String),
    Finished,
}

/// As the agent reports it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
}

impl Usage {
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: with(self.input_tokens, other.input_tokens),
            output_tokens: with(self.output_tokens, other.output_tokens),
            cached_tokens: with(self.cached_tokens, other.cached_tokens),
        }
    }
}

/// `NAME[:MODEL]`.
#[derive(Clone)]
pub struct AgentChoice {
    pub agent: &'static dyn Agent,
    pub model: Option<String>,
}

impl FromStr for AgentChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, model) = text.split_once(':').map_or((text, None), |(name, model)| (name, Some(model)));
        let Some(&agent) = AGENTS.iter().find(|agent| agent.name().eq_ignore_ascii_case(name.trim())) else {
            return Err(format!(
                "choose {}, and add :MODEL if you like",
                AGENTS.map(Agent::name).join(" or ")
            ));
        };
        if model.is_some_and(|model| model.is_empty() || model.contains(char::is_whitespace)) {
            return Err(format!("write the model's name after the colon, as in {name}:MODEL"));
        }
        Ok(Self { agent, model: model.map(String::from) })
    }
}

impl std::fmt::Display for AgentChoice {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(self.agent.name())?;
        self.model.iter().try_for_each(|model| write!(out, ":{model}"))
    }
}

impl std::fmt::Debug for AgentChoice {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{self}")
    }
}

/// An agent, and the key that it works with.
pub struct Worker {
    pub choice: AgentChoice,
    pub credential: Credential,
}

/// The agents that were asked for or, failing that, the first that the user has a key for.
pub fn choose(host: &Host, wanted: &[AgentChoice]) -> Result<Vec<Worker>> {
    if wanted.is_empty() {
        return Ok(vec![first_with_key(host, &AGENTS.map(|agent| AgentChoice { agent, model: None }))?]);
    }
    wanted.chunks(1).map(|choice| first_with_key(host, choice)).collect()
}

fn first_with_key(host: &Host, choices: &[AgentChoice]) -> Result<Worker> {
    for choice in choices {
        if let Some(credential) = choice.agent.provider().credential(host)? {
            return Ok(Worker { choice: choice.clone(), credential });
        }
    }
    let titles = choices.iter().map(|choice| choice.agent.title()).collect::<Vec<_>>();
    let exports = choices.iter().map(|AgentChoice { agent, .. }| {
        format!("export {}=<your key>  # for {}", agent.provider().key_variable(), agent.title())
    });
    Err(Problem::failure(
        format!("there is no API key for {}", titles.join(" or ")),
        exports.collect::<Vec<_>>().join("\n"),
    )
    .into())
}

fn in_layer(path: &str) -> String {
    format!("{SHARE}/{}/{path}", share::AGENT)
}

fn gateway_url() -> String {
    format!("http://127.0.0.1:{GATEWAY_PORT}")
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
