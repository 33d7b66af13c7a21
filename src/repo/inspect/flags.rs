//! The kinds of risk, and a bounded list of findings.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;

pub const MAX_PER_KIND: usize = 50;
const MAX_DETAIL: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlagKind {
    Ci,
    Secret,
    Hook,
    EditorSettings,
    ShellSettings,
    AgentSettings,
    BuildConfig,
    InstallScript,
    DependencySource,
    Submodule,
    Lfs,
    Symlink,
    BareRepository,
    InvisibleCharacter,
    LargeBinary,
    NotInspected,
}

impl fmt::Display for FlagKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Ci => "CI workflow",
            Self::Secret => "likely secret",
            Self::Hook => "git hook",
            Self::EditorSettings => "editor settings",
            Self::ShellSettings => "shell settings",
            Self::AgentSettings => "agent settings",
            Self::BuildConfig => "build configuration",
            Self::InstallScript => "install script",
            Self::DependencySource => "new dependency source",
            Self::Submodule => "submodule",
            Self::Lfs => "LFS settings",
            Self::Symlink => "symlink out of the tree",
            Self::BareRepository => "embedded repository",
            Self::InvisibleCharacter => "invisible character",
            Self::LargeBinary => "large file",
            Self::NotInspected => "not inspected",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Flag {
    pub kind: FlagKind,
    /// Safe to show.
    pub path: String,
    /// One short line, which never holds a secret.
    pub detail: String,
}

/// Keeps the first finding for each kind and path.
#[derive(Default)]
pub struct Flags {
    kinds: BTreeMap<FlagKind, Findings>,
}

#[derive(Default)]
struct Findings {
    by_path: BTreeMap<String, Flag>,
    overflowed: bool,
}

impl Flags {
    /// `earlier` is the commit that has the risk, if the last tree does not.
    pub fn raise(&mut self, kind: FlagKind, path: &[u8], detail: &str, earlier: Option<git2::Oid>) {
        let (findings, path) = (self.kinds.entry(kind).or_default(), text::name(path));
        let key = path.to_lowercase();
        if findings.by_path.contains_key(&key) {
            return;
        }
        if findings.by_path.len() == MAX_PER_KIND {
            findings.overflowed = true;
            return;
        }
        let mut detail = text::headline(&text::name(detail.as_bytes()), MAX_DETAIL);
        if let Some(commit) = earlier {
            detail += &format!(" (only in an earlier commit, {:.7})", commit.to_string());
        }
        findings.by_path.insert(key, Flag { kind, path, detail });
    }

    pub fn into_list(self) -> Vec<Flag> {
        let mut list = Vec::new();
        for findings in self.kinds.into_values() {
            list.extend(findings.by_path.into_values());
            if let Some(last) = list.last_mut().filter(|_| findings.overflowed) {
                last.detail += "; more paths of this kind are not listed";
            }
        }
        list
    }
}
