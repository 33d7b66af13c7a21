//! What a container's runtime would give an image, and what each run expects to find.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use yolo_protocol::layout::WORKSPACE;

use super::files::{lines_of, link, make_folder, put, remove, rewrite, set_mode};

const MOUNT_POINTS: [&str; 5] = ["/dev", "/proc", "/sys", "/run", WORKSPACE];
/// Each run appends its own settings to these, which would not merge with the image's.
const WRITTEN_BY_RUNS: [&str; 5] = [
    "/etc/resolv.conf",
    "/etc/pip.conf",
    "/etc/uv/uv.toml",
    "/etc/conda/.condarc",
    "/etc/gemini-cli/settings.json",
];

pub fn folders() -> Result<()> {
    set_mode("/", 0o755)?;
    // PID 1 mounts on these from outside, where a link would lead elsewhere.
    for path in MOUNT_POINTS.map(Path::new) {
        if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            remove(path)?;
            fs::create_dir(path)?;
        }
    }
    for path in ["/etc", "/home", "/root", "/usr/local/bin"] {
        make_folder(path.as_ref())?;
    }
    for path in ["/tmp", "/var/tmp"] {
        make_folder(path.as_ref())?;
        set_mode(path, 0o1777)?;
    }
    // Images that run as root put toolchains there.
    set_mode("/root", fs::metadata("/root")?.mode() | 0o055)?;
    if !Path::new("/var/run").exists() {
        link("/var/run", "../run")?;
    }
    Ok(())
}

pub fn settings() -> Result<()> {
    for path in WRITTEN_BY_RUNS.iter().filter(|path| Path::new(path).symlink_metadata().is_ok()) {
        fs::rename(path, format!("{path}.image"))?;
    }
    put("/etc/hostname", 0o644, "yolo\n")?;
    put("/etc/hosts", 0o644, "127.0.0.1 localhost yolo\n::1 localhost\n")?;
    if Path::new("/etc/npmrc").exists() {
        rewrite("/etc/npmrc", 0o644, lines_of("/etc/npmrc"))?;
    }
    // The second is for a git that was built from source.
    for path in ["/etc/gitconfig", "/usr/local/etc/gitconfig"] {
        rewrite(path, 0o644, lines_of(path) + "[safe]\n\tdirectory = *\n")?;
    }
    Ok(())
}
