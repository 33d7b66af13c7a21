//! Where inference requests go, and what the host adds to them.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::api::Api;
use super::login::Login;
use crate::config::units::web_address;
use crate::error::Problem;
use crate::host::Host;

/// A `[providers.NAME]` table of the settings.
#[derive(Debug, Clone)]
pub struct Provider {
    pub api: &'static Api,
    pub url: Option<Url>,
    /// The variable that holds its key.
    pub key: Option<String>,
    /// Whether the user's login may go to `url`.
    pub takes_login: bool,
}

pub type Providers = BTreeMap<String, Provider>;

#[derive(Clone)]
pub struct Credential {
    pub provider: String,
    pub api: &'static Api,
    pub(super) base_url: Url,
    pub(super) proof: Proof,
    /// What the user changes to send the requests elsewhere.
    url_setting: String,
}

#[derive(Clone)]
pub(super) enum Proof {
    Key {
        variable: String,
        token: Token,
    },
    Login(Login),
    /// As a local server needs. The user may have a login, which is not for that server.
    None {
        has_login: bool,
    },
}

/// A secret, and the headers that carry it.
#[derive(Clone)]
pub(super) struct Token {
    pub secret: SecretString,
    pub headers: HeaderMap,
}

impl Token {
    /// `None` for a secret with a character that no key has.
    pub fn new(header: &'static str, secret: &str) -> Option<Self> {
        secret.bytes().all(|byte| byte.is_ascii_graphic()).then_some(())?;
        let scheme = if header == "authorization" { "Bearer " } else { "" };
        let mut value = HeaderValue::try_from(format!("{scheme}{secret}")).ok()?;
        value.set_sensitive(true);
        let headers = HeaderMap::from_iter([(HeaderName::from_static(header), value)]);
        Some(Self { secret: secret.into(), headers })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.secret.expose_secret() == other.secret.expose_secret()
    }
}

impl Credential {
    /// For the provider called `name`. `None` when the user has set nothing up for it.
    /// Only the provider's own agent `may_log_in`.
    pub fn find(host: &Host, providers: &Providers, name: &str, may_log_in: bool) -> Result<Option<Self>> {
        let maker = Api::named(name).map(|api| Provider { api, url: None, key: None, takes_login: false });
        let Some(Provider { api, url, key, takes_login }) = providers.get(name).cloned().or(maker) else {
            return Ok(None);
        };
        let default_url = api.default_url.parse::<Url>()?;
        let (url, url_setting) = match url {
            Some(url) => (Some(url), format!("providers.{name}.url")),
            None => (url_in_environment(host, api)?, api.url_variable.into()),
        };
        let url = url.filter(|url| url.as_str().trim_end_matches('/') != api.default_url);
        let login = Login::find(host, api).filter(|_| may_log_in);

        let (base_url, proof) = match (find_key(host, api, name, key)?, url, login) {
            (Some(key), url, _) => (url.unwrap_or(default_url), key),
            (None, Some(url), Some(login)) if takes_login => (url, Proof::Login(login)),
            (None, Some(_), None) if takes_login && may_log_in => {
                let missing = format!("providers.{name} asks for your login, but none can be read");
                bail!(Problem::failure(missing, "log in with `claude` or `codex`, or remove `login = true`"));
            }
            (None, Some(url), login) => (url, Proof::None { has_login: login.is_some() }),
            (None, None, Some(login)) => (login.url().parse()?, Proof::Login(login)),
            (None, None, None) => return Ok(None),
        };
        Ok(Some(Self { provider: name.into(), api, base_url, proof, url_setting }))
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.api, &self.base_url, self.describe()) == (other.api, &other.base_url, other.describe())
    }

    pub fn is_key(&self) -> bool {
        matches!(self.proof, Proof::Key { .. })
    }

    pub fn is_subscription(&self) -> bool {
        matches!(&self.proof, Proof::Login(login) if login.is_subscription())
    }

    /// Whether the requests go to the provider that made the API.
    pub fn is_at_maker(&self) -> bool {
        self.base_url.as_str().trim_end_matches('/') == self.api.default_url
    }

    /// Where the requests go, without any password or token that the URL holds.
    pub fn destination(&self) -> String {
        self.base_url.origin().ascii_serialization()
    }

    /// As in "Codex, with ...".
    pub fn describe(&self) -> String {
        match &self.proof {
            Proof::Key { variable, .. } => format!("the key in {variable}"),
            Proof::Login(login) => login.describe(),
            Proof::None { has_login: false } => "no key".into(),
            Proof::None { has_login: true } => "no key and not your login".into(),
        }
    }

    pub(super) fn rejected(&self) -> Problem {
        let (destination, api) = (self.destination(), self.api);
        let hint = match &self.proof {
            Proof::Key { variable, .. } => format!("export {variable}=<a valid key>"),
            Proof::Login(login) => login.how_to_renew().into(),
            Proof::None { has_login } => {
                let mut hint = match self.url_setting.strip_suffix(".url") {
                    Some(table) => format!("set `key` under [{table}] to the variable that holds it"),
                    None => format!("export {}=<your key>", api.key_variable()),
                };
                if *has_login {
                    let table = format!("[providers.{}]", api.name);
                    hint += &format!(
                        "\nor, to send your login there, set `url` and `login = true` under {table}"
                    );
                }
                return Problem::failure(format!("{destination} wants a key"), hint);
            }
        };
        Problem::failure(format!("{destination} rejected {}", self.describe()), hint)
    }

    pub(super) fn unreachable(&self, error: reqwest::Error) -> Problem {
        let error = anyhow::Error::from(error.without_url());
        let hint = format!(
            "check your network, your proxy variables and {}, then run: yolo doctor",
            self.url_setting
        );
        Problem::failure(format!("cannot reach {}: {}", self.destination(), error.root_cause()), hint)
    }
}

fn url_in_environment(host: &Host, Api { url_variable, default_url, .. }: &Api) -> Result<Option<Url>> {
    let Some(text) = host.variable(url_variable) else { return Ok(None) };
    let url = web_address(text).ok();
    let hint = format!("set it to one such as {default_url}, or unset it");
    Ok(Some(url.ok_or(Problem::usage(format!("{url_variable} is not an http or https URL"), hint))?))
}

/// A provider of the user's own gets only the key that its settings name.
fn find_key(host: &Host, api: &Api, provider: &str, named: Option<String>) -> Result<Option<Proof>> {
    let (variable, header) = match named {
        Some(variable) => {
            let unset = format!("{variable}, the key of the provider {provider}, is not set");
            let hint = format!("export {variable}=<your key>");
            ensure!(host.variable(&variable).is_some(), Problem::failure(unset, hint));
            (variable, api.keys[0].1)
        }
        None if provider != api.name => return Ok(None),
        None => match api.keys.iter().find(|(variable, _)| host.variable(variable).is_some()) {
            Some(&(variable, header)) => (variable.into(), header),
            None => return Ok(None),
        },
    };
    let token = host.variable(&variable).and_then(|key| Token::new(header, key)).ok_or_else(|| {
        let malformed = format!("{variable} holds a space or a character that no key has");
        Problem::usage(malformed, format!("export {variable}=<your key>"))
    })?;
    Ok(Some(Proof::Key { variable, token }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::{ANTHROPIC, OPENAI};

    /// For a user who is logged in to Claude.
    fn found(variables: &[(&str, &str)], settings: Option<(&str, Provider)>, may_log_in: bool) -> String {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".claude")).unwrap();
        let login = r#"{"claudeAiOauth": {"accessToken": "made-up"}}"#;
        std::fs::write(home.path().join(".claude/.credentials.json"), login).unwrap();
        let variables = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let host = Host::new(variables, home.path().into(), "/".into());
        let name = settings.as_ref().map_or("anthropic", |(name, _)| name);
        let providers = settings.map(|(name, provider)| (name.into(), provider)).into_iter().collect();
        let credential = Credential::find(&host, &providers, name, may_log_in).unwrap();
        credential.map(|found| format!("{} at {}", found.describe(), found.destination())).unwrap_or_default()
    }

    fn provider(api: &'static Api, takes_login: bool) -> Provider {
        Provider { api, url: "https://named.test".parse().ok(), key: None, takes_login }
    }

    #[test]
    fn a_key_wins_over_a_login() {
        assert_eq!(found(&[], None, true), "your Claude login at https://api.anthropic.com");
        let key = [("ANTHROPIC_API_KEY", "made-up\r\n")];
        assert_eq!(found(&key, None, true), "the key in ANTHROPIC_API_KEY at https://api.anthropic.com");
    }

    #[test]
    fn a_login_goes_only_where_the_settings_send_it() {
        let url = ("ANTHROPIC_BASE_URL", "https://other.test");
        for variables in [&[url][..], &[url, ("CLAUDE_CODE_OAUTH_TOKEN", "made-up")]] {
            assert_eq!(found(variables, None, true), "no key and not your login at https://other.test");
        }
        let named = |takes_login| found(&[url], Some(("anthropic", provider(&ANTHROPIC, takes_login))), true);
        assert_eq!(named(false), "no key and not your login at https://named.test");
        assert_eq!(named(true), "your Claude login at https://named.test");
        assert_eq!(found(&[], None, false), "");
    }

    #[test]
    fn the_makers_key_does_not_go_to_another_provider() {
        let settings = Some(("local", provider(&OPENAI, false)));
        assert_eq!(found(&[("OPENAI_API_KEY", "made-up")], settings, true), "no key at https://named.test");
    }
}
