//! All of a commit's files, and the text of those that say what kind of project it is.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use git2::Oid;
use tokio::process::Command;

use super::git::fields;
use super::{Quarantine, Repo, blobs};
use crate::process::Run;
use crate::project::{self, Files};

const MAX_READ_BYTES: usize = 1 << 20;
const MAX_FILES_READ: usize = 256;

/// As `git ls-tree -rz` writes it.
#[derive(Default)]
pub struct Listing(pub Vec<u8>);

#[derive(Default)]
pub struct Survey {
    pub listing: Listing,
    pub files: Files,
}

impl Listing {
    /// Each path, with its mode, type and id.
    pub fn entries(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        fields(&self.0).filter_map(|line| {
            let tab = memchr::memchr(b'\t', line)?;
            Some((&line[tab + 1..], &line[..tab]))
        })
    }

    /// The paths that either lacks, or has otherwise.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a [u8]> {
        if self.0 == other.0 {
            return Vec::new();
        }
        let mut theirs = other.entries().collect::<BTreeMap<_, _>>();
        let ours = self.entries().filter(|(path, entry)| theirs.remove(path) != Some(entry));
        let mut paths = ours.map(|(path, _)| path).collect::<Vec<_>>();
        paths.extend(theirs.into_keys());
        paths
    }
}

impl Repo {
    pub async fn survey(&self, commit: Option<Oid>) -> Result<Survey> {
        let Some(commit) = commit else { return Ok(Survey::default()) };
        survey(|| self.git(), commit, &self.subfolder).await
    }
}

impl Quarantine {
    pub async fn survey(&self, commit: Oid, subfolder: &Path) -> Result<Survey> {
        survey(|| self.git(), commit, subfolder).await
    }
}

async fn survey(git: impl Fn() -> Command, commit: Oid, subfolder: &Path) -> Result<Survey> {
    let listing = Listing(git().args(["ls-tree", "-rz", "--full-tree", &commit.to_string()]).bytes().await?);
    let (mut files, mut wanted) = (Files::new(), Vec::new());
    for (path, entry) in listing.entries() {
        let Some(path) = str::from_utf8(path).ok().filter(|path| project::is_marker(path)) else { continue };
        files.insert(path.into(), None);
        if entry.starts_with(b"100") && project::is_read(path, subfolder) {
            wanted.extend(str::from_utf8(entry)?.rsplit(' ').next().map(|id| (path, id)));
        }
    }
    wanted.sort_by_key(|(path, _)| path.matches('/').count());
    wanted.truncate(MAX_FILES_READ);
    let (paths, ids): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
    for (path, content) in paths.into_iter().zip(blobs::small(git, &ids, MAX_READ_BYTES).await?) {
        files.insert(path.into(), content.and_then(|content| crate::text::decode(&content).ok()));
    }
    Ok(Survey { listing, files })
}
