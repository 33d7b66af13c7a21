//! Where a registry's index pages say that its files are. Only the fields that the registry itself
//! writes count, since a package's author can put any URL in the others.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use url::Url;

use crate::registry::{Ecosystem, Registry};

/// As sent, and unpacked.
pub const MAX_PAGE_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Page {
    PipHtml,
    PipJson,
    Npm,
    /// Its one URL is the start of every crate's.
    CargoConfig,
}

impl Page {
    /// Whether the registry may answer this URL with such a page. A default's file hosts are known already.
    pub fn is_likely(registry: &Registry, url: &Url) -> bool {
        match registry.ecosystem {
            Ecosystem::Pip | Ecosystem::Npm => !registry.is_default,
            Ecosystem::Cargo => url.path().strip_prefix(registry.url.path()) == Some("config.json"),
            _ => false,
        }
    }

    pub fn of(ecosystem: Ecosystem, content_type: &str) -> Option<Self> {
        match ecosystem {
            Ecosystem::Pip if content_type.contains("html") => Some(Self::PipHtml),
            Ecosystem::Pip if content_type.contains("json") => Some(Self::PipJson),
            Ecosystem::Npm if content_type.contains("json") => Some(Self::Npm),
            Ecosystem::Cargo => Some(Self::CargoConfig),
            _ => None,
        }
    }

    /// A page that cannot be read names nothing.
    pub fn links(self, page: impl Read, base: &Url) -> Vec<Url> {
        let links = self.read(BufReader::new(page.take(MAX_PAGE_BYTES))).unwrap_or_default();
        let links = links.iter().filter_map(|link| base.join(link).ok());
        links.filter(|url| matches!(url.scheme(), "http" | "https")).collect()
    }

    fn read(self, mut page: impl Read) -> Option<Vec<String>> {
        #[derive(Deserialize)]
        struct Project {
            files: Vec<File>,
        }
        #[derive(Deserialize)]
        struct File {
            url: String,
        }
        #[derive(Deserialize)]
        struct Package {
            #[serde(default)]
            versions: BTreeMap<String, Package>,
            dist: Option<Distribution>,
        }
        #[derive(Deserialize)]
        struct Distribution {
            tarball: Option<String>,
        }
        #[derive(Deserialize)]
        struct Config {
            dl: String,
        }
        static ANCHOR: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?i)<a\s(?:[^>]*?\s)?href\s*=\s*["']?([^"'\s>]+)"#).expect("it is valid")
        });

        Some(match self {
            Self::PipHtml => {
                let mut html = String::new();
                page.read_to_string(&mut html).ok()?;
                ANCHOR.captures_iter(&html).map(|anchor| anchor[1].replace("&amp;", "&")).collect()
            }
            Self::PipJson => serde_json::from_reader::<_, Project>(page)
                .ok()?
                .files
                .into_iter()
                .map(|file| file.url)
                .collect(),
            Self::Npm => {
                let Package { versions, dist } = serde_json::from_reader(page).ok()?;
                versions
                    .into_values()
                    .map(|version| version.dist)
                    .chain([dist])
                    .filter_map(|dist| dist?.tarball)
                    .collect()
            }
            Self::CargoConfig => {
                let Config { dl } = serde_json::from_reader(page).ok()?;
                let prefix = dl
                    .split_once('{')
                    .map_or(Some(dl.trim_end_matches('/')), |(start, _)| Some(start.rsplit_once('/')?.0))?;
                vec![format!("{prefix}/")]
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_page_names_its_files_and_nothing_else() {
        let npm = r#"{"readme": "https://no.test/", "versions": {"1.0.0":
            {"tarball": "https://no.test/", "x": {"dist": {"tarball": "https://no.test/"}}, "dist": {"tarball": "https://files.test/a"}}}}"#;
        for (page, text, expected) in [
            (
                Page::PipHtml,
                r#"<A data-href="no" HREF='../../f/a?b&amp;c'>a</a> https://no.test/"#,
                "https://index.test/f/a?b&c",
            ),
            (
                Page::PipJson,
                r#"{"url": "https://no.test/", "files": [{"url": "//files.test/a"}, {"url": "file:///a"}]}"#,
                "https://files.test/a",
            ),
            (Page::Npm, npm, "https://files.test/a"),
            (
                Page::CargoConfig,
                r#"{"dl": "https://files.test/crates", "api": "https://no.test"}"#,
                "https://files.test/crates/",
            ),
            (
                Page::CargoConfig,
                r#"{"dl": "https://files.test/c/x-{crate}/{version}"}"#,
                "https://files.test/c/",
            ),
        ] {
            let links = page.links(text.as_bytes(), &"https://index.test/simple/a/".parse().unwrap());
            assert_eq!(links.iter().map(Url::as_str).collect::<Vec<_>>(), [expected]);
        }
    }
}
