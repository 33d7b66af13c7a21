//! Virtual machines: picking a VMM, booting the guest on it, and talking to that guest.

mod cloud_hypervisor;
mod confinement;
mod folder;
mod guest;
pub mod initramfs;
pub mod kvm;
mod machine;
mod qemu;
mod select;
pub mod share;
mod snapshot;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use futures::future::LocalBoxFuture;
use tokio::net::UnixStream;

pub use self::folder::{MKFS, VmFolder};
pub use self::guest::{Guest, Sink, Stdio};
pub use self::select::{Candidates, VmmChoice};
use self::snapshot::Snapshot;
use crate::process::Tethered;

#[derive(Debug, Clone, Copy)]
pub struct Size {
    /// Left to the VMM when it is not set.
    pub cpus: Option<u32>,
    pub memory: ByteSize,
    pub disk: ByteSize,
    /// Whether it boots even where a snapshot could be restored.
    pub boots: bool,
}

/// A program that runs guests.
pub trait Vmm {
    /// Its name, and how it runs the guest.
    fn describe(&self) -> String;

    /// What confines it besides that which confines every VMM.
    fn further_confinement(&self) -> &'static str;

    fn default_cpus(&self) -> u32 {
        crate::host::default_guest_cpus()
    }

    /// Starts a guest from the files in `folder`, which is all that the VMM can reach.
    fn start<'a>(
        &'a self,
        folder: &'a VmFolder,
        cpus: u32,
        memory: ByteSize,
        from: Option<Snapshot>,
    ) -> Result<Started<'a>>;

    fn snapshots(&self) -> Option<&dyn Snapshots> {
        None
    }
}

/// A VMM that can store a booted guest.
pub trait Snapshots {
    /// Its program and libraries. A snapshot does not outlast a change to them.
    fn files(&self) -> &BTreeSet<PathBuf>;

    /// Boots a guest with none of the run's devices, and stops it where it first waits for the host.
    fn take<'a>(
        &'a self,
        folder: &'a VmFolder,
        cpus: u32,
        memory: ByteSize,
    ) -> LocalBoxFuture<'a, Result<Snapshot>>;
}

pub struct Started<'a> {
    /// Its standard output is the guest's console.
    process: Tethered,
    /// Ready once the guest can be talked to.
    link: LocalBoxFuture<'a, Result<UnixStream>>,
}

/// The kernel's arguments, then the guest program's.
fn command_line(guest_argument: &str) -> String {
    // A panic resets the guest at once, which ends the attempt.
    const GENERAL: &str = "quiet panic=-1 cryptomgr.notests audit=0 LD_LIBRARY_PATH=/lib";
    format!("{GENERAL} {} -- {guest_argument}", crate::arch::KERNEL_ARGUMENTS)
}
