//! A guest that has booted and knows nothing else, stored so that later VMs start there.
//!
//! One file holds the VMM's own state, then each stretch of memory that is not zero, then a checksum.

use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use flate2::{CrcReader, CrcWriter};
use rustix::fs::{MemfdFlags, SealFlags, SeekFrom};
use tokio::task::spawn_blocking;

use crate::event::Reporter;
use crate::host::{Host, create_private_folder};
use crate::image::cache::wait_for_lock;
use crate::image::layers::Key;

/// Each VMM, base system and size of VM has its own.
const MAX_KEPT: usize = 8;
const PAGE_BYTES: usize = 4096;
const STRETCH_BYTES: usize = 256 << 10;
const MAX_STATE_BYTES: u64 = 64 << 20;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10 * 60);
const LOCK: &str = "lock";

pub struct Snapshot {
    /// The guest's memory, which is this VM's own.
    pub memory: File,
    pub state: Vec<u8>,
}

/// Zeros, which take no room until they are written. No process that gets it can change its size.
pub fn blank_memory(size: ByteSize) -> Result<File> {
    let memory =
        File::from(rustix::fs::memfd_create("guest", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    memory.set_len(size.0)?;
    rustix::fs::fcntl_add_seals(&memory, SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(memory)
}

/// Where one snapshot is or will be.
pub struct Shelf(PathBuf);

impl Shelf {
    pub fn new(host: &Host, key: &Key) -> Self {
        Self(host.cache().join("snapshots").join(key.to_string()))
    }

    /// One that is missing or damaged is made first, once however many wait for it.
    pub async fn take(
        &self,
        size: ByteSize,
        make: impl AsyncFnOnce() -> Result<Snapshot>,
    ) -> Result<Snapshot> {
        let load = async || {
            let path = self.0.clone();
            spawn_blocking(move || load(&path, size)).await?
        };
        if let Ok(snapshot) = load().await {
            return Ok(snapshot);
        }
        let folder = self.0.parent().expect("it lies in the cache");
        create_private_folder(folder)?;
        let lock = File::create(folder.join(LOCK))?;
        wait_for_lock(&lock, "a snapshot", &Reporter::muted()).await?;
        if let Ok(snapshot) = load().await {
            return Ok(snapshot);
        }
        let failed = self.failure().metadata().and_then(|file| file.modified()).ok();
        ensure!(
            failed.is_none_or(|time| time.elapsed().is_ok_and(|age| age > PAUSE_AFTER_FAILURE)),
            "it failed a moment ago"
        );
        let (snapshot, path) = (make().await.inspect_err(|_| self.give_up())?, self.0.clone());
        Ok(spawn_blocking(move || {
            // On a full disk, it still serves this VM.
            let _ = store(&snapshot, &path);
            drop(lock);
            snapshot
        })
        .await?)
    }

    /// For a while, so that not every VM pays for a snapshot and a boot.
    pub fn give_up(&self) {
        let _ = fs::remove_file(&self.0);
        let _ = File::create(self.failure());
    }

    fn failure(&self) -> PathBuf {
        self.0.with_extension("failed")
    }
}

fn store(Snapshot { memory, state }: &Snapshot, path: &Path) -> Result<()> {
    let folder = path.parent().expect("it lies in the cache");
    make_room(folder)?;
    let unfinished = tempfile::NamedTempFile::new_in(folder)?;
    let mut file = CrcWriter::new(BufWriter::new(unfinished.as_file()));
    let mut put = |offset: u64, bytes: &[u8]| {
        [&offset.to_le_bytes(), &(bytes.len() as u64).to_le_bytes(), bytes]
            .iter()
            .try_for_each(|part| file.write_all(part))
    };
    put(0, state)?;
    let (mut offset, mut stretch) = (0, vec![0; STRETCH_BYTES]);
    while let Ok(start) = rustix::fs::seek(memory, SeekFrom::Data(offset)) {
        let (read, is_zero) = (memory.read_at(&mut stretch, start)?, |page: &[u8]| *page == [0; PAGE_BYTES]);
        offset = start;
        for pages in
            stretch[..read].chunks(PAGE_BYTES).collect::<Vec<_>>().chunk_by(|a, b| is_zero(a) == is_zero(b))
        {
            if !is_zero(pages[0]) {
                put(offset, &pages.concat())?;
            }
            offset += (pages.len() * PAGE_BYTES) as u64;
        }
    }
    put(0, &[])?;
    let sum = file.crc().sum();
    file.write_all(&sum.to_le_bytes())?;
    file.flush()?;
    drop(file);
    unfinished.persist(path)?;
    Ok(())
}

fn load(path: &Path, size: ByteSize) -> Result<Snapshot> {
    let file = File::open(path)?;
    let _ = file.set_modified(SystemTime::now());
    let mut file = CrcReader::new(BufReader::new(file));
    let mut next = |bytes: &mut Vec<u8>| -> Result<u64> {
        let mut head = [[0; 8]; 2];
        file.read_exact(head.as_flattened_mut())?;
        let [offset, length] = head.map(u64::from_le_bytes);
        ensure!(length <= MAX_STATE_BYTES, "the snapshot is damaged");
        bytes.resize(length as usize, 0);
        file.read_exact(bytes)?;
        Ok(offset)
    };
    let (memory, mut state, mut stretch) = (blank_memory(size)?, Vec::new(), Vec::new());
    next(&mut state)?;
    while let offset = next(&mut stretch)?
        && !stretch.is_empty()
    {
        memory.write_all_at(&stretch, offset)?;
    }
    let (found, mut stored) = (file.crc().sum(), [0; 4]);
    file.read_exact(&mut stored)?;
    ensure!(found == u32::from_le_bytes(stored), "the snapshot is damaged");
    Ok(Snapshot { memory, state })
}

/// The least recently used go. So, in time, does what a killed yolo left unfinished.
fn make_room(folder: &Path) -> Result<()> {
    let entries = fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name() != LOCK);
    let used = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
    let mut snapshots = entries.filter_map(used).collect::<Vec<_>>();
    snapshots.sort();
    Ok(snapshots.iter().rev().skip(MAX_KEPT - 1).try_for_each(|(_, path)| fs::remove_file(path))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_loads_exactly_or_not_at_all() {
        let (folder, size) = (tempfile::tempdir().unwrap(), ByteSize::mib(2));
        let mut rng = fastrand::Rng::with_seed(12);
        let content = |memory: &File| {
            let mut bytes = vec![0; size.0 as usize];
            memory.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap()
        };
        for round in 0..30 {
            let (memory, path) = (blank_memory(size).unwrap(), folder.path().join(round.to_string()));
            for _ in 0..rng.usize(..6) {
                let bytes = vec![rng.u8(..3); rng.usize(..400_000)];
                memory.write_all_at(&bytes, rng.u64(..=size.0 - bytes.len() as u64)).unwrap();
            }
            let original = Snapshot { memory, state: vec![round; rng.usize(..99)] };
            store(&original, &path).unwrap();
            let loaded = load(&path, size).unwrap();
            assert!((content(&loaded.memory), loaded.state) == (content(&original.memory), original.state));

            let mut bytes = fs::read(&path).unwrap();
            let place = rng.usize(..bytes.len());
            if rng.bool() {
                bytes.truncate(place)
            } else {
                bytes[place] ^= 1 << rng.u8(..8)
            }
            fs::write(&path, bytes).unwrap();
            assert!(load(&path, size).is_err());
        }
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), MAX_KEPT);
    }
}
