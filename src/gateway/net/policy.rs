//! What a guest may ask of which host. Deciding resolves no name and sends nothing.

use hyper::Method;
use percent_encoding::percent_decode;
use url::{Host, Url};

use super::address::Reach;
use super::endpoint::{Endpoint, Pattern};
use super::posts::Post;

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Mode {
    /// Nothing but the model
    #[value(alias = "none")]
    Off,
    /// Downloads from your package registries, and what you allow
    #[default]
    Allowlist,
    /// Anything, to any public address
    Open,
}

/// A registry's origin and path prefix.
#[derive(Debug, Clone)]
pub struct Area {
    pub url: Url,
    /// The one POST that its client needs.
    pub post: Option<Post>,
    /// Whether the user's settings name it, as opposed to a default or the registry itself.
    pub is_named: bool,
    /// Which of the run's registries it belongs to.
    pub registry: usize,
}

#[derive(Debug, Default)]
pub struct Policy {
    pub mode: Mode,
    pub reads: Vec<Pattern>,
    pub writes: Vec<Pattern>,
    pub areas: Vec<Area>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Grant {
    /// A GET or HEAD without a body.
    Download,
    /// A POST whose body must be of this kind.
    Post(Post),
    Anything,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Denial {
    Read,
    Write,
}

impl Policy {
    pub fn decide(&self, method: &Method, url: &Url, has_body: bool) -> Result<Grant, Denial> {
        let wanted = match *method {
            Method::GET | Method::HEAD if !has_body && url.query() != Some("service=git-receive-pack") => {
                Grant::Download
            }
            Method::POST => Post::at(url).map_or(Grant::Anything, Grant::Post),
            _ => Grant::Anything,
        };
        let denial = if wanted == Grant::Anything { Denial::Write } else { Denial::Read };
        let endpoint = Endpoint::of(url).filter(|_| self.mode != Mode::Off).ok_or(denial)?;
        if self.mode == Mode::Open || self.writes.iter().any(|pattern| pattern.matches(&endpoint)) {
            return Ok(Grant::Anything);
        }
        let is_read = self.reads.iter().any(|pattern| pattern.matches(&endpoint));
        let is_granted = match wanted {
            Grant::Download => is_read || self.area(url).is_some(),
            Grant::Post(post) => is_read || self.areas_of(url).any(|area| area.post == Some(post)),
            Grant::Anything => false,
        };
        if is_granted { Ok(wanted) } else { Err(denial) }
    }

    /// The narrowest that holds the URL.
    pub fn area(&self, url: &Url) -> Option<&Area> {
        self.areas_of(url).max_by_key(|area| area.url.path().len())
    }

    fn areas_of(&self, url: &Url) -> impl Iterator<Item = &Area> {
        let (endpoint, is_plain) = (Endpoint::of(url), !climbs(url.path()));
        self.areas.iter().filter(move |area| {
            let prefix = area.url.path();
            let is_below = url.path().starts_with(prefix) || prefix.strip_suffix('/') == Some(url.path());
            is_plain && is_below && url.scheme() == area.url.scheme() && Endpoint::of(&area.url) == endpoint
        })
    }

    /// All that the user's own words name exactly.
    pub fn named(&self) -> impl Iterator<Item = Endpoint> {
        let registries =
            self.areas.iter().filter(|area| area.is_named).filter_map(|area| Endpoint::of(&area.url));
        self.reads.iter().chain(&self.writes).flat_map(Pattern::endpoints).chain(registries)
    }

    pub fn reach(&self, endpoint: &Endpoint) -> Reach {
        match endpoint.host {
            _ if !self.named().any(|named| named == *endpoint) => Reach::Public,
            Host::Domain(_) => Reach::Private,
            _ => Reach::Any,
        }
    }

    /// Whether some request to it could be granted.
    pub fn knows(&self, endpoint: &Endpoint) -> bool {
        self.reads.iter().chain(&self.writes).any(|pattern| pattern.matches(endpoint))
            || self.areas.iter().any(|area| Endpoint::of(&area.url).as_ref() == Some(endpoint))
    }
}

/// Whether a server could read the path as leaving its folder. Some decode twice, take a backslash for
/// a slash, or drop what follows a semicolon.
fn climbs(path: &str) -> bool {
    let decode = |bytes: &[u8]| percent_decode(bytes).collect::<Vec<_>>();
    let path = decode(&decode(path.as_bytes()));
    path.split(|byte| b"/\\".contains(byte)).any(|name| {
        name.strip_prefix(b"..")
            .is_some_and(|rest| rest.first().is_none_or(|next| !next.is_ascii_alphanumeric()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(mode: Mode) -> Policy {
        let area =
            |url: &str, post, is_named| Area { url: url.parse().unwrap(), post, is_named, registry: 0 };
        Policy {
            mode,
            reads: ["read.test", "*.wild.test", "169.254.0.7"].map(|text| text.parse().unwrap()).into(),
            writes: vec!["write.test".parse().unwrap()],
            areas: vec![
                area("https://npm.test/team/", Some(Post::Audit), true),
                area("https://pip.test/", None, false),
            ],
        }
    }

    #[test]
    fn each_rule_grants_what_it_says() {
        use {Denial::*, Grant::*};
        let (audit, fetch) = (Post(super::Post::Audit), Post(super::Post::GitFetch));
        for (request, expected) in [
            ("GET https://npm.test/team/@scope%2fname", Ok(Download)),
            ("HEAD https://npm.test/team", Ok(Download)),
            ("GET https://npm.test/teammate/x", Err(Read)),
            ("GET http://npm.test:443/team/x", Err(Read)),
            ("GET https://npm.test:8443/team/x", Err(Read)),
            ("PUT https://npm.test/team/name", Err(Write)),
            ("POST https://npm.test/team/-/npm/v1/security/advisories/bulk", Ok(audit)),
            ("POST https://npm.test/team/git-upload-pack", Err(Read)),
            ("POST https://pip.test/legacy/", Err(Write)),
            ("POST https://read.test/a.git/git-upload-pack", Ok(fetch)),
            ("POST https://read.test/upload?/git-upload-pack", Err(Write)),
            ("POST https://read.test/git-upload-pack?upload", Err(Write)),
            ("GET https://read.test/a.git/info/refs?service=git-receive-pack", Err(Write)),
            ("DELETE https://write.test/x", Ok(Anything)),
            ("GET https://read.test@other.test/", Err(Read)),
        ] {
            let (method, url) = request.split_once(' ').unwrap();
            let decide = |mode| policy(mode).decide(&method.parse().unwrap(), &url.parse().unwrap(), false);
            assert_eq!(decide(Mode::Allowlist), expected, "{request}");
            assert!(decide(Mode::Off).is_err() && decide(Mode::Open) == Ok(Anything), "{request}");
        }
        let url = "https://read.test/".parse().unwrap();
        assert_eq!(policy(Mode::Allowlist).decide(&Method::GET, &url, true), Err(Write));
    }

    #[test]
    fn only_an_exact_name_reaches_past_public_addresses() {
        for mode in [Mode::Allowlist, Mode::Open] {
            for (host, port, reach) in [
                ("read.test", 443, Reach::Private),
                ("npm.test", 443, Reach::Private),
                ("169.254.0.7", 80, Reach::Any),
                ("read.test", 22, Reach::Public),
                ("a.wild.test", 443, Reach::Public),
                ("pip.test", 443, Reach::Public),
                ("169.254.169.254", 80, Reach::Public),
                ("localhost", 80, Reach::Public),
            ] {
                assert_eq!(policy(mode).reach(&Endpoint::new(host, port).unwrap()), reach, "{host}");
            }
        }
    }

    #[test]
    fn no_spelling_leaves_a_registrys_prefix() {
        let pieces = [
            "/", "team", "admin", "..", ".", "%2e", "%2E", "%2f", "%5c", "\\", "%252e", "%252f", ";a", "?",
            "#",
        ];
        let (policy, mut rng, mut granted) = (policy(Mode::Allowlist), fastrand::Rng::with_seed(15), 0);
        let parameters = regex::Regex::new(";[^/]*").unwrap();
        for _ in 0..50_000 {
            let path = (0..rng.usize(..8)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>();
            let url = format!("https://npm.test/team/{path}").parse::<Url>().unwrap();
            if policy.decide(&Method::GET, &url, false).is_ok() {
                // As the most lenient server would read it.
                let spellings = [("%25", "%"), ("%2e", "."), ("%2f", "/"), ("%5c", "/")];
                let read = spellings
                    .iter()
                    .fold(url.path().to_lowercase(), |path, (from, to)| path.replace(from, to));
                let served = url.join(&parameters.replace_all(&read, "")).unwrap();
                assert!(served.path() == "/team" || served.path().starts_with("/team/"), "{url}");
                granted += 1;
            }
        }
        assert!(granted > 10_000);
    }
}
