//! apt's sources and settings, as apt itself lists them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use url::Url;

use super::Ecosystem;
use super::address::Address;
use super::netrc::Netrc;
use super::search::{Search, output, parts};
use crate::image::base::{KEYRING, SUITE};
use crate::{arch, text};

/// Left to itself, apt reads every package list before it answers, which takes half a second.
const WITHOUT_PACKAGES: [&str; 4] = [
    "-oDir::State::status=/dev/null",
    "-oDir::State::lists=/nonexistent",
    "-oDir::Cache::pkgcache=",
    "-oDir::Cache::srcpkgcache=",
];
/// Translations and patches to the lists are more work for an emulated CPU.
const QUICK_UPDATE: &str = "Acquire::Languages \"none\";\nAcquire::PDiffs \"false\";\n";

/// Keys are in lower case.
struct Settings(BTreeMap<String, String>);

struct Source {
    address: Address,
    suite: String,
    /// From the source's release file, if apt has fetched it.
    label: Option<String>,
}

pub async fn find(search: &mut Search<'_>, mirror: Option<&Url>) {
    let format = "--format=$(REPO_URI) $(RELEASE) $(FILENAME)";
    let targets =
        [&["indextargets", "--no-release-info", format, "Created-By: Packages"], &WITHOUT_PACKAGES[..]];
    let targets = targets.concat();
    let (dump, targets) =
        tokio::join!(ask(search, "apt-config", &["dump"]), ask(search, "apt-get", &targets));
    if dump.is_none() || targets.is_none() {
        search.notice("apt cannot read its own settings or sources; `apt-get indextargets` says why".into());
    }
    let settings = Settings::parse(&dump.unwrap_or_default());
    let sources = sources(search, &settings, &targets.unwrap_or_default());

    let defaults = search.defaults("apt");
    let chosen = match mirror.and_then(|mirror| search.address("debian_mirror", mirror.as_str())) {
        Some(mirror) => vec![(mirror, SUITE.to_owned())],
        None => debian_among(search, &sources).unwrap_or_else(|| defaults.clone()),
    };
    let entry = |(address, suite): &(Address, String)| {
        let url = address.prefix();
        format!("Types: deb\nURIs: {url}\nSuites: {suite}\nComponents: main\nSigned-By: {KEYRING}\n")
    };
    search.give("/etc/apt/sources.list.d/yolo.sources", Vec::from_iter(chosen.iter().map(entry)).join("\n"));
    let checks = ["Acquire::Check-Valid-Until", "Acquire::Check-Date"].iter().filter_map(|key| {
        let value = settings.get(key).filter(|value| value.chars().all(char::is_alphanumeric))?;
        Some(format!("{key} \"{value}\";\n"))
    });
    search.give("/etc/apt/apt.conf.d/90yolo", QUICK_UPDATE.to_owned() + &checks.collect::<String>());

    let logins = logins(&settings);
    let named = sources.into_iter().map(|source| source.address);
    for address in chosen.into_iter().map(|(address, _)| address).chain(named) {
        let is_default = defaults.iter().any(|(default, _)| default.prefix() == address.prefix());
        let proxy = search.proxy("apt's Proxy", settings.proxy(&address.url));
        let login = logins.login(|machine| serves(machine, &address));
        search.add(Ecosystem::Apt, address.or_login(login), is_default, proxy);
    }
    for (key, file) in &settings.0 {
        if key.starts_with("acquire::https::") && key.contains("::cainfo") {
            search.trust("apt's CaInfo", Some(file));
        }
    }
}

/// A host without apt has nothing to say, which is no failure.
async fn ask(search: &Search<'_>, program: &str, arguments: &[&str]) -> Option<String> {
    let Some(program) = search.host.find(program) else { return Some(String::new()) };
    let mut command = search.command(&program);
    command.envs(search.path_in("APT_CONFIG").map(|path| ("APT_CONFIG", path)));
    // Told the architectures, apt does not start dpkg to ask for them.
    output(command.args(arguments).arg(format!("-oAPT::Architectures={}", arch::DEBIAN))).await
}

impl Settings {
    fn parse(dump: &str) -> Self {
        let pairs = dump.lines().filter_map(|line| line.strip_suffix("\";")?.split_once(" \""));
        Self(pairs.map(|(key, value)| (key.to_lowercase(), value.to_owned())).collect())
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(&key.to_lowercase()).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// `Dir::A::B` is relative to `Dir::A`, and that to `Dir`.
    fn path(&self, folder: &str, name: &str) -> Option<PathBuf> {
        let (folder, name) =
            (self.get(&format!("Dir::{folder}"))?, self.get(&format!("Dir::{folder}::{name}"))?);
        Some(Path::new("/").join(self.get("Dir")?).join(folder).join(name))
    }

    /// The settings for http hold for https too, unless it has its own.
    fn proxy(&self, url: &Url) -> Option<&str> {
        let for_either = |suffix: &str| {
            [url.scheme(), "http"]
                .iter()
                .find_map(|scheme| self.get(&format!("Acquire::{scheme}::Proxy{suffix}")))
        };
        let proxy = for_either(&format!("::{}", url.host_str()?)).or_else(|| for_either(""));
        proxy.filter(|proxy| !["DIRECT", "false"].contains(proxy))
    }
}

fn sources(search: &mut Search, settings: &Settings, targets: &str) -> Vec<Source> {
    let mut targets = Vec::from_iter(targets.lines().filter_map(|line| {
        let mut words = line.split(' ');
        Some((words.next()?, words.next()?, words.next()?))
    }));
    targets.dedup_by_key(|&mut (uri, suite, _)| (uri, suite));

    let mut sources = Vec::new();
    for (uri, suite, file) in targets {
        let label = label(settings, suite, file);
        // Debian's cloud images keep their mirrors in such a list.
        let uris = match uri.strip_prefix("mirror+file:") {
            Some(list) => search.read(list.trim_end_matches('/').as_ref()).unwrap_or_default(),
            None => uri.to_owned(),
        };
        for uri in uris.lines().filter_map(|line| line.split_whitespace().next()) {
            if uri.starts_with("http")
                && let Some(address) = search.address("one of apt's sources", uri)
            {
                sources.push(Source { address, suite: suite.to_owned(), label: label.clone() });
            }
        }
    }
    sources
}

/// `packages` is where apt would keep one of the source's lists.
fn label(settings: &Settings, suite: &str, packages: &str) -> Option<String> {
    let (site, _) = packages.rsplit('/').next()?.rsplit_once("_dists_")?;
    let lists = settings.path("State", "lists")?;
    let read = |name| fs::read_to_string(lists.join(format!("{site}_dists_{suite}_{name}"))).ok();
    let release = read("InRelease").or_else(|| read("Release"))?;
    Some(release.lines().find_map(|line| line.strip_prefix("Label: ")).unwrap_or_default().to_owned())
}

/// The host's mirrors of Debian, each with the suite that the guest takes from it.
fn debian_among(search: &mut Search, sources: &[Source]) -> Option<Vec<(Address, String)>> {
    let system = search.read(&search.root.join("etc/os-release")).unwrap_or_default();
    let field = |name| system.lines().find_map(|line| line.strip_prefix(name)).map(|it| it.trim_matches('"'));
    let codename = field("VERSION_CODENAME=").filter(|_| field("ID=") == Some("debian"));
    let labelled = |label| sources.iter().find(|source| source.label.as_deref() == Some(label));
    // Before the first `apt-get update`, only the suites tell. Vendors use the bare codename too.
    let serving = |suffix: &str| {
        let suite = format!("{}{suffix}", codename?);
        sources.iter().find(|source| source.label.is_none() && source.suite == suite)
    };
    let main = labelled("Debian").or_else(|| serving("-updates")).or_else(|| serving(""))?;
    let security = labelled("Debian-Security").or_else(|| serving("-security"));
    let security = security.map(|source| (source.address.clone(), format!("{SUITE}-security")));
    Some([(main.address.clone(), SUITE.to_owned())].into_iter().chain(security).collect())
}

/// These files are often for root alone, which is not worth a notice on every run.
fn logins(settings: &Settings) -> Netrc {
    let folder = settings.path("Etc", "netrcparts").map(|folder| parts(&folder, &["conf"]));
    let mut logins = Netrc::default();
    for file in settings.path("Etc", "netrc").into_iter().chain(folder.unwrap_or_default()) {
        logins.extend(&text::decode(&fs::read(file).unwrap_or_default()).unwrap_or_default());
    }
    logins
}

/// `machine` is `[SCHEME://]HOST[:PORT][/PATH]`. Without a scheme, apt keeps a login off plain http.
fn serves(machine: &str, address: &Address) -> bool {
    let (scheme, rest) = machine.split_once("://").unwrap_or(("https", machine));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (host, port) = (address.url.host_str().unwrap_or_default(), address.url.port_or_known_default());
    scheme == address.url.scheme()
        && (authority == host || authority == format!("{host}:{}", port.unwrap_or_default()))
        && address.prefix().path().starts_with(path)
}
