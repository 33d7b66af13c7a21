//! The HTTP client for requests that carry a credential.

use std::time::Duration;

use anyhow::{Context, Result};
use url::{Host, Url};

pub const CONNECT_PATIENCE: Duration = Duration::from_secs(20);

/// It sets no limit on a whole request, since replies may stream.
pub fn builder() -> reqwest::ClientBuilder {
    // A redirect would carry the credential to wherever it pointed.
    reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_PATIENCE)
}

/// A client for the origin of `url`.
pub fn client_for(url: &Url) -> Result<reqwest::Client> {
    let mut client = builder();
    if is_loopback(url) {
        client = client.no_proxy();
        if url.scheme() == "http" {
            // Loading the platform's trust store fails where it is empty, and nothing here needs it.
            client = client.tls_certs_only([]);
        }
    }
    client.build().context("cannot set up HTTPS; is ca-certificates installed?")
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}
