//! GitHub and GitHub Enterprise. Gitea copied much of this API, and shares the parts that it copied.

use anyhow::{Result, ensure};
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::api::{Api, changes, escape};
use super::{Account, Open, Proposal, Remark, Repository};
use crate::error::Problem;

#[derive(Deserialize)]
pub struct Pull {
    number: u64,
    html_url: String,
    body: Option<String>,
    #[serde(default)]
    draft: bool,
    head: Branch,
    base: Branch,
}

#[derive(Deserialize)]
struct Branch {
    r#ref: String,
    /// Missing once a fork is deleted.
    repo: Option<Identified>,
}

#[derive(Deserialize, PartialEq)]
struct Identified {
    id: u64,
}

impl Pull {
    /// A fork's branch of the same name does not count.
    pub fn is_from(&self, head: &str) -> bool {
        self.head.r#ref == head && self.head.repo == self.base.repo
    }
}

impl From<Pull> for Open {
    fn from(pull: Pull) -> Self {
        Self::new(pull.number, &pull.html_url, pull.body, pull.draft)
    }
}

/// A conversation comment, a review or a line comment.
#[derive(Deserialize)]
pub struct Note {
    pub id: u64,
    user: Option<Account>,
    body: Option<String>,
    created_at: Option<String>,
    submitted_at: Option<String>,
    state: Option<String>,
    path: Option<String>,
    line: Option<u64>,
    original_line: Option<u64>,
    pull_request_review_id: Option<u64>,
}

impl Note {
    /// A review that its author is still writing.
    pub fn is_pending(&self) -> bool {
        self.state.as_deref() == Some("PENDING")
    }

    pub fn into_remark(self, kind: &str) -> Remark {
        Remark {
            id: format!("{kind}-{}", self.id),
            author: self.user.unwrap_or_default(),
            time: self.submitted_at.or(self.created_at).unwrap_or_default(),
            path: self.path,
            line: self.line.or(self.original_line),
            body: self.body,
        }
    }
}

pub async fn repository(api: &Api, path: &str) -> Result<Repository> {
    #[derive(Deserialize)]
    struct Found {
        full_name: String,
        default_branch: Option<String>,
        permissions: Option<Permissions>,
    }
    #[derive(Deserialize)]
    struct Permissions {
        pull: bool,
        push: bool,
    }
    let found: Found = api.get(&format!("repos/{path}")).await?;
    // An app's token is shown no permission at all, whatever it may do.
    let is_read_only = found.permissions.is_some_and(|may| may.pull && !may.push);
    Ok(Repository { path: found.full_name, default_branch: found.default_branch, is_read_only })
}

pub async fn issue(api: &Api, path: &str, number: u64) -> Result<(String, Option<String>, Vec<Remark>)> {
    #[derive(Deserialize)]
    struct Found {
        title: String,
        body: Option<String>,
        pull_request: Option<IgnoredAny>,
    }
    let found: Found = api.get(&format!("repos/{path}/issues/{number}")).await?;
    let message = format!("#{number} is a pull request, not an issue");
    ensure!(found.pull_request.is_none(), Problem::usage(message, "give the number of an issue"));
    Ok((found.title, found.body, conversation(api, path, number).await?))
}

pub async fn open_from(api: &Api, path: &str, head: &str) -> Result<Vec<Open>> {
    let owner = path.split('/').next().unwrap_or_default();
    let label = escape(&format!("{owner}:{head}"));
    let pulls = api.list::<Pull>(&format!("repos/{path}/pulls?state=open&head={label}")).await?;
    Ok(pulls.into_iter().filter(|pull| pull.is_from(head)).map(Open::from).collect())
}

pub async fn create(api: &Api, path: &str, proposal: &Proposal<'_>) -> Result<Open> {
    let fields = json!({
        "head": proposal.head,
        "base": proposal.base.unwrap_or(proposal.default_base),
        "title": proposal.title.unwrap_or(proposal.default_title),
        "body": proposal.body,
        "draft": proposal.draft,
    });
    api.write::<Pull>(Method::POST, &format!("repos/{path}/pulls"), fields).await.map(Open::from)
}

pub async fn update(api: &Api, path: &str, open: &Open, proposal: &Proposal<'_>) -> Result<Open> {
    let fields = changes(json!({"base": proposal.base, "title": proposal.title, "body": proposal.body}));
    let pull = format!("repos/{path}/pulls/{}", open.pull.number);
    api.write::<Pull>(Method::PATCH, &pull, fields).await.map(Open::from)
}

pub async fn close(api: &Api, path: &str, number: u64) -> Result<IgnoredAny> {
    api.write(Method::PATCH, &format!("repos/{path}/pulls/{number}"), json!({"state": "closed"})).await
}

pub async fn conversation(api: &Api, path: &str, number: u64) -> Result<Vec<Remark>> {
    let notes = api.list::<Note>(&format!("repos/{path}/issues/{number}/comments")).await?;
    Ok(notes.into_iter().map(|note| note.into_remark("comment")).collect())
}

pub async fn remarks(api: &Api, path: &str, number: u64) -> Result<Vec<Remark>> {
    let mut remarks = conversation(api, path, number).await?;
    let reviews = api.list::<Note>(&format!("repos/{path}/pulls/{number}/reviews")).await?;
    let (pending, reviews) = reviews.into_iter().partition::<Vec<_>, _>(Note::is_pending);
    remarks.extend(reviews.into_iter().map(|review| review.into_remark("review")));
    let mut lines = api.list::<Note>(&format!("repos/{path}/pulls/{number}/comments")).await?;
    lines.retain(|line| !pending.iter().any(|review| line.pull_request_review_id == Some(review.id)));
    remarks.extend(lines.into_iter().map(|line| line.into_remark("line")));
    Ok(remarks)
}

/// A comment's `author_association` will not do: a member or collaborator may have only read access.
pub async fn can_write(api: &Api, path: &str, account: &Account) -> Result<bool> {
    Ok(stated_write_access(api, path, account).await?.unwrap_or(false))
}

/// Nothing, if the forge does not tell this token.
pub async fn stated_write_access(api: &Api, path: &str, account: &Account) -> Result<Option<bool>> {
    #[derive(Deserialize)]
    struct Access {
        permission: String,
    }
    let path = format!("repos/{path}/collaborators/{}/permission", escape(&account.login));
    let access = api.get_if_shown::<Access>(&path).await?;
    Ok(access.map(|access| matches!(access.permission.as_str(), "write" | "admin" | "owner")))
}
