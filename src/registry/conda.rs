//! The channels of conda, mamba and micromamba.

use std::collections::BTreeMap;
use std::path::PathBuf;

use regex::{Captures, Regex};
use serde::Serialize;
use yaml_rust2::{Yaml, YamlLoader};

use super::address::Address;
use super::search::{Search, installation, parts};
use super::{Ecosystem, Registry};

/// The name that stands for `default_channels`.
const DEFAULTS: &str = "defaults";
const FORGE: &str = "conda-forge";

/// What the variables and files set, or the guest's file.
#[derive(Default, Serialize)]
struct Settings {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    channels: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel_alias: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    default_channels: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    custom_channels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    custom_multichannels: BTreeMap<String, Vec<String>>,
    #[serde(skip)]
    proxy_servers: BTreeMap<String, String>,
    #[serde(skip)]
    ssl_verify: Option<String>,
}

pub async fn find(search: &mut Search<'_>) {
    let own = Settings::read(search);
    search.trust("conda's ssl_verify", own.ssl_verify.as_deref().filter(|value| value.contains('/')));
    let built_in = built_in(search).await;
    let add_all = |search: &mut Search, names: &[String]| {
        Vec::from_iter(names.iter().filter_map(|name| own.add(search, &built_in, name)))
    };

    let mut guest = Settings::default();
    let listed = if own.channels.is_empty() { &built_in.channels } else { &own.channels };
    // conda without a list uses its default channels, and reports none.
    let implied = [DEFAULTS.to_owned()];
    let listed =
        if listed.is_empty() && !built_in.default_channels.is_empty() { &implied[..] } else { listed };
    for name in listed {
        let members = match own.custom_multichannels.get(name) {
            Some(members) => members,
            None if name != DEFAULTS => std::slice::from_ref(name),
            None if own.default_channels.is_empty() => &built_in.default_channels,
            None => &own.default_channels,
        };
        guest.channels.extend(add_all(search, members));
    }
    // A command line can name these too.
    guest.default_channels = add_all(search, &own.default_channels);
    for (name, members) in &own.custom_multichannels {
        guest.custom_multichannels.insert(name.clone(), add_all(search, members));
    }
    let base = |search: &mut Search, text| {
        Some(address(search, text)?.url.as_str().trim_end_matches('/').to_owned())
    };
    for (name, text) in &own.custom_channels {
        if own.add(search, &built_in, name).is_some() {
            guest.custom_channels.extend(base(search, text).map(|base| (name.clone(), base)));
        }
    }
    guest.channel_alias = own.channel_alias.as_ref().and_then(|text| base(search, text));

    // JSON is YAML, and all three tools read this file.
    let file = serde_json::to_string_pretty(&guest).expect("it is strings and maps");
    if file != "{}" {
        search.give("/etc/conda/.condarc", file + "\n");
    }
}

/// conda-forge as the user's settings spell it, whether or not they list it and whether or not there is a conda.
pub async fn forge(mut search: Search<'_>) -> Option<Registry> {
    let own = Settings::read(&mut search);
    let mut built_in = built_in(&mut search).await;
    built_in.channel_alias.get_or_insert_with(default_alias);
    // A mirror is listed by its URL, or stands in for the name as a group of channels.
    let is_forge = |name: &&String| {
        name.contains("://")
            && name.trim_end_matches('/').rsplit('/').next().is_some_and(|it| it.contains(FORGE))
    };
    let grouped = own.custom_multichannels.get(FORGE).and_then(|members| members.first());
    let name = grouped.or(own.channels.iter().chain(&own.default_channels).find(is_forge));
    own.add(&mut search, &built_in, name.map_or(FORGE, String::as_str))?;
    search.found.all.pop()
}

fn default_alias() -> String {
    let alias = rattler_conda_types::ChannelConfig::default_with_root_dir("/".into()).channel_alias;
    alias.as_str().trim_end_matches('/').into()
}

impl Settings {
    fn read(search: &mut Search) -> Self {
        let host = search.host;
        let variable =
            |key: &str| ["MAMBA", "CONDA"].iter().find_map(|tool| host.variable(&format!("{tool}_{key}")));
        let list =
            |key| variable(key).into_iter().flat_map(|list| list.split(',')).map(|it| it.trim().to_owned());
        let mut settings = Self {
            channels: list("CHANNELS").collect(),
            channel_alias: variable("CHANNEL_ALIAS").map(String::from),
            default_channels: list("DEFAULT_CHANNELS").collect(),
            ssl_verify: variable("SSL_VERIFY").map(String::from),
            ..Self::default()
        };
        for path in files(search).iter().rev() {
            match search.read(path).map(|text| YamlLoader::load_from_str(&text)) {
                Some(Ok(documents)) => documents.iter().for_each(|file| settings.fill_from(search, file)),
                Some(Err(error)) => {
                    search.unreadable(path, format!("line {} is not valid YAML", error.marker().line()));
                }
                None => {}
            }
        }
        settings
    }

    /// Adds what a weaker file sets. Lists and maps are merged.
    fn fill_from(&mut self, search: &Search, file: &Yaml) {
        let reference = Regex::new(r"\$\{([A-Za-z0-9_]+)\}|\$([A-Za-z0-9_]+)").expect("it is valid");
        let value = |found: &Captures| {
            let (whole, [name]) = found.extract();
            search.host.variable(name).unwrap_or(whole).to_owned()
        };
        let text = |item: &Yaml| Some(reference.replace_all(item.as_str()?, value).into_owned());
        let list = |item: &Yaml| Vec::from_iter(item.as_vec().into_iter().flatten().filter_map(text));
        let map = |key: &str| {
            let pairs = file[key].as_hash().into_iter().flatten();
            pairs.filter_map(|(name, value)| Some((name.as_str()?.to_owned(), value)))
        };
        self.channels.extend(list(&file["channels"]));
        self.default_channels.extend(list(&file["default_channels"]));
        self.channel_alias = self.channel_alias.take().or(text(&file["channel_alias"]));
        let verify = &file["ssl_verify"];
        self.ssl_verify =
            self.ssl_verify.take().or(text(verify)).or(verify.as_bool().map(|it| it.to_string()));
        for (name, members) in map("custom_multichannels") {
            self.custom_multichannels.entry(name).or_insert(list(members));
        }
        for (key, known) in
            [("custom_channels", &mut self.custom_channels), ("proxy_servers", &mut self.proxy_servers)]
        {
            for (name, value) in map(key).filter_map(|(name, value)| Some((name, text(value)?))) {
                known.entry(name).or_insert(value);
            }
        }
    }

    /// Adds the channel with this name or URL, and returns its URL for the guest.
    fn add(&self, search: &mut Search, built_in: &Self, name: &str) -> Option<String> {
        if ["", "local", "nodefaults"].contains(&name) || name.starts_with(['/', '.', '~']) {
            return None;
        }
        let address = if name.contains(':') {
            address(search, name)?
        } else {
            let is_under = |custom: &str| format!("{name}/").starts_with(&format!("{custom}/"));
            let custom =
                self.custom_channels.iter().rfind(|(custom, _)| is_under(custom)).map(|(_, base)| base);
            let Some(base) = custom.or(self.channel_alias.as_ref()).or(built_in.channel_alias.as_ref())
            else {
                search.notice(
                    "a conda channel is not used: it has no URL, and no channel_alias gives one".into(),
                );
                return None;
            };
            let base = address(search, base)?;
            address(search, &format!("{}{name}", base.prefix()))?.or_login(base.authorization)
        };
        let url = address.url.as_str().trim_end_matches('/').to_owned();
        // What conda reports includes the system's settings, which are no defaults.
        let alias = built_in.channel_alias.as_ref().filter(|_| self.channel_alias.is_none());
        let is_default = alias.is_some_and(|alias| url.starts_with(&format!("{alias}/")))
            || self.default_channels.is_empty() && built_in.default_channels.contains(&url);
        let (scheme, host) = (address.url.scheme(), address.url.host_str().unwrap_or_default());
        let proxy =
            [&format!("{scheme}://{host}"), scheme].into_iter().find_map(|key| self.proxy_servers.get(key));
        let proxy = search.proxy("conda's proxy_servers", proxy.map(String::as_str));
        search.add(Ecosystem::Conda, search.with_netrc(address), is_default, proxy);
        Some(url)
    }
}

/// Takes `/t/TOKEN` out of a channel's URL.
fn address(search: &mut Search, text: &str) -> Option<Address> {
    const SETTING: &str = "a conda channel";
    if text.starts_with("file:") {
        return None;
    }
    let mut text = text.to_owned();
    let path = text.find("://").map_or(0, |scheme| scheme + "://".len());
    while let Some(start) = text[path..].find("/t/").map(|start| path + start) {
        let token = start + "/t/".len();
        text.replace_range(start..text[token..].find('/').map_or(text.len(), |length| token + length), "");
        search.notice(format!("{SETTING} is used without the token in its path"));
    }
    search.address(SETTING, &text)
}

fn program(search: &Search, name: &str, variable: &str) -> Option<PathBuf> {
    search.host.find(name).or(search.path_in(variable).filter(|path| path.is_file()))
}

async fn built_in(search: &mut Search<'_>) -> Settings {
    let mamba = || program(search, "mamba", "MAMBA_EXE");
    let list = ["config", "list", "--no-rc", "--no-env"].as_slice();
    // mamba comes last, because version 1 lacks this command but always comes with conda.
    let tool = (search.host.find("micromamba").map(|program| (program, list)))
        .or_else(|| Some((program(search, "conda", "CONDA_EXE")?, ["config", "--show"].as_slice())))
        .or_else(|| Some((mamba()?, list)));
    let mut settings = Settings::default();
    if let Some((program, arguments)) = tool {
        let mut command = search.command(&program);
        // Another home, so that the answer holds none of the user's settings, which may change.
        command.env("HOME", search.host.cache().join("registries"));
        command.args(arguments).args(["channels", "channel_alias", "default_channels"]);
        for file in YamlLoader::load_from_str(&search.ask_once(&mut command).await).unwrap_or_default() {
            settings.fill_from(search, &file);
        }
    }
    settings
}

/// The weakest first. The active environment's are left out, since it may lie in a repository.
fn files(search: &Search) -> Vec<PathBuf> {
    let (home, xdg) = (&search.host.home, search.host.xdg_config());
    let within = |folder: PathBuf, name: &str| {
        let files = [folder.join(format!(".{name}")), folder.join(name)];
        files.into_iter().chain(parts(&folder.join(format!("{name}.d")), &["yml", "yaml"]))
    };
    let conda = program(search, "conda", "CONDA_EXE");
    let installed = conda.and_then(|conda| installation(&conda));
    let system = ["etc/conda", "var/lib/conda"].map(|folder| search.root.join(folder));

    let mut files = Vec::new();
    for folder in system.into_iter().chain(installed).chain(search.path_in("MAMBA_ROOT_PREFIX")) {
        files.extend(within(folder.clone(), "condarc").chain([folder.join(".mambarc")]));
    }
    for (tool, name) in [("conda", "condarc"), ("mamba", "mambarc")] {
        files.extend(within(xdg.join(tool), name).chain(within(home.join(format!(".{tool}")), name)));
        files.push(home.join(format!(".{name}")));
    }
    files.extend(["CONDARC", "MAMBARC"].iter().filter_map(|name| search.path_in(name)));
    files
}
