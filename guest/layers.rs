//! The cached layers: read-only disks, each of which was once the scratch disk of a VM that built it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Timespec, Timestamps, UTIME_NOW};
use rustix::mount::MountFlags;
use yolo_protocol::layout::{SHARE, share};
use yolo_protocol::message::Layer;

use crate::mounts::mount_with;
use crate::seal::Before;
use crate::workspace::{CHANGES, FILES, GIT_DIR};

pub const IMAGE: &str = "/run/yolo/layers/image";
const TOOLS: &str = "/run/yolo/layers/tools";
const SETUP: &str = "/run/yolo/layers/setup";
/// The untracked files that setup made.
pub const WORKSPACE: &str = "/run/yolo/layers/setup/workspace";
/// The name of a setup layer's ignore rules for those.
pub const RULES: &str = "rules";
/// The name of its list of the tracked paths that setup changed.
pub const CHANGED: &str = "changed";

pub fn mount(layers: &[Layer]) -> Result<()> {
    for (layer, letter) in layers.iter().zip('d'..) {
        let target = match layer {
            Layer::Image => IMAGE,
            Layer::Tools => TOOLS,
            Layer::Setup => SETUP,
        };
        mount_with(MountFlags::RDONLY, "ext4", &format!("/dev/vd{letter}"), target, "")?;
    }
    Ok(())
}

pub fn has_image() -> bool {
    Path::new(IMAGE).exists()
}

/// The folders that make up the command's system, topmost first.
pub fn systems() -> Vec<String> {
    let layers = [SETUP, TOOLS, IMAGE].into_iter().filter(|layer| Path::new(layer).exists());
    layers.map(|layer| format!("{layer}/system")).chain((!has_image()).then(|| "/".into())).collect()
}

/// Whether setup made this file or nested repository, which is named from the top of the workspace.
pub fn has(path: &[u8]) -> bool {
    let path = Path::new(OsStr::from_bytes(path));
    match kind_of(&Path::new(WORKSPACE).join(path)) {
        Some(FileType::Directory) => kind_of(&Path::new(WORKSPACE).join(path).join(".git")).is_some(),
        kind => kind.is_some(),
    }
}

/// It follows no link anywhere in the path.
pub fn kind_of(path: &Path) -> Option<FileType> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?;
    Some(FileType::from_raw_mode(rustix::fs::fstat(file).ok()?.st_mode))
}

/// The command's `info/exclude` without those rules from [`settle`] that could cover a file of the command's own.
/// The others spare git from listing folders that nothing has touched.
pub fn without_rules(mut exclude: Vec<u8>) -> Vec<u8> {
    let rules = fs::read(Path::new(SETUP).join(RULES)).unwrap_or_default();
    let is_untouched = |rule: &&[u8]| {
        let top = rule.split(|byte| b"/\n".contains(byte)).nth(1).unwrap_or_default();
        let is_literal = !top.iter().any(|byte| b"\\?".contains(byte));
        !rule.starts_with(b"/")
            || is_literal && kind_of(&Path::new(CHANGES).join(OsStr::from_bytes(top))).is_none()
    };
    if let Some(start) = memchr::memmem::rfind(&exclude, &rules) {
        let kept = rules.split_inclusive(|&byte| byte == b'\n').filter(is_untouched);
        exclude.splice(start..start + rules.len(), kept.flatten().copied());
    }
    exclude
}

/// The text less the last place where `part` stands in it.
pub fn without(mut text: Vec<u8>, part: &[u8]) -> Vec<u8> {
    if let Some(start) = memchr::memmem::rfind(&text, part) {
        text.drain(start..start + part.len());
    }
    text
}

/// Has git ignore the setup layer's files, and has builds distrust those that were made from other sources.
pub fn settle() -> Result<()> {
    if !Path::new(SETUP).exists() {
        return Ok(());
    }
    let exclude = format!("{GIT_DIR}/info/exclude");
    let mut rules = File::options().create(true).append(true).open(exclude)?;
    rules.write_all(&fs::read(Path::new(SETUP).join(RULES))?)?;
    rules.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))?;

    // Checking out a commit that lacks a file of the base hides the layer's file of that name too.
    for path in Before::of_checkout()?
        .removed
        .iter()
        .filter(|path| kind_of(&Path::new(WORKSPACE).join(path)).is_some())
    {
        let [source, target] = [WORKSPACE, FILES].map(|top| Path::new(top).join(path));
        ensure!(
            Command::new("/usr/bin/cp").arg("-aT").args([source, target]).status()?.success(),
            "cannot copy {path:?}"
        );
    }

    let outdated = fs::read(format!("{SHARE}/{}/{}", share::EARLIER, share::OUTDATED))?;
    let paths = [outdated, fs::read(Path::new(SETUP).join(CHANGED))?].concat();
    for path in paths.split(|&byte| byte == 0).filter(|path| !path.is_empty()) {
        let path = Path::new(OsStr::from_bytes(path));
        touch_tracked(path)?;
        // A build can depend on what a folder lists.
        path.ancestors().skip(1).find(|folder| touch(folder));
    }
    Ok(())
}

/// A folder here is a submodule, any of whose files may differ.
fn touch_tracked(path: &Path) -> Result<()> {
    touch(path);
    let in_base = Path::new(SHARE).join(share::WORKTREE).join(path);
    if kind_of(&in_base) == Some(FileType::Directory) {
        for entry in fs::read_dir(in_base)? {
            touch_tracked(&path.join(entry?.file_name()))?;
        }
    }
    Ok(())
}

/// Returns whether the file is there.
fn touch(path: &Path) -> bool {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    rustix::fs::utimensat(CWD, Path::new(FILES).join(path), &times, AtFlags::SYMLINK_NOFOLLOW).is_ok()
}
