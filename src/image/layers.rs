//! The cache of layers: disks that one VM wrote and later ones only read. The host never looks inside one.
//!
//! A layer is the folder `KEY/SERIAL`, and never changes. Whoever builds or evicts locks `KEY`, and
//! whoever uses a layer holds a shared lock on its folder.

use std::collections::HashSet;
use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::cache::wait_for_lock;
use crate::event::Reporter;
use crate::host::{Host, create_private_folder};
use crate::text::hex;

pub const DEFAULT_LIMIT: ByteSize = ByteSize::gib(20);
const UNFINISHED: &str = "unfinished";
const DISK: &str = "disk";
const ABOUT: &str = "about.json";
const LISTING: &str = "listing";

/// A digest of all that a layer was made from.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Key(String);

impl Key {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut digest = Sha256::new();
        for part in parts {
            digest.update(part.len().to_le_bytes());
            digest.update(part);
        }
        Self(hex(&digest.finalize()[..16]))
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

/// What the host knows of a layer.
#[derive(Default, Serialize, Deserialize)]
pub struct About {
    /// An image's variables.
    pub env: Vec<(String, String)>,
    /// What every run on this layer is told.
    pub notices: Vec<String>,
    /// The tracked files that its setup saw.
    #[serde(skip)]
    pub listing: Vec<u8>,
}

/// It is not evicted while this exists.
pub struct Layer {
    folder: PathBuf,
    pub about: About,
    _in_use: File,
}

impl Layer {
    pub fn disk(&self) -> PathBuf {
        self.folder.join(DISK)
    }

    /// Differs for every build, so a key that holds it does not outlast this layer.
    pub fn identity(&self) -> &[u8] {
        self.folder.as_os_str().as_encoded_bytes()
    }

    /// Cache cleaners delete single files.
    fn open(folder: PathBuf) -> Option<Self> {
        let in_use = File::open(&folder).ok()?;
        in_use.try_lock_shared().ok()?;
        let about = serde_json::from_slice(&fs::read(folder.join(ABOUT)).ok()?).ok()?;
        let about = About { listing: fs::read(folder.join(LISTING)).ok()?, ..about };
        let _ = in_use.set_modified(SystemTime::now());
        folder.join(DISK).exists().then_some(Self { folder, about, _in_use: in_use })
    }
}

pub struct Layers {
    folder: PathBuf,
    limit: ByteSize,
    /// Layers with a lower serial do not count.
    oldest: u128,
}

impl Layers {
    /// With `fresh`, only layers that are finished from now on are found.
    pub fn new(host: &Host, limit: ByteSize, fresh: bool) -> Self {
        Self { folder: host.cache().join("layers"), limit, oldest: if fresh { serial() } else { 0 } }
    }

    pub fn find(&self, key: &Key) -> Option<Layer> {
        let (serial, folder) = builds(&self.folder.join(&key.0)).into_iter().max()?;
        serial.filter(|&serial| serial >= self.oldest).and_then(|_| Layer::open(folder))
    }

    /// Unless the layer exists, `build` gets the path at which to make its disk. Others wait for that one build.
    pub async fn ensure(
        &self,
        key: &Key,
        what: &str,
        reporter: &Reporter,
        build: impl AsyncFnOnce(&Path) -> Result<About>,
    ) -> Result<Layer> {
        if let Some(layer) = self.find(key) {
            return Ok(layer);
        }
        let home = self.folder.join(&key.0);
        let _building = loop {
            create_private_folder(&home)?;
            // An eviction may remove the folder at any moment until it is locked.
            let Ok(folder) = File::open(&home) else { continue };
            wait_for_lock(&folder, what, reporter).await?;
            if folder.metadata()?.nlink() > 0 {
                break folder;
            }
        };
        if let Some(layer) = self.find(key) {
            return Ok(layer);
        }

        let unfinished = tempfile::Builder::new().prefix(UNFINISHED).tempdir_in(&home)?;
        let about = build(&unfinished.path().join(DISK)).await?;
        fs::write(unfinished.path().join(ABOUT), serde_json::to_vec(&about)?)?;
        fs::write(unfinished.path().join(LISTING), &about.listing)?;
        // Or a power cut could leave a finished name over unwritten files.
        let files = [DISK, ABOUT, LISTING].map(|name| unfinished.path().join(name));
        tokio::task::spawn_blocking(move || files.iter().try_for_each(|file| File::open(file)?.sync_all()))
            .await??;
        let folder = home.join(serial().to_string());
        fs::rename(&unfinished, &folder).with_context(|| format!("cannot create {}", folder.display()))?;
        Layer::open(folder).context("the new layer has vanished from the cache")
    }

    /// Removes what is unfinished or replaced, then the least recently used until the rest is within the limit.
    /// `needed` are the disks under work that is not saved yet.
    pub fn evict(&self, needed: &HashSet<PathBuf>) {
        let mut all = Vec::new();
        for home in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let builds = builds(&home.path());
            let newest = builds.iter().filter_map(|(serial, _)| *serial).max();
            for (serial, folder) in builds {
                let used = folder.metadata().and_then(|folder| folder.modified()).unwrap_or(UNIX_EPOCH);
                all.push((serial.is_some() && serial == newest, used, size(&folder), folder));
            }
            // A failed build leaves it empty.
            let _ = exclusively(&home.path()).map(|_lock| fs::remove_dir(home.path()));
        }
        all.sort();
        let mut total = all.iter().map(|(_, _, size, _)| size).sum::<u64>();
        for (is_current, _, size, folder) in all {
            let is_needed = folder.join(DISK).canonicalize().is_ok_and(|disk| needed.contains(&disk));
            if (!is_current || total > self.limit.0) && !is_needed && remove(&folder).is_some() {
                total -= size;
            }
        }
    }
}

fn serial() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()
}

/// The folders of one key. Those without a serial are unfinished.
fn builds(home: &Path) -> Vec<(Option<u128>, PathBuf)> {
    let entries = fs::read_dir(home).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().parse().ok(), entry.path())).collect()
}

fn size(layer: &Path) -> u64 {
    let files = fs::read_dir(layer).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.blocks() * 512).sum()
}

fn exclusively(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|folder| folder.try_lock().is_ok())
}

fn remove(layer: &Path) -> Option<()> {
    let home = layer.parent()?;
    let _locks = (exclusively(home)?, exclusively(layer)?);
    fs::remove_dir_all(layer).ok()?;
    let _ = fs::remove_dir(home);
    Some(())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    const LAYER_BYTES: usize = 100_000;

    fn cache(folder: &Path, room_for: u64, fresh: bool) -> Layers {
        let host = Host::new(Default::default(), folder.into(), "yolo".into());
        Layers::new(&host, ByteSize(room_for * LAYER_BYTES as u64 + 90_000), fresh)
    }

    fn key(number: u8) -> Key {
        Key::of([&[number][..]])
    }

    async fn get(layers: &Layers, number: u8, builds: &Cell<u32>) -> Layer {
        let build = async |disk: &Path| {
            builds.set(builds.get() + 1);
            tokio::task::yield_now().await;
            fs::write(disk, [number; LAYER_BYTES])?;
            Ok(About::default())
        };
        layers.ensure(&key(number), "it", &Reporter::muted(), build).await.unwrap()
    }

    #[tokio::test]
    async fn many_wait_for_one_build_and_a_fresh_one_spares_the_layer_in_use() {
        let (folder, builds) = (tempfile::tempdir().unwrap(), Cell::new(0));
        let mut held = Vec::new();
        for (fresh, expected) in [(false, 1), (false, 1), (true, 2)] {
            let layers = cache(folder.path(), 9, fresh);
            held.extend(futures::future::join_all((0..16).map(|_| get(&layers, 1, &builds))).await);
            layers.evict(&HashSet::new());
            assert_eq!(builds.get(), expected);
        }
        assert!(held.iter().all(|layer| layer.disk().exists()));
        assert_ne!(held[0].identity(), held[47].identity());
    }

    #[tokio::test]
    async fn a_failed_build_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let layers = cache(folder.path(), 9, false);
        let build = async |disk: &Path| fs::write(disk, "half").map(|()| anyhow::bail!("failed"))?;
        assert!(layers.ensure(&key(1), "it", &Reporter::muted(), build).await.is_err());
        layers.evict(&HashSet::new());
        assert_eq!(fs::read_dir(&layers.folder).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn the_least_recently_used_go_unless_they_are_in_use() {
        let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(11));
        let layers = cache(folder.path(), 4, false);
        let _in_use = get(&layers, 0, &Cell::new(0)).await;
        let needed = [get(&layers, 1, &Cell::new(0)).await.disk().canonicalize().unwrap()].into();
        let mut recent = Vec::new();
        for _ in 0..40 {
            let (number, builds) = (rng.u8(2..6), Cell::new(0));
            get(&layers, number, &builds).await;
            layers.evict(&needed);
            assert_eq!(builds.get() == 0, recent.contains(&number), "{number} after {recent:?}");
            recent.retain(|&earlier| earlier != number);
            recent.insert(0, number);
            recent.truncate(2);
        }
        assert!(layers.find(&key(0)).is_some() && layers.find(&key(1)).is_some());
    }
}
