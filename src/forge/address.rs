//! A git remote's URL, taken apart. It may hold a login, so no error repeats it.

use anyhow::Result;
use secrecy::SecretString;
use url::Url;

use crate::error::Problem;

pub struct Address {
    /// The root of the web server: the remote's own, or a guess from an ssh remote's host.
    pub origin: Url,
    /// A sub-path if there is one, the owner or groups, and the name without `.git`.
    pub segments: Vec<String>,
    /// The whole URL with its login, if git reaches the remote over http(s).
    pub http_url: Option<SecretString>,
}

impl Address {
    pub fn parse(remote_url: &str) -> Result<Self> {
        let hint = "pull requests need a remote such as https://HOST/OWNER/NAME or git@HOST:OWNER/NAME";
        let unfit = || Problem::usage("the remote's URL does not name a repository on a forge", hint);
        Ok(Self::read(remote_url.trim()).ok_or_else(unfit)?)
    }

    fn read(text: &str) -> Option<Self> {
        let url = Url::parse(&if text.contains("://") { text.into() } else { from_scp_style(text)? }).ok()?;
        let (origin, http_url) = match url.scheme() {
            "http" | "https" => (url.origin().ascii_serialization(), Some(url.as_str().into())),
            "ssh" | "git+ssh" | "ssh+git" | "git" => (format!("https://{}", url.host_str()?), None),
            _ => return None,
        };
        let path = url.path().trim_end_matches('/');
        let segments = segments(path.strip_suffix(".git").unwrap_or(path)).filter(|all| all.len() >= 2)?;
        Some(Self { origin: Url::parse(&origin).ok()?, segments, http_url })
    }
}

/// `[user@]host:path`, which git recognises by a colon before any slash.
fn from_scp_style(text: &str) -> Option<String> {
    let colon = text.find("]:").map(|bracket| bracket + 1).or(text.find(':'))?;
    let (authority, path) = (&text[..colon], &text[colon + 1..]);
    (!authority.contains('/')).then(|| format!("ssh://{authority}/{}", path.trim_start_matches('/')))
}

/// The parts of a path, if each is safe to put in an API's URL and in a message.
pub fn segments(path: &str) -> Option<Vec<String>> {
    let is_plain = |part: &str| {
        part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+~".contains(&byte))
            && !matches!(part, "." | "..")
    };
    path.split('/').filter(|part| !part.is_empty()).map(|part| is_plain(part).then(|| part.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form_that_git_takes() {
        for (url, origin, path, is_http) in [
            ("https://a.test/o/r.git", "https://a.test/", "o/r", true),
            ("https://me:pw@A.test:8443/sub/o/r.git/", "https://a.test:8443/", "sub/o/r", true),
            ("http://[::1]:3000/o/r", "http://[::1]:3000/", "o/r", true),
            ("git@A.test:group/inner/r.js.git", "https://a.test/", "group/inner/r.js", false),
            ("a.test:/o/r", "https://a.test/", "o/r", false),
            ("git@[::1]:o/r", "https://[::1]/", "o/r", false),
            ("ssh://git@a.test:2222/o/r.git", "https://a.test/", "o/r", false),
        ] {
            let address = Address::parse(url).unwrap();
            assert_eq!((address.origin.as_str(), &*address.segments.join("/")), (origin, path));
            assert_eq!(address.http_url.is_some(), is_http);
        }
    }

    #[test]
    fn refuses_the_rest_without_repeating_it() {
        for url in [
            "",
            "/srv/o/r.git",
            "../a:b/c",
            "file:///o/r",
            "https://hush@a.test/r",
            "a.test:o/hush r",
            "ext::a/b",
        ] {
            let error = Address::parse(url).err().expect(url);
            assert!(!format!("{error:?}").contains("hush"));
        }
    }
}
