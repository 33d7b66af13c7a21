//! The machine that yolo runs on: its environment as `cli` read it, its folders and its size.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use crate::error::Problem;

/// Where `mkfs.ext4` and `chroot` live, which an ordinary user's PATH lacks.
const SYSTEM_PATH: &str = ":/usr/sbin:/sbin";

#[derive(Clone)]
pub struct Host {
    variables: BTreeMap<OsString, OsString>,
    pub home: PathBuf,
    /// The `yolo` program itself.
    pub program: PathBuf,
}

impl Host {
    pub fn new(variables: BTreeMap<OsString, OsString>, home: PathBuf, program: PathBuf) -> Self {
        Self { variables, home, program }
    }

    /// An empty variable counts as unset. Space around the value, such as an env file's CR, is dropped.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(OsStr::new(name))?.to_str().map(str::trim).filter(|value| !value.is_empty())
    }

    /// Every variable that [`Self::variable`] finds.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables.keys().filter_map(|name| name.to_str().zip(self.variable(name.to_str()?)))
    }

    pub fn xdg_config(&self) -> PathBuf {
        self.xdg("XDG_CONFIG_HOME", ".config")
    }

    pub fn config_file(&self) -> PathBuf {
        self.xdg_config().join("yolo/config.toml")
    }

    /// Records, and work that is not yet in a branch.
    pub fn state(&self) -> PathBuf {
        self.xdg("XDG_STATE_HOME", ".local/state").join("yolo")
    }

    /// What can be built again.
    pub fn cache(&self) -> PathBuf {
        self.xdg("XDG_CACHE_HOME", ".cache").join("yolo")
    }

    fn xdg(&self, variable: &str, default: &str) -> PathBuf {
        let chosen = self.variables.get(OsStr::new(variable)).map(PathBuf::from);
        chosen.filter(|path| path.is_absolute()).unwrap_or_else(|| self.home.join(default))
    }

    /// PATH without its relative entries, through which a repository could supply a program.
    pub fn search_path(&self) -> OsString {
        let mut path =
            self.variables.get(OsStr::new("PATH")).cloned().unwrap_or_else(|| "/usr/bin:/bin".into());
        path.push(SYSTEM_PATH);
        std::env::join_paths(std::env::split_paths(&path).filter(|folder| folder.is_absolute()))
            .expect("the parts came from splitting at colons")
    }

    pub fn find(&self, program: &str) -> Option<PathBuf> {
        which::which_in(program, Some(self.search_path()), "/").ok()
    }

    /// Finds a program, or names the Debian and Ubuntu package that has it.
    pub fn require(&self, program: &str, package: &str) -> Result<PathBuf> {
        let missing =
            || Problem::failure(format!("{program} is not installed"), format!("sudo apt install {package}"));
        Ok(self.find(program).ok_or_else(missing)?)
    }
}

/// Differs each time that the host starts.
pub fn boot_id() -> Result<String> {
    const FILE: &str = "/proc/sys/kernel/random/boot_id";
    std::fs::read_to_string(FILE).with_context(|| format!("cannot read {FILE}"))
}

pub fn cpus() -> u32 {
    std::thread::available_parallelism().map_or(1, |count| count.get() as u32)
}

pub fn default_guest_cpus() -> u32 {
    cpus().min(4)
}

pub fn memory() -> ByteSize {
    let system = rustix::system::sysinfo();
    ByteSize(system.totalram * u64::from(system.mem_unit))
}

/// The room on the file system that holds `path`, or would hold it.
pub fn free_space(path: &Path) -> Result<ByteSize> {
    let existing = path.ancestors().find(|folder| folder.exists()).unwrap_or(path);
    let disk =
        rustix::fs::statvfs(existing).with_context(|| format!("cannot examine {}", existing.display()))?;
    Ok(ByteSize(disk.f_bavail * disk.f_frsize))
}

/// `variable` is the one that moves `path` elsewhere.
pub fn require_space(path: &Path, needed: ByteSize, variable: &str) -> Result<()> {
    let free = free_space(path)?;
    ensure!(
        free >= needed,
        Problem::failure(
            format!(
                "the disk that holds {} is too full: {free} is free and {needed} is needed",
                path.display()
            ),
            format!("free some space there, or point {variable} at another disk"),
        )
    );
    Ok(())
}

/// Creates a folder and its parents for this user's eyes alone.
pub fn create_private_folder(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}
