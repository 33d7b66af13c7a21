//! The limits on a result. A few bytes of pack can describe any amount of anything.

use std::fmt;

use bytesize::ByteSize;

pub const OBJECTS: Limit = Limit::count("objects", 2_500_000);
pub const COMMITS: Limit = Limit::count("new commits", 100_000);
pub const COMMIT_SIZE: Limit = Limit::size("the size of a commit with its message", ByteSize::mib(1));
pub const ALL_COMMITS_SIZE: Limit = Limit::size("the size of all commits", ByteSize::mib(128));
pub const TREE_SIZE: Limit = Limit::size("the size of a folder's listing", ByteSize::mib(64));
pub const ALL_TREES_SIZE: Limit = Limit::size("the size of all folders' listings", ByteSize::gib(1));
/// Git holds a delta, its base and its result in memory. It streams any other file.
pub const DELTA_SIZE: Limit = Limit::size("the size of a file sent as a delta", ByteSize::mib(64));
pub const CHECK_MEMORY: Limit = Limit::size("memory for checking the pack", ByteSize::gib(1));
pub const ASIDES: Limit = Limit::count("stashes and other branches", 100);
pub const CHANGED_PATHS: Limit = Limit::count("changed paths", 2_000_000);
/// Git refuses to read a deeper tree.
pub const DEPTH: Limit = Limit::count("the depth of folders", 2048);
/// Linux opens no longer one.
pub const PATH_LENGTH: Limit = Limit::size("the length of a path", ByteSize::kib(4));
pub const ALL_PATHS_LENGTH: Limit = Limit::size("the length of all changed paths", ByteSize::mib(256));
pub const ENTRIES: Limit = Limit::count("entries of changed folders", 100_000_000);

/// Above all that fits on the guest's disk, since its history is compressed there.
pub fn inflation(disk: ByteSize) -> Limit {
    Limit::size("inflated size", (disk * 2u64).max(ByteSize::gib(4)))
}

/// It is also the error for a result that is over it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limit {
    name: &'static str,
    pub most: u64,
    is_size: bool,
}

impl Limit {
    const fn count(name: &'static str, most: u64) -> Self {
        Self { name, most, is_size: false }
    }

    const fn size(name: &'static str, most: ByteSize) -> Self {
        Self { name, most: most.0, is_size: true }
    }

    pub fn check(self, amount: u64) -> Result<(), Self> {
        if amount <= self.most { Ok(()) } else { Err(self) }
    }

    pub fn tally(self) -> Tally {
        Tally { limit: self, used: 0 }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let most = if self.is_size { ByteSize(self.most).to_string() } else { self.most.to_string() };
        write!(formatter, "it is over the limit on {} ({most})", self.name)
    }
}

impl std::error::Error for Limit {}

/// A sum that must stay within a limit.
pub struct Tally {
    limit: Limit,
    used: u64,
}

impl Tally {
    pub fn add(&mut self, amount: u64) -> Result<(), Limit> {
        self.used = self.used.saturating_add(amount);
        self.limit.check(self.used)
    }
}
