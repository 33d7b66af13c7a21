//! Changing files in a tree where any path may be missing, or a link to nowhere.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};

const MAX_LINKS: usize = 40;

/// As `mkdir -p`, but it also creates what a dangling link points to.
pub fn make_folder(path: &Path) -> io::Result<()> {
    fn make(path: &Path, links: usize) -> io::Result<()> {
        let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
        make(parent, links)?;
        match fs::read_link(path) {
            Ok(target) if links < MAX_LINKS => make(&parent.join(target), links + 1),
            _ if path.is_dir() => Ok(()),
            _ => fs::create_dir(path),
        }
    }
    make(path, 0)
}

/// Whatever is there, without following a link.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

pub fn set_mode(path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Empty if there is no such file, and otherwise ending in a line break.
pub fn lines_of(path: &str) -> String {
    let text = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    if text.is_empty() || text.ends_with('\n') { text } else { text + "\n" }
}

/// Replaces whatever is there.
pub fn put(path: impl AsRef<Path>, mode: u32, content: impl AsRef<[u8]>) -> Result<()> {
    replace(path.as_ref(), |path| fs::write(path, content).and_then(|()| set_mode(path, mode)))
}

/// Replaces whatever is there.
pub fn link(path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
    replace(path.as_ref(), |path| symlink(target, path))
}

/// Keeps the owner and mode of a file that is there, and gives a new one `mode`.
pub fn rewrite(path: &str, mode: u32, content: String) -> Result<()> {
    if Path::new(path).is_file() { Ok(fs::write(path, content)?) } else { put(path, mode, content) }
}

fn replace(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let replace = || {
        path.parent().map(make_folder).transpose()?;
        remove(path)?;
        create(path)
    };
    replace().with_context(|| format!("cannot create {}", path.display()))
}
