//! Starting the git program, on the user's repository or on one of yolo's own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use git2::Oid;
use tokio::process::Command;

use crate::host::Host;

/// No hook and no file monitor runs for yolo.
const INERT: [&str; 4] = ["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"];

const LOCATING: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];

/// Git then streams a larger file instead of holding it in memory, and counts no lines in it.
pub const STREAMING: [&str; 2] = ["-c", "core.bigFileThreshold=8m"];

#[derive(Clone)]
pub struct Git {
    program: PathBuf,
    /// Whether the variables that name the user's repository are about another one.
    is_apart: bool,
}

impl Git {
    pub fn find(host: &Host) -> Result<Self> {
        Ok(Self { program: host.require("git", "git")?, is_apart: false })
    }

    /// For a submodule.
    pub fn apart(&self) -> Self {
        Self { is_apart: true, ..self.clone() }
    }

    /// With the user's own environment and settings.
    pub fn as_user(&self, folder: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command.args(INERT).current_dir(folder).env("GIT_OPTIONAL_LOCKS", "0").env("LC_ALL", "C");
        for name in LOCATING.iter().filter(|_| self.is_apart) {
            command.env_remove(name);
        }
        command
    }

    /// With no settings but those that yolo wrote, so no filter, sparse pattern or replacement applies.
    pub fn isolated(&self, git_dir: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command.args(INERT).current_dir(git_dir).env_clear().env("GIT_DIR", ".");
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_ATTR_NOSYSTEM", "1");
        command
    }
}

/// Runs a write to the user's repository, which goes on to its end even if yolo is killed. Cut short,
/// it would leave a lock or a temporary pack there. `input` must not depend on yolo either.
pub async fn write_whole(git: &mut Command, input: impl Into<Stdio>) -> Result<()> {
    git.stdin(input).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
    let output = git.spawn().context("cannot start git")?.wait_with_output().await?;
    ensure!(output.status.success(), "git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// Takes only a whole id, of either hash function.
pub fn parse_id(hex: &str) -> Result<Oid> {
    ensure!(matches!(hex.len(), 40 | 64), "an object id has the wrong length");
    let format = if hex.len() == 64 { git2::ObjectFormat::Sha256 } else { git2::ObjectFormat::Sha1 };
    Ok(Oid::from_str_ext(hex, format)?)
}

/// The input of `pack-objects --revs` for what `wanted` reaches and `known` does not.
pub fn revisions(wanted: Oid, known: Option<Oid>) -> String {
    format!("{wanted}\n{}", known.map(|known| format!("^{known}\n")).unwrap_or_default())
}

/// A string as git's settings and lists of alternates quote it.
pub fn quoted(text: impl AsRef<OsStr>) -> Vec<u8> {
    let mut quoted = vec![b'"'];
    for &byte in text.as_ref().as_encoded_bytes() {
        match byte {
            b'\n' => quoted.extend(b"\\n"),
            b'"' | b'\\' => quoted.extend([b'\\', byte]),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'"');
    quoted
}

/// Object folders as `GIT_ALTERNATE_OBJECT_DIRECTORIES` takes them.
pub fn alternate(folders: &[impl AsRef<Path>]) -> OsString {
    OsString::from_vec(folders.iter().map(|folder| quoted(folder.as_ref())).collect::<Vec<_>>().join(&b':'))
}

/// The fields of output that git wrote with `-z`.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.strip_suffix(b"\0").into_iter().flat_map(|output| output.split(|&byte| byte == 0))
}
