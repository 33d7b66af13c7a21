//! QEMU's command line, descriptors and confinement.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use command_fds::{CommandFdExt, FdMapping};
use serde_json::{Value, json};
use yolo_protocol::layout::SHARE_TAG;

use super::Qemu;
use crate::arch;
use crate::process::Tethered;
use crate::vm::confinement::Access;
use crate::vm::folder::{INITRAMFS, KERNEL, SHARE_SOCKET};
use crate::vm::{VmFolder, command_line, machine};

const SHARE_FD: i32 = 3;
const LINK_FD: i32 = 4;
const MONITOR_FD: i32 = 5;
const MEMORY_FD: i32 = 6;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Boot,
    /// It boots with no device of the run's, so that the snapshot can hold nothing of it.
    Save,
    /// The guest finds the run's disks when it looks at its bus again, which is quicker than plugging them in.
    Restore,
}

pub struct Launched {
    pub process: Tethered,
    pub link: tokio::net::UnixStream,
    pub monitor: tokio::net::UnixStream,
}

/// QEMU restores no state while it has this device, so then it is plugged in afterwards.
pub fn share_device() -> Value {
    json!({"driver": "vhost-user-fs-pci", "bus": "for-share", "chardev": "share", "tag": SHARE_TAG, "queue-size": 1024})
}

impl Qemu {
    pub(super) fn launch(
        &self,
        folder: &VmFolder,
        cpus: u32,
        memory: File,
        purpose: Purpose,
    ) -> Result<Launched> {
        let (accelerator, cpu) = match (self.kvm, self.has_one_thread()) {
            (true, _) => ("kvm", arch::QEMU_KVM_CPU),
            (false, true) => ("tcg,thread=single", arch::QEMU_EMULATED_CPU),
            (false, false) => ("tcg,thread=multi", arch::QEMU_EMULATED_CPU),
        };
        let size = memory.metadata()?.len();
        let mut command = machine::command(&self.program.path, folder);
        command
            .args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
            .args(["-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"])
            .args(["-machine", &format!("{},memory-backend=ram", arch::QEMU_MACHINE)])
            .args(["-accel", accelerator, "-cpu", cpu, "-smp", &cpus.to_string()])
            // Shared, because the share's daemon reads and writes it too.
            .args([
                "-object",
                &format!(
                    "memory-backend-file,id=ram,share=on,size={size},mem-path=/proc/self/fd/{MEMORY_FD}"
                ),
            ])
            .args(["-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"])
            .args(["-chardev", &format!("socket,id=monitor,fd={MONITOR_FD}"), "-mon", "monitor,mode=control"])
            .args(["-chardev", &format!("socket,id=link,fd={LINK_FD}")])
            .args(["-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=link"])
            .args(["-device", "pcie-root-port,id=for-share,chassis=1,io-reserve=0"]);
        if purpose == Purpose::Restore {
            // The saved state names the ROM that loaded the kernel.
            command.args(["-incoming", "defer", "-option-rom", arch::QEMU_KERNEL_LOADER]);
        } else {
            command.args(["-kernel", KERNEL, "-initrd", INITRAMFS, "-append", &command_line("serial")]);
        }
        for disk in folder.disks().take(if purpose == Purpose::Save { 1 } else { usize::MAX }) {
            // By default a full host disk pauses the guest, which would look like a hang.
            let access = if disk.read_only { "readonly=on" } else { "werror=report" };
            // A restore would otherwise drop the base system from the host's page cache.
            command.args([
                "-drive",
                &format!("id={0},file={0},format=raw,if=none,file.drop-cache=off,{access}", disk.name),
            ]);
            command.args(["-device", &format!("virtio-blk-pci,drive={}", disk.name)]);
        }

        // QEMU gets its sockets already connected, so it has no need to reach any by name.
        let ((link, link_end), (monitor, monitor_end)) = (UnixStream::pair()?, UnixStream::pair()?);
        let mut passed: Vec<(OwnedFd, _)> =
            vec![(link_end.into(), LINK_FD), (monitor_end.into(), MONITOR_FD), (memory.into(), MEMORY_FD)];
        if purpose != Purpose::Save {
            command.args(["-chardev", &format!("socket,id=share,fd={SHARE_FD}")]);
            passed.push((UnixStream::connect(folder.socket(SHARE_SOCKET))?.into(), SHARE_FD));
        }
        if purpose == Purpose::Boot {
            command.arg("-device").arg(share_device().to_string());
        }
        command.fd_mappings(
            passed.into_iter().map(|(parent_fd, child_fd)| FdMapping { parent_fd, child_fd }).collect(),
        )?;

        let confinement = machine::confinement(&self.program, folder)?
            .allow(Access::Read, &self.parts)
            // It tries out file locks on this.
            .allow(Access::ReadWrite, ["/dev/null"]);
        let confinement = if self.kvm { confinement.allow_kvm() } else { confinement };
        let watched = |socket: UnixStream| socket.set_nonblocking(true).and_then(|()| socket.try_into());
        Ok(Launched {
            process: confinement.spawn(&mut command)?,
            link: watched(link)?,
            monitor: watched(monitor)?,
        })
    }
}
