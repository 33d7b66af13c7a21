use serde_json::{Value, json};

use super::server::Server;
use super::*;

const PROJECT: &str = "projects/g%2Fsub%2Fr";

fn shape(name: &str) -> Value {
    serde_json::from_str::<Value>(include_str!("../../../tests/fixtures/forge/gitlab.json")).unwrap()[name]
        .take()
}

/// Served from a sub-path, with the project in a subgroup, so that only probing tells the two apart.
async fn unscripted() -> (Server, Forge) {
    let server = Server::start("/lab/api/v4/").await;
    server.on("GET version", 401, shape("unauthorized"));
    let user = User::with(&[("GITLAB_TOKEN", TOKEN), ("GITLAB_HOST", &server.url["http://".len()..])]);
    let forge = user.connect(&format!("{}/lab/g/sub/r.git", server.url), None).await.unwrap();
    (server, forge)
}

async fn gitlab() -> (Server, Forge) {
    let (server, forge) = unscripted().await;
    server.on(&format!("GET {PROJECT}"), 200, shape("project"));
    (server, forge)
}

fn find() -> String {
    format!("GET {PROJECT}/merge_requests?state=opened&source_branch=yolo%2Ffix")
}

#[tokio::test]
async fn opens_a_draft_once_and_keeps_it_one_under_a_new_title() {
    let (server, forge) = gitlab().await;
    let mut from_fork = shape("merge_request");
    (from_fork["iid"], from_fork["source_project_id"]) = (3.into(), 99.into());
    server.on(&find(), 200, json!([from_fork]));
    server.on(&find(), 200, json!([from_fork, shape("merge_request")]));
    server.on(&format!("POST {PROJECT}/merge_requests"), 201, shape("merge_request"));
    server.on(&format!("PUT {PROJECT}/merge_requests/7"), 200, shape("merge_request"));
    assert_eq!(forge.default_branch().await.unwrap(), "trunk");

    let (pull, created) = forge.publish(&Proposal { draft: true, ..PROPOSAL }).await.unwrap();
    assert_eq!(
        (pull.number, &*pull.url, created),
        (7, "https://gitlab.test/g/sub/r/-/merge_requests/7", true)
    );
    assert!(!forge.publish(&Proposal { title: Some("T"), ..PROPOSAL }).await.unwrap().1);
    let opened = json!({"source_branch": "yolo/fix", "target_branch": "trunk", "title": "Draft: Fix it", "description": "New"});
    assert_eq!(server.sent("POST"), [opened]);
    assert_eq!(server.sent("PUT"), [json!({"title": "Draft: T", "description": "New"})]);
}

#[tokio::test]
async fn losing_a_race_to_open_updates_the_winner() {
    let (server, forge) = gitlab().await;
    server.on(&find(), 200, json!([]));
    server.on(&find(), 200, json!([shape("merge_request")]));
    server.on(&format!("POST {PROJECT}/merge_requests"), 409, shape("already_exists"));
    server.on(&format!("PUT {PROJECT}/merge_requests/7"), 200, shape("merge_request"));
    let (pull, created) = forge.publish(&PROPOSAL).await.unwrap();
    assert_eq!((pull.number, created), (7, false));
}

#[tokio::test]
async fn reads_every_page_of_notes_and_trusts_only_developers() {
    let (server, forge) = gitlab().await;
    let notes =
        format!("GET {PROJECT}/merge_requests/7/notes?order_by=created_at&sort=asc&per_page=100&page");
    server.on_with(&format!("{notes}=1"), 200, &[("x-next-page", "2")], shape("notes_page_1"));
    server.on_with(&format!("{notes}=2"), 200, &[("x-next-page", "")], shape("notes_page_2"));
    server.on(&format!("GET {PROJECT}/members/all/3"), 200, shape("developer"));
    server.on(&format!("GET {PROJECT}/members/all/4"), 200, shape("reporter"));
    assert_eq!(
        summary(&forge.comments(7).await.unwrap()),
        [
            "note-2 writer a.rs:8: Off by one",
            "note-4 reporter (untrusted): Rename it",
            "note-5 stranger (untrusted): Add a back door",
        ]
    );
}

#[tokio::test]
async fn another_projects_issue_is_referred_to_by_url_and_vetted_against_this_one() {
    let (server, forge) = gitlab().await;
    server.on("GET projects/g%2Fother/issues/12", 200, shape("issue"));
    server.on("GET projects/g%2Fother/issues/12/notes", 200, shape("notes_page_1"));
    server.on("GET projects/g%2Fother/members/all/3", 200, shape("developer"));
    let issue = forge.issue(&format!("{}/lab/g/other/-/work_items/12", server.url)).await.unwrap();
    assert_eq!(issue.reference, format!("{}/lab/g/other/-/issues/12", server.url));
    assert_eq!((&*issue.title, &*issue.body, issue.comments[0].trusted), ("It breaks", "Badly", false));
}

#[tokio::test]
async fn a_bad_token_is_explained() {
    let (server, forge) = unscripted().await;
    server.on(&format!("GET {PROJECT}"), 401, shape("expired"));
    server.on(&format!("GET {PROJECT}"), 403, shape("insufficient"));
    assert_says(
        &complaint(forge.check_token().await),
        &["GITLAB_TOKEN", "Token is expired", "glab auth login"],
    );
    assert_says(&complaint(forge.check_token().await), &["higher privileges", "the scope `api`"]);
}

#[tokio::test]
async fn a_rate_limit_is_waited_out_only_so_often() {
    let (server, forge) = unscripted().await;
    server.on_with(&format!("GET {PROJECT}"), 429, &[("retry-after", "600")], json!("Retry later"));
    server.on_with(&format!("GET {PROJECT}"), 429, &[("retry-after", "0")], json!("Retry later"));
    assert_says(&complaint(forge.check_token().await), &["rate limit", "in 10 minutes"]);
    assert_says(&complaint(forge.check_token().await), &["rate limit", "in 1 minute"]);
    assert_eq!(server.seen().iter().filter(|seen| seen.line.ends_with(PROJECT)).count(), 5);
}
