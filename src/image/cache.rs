//! Cache folders that appear whole or not at all, however many processes want one at once.

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::event::Reporter;
use crate::host::create_private_folder;

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Unless `target` already serves, `build` gets an empty folder, which then takes its place.
pub async fn ensure(
    target: &Path,
    serves: impl Fn() -> bool,
    what: &str,
    reporter: &Reporter,
    build: impl AsyncFnOnce(&Path) -> Result<()>,
) -> Result<()> {
    if serves() {
        return Ok(());
    }
    let parent = target.parent().expect("a cache entry lies in the cache");
    create_private_folder(parent)?;
    let lock =
        File::create(parent.join("lock")).with_context(|| format!("cannot write to {}", parent.display()))?;
    wait_for_lock(&lock, what, reporter).await?;
    if serves() {
        return Ok(());
    }

    // Under the lock, any unfinished folder is one that a killed process left.
    for entry in fs::read_dir(parent)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b"unfinished-") {
            fs::remove_dir_all(entry.path())?;
        }
    }
    let unfinished = tempfile::Builder::new().prefix("unfinished-").tempdir_in(parent)?;
    build(unfinished.path()).await?;
    // Or a power cut could leave a finished name over unwritten files.
    rustix::fs::syncfs(File::open(parent)?)?;
    // After an exchange, the old folder is removed as the unfinished one.
    let flags = if target.exists() { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
    renameat_with(CWD, unfinished.path(), CWD, target, flags)
        .with_context(|| format!("cannot create {}", target.display()))
}

pub async fn wait_for_lock(file: &File, what: &str, reporter: &Reporter) -> Result<()> {
    let mut announced = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => {
                return Err(error).context(format!("cannot lock the cache of {what}"));
            }
            Err(TryLockError::WouldBlock) if announced => tokio::time::sleep(LOCK_POLL_INTERVAL).await,
            Err(TryLockError::WouldBlock) => {
                reporter.info(format!("waiting for another yolo, which is preparing {what}"));
                announced = true;
            }
        }
    }
}
