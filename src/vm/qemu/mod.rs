//! QEMU, on KVM or emulating.

mod launch;
mod monitor;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use yolo_protocol::link::Wake;

use self::launch::{Launched, Purpose};
use self::monitor::Monitor;
use super::confinement::Program;
use super::snapshot::{Snapshot, blank_memory};
use super::{Snapshots, Started, VmFolder, Vmm};
use crate::arch;
use crate::error::Problem;
use crate::host::{self, Host};
use crate::process::{Run, tail};

const OLDEST: (u32, u32) = (7, 2);
/// Before this, emulating on several threads races with the kernel's code patching and panics the guest.
const OLDEST_WITH_SAFE_THREADS: (u32, u32) = (8, 1);

/// QEMU loads some accelerators and devices as modules, from one of these below its prefix.
const MODULE_FOLDERS: [&str; 3] = ["lib/qemu", "lib64/qemu", "lib/x86_64-linux-gnu/qemu"];
/// Where those modules' own libraries are. Not all of `/usr`, because people keep source there.
const LIBRARY_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

#[derive(Clone)]
pub struct Qemu {
    program: Program,
    /// What it reads once it has started: firmware and modules.
    parts: Vec<PathBuf>,
    version: (u32, u32),
    kvm: bool,
}

impl Qemu {
    pub async fn find(host: &Host) -> Result<Self> {
        let path = host.require(arch::QEMU, arch::QEMU_PACKAGE)?;
        let ask = async |question: &[&str]| Command::new(&path).args(question).env_clear().bytes().await;
        let (banner, data_folders, program) =
            tokio::try_join!(ask(&["--version"]), ask(&["-L", "help"]), Program::trace(path.clone()))?;
        let banner = String::from_utf8_lossy(&banner);
        let version = version_in(&banner).with_context(|| format!("{} gives no version", path.display()))?;
        let ((major, minor), (least_major, least_minor)) = (version, OLDEST);
        let too_old = format!("QEMU {major}.{minor} is too old");
        ensure!(
            version >= OLDEST,
            Problem::failure(too_old, format!("install QEMU {least_major}.{least_minor} or later"))
        );
        let parts = firmware(&data_folders).chain(modules(&program)).collect();
        Ok(Self { program, parts, version, kvm: false })
    }

    pub fn on_kvm(&self) -> Self {
        Self { kvm: true, ..self.clone() }
    }

    fn has_one_thread(&self) -> bool {
        !self.kvm && self.version < OLDEST_WITH_SAFE_THREADS
    }
}

impl Vmm for Qemu {
    fn describe(&self) -> String {
        let (major, minor) = self.version;
        format!("QEMU {major}.{minor} {}", if self.kvm { "on KVM" } else { "emulating" })
    }

    fn further_confinement(&self) -> &'static str {
        "no sockets but those it is handed"
    }

    fn default_cpus(&self) -> u32 {
        if self.has_one_thread() { 1 } else { host::default_guest_cpus() }
    }

    fn start<'a>(
        &'a self,
        folder: &'a VmFolder,
        cpus: u32,
        memory: ByteSize,
        from: Option<Snapshot>,
    ) -> Result<Started<'a>> {
        let Some(Snapshot { memory: content, state }) = from else {
            let Launched { process, mut link, .. } =
                self.launch(folder, cpus, blank_memory(memory)?, Purpose::Boot)?;
            let link = async move {
                link.read_u8().await.ok().context("the VM stopped")?;
                link.write_u8(Wake::Booted as u8).await?;
                Ok(link)
            };
            return Ok(Started { process, link: link.boxed_local() });
        };
        let Launched { process, mut link, monitor } = self.launch(folder, cpus, content, Purpose::Restore)?;
        let link = async move {
            Monitor::open(monitor).await?.restore(&state, launch::share_device()).await?;
            link.write_u8(Wake::Restored as u8).await?;
            Ok(link)
        };
        Ok(Started { process, link: link.boxed_local() })
    }

    fn snapshots(&self) -> Option<&dyn Snapshots> {
        Some(self)
    }
}

impl Snapshots for Qemu {
    fn files(&self) -> &BTreeSet<PathBuf> {
        &self.program.files
    }

    fn take<'a>(
        &'a self,
        folder: &'a VmFolder,
        cpus: u32,
        memory: ByteSize,
    ) -> LocalBoxFuture<'a, Result<Snapshot>> {
        Box::pin(async move {
            let memory = blank_memory(memory)?;
            let Launched { mut process, mut link, monitor } =
                self.launch(folder, cpus, memory.try_clone()?, Purpose::Save)?;
            tokio::spawn(tail(process.stdout.take().expect("it is piped")));
            link.read_u8().await?;
            Ok(Snapshot { state: Monitor::open(monitor).await?.save().await?, memory })
        })
    }
}

/// The BIOS and boot ROMs in the listed folders. Each is named, because some are links to elsewhere.
fn firmware(listing: &[u8]) -> impl Iterator<Item = PathBuf> {
    let folders = listing.split(|&byte| byte == b'\n').map(|line| Path::new(OsStr::from_bytes(line)));
    let entries = folders.filter(|folder| folder.is_absolute()).flat_map(fs::read_dir).flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|file| file.extension() == Some("bin".as_ref()) && file.is_file())
}

fn modules(program: &Program) -> impl Iterator<Item = PathBuf> {
    let is_qemu =
        |file: &&PathBuf| file.file_name().is_some_and(|name| name.to_string_lossy().contains("qemu"));
    let prefix = |file: &PathBuf| Some(file.canonicalize().ok()?.parent()?.parent()?.to_owned());
    let prefixes = program.files.iter().filter(is_qemu).filter_map(prefix);
    let own = prefixes.flat_map(|prefix| MODULE_FOLDERS.map(|folder| prefix.join(folder)));
    own.chain(LIBRARY_FOLDERS.map(PathBuf::from)).filter(|folder| folder.is_dir())
}

/// Emulating on several threads, QEMU now and then fails this assertion while the guest maps its devices.
pub fn lost_its_race(error: &anyhow::Error) -> bool {
    format!("{error:#}").contains("iotlb_to_section: Assertion")
}

fn version_in(banner: &str) -> Option<(u32, u32)> {
    let mut numbers = banner.split_once("version ")?.1.split(['.', ' ']).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
