//! How the tables of rules are compiled.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use globset::{GlobBuilder, GlobSet};
use regex::{Regex, RegexBuilder};

/// A regular expression that is compiled on first use, since most results need few of them.
pub struct Pattern {
    source: &'static str,
    compiled: OnceLock<Regex>,
}

impl Pattern {
    pub const fn new(source: &'static str) -> Self {
        Self { source, compiled: OnceLock::new() }
    }
}

impl std::ops::Deref for Pattern {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            // The Unicode classes are slow to compile, and their word boundary is slow to match.
            let source = self.source.replace(r"\b", r"(?-u:\b)").replace(r"\w", "[0-9A-Za-z_]");
            RegexBuilder::new(&source).multi_line(true).crlf(true).build().expect("a rule is malformed")
        })
    }
}

/// Globs separated by white space. Each matches at any depth and in any case, so write it in lower case.
pub struct Paths {
    source: &'static str,
    compiled: OnceLock<GlobSet>,
}

impl Paths {
    pub const fn new(source: &'static str) -> Self {
        Self { source, compiled: OnceLock::new() }
    }

    pub fn has(&self, path: &[u8]) -> bool {
        let compile = || {
            let globs = self.source.split_whitespace().map(|glob| format!("**/{glob}"));
            glob_set(globs).expect("a rule is malformed")
        };
        self.compiled.get_or_init(compile).is_match(OsStr::from_bytes(fold(path).as_bytes()))
    }
}

pub fn glob_set(globs: impl IntoIterator<Item = String>) -> Result<GlobSet, globset::Error> {
    let mut set = GlobSet::builder();
    for glob in globs {
        set.add(GlobBuilder::new(&glob).literal_separator(true).build()?);
    }
    set.build()
}

/// A path as a file system that ignores case sees it. Upper case first, which turns `ſ` into `s`.
pub fn fold(path: &[u8]) -> String {
    String::from_utf8_lossy(path).to_uppercase().to_lowercase().replace('\n', " ")
}

/// The folder, and the name in it.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b'/', path).map_or((&[], path), |slash| (&path[..slash], &path[slash + 1..]))
}

/// `path` as seen from `folder`, without dots. None if it is not in the tree.
pub fn join(folder: &str, path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            _ => parts.push(part),
        }
    }
    (!path.starts_with('/')).then(|| parts.join("/"))
}
