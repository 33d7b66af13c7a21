//! Which of a guest's requests go to the provider, and which headers cross in each direction.

use hyper::{HeaderMap, Method, Uri};
use url::Url;

use super::Credential;

const REQUEST_HEADERS: [&str; 5] =
    ["accept", "content-encoding", "content-length", "content-type", "user-agent"];
/// The starts of names. Cookies, redirects and account ids stay behind.
const REPLY_HEADERS: [&str; 9] = [
    "anthropic-ratelimit-",
    "content-type",
    "openai-model",
    "request-id",
    "retry-after",
    "x-codex-",
    "x-ratelimit-",
    "x-request-id",
    "x-should-retry",
];

/// The URL is made of the user's settings and yolo's own lists. No byte of it is the guest's.
pub fn destination(credential: &Credential, method: &Method, uri: &Uri) -> Option<Url> {
    let provider = credential.provider;
    let path = provider.inference_paths.iter().find(|&&path| method == Method::POST && path == uri.path())?;
    let mut url = credential.base_url.clone();
    url.set_path(&format!("{}{path}", credential.base_url.path().trim_end_matches('/')));
    if let Some(query) = uri.query() {
        let query = provider.queries.iter().find(|&&known| known == query)?;
        url.set_query(Some(
            &credential.base_url.query().map_or(query.to_string(), |own| format!("{own}&{query}")),
        ));
    }
    Some(url)
}

pub fn request_headers(credential: &Credential, from_guest: &HeaderMap) -> HeaderMap {
    let of_provider = |name: &str| credential.provider.headers.iter().any(|start| name.starts_with(start));
    let mut headers = keep(from_guest, |name| REQUEST_HEADERS.contains(&name) || of_provider(name));
    headers.extend([credential.header()]);
    headers
}

pub fn reply_headers(from_provider: &HeaderMap) -> HeaderMap {
    keep(from_provider, |name| REPLY_HEADERS.iter().any(|start| name.starts_with(start)))
}

fn keep(headers: &HeaderMap, wanted: impl Fn(&str) -> bool) -> HeaderMap {
    headers
        .iter()
        .filter(|(name, _)| wanted(name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::ANTHROPIC;
    use crate::host::Host;

    fn credential(base_url: &str) -> Credential {
        let variables = [("ANTHROPIC_API_KEY", "real-key\r\n"), ("ANTHROPIC_BASE_URL", base_url)];
        let host = Host::new(
            variables.map(|(name, value)| (name.into(), value.into())).into(),
            "/".into(),
            "/".into(),
        );
        ANTHROPIC.credential(&host).unwrap().unwrap()
    }

    #[test]
    fn the_base_url_keeps_its_path_and_query() {
        let uri = "/v1/messages?beta=true".parse().unwrap();
        let url = destination(&credential("https://proxy.test/team/?v=1"), &Method::POST, &uri).unwrap();
        assert_eq!(url.as_str(), "https://proxy.test/team/v1/messages?v=1&beta=true");
    }

    #[test]
    fn no_request_reaches_another_url() {
        let credential = credential("https://api.test");
        let pieces = [
            "/v1/messages",
            "/count_tokens",
            "/..",
            "/",
            "%2e",
            "/v1/files",
            "?",
            "beta=true",
            "&x",
            "#",
            "http://b.test",
        ];
        let mut rng = fastrand::Rng::with_seed(6);
        let mut reached = std::collections::BTreeSet::new();
        for _ in 0..50_000 {
            let uri = (0..rng.usize(1..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>();
            let Ok(uri) = uri.parse() else { continue };
            assert_eq!(destination(&credential, &Method::GET, &uri), None);
            reached.extend(destination(&credential, &Method::POST, &uri).map(String::from));
        }
        let paths = ["", "/count_tokens", "/count_tokens?beta=true", "?beta=true"];
        assert_eq!(reached, paths.map(|path| format!("https://api.test/v1/messages{path}")).into());
    }

    #[test]
    fn the_guests_own_credentials_and_routing_headers_are_dropped() {
        let sent =
            ["x-api-key", "authorization", "cookie", "host", "x-http-method-override", "anthropic-beta"];
        let sent = sent.into_iter().map(|name| (name.parse().unwrap(), "guest".parse().unwrap())).collect();
        let headers = request_headers(&credential("https://api.test"), &sent);
        let headers =
            headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect::<Vec<_>>();
        assert_eq!(headers, [("anthropic-beta", "guest"), ("x-api-key", "real-key")]);
    }
}
