//! A registry's URL, split into what a guest may see and what it may not.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use secrecy::SecretString;
use url::{Position, Url};

#[derive(Clone)]
pub struct Address {
    /// Without its login, query and fragment.
    pub url: Url,
    pub authorization: Option<SecretString>,
    pub had_query: bool,
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let mut url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        // An unescaped `/`, `?` or `#` in a login makes it parse as the host and what follows.
        let mut after_at_signs = url[Position::BeforePath..].split('@').skip(1);
        if after_at_signs.any(|rest| rest.chars().take_while(|&c| c != '/').any(|c| c == '.' || c == ':')) {
            return None;
        }
        let decoded = |part| percent_decode_str(part).collect::<Vec<_>>();
        let authorization = (!url.username().is_empty() || url.password().is_some())
            .then(|| basic(decoded(url.username()), decoded(url.password().unwrap_or_default())));
        let had_query = url.query().is_some();
        url.set_username("").and(url.set_password(None)).ok()?;
        url.set_query(None);
        url.set_fragment(None);
        Some(Self { url, authorization, had_query })
    }

    /// The URL as a folder.
    pub fn prefix(&self) -> Url {
        let mut prefix = self.url.clone();
        prefix.set_path(&format!("{}/", self.url.path().trim_end_matches('/')));
        prefix
    }

    /// The host, and the port unless it is the scheme's own.
    pub fn authority(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    /// Takes `authorization` unless the URL had a login of its own.
    pub fn or_login(self, authorization: Option<SecretString>) -> Self {
        Self { authorization: self.authorization.or(authorization), ..self }
    }
}

/// Whether a setting names something on the host's disk, which is no registry.
pub fn is_local(text: &str) -> bool {
    text.starts_with("file:") || text.starts_with(['/', '.', '~']) || !text.contains(':')
}

pub fn basic(user: impl AsRef<[u8]>, password: impl AsRef<[u8]>) -> SecretString {
    format!("Basic {}", BASE64_STANDARD.encode([user.as_ref(), b":", password.as_ref()].concat())).into()
}
