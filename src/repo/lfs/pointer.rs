//! What git stores in place of an LFS file.

use std::fmt;

pub const MAX_POINTER_BYTES: usize = 1024;
const VERSION: &str = "version https://git-lfs.github.com/spec/v1\n";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pointer {
    /// The content's SHA-256, in lower-case hex.
    pub hash: String,
    pub size: u64,
}

impl Pointer {
    /// Takes only the one form that the same content would give again.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let rest = str::from_utf8(bytes).ok()?.strip_prefix(VERSION)?.strip_prefix("oid sha256:")?;
        let (hash, size) = rest.strip_suffix('\n')?.split_once("\nsize ")?;
        let is_hash = hash.len() == 64 && hash.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let pointer = Self { hash: hash.into(), size: size.parse().ok()? };
        (is_hash && pointer.to_string().as_bytes() == bytes).then_some(pointer)
    }

    /// Whether git-lfs would store these bytes as they are: an empty file, or a pointer of any form.
    pub fn is_stored_as_is(bytes: &[u8]) -> bool {
        let has = |text: &[u8]| memchr::memmem::find(bytes, text).is_some();
        let is_pointer = bytes.starts_with(b"version http") && has(b"\noid sha256:") && has(b"\nsize ");
        bytes.is_empty() || (bytes.len() < MAX_POINTER_BYTES && is_pointer)
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{VERSION}oid sha256:{}\nsize {}\n", self.hash, self.size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hash_can_name_an_object() {
        let pointer = Pointer { hash: "0f".repeat(32), size: 12 };
        let text = pointer.to_string();
        assert_eq!(Pointer::parse(text.as_bytes()), Some(pointer));
        let others =
            [("0f0f0f", "../../"), ("0f", "0F"), ("size 12", "size +12"), ("oid", "ext-0-x sha256:0\noid")];
        for other in others.map(|(from, to)| text.replacen(from, to, 1)) {
            assert!(Pointer::parse(other.as_bytes()).is_none() && Pointer::is_stored_as_is(other.as_bytes()));
        }
    }
}
