//! Mounting by system call: starting `mount` would cost an emulated guest a tenth of a second each time.

use std::ffi::CString;
use std::fs;

use anyhow::{Context, Result};
use rustix::mount::MountFlags;

pub fn mount(kind: &str, source: &str, target: &str, options: &str) -> Result<()> {
    mount_with(MountFlags::empty(), kind, source, target, options)
}

pub fn mount_with(flags: MountFlags, kind: &str, source: &str, target: &str, options: &str) -> Result<()> {
    fs::create_dir_all(target).with_context(|| format!("cannot create {target}"))?;
    rustix::mount::mount(source, target, kind, flags, CString::new(options)?.as_c_str())
        .with_context(|| format!("cannot mount {kind} on {target}"))
}

pub fn bind(source: &str, target: &str) -> Result<()> {
    fs::create_dir_all(target).with_context(|| format!("cannot create {target}"))?;
    rustix::mount::mount_bind_recursive(source, target).with_context(|| format!("cannot bind {target}"))
}

/// Mounts a writable view of `lower`, whose changes go to `upper`.
pub fn overlay(lower: &str, upper: &str, target: &str) -> Result<()> {
    let work = format!("{upper}.work");
    fs::create_dir_all(upper)?;
    fs::create_dir_all(&work)?;
    // Redirects let folders be renamed, and xino keeps the inode numbers that the host's index holds.
    let options = format!(
        "lowerdir={lower},upperdir={upper},workdir={work},redirect_dir=on,xino=on,metacopy=off,index=off"
    );
    mount_with(MountFlags::NOATIME, "overlay", "overlay", target, &options)
}
