//! The variables in a `devcontainer.json`, and its commands as shell scripts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use yolo_protocol::layout::WORKSPACE;

use super::MAX_BYTES;
use super::folders::Folders;
use crate::text::shell_word;

/// `${NAME}`, `${NAME:ARGUMENT}` or `${NAME:ARGUMENT:DEFAULT}`.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{(\w+)(?::([^:}]*)(?::([^}]*))?)?\}").expect("it is valid"));

#[derive(Default)]
pub struct Values {
    pub folders: Folders,
    /// Those that were asked for. None is ever read.
    pub host_variables: BTreeSet<String>,
}

impl Values {
    /// A null value unsets its variable.
    pub fn variables(&mut self, table: &Value) -> Option<Vec<(String, Option<String>)>> {
        let variable = |(name, value): (&String, &Value)| {
            let value = if value.is_null() { None } else { Some(self.word(value)?) };
            (!name.is_empty() && !name.contains(['=', '\0'])).then(|| (name.clone(), value))
        };
        table.as_object()?.iter().map(variable).collect()
    }

    /// An object's commands run at once, since one may wait for another.
    pub fn steps(&mut self, value: &Value) -> Option<Vec<String>> {
        let Value::Object(named) = value else { return Some(Vec::from_iter(self.command(value)?)) };
        let commands = named.values().map(|value| self.command(value)).collect::<Option<Vec<_>>>()?;
        let commands = Vec::from_iter(commands.into_iter().flatten());
        if commands.len() <= 1 {
            return Some(commands);
        }
        let started = commands.iter().map(|command| format!("{command} & set -- \"$@\" $!; "));
        Some(vec![format!("(set --; {}for job; do wait \"$job\" || exit; done)", String::from_iter(started))])
    }

    /// One command of a script, or none for an empty one. A string has a shell of its own, and a list has none.
    fn command(&mut self, value: &Value) -> Option<Option<String>> {
        let words = match value {
            Value::String(line) if line.trim().is_empty() => Vec::new(),
            Value::String(_) => {
                let line = self.word(value)?;
                let line = inherited(&line, |name, default| format!("${{{name}:-{default}}}"));
                vec!["sh".into(), "-c".into(), shell_word(&line)]
            }
            Value::Array(words) => {
                words.iter().map(|word| Some(argument(&self.word(word)?))).collect::<Option<_>>()?
            }
            _ => return None,
        };
        Some((!words.is_empty()).then(|| words.join(" ")))
    }

    fn word(&mut self, value: &Value) -> Option<String> {
        match value {
            Value::String(text) if !text.contains('\0') => Some(self.expand(text)),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => None,
        }
    }

    pub fn expand(&mut self, text: &str) -> String {
        let expand = |found: &Captures| match (&found[1], found.get(2)) {
            ("localWorkspaceFolder", None) => WORKSPACE.into(),
            ("containerWorkspaceFolder", None) => self.folders.working(),
            ("containerWorkspaceFolderBasename", None) => {
                self.folders.working().rsplit('/').next().unwrap_or_default().into()
            }
            ("devcontainerId", None) => "yolo".into(),
            ("localEnv" | "env", Some(name)) => {
                self.host_variables.insert(name.as_str().into());
                default_of(found).into()
            }
            _ => found[0].to_owned(),
        };
        VARIABLE.replace_all(&self.folders.moved(text), expand).into()
    }

    /// It stops at the first step that fails.
    pub fn script(&self, mut steps: Vec<String>) -> Option<String> {
        let folder = self.folders.working();
        if folder != WORKSPACE && !steps.is_empty() {
            steps.insert(0, format!("cd {}", shell_word(&folder)));
        }
        (!steps.is_empty()).then(|| steps.join(" &&\n"))
    }
}

fn default_of<'a>(found: &Captures<'a>) -> &'a str {
    found.get(3).map_or("", |default| default.as_str())
}

/// The name in a `${containerEnv:NAME}`, if a shell could spell it.
fn inherited_name<'a>(found: &Captures<'a>) -> Option<&'a str> {
    let name = found.get(2).filter(|_| &found[1] == "containerEnv")?.as_str();
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_plain && name.starts_with(|first: char| !first.is_ascii_digit())).then_some(name)
}

/// Replaces each `${containerEnv:NAME:DEFAULT}`.
fn inherited(text: &str, replace: impl Fn(&str, &str) -> String) -> String {
    let replace = |found: &Captures| {
        inherited_name(found).map_or(found[0].into(), |name| replace(name, default_of(found)))
    };
    VARIABLE.replace_all(text, replace).into()
}

/// Variables that repeat each other could otherwise grow without bound.
pub fn with_known(value: &str, known: &BTreeMap<String, String>) -> String {
    let mut room = (MAX_BYTES as usize).saturating_sub(known.values().map(String::len).sum());
    let replace = |found: &Captures| {
        let value =
            inherited_name(found).and_then(|name| known.get(name)).filter(|value| value.len() <= room);
        room -= value.map_or(0, String::len);
        value.map_or(&found[0], String::as_str).to_owned()
    };
    VARIABLE.replace_all(value, replace).into()
}

/// One word of a script, in which only `${containerEnv:NAME}` is expanded. It is never taken for a keyword.
fn argument(text: &str) -> String {
    let escaped = |text: &str| text.replace('\'', r"'\''");
    let word = inherited(&escaped(text), |name, default| {
        let default = default.replace(r"'\''", "'").replace(['\\', '"', '$', '`'], "");
        format!("'\"${{{name}:-{default}}}\"'")
    });
    format!("'{word}'")
}
