//! The user's login for one registry, from where Docker and Podman keep it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use oci_spec::distribution::Reference;
use secrecy::SecretString;
use serde_json::Value;
use tokio::process::Command;

use crate::event::Reporter;
use crate::host::Host;
use crate::process::{Failed, Run};
use crate::text;

/// A helper may ask the user to unlock a key ring.
const HELPER_PATIENCE: Duration = Duration::from_secs(120);
/// The user name by which a helper says that its secret is an identity token.
const TOKEN_USER: &str = "<token>";

pub enum Login {
    Password {
        user: String,
        password: SecretString,
    },
    /// An OAuth refresh token, for the registry's token service.
    Identity(SecretString),
    /// For the registry itself.
    Bearer(SecretString),
}

/// The login, and the file that led to it. A broken file or helper must not keep a public image away.
pub async fn find(host: &Host, reference: &Reference, reporter: &Reporter) -> Option<(Login, PathBuf)> {
    for file in files(host) {
        match in_file(host, &file, reference).await {
            Ok(Some(login)) => return Some((login, file)),
            Ok(None) => {}
            Err(error) => {
                reporter.notice(format!("the logins in {} are not used: {error}", file.display()), None)
            }
        }
    }
    None
}

fn files(host: &Host) -> impl Iterator<Item = PathBuf> {
    let named = |variable| host.variable(variable).map(PathBuf::from);
    let files = [
        named("REGISTRY_AUTH_FILE"),
        Some(named("DOCKER_CONFIG").unwrap_or(host.home.join(".docker")).join("config.json")),
        named("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
        Some(host.xdg_config().join("containers/auth.json")),
    ];
    files.into_iter().flatten().filter(|file| file.is_file())
}

async fn in_file(host: &Host, file: &Path, reference: &Reference) -> Result<Option<Login>> {
    let text = text::decode(&std::fs::read(file)?).map_err(|cause| anyhow!(cause))?;
    if text.trim().is_empty() {
        return Ok(None);
    }
    // As a `Value`, because a typed parser's errors quote what it found.
    let config = serde_json::from_str::<Value>(&text)?;
    let stored =
        entry_for(&config["auths"], reference).map(|(_, entry)| stored(entry)).transpose()?.flatten();
    let helper = entry_for(&config["credHelpers"], reference).map_or(&config["credsStore"], |(_, name)| name);
    let Some(helper) = word(helper) else { return Ok(stored) };

    // Docker files its own registry under the address of that registry's first API.
    let (name, server) = (reference.registry(), reference.resolve_registry());
    let usual = if name == server { name.into() } else { format!("https://{server}/v1/") };
    let listed = entry_for(&config["auths"], reference).map(|(key, _)| key.to_owned());
    match ask(host, helper, &listed.unwrap_or(usual)).await {
        Ok(None) | Err(_) if stored.is_some() => Ok(stored),
        answer => answer,
    }
}

/// A key is a registry, a URL of it, or, for Podman, a registry and the start of a repository's name.
fn entry_for<'a>(table: &'a Value, reference: &Reference) -> Option<(&'a str, &'a Value)> {
    let mut fitting = BTreeMap::new();
    for (key, entry) in table.as_object()? {
        let (is_url, rest) = key.split_once("://").map_or((false, key.as_str()), |(_, rest)| (true, rest));
        let (server, path) = rest.split_once('/').unwrap_or((rest, ""));
        let path = if is_url { "" } else { path };
        let names = [reference.registry(), reference.resolve_registry()];
        if names.iter().any(|name| name.eq_ignore_ascii_case(server))
            && Path::new(reference.repository()).starts_with(path)
        {
            fitting.insert((path.len(), !is_url), (key.as_str(), entry));
        }
    }
    fitting.into_values().next_back()
}

fn stored(entry: &Value) -> Result<Option<Login>> {
    if let Some(token) = word(&entry["registrytoken"]) {
        return Ok(Some(Login::Bearer(token.into())));
    }
    if let Some(token) = word(&entry["identitytoken"]) {
        return Ok(Some(Login::Identity(token.into())));
    }
    let Some(encoded) = word(&entry["auth"]) else {
        return Ok(word(&entry["username"]).zip(word(&entry["password"])).map(password));
    };
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok().and_then(|pair| String::from_utf8(pair).ok());
    let login = pair.as_deref().and_then(|pair| pair.split_once(':')).map(password);
    login.map(Some).context("its `auth` is not USER:PASSWORD in Base64")
}

/// Nothing that the helper prints is ever shown.
async fn ask(host: &Host, helper: &str, server: &str) -> Result<Option<Login>> {
    let name = format!("docker-credential-{}", text::name(helper.as_bytes()));
    let program = host.find(&name).filter(|_| !helper.contains('/'));
    let mut command = Command::new(program.with_context(|| format!("{name} is not installed"))?);
    command.arg("get").current_dir("/");
    let answer = tokio::time::timeout(HELPER_PATIENCE, command.feed(server.as_bytes())).await;
    let answer = match answer.map_err(|_| anyhow!("{name} did not answer"))? {
        Ok(answer) => serde_json::from_slice::<Value>(&answer).unwrap_or_default(),
        Err(error) => match error.downcast_ref::<Failed>() {
            Some(failed) if String::from_utf8_lossy(&failed.output).contains("not found") => return Ok(None),
            _ => bail!("{name} failed"),
        },
    };
    Ok(word(&answer["Secret"]).map(|secret| match word(&answer["Username"]).unwrap_or_default() {
        TOKEN_USER => Login::Identity(secret.into()),
        user => password((user, secret)),
    }))
}

fn password((user, password): (&str, &str)) -> Login {
    Login::Password { user: user.into(), password: password.into() }
}

fn word(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
