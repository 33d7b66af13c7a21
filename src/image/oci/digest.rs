//! The hashes that name an image's parts.

use std::fmt;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use serde::Deserialize;
use sha2::{Digest as _, Sha256, Sha512};

use crate::error::Problem;
use crate::text;

/// Only an algorithm, a colon and hex digits, so it is safe in a URL, a path or a message.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self, Problem> {
        let (algorithm, digits) = text.split_once(':').unwrap_or_default();
        let is_hex = digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if is_hex && matches!((algorithm, digits.len()), ("sha256", 64) | ("sha512", 128)) {
            return Ok(Self(text));
        }
        Err(Problem::bare(format!("{} is not a SHA-256 or SHA-512 digest", text::names(&[text]))))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

impl Digest {
    /// Where a layout keeps it.
    pub fn path(&self) -> String {
        format!("blobs/{}", self.0.replace(':', "/"))
    }

    /// Hashes what passes through to `sink`.
    pub fn checker<W>(&self, sink: W) -> Checker<W> {
        let is_long = self.0.starts_with("sha512");
        let hash = if is_long { Hash::Long(Sha512::new()) } else { Hash::Short(Sha256::new()) };
        Checker { expected: self.clone(), hash, sink }
    }

    pub fn check(&self, bytes: &[u8]) -> Result<()> {
        let mut checker = self.checker(io::sink());
        checker.write_all(bytes)?;
        checker.finish()
    }
}

enum Hash {
    Short(Sha256),
    Long(Sha512),
}

pub struct Checker<W> {
    expected: Digest,
    hash: Hash,
    sink: W,
}

impl<W> Checker<W> {
    pub fn finish(self) -> Result<()> {
        let found = match self.hash {
            Hash::Short(hash) => format!("sha256:{}", text::hex(&hash.finalize())),
            Hash::Long(hash) => format!("sha512:{}", text::hex(&hash.finalize())),
        };
        ensure!(found == self.expected.0, corrupt(format!("its digest is {found}, not {}", self.expected)));
        Ok(())
    }
}

impl<W: Write> Write for Checker<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.sink.write(bytes)?;
        match &mut self.hash {
            Hash::Short(hash) => hash.update(&bytes[..count]),
            Hash::Long(hash) => hash.update(&bytes[..count]),
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

pub fn corrupt(how: impl fmt::Display) -> Problem {
    Problem::failure(
        format!("it is corrupt: {how}"),
        "try again; if that fails too, push or save the image anew",
    )
}
