//! What the user lets a guest reach, besides the registries.

use std::fmt::Display;

use super::{Allowance, Mode, Pattern, SecretRule};

#[derive(Debug, Clone, Default)]
pub struct Access {
    pub allow: Vec<Pattern>,
    pub allow_write: Vec<Pattern>,
    pub host_ports: Vec<u16>,
    pub secrets: Vec<SecretRule>,
    /// The registries whose token, from their package manager's settings, the host adds.
    pub registry_tokens: Vec<Pattern>,
}

impl Access {
    pub fn plus(self, other: Self) -> Self {
        Self {
            allow: union(self.allow, other.allow),
            allow_write: union(self.allow_write, other.allow_write),
            host_ports: union(self.host_ports, other.host_ports),
            secrets: union(self.secrets, other.secrets),
            registry_tokens: union(self.registry_tokens, other.registry_tokens),
        }
    }

    pub fn add(&mut self, Allowance { host, writes }: Allowance) {
        if writes { &mut self.allow_write } else { &mut self.allow }.push(host);
    }

    pub fn is_empty(&self) -> bool {
        self.rights().next().is_none()
    }

    /// As in "the VM can ...".
    pub fn describe(&self, mode: Mode) -> String {
        let basics = match mode {
            Mode::Off => "reach no network",
            Mode::Allowlist => "download from package registries",
            Mode::Open => "reach any public address",
        };
        self.rights().fold(basics.into(), |text, right| format!("{text}; {right}"))
    }

    fn rights(&self) -> impl Iterator<Item = String> {
        let rights = [
            listed("download from", &self.allow),
            listed("send to", &self.allow_write),
            listed("reach the host's port", &self.host_ports),
            listed("use the secret", &self.secrets),
            listed("use the registry token for", &self.registry_tokens),
        ];
        rights.into_iter().flatten()
    }
}

fn listed(right: &str, items: &[impl Display]) -> Option<String> {
    let items = items.iter().map(ToString::to_string).collect::<Vec<_>>();
    (!items.is_empty()).then(|| format!("{right} {}", items.join(", ")))
}

fn union<T: PartialEq>(mut all: Vec<T>, more: Vec<T>) -> Vec<T> {
    for item in more {
        if !all.contains(&item) {
            all.push(item);
        }
    }
    all
}
