//! What `task` and `run` share: their options, and the way from those to an exit status.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use rustix::fs::Access;
use tokio::io::AsyncRead;

use super::summary::Summary;
use super::{current_folder, watched};
use crate::agent::AgentChoice;
use crate::config::{Layer, Settings, units};
use crate::error::Problem;
use crate::host::Host;
use crate::repo::Repo;
use crate::run::{Delivery, Job, Plan};
use crate::vm::{Candidates, VmmChoice};

#[derive(clap::Args)]
pub struct RunOptions {
    /// Start from this commit [default: HEAD]
    #[arg(long, value_name = "REV")]
    base: Option<String>,

    /// Name the result's branch [default: yolo/<slug>-<id>]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,

    /// Write a patch for `git am` and make no branch; `-` is standard output
    #[arg(long, value_name = "FILE", conflicts_with = "branch")]
    patch: Option<PathBuf>,

    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,

    /// Stop after this long, and keep the work so far [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    timeout: Option<Duration>,

    /// Set a variable in the VM; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = units::variable)]
    env: Vec<(String, String)>,

    /// The size of the disk that takes all writes [default: half the host's free space, up to 32G]
    #[arg(long, value_name = "SIZE", value_parser = units::size, help_heading = "Machine")]
    disk: Option<ByteSize>,

    #[command(flatten)]
    machine: MachineOptions,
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

impl RunOptions {
    /// `job` makes the job from the agent that the settings name.
    pub async fn run(
        self,
        host: Host,
        agent: Option<AgentChoice>,
        input: Box<dyn AsyncRead + Unpin>,
        job: impl FnOnce(&Host, Option<AgentChoice>) -> Result<Job>,
    ) -> Result<u8> {
        let started = Instant::now();
        let delivery = self.delivery()?;
        let repo = Repo::discover(&host, &current_folder()?).await?;
        let flags =
            Layer { timeout: self.timeout, disk: self.disk, env: self.env, agent, ..self.machine.layer() };
        let settings = Settings::load(&host, repo.checkout.as_deref(), flags)?;
        let (base, vmms) =
            tokio::join!(repo.base(self.base.as_deref()), Candidates::find(&host, settings.vmm));
        let base = base?;
        if let Some(name) = &self.branch {
            repo.check_branch_name(name).await?;
        }
        let job = job(&host, settings.agent.clone())?;
        let plan = Plan { repo, base, job, delivery, settings, vmms: vmms? };

        let outcome = watched(host, async |context| crate::run::run(context, &plan, input).await).await?;
        let passes_on_status = matches!(plan.job, Job::Command(_));
        Summary { outcome, started, json: self.json, patch: self.patch, passes_on_status }.print()
    }

    fn delivery(&self) -> Result<Delivery> {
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
        rustix::fs::access(if file.exists() { file.into() } else { folder.join(".") }, Access::WRITE_OK)
    };
    let refuse = |error| {
        Problem::usage(
            format!("cannot write the patch to {}: {error}", file.display()),
            "give --patch another file",
        )
    };
    Ok(access.map_err(refuse)?)
}
