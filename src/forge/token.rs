//! The user's token for one forge. Each source is asked only for what it holds for that host.

use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::HeaderValue;
use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;
use url::Url;

use super::ForgeKind::{self, GitHub, GitLab, Gitea};
use super::address::Address;
use super::site::Site;
use crate::error::Problem;
use crate::host::Host;
use crate::http::is_loopback;
use crate::process::Run;

/// Long enough to unlock a keyring.
const HELPER_PATIENCE: Duration = Duration::from_secs(30);

/// Variables that hold a token, and the one server that they are meant for.
struct Variables {
    kind: ForgeKind,
    tokens: &'static [&'static str],
    /// The first of these that is set names the server.
    servers: &'static [&'static str],
    /// The server when none is named. Without one, the token goes only to this machine.
    home: Option<&'static str>,
}

#[rustfmt::skip]
const VARIABLES: &[Variables] = &[
    Variables { kind: GitHub, tokens: &["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"], servers: &["GH_HOST"], home: None },
    Variables { kind: GitHub, tokens: &["GH_TOKEN", "GITHUB_TOKEN"], servers: &["GITHUB_SERVER_URL"], home: Some("github.com") },
    Variables { kind: GitLab, tokens: &["GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN"], servers: &["GITLAB_HOST", "GITLAB_URI", "CI_SERVER_URL"], home: Some("gitlab.com") },
    Variables { kind: Gitea, tokens: &["GITEA_TOKEN"], servers: &["GITEA_HOST"], home: None },
    Variables { kind: Gitea, tokens: &["FORGEJO_TOKEN"], servers: &["FORGEJO_HOST"], home: None },
];

impl Variables {
    fn named_server<'a>(&self, host: &'a Host) -> Option<&'a str> {
        self.servers.iter().find_map(|name| host.variable(name))
    }

    fn are_for(&self, host: &Host, site: &Site) -> bool {
        let server = self.named_server(host).or(self.home);
        let is_site = |text| server_url(text, &site.web).is_some_and(|url| url.origin() == site.web.origin());
        self.kind == site.kind && server.map_or(is_loopback(&site.web), is_site)
    }
}

/// The servers that the user's variables name. A bare host gets the scheme of `like`.
pub fn servers<'a>(host: &'a Host, like: &'a Url) -> impl Iterator<Item = (ForgeKind, Url)> + 'a {
    // Gitea's CI also sets GitHub's variables, so its own come first.
    VARIABLES.iter().rev().filter_map(|each| Some((each.kind, server_url(each.named_server(host)?, like)?)))
}

fn server_url(text: &str, like: &Url) -> Option<Url> {
    let url = if text.contains("://") { text.into() } else { format!("{}://{text}", like.scheme()) };
    Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

#[derive(Clone)]
pub struct Token {
    secret: SecretString,
    /// Set for a login of git's, whose secret may be a password.
    user: Option<SecretString>,
    /// Where it was found, in words that follow "the token from".
    pub source: &'static str,
}

impl Token {
    fn new(secret: &str, source: &'static str) -> Self {
        Self { secret: secret.into(), user: None, source }
    }

    pub fn header(&self, kind: ForgeKind) -> Result<HeaderValue> {
        let value = match self.basic().filter(|_| kind == Gitea) {
            Some(login) => format!("Basic {login}"),
            None => format!("Bearer {}", self.secret.expose_secret()),
        };
        let message = format!("the token from {} holds a line break or control character", self.source);
        let mut value = HeaderValue::try_from(value).map_err(|_| Problem::usage(message, "copy it again"))?;
        value.set_sensitive(true);
        Ok(value)
    }

    /// For text from a server, which may repeat what it was sent.
    pub fn redact(&self, text: &str) -> String {
        let text = self.basic().map_or(text.into(), |login| text.replace(&login, "[token]"));
        text.replace(self.secret.expose_secret(), "[token]")
    }

    fn basic(&self) -> Option<String> {
        let user = self.user.as_ref()?.expose_secret();
        Some(BASE64_STANDARD.encode(format!("{user}:{}", self.secret.expose_secret())))
    }
}

/// Also returns the means for git to use the token, if git needs it.
pub async fn find(
    host: &Host,
    site: &Site,
    address: &Address,
    git: &dyn Fn() -> Command,
) -> Result<(Token, Option<GitAccess>)> {
    let mut token = from_variables(host, site);
    if token.is_none() {
        token = from_program(host, site).await;
    }
    let is_safe = address.origin.scheme() == "https" || is_loopback(&address.origin);
    let git_uses_http = address.http_url.is_some() && is_safe;
    let mut gits_own = None;
    if token.is_none() || git_uses_http {
        let web = format!("{}{}.git", site.web, site.path);
        let url = address.http_url.as_ref().map_or(web.as_str(), ExposeSecret::expose_secret);
        gits_own = from_git(git(), url).await;
    }
    let git_needs_it = git_uses_http && gits_own.is_none();
    let message = format!("there is no token for {}", site.name());
    let token = token.or(gits_own).ok_or_else(|| Problem::failure(message, how_to_log_in(site)))?;
    let access = git_needs_it.then(|| GitAccess::new(host, &address.origin, &token));
    Ok((token, access))
}

pub fn how_to_log_in(site: &Site) -> String {
    let name = site.name();
    match (site.kind, name.as_str()) {
        (GitHub, "github.com") => "set GH_TOKEN, or run: gh auth login".into(),
        (GitHub, _) => {
            format!("set GH_ENTERPRISE_TOKEN and GH_HOST={name}, or run: gh auth login --hostname {name}")
        }
        (GitLab, "gitlab.com") => "set GITLAB_TOKEN, or run: glab auth login".into(),
        (GitLab, _) => {
            format!("set GITLAB_TOKEN and GITLAB_HOST={name}, or run: glab auth login --hostname {name}")
        }
        (Gitea, _) => {
            format!(
                "set GITEA_HOST={name} and GITEA_TOKEN, with a token from {}user/settings/applications",
                site.web
            )
        }
    }
}

fn from_variables(host: &Host, site: &Site) -> Option<Token> {
    let mut names = VARIABLES.iter().filter(|each| each.are_for(host, site)).flat_map(|each| each.tokens);
    // GH_HOST=github.com does not make an Enterprise token one for github.com.
    let fits = |name: &str| !(name.contains("ENTERPRISE") && site.name() == "github.com");
    names.find_map(|name| Some(Token::new(host.variable(name).filter(|_| fits(name))?, name)))
}

async fn from_program(host: &Host, site: &Site) -> Option<Token> {
    let ask = async |program, arguments: &[&str]| {
        let mut command = Command::new(host.find(program)?);
        // Both programs would hand back these variables for any host.
        for name in VARIABLES.iter().flat_map(|each| each.tokens).chain(&["OAUTH_TOKEN"]) {
            command.env_remove(name);
        }
        command
            .args(arguments)
            .current_dir("/")
            .env("GH_PROMPT_DISABLED", "1")
            .env("GLAB_CHECK_UPDATE", "false");
        let output = output_of(&mut command, "").await?;
        Some(output.trim().to_owned())
            .filter(|token| !token.is_empty() && !token.contains(char::is_whitespace))
    };
    let name = site.name();
    match site.kind {
        GitHub => Some(Token::new(&ask("gh", &["auth", "token", "--hostname", &name]).await?, "gh")),
        GitLab => {
            let token = ask("glab", &["config", "get", "token", "--host", &name]).await?;
            // For a host that it does not know, glab falls back on its token for no host in particular.
            let is_fallback = name != "gitlab.com"
                && ask("glab", &["config", "get", "token"]).await.as_ref() == Some(&token);
            (!is_fallback).then(|| Token::new(&token, "glab"))
        }
        Gitea => None,
    }
}

/// The login in the URL, or what git's credential helpers hold for it.
async fn from_git(mut git: Command, url: &str) -> Option<Token> {
    let parsed = Url::parse(url).ok()?;
    let user = parsed.username();
    let is_token = ["ghp_", "gho_", "ghs_", "github_pat_"].iter().any(|prefix| user.starts_with(prefix))
        || user.len() == 40 && user.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_token {
        return Some(Token::new(user, "the remote's URL"));
    }
    git.args(["-c", "credential.interactive=false", "credential", "fill"]);
    git.env("GIT_TERMINAL_PROMPT", "0").env("GIT_ASKPASS", "").env("GCM_INTERACTIVE", "never");
    let answer = output_of(&mut git, &format!("url={url}\n\n")).await?;
    let field =
        |key| answer.lines().find_map(|line| line.strip_prefix(key)).filter(|value| !value.is_empty());
    let source = if parsed.password().is_some() { "the remote's URL" } else { "git's credential helper" };
    Some(Token { user: field("username=").map(Into::into), ..Token::new(field("password=")?, source) })
}

/// What a helper prints. A failure is dropped whole, since its words may hold a secret.
pub async fn output_of(command: &mut Command, input: &str) -> Option<String> {
    let output = tokio::time::timeout(HELPER_PATIENCE, command.feed(input.as_bytes())).await;
    String::from_utf8(output.ok()?.ok()?).ok()
}

/// A credential helper for one origin, given to git through its environment.
pub struct GitAccess {
    origin: Url,
    token: Token,
    /// How many settings the user's environment already gives git.
    inherited: usize,
}

impl GitAccess {
    fn new(host: &Host, origin: &Url, token: &Token) -> Self {
        let inherited = host.variable("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0);
        Self { origin: origin.clone(), token: token.clone(), inherited }
    }

    pub fn grant(&self, git: &mut Command) {
        const HELPER: &str =
            r#"!f() { test "$1" != get || printf 'username=oauth2\npassword=%s\n' "$YOLO_FORGE_TOKEN"; }; f"#;
        let origin = self.origin.origin().ascii_serialization();
        let helper = format!("credential.{origin}.helper");
        // The empty value sets the user's helpers aside, or git would have them store the token.
        let mut settings = vec![(helper.clone(), ""), (helper, HELPER)];
        if is_loopback(&self.origin) {
            settings.push((format!("http.{origin}.proxy"), ""));
        }
        git.env("GIT_CONFIG_COUNT", (self.inherited + settings.len()).to_string());
        for (index, (key, value)) in (self.inherited..).zip(settings) {
            git.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        git.env("YOLO_FORGE_TOKEN", self.token.secret.expose_secret());
    }
}
