//! The folder in which a VMM runs. All that it uses is there under a short, fixed name, because
//! socket paths stop at 107 bytes and QEMU splits its options at commas.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use tokio::process::Command;
use yolo_protocol::message::Layer;

use super::initramfs;
use crate::host::{Host, create_private_folder};
use crate::image::base::BaseImage;
use crate::process::Run;

pub const KERNEL: &str = "kernel";
pub const INITRAMFS: &str = "initramfs";
pub const SHARE_SOCKET: &str = "share.sock";

pub struct Disk {
    pub name: &'static str,
    pub read_only: bool,
}

pub const SYSTEM: &str = "system";
const SCRATCH: &str = "scratch";
const RESULT: &str = "result";
const UNJOURNALLED: &str = "^has_journal,sparse_super2";

/// The program that formats disks, and its package.
pub const MKFS: (&str, &str) = ("mkfs.ext4", "e2fsprogs");

pub struct VmFolder {
    path: PathBuf,
    handle: File,
    layers: Vec<Layer>,
}

impl VmFolder {
    /// Lays the folder out afresh, over a scratch disk that lies outside it and so can outlive it.
    pub async fn create(
        host: &Host,
        path: PathBuf,
        image: &BaseImage,
        scratch: &Path,
        layers: &[(Layer, PathBuf)],
    ) -> Result<Self> {
        if path.exists() {
            fs::remove_dir_all(&path)?;
        }
        create_private_folder(&path)?;
        // Paths without links in them lead to the same files in a VMM's own root.
        let folder = Self {
            handle: File::open(&path)?,
            path: path.canonicalize()?,
            layers: layers.iter().map(|(layer, _)| *layer).collect(),
        };
        let layers = layers.iter().map(|(layer, disk)| (layer.name(), disk.clone()));
        for (name, target) in [(KERNEL, image.kernel()), (SYSTEM, image.system()), (SCRATCH, scratch.into())]
            .into_iter()
            .chain(layers)
        {
            let real = target.canonicalize().with_context(|| format!("cannot find {}", target.display()))?;
            symlink(real, folder.path.join(name))?;
        }
        // Room for one copy of all that the scratch disk can hold, and for git's own files.
        let room = ByteSize(fs::metadata(scratch)?.len() * 2);
        let (result, initramfs) = (folder.path.join(RESULT), folder.path.join(INITRAMFS));
        tokio::try_join!(
            format(host, &result, room, UNJOURNALLED),
            initramfs::write(host, image, &initramfs)
        )?;
        Ok(folder)
    }

    pub async fn create_scratch_disk(host: &Host, path: &Path, size: ByteSize) -> Result<()> {
        format(host, path, size, "sparse_super2").await
    }

    /// A scratch disk that is to become a layer, and is worthless unless it is finished.
    pub async fn create_layer_disk(host: &Host, path: &Path, size: ByteSize) -> Result<()> {
        format(host, path, size, UNJOURNALLED).await
    }

    pub fn layers(&self) -> impl Iterator<Item = Layer> {
        self.layers.iter().copied()
    }

    /// In the order in which the guest expects them.
    pub fn disks(&self) -> impl Iterator<Item = Disk> {
        let layers = self.layers().map(|layer| (layer.name(), true));
        let all = [(SYSTEM, true), (SCRATCH, false), (RESULT, false)].into_iter().chain(layers);
        all.map(|(name, read_only)| Disk { name, read_only })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where a file of the folder really is.
    pub fn real(&self, name: &str) -> PathBuf {
        let path = self.path.join(name);
        fs::read_link(&path).unwrap_or(path)
    }

    /// A path to a socket in the folder that is short however long the folder's own is.
    pub fn socket(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.handle.as_raw_fd()).into()
    }

    /// Clears the way for another VMM after one has failed.
    pub fn remove_sockets(&self) -> Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().contains(".sock") {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

impl Drop for VmFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Makes a sparse ext4 disk. The host never looks inside it again.
async fn format(host: &Host, path: &Path, size: ByteSize, features: &str) -> Result<()> {
    let created = File::create_new(path).and_then(|file| file.set_len(size.0));
    created.with_context(|| format!("cannot create {}", path.display()))?;
    let mut mkfs = Command::new(host.require(MKFS.0, MKFS.1)?);
    mkfs.args([
        "-q",
        "-F",
        "-m",
        "0",
        "-b",
        "4096",
        "-I",
        "256",
        "-i",
        "8192",
        "-O",
        features,
        "-O",
        "^resize_inode",
    ]);
    mkfs.args(["-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0"]);
    mkfs.arg(path).env_clear().bytes().await.map(drop)
}
