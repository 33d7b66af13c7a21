//! cloud-hypervisor, driven through its REST API.

use std::os::fd::OwnedFd;

use anyhow::Result;
use bytesize::ByteSize;
use cloud_hypervisor_client::apis::DefaultApi;
use cloud_hypervisor_client::models::{
    ConsoleConfig, ConsoleMode, CpusConfig, DiskConfig, FsConfig, ImageType, MemoryConfig, PayloadConfig,
    SerialConfig, VmConfig, VsockConfig,
};
use command_fds::{CommandFdExt, FdMapping};
use futures::FutureExt;
use yolo_protocol::layout::{SHARE_TAG, VSOCK_ARGUMENT, VSOCK_PORT};

use super::confinement::{self, Program};
use super::folder::{INITRAMFS, KERNEL, SHARE_SOCKET};
use super::snapshot::Snapshot;
use super::{Started, VmFolder, Vmm, command_line, machine};
use crate::error::Problem;
use crate::host::Host;

const API_SOCKET: &str = "api.sock";
const API_FD: i32 = 3;
/// The guest's vsock ends in Unix sockets named after this one. The host never opens `AF_VSOCK`.
const VSOCK_SOCKET: &str = "link.sock";
const GUEST_CID: i64 = 3;

pub struct CloudHypervisor {
    program: Program,
}

impl CloudHypervisor {
    /// Fails if it is installed but cannot be used.
    pub async fn find(host: &Host) -> Result<Option<Self>> {
        let Some(path) = host.find("cloud-hypervisor") else { return Ok(None) };
        confinement::check_namespaces().map_err(|error| {
            Problem::failure(
                format!(
                    "cloud-hypervisor cannot be confined, because user namespaces are refused here: {error}"
                ),
                "use QEMU, which needs none, or allow yolo to use user namespaces",
            )
        })?;
        Ok(Some(Self { program: Program::trace(path).await? }))
    }
}

impl Vmm for CloudHypervisor {
    fn describe(&self) -> String {
        "cloud-hypervisor on KVM".into()
    }

    fn further_confinement(&self) -> &'static str {
        "its own root and network namespace"
    }

    fn start<'a>(
        &'a self,
        folder: &'a VmFolder,
        cpus: u32,
        memory: ByteSize,
        _: Option<Snapshot>,
    ) -> Result<Started<'a>> {
        // Bound here, so that the first request need not wait for the socket to appear.
        let api = std::os::unix::net::UnixListener::bind(folder.socket(API_SOCKET))?;
        let links = tokio::net::UnixListener::bind(folder.socket(&format!("{VSOCK_SOCKET}_{VSOCK_PORT}")))?;
        let mut command = machine::command(&self.program.path, folder);
        command.args(["--api-socket", &format!("fd={API_FD}")]);
        command.fd_mappings(vec![FdMapping { parent_fd: OwnedFd::from(api), child_fd: API_FD }])?;

        // It reaches the share and the link by name.
        let confinement =
            machine::confinement(&self.program, folder)?.allow_kvm().allow_sockets_in(folder.path());

        // Only the first connection is taken, so a guest that resets cannot come back.
        let link = async move {
            let api = cloud_hypervisor_client::socket_based_api_client(folder.socket(API_SOCKET));
            api.create_vm(configuration(folder, cpus, memory)).await?;
            api.boot_vm().await?;
            Ok(links.accept().await?.0)
        };
        Ok(Started { process: confinement.spawn(&mut command)?, link: link.boxed_local() })
    }
}

fn configuration(folder: &VmFolder, cpus: u32, memory: ByteSize) -> VmConfig {
    let disks = folder.disks().map(|disk| DiskConfig {
        path: Some(disk.name.into()),
        readonly: Some(disk.read_only),
        // Left to guess, it could be led to read a disk that the guest wrote as another format.
        image_type: Some(ImageType::Raw),
        ..DiskConfig::new()
    });
    VmConfig {
        cpus: Some(CpusConfig { nested: Some(false), ..CpusConfig::new(cpus as i32, cpus as i32) }),
        memory: Some(MemoryConfig { shared: Some(true), ..MemoryConfig::new(memory.0 as i64) }),
        disks: Some(disks.collect()),
        fs: Some(vec![FsConfig::new(SHARE_TAG.into(), SHARE_SOCKET.into(), 1, 1024)]),
        vsock: Some(VsockConfig::new(GUEST_CID, VSOCK_SOCKET.into())),
        serial: Some(SerialConfig::new(ConsoleMode::Tty)),
        console: Some(ConsoleConfig::new(ConsoleMode::Off)),
        ..VmConfig::new(PayloadConfig {
            kernel: Some(KERNEL.into()),
            initramfs: Some(INITRAMFS.into()),
            cmdline: Some(command_line(VSOCK_ARGUMENT)),
            ..PayloadConfig::new()
        })
    }
}
