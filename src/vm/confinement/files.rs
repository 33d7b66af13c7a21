//! Landlock: which files a process can open. It also keeps the process out of every other's `/proc` entry.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use anyhow::{Context, Result};
use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreatedAttr, Scope,
};
use rustix::fs::{Mode, OFlags};

use crate::error::Problem;

/// Later versions restrict nothing that is still open, and their rights would have to be granted unseen.
const NEWEST_USED: i32 = 6;
/// Above every number at which a child is handed a descriptor, which would replace the ruleset's.
const LOWEST_RULESET_FD: i32 = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Run,
    /// Of a file that exists.
    ReadWrite,
    Device,
    MakeSockets,
}

impl Access {
    fn rights(self) -> BitFlags<AccessFs> {
        use AccessFs::*;
        match self {
            Self::Read => ReadFile | ReadDir,
            Self::Run => ReadFile | Execute,
            Self::ReadWrite => ReadFile | WriteFile | Truncate,
            Self::Device => ReadFile | WriteFile | IoctlDev,
            Self::MakeSockets => MakeSock.into(),
        }
    }
}

#[derive(Clone)]
pub struct Grant {
    pub path: PathBuf,
    pub access: Access,
}

#[derive(Clone, Copy)]
pub struct Landlock {
    pub version: i32,
}

impl Landlock {
    pub fn of_this_kernel() -> Result<Self, Problem> {
        const ASK_VERSION: u32 = 1;
        // SAFETY: with this flag the call reads no memory and creates nothing.
        let version =
            unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) };
        if version > 0 {
            return Ok(Self { version: version as i32 });
        }
        let (cause, hint) = match io::Error::last_os_error().raw_os_error() {
            Some(libc::EOPNOTSUPP) => (
                "Landlock is turned off in this kernel",
                "boot with lsm=landlock, followed by the list in /sys/kernel/security/lsm",
            ),
            _ => (
                "this kernel offers no Landlock",
                "use Linux 5.13 or later with CONFIG_SECURITY_LANDLOCK; in a container, allow the landlock_* calls",
            ),
        };
        Err(Problem::failure(format!("a VM cannot be confined, because {cause}"), hint))
    }

    fn abi(self) -> ABI {
        self.version.min(NEWEST_USED).into()
    }

    pub fn scopes_signals(self) -> bool {
        Scope::from_all(self.abi()).contains(Scope::Signal)
    }

    /// Refuses all that this version can refuse, less `grants`.
    pub fn ruleset(self, grants: &[Grant]) -> Result<OwnedFd> {
        let abi = self.abi();
        let (files, network, scopes) =
            (AccessFs::from_all(abi), AccessNet::from_all(abi), Scope::from_all(abi));
        // Left to itself, the crate passes over whatever it cannot enforce.
        let mut ruleset =
            Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(files)?;
        if !network.is_empty() {
            ruleset = ruleset.handle_access(network)?;
        }
        if !scopes.is_empty() {
            ruleset = ruleset.scope(scopes)?;
        }
        let mut ruleset = ruleset.create()?;
        for Grant { path, access } in grants {
            let opened = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            let opened = opened.with_context(|| format!("cannot open {}", path.display()))?;
            let possible = if path.is_dir() { files } else { AccessFs::from_file(abi) };
            ruleset = ruleset.add_rule(PathBeneath::new(opened, access.rights() & possible))?;
        }
        let ruleset = Option::<OwnedFd>::from(ruleset).context("Landlock made no ruleset")?;
        Ok(rustix::io::fcntl_dupfd_cloexec(ruleset, LOWEST_RULESET_FD)?)
    }
}

/// Makes only a system call, which the crate's own method does not promise.
pub fn enforce(ruleset: &OwnedFd) -> io::Result<()> {
    // SAFETY: the call takes no pointer, and the descriptor is open.
    match unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
