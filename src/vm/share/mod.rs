//! The share: a few host folders, served to the guest over virtio-fs by a child process of yolo's.

mod filesystem;
mod tree;

use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use command_fds::{CommandFdExt, FdMapping};
use vhost::vhost_user::Listener;
use vhost_user_backend::VhostUserDaemon;
use virtiofsd::vhost_user::VhostUserFsBackendBuilder;
use vm_memory::{GuestMemoryAtomic, GuestMemoryMmap};

use self::filesystem::ReadOnlyFileSystem;
use self::tree::Tree;
use super::confinement::{Access, Confinement};
use super::folder::SHARE_SOCKET;
use super::{VmFolder, machine};
use crate::host::Host;
use crate::process::Tethered;

/// The hidden command that runs [`serve`].
pub const COMMAND: &str = "internal-share";
const LISTENER_FD: i32 = 3;

/// A folder at the top of the share.
#[derive(Clone)]
pub struct Root {
    pub name: String,
    pub folder: PathBuf,
}

pub(super) fn spawn(host: &Host, folder: &VmFolder, roots: &[Root]) -> Result<Tethered> {
    let listener =
        UnixListener::bind(folder.socket(SHARE_SOCKET)).context("cannot create the share's socket")?;
    // By this path it is the same program even after an upgrade has replaced the file.
    let mut command = machine::command("/proc/self/exe".as_ref(), folder);
    command.arg0(&host.program).arg(COMMAND);
    for root in roots {
        command.arg(&root.name).arg(&root.folder);
    }
    command.fd_mappings(vec![FdMapping { parent_fd: OwnedFd::from(listener), child_fd: LISTENER_FD }])?;
    Tethered::spawn(&mut command)
}

pub(super) fn confinement(roots: &[Root]) -> Result<Confinement> {
    Ok(Confinement::new()?.allow(Access::Read, roots.iter().map(|root| &root.folder)))
}

/// Serves one VMM until it disconnects.
pub fn serve(roots: &[Root]) -> Result<()> {
    // Confined only now that it is loaded, it needs no system file and can run no program.
    confinement(roots)?.enter()?;
    let backend = VhostUserFsBackendBuilder::default().build(ReadOnlyFileSystem::new(Tree::open(roots)?))?;
    let memory = GuestMemoryAtomic::new(GuestMemoryMmap::new());
    let failed = |error| anyhow!("the share failed: {error}");
    let mut daemon = VhostUserDaemon::new("share".into(), Arc::new(backend), memory).map_err(failed)?;
    // SAFETY: `spawn` put the listener at this number, and nothing else in this process owns it.
    daemon.start(&mut unsafe { Listener::from_raw_fd(LISTENER_FD) }).map_err(failed)?;
    // The end of a VM is a disconnection, which is reported as an error.
    let _ = daemon.wait();
    Ok(())
}
