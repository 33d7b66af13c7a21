//! QEMU, on KVM or emulating.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use command_fds::{CommandFdExt, FdMapping};
use futures::FutureExt;
use tokio::process::Command;
use yolo_protocol::layout::SHARE_TAG;

use super::confinement::{Access, Program};
use super::folder::{INITRAMFS, KERNEL, SHARE_SOCKET};
use super::{Started, VmFolder, Vmm, command_line, machine};
use crate::arch;
use crate::error::Problem;
use crate::host::{self, Host};
use crate::process::Run;

const OLDEST: (u32, u32) = (7, 2);
/// Before this, emulating on several threads races with the kernel's code patching and panics the guest.
const OLDEST_WITH_SAFE_THREADS: (u32, u32) = (8, 1);

/// QEMU loads some accelerators and devices as modules, from one of these below its prefix.
const MODULE_FOLDERS: [&str; 3] = ["lib/qemu", "lib64/qemu", "lib/x86_64-linux-gnu/qemu"];
/// Where those modules' own libraries are. Not all of `/usr`, because people keep source there.
const LIBRARY_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

const SHARE_FD: i32 = 3;
const LINK_FD: i32 = 4;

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

    fn start<'a>(&'a self, folder: &'a VmFolder, cpus: u32, memory: ByteSize) -> Result<Started<'a>> {
        let (accelerator, cpu) = match (self.kvm, self.has_one_thread()) {
            (true, _) => ("kvm", arch::QEMU_KVM_CPU),
            (false, true) => ("tcg,thread=single", arch::QEMU_EMULATED_CPU),
            (false, false) => ("tcg,thread=multi", arch::QEMU_EMULATED_CPU),
        };
        let mut command = machine::command(&self.program.path, folder);
        command
            .args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
            .args(["-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"])
            .args(["-machine", &format!("{},memory-backend=ram", arch::QEMU_MACHINE)])
            .args(["-accel", accelerator, "-cpu", cpu, "-smp", &cpus.to_string()])
            // Shared, because the share's daemon reads and writes it too.
            .args(["-object", &format!("memory-backend-memfd,id=ram,share=on,size={}", memory.0)])
            .args(["-kernel", KERNEL, "-initrd", INITRAMFS, "-append", &command_line("serial")])
            .args(["-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"])
            .args(["-chardev", &format!("socket,id=share,fd={SHARE_FD}")])
            .args(["-device", &format!("vhost-user-fs-pci,chardev=share,tag={SHARE_TAG},queue-size=1024")])
            .args(["-chardev", &format!("socket,id=link,fd={LINK_FD}")])
            .args(["-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=link"]);
        for disk in folder.disks() {
            // By default a full host disk pauses the guest, which would look like a hang.
            let access = if disk.read_only { "readonly=on" } else { "werror=report" };
            command.args(["-drive", &format!("id={0},file={0},format=raw,if=none,{access}", disk.name)]);
            command.args(["-device", &format!("virtio-blk-pci,drive={}", disk.name)]);
        }

        // QEMU gets its sockets already connected, so it has no need to reach any by name.
        let share = UnixStream::connect(folder.socket(SHARE_SOCKET))?;
        let (link, guest_end) = UnixStream::pair()?;
        let passed = [(share, SHARE_FD), (guest_end, LINK_FD)];
        command.fd_mappings(
            passed.map(|(socket, child_fd)| FdMapping { parent_fd: OwnedFd::from(socket), child_fd }).into(),
        )?;
        link.set_nonblocking(true)?;
        let link = async { Ok(tokio::net::UnixStream::from_std(link)?) };

        let confinement = machine::confinement(&self.program, folder)?
            .allow(Access::Read, &self.parts)
            // It tries out file locks on this.
            .allow(Access::ReadWrite, ["/dev/null"]);
        let confinement = if self.kvm { confinement.allow_kvm() } else { confinement };
        Ok(Started { process: confinement.spawn(&mut command)?, link: link.boxed_local() })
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
