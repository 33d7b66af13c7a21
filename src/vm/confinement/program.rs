//! The files that it takes to start a program. The dynamic loader is asked, because no rule about folders
//! fits `/opt`, Nix, `~/.local` and wrapper scripts without opening much else.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::Result;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::process::Tethered;

/// What glibc's loader prints before the path of a program, of a script's interpreter and of a library.
const MARKERS: [&str; 4] = ["AT_EXECFN:", "initialize program:", "trying file=", "calling init:"];
/// The loader does not report its index of libraries, and an old one does not report itself.
const LOADER: [&str; 2] = ["/etc/ld.so.cache", "/lib64/ld-linux-x86-64.so.2"];

#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    /// Itself, what it hands over to if it is a wrapper, and their libraries.
    pub files: BTreeSet<PathBuf>,
}

impl Program {
    /// Watches it print its version, which involves no guest. Whether it works is for the boot to show.
    pub async fn trace(path: PathBuf) -> Result<Self> {
        let mut command = Command::new(&path);
        command.arg("--version").env_clear().envs([("LD_SHOW_AUXV", "1"), ("LD_DEBUG", "libs")]);
        command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = Tethered::spawn(&mut command)?;
        let (mut stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).expect("they are piped");
        let (mut programs, mut libraries) = (Vec::new(), Vec::new());
        tokio::try_join!(stdout.read_to_end(&mut programs), stderr.read_to_end(&mut libraries))?;
        child.wait().await?;

        let lines = [&programs, &libraries].into_iter().flat_map(|text| text.split(|&byte| byte == b'\n'));
        let named = lines.filter_map(path_in).chain(LOADER.map(Path::new)).chain([path.as_path()]);
        let files = named.filter(|file| file.is_absolute() && file.is_file()).map(Path::to_owned).collect();
        Ok(Self { path, files })
    }
}

fn path_in(line: &[u8]) -> Option<&Path> {
    let after = |marker: &&str| Some(memchr::memmem::find(line, marker.as_bytes())? + marker.len());
    Some(OsStr::from_bytes(line[MARKERS.iter().find_map(after)?..].trim_ascii_start()).as_ref())
}
