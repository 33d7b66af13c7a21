//! Measuring a guest's pack before git sees it. Each size is judged by its header, before it is inflated.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use flate2::{Decompress, FlushDecompress, Status};

use super::limits::{self, Limit};

const CHUNK_BYTES: usize = 64 << 10;
/// Room for the two sizes that a delta starts with.
const DELTA_HEADER_BYTES: usize = 20;
const MALFORMED: &str = "it is malformed";

#[derive(Clone, Copy)]
enum Kind {
    Commit,
    Tree,
    Blob,
}

/// An object, as it is once any delta is applied.
struct Object {
    offset: u64,
    size: u64,
    kind: Kind,
}

/// Refuses a pack that is over a limit. Whether its objects are sound is for git to say.
pub fn measure(pack: impl Read, inflation: Limit) -> Result<()> {
    let mut reader = Reader {
        source: BufReader::with_capacity(CHUNK_BYTES, pack),
        offset: 0,
        zlib: Decompress::new(true),
        chunk: vec![0; CHUNK_BYTES],
    };
    ensure!(reader.bytes()? == *b"PACK\0\0\0\x02", MALFORMED);
    let count = u32::from_be_bytes(reader.bytes()?);
    limits::OBJECTS.check(count.into())?;

    let [mut inflated, mut commits, mut commit_bytes, mut tree_bytes] =
        [inflation, limits::COMMITS, limits::ALL_COMMITS_SIZE, limits::ALL_TREES_SIZE].map(Limit::tally);
    let mut objects = Vec::<Object>::new();
    for _ in 0..count {
        let offset = reader.offset;
        let (code, stored) = reader.header()?;
        inflated.add(stored)?;
        let (kind, delta_result) = match code {
            1 => (Kind::Commit, None),
            2 => (Kind::Tree, None),
            3 => (Kind::Blob, None),
            6 => {
                let wanted = offset.checked_sub(reader.distance()?).context(MALFORMED)?;
                let base = objects.binary_search_by_key(&wanted, |object| object.offset);
                let base = &objects[base.ok().context(MALFORMED)?];
                limits::DELTA_SIZE.check(base.size.max(stored))?;
                let size = delta_result(&reader.inflate(stored)?).context(MALFORMED)?;
                limits::DELTA_SIZE.check(size)?;
                inflated.add(size)?;
                (base.kind, Some(size))
            }
            // The guest's own program sends neither a tag nor a delta that names its base by id.
            _ => bail!("it holds a kind of object that no result has"),
        };
        let size = delta_result.unwrap_or(stored);
        match kind {
            Kind::Commit => {
                limits::COMMIT_SIZE.check(size).and(commits.add(1)).and(commit_bytes.add(size))?
            }
            Kind::Tree => limits::TREE_SIZE.check(size).and(tree_bytes.add(size))?,
            Kind::Blob => {}
        }
        if delta_result.is_none() {
            reader.inflate(stored)?;
        }
        objects.push(Object { offset, size, kind });
    }
    Ok(())
}

/// The second of two numbers, each in groups of seven bits with the lowest first.
fn delta_result(header: &[u8]) -> Option<u64> {
    let groups = header.split_inclusive(|byte| byte & 0x80 == 0).nth(1)?;
    let add = |size: u64, byte: &u8| Some(size.checked_mul(0x80)? | u64::from(byte & 0x7f));
    groups.iter().rev().try_fold(0, add).filter(|_| groups.last().is_some_and(|byte| byte & 0x80 == 0))
}

struct Reader<R> {
    source: BufReader<R>,
    offset: u64,
    zlib: Decompress,
    chunk: Vec<u8>,
}

impl<R: Read> Reader<R> {
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        match self.source.read_exact(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => bail!(MALFORMED),
            result => result?,
        }
        self.offset += N as u64;
        Ok(bytes)
    }

    /// An entry's type, and the size that it inflates to.
    fn header(&mut self) -> Result<(u8, u64)> {
        let [mut byte] = self.bytes()?;
        let (code, mut size, mut shift) = (byte >> 4 & 7, u64::from(byte & 0xf), 4);
        while byte & 0x80 != 0 {
            ensure!(shift + 7 <= u64::BITS, MALFORMED);
            [byte] = self.bytes()?;
            size |= u64::from(byte & 0x7f) << shift;
            shift += 7;
        }
        Ok((code, size))
    }

    /// How far before a delta its base starts.
    fn distance(&mut self) -> Result<u64> {
        let [mut byte] = self.bytes()?;
        let mut distance = u64::from(byte & 0x7f);
        while byte & 0x80 != 0 {
            [byte] = self.bytes()?;
            distance =
                distance.saturating_add(1).checked_mul(0x80).context(MALFORMED)? | u64::from(byte & 0x7f);
        }
        Ok(distance)
    }

    /// Passes over an entry's content, which must be `size` bytes, and returns the first few of them.
    fn inflate(&mut self, size: u64) -> Result<Vec<u8>> {
        let Self { source, offset, zlib, chunk } = self;
        zlib.reset(true);
        let mut start = Vec::new();
        loop {
            let (read, made) = (zlib.total_in(), zlib.total_out());
            let status =
                zlib.decompress(source.fill_buf()?, chunk, FlushDecompress::None).context(MALFORMED)?;
            let (read, made) = (zlib.total_in() - read, zlib.total_out() - made);
            source.consume(read as usize);
            *offset += read;
            start.extend(chunk[..made as usize].iter().take(DELTA_HEADER_BYTES - start.len()));
            if status == Status::StreamEnd && zlib.total_out() == size {
                return Ok(start);
            }
            ensure!(status != Status::StreamEnd && read + made > 0 && zlib.total_out() <= size, MALFORMED);
        }
    }
}
