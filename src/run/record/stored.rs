//! Values in the form that a record's JSON holds them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use git2::Oid;
use serde::{Deserialize, Serialize};

use crate::repo::parse_id;

/// The id of a commit or a tree.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Id(pub Oid);

impl From<Id> for Oid {
    fn from(id: Id) -> Self {
        id.0
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.0.to_string()
    }
}

impl TryFrom<String> for Id {
    type Error = anyhow::Error;

    fn try_from(hex: String) -> anyhow::Result<Self> {
        parse_id(&hex).map(Self)
    }
}

/// A path need not be UTF-8, but JSON must be.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum StoredPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl StoredPath {
    pub fn new(path: &Path) -> Self {
        path.to_str().map_or_else(
            || Self::Bytes(path.as_os_str().as_encoded_bytes().into()),
            |text| Self::Text(text.into()),
        )
    }

    pub fn to_path(&self) -> PathBuf {
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => OsString::from_vec(bytes.clone()).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_is_stored_exactly() {
        let path = PathBuf::from(OsString::from_vec(b"/caf\xe9/.git".into()));
        let stored = serde_json::to_string(&StoredPath::new(&path)).unwrap();
        assert_eq!(serde_json::from_str::<StoredPath>(&stored).unwrap().to_path(), path);
    }
}
