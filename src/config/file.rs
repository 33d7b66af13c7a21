//! Reading one settings file.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use toml::{Spanned, Value};

use self::Scope::{Anyone, Trusted, User};
use super::environment::Patterns;
use super::{Layer, Script, tables, units};
use crate::error::{Problem, nearest};
use crate::project;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    User,
    /// Anyone, for all that yolo knows.
    Repository,
}

/// Who may set it.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Anyone,
    /// It widens access, names a secret, redirects the model, makes the host fetch something or multiplies the cost.
    Trusted,
    /// It is about this machine, and no repository's affair.
    User,
}

type Reader = fn(&mut Layer, &Value) -> Result<(), String>;

const SETTINGS: &[(&str, Scope, Reader)] = &[
    ("timeout", Anyone, |layer, value| set(&mut layer.timeout, value, units::duration)),
    ("cpus", Anyone, |layer, value| set(&mut layer.cpus, value, units::count)),
    ("memory", Anyone, |layer, value| set(&mut layer.memory, value, units::size)),
    ("disk", Anyone, |layer, value| set(&mut layer.disk, value, units::size)),
    ("env", Anyone, read_variables),
    ("check", Anyone, |layer, value| set(&mut layer.check, value, |text| Ok(text.into()))),
    ("protect", Anyone, |layer, value| fill(&mut layer.protect, value, units::glob)),
    ("detect", Anyone, |layer, value| set(&mut layer.environment.detect, value, switch)),
    ("packages", Anyone, |layer, value| {
        fill(&mut layer.environment.packages, value, project::debian_package)
    }),
    ("setup", Anyone, |layer, value| read_script(&mut layer.environment.setup, value)),
    ("setup_inputs", Anyone, |layer, value| {
        layer.environment.setup_inputs = Some(Patterns::new(&list(value, units::glob)?)?);
        Ok(())
    }),
    ("start", Anyone, |layer, value| read_script(&mut layer.environment.start, value)),
    ("keep", Anyone, |layer, value| fill(&mut layer.keep, value, units::glob)),
    ("budget", Anyone, |layer, value| set(&mut layer.budget, value, str::parse)),
    ("image", Trusted, |layer, value| set(&mut layer.environment.image, value, str::parse)),
    ("copy", Trusted, |layer, value| {
        fill(&mut layer.copy, value, |text| units::below_top("".as_ref(), text.as_ref()))
    }),
    ("net", Trusted, |layer, value| set(&mut layer.net, value, choice)),
    ("allow", Trusted, |layer, value| fill(&mut layer.access.allow, value, str::parse)),
    ("allow_write", Trusted, |layer, value| fill(&mut layer.access.allow_write, value, str::parse)),
    ("host_port", Trusted, |layer, value| fill(&mut layer.access.host_ports, value, units::port)),
    ("secret", Trusted, |layer, value| fill(&mut layer.access.secrets, value, str::parse)),
    ("registry_token", Trusted, |layer, value| fill(&mut layer.access.registry_tokens, value, str::parse)),
    ("provider_tools", Trusted, |layer, value| set(&mut layer.provider_tools, value, switch)),
    ("retries", Trusted, |layer, value| set(&mut layer.retries, value, units::retries)),
    ("agent", Trusted, read_agents),
    ("agents", Trusted, tables::agents),
    ("providers", Trusted, tables::providers),
    ("debian_mirror", Trusted, |layer, value| set(&mut layer.debian_mirror, value, url)),
    ("prices", User, tables::prices),
    ("layer_cache", User, |layer, value| set(&mut layer.environment.layer_cache, value, units::size)),
    ("jobs", User, |layer, value| set(&mut layer.jobs, value, units::count)),
    ("forge", User, |layer, value| set(&mut layer.forge, value, str::parse)),
    ("snapshots", User, |layer, value| set(&mut layer.snapshots, value, switch)),
    ("vmm", User, |layer, value| set(&mut layer.vmm, value, choice)),
];

#[derive(Debug, Default)]
pub struct File {
    pub layer: Layer,
    /// What a repository sets only once it is trusted, and the same as it is written.
    pub if_trusted: Layer,
    pub wishes: toml::Table,
    pub notices: Vec<Problem>,
}

/// A missing file sets nothing.
pub fn read(path: &Path, author: Author) -> Result<File> {
    let metadata = if author == Author::User { fs::metadata(path) } else { fs::symlink_metadata(path) };
    let Ok(metadata) = metadata else { return Ok(File::default()) };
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
    let mut file = parse(&text, author).map_err(|(span, message, hint)| {
        let line = text[..span.start].matches('\n').count() + 1;
        Problem::usage(format!("{}:{line}: {message}", path.display()), hint)
    })?;
    for layer in [&mut file.layer, &mut file.if_trusted] {
        layer.environment.anchor(path.parent().expect("it is a file"));
    }
    let misplaced = file.layer.env.iter().filter(|(name, _)| SETTINGS.iter().any(|(key, ..)| key == name));
    file.notices.extend(misplaced.map(|(name, _)| {
        let message =
            format!("{}: `{name}` stands below [env], so it is a variable and no setting", path.display());
        Problem::usage(message, "for the setting, move that line above [env]")
    }));
    Ok(file)
}

/// An error is its place, its message and its hint.
fn parse(text: &str, author: Author) -> Result<File, (Range<usize>, String, String)> {
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        let hint = "settings are TOML, with text in quotes, as in: memory = \"4G\"";
        (error.span().unwrap_or(0..0), error.message().to_owned(), hint.to_owned())
    })?;
    let mut file = File::default();
    for (key, value) in table {
        let (span, key) = (key.span(), key.into_inner());
        let Some(&(_, scope, read)) = SETTINGS.iter().find(|(known, ..)| *known == key) else {
            let keys = || SETTINGS.iter().map(|(key, ..)| *key);
            let hint = match nearest(&key.to_lowercase(), keys()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("the settings are {}", keys().collect::<Vec<_>>().join(", ")),
            };
            return Err((span, format!("there is no setting `{key}`"), hint));
        };
        let layer = match if author == Author::User { Anyone } else { scope_of(&key, &value, scope) } {
            Anyone => &mut file.layer,
            Trusted => {
                file.wishes.insert(key.clone(), value.clone());
                &mut file.if_trusted
            }
            User => {
                let what = if scope == User { key } else { "login".into() };
                let hint = "move it to your own settings, in ~/.config/yolo/config.toml";
                return Err((span, format!("a repository may not set `{what}`"), hint.into()));
            }
        };
        // These may hold a key or a password that was put in the wrong place.
        let is_private = matches!(key.as_str(), "secret" | "providers" | "agents");
        let wrong =
            if is_private { format!("`{key}` is not valid") } else { format!("`{key}` cannot be {value}") };
        read(layer, &value).map_err(|hint| (span, wrong, hint))?;
    }
    Ok(file)
}

fn scope_of(key: &str, value: &Value, usual: Scope) -> Scope {
    let names_login =
        |providers: &toml::Table| providers.values().any(|provider| provider.get("login").is_some());
    match (key, value) {
        ("net", Value::String(mode)) if matches!(mode.as_str(), "off" | "allowlist") => Anyone,
        ("image", Value::String(image)) if image.is_empty() => Anyone,
        ("providers", Value::Table(providers)) if names_login(providers) => User,
        _ => usual,
    }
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

fn fill<T>(field: &mut Vec<T>, value: &Value, parse: fn(&str) -> Result<T, String>) -> Result<(), String> {
    *field = list(value, parse)?;
    Ok(())
}

/// A list is a script's commands. By itself, bash would go on after a failure to the left of `&&`.
fn read_script(field: &mut Option<Script>, value: &Value) -> Result<(), String> {
    *field =
        Some(Script::given(&list(value, |line| Ok(line.to_owned()))?.join("\n(exit $?); "), "".as_ref()));
    Ok(())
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

fn choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text, true).map_err(|_| {
        let names = T::value_variants().iter().filter_map(ValueEnum::to_possible_value);
        format!("choose from {}", names.map(|name| name.get_name().to_owned()).collect::<Vec<_>>().join(", "))
    })
}

fn switch(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| "write true or false".into())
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
            parse("\u{feff}memory = \"2G\"\r\n\r\n[env]\r\nPORT = 80\r\n", Author::Repository).unwrap().layer;
        assert_eq!(layer.memory, Some(ByteSize::gib(2)));
        assert_eq!(layer.env, [("PORT".to_owned(), "80".to_owned())]);
    }

    #[test]
    fn a_repository_cannot_pick_what_the_host_runs() {
        let login = "providers.anthropic = {url = 'https://a.test', login = true}";
        for line in ["vmm = 'qemu'", "forge = 'gitea'", "prices.m = {input = 0, output = 0}", login] {
            assert!(parse(line, Author::User).is_ok());
            assert!(parse(line, Author::Repository).unwrap_err().1.starts_with("a repository may not set"));
        }
    }

    #[test]
    fn what_widens_access_waits_for_trust() {
        let nothing = format!("{:?}", Layer::default());
        let lines = "net = 'open'\nnet = 'OPEN'\nallow = 'a.test'\nallow_write = ['a.test']\nhost_port = [5432]
            secret = 'A@a.test'\nregistry_token = 'a.test'\nprovider_tools = true\nretries = 9\nagent = 'codex'
            agents.a = {command = 'a', provider = 'openai'}\nproviders.openai.url = 'http://a.test'
            debian_mirror = 'http://a.test'\nimage = 'a.test/image'\ncopy = ['.env']";
        for line in lines.lines() {
            let File { layer, if_trusted, wishes, .. } = parse(line, Author::Repository).unwrap();
            assert_eq!((format!("{layer:?}"), wishes), (nothing.clone(), line.parse().unwrap()));
            assert_eq!(format!("{if_trusted:?}"), format!("{:?}", parse(line, Author::User).unwrap().layer));
            assert_ne!(format!("{if_trusted:?}"), nothing);
        }
        assert!(parse("net = 'off'\nbudget = '1M'", Author::Repository).unwrap().wishes.is_empty());
    }
}
