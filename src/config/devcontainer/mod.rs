//! The part of a repository's `devcontainer.json` that a VM can follow.

mod folders;
#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use rustix::fs::{Mode, OFlags};
use serde_json::{Map, Value};

use self::folders::Folders;
use self::values::{Values, with_known};
use crate::image::oci::Source;
use crate::text;

const FOLDER: &str = ".devcontainer";
const MAX_BYTES: u64 = 64 << 10;
const SETUP_KEYS: [&str; 3] = ["onCreateCommand", "updateContentCommand", "postCreateCommand"];
const START_KEY: &str = "postStartCommand";
const ENV_KEYS: [&str; 2] = ["containerEnv", "remoteEnv"];
/// These serve an editor, or ask for what the VM gives anyway.
const NEEDLESS_KEYS: &str = "$schema name customizations extensions settings forwardPorts portsAttributes \
    otherPortsAttributes appPort postAttachCommand shutdownAction waitFor userEnvProbe updateRemoteUserUID \
    overrideCommand overrideFeatureInstallOrder init privileged capAdd securityOpt";

#[derive(Debug, Default)]
pub struct Devcontainer {
    /// From a registry only.
    pub image: Option<Source>,
    /// A value may hold `${containerEnv:NAME}` or `${containerEnv:NAME:DEFAULT}`.
    pub env: Vec<(String, String)>,
    /// Shell scripts for the top of the workspace. Each stops at its first failure.
    pub setup: Option<String>,
    pub start: Option<String>,
    /// What is not supported, or why the file cannot be used.
    pub notices: Vec<String>,
}

/// `None` if the checkout has no such file.
pub fn read(checkout: &Path) -> Option<Devcontainer> {
    let unused = |notice| Devcontainer { notices: vec![notice], ..Devcontainer::default() };
    let shown = |path: &PathBuf| text::name(path.as_os_str().as_encoded_bytes());
    Some(match &candidates(checkout)[..] {
        [] => return None,
        [path] => match load(checkout, path) {
            Ok(keys) => Reader::default().read(keys, &shown(path)),
            Err(error) => {
                unused(format!("{} is not used: {}", shown(path), text::headline(&error.to_string(), 200)))
            }
        },
        several => unused(format!(
            "no dev container is used, because there are several: {}",
            text::names(&Vec::from_iter(several.iter().map(shown)))
        )),
    })
}

fn candidates(checkout: &Path) -> Vec<PathBuf> {
    let exists = |path: &PathBuf| checkout.join(path).symlink_metadata().is_ok();
    let folder = checkout.join(FOLDER);
    if folder.is_symlink() {
        return vec![FOLDER.into()];
    }
    let usual = [Path::new(FOLDER).join("devcontainer.json"), ".devcontainer.json".into()];
    if let Some(path) = usual.into_iter().find(exists) {
        return vec![path];
    }
    let folders = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = folders.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let paths = folders.map(|entry| Path::new(FOLDER).join(entry.file_name()).join("devcontainer.json"));
    Vec::from_iter(paths.filter(exists).collect::<BTreeSet<_>>())
}

fn load(checkout: &Path, path: &Path) -> Result<Map<String, Value>> {
    let path = checkout.join(path);
    ensure!(!path.is_symlink(), "it is a symbolic link");
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(&path, flags, Mode::empty())?);
    ensure!(file.metadata()?.is_file(), "it is not a file");
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {} KiB", MAX_BYTES >> 10);
    let text = text::decode(&bytes).map_err(|cause| anyhow!(cause))?;
    match jsonc_parser::parse_to_serde_value(&text, &Default::default())? {
        Value::Object(keys) => Ok(keys),
        _ => bail!("it is not a JSON object"),
    }
}

#[derive(Default)]
struct Reader {
    values: Values,
    invalid: Vec<String>,
}

impl Reader {
    fn read(mut self, mut keys: Map<String, Value>, file: &str) -> Devcontainer {
        self.values.folders = Folders::take(&mut keys);
        let image = self
            .take(&mut keys, "image", |values, value| Source::in_registry(&values.expand(value.as_str()?)));
        let mut env = BTreeMap::new();
        for key in ENV_KEYS {
            for (name, value) in self.take(&mut keys, key, Values::variables).unwrap_or_default() {
                // `remoteEnv` builds on `containerEnv`.
                let value = value.map(|value| with_known(&value, &env));
                env.remove(&name);
                env.extend(value.map(|value| (name, value)));
            }
        }
        let mut script = |names: &[&str]| {
            let steps = names.iter().filter_map(|key| self.take(&mut keys, key, Values::steps)).flatten();
            let steps = Vec::from_iter(steps);
            self.values.script(steps)
        };
        let (mut setup, mut start) = (script(&SETUP_KEYS), script(&[START_KEY]));

        let is_idle = |value: &Value| {
            value.is_null()
                || value.as_object().is_some_and(Map::is_empty)
                || value.as_array().is_some_and(Vec::is_empty)
        };
        keys.retain(|key, value| !text::is_among(NEEDLESS_KEYS, key) && !is_idle(value));
        let mut notices = Vec::new();
        if !keys.is_empty() {
            notices.push(format!("{file}: not supported, and left out: {}", listed(keys.keys())));
        }
        if !self.invalid.is_empty() {
            notices.push(format!("{file}: not valid, and left out: {}", listed(&self.invalid)));
        }
        // They would fail without the system that they were written for, and take the run with them.
        let lacks_system =
            ["build", "dockerFile", "dockerComposeFile"].iter().any(|key| keys.contains_key(*key));
        if (lacks_system && image.is_none()) || self.invalid.iter().any(|key| key == "image") {
            if setup.take().is_some() | start.take().is_some() | !std::mem::take(&mut env).is_empty() {
                notices.push(format!(
                    "{file}: its commands and variables are left out too, since they need its image; \
                     build that, and name it with --image"
                ));
            }
        } else if !self.values.host_variables.is_empty() {
            let names = listed(&self.values.host_variables);
            notices.push(format!(
                "{file}: the host's variables are never read, so these count as unset: {names}"
            ));
        }
        Devcontainer { image, env: env.into_iter().collect(), setup, start, notices }
    }

    fn take<T>(
        &mut self,
        keys: &mut Map<String, Value>,
        key: &str,
        parse: impl FnOnce(&mut Values, &Value) -> Option<T>,
    ) -> Option<T> {
        let parsed = parse(&mut self.values, &keys.remove(key).filter(|value| !value.is_null())?);
        self.invalid.extend(parsed.is_none().then(|| key.into()));
        parsed
    }
}

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    text::headline(&text::name(Vec::from_iter(names.into_iter().cloned()).join(", ").as_bytes()), 300)
}
