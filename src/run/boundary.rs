//! What lies between a run's VMs and the world, and what a guest needs in order to cross it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use yolo_protocol::layout::{HOME, NAME_SERVER, USER};
use yolo_protocol::message::{Exec, SystemFile};

use super::provision::Stack;
use super::site::Site;
use super::{Context, Plan};
use crate::agent::Worker;
use crate::config::Settings;
use crate::event::Reporter;
use crate::gateway::{Account, Blueprint, Budget, Gateway, Mode, Model, Network};
use crate::registry::{Registries, conda_forge};
use crate::text::shell_word;
use regex::{Captures, Regex};

/// By its whole path, because the PATH can lead into the workspace.
pub const BASH: &str = "/bin/bash";
const AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";
/// `update-ca-certificates` keeps what is here.
const OWN_AUTHORITY: &str = "/usr/local/share/ca-certificates/yolo.crt";
/// For programs that bring their own list of authorities.
const AUTHORITY_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "CONDA_SSL_VERIFY",
    "NODE_EXTRA_CA_CERTS",
    "DENO_CERT",
];
/// An image's variables outrank these, but not the next.
const DEFAULTS: [(&str, &str); 3] = [("SHELL", BASH), ("LANG", "C.UTF-8"), ("TERM", "dumb")];
const IDENTITY: [(&str, &str); 3] = [("HOME", HOME), ("USER", USER), ("LOGNAME", USER)];

pub struct Boundary<'a> {
    settings: &'a Settings,
    reporter: &'a Reporter,
    network: Network,
    /// Attempts with one credential share one, and so its rate limit.
    accounts: Vec<Account>,
    pub budget: Rc<Budget>,
    files: Vec<(String, String)>,
    /// These three in rising order of strength.
    env: BTreeMap<String, String>,
    container_env: &'a [(String, String)],
    users_env: Vec<(String, String)>,
}

impl<'a> Boundary<'a> {
    pub async fn new(site: &'a Site<'a>, plan: &Plan) -> Result<Self> {
        let (Context { host, reporter, .. }, settings) = (site.context, &site.ground.settings);
        // Each of a VM's connections takes a descriptor here, and the usual soft limit is 1,024.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

        let registries = Registries::find(host, &site.image, settings.debian_mirror.as_ref()).await;
        registries.notices.iter().for_each(|notice| reporter.notice(notice, None));
        let mut boundary = Self::around(site, registries)?;
        boundary.container_env = &settings.environment.container_env;
        boundary.users_env =
            settings.env.clone().into_iter().chain(boundary.network.placeholders()).collect();
        for Worker { credential, .. } in plan.workers() {
            if !boundary.accounts.iter().any(|account| account.credential.is_same(credential)) {
                boundary.accounts.push(Account::new(credential.clone())?);
            }
        }
        Ok(boundary)
    }

    /// For a VM that installs toolchains. It gets their channel, and none of the user's variables.
    pub async fn for_tools(site: &'a Site<'a>) -> Result<Self> {
        let (host, mirror) = (&site.context.host, site.ground.settings.debian_mirror.as_ref());
        let (mut registries, channel) =
            tokio::join!(Registries::find(host, &site.image, mirror), conda_forge(host, &site.image));
        registries
            .guest_env
            .extend(channel.iter().map(|channel| ("YOLO_CONDA_CHANNEL".into(), channel.url.to_string())));
        registries.all.extend(channel);
        Self::around(site, registries)
    }

    fn around(site: &'a Site<'a>, registries: Registries) -> Result<Self> {
        let (Context { host, reporter, .. }, settings) = (site.context, &site.ground.settings);
        let Registries { all: registries, authorities, guest_files: mut files, guest_env, .. } = registries;
        // An image has sources of its own, for its own release.
        files.retain(|(path, _)| {
            settings.environment.image().is_none() || !path.starts_with("/etc/apt/sources.list")
        });
        let run = (site.folder.id.clone(), site.folder.work().into());
        let blueprint =
            Blueprint { mode: settings.net, access: &settings.access, registries, authorities, run };
        let network = Network::new(host, blueprint, reporter)?;

        // Loading the public authorities slows each program's start, and only an open network shows their certificates.
        let trusted = if settings.net == Mode::Open { AUTHORITIES } else { OWN_AUTHORITY };
        let mut env = BTreeMap::from(AUTHORITY_VARIABLES.map(|name| (name.to_owned(), trusted.to_owned())));
        env.extend(guest_env);
        let for_sudo = env.keys().map(|name| format!("Defaults env_keep += \"{name}\"\n")).collect();
        env.extend(IDENTITY.map(|(name, value)| (name.into(), value.into())));
        files.extend([AUTHORITIES, OWN_AUTHORITY].map(|path| (path.into(), network.certificate())));
        files.push(("/etc/resolv.conf".into(), format!("nameserver {NAME_SERVER}\n")));
        files.push(("/etc/sudoers.d/yolo-network".into(), for_sudo));
        let budget = Budget::new(settings.budget, settings.prices.clone());
        Ok(Self {
            settings,
            reporter,
            network,
            accounts: Vec::new(),
            budget,
            files,
            env,
            container_env: &[],
            users_env: Vec::new(),
        })
    }

    pub fn gateway(&self, worker: Option<&Worker>) -> Gateway<'_> {
        let account = worker.and_then(|worker| {
            self.accounts.iter().find(|account| account.credential.is_same(&worker.credential))
        });
        let model = account
            .map(|account| Model::new(account, &self.budget, self.settings.provider_tools, self.reporter));
        Gateway::new(&self.network, model)
    }

    /// `own` variables outrank the user's.
    pub fn exec(
        &self,
        stack: &Stack,
        argv: Vec<OsString>,
        folder: &Path,
        own: Vec<(&str, String)>,
        files: Vec<(String, String)>,
    ) -> Exec {
        let mut env = BTreeMap::from(DEFAULTS.map(|(name, value)| (name.into(), value.into())));

        env.extend(stack.variables().into_iter().chain(self.env.clone()));
        for (name, value) in self.container_env {
            env.insert(name.clone(), expand(value, &env));
        }
        env.extend(self.users_env.clone());
        env.extend(own.into_iter().map(|(name, value)| (name.into(), value)));
        let paths = path_files(&env["PATH"]);
        let start = self.settings.environment.start.as_ref().filter(|start| !start.text.trim().is_empty());
        Exec {
            argv,
            start: start.map(|start| shell(&start.text)),
            start_is_optional: start.is_some_and(|start| start.is_derived),
            builds_layer: false,
            env: env.into_iter().collect(),
            folder: folder.into(),
            merge_output: true,
            conversation: None,
            files: self
                .files
                .iter()
                .cloned()
                .chain(files)
                .chain(paths)
                .map(|(path, text)| SystemFile { path, text })
                .collect(),
            forwards: self.network.loopback().into_iter().collect(),
        }
    }
}

/// A failure counts on any line, and anywhere in a pipeline.
pub fn shell(script: &str) -> Vec<OsString> {
    [BASH, "-eo", "pipefail", "-c", script].map(Into::into).into()
}

/// Login shells and sudo would each set a PATH of their own, without the project's toolchains.
fn path_files(path: &str) -> Vec<(String, String)> {
    let profile = ("/etc/profile.d/00-yolo.sh".into(), format!("export PATH={}\n", shell_word(path)));
    let fits_sudoers = !path.contains(|character: char| character.is_control() || "\"\\".contains(character));
    let sudoers =
        ("/etc/sudoers.d/yolo-path".into(), format!("Defaults secure_path=\"{path}:/usr/sbin:/usr/bin\"\n"));
    [profile].into_iter().chain(fits_sudoers.then_some(sudoers)).collect()
}

/// Fills in a dev container's `${containerEnv:NAME}` and `${containerEnv:NAME:DEFAULT}`.
fn expand(value: &str, env: &BTreeMap<String, String>) -> String {
    let reference = Regex::new(r"\$\{containerEnv:([^:}]*):?([^}]*)\}").expect("it is valid");
    reference
        .replace_all(value, |found: &Captures| env.get(&found[1]).cloned().unwrap_or(found[2].into()))
        .into()
}
