//! A file of hosts that `yolo allow` added, to a live run or to a repository. Each line is `read HOST`
//! or `write HOST`.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::endpoint::Pattern;

#[derive(Debug, Clone, PartialEq)]
pub struct Allowance {
    pub host: Pattern,
    pub writes: bool,
}

impl Allowance {
    fn line(&self) -> String {
        format!("{} {}\n", if self.writes { "write" } else { "read" }, self.host)
    }
}

pub struct Allowances(pub PathBuf);

impl Allowances {
    pub fn read(&self) -> Vec<Allowance> {
        let text =
            fs::read(&self.0).ok().and_then(|bytes| crate::text::decode(&bytes).ok()).unwrap_or_default();
        let allowance = |line: &str| {
            // Half of a line that is being written could name another host.
            let (kind, host) = line.strip_suffix('\n')?.split_once(' ')?;
            Some(Allowance { host: host.parse().ok()?, writes: kind == "write" })
        };
        text.split_inclusive('\n').filter_map(allowance).collect()
    }

    pub fn add(&self, allowance: &Allowance) -> Result<()> {
        if self.read().contains(allowance) {
            return Ok(());
        }
        let file = File::options().create(true).append(true).open(&self.0);
        file.and_then(|mut file| file.write_all(allowance.line().as_bytes()))
            .with_context(|| self.unwritable())
    }

    /// Returns whether the host was there.
    pub fn remove(&self, host: &Pattern) -> Result<bool> {
        let (removed, kept) =
            self.read().into_iter().partition::<Vec<_>, _>(|allowance| allowance.host == *host);
        if !removed.is_empty() {
            fs::write(&self.0, kept.iter().map(Allowance::line).collect::<String>())
                .with_context(|| self.unwritable())?;
        }
        Ok(!removed.is_empty())
    }

    fn unwritable(&self) -> String {
        format!("cannot write {}", self.0.display())
    }
}
