//! cargo's registries, and the sources that replace them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use toml::Value;
use url::Url;

use super::Ecosystem;
use super::address::Address;
use super::search::Search;

/// cargo's name for its default registry.
const DEFAULT: &str = "crates-io";
const SPARSE: &str = "sparse+";
/// cargo asks a private registry for nothing unless it has some token. The gateway sends the real one.
const STAND_IN_LOGIN: [(&str, &str); 2] = [("token", "yolo"), ("credential-provider", "cargo:token")];

struct Settings {
    /// The credentials, then the configuration.
    files: Vec<Value>,
    proxy: Option<Url>,
}

/// Tables such as `[source.NAME]`, by their two names.
type GuestFile<'a> = BTreeMap<&'a str, BTreeMap<&'a str, BTreeMap<&'a str, String>>>;

pub fn find(search: &mut Search) {
    let settings = Settings::read(search);
    let mut file = GuestFile::new();
    let mut set = |table, name, key, value| {
        file.entry(table).or_default().entry(name).or_default().insert(key, value);
    };

    let in_files = settings.names("registries");
    for &name in &in_files {
        for (key, value) in settings.add_registry(search, name) {
            set("registries", name, key, value);
        }
    }
    // A variable's name does not say whether the registry's has `-` or `_`, so these stay variables.
    let host = search.host;
    for name in host
        .variables()
        .filter_map(|(name, _)| name.strip_prefix("CARGO_REGISTRIES_")?.strip_suffix("_INDEX"))
    {
        if !in_files.iter().any(|known| shout(known) == name) {
            for (key, value) in settings.add_registry(search, name) {
                search.found.guest_env.push((shout(&format!("CARGO_REGISTRIES_{name}_{key}")), value));
            }
        }
    }

    for name in settings.names("source").into_iter().chain([DEFAULT]) {
        let index = |name| settings.get(&["source", name, "registry"]);
        let replacement = settings.replacement(name).filter(|_| name == DEFAULT || index(name).is_some());
        match replacement {
            Some(last) if index(last).is_some() || settings.registry(search, last, "index").is_some() => {
                let setting = |name| format!("cargo's source {name}");
                if let Some(text) = index(last) {
                    let Some((url, _)) = settings.add(search, &setting(last), text, None) else { continue };
                    set("source", last, "registry", url);
                } else if settings.add_registry(search, last).is_empty() {
                    continue;
                }
                if let Some(text) = index(name) {
                    let Some((_, url)) = parse(search, &setting(name), text) else { continue };
                    set("source", name, "registry", url);
                }
                set("source", name, "replace-with", last.to_owned());
            }
            // The guest lacks a folder of the host's that stands in for the default.
            _ if name == DEFAULT => drop(settings.add(search, DEFAULT, crates_index::sparse::URL, None)),
            _ => {}
        }
    }
    if !file.is_empty() {
        // cargo looks in every folder above the current one, and has no other file for the whole system.
        search.give("/.cargo/config.toml", toml::to_string(&file).expect("it is strings and tables"));
    }
}

impl Settings {
    fn read(search: &mut Search) -> Self {
        let host = search.host;
        let home = search.path_in("CARGO_HOME").unwrap_or_else(|| host.home.join(".cargo"));
        let read = |name| {
            let old = home.join(name);
            search.read_toml(&if old.is_file() { old } else { old.with_extension("toml") })
        };
        let files = ["credentials", "config"].into_iter().filter_map(read).collect();
        let settings = Self { files, proxy: None };

        let above_home = home.parent().unwrap_or(Path::new("/"));
        let in_file = settings.get(&["http", "cainfo"]).map(|file| above_home.join(file));
        search.trust(
            "cargo's http.cainfo",
            host.variable("CARGO_HTTP_CAINFO").or(in_file.as_deref().and_then(Path::to_str)),
        );
        let proxy = host.variable("CARGO_HTTP_PROXY").or(settings.get(&["http", "proxy"]));
        Self { proxy: search.proxy("cargo's http.proxy", proxy), ..settings }
    }

    fn get(&self, keys: &[&str]) -> Option<&str> {
        self.files.iter().find_map(|file| keys.iter().try_fold(file, |table, key| table.get(key))?.as_str())
    }

    fn names(&self, table: &str) -> BTreeSet<&str> {
        let tables = self.files.iter().filter_map(|file| file.get(table)?.as_table());
        tables.flat_map(|table| table.keys()).map(String::as_str).collect()
    }

    fn registry<'a>(&'a self, search: &Search<'a>, name: &str, key: &str) -> Option<&'a str> {
        let variable = search.host.variable(&shout(&format!("CARGO_REGISTRIES_{name}_{key}")));
        variable.or(self.get(&["registries", name, key]))
    }

    /// The end of the chain of sources that replace `name`. A ring has none.
    fn replacement(&self, name: &str) -> Option<&str> {
        let next = |name: &str| self.get(&["source", name, "replace-with"]);
        let chain = std::iter::successors(next(name), |name| next(name));
        chain.take(self.names("source").len()).find(|name| next(name).is_none())
    }

    /// Returns the guest's settings for the registry.
    fn add_registry(&self, search: &mut Search, name: &str) -> Vec<(&'static str, String)> {
        let (index, token) = (self.registry(search, name, "index"), self.registry(search, name, "token"));
        let added =
            index.and_then(|index| self.add(search, &format!("cargo's registry {name}"), index, token));
        let Some((index, has_login)) = added else { return Vec::new() };
        let login = STAND_IN_LOGIN.into_iter().filter(|_| has_login).map(|(key, value)| (key, value.into()));
        login.chain([("index", index)]).collect()
    }

    /// Returns the index as the guest spells it, and whether it has a login.
    fn add(
        &self,
        search: &mut Search,
        setting: &str,
        index: &str,
        token: Option<&str>,
    ) -> Option<(String, bool)> {
        let (address, index) = parse(search, setting, index)?;
        // A git server knows nothing of the registry's token.
        let (ecosystem, token) =
            if index.starts_with(SPARSE) { (Ecosystem::Cargo, token) } else { (Ecosystem::CargoGit, None) };
        let address = address.or_login(token.map(Into::into));
        let has_login = address.authorization.is_some();
        search.add(ecosystem, address, index == crates_index::sparse::URL, self.proxy.clone());
        Some((index, has_login))
    }
}

/// Also returns the index as the guest spells it. Lock files hold a git index's URL, so that gains no slash.
fn parse(search: &mut Search, setting: &str, index: &str) -> Option<(Address, String)> {
    let sparse = index.strip_prefix(SPARSE);
    let address = search.address(setting, sparse.unwrap_or(index))?;
    let index =
        if sparse.is_some() { format!("{SPARSE}{}", address.prefix()) } else { address.url.to_string() };
    Some((address, index))
}

/// A setting's name as a variable spells it.
fn shout(name: &str) -> String {
    name.to_uppercase().replace('-', "_")
}
