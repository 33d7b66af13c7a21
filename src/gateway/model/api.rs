//! The providers' APIs: which requests are inference, and which headers cross in each direction.

use hyper::{HeaderMap, Method, Uri};
use url::Url;

use crate::gateway::http::keep;

const REQUEST_HEADERS: [&str; 3] = ["accept", "content-type", "user-agent"];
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
const MAX_MODEL_NAME_BYTES: usize = 100;

#[derive(Debug, PartialEq)]
pub struct Api {
    /// Also the name of the provider that made it.
    pub name: &'static str,
    /// Where the user may keep a key, in order of preference, and the header that carries it.
    pub keys: &'static [(&'static str, &'static str)],
    pub url_variable: &'static str,
    pub(super) default_url: &'static str,
    /// The only paths that get the key. Others on the same host can mint keys and store files.
    /// A star stands for a model's name. The first is free of charge when its request is empty.
    pub(super) paths: &'static [&'static str],
    queries: &'static [&'static str],
    /// The starts of the names of the headers that the provider's own client sends.
    headers: &'static [&'static str],
    /// Whether its count of input tokens includes the cached ones.
    pub(super) input_includes_cached: bool,
}

pub static APIS: [&Api; 3] = [&ANTHROPIC, &OPENAI, &GOOGLE];

pub static ANTHROPIC: Api = Api {
    name: "anthropic",
    keys: &[("ANTHROPIC_API_KEY", "x-api-key"), ("ANTHROPIC_AUTH_TOKEN", "authorization")],
    url_variable: "ANTHROPIC_BASE_URL",
    default_url: "https://api.anthropic.com",
    paths: &["/v1/messages", "/v1/messages/count_tokens"],
    queries: &["beta=true"],
    headers: &["anthropic-beta", "anthropic-version", "x-app", "x-claude-code-", "x-stainless-"],
    input_includes_cached: false,
};

pub static OPENAI: Api = Api {
    name: "openai",
    keys: &[("OPENAI_API_KEY", "authorization"), ("CODEX_API_KEY", "authorization")],
    url_variable: "OPENAI_BASE_URL",
    default_url: "https://api.openai.com/v1",
    paths: &["/responses", "/chat/completions"],
    queries: &[],
    headers: &[
        "openai-beta",
        "originator",
        "session-id",
        "thread-id",
        "x-client-request-id",
        "x-codex-",
        "x-openai-",
    ],
    input_includes_cached: true,
};

pub static GOOGLE: Api = Api {
    name: "google",
    keys: &[("GEMINI_API_KEY", "x-goog-api-key"), ("GOOGLE_GENERATIVE_AI_API_KEY", "x-goog-api-key")],
    url_variable: "GOOGLE_GEMINI_BASE_URL",
    default_url: "https://generativelanguage.googleapis.com",
    paths: &[
        "/v1beta/models/*:countTokens",
        "/v1beta/models/*:generateContent",
        "/v1beta/models/*:streamGenerateContent",
    ],
    queries: &["alt=sse"],
    headers: &["x-goog-api-client"],
    input_includes_cached: true,
};

/// A request that may go to the provider.
#[derive(Debug, PartialEq)]
pub struct Call {
    pub url: Url,
    /// The model, where the path names it.
    pub model: Option<String>,
    pub only_counts: bool,
}

impl Api {
    pub fn named(name: &str) -> Option<&'static Self> {
        APIS.into_iter().find(|api| api.name == name)
    }

    pub fn key_variable(&self) -> &'static str {
        self.keys[0].0
    }

    /// The URL is made of the user's settings and yolo's own lists. Only a model's name is the guest's.
    pub(super) fn call(&self, base_url: &Url, method: &Method, uri: &Uri) -> Option<Call> {
        let path = Some(uri.path()).filter(|_| method == Method::POST)?;
        let model = self.paths.iter().find_map(|known| match known.split_once('*') {
            None => (*known == path).then_some(None),
            Some((before, after)) => {
                path.strip_prefix(before)?.strip_suffix(after).filter(|name| is_model_name(name)).map(Some)
            }
        })?;
        let mut url = base_url.clone();
        url.set_path(&format!("{}{path}", base_url.path().trim_end_matches('/')));
        if let Some(query) = uri.query() {
            let query = self.queries.iter().find(|&&known| known == query)?;
            url.set_query(Some(&base_url.query().map_or(query.to_string(), |own| format!("{own}&{query}"))));
        }
        let only_counts = path.ends_with("/count_tokens") || path.ends_with(":countTokens");
        Some(Call { url, model: model.map(String::from), only_counts })
    }

    pub(super) fn request_headers(&self, from_guest: &HeaderMap) -> HeaderMap {
        let is_own = |name: &str| self.headers.iter().any(|start| name.starts_with(start));
        keep(from_guest, |name| REQUEST_HEADERS.contains(&name) || is_own(name))
    }
}

fn is_model_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    (1..=MAX_MODEL_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_plain)
}

pub(super) fn reply_headers(from_provider: &HeaderMap) -> HeaderMap {
    keep(from_provider, |name| REPLY_HEADERS.iter().any(|start| name.starts_with(start)))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_base_url_keeps_its_path_and_query() {
        let (base, uri) = ("https://proxy.test/team/?v=1", "/v1/messages?beta=true");
        let call = ANTHROPIC.call(&base.parse().unwrap(), &Method::POST, &uri.parse().unwrap()).unwrap();
        assert_eq!(call.url.as_str(), "https://proxy.test/team/v1/messages?v=1&beta=true");
    }

    fn reached(api: &Api, pieces: &str) -> BTreeSet<String> {
        let (base, pieces) = ("https://api.test".parse().unwrap(), pieces.split(' ').collect::<Vec<_>>());
        let mut rng = fastrand::Rng::with_seed(6);
        let mut reached = BTreeSet::new();
        for _ in 0..50_000 {
            let uri = (0..rng.usize(1..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>();
            let Ok(uri) = uri.parse() else { continue };
            assert_eq!(api.call(&base, &Method::GET, &uri), None);
            reached.extend(api.call(&base, &Method::POST, &uri).map(|call| call.url.to_string()));
        }
        reached
    }

    #[test]
    fn no_request_reaches_another_url() {
        let pieces = "/v1/messages /count_tokens /.. / %2e /v1/files ? beta=true &x # http://b.test";
        let paths = ["", "/count_tokens", "/count_tokens?beta=true", "?beta=true"];
        let expected = paths.map(|path| format!("https://api.test/v1/messages{path}"));
        assert_eq!(reached(&ANTHROPIC, pieces), expected.into());
    }

    #[test]
    fn a_models_name_stays_one_name() {
        let reached = reached(&GOOGLE, "/v1beta/models/ m ../ %2f :generateContent ?key=x files");
        assert!(reached.contains("https://api.test/v1beta/models/m:generateContent"));
        for url in reached {
            let name = url.strip_prefix("https://api.test/v1beta/models/").unwrap();
            assert!(name.strip_suffix(":generateContent").unwrap().chars().all(char::is_alphabetic), "{url}");
        }
    }

    #[test]
    fn the_guests_own_credentials_and_routing_headers_are_dropped() {
        let sent =
            ["x-api-key", "authorization", "cookie", "host", "x-http-method-override", "anthropic-beta"];
        let sent = sent.into_iter().map(|name| (name.parse().unwrap(), "guest".parse().unwrap())).collect();
        assert_eq!(ANTHROPIC.request_headers(&sent).keys().collect::<Vec<_>>(), ["anthropic-beta"]);
    }
}
