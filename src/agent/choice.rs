//! From `--agent` to an agent, a model and a credential.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::str::FromStr;

use anyhow::{Result, ensure};

use super::{Agent, Custom, built_in};
use crate::error::{Problem, nearest};
use crate::gateway::{APIS, Api, Credential, Providers};
use crate::host::Host;

/// `NAME[:[PROVIDER/]MODEL]`.
#[derive(Debug, Clone, PartialEq)]
pub struct AgentChoice {
    pub name: String,
    pub model: Option<String>,
}

impl AgentChoice {
    /// Each provider's own agent.
    pub fn of_makers() -> Vec<Self> {
        let makers = built_in().into_iter().filter(|agent| agent.providers().len() == 1);
        makers.map(|agent| Self { name: agent.name().into(), model: None }).collect()
    }
}

impl FromStr for AgentChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, model) = text.split_once(':').map_or((text, None), |(name, model)| (name, Some(model)));
        if model.is_some_and(|model| model.is_empty() || model.contains(char::is_whitespace)) {
            return Err(format!("write the model's name after the colon, as in {name}:MODEL"));
        }
        Ok(Self { name: name.trim().to_lowercase(), model: model.map(String::from) })
    }
}

impl fmt::Display for AgentChoice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.name)?;
        self.model.iter().try_for_each(|model| write!(out, ":{model}"))
    }
}

/// An agent, and what it works with.
pub struct Worker {
    pub choice: AgentChoice,
    pub agent: Rc<dyn Agent>,
    /// As the provider calls it.
    pub model: Option<String>,
    pub credential: Credential,
}

/// The agents and providers that the settings add.
#[derive(Debug, Default)]
pub struct Roster {
    pub customs: BTreeMap<String, Custom>,
    pub providers: Providers,
}

impl Roster {
    pub fn agents(&self) -> impl Iterator<Item = Rc<dyn Agent>> {
        built_in().into_iter().chain(self.customs.values().map(|custom| Rc::new(custom.clone()) as _))
    }

    pub fn agent(&self, name: &str) -> Result<Rc<dyn Agent>> {
        let unknown = || {
            let names = self.agents().map(|agent| agent.name().to_owned()).collect::<Vec<_>>().join(", ");
            Problem::usage(
                format!("there is no agent `{name}`"),
                format!("choose from {names}, and add :MODEL if you like"),
            )
        };
        Ok(self.agents().find(|agent| agent.name() == name).ok_or_else(unknown)?)
    }

    /// The agents that were asked for or, failing that, the first that the user is set up for.
    pub fn choose(&self, host: &Host, wanted: &[AgentChoice]) -> Result<Vec<Worker>> {
        let first_of = |choices: &[AgentChoice]| {
            let workers = choices.iter().filter_map(|choice| self.worker(host, choice).transpose());
            best(workers)?.ok_or_else(|| self.unready(choices).into())
        };
        if wanted.is_empty() {
            Ok(vec![first_of(&AgentChoice::of_makers())?])
        } else {
            wanted.chunks(1).map(first_of).collect()
        }
    }

    /// `None` when the user has no key, login or server for it.
    pub fn worker(&self, host: &Host, choice: &AgentChoice) -> Result<Option<Worker>> {
        let agent = self.agent(&choice.name)?;
        let (providers, model) = self.split(agent.as_ref(), choice.model.as_deref());
        let with = |provider| {
            let undefined =
                format!("the agent {} names the provider `{provider}`, which is not defined", agent.name());
            let known = || APIS.iter().map(|api| api.name).chain(self.providers.keys().map(String::as_str));
            let hint = || match nearest(provider, known()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("add [providers.{provider}] to your settings"),
            };
            ensure!(known().any(|name| name == provider), Problem::usage(undefined, hint()));
            let worker = |credential| Worker {
                choice: choice.clone(),
                agent: agent.clone(),
                model: model.map(String::from),
                credential,
            };
            Ok(Credential::find(host, &self.providers, provider, agent.may_log_in())?.map(worker))
        };
        best(providers.into_iter().filter_map(|provider| with(provider).transpose()))?
            .map(Worker::checked)
            .transpose()
    }

    fn unready(&self, choices: &[AgentChoice]) -> Problem {
        let (mut titles, mut hints) = (Vec::new(), Vec::new());
        for (choice, agent) in
            choices.iter().filter_map(|choice| Some((choice, self.agent(&choice.name).ok()?)))
        {
            let login = if agent.may_log_in() {
                format!(", or log in with `{}`", agent.name())
            } else {
                String::new()
            };
            let apis =
                self.split(agent.as_ref(), choice.model.as_deref()).0.into_iter().filter_map(Api::named);
            hints.extend(apis.map(|api| {
                format!("export {}=<your key>  # for {}{login}", api.key_variable(), agent.title())
            }));
            titles.push(agent.title().to_owned());
        }
        Problem::failure(
            format!("there is no API key or login for {}", titles.join(" or ")),
            hints.join("\n"),
        )
    }

    /// The providers to try, and the model's own name. Many names have a slash of their own, such as
    /// `openai/gpt-oss` at a router, so a maker's name counts only for an agent that has a choice.
    fn split<'a>(&self, agent: &'a dyn Agent, model: Option<&'a str>) -> (Vec<&'a str>, Option<&'a str>) {
        let usual = agent.providers();
        let is_provider = |name: &str| match Api::named(name) {
            Some(_) => usual.len() > 1,
            None => self.providers.contains_key(name),
        };
        match model.and_then(|model| model.split_once('/')) {
            Some((provider, model)) if is_provider(provider) => {
                (vec![provider], Some(model).filter(|model| !model.is_empty()))
            }
            _ => (usual, model),
        }
    }
}

impl Worker {
    fn checked(self) -> Result<Self> {
        let provider = &self.credential.provider;
        let (name, title, api) = (self.agent.name(), self.agent.title(), self.credential.api);
        let mismatch = format!("{title} does not speak the {} API of the provider {provider}", api.name);
        ensure!(
            self.agent.speaks(api),
            Problem::usage(mismatch, format!("use --agent opencode:{provider}/MODEL"))
        );
        let unnamed =
            format!("{title} needs to be told which model of {} to use", self.credential.destination());
        ensure!(
            self.model.is_some() || self.agent.can_pick_model(&self.credential),
            Problem::usage(unnamed, format!("add: --agent {name}:{provider}/MODEL"))
        );
        Ok(self)
    }
}

/// The first with a key, which wins over a login and over a server that takes none; else the first.
fn best(workers: impl Iterator<Item = Result<Worker>>) -> Result<Option<Worker>> {
    let mut first = None;
    for worker in workers {
        match worker? {
            worker if worker.credential.is_key() => return Ok(Some(worker)),
            worker => first = first.or(Some(worker)),
        }
    }
    Ok(first)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::{OPENAI, Provider};

    fn chosen(wanted: &str, variables: &[&str]) -> String {
        let variables = variables.iter().map(|name| (name.into(), "http://made-up.test".into())).collect();
        let host = Host::new(variables, "/nonexistent".into(), "/".into());
        let local =
            Provider { api: &OPENAI, url: "http://local.test".parse().ok(), key: None, takes_login: false };
        let roster = Roster { providers: [("local".into(), local)].into(), ..Roster::default() };
        match roster
            .choose(&host, &Vec::from_iter(wanted.parse().ok().filter(|_| !wanted.is_empty())))
            .as_deref()
        {
            Ok([Worker { agent, model, credential, .. }]) => {
                format!("{} {} {}", agent.name(), model.as_deref().unwrap_or("-"), credential.describe())
            }
            Ok(_) => panic!("one was asked for"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_model_and_the_keys_pick_the_provider() {
        let (anthropic, gemini, openai) = ("ANTHROPIC_BASE_URL", "GEMINI_API_KEY", "OPENAI_API_KEY");
        for (wanted, variables, expected) in [
            ("", &[anthropic][..], "claude - no key"),
            ("", &[anthropic, gemini], "gemini - the key in GEMINI_API_KEY"),
            ("Codex:openai/oss", &[openai], "codex openai/oss the key in OPENAI_API_KEY"),
            ("codex:local/q:8b", &[openai], "codex q:8b no key"),
            ("opencode:google/g", &[openai, gemini], "opencode g the key in GEMINI_API_KEY"),
            ("opencode:local/", &[], "opencode needs to be told which model of http://local.test to use"),
            ("claude:local/q", &[], "Claude Code does not speak the openai API of the provider local"),
            ("gemini", &[openai], "there is no API key or login for Gemini CLI"),
        ] {
            assert_eq!(chosen(wanted, variables), expected);
        }
    }
}
