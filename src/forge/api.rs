//! Requests to a forge's API: the token, limits, paging, and errors that say what to do next.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail, ensure};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::ForgeKind;
use super::site::Site;
use super::token::{Token, how_to_log_in};
use crate::error::Problem;
use crate::text::{headline, plain};

const REQUEST_PATIENCE: Duration = Duration::from_secs(60);
/// A rate limit that ends sooner is waited out.
const SHORT_WAIT: Duration = Duration::from_secs(15);
/// For one request, counting redirects and waits.
const MAX_TRIES: usize = 4;
const MAX_PAGES: usize = 100;
/// For one reply, and for all the pages of a list.
const MAX_BYTES: usize = 64 << 20;
const MAX_QUOTE_CHARS: usize = 300;

pub struct Api {
    client: Client,
    root: Url,
    kind: ForgeKind,
    name: String,
    token: Token,
    authorization: HeaderValue,
    login_hint: String,
}

pub struct Reply {
    pub status: StatusCode,
    headers: HeaderMap,
    pub body: Vec<u8>,
    url: Url,
}

impl Api {
    pub fn new(site: &Site, token: Token) -> Result<Self> {
        let (root, kind, authorization) = (site.api(), site.kind, token.header(site.kind)?);
        let client = crate::http::client_for(&root)?;
        Ok(Self {
            client,
            root,
            kind,
            name: site.name(),
            token,
            authorization,
            login_hint: how_to_log_in(site),
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.read(&self.send(Method::GET, path, None).await?)
    }

    /// As `get`, for what may be missing or hidden from this token.
    pub async fn get_if_shown<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let reply = self.send(Method::GET, path, None).await?;
        let is_hidden = matches!(reply.status, StatusCode::FORBIDDEN | StatusCode::NOT_FOUND);
        if is_hidden { Ok(None) } else { self.read(&reply).map(Some) }
    }

    pub async fn write<T: DeserializeOwned>(&self, method: Method, path: &str, body: Value) -> Result<T> {
        self.read(&self.send(method, path, Some(&body)).await?)
    }

    /// Every page of a list. Pages are asked for by number, so no link can lead the token elsewhere.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let size = if self.kind == ForgeKind::Gitea { "limit=50" } else { "per_page=100" };
        let joiner = if path.contains('?') { '&' } else { '?' };
        let (mut all, mut bytes) = (Vec::new(), 0);
        for page in 1..=MAX_PAGES {
            let reply = self.send(Method::GET, &format!("{path}{joiner}{size}&page={page}"), None).await?;
            let items = self.read::<Option<Vec<T>>>(&reply)?.unwrap_or_default();
            let was_empty = items.is_empty();
            all.extend(items);
            // GitLab filters a page after cutting it, so an empty one need not be the last.
            let has_next = reply.header("link").is_some_and(|link| link.contains("rel=\"next\""))
                || reply.number("x-next-page").is_some()
                || !was_empty && reply.number("x-total-count").is_some_and(|total| total > all.len() as u64);
            if !has_next {
                return Ok(all);
            }
            bytes += reply.body.len();
            if bytes > MAX_BYTES {
                break;
            }
        }
        bail!(Problem::bare(format!("{} has a longer list at {path} than yolo reads", self.name)))
    }

    /// Follows redirects within the API, as after a rename, and waits out a short rate limit.
    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply> {
        let mut url = Url::parse(&format!("{}{path}", self.root))?;
        let mut tries = 0;
        loop {
            tries += 1;
            let reply = Reply::to(self.request(method.clone(), url.clone(), body)).await;
            let reply = reply.map_err(|error| unreachable(&self.name, &error))?;
            let target = reply.header("location").and_then(|location| url.join(location).ok());
            let target = target.filter(|target| target.as_str().starts_with(self.root.as_str()));
            if reply.is_rate_limit() {
                let wait = reply.wait();
                let short = wait.filter(|wait| *wait <= SHORT_WAIT && tries < MAX_TRIES);
                tokio::time::sleep(short.ok_or_else(|| self.rate_limited(wait))?).await;
            } else if let Some(target) = target.filter(|_| reply.status.is_redirection() && tries < MAX_TRIES)
            {
                url = target;
            } else {
                return Ok(reply);
            }
        }
    }

    pub fn read<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T> {
        ensure!(reply.status.is_success(), self.refusal(reply));
        serde_json::from_slice(&reply.body).map_err(|error| {
            let message =
                format!("cannot understand {}'s reply: {}", self.name, self.quote(&error.to_string()));
            Problem::failure(message, "check the `forge` setting, and any proxy or login page in between")
                .into()
        })
    }

    fn request(&self, method: Method, url: Url, body: Option<&Value>) -> RequestBuilder {
        let accept =
            if self.kind == ForgeKind::GitHub { "application/vnd.github+json" } else { "application/json" };
        let request = self.client.request(method, url).timeout(REQUEST_PATIENCE).header("accept", accept);
        let request = request.header(AUTHORIZATION, self.authorization.clone());
        let request = request.header("user-agent", concat!("yolo/", env!("CARGO_PKG_VERSION")));
        match body {
            Some(body) => request.header("content-type", "application/json").body(body.to_string()),
            None => request,
        }
    }

    fn refusal(&self, reply: &Reply) -> Problem {
        let (name, source, said) = (&self.name, self.token.source, self.quote(&reply.complaint()));
        let what = self.quote(reply.url.path().strip_prefix(self.root.path()).unwrap_or_default());
        let needs = match self.kind {
            ForgeKind::GitHub => "the scope `repo`, or to write contents and pull requests and read issues",
            ForgeKind::GitLab => "the scope `api` and the Developer role",
            ForgeKind::Gitea => "the scopes `write:repository` and `read:issue`",
        };
        match reply.status.as_u16() {
            300..=399 => Problem::failure(
                format!("{name} redirects {what} to a place where the token will not be sent"),
                "if the repository has moved: git remote set-url REMOTE URL",
            ),
            401 => Problem::failure(
                format!("{name} rejected the token from {source}, which may have expired: {said}"),
                format!("replace it: {}", self.login_hint),
            ),
            403 => Problem::failure(
                format!("{name} does not let the token from {source} use {what}: {said}"),
                format!("the token needs {needs}"),
            ),
            404 | 410 => Problem::failure(
                format!("{name} did not find {what}: {said}"),
                format!("check that it exists, and that the token from {source} may see it"),
            ),
            500.. => {
                Problem::failure(format!("{name} failed with {}: {said}", reply.status), "try again later")
            }
            _ => Problem::failure(
                format!("{name} refused the request: {said}"),
                "put that right, then try again",
            ),
        }
    }

    fn rate_limited(&self, wait: Option<Duration>) -> Problem {
        let message = format!("the rate limit of {} is used up", self.name);
        let Some(wait) = wait else { return Problem::failure(message, "try again in a few minutes") };
        let end = humantime::format_rfc3339_seconds(SystemTime::now() + wait);
        let minutes = crate::text::count(wait.as_secs().div_ceil(60).max(1) as usize, "minute");
        Problem::failure(format!("{message} until {end}"), format!("try again in {minutes}"))
    }

    /// The forge's words as one short line without the token.
    fn quote(&self, text: &str) -> String {
        let line = plain(text).split_whitespace().collect::<Vec<_>>().join(" ");
        headline(&self.token.redact(&line), MAX_QUOTE_CHARS)
    }
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Result<Self> {
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= MAX_BYTES, "its reply is too large");
        }
        Ok(Self {
            status: response.status(),
            headers: response.headers().clone(),
            body,
            url: response.url().clone(),
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.header(name)?.parse().ok()
    }

    fn is_rate_limit(&self) -> bool {
        // GitHub says 403 for this too.
        self.status == StatusCode::TOO_MANY_REQUESTS
            || self.status == StatusCode::FORBIDDEN
                && (self.number("x-ratelimit-remaining") == Some(0)
                    || self.header("retry-after").is_some()
                    || self.complaint().contains("rate limit"))
    }

    /// How long the rate limit lasts, if the forge gives a believable time.
    fn wait(&self) -> Option<Duration> {
        const WEEK: u64 = 7 * 24 * 3600;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs();
        // GitHub's reset time is that of its main limit, which may not be the one that was hit.
        let github =
            self.number("x-ratelimit-reset").filter(|_| self.number("x-ratelimit-remaining") == Some(0));
        let until_reset = github.or(self.number("ratelimit-reset")).map(|end| end.saturating_sub(now).max(1));
        self.number("retry-after").or(until_reset).filter(|wait| *wait < WEEK).map(Duration::from_secs)
    }

    /// What an error's body says, in whichever fields this forge uses.
    fn complaint(&self) -> String {
        let json = serde_json::from_slice::<Value>(&self.body).unwrap_or_default();
        let error =
            if json["error_description"].is_null() { &json["error"] } else { &json["error_description"] };
        let words =
            [&json["message"], &json["errors"], error].into_iter().flat_map(words).collect::<Vec<_>>();
        if words.is_empty() { self.status.to_string() } else { words.join("; ") }
    }
}

fn words(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) if !text.is_empty() => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(words).collect(),
        Value::Object(fields) if fields.contains_key("message") => words(&fields["message"]),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| format!("{key}: {}", words(value).join(", "))).collect()
        }
        _ => Vec::new(),
    }
}

pub fn unreachable(name: &str, error: &anyhow::Error) -> Problem {
    let cause = headline(&error.root_cause().to_string(), MAX_QUOTE_CHARS);
    let hint = if cause.contains("certificate") {
        "add its certificate authority to the system's, or name a file with SSL_CERT_FILE"
    } else {
        "check your network, HTTPS_PROXY and the remote's URL"
    };
    Problem::failure(format!("cannot reach {name}: {cause}"), hint)
}

/// The text as one segment of a path, or one value of a query.
pub fn escape(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// Leaves out the fields that are null, so that the forge keeps what it has.
pub fn changes(mut fields: Value) -> Value {
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    fields
}
