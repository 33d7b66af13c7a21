//! Settings, weakest first: defaults, the repository's `devcontainer.json` and `yolo.toml`, the user's file, flags.

mod devcontainer;
mod environment;
mod file;
mod repository;
mod tables;
mod trust;
pub mod units;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use url::Url;

pub use self::environment::{Chosen, Environment, Script, System};
use self::file::Author;
pub use self::repository::wishes;
pub use self::trust::Grants;
use self::units::show_size;
use crate::agent::{AgentChoice, Roster};
use crate::error::Problem;
use crate::forge::ForgeKind;
use crate::gateway::{Access, Cap, Mode, Prices};
use crate::host::{self, Host};
use crate::repo::Repo;
use crate::vm::{Size, VmmChoice};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MAX_REPOSITORY_TIMEOUT: Duration = Duration::from_secs(2 * 60 * 60);
const MIN_MEMORY: ByteSize = ByteSize::mib(256);
const MIN_DISK: ByteSize = ByteSize::mib(64);
const MAX_DISK: ByteSize = ByteSize::tib(2);
const MAX_CPUS: u32 = 255;

/// What one source sets.
#[derive(Debug, Default)]
pub struct Layer {
    pub timeout: Option<Duration>,
    pub cpus: Option<u32>,
    pub memory: Option<ByteSize>,
    pub disk: Option<ByteSize>,
    pub env: Vec<(String, String)>,
    pub check: Option<String>,
    pub protect: Vec<String>,
    pub retries: Option<u32>,
    pub jobs: Option<u32>,
    pub agents: Option<Vec<AgentChoice>>,
    pub forge: Option<ForgeKind>,
    pub vmm: Option<VmmChoice>,
    pub snapshots: Option<bool>,
    pub debian_mirror: Option<Url>,
    pub net: Option<Mode>,
    pub access: Access,
    pub provider_tools: Option<bool>,
    pub budget: Option<Cap>,
    pub prices: Prices,
    pub roster: Roster,
    pub environment: Environment,
    pub copy: Vec<PathBuf>,
    pub keep: Vec<String>,
}

impl Layer {
    /// What a repository asks for, cut to what cannot starve the host or spend tokens all day.
    fn within_reason(self, host_memory: ByteSize, free_space: ByteSize) -> Self {
        let half = |size: ByteSize| units::whole_mebibytes(ByteSize(size.0 / 2));
        Self {
            timeout: self.timeout.map(|timeout| timeout.min(MAX_REPOSITORY_TIMEOUT)),
            cpus: self.cpus.map(|cpus| cpus.min(host::cpus())),
            memory: self.memory.map(|memory| memory.min(half(host_memory))),
            disk: self.disk.map(|disk| disk.min(half(free_space).max(MIN_DISK))),
            ..self
        }
    }

    pub fn over(self, weaker: Self) -> Self {
        Self {
            timeout: self.timeout.or(weaker.timeout),
            cpus: self.cpus.or(weaker.cpus),
            memory: self.memory.or(weaker.memory),
            disk: self.disk.or(weaker.disk),
            env: [weaker.env, self.env].concat(),
            check: self.check.or(weaker.check),
            protect: [weaker.protect, self.protect].concat(),
            retries: self.retries.or(weaker.retries),
            jobs: self.jobs.or(weaker.jobs),
            agents: self.agents.or(weaker.agents),
            forge: self.forge.or(weaker.forge),
            vmm: self.vmm.or(weaker.vmm),
            snapshots: self.snapshots.or(weaker.snapshots),
            debian_mirror: self.debian_mirror.or(weaker.debian_mirror),
            net: self.net.or(weaker.net),
            access: weaker.access.plus(self.access),
            provider_tools: self.provider_tools.or(weaker.provider_tools),
            budget: self.budget.or(weaker.budget),
            prices: weaker.prices.into_iter().chain(self.prices).collect(),
            environment: self.environment.over(weaker.environment),
            copy: [weaker.copy, self.copy].concat(),
            keep: [weaker.keep, self.keep].concat(),
            roster: Roster {
                customs: weaker.roster.customs.into_iter().chain(self.roster.customs).collect(),
                providers: weaker.roster.providers.into_iter().chain(self.roster.providers).collect(),
            },
        }
    }
}

pub struct Settings {
    pub timeout: Duration,
    pub size: Size,
    pub env: BTreeMap<String, String>,
    pub check: Option<String>,
    pub protect: Vec<String>,
    pub retries: u32,
    /// VMs at once. Without it, as many as the host holds.
    pub jobs: Option<u32>,
    pub agents: Vec<AgentChoice>,
    pub forge: Option<ForgeKind>,
    pub vmm: VmmChoice,
    pub debian_mirror: Option<Url>,
    pub net: Mode,
    pub access: Access,
    pub provider_tools: bool,
    pub budget: Option<Cap>,
    pub prices: Prices,
    pub roster: Roster,
    pub environment: Environment,
    /// Ignored files and folders to bring in, from the top of the checkout.
    pub copy: Vec<PathBuf>,
    /// Patterns as for `protect`, of ignored files to bring back.
    pub keep: Vec<String>,
    /// What to tell the user about settings that are left out.
    pub notices: Vec<Problem>,
}

impl Settings {
    pub fn load(host: &Host, repo: Option<&Repo>, flags: Layer) -> Result<Self> {
        let (memory, free_space) = (host::memory(), host::free_space(&host.state())?);
        let widens = !flags.access.is_empty();
        let user = file::read(&host.config_file(), Author::User)?;
        let own = flags.over(user.layer);
        let (repository, notices) =
            repo.map(|repo| repository::layer(host, repo, &own.environment)).transpose()?.unwrap_or_default();

        let layer = own.over(repository.within_reason(memory, free_space));
        let is_offline = layer.net == Some(Mode::Off);
        let closed = Problem::usage(
            "the network is off, so no host, port or secret can be allowed",
            "use --net allowlist, which also outranks the settings and the run that is continued",
        );
        ensure!(!(is_offline && widens), closed);
        Ok(Self {
            timeout: layer.timeout.unwrap_or(DEFAULT_TIMEOUT),
            size: size(&layer, memory, free_space)?,
            env: layer.env.into_iter().collect(),
            check: layer.check.filter(|command| !command.trim().is_empty()),
            protect: layer.protect,
            retries: layer.retries.unwrap_or(0),
            jobs: layer.jobs,
            agents: layer.agents.unwrap_or_default(),
            forge: layer.forge,
            vmm: layer.vmm.unwrap_or_default(),
            debian_mirror: layer.debian_mirror,
            net: layer.net.unwrap_or_default(),
            access: if is_offline { Access::default() } else { layer.access },
            provider_tools: layer.provider_tools.unwrap_or(false),
            budget: layer.budget,
            prices: layer.prices,
            roster: layer.roster,
            environment: layer.environment,
            copy: layer.copy,
            keep: layer.keep,
            notices: [notices, user.notices].concat(),
        })
    }
}

fn size(layer: &Layer, host_memory: ByteSize, free_space: ByteSize) -> Result<Size> {
    let gibibytes = |size: u64, most: u64| ByteSize::gib((size >> 30).clamp(1, most));
    let host_memory = units::whole_mebibytes(host_memory);
    // The kernel's own share makes a 16 GiB machine report a little less.
    let memory = layer.memory.unwrap_or(gibibytes(host_memory.0 / 4 + (1 << 29), 4).min(host_memory));
    // Saving a full disk takes four more copies: in the guest, as sent, in quarantine and imported.
    let disk = layer.disk.unwrap_or(gibibytes(free_space.0 / 5, 32));

    for (name, value, least, most) in
        [("memory", memory, MIN_MEMORY, host_memory), ("disk", disk, MIN_DISK, MAX_DISK)]
    {
        let [shown, least_shown, most_shown] = [value, least, most].map(show_size);
        let hint = format!("choose --{name} from {least_shown} to {most_shown}");
        ensure!(
            (least..=most).contains(&value),
            Problem::usage(format!("a VM cannot have {shown} of {name} here"), hint)
        );
    }
    if let Some(cpus) = layer.cpus.filter(|&cpus| cpus > MAX_CPUS) {
        let hint = format!("choose --cpus from 1 to {MAX_CPUS}");
        return Err(Problem::usage(format!("a VM cannot have {cpus} CPUs"), hint).into());
    }
    Ok(Size { cpus: layer.cpus, memory, disk, boots: layer.snapshots == Some(false) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_cannot_take_the_whole_host() {
        let all = Some(ByteSize::tib(1));
        let greedy = Layer { timeout: Some(Duration::MAX), memory: all, disk: all, ..Layer::default() };
        let Layer { timeout, memory, disk, .. } = greedy.within_reason(ByteSize::gib(16), ByteSize::gib(100));
        assert_eq!(
            (timeout, memory, disk),
            (Some(MAX_REPOSITORY_TIMEOUT), Some(ByteSize::gib(8)), Some(ByteSize::gib(50)))
        );
    }

    #[test]
    fn defaults_follow_the_host() {
        for (host_mib, free_gib, memory_gib, disk_gib) in
            [(1900, 1, 1, 1), (7800, 21, 2, 4), (64000, 900, 4, 32)]
        {
            let size = size(&Layer::default(), ByteSize::mib(host_mib), ByteSize::gib(free_gib)).unwrap();
            assert_eq!((size.memory, size.disk), (ByteSize::gib(memory_gib), ByteSize::gib(disk_gib)));
        }
    }
}
