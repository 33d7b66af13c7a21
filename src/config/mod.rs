//! Settings, weakest first: defaults, the repository's `yolo.toml`, the user's file, flags.

mod file;
pub mod units;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use url::Url;

use self::file::Author;
use self::units::show_size;
use crate::agent::AgentChoice;
use crate::error::Problem;
use crate::host::{self, Host};
use crate::vm::{Size, VmmChoice};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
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
    pub agent: Option<AgentChoice>,
    pub vmm: Option<VmmChoice>,
    pub debian_mirror: Option<Url>,
}

impl Layer {
    fn over(self, weaker: Self) -> Self {
        Self {
            timeout: self.timeout.or(weaker.timeout),
            cpus: self.cpus.or(weaker.cpus),
            memory: self.memory.or(weaker.memory),
            disk: self.disk.or(weaker.disk),
            env: [weaker.env, self.env].concat(),
            agent: self.agent.or(weaker.agent),
            vmm: self.vmm.or(weaker.vmm),
            debian_mirror: self.debian_mirror.or(weaker.debian_mirror),
        }
    }
}

pub struct Settings {
    pub timeout: Duration,
    pub size: Size,
    pub env: BTreeMap<String, String>,
    pub agent: Option<AgentChoice>,
    pub vmm: VmmChoice,
    pub debian_mirror: Option<Url>,
}

impl Settings {
    /// `checkout` is the top folder of the user's working files, if there is one.
    pub fn load(host: &Host, checkout: Option<&Path>, flags: Layer) -> Result<Self> {
        let repository =
            checkout.map(|top| file::read(&top.join("yolo.toml"), Author::Repository)).transpose()?;
        let layer =
            flags.over(file::read(&host.config_file(), Author::User)?).over(repository.unwrap_or_default());
        Ok(Self {
            timeout: layer.timeout.unwrap_or(DEFAULT_TIMEOUT),
            size: size(&layer, host::memory(), host::free_space(&host.state())?)?,
            env: layer.env.into_iter().collect(),
            agent: layer.agent,
            vmm: layer.vmm.unwrap_or_default(),
            debian_mirror: layer.debian_mirror,
        })
    }
}

fn size(layer: &Layer, host_memory: ByteSize, free_space: ByteSize) -> Result<Size> {
    let gibibytes = |size: u64, most: u64| ByteSize::gib((size >> 30).clamp(1, most));
    let host_memory = units::whole_mebibytes(host_memory);
    // The kernel's own share makes a 16 GiB machine report a little less.
    let memory = layer.memory.unwrap_or(gibibytes(host_memory.0 / 4 + (1 << 29), 4).min(host_memory));
    let disk = layer.disk.unwrap_or(gibibytes(free_space.0 / 2, 32));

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
    Ok(Size { cpus: layer.cpus, memory, disk })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_follow_the_host() {
        for (host_mib, free_gib, memory_gib, disk_gib) in
            [(1900, 1, 1, 1), (7800, 21, 2, 10), (64000, 900, 4, 32)]
        {
            let size = size(&Layer::default(), ByteSize::mib(host_mib), ByteSize::gib(free_gib)).unwrap();
            assert_eq!((size.memory, size.disk), (ByteSize::gib(memory_gib), ByteSize::gib(disk_gib)));
        }
    }
}
