//! The options that `task`, `run` and `continue` share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::pr::PrOptions;
use crate::agent::AgentChoice;
use crate::config::{Environment, Layer, Script, System, units};
use crate::error::Problem;
use crate::gateway::{Access, Cap, Mode, Pattern, SecretRule};

use crate::repo::Repo;
use crate::run::Delivery;
use crate::vm::VmmChoice;

#[derive(clap::Args)]
pub struct RunOptions {
    /// Name the result's branch [default: yolo/<slug>-<id>]
    #[arg(long, value_name = "NAME")]
    pub branch: Option<String>,

    /// Write a patch for `git am` and make no branch; `-` is standard output
    #[arg(long, value_name = "FILE", conflicts_with_all = ["branch", "pr"])]
    pub patch: Option<PathBuf>,

    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,

    /// Stop an attempt or a check after this long, and keep the work so far [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    timeout: Option<Duration>,

    /// Set a variable in the VM; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = units::variable)]
    env: Vec<(String, String)>,

    #[command(flatten)]
    pub attempts: AttemptOptions,

    #[command(flatten)]
    environment: EnvironmentOptions,

    #[command(flatten)]
    network: NetworkOptions,

    /// Push the best result and open a pull request
    #[arg(long, help_heading = "Pull request")]
    pub pr: bool,

    #[command(flatten)]
    pub pull_request: PrOptions,

    /// The size of the disk that takes all writes [default: a fifth of the host's free space, up to 32G]
    #[arg(long, value_name = "SIZE", value_parser = units::size, help_heading = "Machine")]
    disk: Option<ByteSize>,

    #[command(flatten)]
    machine: MachineOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Attempts")]
pub struct AttemptOptions {
    /// Make this many attempts, each in its own VM [default: one for each agent]
    #[arg(short = 'n', long = "attempts", value_name = "N", value_parser = units::attempts)]
    pub count: Option<u32>,

    /// Judge each result with this shell command, in a fresh VM; '' turns the setting off
    #[arg(long, value_name = "CMD")]
    pub check: Option<String>,

    /// Put these files back to the base's version for the check; may be repeated
    #[arg(long, value_name = "GLOB", value_parser = units::glob)]
    pub protect: Vec<String>,

    /// Stop the others once an attempt passes the check without changing existing tests
    #[arg(long)]
    pub first: bool,

    /// Run this many VMs at once [default: what the host holds, counting other runs]
    #[arg(short, long, value_name = "N", value_parser = units::count)]
    jobs: Option<u32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Environment")]
struct EnvironmentOptions {
    /// Use this container image as the VM's system: a registry's reference, or an archive's path; '' uses none
    #[arg(long, value_name = "REF")]
    image: Option<System>,

    /// Run this shell command once, in a VM of its own, and cache what it makes; '' runs none [default: detected]
    #[arg(long, value_name = "CMD")]
    setup: Option<String>,

    /// Take no toolchain, setup or dev container from the project's own files
    #[arg(long)]
    no_detect: bool,

    /// Fetch the image, install the tools and run the setup again
    #[arg(long)]
    fresh: bool,

    /// Bring this ignored file or folder into the VM; it never comes back; may be repeated
    #[arg(long, value_name = "PATH")]
    copy: Vec<PathBuf>,

    /// Bring the ignored files that match back into the run's record; may be repeated
    #[arg(long, value_name = "GLOB", value_parser = units::glob)]
    keep: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
struct NetworkOptions {
    /// What the VM can reach [default: allowlist]
    #[arg(long, value_name = "MODE")]
    net: Option<Mode>,

    /// Allow downloads and `git fetch` from this host, or from '*.DOMAIN'; may be repeated
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    allow: Vec<Pattern>,

    /// Allow any request to this host, and so uploads too
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    allow_write: Vec<Pattern>,

    /// Have this port on the VM's loopback lead to the same port on yours
    #[arg(long, value_name = "PORT", value_delimiter = ',', value_parser = units::port)]
    host_port: Vec<u16>,

    /// Give the VM a placeholder for your variable NAME, which turns into its value in requests to HOST
    #[arg(long, value_name = "NAME@HOST")]
    secret: Vec<SecretRule>,

    /// Add your package manager's token for this registry to downloads from it, outside the VM
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    registry_token: Vec<Pattern>,
}

#[derive(clap::Args)]
pub struct AgentOptions {
    /// claude, codex, gemini, opencode or one of your own, and optionally its model; attempts take a list in turn [default: the continued run's, or the first that you have a key or login for]
    #[arg(long, value_name = "NAME[:MODEL],...", value_delimiter = ',')]
    agent: Vec<AgentChoice>,

    /// Stop the agents once they have used this much together: tokens (500k, 2M) or dollars (5usd)
    #[arg(long, value_name = "AMOUNT")]
    budget: Option<Cap>,

    /// Let the provider search, fetch and run tools for the agent, which can carry data out
    #[arg(long, help_heading = "Network")]
    provider_tools: bool,

    /// Hand a failed check's output back to the agent, up to this many times [default: 0]
    #[arg(long, value_name = "K", value_parser = units::retries, help_heading = "Attempts")]
    retries: Option<u32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Machine")]
pub struct MachineOptions {
    /// The VM's memory [default: a quarter of the host's, from 1G to 4G]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    memory: Option<ByteSize>,

    /// The VM's CPUs [default: the host's, up to 4]
    #[arg(long, value_name = "N", value_parser = units::count)]
    cpus: Option<u32>,

    /// The program that runs the VM [default: auto]
    #[arg(long, value_name = "NAME")]
    vmm: Option<VmmChoice>,
}

impl MachineOptions {
    pub fn layer(&self) -> Layer {
        Layer { cpus: self.cpus, memory: self.memory, vmm: self.vmm, ..Layer::default() }
    }
}

impl AgentOptions {
    pub fn over(self, rest: Layer) -> Layer {
        Layer {
            agents: Some(self.agent).filter(|agents| !agents.is_empty()),
            retries: self.retries,
            budget: self.budget,
            provider_tools: self.provider_tools.then_some(true),
            ..rest
        }
    }
}

impl RunOptions {
    pub fn layer(&self, repo: &Repo) -> Result<Layer> {
        let EnvironmentOptions { image, setup, no_detect, fresh, copy, keep } = &self.environment;
        let from_top = |path: &PathBuf| {
            let resolved = match repo.checkout.as_ref().and_then(|top| path.strip_prefix(top).ok()) {
                Some(below) => units::below_top("".as_ref(), below),
                None => units::below_top(&repo.subfolder, path),
            };
            resolved.map_err(|hint| Problem::usage(format!("cannot copy {}", path.display()), hint))
        };
        let (AttemptOptions { check, protect, jobs, .. }, network) = (&self.attempts, &self.network);
        Ok(Layer {
            environment: Environment {
                image: image.clone(),
                setup: setup.as_ref().map(|text| Script::given(text, &repo.subfolder)),
                detect: no_detect.then_some(false),
                fresh: *fresh,
                ..Environment::default()
            },
            copy: copy.iter().map(from_top).collect::<Result<_, _>>()?,
            keep: keep.clone(),
            timeout: self.timeout,
            disk: self.disk,
            env: self.env.clone(),
            check: check.clone(),
            protect: protect.clone(),
            jobs: *jobs,
            net: network.net,
            access: Access {
                allow: network.allow.clone(),
                allow_write: network.allow_write.clone(),
                host_ports: network.host_port.clone(),
                secrets: network.secret.clone(),
                registry_tokens: network.registry_token.clone(),
            },
            ..self.machine.layer()
        })
    }

    pub fn delivery(&self) -> Result<Delivery> {
        match self.patch.as_deref() {
            None => return Ok(Delivery::Branch(self.branch.clone())),
            Some(path) if path == Path::new("-") => {
                let both =
                    Problem::usage("the patch and the JSON cannot share standard output", "use --patch FILE");
                ensure!(!self.json, both);
            }
            Some(path) => check_writable(path)?,
        }
        Ok(Delivery::Patch)
    }
}

fn check_writable(file: &Path) -> Result<()> {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let access = if file.is_dir() || file.as_os_str().as_encoded_bytes().ends_with(b"/") {
        Err(rustix::io::Errno::ISDIR)
    } else {
        rustix::fs::access(
            if file.exists() { file.into() } else { folder.join(".") },
            rustix::fs::Access::WRITE_OK,
        )
    };
    let refuse = |error| {
        Problem::usage(
            format!("cannot write the patch to {}: {error}", file.display()),
            "give --patch another file",
        )
    };
    Ok(access.map_err(refuse)?)
}
