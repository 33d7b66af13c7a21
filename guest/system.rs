//! The root folder that the command sees: the base system or an image under any layers, writable, with the workspace in it.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, chroot, fchown};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Gid, Uid, chdir, pivot_root, setsid};
use rustix::thread::{UnshareFlags, set_thread_gid, set_thread_groups, set_thread_uid, unshare_unsafe};
use yolo_protocol::layout::{BASE, HOME, SHARE, UID, WORKSPACE};
use yolo_protocol::message::SystemFile;

use crate::layers;
use crate::mounts::{bind, mount, overlay};
use crate::workspace::{FILES, GIT_DIR, create_for_user};

pub const ROOT: &str = "/run/yolo/system";
/// All that the command wrote outside the workspace.
pub const CHANGES: &str = "/run/yolo/scratch/system";

pub fn mount_root() -> Result<()> {
    overlay(&layers::systems().join(":"), CHANGES, ROOT)?;
    mount("tmpfs", "run", &format!("{ROOT}/run"), "mode=755")?;
    for path in ["/dev", "/proc", "/sys", SHARE, GIT_DIR] {
        bind(path, &format!("{ROOT}{path}"))?;
    }
    fs::create_dir(format!("{ROOT}/run/lock"))?;
    fs::set_permissions(format!("{ROOT}/run/lock"), PermissionsExt::from_mode(0o1777))?;
    if layers::has_image() {
        copy_folders(format!("{}/system/run", layers::IMAGE).as_ref(), format!("{ROOT}/run").as_ref())?;
        fs::create_dir_all(format!("{ROOT}{BASE}"))?;
        rustix::mount::mount_bind("/", format!("{ROOT}{BASE}"))?;
    }
    bind(FILES, &format!("{ROOT}{WORKSPACE}"))
}

/// An image's servers expect their folders in `/run`, which starts empty.
fn copy_folders(source: &Path, target: &Path) -> io::Result<()> {
    for entry in fs::read_dir(source).into_iter().flatten() {
        let entry = entry?;
        let (folder, copy) = (entry.metadata()?, target.join(entry.file_name()));
        if folder.is_dir() && fs::create_dir(&copy).is_ok() {
            fs::set_permissions(&copy, folder.permissions())?;
            chown(&copy, Some(folder.uid()), Some(folder.gid()))?;
            copy_folders(&entry.path(), &copy)?;
        }
    }
    Ok(())
}

/// Does `work` with `root` as the root folder, so that the absolute links in there lead where they should.
pub fn within<T: Send>(root: &str, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let work = || {
        // SAFETY: this thread gets a root and a current folder of its own, and keeps the descriptor table.
        unsafe { unshare_unsafe(UnshareFlags::FS) }?;
        chroot(root)?;
        chdir("/")?;
        work()
    };
    std::thread::scope(|scope| scope.spawn(work).join().expect("it does not panic"))
}

/// Call it [`within`] the root.
pub fn add(SystemFile { path, text }: &SystemFile) -> Result<()> {
    let add = || -> Result<()> {
        let target = Path::new(path);
        let in_home = Path::new(path).strip_prefix(HOME).ok().and_then(Path::parent);
        match in_home {
            Some(folder) => drop(create_for_user(HOME.as_ref(), folder)?),
            None => fs::create_dir_all(target.parent().context("it has no folder")?)?,
        }
        let mut file = File::options().create(true).append(true).open(target)?;
        let owner = in_home.map(|_| UID);
        fchown(&file, owner, owner)?;
        Ok(file.write_all(text.as_bytes())?)
    };
    add().with_context(|| format!("cannot write {path}"))
}

/// Moves a newly forked child into that root, as the ordinary user. It makes only system calls.
///
/// A plain chroot would not do: the kernel refuses user namespaces there, and test suites use them.
pub fn enter(folder: &CStr) -> io::Result<()> {
    setsid()?;
    // SAFETY: a new mount namespace leaves the descriptor table as it is.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    chdir(ROOT)?;
    pivot_root(c".", c".")?;
    unmount(c".", UnmountFlags::DETACH)?;
    set_thread_groups(&[])?;
    set_thread_gid(Gid::from_raw(UID))?;
    set_thread_uid(Uid::from_raw(UID))?;
    Ok(chdir(folder)?)
}
