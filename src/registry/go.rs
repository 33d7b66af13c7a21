//! Go's module proxies and its checksum database.

use std::collections::BTreeMap;

use yolo_protocol::layout::HOME;

use super::Ecosystem;
use super::search::{Search, installation};

/// Patterns of module paths. Without them, the guest would ask public servers about private modules.
const PATTERNS: [&str; 3] = ["GOPRIVATE", "GONOPROXY", "GONOSUMDB"];

type Settings = BTreeMap<String, String>;

pub async fn find(search: &mut Search<'_>) {
    let host = search.host;
    let file = search.path_in("GOENV").unwrap_or_else(|| host.xdg_config().join("go/env"));
    let written = if host.variable("GOENV") == Some("off") { None } else { search.read(&file) };
    let written = parse(&written.unwrap_or_default());
    let own = |key: &str| host.variable(key).or(written.get(key).map(String::as_str));
    let defaults = defaults(search, own("GOROOT")).await;
    let default = |key: &str| defaults.get(key).map_or("", String::as_str);

    let proxies = proxies(search, own("GOPROXY").unwrap_or(default("GOPROXY")), default("GOPROXY"));
    let database = database(search, own("GOSUMDB").unwrap_or(default("GOSUMDB")), default("GOSUMDB"));
    let patterns = PATTERNS.map(|key| (key, own(key).unwrap_or_default().to_owned()));
    // The host's defaults are spelled out, since the guest's Go may be built with others.
    let settings = [("GOPROXY", proxies), ("GOSUMDB", database)].into_iter().chain(patterns);
    let lines =
        settings.filter(|(_, value)| !value.is_empty()).map(|(key, value)| format!("{key}={value}\n"));
    let lines = lines.collect::<String>();
    if !lines.is_empty() {
        // Go has no file for the whole system.
        for home in [HOME, "/root"] {
            search.give(format!("{home}/.config/go/env"), &lines);
        }
    }
}

fn parse(text: &str) -> Settings {
    let pairs = text.lines().filter_map(|line| line.trim_end().split_once('='));
    pairs.filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.into(), value.into())).collect()
}

async fn defaults(search: &mut Search<'_>, root: Option<&str>) -> Settings {
    let program = search.host.find("go");
    let installed = || installation(program.as_ref()?);
    let root = root.and_then(|root| search.path(root)).or_else(installed);
    if let Some(text) = root.and_then(|root| search.read(&root.join("go.env"))) {
        return parse(&text);
    }
    // Go before 1.21 has no such file, and a version manager's shim hides it.
    let Some(program) = program else { return of_image(search) };
    let keys = ["GOPROXY", "GOSUMDB"];
    let mut command = search.command(&program);
    command
        .arg("env")
        .args(keys)
        .env("HOME", &search.host.home)
        .env("GOENV", "off")
        .env("GOTOOLCHAIN", "local");
    keys.into_iter()
        .map(String::from)
        .zip(search.ask_once(&mut command).await.lines().map(String::from))
        .collect()
}

/// For a host without Go: the defaults of Debian's.
fn of_image(search: &Search) -> Settings {
    let proxy = search.default("go").map(|it| format!("{},direct", it.url.as_str().trim_end_matches('/')));
    let database = search.default("go-sums").map(|address| address.authority().to_owned());
    let settings = [("GOPROXY", proxy), ("GOSUMDB", database)];
    settings.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
}

/// Adds the proxies in `list`, and returns it for the guest. Its separators say when Go tries the next.
fn proxies(search: &mut Search, list: &str, default: &str) -> String {
    const SEPARATORS: [char; 2] = [',', '|'];
    let mut kept = String::new();
    for entry in list.split_inclusive(SEPARATORS) {
        let name = entry.trim_end_matches(SEPARATORS);
        let (name, separator) = (name.trim(), &entry[name.len()..]);
        if name == "direct" || name == "off" {
            kept += &format!("{name}{separator}");
        } else if !name.is_empty() && !name.starts_with("file:") {
            let is_default = default.split(SEPARATORS).any(|default| default == name.trim_end_matches('/'));
            kept.extend(add(search, "GOPROXY", name, is_default).map(|url| url + separator));
        }
    }
    kept.trim_end_matches(SEPARATORS).to_owned()
}

/// Likewise for `NAME[+KEY] [URL]`, whose key is public.
fn database(search: &mut Search, setting: &str, default: &str) -> String {
    let mut words = setting.split_whitespace();
    let (key, url) = (words.next().unwrap_or_default(), words.next());
    let name = key.split('+').next().unwrap_or_default();
    if name.is_empty() || name == "off" {
        return name.to_owned();
    }
    if key.contains([':', '@', '?', '#']) {
        search.notice("GOSUMDB is not used: it does not start with a database's name".into());
        return String::new();
    }
    match add(search, "GOSUMDB", url.unwrap_or(name), setting == default) {
        Some(cleaned) if url.is_some() => format!("{key} {cleaned}"),
        Some(_) => key.to_owned(),
        None => String::new(),
    }
}

fn add(search: &mut Search, setting: &str, text: &str, is_default: bool) -> Option<String> {
    let text = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let address = search.address(setting, &text)?;
    let url = address.url.as_str().trim_end_matches('/').to_owned();
    // Go never sends a login from `.netrc` in the clear.
    let address = if address.url.scheme() == "https" { search.with_netrc(address) } else { address };
    search.add(Ecosystem::Go, address, is_default, None);
    Some(url)
}
