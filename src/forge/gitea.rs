//! Gitea and Forgejo, where they differ from GitHub.

use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;

use super::api::Api;
use super::github::{self, Note, Pull};
pub use super::github::{close, issue, repository};
use super::{Account, Open, Proposal, Remark};
use crate::error::Problem;

/// Gitea takes in a push in the background, and answers 404 until it has.
const PUSH_POLLS: usize = 20;
const PUSH_POLL_INTERVAL: Duration = Duration::from_millis(400);

#[derive(Deserialize)]
struct LineNote {
    #[serde(flatten)]
    note: Note,
    /// The line in the new file, or 0 for a comment on a removed line.
    position: u64,
    original_position: u64,
}

pub async fn open_from(api: &Api, path: &str, head: &str) -> Result<Vec<Open>> {
    // A repository that still counts as empty has no list.
    if api.send(Method::GET, &format!("repos/{path}/pulls?limit=1"), None).await?.status
        == StatusCode::NOT_FOUND
    {
        return Ok(Vec::new());
    }
    let pulls = api.list::<Pull>(&format!("repos/{path}/pulls?state=open&sort=oldest")).await?;
    Ok(pulls.into_iter().filter(|pull| pull.is_from(head)).map(Open::from).collect())
}

pub async fn create(api: &Api, path: &str, proposal: &Proposal<'_>) -> Result<Open> {
    let base = proposal.base.unwrap_or(proposal.default_base);
    let fields = json!({
        "head": proposal.head,
        "base": base,
        "title": titled(proposal.title.unwrap_or(proposal.default_title), proposal.draft),
        "body": proposal.body,
    });
    for _ in 0..PUSH_POLLS {
        let reply = api.send(Method::POST, &format!("repos/{path}/pulls"), Some(&fields)).await?;
        if reply.status != StatusCode::NOT_FOUND {
            return api.read::<Pull>(&reply).map(Open::from);
        }
        tokio::time::sleep(PUSH_POLL_INTERVAL).await;
    }
    let message = format!("cannot open a pull request from {} to {base} in {path}", proposal.head);
    bail!(Problem::failure(
        message,
        "check that both branches are there, and that pull requests are turned on"
    ))
}

pub async fn update(api: &Api, path: &str, open: &Open, proposal: &Proposal<'_>) -> Result<Open> {
    let title = proposal.title.map(|title| titled(title, open.is_draft));
    github::update(api, path, open, &Proposal { title: title.as_deref(), ..*proposal }).await
}

pub async fn remarks(api: &Api, path: &str, number: u64) -> Result<Vec<Remark>> {
    let mut remarks = github::conversation(api, path, number).await?;
    let reviews = format!("repos/{path}/pulls/{number}/reviews");
    for review in api.list::<Note>(&reviews).await?.into_iter().filter(|review| !review.is_pending()) {
        let lines: Option<Vec<LineNote>> = api.get(&format!("{reviews}/{}/comments", review.id)).await?;
        remarks.push(review.into_remark("review"));
        remarks.extend(lines.into_iter().flatten().map(|each| Remark {
            line: [each.position, each.original_position].into_iter().find(|line| *line > 0),
            ..each.note.into_remark("line")
        }));
    }
    Ok(remarks)
}

pub async fn can_write(api: &Api, path: &str, account: &Account) -> Result<bool> {
    if let Some(stated) = github::stated_write_access(api, path, account).await? {
        return Ok(stated);
    }
    // Only a repository's admins may ask about others. Anyone may ask who can be assigned.
    let assignable = api.get_if_shown::<Vec<Account>>(&format!("repos/{path}/assignees")).await?;
    Ok(assignable.into_iter().flatten().any(|each| each.id == account.id))
}

/// A draft is a pull request whose title says so.
fn titled(title: &str, is_draft: bool) -> String {
    let says_so = ["wip:", "[wip]"].iter().any(|prefix| title.to_lowercase().starts_with(prefix));
    if is_draft && !says_so { format!("WIP: {title}") } else { title.into() }
}
