//! What lies between a run's VMs and the world, and what a guest needs in order to cross it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use yolo_protocol::layout::{HOME, NAME_SERVER, USER};
use yolo_protocol::message::{Exec, SystemFile};

use super::site::Site;
use super::{Context, Plan};
use crate::agent::Worker;
use crate::config::Settings;
use crate::event::Reporter;
use crate::gateway::{Account, Blueprint, Budget, Gateway, Mode, Model, Network};
use crate::registry::Registries;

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
const BASICS: [(&str, &str); 6] = [
    ("HOME", HOME),
    ("USER", USER),
    ("LOGNAME", USER),
    ("SHELL", "/bin/bash"),
    ("LANG", "C.UTF-8"),
    ("TERM", "dumb"),
];

pub struct Boundary<'a> {
    settings: &'a Settings,
    reporter: &'a Reporter,
    network: Network,
    /// Attempts with one credential share one, and so its rate limit.
    accounts: Vec<Account>,
    pub budget: Rc<Budget>,
    files: Vec<(String, String)>,
    env: BTreeMap<String, String>,
}

impl<'a> Boundary<'a> {
    pub async fn new(site: &'a Site<'a>, plan: &Plan) -> Result<Self> {
        let (Context { host, reporter, .. }, settings) = (site.context, &site.ground.settings);
        // Each of a VM's connections takes a descriptor here, and the usual soft limit is 1,024.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

        let Registries { all: registries, authorities, guest_files: mut files, guest_env, notices } =
            Registries::find(host, &site.image, settings.debian_mirror.as_ref()).await;
        notices.iter().for_each(|notice| reporter.notice(notice, None));
        let run = (site.folder.id.clone(), site.folder.work().into());
        let blueprint =
            Blueprint { mode: settings.net, access: &settings.access, registries, authorities, run };
        let network = Network::new(host, blueprint, reporter)?;

        // Loading the public authorities slows each program's start, and only an open network shows their certificates.
        let trusted = if settings.net == Mode::Open { AUTHORITIES } else { OWN_AUTHORITY };
        let mut env = BTreeMap::from(AUTHORITY_VARIABLES.map(|name| (name.to_owned(), trusted.to_owned())));
        env.extend(guest_env);
        let for_sudo = env.keys().map(|name| format!("Defaults env_keep += \"{name}\"\n")).collect();
        let path = format!("{HOME}/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        env.extend(
            BASICS
                .into_iter()
                .chain([("PATH", path.as_str())])
                .map(|(name, value)| (name.into(), value.into())),
        );
        files.extend([AUTHORITIES, OWN_AUTHORITY].map(|path| (path.into(), network.certificate())));
        files.push(("/etc/resolv.conf".into(), format!("nameserver {NAME_SERVER}\n")));
        files.push(("/etc/sudoers.d/yolo-network".into(), for_sudo));
        env.extend(settings.env.clone().into_iter().chain(network.placeholders()));

        let mut accounts = Vec::<Account>::new();
        for Worker { credential, .. } in plan.workers() {
            if !accounts.iter().any(|account| account.credential.is_same(credential)) {
                accounts.push(Account::new(credential.clone())?);
            }
        }
        let budget = Budget::new(settings.budget, settings.prices.clone());
        Ok(Self { settings, reporter, network, accounts, budget, files, env })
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
        argv: Vec<OsString>,
        folder: &Path,
        own: Vec<(&str, String)>,
        files: Vec<(String, String)>,
    ) -> Exec {
        let mut env = self.env.clone();
        env.extend(own.into_iter().map(|(name, value)| (name.into(), value)));
        Exec {
            argv,
            start: None,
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
                .map(|(path, text)| SystemFile { path, text })
                .collect(),
            forwards: self.network.loopback().into_iter().collect(),
        }
    }
}
