//! Pull requests and issues on GitHub, GitLab, Gitea and Forgejo, with the user's own token.

mod address;
mod api;
mod gitea;
mod github;
mod gitlab;
pub mod markdown;
mod site;
#[cfg(test)]
mod tests;
mod token;

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::sync::OnceCell;
use url::Url;

use self::address::Address;
use self::api::Api;
use self::site::Site;
use self::token::GitAccess;
use crate::error::Problem;
use crate::host::Host;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ForgeKind {
    GitHub,
    GitLab,
    /// Forgejo too, which has the same API.
    Gitea,
}

impl FromStr for ForgeKind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_lowercase().as_str() {
            "github" => Ok(Self::GitHub),
            "gitlab" => Ok(Self::GitLab),
            "gitea" | "forgejo" => Ok(Self::Gitea),
            _ => Err("the forges are github, gitlab, gitea and forgejo".into()),
        }
    }
}

pub struct Proposal<'a> {
    pub head: &'a str,
    /// When set, it also changes an existing pull request.
    pub base: Option<&'a str>,
    pub default_base: &'a str,
    /// When set, it also changes an existing pull request.
    pub title: Option<&'a str>,
    pub default_title: &'a str,
    pub body: &'a str,
    /// For a new pull request. An existing one stays a draft, or stays ready.
    pub draft: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
    /// The description as it is on the forge now.
    #[serde(skip)]
    pub body: String,
}

#[derive(Debug)]
pub struct Issue {
    /// What follows "Closes " in a pull request of this repository.
    pub reference: String,
    pub title: String,
    pub body: String,
    pub comments: Vec<Comment>,
}

#[derive(Debug, Clone)]
pub struct Comment {
    /// Stable, and unique across the kinds of comment.
    pub id: String,
    pub author: String,
    /// The author can write to the repository.
    pub trusted: bool,
    pub path: Option<String>,
    pub line: Option<u64>,
    pub body: String,
}

struct Repository {
    /// Its present name, which differs from the remote's after a move.
    path: String,
    default_branch: Option<String>,
    /// The forge says outright that the token's owner cannot push.
    is_read_only: bool,
}

/// An open pull request.
struct Open {
    pull: PullRequest,
    is_draft: bool,
}

impl Open {
    fn new(number: u64, url: &str, body: Option<String>, is_draft: bool) -> Self {
        // The URL is printed, and parsing escapes whatever a terminal would act on.
        let url = Url::parse(url).ok().filter(|url| url.has_host()).map(String::from).unwrap_or_default();
        Self { pull: PullRequest { number, url, body: unix_text(body) }, is_draft }
    }
}

/// A comment whose author has not been looked up yet.
struct Remark {
    id: String,
    author: Account,
    /// In a form that sorts by time.
    time: String,
    path: Option<String>,
    line: Option<u64>,
    body: Option<String>,
}

/// The default stands for a deleted account.
#[derive(Default, Deserialize)]
struct Account {
    id: i64,
    #[serde(default)]
    login: String,
}

/// Calls the function of that name in the forge's own module.
macro_rules! ask {
    ($forge:expr, $function:ident($($argument:expr),*)) => {
        match $forge.site.kind {
            ForgeKind::GitHub => github::$function(&$forge.api, $($argument),*).await,
            ForgeKind::GitLab => gitlab::$function(&$forge.api, $($argument),*).await,
            ForgeKind::Gitea => gitea::$function(&$forge.api, $($argument),*).await,
        }
    };
}

/// One repository on a forge.
pub struct Forge {
    site: Site,
    api: Api,
    git_access: Option<GitAccess>,
    repository: OnceCell<Repository>,
}

impl Forge {
    /// Finds the forge behind a remote and the user's token for it. The token is not sent yet.
    pub async fn connect(
        host: &Host,
        remote_url: &str,
        kind: Option<ForgeKind>,
        git: &dyn Fn() -> Command,
    ) -> Result<Self> {
        let address = Address::parse(remote_url)?;
        let site = Site::locate(host, &address, kind).await?;
        let (token, git_access) = token::find(host, &site, &address, git).await?;
        Ok(Self { api: Api::new(&site, token)?, site, git_access, repository: OnceCell::new() })
    }

    /// Lets a git command use the token for this forge, where git has no credential of its own.
    pub fn authorize(&self, git: &mut Command) {
        if let Some(access) = &self.git_access {
            access.grant(git);
        }
    }

    /// Fails if the forge rejects the token, hides the repository from it or says that it cannot push.
    pub async fn check_token(&self) -> Result<()> {
        let repository = self.repository().await?;
        let message = format!("your account on {} cannot push to {}", self.site.name(), self.site.path);
        let hint = "ask for write access, or name a remote that you can push to with --remote NAME";
        ensure!(!repository.is_read_only, Problem::failure(message, hint));
        Ok(())
    }

    pub async fn default_branch(&self) -> Result<String> {
        let branch = self.repository().await?.default_branch.clone().filter(|name| !name.is_empty());
        let message = format!("{} has no default branch", self.site.path);
        Ok(branch.ok_or_else(|| Problem::usage(message, "push a branch to it first"))?)
    }

    /// `reference` is `N`, `#N` or the URL of an issue on this forge.
    pub async fn issue(&self, reference: &str) -> Result<Issue> {
        let (named, number) = self.site.parse_issue(reference)?;
        let own = &self.repository().await?.path;
        let other =
            named.filter(|path| ![own, &self.site.path].iter().any(|own| own.eq_ignore_ascii_case(path)));
        let (title, body, remarks) = ask!(self, issue(other.as_ref().unwrap_or(own), number))?;
        let reference = other.map_or(format!("#{number}"), |path| self.site.issue_url(&path, number));
        Ok(Issue { reference, title, body: unix_text(body), comments: self.vet(remarks).await? })
    }

    /// The open pull request from this repository's branch `head`.
    pub async fn find(&self, head: &str) -> Result<Option<PullRequest>> {
        Ok(self.open_from(head).await?.into_iter().next().map(|open| open.pull))
    }

    /// Opens a pull request, or updates the one that is open. Also says whether it was created.
    pub async fn publish(&self, proposal: &Proposal<'_>) -> Result<(PullRequest, bool)> {
        let path = &self.repository().await?.path;
        let mut open = self.open_from(proposal.head).await?;
        if open.is_empty() {
            let created = ask!(self, create(path, proposal));
            // Another process may have been as quick. A forge then refuses one of us, or grants both.
            open = match self.open_from(proposal.head).await {
                Ok(open) => open,
                Err(_) => return Ok((created?.pull, true)),
            };
            for twin in open.iter().skip(1) {
                let closed = ask!(self, close(path, twin.pull.number));
                let is_twin = |each: &Open| each.pull.number == twin.pull.number;
                if closed.is_err() && self.open_from(proposal.head).await?.iter().any(is_twin) {
                    closed?;
                }
            }
            let ours = created.as_ref().map_or(u64::MAX, |created| created.pull.number);
            if open.first().is_none_or(|first| first.pull.number >= ours) {
                return Ok((created?.pull, true));
            }
        }
        Ok((ask!(self, update(path, &open[0], proposal))?.pull, false))
    }

    /// A pull request's conversation, review bodies and line comments, oldest first.
    pub async fn comments(&self, number: u64) -> Result<Vec<Comment>> {
        let path = &self.repository().await?.path;
        self.vet(ask!(self, remarks(path, number))?).await
    }

    async fn repository(&self) -> Result<&Repository> {
        self.repository.get_or_try_init(async || ask!(self, repository(&self.site.path))).await
    }

    /// Oldest first.
    async fn open_from(&self, head: &str) -> Result<Vec<Open>> {
        let path = &self.repository().await?.path;
        let mut open = ask!(self, open_from(path, head))?;
        open.sort_by_key(|open| open.pull.number);
        open.dedup_by_key(|open| open.pull.number);
        Ok(open)
    }

    /// Drops what is empty or repeated, and asks once about each author.
    async fn vet(&self, mut remarks: Vec<Remark>) -> Result<Vec<Comment>> {
        let repository = &self.repository().await?.path;
        remarks.sort_by(|a, b| a.time.cmp(&b.time));
        let (mut seen, mut writers, mut comments) = (BTreeSet::new(), BTreeMap::new(), Vec::new());
        for Remark { id, author, path, line, body, .. } in remarks {
            let body = unix_text(body);
            if body.trim().is_empty() || !seen.insert(id.clone()) {
                continue;
            }
            let trusted = match writers.get(&author.id) {
                Some(&known) => known,
                None => author.id > 0 && ask!(self, can_write(repository, &author))?,
            };
            writers.insert(author.id, trusted);
            let author = if author.login.is_empty() { "ghost".into() } else { author.login };
            comments.push(Comment { id, author, trusted, path, line, body });
        }
        Ok(comments)
    }
}

/// Browsers submit text with CRLF.
fn unix_text(text: Option<String>) -> String {
    text.unwrap_or_default().replace("\r\n", "\n")
}
