//! GitLab, whose merge requests are pull requests.

use anyhow::Result;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::api::{Api, changes, escape};
use super::{Account, Open, Proposal, Remark, Repository};

/// The lowest role that can push.
const DEVELOPER: u32 = 30;

#[derive(Deserialize)]
struct MergeRequest {
    iid: u64,
    web_url: String,
    description: Option<String>,
    #[serde(default)]
    draft: bool,
    source_branch: String,
    source_project_id: Option<u64>,
    target_project_id: u64,
}

impl From<MergeRequest> for Open {
    fn from(request: MergeRequest) -> Self {
        Self::new(request.iid, &request.web_url, request.description, request.draft)
    }
}

#[derive(Deserialize)]
struct Note {
    id: u64,
    author: Option<Author>,
    body: Option<String>,
    created_at: String,
    system: bool,
    internal: Option<bool>,
    /// The older name of `internal`.
    confidential: Option<bool>,
    position: Option<Position>,
}

#[derive(Deserialize)]
struct Author {
    id: i64,
    username: String,
}

#[derive(Default, Deserialize)]
struct Position {
    new_path: Option<String>,
    old_path: Option<String>,
    new_line: Option<u64>,
    old_line: Option<u64>,
}

pub async fn repository(api: &Api, path: &str) -> Result<Repository> {
    #[derive(Deserialize)]
    struct Found {
        path_with_namespace: String,
        default_branch: Option<String>,
    }
    let found: Found = api.get(&project(path)).await?;
    // A project's `permissions` leave out what an invited group grants, so they prove nothing.
    Ok(Repository {
        path: found.path_with_namespace,
        default_branch: found.default_branch,
        is_read_only: false,
    })
}

pub async fn issue(api: &Api, path: &str, number: u64) -> Result<(String, Option<String>, Vec<Remark>)> {
    #[derive(Deserialize)]
    struct Found {
        title: String,
        description: Option<String>,
    }
    let issue = format!("{}/issues/{number}", project(path));
    let found: Found = api.get(&issue).await?;
    Ok((found.title, found.description, notes(api, &issue).await?))
}

pub async fn open_from(api: &Api, path: &str, head: &str) -> Result<Vec<Open>> {
    let list = format!("{}/merge_requests?state=opened&source_branch={}", project(path), escape(head));
    let mut requests = api.list::<MergeRequest>(&list).await?;
    requests
        .retain(|each| each.source_branch == head && each.source_project_id == Some(each.target_project_id));
    Ok(requests.into_iter().map(Open::from).collect())
}

pub async fn create(api: &Api, path: &str, proposal: &Proposal<'_>) -> Result<Open> {
    let fields = json!({
        "source_branch": proposal.head,
        "target_branch": proposal.base.unwrap_or(proposal.default_base),
        "title": titled(proposal.title.unwrap_or(proposal.default_title), proposal.draft),
        "description": proposal.body,
    });
    let requests = format!("{}/merge_requests", project(path));
    api.write::<MergeRequest>(Method::POST, &requests, fields).await.map(Open::from)
}

pub async fn update(api: &Api, path: &str, open: &Open, proposal: &Proposal<'_>) -> Result<Open> {
    let title = proposal.title.map(|title| titled(title, open.is_draft));
    let fields =
        changes(json!({"target_branch": proposal.base, "title": title, "description": proposal.body}));
    api.write::<MergeRequest>(Method::PUT, &merge_request(path, open.pull.number), fields)
        .await
        .map(Open::from)
}

pub async fn close(api: &Api, path: &str, number: u64) -> Result<IgnoredAny> {
    api.write(Method::PUT, &merge_request(path, number), json!({"state_event": "close"})).await
}

pub async fn remarks(api: &Api, path: &str, number: u64) -> Result<Vec<Remark>> {
    notes(api, &merge_request(path, number)).await
}

pub async fn can_write(api: &Api, path: &str, account: &Account) -> Result<bool> {
    #[derive(Deserialize)]
    struct Member {
        access_level: u32,
    }
    let member = api.get_if_shown::<Member>(&format!("{}/members/all/{}", project(path), account.id)).await?;
    Ok(member.is_some_and(|member| member.access_level >= DEVELOPER))
}

/// Internal notes are left out, since an agent could repeat them where everyone reads.
async fn notes(api: &Api, subject: &str) -> Result<Vec<Remark>> {
    let mut notes = api.list::<Note>(&format!("{subject}/notes?order_by=created_at&sort=asc")).await?;
    notes.retain(|note| !note.system && note.internal.or(note.confidential) != Some(true));
    let remarks = notes.into_iter().map(|note| {
        let position = note.position.unwrap_or_default();
        Remark {
            id: format!("note-{}", note.id),
            author: note
                .author
                .map(|Author { id, username }| Account { id, login: username })
                .unwrap_or_default(),
            time: note.created_at,
            path: position.new_path.or(position.old_path),
            line: position.new_line.or(position.old_line),
            body: note.body,
        }
    });
    Ok(remarks.collect())
}

fn project(path: &str) -> String {
    format!("projects/{}", escape(path))
}

fn merge_request(path: &str, number: u64) -> String {
    format!("{}/merge_requests/{number}", project(path))
}

/// A draft is a merge request whose title says so.
fn titled(title: &str, is_draft: bool) -> String {
    let says_so =
        ["draft:", "[draft]", "(draft)"].iter().any(|prefix| title.to_lowercase().starts_with(prefix));
    if is_draft && !says_so { format!("Draft: {title}") } else { title.into() }
}
