//! The queue for VMs. Each running VM holds a locked file, so that every yolo can count them all and a
//! killed one frees its own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use tempfile::NamedTempFile;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use crate::config::Settings;
use crate::host::{self, Host, create_private_folder};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Slots {
    folder: PathBuf,
    memory: ByteSize,
    /// The user's own limit for this run, which replaces the host's.
    jobs: Option<Semaphore>,
    /// Keeps this run's VMs in order.
    line: Mutex<()>,
}

pub struct Slot<'a> {
    _file: NamedTempFile,
    _job: Option<SemaphorePermit<'a>>,
}

impl Slots {
    pub fn new(host: &Host, settings: &Settings) -> Self {
        let jobs = settings.jobs.map(|jobs| Semaphore::new(jobs as usize));
        Self { folder: host.state().join("slots"), memory: settings.size.memory, jobs, line: Mutex::new(()) }
    }

    /// `on_wait` is called once if other runs' VMs are all that is in the way.
    pub async fn take(&self, on_wait: impl FnOnce()) -> Result<Slot<'_>> {
        let _first_in_line = self.line.lock().await;
        let _job = match &self.jobs {
            Some(jobs) => Some(jobs.acquire().await?),
            None => None,
        };
        let mut on_wait = Some(on_wait);
        loop {
            match self.claim().with_context(|| format!("cannot use {}", self.folder.display()))? {
                Ok(_file) => return Ok(Slot { _file, _job }),
                Err(Full { has_own: false }) => on_wait.take().into_iter().for_each(|tell| tell()),
                Err(_) => {}
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn claim(&self) -> Result<Result<NamedTempFile, Full>> {
        create_private_folder(&self.folder)?;
        let counting = File::open(&self.folder)?;
        if counting.try_lock().is_err() {
            return Ok(Err(Full { has_own: true }));
        }
        let own = format!("{}-", std::process::id());
        let (mut running, mut has_own) = (Vec::new(), false);
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            // Its owner may remove it at any moment.
            let Ok(file) = File::open(entry.path()) else { continue };
            if file.try_lock().is_ok() {
                let _ = fs::remove_file(entry.path());
            } else {
                running.push(file.metadata()?.len());
                has_own |= entry.file_name().to_string_lossy().starts_with(&own);
            }
        }
        if self.jobs.is_none()
            && !has_room(&running, self.memory.as_mib() as u64, host::cpus(), host::memory())
        {
            return Ok(Err(Full { has_own }));
        }
        let file = tempfile::Builder::new().prefix(&own).tempfile_in(&self.folder)?;
        // Its length is the VM's memory in MiB.
        file.as_file().set_len(self.memory.as_mib() as u64)?;
        file.as_file().try_lock()?;
        Ok(Ok(file))
    }
}

struct Full {
    has_own: bool,
}

/// A VM for each core but at least two, in three quarters of the memory. The first always fits.
fn has_room(running_mib: &[u64], wanted_mib: u64, cores: u32, memory: ByteSize) -> bool {
    let needed = ByteSize::mib(running_mib.iter().sum::<u64>() + wanted_mib);
    running_mib.is_empty() || (running_mib.len() < cores.max(2) as usize && needed.0 <= memory.0 / 4 * 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_and_memory_both_limit_the_vms() {
        let fit = |each, cores, gib| {
            (0..).find(|&count| !has_room(&vec![each; count], each, cores, ByteSize::gib(gib)))
        };
        assert_eq!(
            [fit(4096, 8, 16), fit(1024, 8, 64), fit(1024, 1, 8), fit(8192, 8, 8)],
            [3, 8, 2, 1].map(Some)
        );
    }
}
