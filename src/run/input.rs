//! Standard input, which each attempt of a command reads from its start.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use futures::stream;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::Mutex;
use tokio_util::io::StreamReader;

const CHUNK_BYTES: usize = 64 << 10;

pub type Source<'a> = Box<dyn AsyncRead + Unpin + 'a>;

/// The source is read only as far as the fastest attempt has asked, because it may never end.
pub struct Input {
    source: Mutex<Source<'static>>,
    /// What has been read, if there is more than one reader.
    spool: Option<File>,
    spooled: Cell<u64>,
}

impl Input {
    pub fn new(source: Source<'static>, readers: usize, folder: &Path) -> io::Result<Self> {
        let spool = (readers > 1).then(|| tempfile::tempfile_in(folder)).transpose()?;
        Ok(Self { source: Mutex::new(source), spool, spooled: Cell::new(0) })
    }

    pub fn reader(&self) -> Source<'_> {
        let chunks = stream::try_unfold(0, async |offset| {
            let chunk = self.read_at(offset).await?;
            let next = offset + chunk.len() as u64;
            io::Result::Ok((!chunk.is_empty()).then_some((chunk, next)))
        });
        Box::new(StreamReader::new(Box::pin(chunks)))
    }

    async fn read_at(&self, offset: u64) -> io::Result<Bytes> {
        let mut chunk = vec![0; CHUNK_BYTES];
        let source = if offset < self.spooled.get() { None } else { Some(self.source.lock().await) };
        let count = match (&self.spool, source) {
            (Some(spool), _) if offset < self.spooled.get() => spool.read_at(&mut chunk, offset)?,
            (spool, source) => {
                let count = source.expect("nothing is spooled here").read(&mut chunk).await?;
                if let Some(spool) = spool {
                    spool.write_all_at(&chunk[..count], offset)?;
                    self.spooled.set(offset + count as u64);
                }
                count
            }
        };
        chunk.truncate(count);
        Ok(chunk.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn readers_at_any_pace_each_get_all_of_it() {
        let mut rng = fastrand::Rng::with_seed(9);
        for readers in 1..5 {
            let bytes = (0..rng.usize(..400_000)).map(|_| rng.u8(..)).collect::<Vec<_>>();
            let input =
                Input::new(Box::new(io::Cursor::new(bytes.clone())), readers, &std::env::temp_dir()).unwrap();
            let mut readers = (0..readers).map(|_| (input.reader(), Vec::new())).collect::<Vec<_>>();
            while !readers.is_empty() {
                let turn = rng.usize(..readers.len());
                let (reader, read) = &mut readers[turn];
                if reader.take(rng.u64(1..90_000)).read_to_end(read).await.unwrap() == 0 {
                    assert!(readers.remove(turn).1 == bytes);
                }
            }
        }
    }
}
