//! The way to everything but the model: downloads in, and nothing out unless the user says so.

mod access;
mod address;
mod allowances;
mod authority;
mod connection;
mod endpoint;
mod exchange;
mod headers;
mod index;
mod learning;
mod links;
mod outgoing;
mod policy;
mod posts;
mod refusal;
mod secret;
#[cfg(test)]
mod tests;
mod traffic;
mod upstream;

use std::cell::{Ref, RefCell};
use std::collections::{BTreeSet, HashSet};

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use futures::Stream;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Semaphore;

pub use self::access::Access;
pub use self::allowances::{Allowance, Allowances};
use self::authority::Authority;
pub use self::connection::Connection;
pub use self::endpoint::{Endpoint, Pattern};

use self::links::Links;
pub use self::policy::Mode;
use self::policy::{Area, Policy};
use self::posts::Post;
pub use self::secret::{Secret, SecretRule};
pub use self::traffic::Traffic;
use self::upstream::Upstream;
use crate::event::Reporter;
use crate::host::Host;
use crate::registry::{Ecosystem, Registry};

/// A guest can make up names without end.
const MAX_NOTICES: usize = 30;
/// Each of these is in memory while it is checked. Further ones wait.
const MAX_POSTS_AT_ONCE: usize = 8;
const MAX_PAGES_AT_ONCE: usize = 2;
const ALLOWANCE_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// What a network is made from.
pub struct Blueprint<'a> {
    pub mode: Mode,
    pub access: &'a Access,
    pub registries: Vec<Registry>,
    pub authorities: Vec<PathBuf>,
    /// The run's id, and a folder of its own.
    pub run: (String, PathBuf),
}

/// What all VMs of a run share.
pub struct Network {
    policy: RefCell<Policy>,
    links: RefCell<Links>,
    posts: Semaphore,
    pages: Arc<Semaphore>,
    registries: Vec<Registry>,
    secrets: Vec<Secret>,
    access: Access,
    authority: Authority,
    upstream: Upstream,
    run: String,
    folder: PathBuf,
    told: RefCell<HashSet<String>>,
    reporter: Reporter,
}

impl Network {
    pub fn new(host: &Host, blueprint: Blueprint<'_>, reporter: &Reporter) -> Result<Self> {
        let Blueprint { mode, access, registries, authorities, run: (run, folder) } = blueprint;
        let policy = Policy {
            mode,
            reads: access.allow.iter().chain(access.secrets.iter().map(|rule| &rule.host)).cloned().collect(),
            writes: access.allow_write.clone(),
            areas: registries.iter().enumerate().flat_map(areas_of).collect(),
        };
        let network = Self {
            policy: policy.into(),
            links: RefCell::default(),
            posts: Semaphore::new(MAX_POSTS_AT_ONCE),
            pages: Semaphore::new(MAX_PAGES_AT_ONCE).into(),
            registries,
            secrets: access.secrets.iter().map(|rule| Secret::find(host, rule)).collect::<Result<_>>()?,
            access: access.clone(),
            authority: Authority::new()?,
            upstream: Upstream::new(host, authorities),
            run,
            folder,
            told: RefCell::default(),
            reporter: reporter.clone(),
        };
        for host in &access.registry_tokens {
            let is_there = |registry: &&Registry| {
                Endpoint::of(&registry.url).is_some_and(|endpoint| host.matches(&endpoint))
            };
            if !network.registries.iter().filter(is_there).any(|registry| registry.authorization.is_some()) {
                reporter.notice(format!("your package managers' settings hold no token for {host}"), None);
            }
        }
        Ok(network)
    }

    /// The file through which `yolo allow` reaches the run that has this folder.
    pub fn allowances(folder: &std::path::Path) -> Allowances {
        Allowances(folder.join("allowed"))
    }

    /// With all that `yolo allow` has added so far.
    fn policy(&self) -> Ref<'_, Policy> {
        // While it is borrowed, it has just been brought up to date.
        if let Ok(mut policy) = self.policy.try_borrow_mut() {
            for Allowance { host, writes } in Self::allowances(&self.folder).read() {
                let list = if writes { &mut policy.writes } else { &mut policy.reads };
                if !list.contains(&host) {
                    list.push(host);
                }
            }
        }
        self.policy.borrow()
    }

    pub fn certificate(&self) -> String {
        self.authority.certificate()
    }

    /// Each secret's name and placeholder.
    pub fn placeholders(&self) -> impl Iterator<Item = (String, String)> {
        self.secrets.iter().map(|secret| (secret.rule.name.clone(), secret.placeholder.clone()))
    }

    /// Where the guest's own loopback is to lead to the host's.
    pub fn loopback(&self) -> BTreeSet<SocketAddr> {
        let ports = self.access.host_ports.iter().filter_map(|&port| Endpoint::new("localhost", port));
        let policy = self.policy();
        policy.named().chain(ports).filter_map(|endpoint| endpoint.on_loopback()).collect()
    }

    /// Those that `yolo allow` adds, as it does.
    pub fn loopback_besides(&self, known: Vec<SocketAddr>) -> impl Stream<Item = SocketAddr> {
        futures::stream::unfold(known, async |mut known| {
            loop {
                if let Some(address) = self.loopback().into_iter().find(|address| !known.contains(address)) {
                    known.push(address);
                    return Some((address, known));
                }
                tokio::time::sleep(ALLOWANCE_POLL_INTERVAL).await;
            }
        })
    }

    fn is_host_port(&self, endpoint: &Endpoint) -> bool {
        self.access.host_ports.iter().any(|&port| Endpoint::new("localhost", port).as_ref() == Some(endpoint))
    }

    fn secrets_at(&self, endpoint: &Endpoint) -> impl Iterator<Item = &Secret> {
        self.secrets.iter().filter(|secret| secret.rule.host.matches(endpoint))
    }

    /// Only if the user has asked for it to be used.
    fn token_of<'a>(&self, registry: &'a Registry) -> Option<&'a SecretString> {
        let endpoint = Endpoint::of(&registry.url)?;
        registry
            .authorization
            .as_ref()
            .filter(|_| self.access.registry_tokens.iter().any(|host| host.matches(&endpoint)))
    }

    fn tokens_at(&self, endpoint: &Endpoint) -> impl Iterator<Item = &str> {
        let there =
            self.registries.iter().filter(|registry| Endpoint::of(&registry.url).as_ref() == Some(endpoint));
        there.filter_map(|registry| self.token_of(registry)).map(ExposeSecret::expose_secret)
    }

    fn holds_credential_for(&self, endpoint: &Endpoint) -> bool {
        self.secrets_at(endpoint).next().is_some() || self.tokens_at(endpoint).next().is_some()
    }

    fn suggest_token(&self, index: usize) {
        let registry = &self.registries[index];
        if let Some(endpoint) = Endpoint::of(&registry.url)
            && registry.authorization.is_some()
            && self.token_of(registry).is_none()
        {
            let message = format!(
                "{endpoint} turned a download down; your {} token for it was not used",
                registry.ecosystem
            );
            self.tell_once(
                &message,
                Some(format!("to have the host add it: --registry-token {}", endpoint.pattern())),
            );
        }
    }

    fn tell_once(&self, message: &str, hint: Option<String>) {
        let mut told = self.told.borrow_mut();
        if told.len() < MAX_NOTICES && told.insert(message.into()) {
            self.reporter.notice(message, hint);
            if told.len() == MAX_NOTICES {
                self.reporter
                    .notice("further refusals are only recorded", Some(format!("yolo show {}", self.run)));
            }
        }
    }
}

fn areas_of((index, registry): (usize, &Registry)) -> impl Iterator<Item = Area> {
    let Registry { ecosystem, url, is_default, .. } = registry;
    let post = match ecosystem {
        Ecosystem::Npm => Some(Post::Audit),
        Ecosystem::CargoGit => Some(Post::GitFetch),
        _ => None,
    };
    // A lockfile names files without a look at the index. Most servers keep them beside it.
    let is_own_index =
        |(index, _): &(&str, _)| *ecosystem == Ecosystem::Pip && !is_default && url.path().ends_with(index);
    let files = [("/simple/", "../packages/"), ("/+simple/", "../+f/")].into_iter().find(is_own_index);
    let urls = [url.clone()].into_iter().chain(files.and_then(|(_, files)| url.join(files).ok()));
    urls.map(move |url| Area { url, post, is_named: !is_default, registry: index })
}
