//! All of a commit's files, and the text of those that say what kind of project it is.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use git2::Oid;
use tokio::process::Command;

use super::git::fields;
use super::{Quarantine, Repo};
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
    if !wanted.is_empty() {
        let ids = |files: &[(&str, &str)]| files.iter().map(|(_, id)| format!("{id}\n")).collect::<String>();
        let sizes =
            git().args(["cat-file", "--batch-check=%(objectsize)"]).feed(ids(&wanted).as_bytes()).await?;
        let mut sizes = str::from_utf8(&sizes)?.lines().map(str::parse::<usize>);
        wanted.retain(|_| matches!(sizes.next(), Some(Ok(..=MAX_READ_BYTES))));
        let output = git().args(["cat-file", "--batch=%(objectsize)"]).feed(ids(&wanted).as_bytes()).await?;
        let mut rest = &output[..];
        for (path, _) in wanted {
            let content = next_object(&mut rest).context("git wrote an object in an unknown form")?;
            files.insert(path.into(), crate::text::decode(content).ok());
        }
    }
    Ok(Survey { listing, files })
}

/// Takes `SIZE\nCONTENT\n` off the front.
fn next_object<'a>(output: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = output.split_off(..=memchr::memchr(b'\n', output)?)?;
    let size = str::from_utf8(size).ok()?.trim_end().parse().ok()?;
    output.split_off(..=size)?.get(..size)
}
