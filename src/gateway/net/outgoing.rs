//! Adding the user's secrets to a request, and keeping them out of its reply.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::HeaderMap;
use hyper::header::{ACCEPT_ENCODING, AUTHORIZATION, HeaderValue, RANGE};
use secrecy::ExposeSecret;
use url::Url;

use super::endpoint::Endpoint;
use super::refusal::Refusal;
use super::{Network, headers};
use crate::gateway::redact::Redactor;

/// A shorter password would match ordinary text. The header that holds it is still blanked.
const MIN_REDACTED_PASSWORD_BYTES: usize = 12;

pub struct Outgoing {
    pub url: Url,
    pub headers: HeaderMap,
    pub redactor: Redactor,
}

impl Outgoing {
    pub fn new(url: Url, headers: HeaderMap) -> Self {
        Self { url, headers, redactor: Redactor::default() }
    }

    /// `registry` is the one that the request reads from.
    pub fn add_credentials(
        &mut self,
        network: &Network,
        endpoint: &Endpoint,
        from_guest: &HeaderMap,
        registry: Option<usize>,
    ) -> Result<(), Refusal> {
        // They are blanked whether or not this request holds them, since a server can repeat an earlier one.
        let mut hidden = network.tokens_at(endpoint).flat_map(parts_of_login).collect::<Vec<_>>();
        let mut sent = from_guest.clone();
        for secret in network.secrets_at(endpoint) {
            hidden.push(secret.value().into());
            let query = secret.in_query(&self.url);
            let mut is_used = query.is_some();
            query.inspect(|query| self.url.set_query(Some(query)));
            for (name, value) in sent.iter_mut().filter(|(name, _)| !headers::is_of_the_hop(name.as_str())) {
                let Some(swapped) = secret.in_header(value) else { continue };
                hidden.extend(
                    swapped
                        .to_str()
                        .ok()
                        .filter(|text| !text.contains(secret.value()))
                        .into_iter()
                        .flat_map(parts_of_login),
                );
                self.headers.insert(name, swapped.clone());
                (*value, is_used) = (swapped, true);
            }
            if is_used && !secret.may_go_to(&self.url) {
                return Err(Refusal::PlainSecret(secret.rule.name.clone()));
            }
        }

        let is_its_origin = |registry: &&crate::registry::Registry| {
            registry.url.scheme() == self.url.scheme()
                && Endpoint::of(&registry.url).as_ref() == Some(endpoint)
        };
        let registry = registry.map(|index| &network.registries[index]).filter(is_its_origin);
        let token = registry.and_then(|registry| network.token_of(registry));
        if let Some(mut token) = token.and_then(|token| HeaderValue::try_from(token.expose_secret()).ok()) {
            token.set_sensitive(true);
            self.headers.insert(AUTHORIZATION, token);
        }

        self.redactor = Redactor::new(hidden.iter().map(String::as_str));
        if !self.redactor.is_idle() {
            // Compressed, or in parts, a secret would not be seen.
            self.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            self.headers.remove(RANGE);
        }
        Ok(())
    }

    /// For a reply that the gateway must be able to read.
    pub fn accept_only_gzip(&mut self) {
        let accepted = self.headers.remove(ACCEPT_ENCODING);
        let takes_gzip =
            accepted.is_some_and(|codings| codings.to_str().is_ok_and(|codings| codings.contains("gzip")));
        self.headers
            .insert(ACCEPT_ENCODING, HeaderValue::from_static(if takes_gzip { "gzip" } else { "identity" }));
    }
}

/// What is secret in the value of an Authorization header.
fn parts_of_login(value: &str) -> Vec<String> {
    let (scheme, token) = value.split_once(' ').unwrap_or(("", value));
    let login = BASE64_STANDARD.decode(token).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"));
    let login = login.and_then(|login| String::from_utf8(login).ok()).unwrap_or_default();
    // Some registries take a token as the user's name.
    let (user, password) = login.split_once(':').unwrap_or_default();
    let inner = Some(if password.is_empty() { user } else { password })
        .filter(|inner| inner.len() >= MIN_REDACTED_PASSWORD_BYTES);
    [Some(token), inner].into_iter().flatten().map(String::from).collect()
}
