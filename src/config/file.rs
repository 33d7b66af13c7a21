//! Reading one settings file.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use toml::{Spanned, Value};

use super::{Layer, units};
use crate::error::{Problem, nearest};
use crate::vm::VmmChoice;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    User,
    /// Anyone, for all that yolo knows.
    Repository,
}

struct Setting {
    key: &'static str,
    /// It makes the host fetch or run something, picks a credential or multiplies the cost.
    user_only: bool,
    read: fn(&mut Layer, &Value) -> Result<(), String>,
}

const SETTINGS: &[Setting] = &[
    Setting {
        key: "timeout",
        user_only: false,
        read: |layer, value| set(&mut layer.timeout, value, units::duration),
    },
    Setting { key: "cpus", user_only: false, read: |layer, value| set(&mut layer.cpus, value, units::count) },
    Setting {
        key: "memory",
        user_only: false,
        read: |layer, value| set(&mut layer.memory, value, units::size),
    },
    Setting { key: "disk", user_only: false, read: |layer, value| set(&mut layer.disk, value, units::size) },
    Setting { key: "env", user_only: false, read: read_variables },
    Setting {
        key: "check",
        user_only: false,
        read: |layer, value| set(&mut layer.check, value, |text| Ok(text.into())),
    },
    Setting {
        key: "protect",
        user_only: false,
        read: |layer, value| list(value, units::glob).map(|globs| layer.protect = globs),
    },
    Setting {
        key: "retries",
        user_only: true,
        read: |layer, value| set(&mut layer.retries, value, units::retries),
    },
    Setting { key: "jobs", user_only: true, read: |layer, value| set(&mut layer.jobs, value, units::count) },
    Setting { key: "agent", user_only: true, read: read_agents },
    Setting { key: "forge", user_only: true, read: |layer, value| set(&mut layer.forge, value, str::parse) },
    Setting { key: "vmm", user_only: true, read: |layer, value| set(&mut layer.vmm, value, vmm) },
    Setting {
        key: "debian_mirror",
        user_only: true,
        read: |layer, value| set(&mut layer.debian_mirror, value, url),
    },
];

/// A missing file sets nothing.
pub fn read(path: &Path, author: Author) -> Result<Layer> {
    let metadata = if author == Author::User { fs::metadata(path) } else { fs::symlink_metadata(path) };
    let Ok(metadata) = metadata else { return Ok(Layer::default()) };
    let unreadable = |why: &dyn Display| {
        Problem::usage(
            format!("cannot read {}: {why}", path.display()),
            "make it a plain UTF-8 text file, or remove it",
        )
    };
    ensure!(metadata.is_file(), unreadable(&"it is not a regular file"));
    ensure!(metadata.len() <= MAX_FILE_BYTES, unreadable(&"it is over 1 MiB"));
    let bytes = fs::read(path).map_err(|error| unreadable(&error))?;
    let text = crate::text::decode(&bytes).map_err(|error| unreadable(&error))?;
    parse(&text, author).map_err(|(span, message, hint)| {
        let line = text[..span.start].matches('\n').count() + 1;
        Problem::usage(format!("{}:{line}: {message}", path.display()), hint).into()
    })
}

/// An error is its place, its message and its hint.
fn parse(text: &str, author: Author) -> Result<Layer, (Range<usize>, String, String)> {
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        let hint = "settings are TOML, with text in quotes, as in: memory = \"4G\"";
        (error.span().unwrap_or(0..0), error.message().to_owned(), hint.to_owned())
    })?;
    let mut layer = Layer::default();
    for (key, value) in table {
        let (span, key) = (key.span(), key.into_inner());
        let Some(setting) = SETTINGS.iter().find(|setting| setting.key == key) else {
            let keys = || SETTINGS.iter().map(|setting| setting.key);
            let hint = match nearest(&key.to_lowercase(), keys()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("the settings are {}", keys().collect::<Vec<_>>().join(", ")),
            };
            return Err((span, format!("there is no setting `{key}`"), hint));
        };
        if setting.user_only && author == Author::Repository {
            let hint = "move it to your own settings, in ~/.config/yolo/config.toml";
            return Err((span, format!("a repository may not set `{key}`"), hint.into()));
        }
        (setting.read)(&mut layer, &value)
            .map_err(|hint| (span, format!("`{key}` cannot be {value}"), hint))?;
    }
    Ok(layer)
}

fn set<T>(field: &mut Option<T>, value: &Value, parse: fn(&str) -> Result<T, String>) -> Result<(), String> {
    *field = Some(parse(&scalar(value)?)?);
    Ok(())
}

/// One value is a list of one.
fn list<T>(value: &Value, parse: fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    values.iter().map(|value| parse(&scalar(value)?)).collect()
}

fn read_agents(layer: &mut Layer, value: &Value) -> Result<(), String> {
    let groups = list(value, |text| text.split(',').map(str::parse).collect::<Result<Vec<_>, _>>())?;
    layer.agents = Some(groups.concat());
    Ok(())
}

fn scalar(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(_) | Value::Boolean(_) => Ok(value.to_string()),
        _ => Err("write one value, in quotes".into()),
    }
}

fn read_variables(layer: &mut Layer, value: &Value) -> Result<(), String> {
    for (name, value) in value.as_table().ok_or("write [env], and under it NAME = \"value\"")? {
        let value = scalar(value)?;
        units::check_variable(name, &value)?;
        layer.env.push((name.clone(), value));
    }
    Ok(())
}

fn vmm(text: &str) -> Result<VmmChoice, String> {
    VmmChoice::from_str(text, true).map_err(|_| {
        let names = VmmChoice::value_variants().iter().filter_map(ValueEnum::to_possible_value);
        format!("choose from {}", names.map(|name| name.get_name().to_owned()).collect::<Vec<_>>().join(", "))
    })
}

fn url(text: &str) -> Result<url::Url, String> {
    text.parse().map_err(|_| "write a URL".into())
}

#[cfg(test)]
mod tests {
    use bytesize::ByteSize;

    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let layer =
            parse("\u{feff}memory = \"2G\"\r\n\r\n[env]\r\nPORT = 80\r\n", Author::Repository).unwrap();
        assert_eq!(layer.memory, Some(ByteSize::gib(2)));
        assert_eq!(layer.env, [("PORT".to_owned(), "80".to_owned())]);
    }

    #[test]
    fn a_repository_cannot_pick_what_the_host_runs() {
        for line in [
            "agent = 'codex'",
            "vmm = 'qemu'",
            "forge = 'gitea'",
            "retries = 9",
            "debian_mirror = 'http://mirror.test'",
        ] {
            assert!(parse(line, Author::User).is_ok());
            assert!(parse(line, Author::Repository).unwrap_err().1.starts_with("a repository may not set"));
        }
    }
}
