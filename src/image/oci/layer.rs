//! From a layer as it is stored to a plain tar whose digests have been checked.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use tokio_util::sync::CancellationToken;

use super::digest::corrupt;
use super::manifest::Layer;
use crate::error::Problem;

const CHUNK_BYTES: usize = 256 << 10;
const GZIP: [u8; 2] = [0x1f, 0x8b];
const ZSTD: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// A stretch of a file, which is read without moving the file's position.
#[derive(Clone)]
pub struct Blob {
    pub file: Arc<File>,
    pub start: u64,
    pub size: u64,
}

impl Blob {
    pub fn whole(file: File) -> io::Result<Self> {
        Ok(Self { size: file.metadata()?.len(), start: 0, file: file.into() })
    }

    /// The bytes decide, since `docker save` and some builders give the wrong media type.
    pub fn decompressor(&self) -> io::Result<Option<Box<dyn Read + Send>>> {
        let mut stored = BufReader::with_capacity(CHUNK_BYTES, self.clone());
        Ok(match stored.fill_buf()? {
            start if start.starts_with(&GZIP) => Some(Box::new(flate2::bufread::MultiGzDecoder::new(stored))),
            start if start.starts_with(&ZSTD) || matches!(start, [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..]) => {
                Some(Box::new(zstd::Decoder::with_buffer(stored)?))
            }
            _ => None,
        })
    }
}

impl Read for Blob {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size.min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.start)?;
        self.start += count as u64;
        self.size -= count as u64;
        Ok(count)
    }
}

/// The bytes that may still be written.
#[derive(Clone)]
pub struct Room {
    limit: ByteSize,
    left: Arc<AtomicU64>,
}

impl Room {
    pub fn new(limit: ByteSize) -> Self {
        Self { limit, left: Arc::new(limit.0.into()) }
    }

    pub fn take(&self, bytes: u64) -> Result<()> {
        let taken =
            self.left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes));
        let message = || format!("it unpacks to more than {}", self.limit);
        ensure!(taken.is_ok(), Problem::failure(message(), "give the VM a larger disk with --disk"));
        Ok(())
    }
}

/// Does `work` on another thread, and tells it to stop when nobody waits for it any more.
pub async fn aside<T: Send + 'static>(
    work: impl FnOnce(&CancellationToken) -> Result<T> + Send + 'static,
) -> Result<T> {
    let abandoned = CancellationToken::new();
    let _guard = abandoned.clone().drop_guard();
    tokio::task::spawn_blocking(move || work(&abandoned)).await?
}

pub fn pour(
    mut from: impl Read,
    to: &mut impl Write,
    room: &Room,
    abandoned: &CancellationToken,
) -> Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    while let count @ 1.. = from.read(&mut chunk).map_err(corrupt)? {
        ensure!(!abandoned.is_cancelled(), Problem::interrupted());
        room.take(count as u64)?;
        to.write_all(&chunk[..count])?;
    }
    Ok(())
}

/// No decompressor sees a byte before the blob's own digest has been found right.
pub async fn expand(blob: Blob, layer: &Layer, target: PathBuf, room: &Room) -> Result<()> {
    let (layer, room, target) = (layer.clone(), room.clone(), File::create(target)?);
    aside(move |abandoned| {
        ensure!(blob.size == layer.size, corrupt(format!("it has {} bytes, not {}", blob.size, layer.size)));
        if let Some(digest) = &layer.digest {
            let mut stored = digest.checker(io::sink());
            pour(blob.clone(), &mut stored, &Room::new(ByteSize(blob.size)), abandoned)?;
            stored.finish()?;
        }
        let mut plain = layer.diff_id.checker(target);
        pour(blob.decompressor()?.unwrap_or(Box::new(blob)), &mut plain, &room, abandoned)?;
        plain.finish()
    })
    .await
}
