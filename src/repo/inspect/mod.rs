//! What a result holds that its reader should know of. The content is hostile, so only objects are read:
//! no attribute, filter or setting has a say.

mod flags;
mod lines;
mod objects;
mod patterns;
mod risks;
mod settings;
mod suite;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use git2::{Oid, Repository};
use serde::{Deserialize, Serialize};

use self::flags::MAX_PER_KIND;
pub use self::flags::{Flag, FlagKind};
use self::objects::{Change, Objects};
pub use self::risks::holds_secret;
use self::suite::Suite;
use crate::text;

/// How many bytes of a binary file weigh as much as a line.
const BYTES_PER_LINE: u64 = 80;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inspection {
    pub flags: Vec<Flag>,
    /// Existing tests, and their configuration, that were deleted, skipped or rewritten.
    pub changed_tests: Vec<String>,
    /// Lines added and removed, without added tests.
    pub size: u64,
    /// The first few changed paths, if the result changes nothing but tests.
    #[serde(skip)]
    pub only_tests: Vec<String>,
    /// The first few protected paths that the result changes, which its check sees as the base has them.
    pub restored: Vec<String>,
}

/// What the run's check makes a test of, besides what looks like one.
#[derive(Default)]
pub struct Judge {
    pub command: String,
    /// Where it runs, below the top of the checkout.
    pub folder: String,
    /// The protected paths that the result changes.
    pub protected: Vec<Vec<u8>>,
}

impl Inspection {
    /// For a result that could not be read in full. It is still delivered, and the worst is assumed.
    fn failed(error: &anyhow::Error) -> Self {
        let flag = Flag {
            kind: FlagKind::NotInspected,
            path: ".".into(),
            detail: text::headline(&error.to_string(), 100),
        };
        Self {
            flags: vec![flag],
            changed_tests: vec!["(not inspected)".into()],
            size: u32::MAX.into(),
            ..Self::default()
        }
    }
}

/// On a thread of its own, so that a large result holds up no other attempt.
pub async fn inspect_in(git_dir: PathBuf, change: super::Change, judge: Judge) -> Result<Inspection> {
    let inspect = move || inspect(&Repository::open(git_dir)?, change.base, change.commit, &judge);
    Ok(tokio::task::spawn_blocking(inspect).await?.unwrap_or_else(|error| Inspection::failed(&error)))
}

/// Everything that `commit` reaches and `base` does not (merges too). `base` is None in a repository
/// without commits.
fn inspect(repository: &Repository, base: Option<Oid>, commit: Oid, judge: &Judge) -> Result<Inspection> {
    let objects = Objects::new(repository)?;
    let before = base.map(|base| objects.tree_of(base)).transpose()?;
    let changes = objects.changes(before, objects.tree_of(commit)?)?;
    let flags = risks::find(&objects, base, commit, &changes)?;

    // Its own allowance, so that bulk which exhausted the search for risks does not also blur the tests.
    let objects = Objects::new(repository)?;
    let suite = Suite::new(&objects, before, judge)?;
    let (mut changed_tests, mut size) = (BTreeSet::new(), 0);
    for change in &changes {
        let (old, new) = (objects.text(change.old)?, objects.text(change.new)?);
        let texts = old.as_deref().zip(new.as_deref());
        if suite.is_weakened_by(change, texts)? {
            changed_tests.insert(text::name(change.old_path()));
        }
        size += weigh(&objects, change, texts)?;
    }
    let paths = changes.iter().map(|change| &change.path);
    let is_only_tests = paths.clone().all(|path| suite::is_test(path));
    let only_tests =
        paths.filter(|_| is_only_tests).take(MAX_PER_KIND).map(|path| text::name(path)).collect();
    let restored = judge.protected.iter().take(MAX_PER_KIND).map(|path| text::name(path)).collect();
    Ok(Inspection { flags, changed_tests: changed_tests.into_iter().collect(), size, only_tests, restored })
}

fn weigh(objects: &Objects, change: &Change, texts: Option<(&str, &str)>) -> Result<u64> {
    if change.keeps_content() {
        return Ok(0);
    }
    let is_test = suite::is_test(&change.path);
    let Some((old, new)) = texts.filter(|(old, new)| !lines::is_binary(old) && !lines::is_binary(new)) else {
        let added = if is_test { 0 } else { objects.size(change.new)? };
        return Ok(added.max(objects.size(change.old)?).div_ceil(BYTES_PER_LINE));
    };
    let (added, removed) = lines::count(old, new)?;
    let added_tests = if is_test {
        added
    } else if change.path.ends_with(b".rs") {
        lines::count(&suite::inline_tests(old), &suite::inline_tests(new))?.0
    } else {
        0
    };
    Ok((added.saturating_sub(added_tests) + removed) as u64)
}
