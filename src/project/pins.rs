//! The files that pin a language's version.

use std::fmt;

use super::Part;
use super::folder::Folder;
use super::version::{Range, Version};
use crate::text::headline;

/// Node's long-term releases, which are 4, 6, 8 and so on.
const NODE_LTS: &str = "argon boron carbon dubnium erbium fermium gallium hydrogen iron jod krypton lithium";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Runtime {
    Rust,
    Go,
    Python,
    Node,
}

impl fmt::Display for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Pin {
    pub version: Version,
    /// The file or field that says so.
    pub source: &'static str,
    /// For Rust, the packages of further targets and components.
    pub extras: Vec<String>,
    pub is_nightly: bool,
}

impl Pin {
    pub fn new(version: Version, source: &'static str) -> Self {
        Self { version, source, ..Self::default() }
    }

    /// What a range asks for, unless the base system's version will do.
    pub fn for_range(runtime: Runtime, range: &str, source: &'static str) -> Option<Self> {
        let range = Range::parse(range);
        let suits_base = runtime.in_base().is_some_and(|version| range.admits(&version));
        range.choose(runtime.usual()).filter(|_| !suits_base).map(|version| Self::new(version, source))
    }
}

impl Runtime {
    /// The version that Debian 13 has.
    pub fn in_base(self) -> Option<Version> {
        match self {
            Self::Node => Some(Version::of(&[20, 19, 2])),
            Self::Python => Some(Version::of(&[3, 13, 5])),
            Self::Rust | Self::Go => None,
        }
    }

    /// The series to try for a range, the best supported first.
    fn usual(self) -> &'static [&'static [u32]] {
        match self {
            Self::Node => &[&[22], &[24], &[20], &[26], &[18], &[16], &[14]],
            Self::Python => &[&[3, 13], &[3, 12], &[3, 14], &[3, 11], &[3, 10], &[3, 15], &[3, 9], &[3, 8]],
            Self::Rust | Self::Go => &[],
        }
    }

    /// Its files, the strongest first, and its name in `.tool-versions`.
    fn files(self) -> (&'static [&'static str], &'static str) {
        match self {
            Self::Rust => (&["rust-toolchain", "rust-toolchain.toml"], "rust"),
            Self::Go => (&[], "golang"),
            Self::Python => (&[".python-version"], "python"),
            Self::Node => (&[".nvmrc", ".node-version"], "nodejs"),
        }
    }

    /// The version that a name stands for, and whether it is all that the name says.
    fn read(self, name: &str) -> Option<(Version, bool)> {
        let name = name.to_lowercase();
        let lts = |index: usize| Version::of(&[4 + 2 * index as u32]);
        let exact = match (self, name.as_str()) {
            (_, "latest" | "stable") | (Self::Node, "node" | "current") => Some(Version::NEWEST),
            (Self::Node, "lts" | "lts/*" | "lts-latest") => Some(lts(NODE_LTS.split(' ').count() - 1)),
            (Self::Node, _) if name.starts_with("lts") => {
                return Some((lts(NODE_LTS.split(' ').position(|it| name.get(4..) == Some(it))?), true));
            }
            (Self::Python, _) if name.starts_with(['>', '<', '=', '~']) => {
                Range::parse(&name).choose(self.usual())
            }
            (Self::Python, _) => Version::parse(
                name.trim_start_matches('c').trim_start_matches("python").trim_start_matches(['-', '@']),
            ),
            (Self::Rust, _) if name.starts_with("stable-") => Some(Version::NEWEST),
            (Self::Rust, _) if name.starts_with("nightly") || name.starts_with("beta") => {
                return Some((Version::NEWEST, false));
            }
            (Self::Rust, _) => Version::parse(name.split("-x86_64").next()?),
            _ => Version::parse(&name),
        };
        exact.map(|version| (version, true)).or_else(|| Some((Version::within(&name)?, false)))
    }
}

/// One version for all of an ecosystem's projects: the first one's that asks for any.
pub fn settle(
    runtime: Runtime,
    start: &Folder,
    parts: &[(&Folder, Part)],
    notices: &mut Vec<String>,
) -> Option<Pin> {
    if parts.is_empty() {
        return nearest(runtime, start, notices);
    }
    let mut chosen = None::<Pin>;
    for (folder, part) in parts {
        let from = if folder.contains(start) { start } else { folder };
        match (&chosen, nearest(runtime, from, notices).or(part.needs.clone())) {
            (None, pin) => chosen = pin,
            (Some(first), Some(pin)) if !first.version.starts_with(&pin.version) => notices.push(format!(
                "{}/ asks for {runtime} {}, and a run has one {runtime}; run yolo in that folder to get it",
                folder.path, pin.version
            )),
            _ => {}
        }
    }
    chosen
}

/// From the closest file at or above `from`, as the version managers do.
fn nearest(runtime: Runtime, from: &Folder, notices: &mut Vec<String>) -> Option<Pin> {
    let (folder, source, name) = from.ancestors().find_map(|folder| {
        let (source, name) = written(runtime, &folder)?;
        Some((folder, source, name))
    })?;
    if name == "system" {
        return None;
    }
    let (read, shown) = (runtime.read(&name), headline(&name, 40));
    let is_nightly = runtime == Runtime::Rust && name.starts_with("nightly");
    let instead = match &read {
        Some((_, true)) => None,
        _ if is_nightly => Some("the newest stable Rust is used, with unstable features allowed".into()),
        Some((version, _)) if *version == Version::NEWEST => {
            Some(format!("the newest stable {runtime} is used"))
        }
        Some((version, _)) => Some(format!("{runtime} {version} is used")),
        None => Some(format!("the default {runtime} is used")),
    };
    let notice =
        instead.map(|instead| format!("`{shown}` in {} cannot be had, so {instead}", folder.join(source)));
    notices.extend(notice.filter(|notice| !notices.contains(notice)));
    let extras =
        if runtime == Runtime::Rust { super::rust::extras(&folder.toml(source)) } else { Vec::new() };
    Some(Pin { version: read?.0, source, extras, is_nightly })
}

/// The file in this folder that names a version, and that name.
fn written(runtime: Runtime, folder: &Folder) -> Option<(&'static str, String)> {
    let lines = |file| folder.text(file).lines().filter_map(|line| line.split('#').next()).map(str::trim);
    let (files, tool) = runtime.files();
    let in_file = |&file: &&'static str| {
        if let Some(toolchain) = folder.toml(file).get("toolchain") {
            return Some((file, toolchain["channel"].as_str().unwrap_or("stable").to_owned()));
        }
        Some((file, lines(file).find(|line| !line.is_empty())?.to_owned()))
    };
    files.iter().find_map(in_file).or_else(|| {
        let mut words = lines(".tool-versions").map(str::split_whitespace);
        let name = words.find_map(|mut words| words.next().filter(|&it| it == tool).and(words.next()))?;
        Some((".tool-versions", name.to_owned()))
    })
}
