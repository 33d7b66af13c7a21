//! The repositories that make up a workspace: the top one, and the submodules that the host could fill.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Its name in the seed. A lone repository without LFS has none.
pub const FILE: &str = "checkouts.json";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Checkout {
    /// As `.gitmodules` has it.
    pub name: String,
    /// Below the top one's git directory, with a slash at its end. The top one's is empty.
    pub git_dir: String,
    /// Below its parent's files.
    pub path: Vec<u8>,
    /// The commit that a submodule is at in the base.
    pub start: Option<String>,
    /// The one that its result is measured against.
    pub fork: Option<String>,
    pub uses_lfs: bool,
    pub submodules: Vec<Checkout>,
}

impl Checkout {
    pub fn read(seed: &Path) -> io::Result<Self> {
        match std::fs::read(seed.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            bytes => Ok(serde_json::from_slice(&bytes?)?),
        }
    }

    pub fn path(&self) -> &Path {
        std::ffi::OsStr::from_bytes(&self.path).as_ref()
    }

    /// Itself and all below it.
    pub fn all(&self) -> Vec<&Self> {
        self.submodules.iter().flat_map(Self::all).chain([self]).collect()
    }
}

/// A line of `info/exclude` for exactly this path, without its end. No rule can spell a line break.
pub fn ignore_rule(path: &Path) -> Vec<u8> {
    let mut rule = vec![b'/'];
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b'\n' | b'\r' => rule.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => rule.extend([b'\\', byte]),
            _ => rule.push(byte),
        }
    }
    rule
}
