//! The logins that Claude Code and Codex keep on the host. yolo reads one for each request and never
//! refreshes it: a refresh token works once, so that would log the user out.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use serde_json::Value;

use super::api::{ANTHROPIC, Api, OPENAI};
use super::credential::Token;
use crate::host::Host;

const CLAUDE_VARIABLE: &str = "CLAUDE_CODE_OAUTH_TOKEN";
const CLAUDE_BETA: &str = "oauth-2025-04-20";
const CHATGPT_URL: &str = "https://chatgpt.com/backend-api/codex";

#[derive(Clone)]
pub(super) enum Login {
    Claude(PathBuf),
    /// What `claude setup-token` prints.
    ClaudeVariable(Token),
    ChatGpt(PathBuf),
    /// Codex keeps an API key in the same file.
    CodexKey(PathBuf),
}

impl Login {
    pub fn find(host: &Host, api: &Api) -> Option<Self> {
        let file = |variable, folder, name| {
            host.variable(variable).map_or_else(|| host.home.join(folder), PathBuf::from).join(name)
        };
        let candidates = if *api == ANTHROPIC {
            let variable =
                host.variable(CLAUDE_VARIABLE).and_then(|token| Token::new("authorization", token));
            let file = file("CLAUDE_CONFIG_DIR", ".claude", ".credentials.json");
            [variable.map(Self::ClaudeVariable), Some(Self::Claude(file))]
        } else if *api == OPENAI {
            let file = file("CODEX_HOME", ".codex", "auth.json");
            [Some(Self::ChatGpt(file.clone())), Some(Self::CodexKey(file))]
        } else {
            return None;
        };
        candidates.into_iter().flatten().find(|login| login.read().is_some())
    }

    /// The present token, unless it has expired.
    pub fn token(&self) -> Option<Token> {
        let (token, expiry) = self.read()?;
        expiry.is_none_or(|expiry| expiry > SystemTime::now()).then_some(token)
    }

    fn read(&self) -> Option<(Token, Option<SystemTime>)> {
        let json = |path| -> Option<Value> {
            serde_json::from_str(&crate::text::decode(&std::fs::read(path).ok()?).ok()?).ok()
        };
        let bearer =
            |value: &Value| Token::new("authorization", value.as_str().filter(|token| !token.is_empty())?);
        match self {
            Self::ClaudeVariable(token) => Some((token.clone(), None)),
            Self::CodexKey(path) => Some((bearer(&json(path)?["OPENAI_API_KEY"])?, None)),
            Self::Claude(path) => {
                let login = &json(path)?["claudeAiOauth"];
                let expiry = login["expiresAt"].as_u64().map(Duration::from_millis);
                Some((bearer(&login["accessToken"])?, expiry.and_then(|time| UNIX_EPOCH.checked_add(time))))
            }
            Self::ChatGpt(path) => {
                let login = &json(path)?["tokens"];
                let mut token = bearer(&login["access_token"])?;
                if let Some(account) = login["account_id"].as_str() {
                    token.headers.insert("chatgpt-account-id", account.parse().ok()?);
                }
                Some((token, login["access_token"].as_str().and_then(expiry_of_jwt)))
            }
        }
    }

    pub fn url(&self) -> &'static str {
        match self {
            Self::Claude(_) | Self::ClaudeVariable(_) => ANTHROPIC.default_url,
            Self::ChatGpt(_) => CHATGPT_URL,
            Self::CodexKey(_) => OPENAI.default_url,
        }
    }

    /// Anthropic turns a good login down without this, whoever in the guest forgot it.
    pub fn complete(&self, headers: &mut HeaderMap) {
        let has_it = |value: &HeaderValue| {
            value.to_str().is_ok_and(|betas| betas.split(',').any(|beta| beta.trim() == CLAUDE_BETA))
        };
        if matches!(self, Self::Claude(_) | Self::ClaudeVariable(_))
            && !headers.get_all("anthropic-beta").iter().any(has_it)
        {
            headers.append("anthropic-beta", HeaderValue::from_static(CLAUDE_BETA));
        }
    }

    pub fn is_subscription(&self) -> bool {
        !matches!(self, Self::CodexKey(_))
    }

    /// Whether a running yolo can see a new token.
    pub fn can_be_renewed(&self) -> bool {
        !matches!(self, Self::ClaudeVariable(_))
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Claude(_) => "your Claude login".into(),
            Self::ClaudeVariable(_) => format!("the Claude login in {CLAUDE_VARIABLE}"),
            Self::ChatGpt(_) => "your ChatGPT login".into(),
            Self::CodexKey(_) => "the key that Codex keeps".into(),
        }
    }

    pub fn how_to_renew(&self) -> &'static str {
        match self {
            Self::Claude(_) => "claude auth login  # in another terminal",
            Self::ClaudeVariable(_) => "claude setup-token  # and export the new token",
            Self::ChatGpt(_) | Self::CodexKey(_) => "codex login  # in another terminal",
        }
    }
}

fn expiry_of_jwt(token: &str) -> Option<SystemTime> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    UNIX_EPOCH
        .checked_add(Duration::from_secs(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64()?))
}
