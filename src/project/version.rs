//! Versions and ranges of them. Only digits and dots get from a project's files into a script.

use std::cmp::Ordering;
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

/// The leading numbers of a version. It stands for the newest release that starts with them, so
/// `22` is the newest 22.x.y, and no numbers at all are the newest of all.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(Vec<u32>);

impl Version {
    pub const NEWEST: Self = Self(Vec::new());

    pub fn of(numbers: &[u32]) -> Self {
        Self(numbers.into())
    }

    /// Takes `1`, `v1.2`, `1.2.x` and `1.2.3`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_start_matches('v').trim_end_matches(".x").trim_end_matches(".*");
        let number = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
        let numbers = text.split('.').map(number).collect::<Option<Vec<_>>>()?;
        (numbers.len() <= 3).then_some(Self(numbers))
    }

    /// The first version anywhere in the text, without a suffix such as `rc1`.
    pub fn within(text: &str) -> Option<Self> {
        static NUMBERS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"[0-9]+(\.[0-9]+){0,2}").expect("it is valid"));
        Self::parse(NUMBERS.find(text)?.as_str())
    }

    pub fn major(&self) -> Option<u32> {
        self.0.first().copied()
    }

    pub fn starts_with(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }

    pub fn shortened(&self, length: usize) -> Self {
        Self(self.0.iter().copied().take(length).collect())
    }

    /// How the release that this stands for compares with all that start with `bound`.
    fn against(&self, bound: &Self) -> Ordering {
        let padded = self.0.iter().copied().chain(std::iter::repeat(u32::MAX));
        padded.take(bound.0.len()).cmp(bound.0.iter().copied())
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&Vec::from_iter(self.0.iter().map(u32::to_string)).join("."))
    }
}

/// A range as npm, Poetry or PEP 440 writes it: alternatives, each of bounds that must all hold.
pub struct Range(Vec<Vec<(String, Version)>>);

impl Range {
    pub fn parse(text: &str) -> Self {
        static BOUND: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"([<>=!~^]*)\s*v?([0-9][0-9A-Za-z.*+-]*)").expect("it is valid"));
        let bounds = |text: &str| {
            let text = text.split_once(" - ").map_or(text.into(), |(low, high)| format!(">={low} <={high}"));
            let bound = |found: regex::Captures| Some((found[1].to_owned(), Version::within(&found[2])?));
            BOUND.captures_iter(&text).filter_map(bound).collect()
        };
        Self(text.split('|').filter(|alternative| !alternative.is_empty()).map(bounds).collect())
    }

    pub fn admits(&self, version: &Version) -> bool {
        let holds = |(operator, bound): &(String, Version)| {
            let order = version.against(bound);
            let near = |length: usize| order.is_ge() && version.against(&bound.shortened(length)).is_eq();
            match operator.as_str() {
                ">=" => order.is_ge(),
                ">" => order.is_gt(),
                "<=" => order.is_le(),
                "<" => order.is_lt(),
                "!=" => order.is_ne(),
                "^" => near(if bound.major() == Some(0) { 2 } else { 1 }),
                "~" => near(2),
                "~=" => near(bound.0.len() - 1),
                _ => order.is_eq(),
            }
        };
        self.0.is_empty() || self.0.iter().any(|bounds| bounds.iter().all(holds))
    }

    /// The first of `preferred` that it admits, or else the widest series that it admits among those it names.
    pub fn choose(&self, preferred: &[&[u32]]) -> Option<Version> {
        let named = |length| self.0.iter().flatten().map(move |(_, bound)| bound.shortened(length));
        let preferred = preferred.iter().map(|numbers| Version::of(numbers));
        preferred.chain((1..=3).flat_map(named)).find(|version| self.admits(version))
    }
}
