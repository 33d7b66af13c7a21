//! npm's registries.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::{Captures, Regex};
use secrecy::SecretString;
use serde_json::{Value, json};
use yolo_protocol::layout::HOME;

use super::Ecosystem;
use super::address::{Address, basic};
use super::search::{Search, installation};

#[derive(Default)]
struct Settings(BTreeMap<String, String>);

pub fn find(search: &mut Search) {
    let settings = Settings::read(search);
    search.trust("npm's cafile", settings.get("cafile"));
    search.trust_variable("NODE_EXTRA_CA_CERTS");
    let proxy = search.proxy("npm's proxy", settings.get("https-proxy").or(settings.get("proxy")));

    let default = search.default("npm");
    let scopes = settings.0.keys().filter(|key| key.starts_with('@') && key.ends_with(":registry"));
    let mut lines = "update-notifier=false\n".to_owned();
    let mut for_yarn = json!({});
    for key in ["registry"].into_iter().chain(scopes.map(String::as_str)) {
        let address = match settings.get(key) {
            Some(text) => search.address(&format!("npm's {key}"), text),
            None => default.clone().filter(|_| key == "registry"),
        };
        let Some(address) = address else { continue };
        // Even the default is spelled out, because yarn's is another.
        lines += &format!("{key}={}\n", address.prefix());
        tell_yarn(&mut for_yarn, key, &address);
        let is_default = default.as_ref().is_some_and(|default| default.prefix() == address.prefix());
        let (login, proxy) =
            (settings.login(&address), proxy.clone().filter(|_| !settings.bypasses(&address)));
        search.add(Ecosystem::Npm, address.or_login(login), is_default, proxy);
    }
    // Only Debian's npm reads the first. The prefix is the user's alone, or sudo would leave root's files there.
    search.give("/etc/npmrc", &lines);
    search.give(format!("{HOME}/.npmrc"), format!("{lines}prefix={HOME}/.local\n"));
    // JSON is YAML.
    search.give(format!("{HOME}/.yarnrc.yml"), format!("{for_yarn:#}\n"));
}

/// Yarn 2 and later read no npmrc.
fn tell_yarn(settings: &mut Value, key: &str, address: &Address) {
    if address.url.scheme() == "http" {
        let hosts = settings["unsafeHttpWhitelist"].as_array().cloned().unwrap_or_default();
        settings["unsafeHttpWhitelist"] = hosts.into_iter().chain([json!(address.url.host_str())]).collect();
    }
    let table = match key.strip_prefix('@').and_then(|key| key.strip_suffix(":registry")) {
        Some(scope) => &mut settings["npmScopes"][scope],
        None => settings,
    };
    table["npmRegistryServer"] = address.url.as_str().trim_end_matches('/').into();
}

impl Settings {
    fn read(search: &mut Search) -> Self {
        let host = search.host;
        let mut settings = Self::default();
        for (name, value) in host.variables() {
            let Some((lead, key)) = name.split_at_checked("npm_config_".len()) else { continue };
            if lead.eq_ignore_ascii_case("npm_config_") {
                let key =
                    if key.starts_with("//") { key.into() } else { key.to_lowercase().replace('_', "-") };
                settings.0.insert(key, value.to_owned());
            }
        }
        let user = settings.path(search, "userconfig").unwrap_or_else(|| host.home.join(".npmrc"));
        settings.fill_from(search, &user);

        // npm's own folder holds the weakest file, in which a distribution says where the global one is.
        let installed = |program| installation(&host.find(program)?);
        let mut built_in = Self::default();
        if let Some(folder) = installed("npm") {
            built_in.fill_from(search, &folder.join("npmrc"));
        }
        let either = |key| settings.path(search, key).or_else(|| built_in.path(search, key));
        let prefix = either("prefix").or_else(|| search.path_in("PREFIX")).or_else(|| installed("node"));
        if let Some(global) = either("globalconfig").or(prefix.map(|prefix| prefix.join("etc/npmrc"))) {
            settings.fill_from(search, &global);
        }
        built_in.0.extend(settings.0);
        built_in
    }

    /// Adds what a weaker file sets. INI libraries end a key at a colon, which npm's keys hold.
    fn fill_from(&mut self, search: &mut Search, path: &Path) {
        let Some(text) = search.read(path) else { return };
        let reference = Regex::new(r"\$\{([^${}?]+)(\?)?\}").expect("it is valid");
        let expand = |text| {
            let value = |found: &Captures| {
                let unset = if found.get(2).is_some() { "" } else { &found[0] };
                search.host.variable(&found[1]).unwrap_or(unset).to_owned()
            };
            reference.replace_all(unquote(text), value).into_owned()
        };
        // What follows a section's heading is no setting of npm's.
        let lines = text.lines().map(str::trim).take_while(|line| !line.starts_with('['));
        let pairs =
            lines.filter(|line| !line.starts_with(['#', ';'])).filter_map(|line| line.split_once('='));
        let mut weaker = BTreeMap::from_iter(pairs.map(|(key, value)| (expand(key), expand(value))));
        weaker.append(&mut self.0);
        self.0 = weaker;
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !["", "null", "false"].contains(value))
    }

    fn path(&self, search: &Search, key: &str) -> Option<PathBuf> {
        search.path(self.get(key)?)
    }

    /// The login under the longest of the registry's path and its parents.
    fn login(&self, address: &Address) -> Option<SecretString> {
        let whole = format!("{}{}", address.authority(), address.prefix().path());
        let mut places = whole.rmatch_indices('/').flat_map(|(slash, _)| [&whole[..=slash], &whole[..slash]]);
        places.find_map(|place| {
            // A reference that is left names a variable that is not set.
            let get = |key| self.get(&format!("//{place}:{key}")).filter(|value| !value.contains("${"));
            let token = get("_authToken").map(|token| format!("Bearer {token}").into());
            let encoded = get("_auth").map(|login| format!("Basic {login}").into());
            let pair = || Some(basic(get("username")?, BASE64_STANDARD.decode(get("_password")?).ok()?));
            token.or(encoded).or_else(pair)
        })
    }

    fn bypasses(&self, address: &Address) -> bool {
        let host = format!(".{}", address.url.host_str().unwrap_or_default());
        let mut domains = self.get("noproxy").unwrap_or_default().split(',');
        domains.any(|domain| host.ends_with(&format!(".{}", domain.trim().trim_start_matches('.'))))
    }
}

/// Without quotes, a comment ends the text.
fn unquote(text: &str) -> &str {
    let text = text.trim();
    let quoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    quoted.unwrap_or_else(|| text.split(['#', ';']).next().unwrap_or_default().trim_end())
}
