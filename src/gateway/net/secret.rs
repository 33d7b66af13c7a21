//! Secrets that the guest can use at one host without ever holding them.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;
use percent_encoding::utf8_percent_encode;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::endpoint::{Endpoint, Pattern};
use crate::error::Problem;
use crate::gateway::redact::RESERVED;
use crate::host::Host;

/// Blanking a shorter one would garble replies, and would let the guest guess it piece by piece.
const MIN_SECRET_BYTES: usize = 8;

/// `NAME@HOST[:PORT]`.
#[derive(Debug, Clone, PartialEq)]
pub struct SecretRule {
    pub name: String,
    pub host: Pattern,
    /// Whether the host was written with `http://`.
    allows_plain: bool,
}

impl FromStr for SecretRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = |name: &str| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let (name, written) = text.trim().split_once('@').filter(|(name, _)| is_name(name)).ok_or(
            "write a variable's name and a host, as in API_TOKEN@api.example.com; the value comes from your environment",
        )?;
        let host = written.parse::<Pattern>()?;
        if host.is_wildcard {
            return Err("a secret is for one host, so write it without a wildcard".into());
        }
        Ok(Self { name: name.into(), host, allows_plain: written.starts_with("http://") })
    }
}

impl fmt::Display for SecretRule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}@{}", self.name, self.host)
    }
}

pub struct Secret {
    pub rule: SecretRule,
    pub placeholder: String,
    value: SecretString,
}

impl Secret {
    pub fn find(host: &Host, rule: &SecretRule) -> Result<Self> {
        let name = &rule.name;
        let unusable =
            |why| Problem::usage(format!("the secret {name} {why}"), format!("export {name}=<its value>"));
        let value = host.variable(name).ok_or_else(|| unusable("is not set".into()))?;
        ensure!(
            value.len() >= MIN_SECRET_BYTES,
            unusable(format!("has under {MIN_SECRET_BYTES} characters, too few to hide"))
        );
        ensure!(
            !value.contains(char::is_control),
            unusable("holds a line break or another control character".into())
        );
        // Its end keeps one name from being the start of another's.
        let placeholder = format!("yolo-secret-{name}-placeholder");
        Ok(Self { rule: rule.clone(), placeholder, value: value.into() })
    }

    pub fn value(&self) -> &str {
        self.value.expose_secret()
    }

    /// Whether it would not cross a network in the clear, or the user has said that it may.
    pub fn may_go_to(&self, url: &Url) -> bool {
        let is_local = Endpoint::of(url).and_then(|endpoint| endpoint.on_loopback()).is_some();
        url.scheme() == "https" || is_local || self.rule.allows_plain
    }

    /// The header with the secret in it, if it holds the placeholder, as it is or as a Basic login.
    pub fn in_header(&self, value: &HeaderValue) -> Option<HeaderValue> {
        let text = value.to_str().ok()?;
        let swap = |text: &str| {
            text.contains(&self.placeholder).then(|| text.replace(&self.placeholder, self.value()))
        };
        let swapped = swap(text).or_else(|| {
            let (scheme, login) =
                text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
            let login = swap(str::from_utf8(&BASE64_STANDARD.decode(login).ok()?).ok()?)?;
            Some(format!("{scheme} {}", BASE64_STANDARD.encode(login)))
        })?;
        let mut value = HeaderValue::from_bytes(swapped.as_bytes()).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    pub fn in_query(&self, url: &Url) -> Option<String> {
        let query = url.query().filter(|query| query.contains(&self.placeholder))?;
        Some(query.replace(&self.placeholder, &utf8_percent_encode(self.value(), RESERVED).to_string()))
    }
}
