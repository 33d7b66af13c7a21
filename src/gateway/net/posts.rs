//! The POSTs that only read. Each body must have its protocol's form, so that no upload passes for one.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::LazyLock;

use regex::bytes::Regex;
use url::Url;

/// As sent, and unpacked. A clone asks for each branch and tag with 50 bytes.
pub const MAX_POST_BYTES: usize = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Post {
    /// npm's question about known flaws: packages and their versions.
    Audit,
    GitFetch,
}

impl Post {
    pub fn at(url: &Url) -> Option<Self> {
        let ends =
            [("/-/npm/v1/security/advisories/bulk", Self::Audit), ("/git-upload-pack", Self::GitFetch)];
        ends.into_iter()
            .find(|(end, _)| url.query().is_none() && url.path().ends_with(end))
            .map(|(_, post)| post)
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Audit => "application/json",
            Self::GitFetch => "application/x-git-upload-pack-request",
        }
    }

    /// The body to send on, if it is of this kind.
    pub fn admit(self, sent: &[u8], is_gzip: bool) -> Option<Vec<u8>> {
        let source: Box<dyn Read> =
            if is_gzip { Box::new(flate2::read::GzDecoder::new(sent)) } else { Box::new(sent) };
        let mut body = Vec::new();
        source
            .take(MAX_POST_BYTES as u64 + 1)
            .read_to_end(&mut body)
            .ok()
            .filter(|&size| size <= MAX_POST_BYTES)?;
        match self {
            Self::Audit => audit(&body),
            Self::GitFetch => is_fetch(&body).then_some(body),
        }
    }
}

/// What npm tries where a mirror lacks the bulk audit. It sends the whole lockfile.
pub fn is_old_audit(path: &str) -> bool {
    path.ends_with("/-/npm/v1/security/audits/quick")
}

fn audit(body: &[u8]) -> Option<Vec<u8>> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"(@[\w.~-]{1,100}/)?[\w.~-]{1,214}"));
    static VERSION: LazyLock<Regex> = LazyLock::new(|| pattern(r"\d+\.\d+\.\d+[\w.+-]{0,100}"));
    let packages = serde_json::from_slice::<BTreeMap<&str, Vec<&str>>>(body).ok()?;
    let is_package = |(name, versions): (&&str, &Vec<&str>)| {
        NAME.is_match(name.as_bytes()) && versions.iter().all(|version| VERSION.is_match(version.as_bytes()))
    };
    packages.iter().all(is_package).then(|| serde_json::to_vec(&packages).ok())?
}

/// Whether it is a series of the lines that git's protocols 0 to 2 use to ask for refs and objects.
fn is_fetch(mut body: &[u8]) -> bool {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        let lines = [
            r"(want|have|shallow) [0-9a-f]{40,64}( +[[:graph:]]{1,100}){0,20} ?",
            r"command=(ls-refs|fetch|bundle-uri)",
            r"(agent|object-format|session-id)=[[:print:]]{1,100}",
            r"(ref-prefix|want-ref|deepen|deepen-since|deepen-not|filter|packfile-uris) \S{0,255}",
            r"peel|symrefs|unborn|thin-pack|no-progress|include-tag|ofs-delta|deepen-relative|sideband-all|wait-for-done|done",
        ];
        pattern(&format!(r"({})\n?", lines.join("|")))
    });
    while let Some((length, _)) = body.split_first_chunk::<4>() {
        let Some(length) = str::from_utf8(length).ok().and_then(|hex| usize::from_str_radix(hex, 16).ok())
        else {
            return false;
        };
        // The lengths 0 and 1 mark the end of a section.
        if length > 1 && !body.get(4..length).is_some_and(|line| LINE.is_match(line)) {
            return false;
        }
        body = &body[length.max(4)..];
    }
    body.is_empty()
}

fn pattern(whole: &str) -> Regex {
    Regex::new(&format!("(?-u)^(?:{whole})$")).expect("the pattern is valid")
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(bytes).unwrap();
        packer.finish().unwrap()
    }

    #[test]
    fn an_audit_holds_only_names_and_versions() {
        let admit = |body: &str| {
            Post::Audit.admit(&gzip(body.as_bytes()), true).map(|body| String::from_utf8(body).unwrap())
        };
        let repeated = r#"{"@a/b": ["fn main() {}"], "@a/b": ["1.2.3-rc.1"]}"#;
        assert_eq!(admit(repeated).unwrap(), r#"{"@a/b":["1.2.3-rc.1"]}"#);
        for body in [r#"{"a": ["fn main"]}"#, r#"{"fn main": []}"#, r#"{"a": {"b": []}}"#, "source"] {
            assert_eq!(admit(body), None, "{body}");
        }
        assert_eq!(admit(&format!("{{}}{}", " ".repeat(MAX_POST_BYTES))), None);
    }

    #[test]
    fn a_fetch_with_anything_else_in_it_is_refused() {
        let id = "a".repeat(40);
        let lines =
            ["command=fetch", &format!("want {id} side-band-64k agent=git/2.47\n"), "deepen 1", "done\n"];
        let line = |text: &str| format!("{:04x}{text}", text.len() + 4);
        let strangers = [
            line("fn main() {}"),
            line("done\nmore"),
            "PACK".into(),
            "0003".into(),
            "ffff".into(),
            "x".into(),
        ];
        let mut rng = fastrand::Rng::with_seed(16);
        for _ in 0..1000 {
            let mut parts = (0..rng.usize(..6)).map(|_| line(lines[rng.usize(..4)])).collect::<Vec<_>>();
            parts.extend(["0001".into(), "0000".into()]);
            rng.shuffle(&mut parts);
            assert!(Post::GitFetch.admit(parts.concat().as_bytes(), false).is_some(), "{parts:?}");
            parts.insert(rng.usize(..=parts.len()), strangers[rng.usize(..strangers.len())].clone());
            assert!(Post::GitFetch.admit(parts.concat().as_bytes(), false).is_none(), "{parts:?}");
        }
    }
}
