//! The settings that are tables of named things: agents, providers and prices.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Value;

use super::{Layer, units};
use crate::agent::{self, Custom};
use crate::gateway::{APIS, Api, Price, Provider};

pub fn agents(layer: &mut Layer, value: &Value) -> Result<(), String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Table {
        command: String,
        provider: String,
    }
    for (name, Table { command, provider }) in entries(value, "[agents.NAME]")? {
        check_name(&name)?;
        if agent::built_in().iter().any(|agent| agent.name() == name) {
            return Err(format!("yolo has an agent `{name}` already; choose another name"));
        }
        layer.roster.customs.insert(name.clone(), Custom { name, command, provider });
    }
    Ok(())
}

pub fn providers(layer: &mut Layer, value: &Value) -> Result<(), String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Table {
        api: Option<String>,
        url: Option<String>,
        key: Option<String>,
        #[serde(default)]
        login: bool,
    }
    for (name, Table { api, url, key, login }) in entries(value, "[providers.NAME]")? {
        check_name(&name)?;
        let maker = Api::named(&name);
        let api = api.map_or(maker.or(Api::named("openai")), |api| Api::named(&api));
        let api = api.filter(|&api| maker.is_none_or(|maker| maker == api));
        let api = api.ok_or(format!("{name}: `api` is one of {}", APIS.map(|api| api.name).join(", ")))?;
        if url.is_none() && (login || maker.is_none()) {
            return Err(format!("{name}: add the `url` that it is at"));
        }
        if key
            .as_ref()
            .is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
        {
            return Err(format!("{name}: `key` is the name of a variable, and not the key itself"));
        }
        let url = url
            .map(|url| units::web_address(&url).map_err(|hint| format!("{name}.url: {hint}")))
            .transpose()?;
        layer.roster.providers.insert(name, Provider { api, url, key, takes_login: login });
    }
    Ok(())
}

pub fn prices(layer: &mut Layer, value: &Value) -> Result<(), String> {
    layer.prices = entries(value, "[prices], and under it MODEL = { input = 3, output = 15 }")?;
    let is_sound = |price: &Price| {
        [price.input, price.output].iter().chain(&price.cached).all(|part| (0.0..1e6).contains(part))
    };
    layer
        .prices
        .values()
        .all(is_sound)
        .then_some(())
        .ok_or("write dollars for a million tokens, from 0".into())
}

fn entries<T: DeserializeOwned>(value: &Value, form: &str) -> Result<BTreeMap<String, T>, String> {
    let table = value
        .as_table()
        .filter(|table| table.values().all(Value::is_table))
        .ok_or(format!("write {form}"))?;
    let entry = |(name, value): (&String, &Value)| match value.clone().try_into() {
        Ok(entry) => Ok((name.clone(), entry)),
        Err(error) => Err(format!("{name}: {}", toml::de::Error::message(&error))),
    };
    table.iter().map(entry).collect()
}

fn check_name(name: &str) -> Result<(), String> {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_.".contains(&byte);
    let is_name = !name.is_empty() && name.bytes().all(is_plain);
    is_name.then_some(()).ok_or(format!("`{name}`: write a name in small letters, digits and dashes"))
}
