//! Which forge is behind a remote, and where its API is. Nothing here sends a token.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use reqwest::{Client, StatusCode};
use serde_json::Value;
use tokio::process::Command;
use url::Url;

use super::ForgeKind::{self, GitHub, GitLab, Gitea};
use super::address::{Address, segments};
use super::api::{Reply, unreachable};
use super::token::{output_of, servers};
use crate::error::Problem;
use crate::host::Host;
use crate::http::{client_for, is_loopback};

const PROBE_PATIENCE: Duration = Duration::from_secs(20);
/// How many of a path's first segments may be the folder that GitLab is served from.
const MAX_SUB_PATH_DEPTH: usize = 3;

pub struct Site {
    pub kind: ForgeKind,
    /// The forge's front page, ending in a slash.
    pub web: Url,
    /// `owner/name`, with any subgroups between them.
    pub path: String,
}

impl Site {
    pub async fn locate(host: &Host, address: &Address, kind: Option<ForgeKind>) -> Result<Self> {
        let is_http = address.http_url.is_some();
        let origin =
            if is_http { address.origin.clone() } else { without_alias(host, &address.origin).await };
        let all = &address.segments[..];
        if let Some((kind, web)) = well_known(&origin) {
            return Ok(Self { kind, web, path: all.join("/") });
        }
        let named = servers(host, &origin).find(|(_, url)| {
            if is_http { url.origin() == origin.origin() } else { url.host() == origin.host() }
        });
        let kind = named.as_ref().map(|(kind, _)| *kind).or(kind);
        let web = named.map_or(origin, |(_, url)| url);
        let message = format!("{} is reached over plain http, which would expose your token", name(&web));
        let hint = "use its https address: git remote set-url REMOTE URL";
        ensure!(web.scheme() == "https" || is_loopback(&web), Problem::refusal(message, hint));

        if let (Some(kind), Some(folder)) = (kind, segments(web.path()).filter(|folder| !folder.is_empty())) {
            // An ssh remote leaves the sub-path out.
            let path = all.strip_prefix(&folder[..]).filter(|rest| is_http && rest.len() >= 2).unwrap_or(all);
            return Ok(Self { kind, web: below(&web, &folder), path: path.join("/") });
        }
        // All but the last two segments are a sub-path, except on GitLab, where they may be groups.
        let spare = all.len() - 2;
        let gitlab_depths = 0..=if is_http { spare.min(MAX_SUB_PATH_DEPTH) } else { 0 };
        let mut candidates = [(Gitea, spare)]
            .into_iter()
            .chain(gitlab_depths.map(|depth| (GitLab, depth)))
            .chain([(GitHub, spare)])
            .filter(|(each, _)| kind.is_none_or(|kind| kind == *each))
            .map(|(kind, depth)| Self { kind, web: below(&web, &all[..depth]), path: all[depth..].join("/") })
            .collect::<Vec<_>>();
        if candidates.len() > 1 {
            let client = client_for(&web)?;
            for (index, candidate) in candidates.iter().enumerate() {
                if candidate.answers(&client).await? {
                    return Ok(candidates.swap_remove(index));
                }
            }
        }
        let message = format!("cannot tell which kind of forge {} is", name(&web));
        let hint =
            format!("set forge = \"github\", \"gitlab\" or \"gitea\" in {}", host.config_file().display());
        ensure!(kind.is_some(), Problem::usage(message, hint));
        Ok(candidates.swap_remove(0))
    }

    /// The host, with its port if that is unusual.
    pub fn name(&self) -> String {
        name(&self.web)
    }

    /// The root of the API, ending in a slash.
    pub fn api(&self) -> Url {
        let root = match self.kind {
            GitHub if well_known(&self.web).is_some() => format!("https://api.{}/", self.name()),
            GitHub => format!("{}api/v3/", self.web),
            GitLab => format!("{}api/v4/", self.web),
            Gitea => format!("{}api/v1/", self.web),
        };
        Url::parse(&root).expect("it extends a valid URL")
    }

    /// The repository, if a URL names one, and the issue's number.
    pub fn parse_issue(&self, reference: &str) -> Result<(Option<String>, u64)> {
        let reference = reference.trim();
        if let Ok(number) = reference.strip_prefix('#').unwrap_or(reference).parse() {
            return Ok((None, number));
        }
        let url = Url::parse(reference).ok().filter(|url| url.origin() == self.web.origin());
        let parts =
            url.and_then(|url| segments(url.path().strip_prefix(self.web.path())?)).unwrap_or_default();
        if let [path @ .., noun, number] = &parts[..]
            && let ("issues" | "work_items", Ok(number)) = (noun.as_str(), number.parse())
            && path.len() >= 2
        {
            let path = path.join("/");
            return Ok((Some(path.strip_suffix("/-").unwrap_or(&path).into()), number));
        }
        let hint = format!("give its number, or a URL such as {}", self.issue_url(&self.path, 12));
        bail!(Problem::usage(format!("that does not name an issue on {}", self.name()), hint))
    }

    pub fn issue_url(&self, path: &str, number: u64) -> String {
        format!("{}{path}/{}issues/{number}", self.web, if self.kind == GitLab { "-/" } else { "" })
    }

    /// Whether this kind of forge is there. One that demands a login still refuses in its own way.
    async fn answers(&self, client: &Client) -> Result<bool> {
        let url = self.api().join(if self.kind == GitHub { "meta" } else { "version" })?;
        let request = client.get(url).header("user-agent", "yolo").timeout(PROBE_PATIENCE);
        let reply = Reply::to(request).await.map_err(|error| unreachable(&self.name(), &error))?;
        let json = serde_json::from_slice::<Value>(&reply.body).unwrap_or_default();
        let has_version = reply.status == StatusCode::OK && json["version"].is_string();
        let message = json["message"].as_str().unwrap_or_default();
        Ok(match self.kind {
            GitHub => {
                reply.header("x-github-enterprise-version").or(reply.header("x-github-request-id")).is_some()
            }
            GitLab => has_version || message == "401 Unauthorized",
            Gitea => has_version || message.starts_with("Only signed in user"),
        })
    }
}

fn well_known(origin: &Url) -> Option<(ForgeKind, Url)> {
    let (kind, name) = match origin.domain().filter(|_| origin.port().is_none())? {
        "github.com" | "www.github.com" | "ssh.github.com" => (GitHub, "github.com"),
        "gitlab.com" | "www.gitlab.com" | "altssh.gitlab.com" => (GitLab, "gitlab.com"),
        name @ ("codeberg.org" | "gitea.com") => (Gitea, name),
        name if name.ends_with(".ghe.com") => (GitHub, name),
        _ => return None,
    };
    Some((kind, Url::parse(&format!("https://{name}/")).ok()?))
}

/// Looks through an alias in the user's ssh settings, such as `github-work`.
async fn without_alias(host: &Host, origin: &Url) -> Url {
    let resolve = async {
        let alias = origin.domain().filter(|_| well_known(origin).is_none())?;
        let settings = output_of(Command::new(host.find("ssh")?).args(["-G", "--", alias]), "").await?;
        let real = settings.lines().find_map(|line| line.strip_prefix("hostname "))?;
        let real = Url::parse(&format!("https://{real}/")).ok()?;
        // A full name is likelier to serve the web pages than the machine that ssh is sent to.
        (well_known(&real).is_some() || !alias.contains('.')).then_some(real)
    };
    resolve.await.unwrap_or_else(|| origin.clone())
}

fn below(origin: &Url, folder: &[String]) -> Url {
    let path = folder.iter().map(|part| format!("{part}/")).collect::<String>();
    Url::parse(&format!("{}/{path}", origin.origin().ascii_serialization())).expect("the segments are plain")
}

fn name(url: &Url) -> String {
    url[url::Position::BeforeHost..url::Position::AfterPort].into()
}
