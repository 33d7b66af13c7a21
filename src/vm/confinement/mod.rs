//! What a VMM or the share's daemon can still reach once a guest has taken it over.
//!
//! Landlock says which files, and seccomp which system calls. Only the first version of Landlock is relied
//! on: seccomp closes all that it leaves open, on every kernel alike.

mod capabilities;
mod files;
mod program;
mod syscalls;
#[cfg(test)]
mod tests;
mod view;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::thread::CapabilitySet;
use tokio::process::Command;

pub use self::files::Access;
use self::files::{Grant, Landlock};
pub use self::program::Program;
use self::syscalls::{Filter, Needs};
use self::view::View;
use crate::error::Problem;
use crate::process::Tethered;

/// Starts with nothing allowed but computing, and using the descriptors that the process was given.
#[derive(Clone)]
pub struct Confinement {
    landlock: Landlock,
    grants: Vec<Grant>,
    needs: Needs,
    socket_folder: Option<PathBuf>,
}

impl Confinement {
    /// Fails on a kernel without Landlock.
    pub fn new() -> Result<Self> {
        let landlock = Landlock::of_this_kernel()?;
        Ok(Self { landlock, grants: Vec::new(), needs: Needs::default(), socket_folder: None })
    }

    /// Each path must exist. A folder stands for all that is in it.
    pub fn allow(mut self, access: Access, paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.needs.exec |= access == Access::Run;
        self.grants.extend(paths.into_iter().map(|path| Grant { path: path.into(), access }));
        self
    }

    pub fn allow_kvm(mut self) -> Self {
        self.needs.kvm = true;
        self.allow(Access::Device, [super::kvm::DEVICE])
    }

    /// Lets it make and reach Unix sockets in `folder`. Landlock would let it reach all others too, so it
    /// gets namespaces in which there are none.
    pub fn allow_sockets_in(mut self, folder: &Path) -> Self {
        self.needs.sockets = true;
        self.socket_folder = Some(folder.into());
        self.allow(Access::MakeSockets, [folder])
    }

    pub fn spawn(&self, command: &mut Command) -> Result<Tethered> {
        let mut prepared = self.prepare()?;
        // SAFETY: `enter` makes only system calls.
        unsafe { Tethered::spawn_after(command, move || prepared.enter()) }
    }

    /// Confines the calling process for good. It must not have started a thread yet.
    pub fn enter(&self) -> Result<()> {
        self.prepare()?.enter().context("cannot confine the process")
    }

    fn prepare(&self) -> Result<Prepared> {
        Ok(Prepared {
            view: self
                .socket_folder
                .as_ref()
                .map(|folder| View::lay_out(folder, &self.grants))
                .transpose()?,
            capabilities: capabilities::needed_for(&self.grants),
            ruleset: self.landlock.ruleset(&self.grants)?,
            filter: Filter::new(self.needs, self.landlock.scopes_signals())?,
        })
    }
}

/// All that needs memory is done ahead, because none may be allocated between fork and exec.
struct Prepared {
    view: Option<View>,
    capabilities: CapabilitySet,
    ruleset: OwnedFd,
    filter: Filter,
}

impl Prepared {
    /// Each step takes away what the one before it needs.
    fn enter(&mut self) -> io::Result<()> {
        self.view.as_ref().map_or(Ok(()), View::enter)?;
        capabilities::keep_only(self.capabilities)?;
        rustix::thread::set_no_new_privs(true)?;
        files::enforce(&self.ruleset)?;
        self.filter.enforce()
    }
}

/// Tries out what every process gets, and describes it.
pub fn check() -> Result<String> {
    let confinement = Confinement::new()?;
    let mut prepared = confinement.prepare()?;
    // SAFETY: `enter` makes only system calls.
    unsafe { rehearse(move || prepared.enter()) }.map_err(|error| {
        Problem::failure(
            format!("a VM cannot be confined, because seccomp or Landlock is refused here: {error}"),
            "use a kernel with CONFIG_SECCOMP_FILTER; in a container, allow seccomp, capset and landlock_*",
        )
    })?;
    Ok(format!("Landlock ABI {}, seccomp, an empty environment", confinement.landlock.version))
}

/// Tries out what [`Confinement::allow_sockets_in`] needs. Ubuntu lets anyone make the namespaces, and then
/// refuses their use.
pub fn check_namespaces() -> io::Result<()> {
    let view = View::of_everything();
    // SAFETY: `enter` makes only system calls.
    unsafe { rehearse(move || view.enter()) }
}

/// Runs `steps` in a child that then exits.
///
/// # Safety
/// As for `pre_exec`: `steps` may make only system calls.
unsafe fn rehearse(mut steps: impl FnMut() -> io::Result<()> + Send + Sync + 'static) -> io::Result<()> {
    let mut child = std::process::Command::new("/never-run");
    // SAFETY: the caller vouches for `steps`, and `_exit` is a system call.
    let status = unsafe { child.pre_exec(move || steps().map(|()| libc::_exit(0))) }.status()?;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}

/// Keeps from a child every descriptor that is not passed to it afterwards. Whoever started yolo may have
/// left some open, and neither Landlock nor seccomp looks at a file that is open already.
pub fn withhold_descriptors(command: &mut Command) {
    // SAFETY: the closure makes one system call, which takes no pointer and closes nothing before exec.
    unsafe {
        command.pre_exec(|| {
            match libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        });
    }
}
