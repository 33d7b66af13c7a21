//! The model providers, and the user's credential for one of them.

use anyhow::{Result, ensure};
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::error::Problem;
use crate::host::Host;

#[derive(Clone, Copy)]
enum Scheme {
    ApiKeyHeader,
    Bearer,
}

pub struct Provider {
    /// Where the user may keep a key, in order of preference.
    keys: &'static [(&'static str, Scheme)],
    url_variable: &'static str,
    default_url: &'static str,
    /// The only paths, below the base URL, that get the key. Others on the same host can mint keys and store files.
    pub(super) inference_paths: &'static [&'static str],
    pub(super) queries: &'static [&'static str],
    /// The starts of the names of the headers that the provider's own client sends.
    pub(super) headers: &'static [&'static str],
}

pub static ANTHROPIC: Provider = Provider {
    keys: &[("ANTHROPIC_API_KEY", Scheme::ApiKeyHeader), ("ANTHROPIC_AUTH_TOKEN", Scheme::Bearer)],
    url_variable: "ANTHROPIC_BASE_URL",
    default_url: "https://api.anthropic.com",
    inference_paths: &["/v1/messages", "/v1/messages/count_tokens"],
    queries: &["beta=true"],
    headers: &["anthropic-beta", "anthropic-version", "x-app", "x-claude-code-", "x-stainless-"],
};

pub static OPENAI: Provider = Provider {
    keys: &[("OPENAI_API_KEY", Scheme::Bearer), ("CODEX_API_KEY", Scheme::Bearer)],
    url_variable: "OPENAI_BASE_URL",
    default_url: "https://api.openai.com/v1",
    inference_paths: &["/responses"],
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
};

impl Provider {
    pub fn key_variable(&self) -> &'static str {
        self.keys[0].0
    }

    /// `None` when the user has no key for this provider.
    pub fn credential(&'static self, host: &Host) -> Result<Option<Credential>> {
        let key = self
            .keys
            .iter()
            .find_map(|&(variable, scheme)| Some((variable, scheme, host.variable(variable)?)));
        let Some((variable, scheme, key)) = key else { return Ok(None) };
        let malformed = format!("{variable} holds a space or a character that no key has");
        ensure!(
            key.bytes().all(|byte| byte.is_ascii_graphic()),
            Problem::usage(malformed, format!("export {variable}=<your key>"))
        );

        let Self { url_variable, default_url, .. } = self;
        let base_url = host.variable(url_variable).unwrap_or(default_url).parse::<Url>().ok();
        let base_url = base_url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            Problem::usage(
                format!("{url_variable} is not an http or https URL"),
                format!("set it to one such as {default_url}, or unset it"),
            )
        })?;
        Ok(Some(Credential { provider: self, variable, scheme, key: key.into(), base_url }))
    }
}

#[derive(Clone)]
pub struct Credential {
    pub(super) provider: &'static Provider,
    pub variable: &'static str,
    scheme: Scheme,
    pub(super) key: SecretString,
    pub(super) base_url: Url,
}

impl Credential {
    /// Where the key goes, without any password or token that the URL holds.
    pub fn destination(&self) -> String {
        self.base_url.origin().ascii_serialization()
    }

    pub(super) fn header(&self) -> (HeaderName, HeaderValue) {
        let key = self.key.expose_secret();
        let (name, value) = match self.scheme {
            Scheme::ApiKeyHeader => (HeaderName::from_static("x-api-key"), key.to_owned()),
            Scheme::Bearer => (AUTHORIZATION, format!("Bearer {key}")),
        };
        let mut value = HeaderValue::try_from(value).expect("the key's characters were checked");
        value.set_sensitive(true);
        (name, value)
    }

    pub(super) fn rejected(&self) -> Problem {
        let variable = self.variable;
        Problem::failure(
            format!("{} rejected the key in {variable}", self.destination()),
            format!("export {variable}=<a valid key>"),
        )
    }

    pub(super) fn unreachable(&self, error: reqwest::Error) -> Problem {
        let error = anyhow::Error::from(error.without_url());
        let hint = format!(
            "check your network, your proxy variables and {}, then run: yolo doctor",
            self.provider.url_variable
        );
        Problem::failure(format!("cannot reach {}: {}", self.destination(), error.root_cause()), hint)
    }
}
