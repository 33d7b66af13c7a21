//! From the initramfs to the read-only base system, which stays PID 1's root. The command gets an
//! overlay of it, so whatever the command breaks, the tools that collect its work are intact.

use std::fs::{self, File};
use std::os::unix::fs::{chroot, symlink};
use std::{env, io};

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount_move};
use rustix::process::{Resource, Rlimit};
use yolo_protocol::layout::MODULES;

use crate::mounts::{bind, mount, mount_with};

const SYSTEM_DISK: &str = "/dev/vda";

const SETTINGS: [(&str, &str); 3] = [
    // A shortage of memory then always shows as an OOM kill, which can be reported as such.
    ("/proc/sys/vm/overcommit_memory", "1"),
    ("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"),
    // The default fails the renaming of a folder whose path is over 256 bytes.
    ("/sys/module/overlay/parameters/redirect_max", "4096"),
];

pub fn boot() -> Result<()> {
    mount("devtmpfs", "dev", "/dev", "")?;
    load_modules()?;
    mount_with(MountFlags::RDONLY, "erofs", SYSTEM_DISK, "/base", "")?;
    bind("/dev", "/base/dev")?;
    env::set_current_dir("/base")?;
    mount_move(".", "/")?;
    chroot(".")?;

    mount("proc", "proc", "/proc", "")?;
    mount("sysfs", "sys", "/sys", "")?;
    mount("cgroup2", "cgroup", "/sys/fs/cgroup", "")?;
    mount("tmpfs", "run", "/run", "mode=755")?;
    mount("tmpfs", "shm", "/dev/shm", "")?;
    mount("devpts", "pts", "/dev/pts", "gid=5,mode=620")?;
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}"))?;
    }

    for (path, value) in SETTINGS {
        fs::write(path, value).with_context(|| format!("cannot set {path}"))?;
    }
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(1 << 16), maximum: Some(1 << 20) })?;
    rustix::system::sethostname(b"yolo")?;
    crate::net::interface::raise().context("cannot raise the loopback interface")
}

fn load_modules() -> Result<()> {
    let mut modules =
        fs::read_dir(MODULES)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    modules.sort();
    for module in modules {
        rustix::system::finit_module(File::open(&module)?, c"", 0)
            .with_context(|| format!("cannot load {}", module.display()))?;
    }
    Ok(())
}
