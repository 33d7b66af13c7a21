//! The coding agents: one small adapter each, which says how to start it and how to read it.

mod choice;
mod claude;
mod codex;
mod custom;
mod gemini;
mod opencode;

use std::rc::Rc;

use serde_json::Value;
use yolo_protocol::layout::{GATEWAY_PORT, SHARE, share};

pub use self::choice::{AgentChoice, Roster, Worker};
pub use self::custom::Custom;
use crate::gateway::{Api, Credential};
use crate::image::npm::Package;

/// In order of preference.
pub fn built_in() -> [Rc<dyn Agent>; 4] {
    [Rc::new(claude::Claude), Rc::new(codex::Codex), Rc::new(gemini::Gemini), Rc::new(opencode::Opencode)]
}

pub trait Agent {
    /// What `--agent` takes.
    fn name(&self) -> &str;
    fn title(&self) -> &str;
    /// The providers that it works with unless the model names another, in order of preference.
    fn providers(&self) -> Vec<&str>;
    fn speaks(&self, api: &Api) -> bool {
        self.providers().contains(&api.name)
    }
    /// Whether it is its provider's own, and so may use the user's subscription.
    fn may_log_in(&self) -> bool {
        false
    }
    /// Whether it asks for a model that the provider has when none is named.
    fn can_pick_model(&self, _credential: &Credential) -> bool {
        true
    }
    fn package(&self) -> Option<Package>;
    /// The agent reads its prompt from standard input.
    fn launch(&self, brief: &Brief) -> Launch;
    /// The folder below the home folder that holds all that resuming needs.
    fn conversation_folder(&self) -> Option<&'static str>;
    /// Without one, its output is shown as it is, and its exit status tells how it fared.
    fn reader(&self) -> Option<Reader>;
}

/// Reads one of an agent's JSON lines. Unknown ones mean nothing.
pub type Reader = fn(&Value) -> Vec<Step>;

pub struct Brief<'a> {
    pub model: Option<&'a str>,
    pub credential: &'a Credential,
    /// These come on top of the agent's own.
    pub instructions: &'a str,
    pub resumes: bool,
    /// Whether the provider may search and fetch for it.
    pub has_provider_tools: bool,
}

#[derive(Default)]
pub struct Launch {
    pub argv: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    /// Paths in the guest, and their text.
    pub files: Vec<(String, String)>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Said(String),
    /// The next piece of what it is saying.
    SaidMore(String),
    /// A verb, and what it acts on.
    Did(String, String),
    /// A setback that the agent may get over.
    Stumbled(String),
    Failed(String),
    Finished,
}

impl Step {
    fn tool(name: &Value, is_shell: bool, input: &Value) -> Self {
        let verb = if is_shell { "$".into() } else { text(name).to_lowercase() };
        let fields = "command file_path filePath notebook_path pattern dir_path url description skill query";
        Self::Did(verb, fields.split(' ').find_map(|field| input.get(field)).map(text).unwrap_or_default())
    }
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

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
