//! Single URLs that a registry has named, in a redirect or as a package's file. Each opens itself alone.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use percent_encoding::percent_decode_str;
use url::{Position, Url};

/// Of URLs. Past it the older half is forgotten, and asking the registry again brings one back.
const MAX_LINK_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Link {
    /// As the registry spelled it, so that a guest's choice among spellings tells the server nothing.
    pub url: Url,
    pub registry: usize,
}

#[derive(Default)]
pub struct Links {
    hasher: RandomState,
    newer: HashMap<u64, Link>,
    older: HashMap<u64, Link>,
    newer_bytes: usize,
}

impl Links {
    pub fn add(&mut self, mut url: Url, registry: usize) {
        if self.newer_bytes > MAX_LINK_BYTES / 2 {
            (self.older, self.newer_bytes) = (std::mem::take(&mut self.newer), 0);
        }
        url.set_fragment(None);
        let bytes = url.as_str().len();
        if self.newer.insert(self.key(&url), Link { url, registry }).is_none() {
            self.newer_bytes += bytes;
        }
    }

    pub fn find(&self, url: &Url) -> Option<Link> {
        let find = |url: &Url| self.newer.get(&self.key(url)).or(self.older.get(&self.key(url))).cloned();
        find(url).or_else(|| {
            // pip looks for a wheel's metadata beside it.
            let mut file = url.clone();
            file.set_path(url.path().strip_suffix(".metadata")?);
            let mut link = find(&file)?;
            link.url.set_path(&format!("{}.metadata", link.url.path()));
            Some(link)
        })
    }

    fn key(&self, url: &Url) -> u64 {
        let rest = percent_decode_str(&url[Position::BeforePath..Position::AfterQuery]).collect::<Vec<_>>();
        self.hasher.hash_one((url.scheme(), super::endpoint::Endpoint::of(url), rest))
    }
}

/// Whether the guest may have chosen where a redirect leads, as it can on a page such as `/out?to=HOST`.
pub fn may_be_steered(request: &Url, target: &Url) -> bool {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().to_lowercase();
    let path = decode(&decode(request.path()));
    request.query().is_some() || target.host_str().is_none_or(|host| path.contains(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_opens_only_itself() {
        let mut links = Links::default();
        links.add("https://files.test/a%2Bb.whl?sig=1#sha256=0".parse().unwrap(), 0);
        let find = |url: &str| links.find(&url.parse().unwrap()).map(|link| link.url.to_string());
        assert_eq!(find("https://files.test/%61+b.whl?sig=1").unwrap(), "https://files.test/a%2Bb.whl?sig=1");
        assert_eq!(
            find("https://files.test/a+b.whl.metadata?sig=1").unwrap(),
            "https://files.test/a%2Bb.whl.metadata?sig=1"
        );
        for other in [
            "https://files.test/a+b.whl?sig=1&data",
            "https://files.test/",
            "http://files.test/a+b.whl?sig=1",
        ] {
            assert_eq!(find(other), None, "{other}");
        }
    }

    #[test]
    fn the_oldest_links_make_room() {
        let (mut links, long) = (Links::default(), "a".repeat(1 << 16));
        let url = |number: usize| format!("https://files.test/{number}/{long}").parse::<Url>().unwrap();
        (0..600).for_each(|number| links.add(url(number), 0));
        assert!(links.find(&url(0)).is_none() && links.find(&url(400)).is_some());
    }

    #[test]
    fn a_redirect_to_a_host_that_the_request_names_is_suspect() {
        let steered = |path: &str| {
            may_be_steered(
                &format!("https://pip.test{path}").parse().unwrap(),
                &"https://cdn.test/x".parse().unwrap(),
            )
        };
        assert_eq!(
            ["/files/a.whl", "/out?to=x", "/out/CDN%2etest/x", "//cdn.test/x"].map(steered),
            [false, true, true, true]
        );
    }
}
