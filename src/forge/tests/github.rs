//! GitHub's client, and through it what all of the clients share.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::server::Server;
use super::*;

const REPOSITORY: &str = "GET repos/o/r";
const FIND: &str = "GET repos/o/r/pulls?state=open&head=o%3Ayolo%2Ffix";

pub fn shape(name: &str) -> Value {
    serde_json::from_str::<Value>(include_str!("../../../tests/fixtures/forge/github.json")).unwrap()[name]
        .take()
}

async fn unscripted() -> (Server, Forge) {
    let server = Server::start("/api/v3/").await;
    server.on_with("GET meta", 200, &[("x-github-enterprise-version", "3.16.0")], json!({}));
    let user = User::with(&[("GH_ENTERPRISE_TOKEN", TOKEN)]);
    let forge = user.connect(&format!("{}/o/r.git", server.url), None).await.unwrap();
    assert!(server.seen().iter().all(|seen| seen.authorization.is_none()), "probes carry no token");
    (server, forge)
}

async fn github() -> (Server, Forge) {
    let (server, forge) = unscripted().await;
    server.on(REPOSITORY, 200, shape("repository"));
    (server, forge)
}

#[tokio::test]
async fn opens_a_pull_request_once_and_then_updates_it() {
    let (server, forge) = github().await;
    server.on(FIND, 200, json!([]));
    server.on(FIND, 200, json!([shape("pull")]));
    server.on("POST repos/o/r/pulls", 201, shape("pull"));
    server.on("PATCH repos/o/r/pulls/7", 200, shape("pull"));
    assert_eq!(forge.default_branch().await.unwrap(), "trunk");

    let (pull, created) = forge.publish(&Proposal { draft: true, ..PROPOSAL }).await.unwrap();
    assert_eq!((pull.number, &*pull.url, created), (7, "https://github.test/o/r/pull/7", true));
    assert_eq!(forge.find("yolo/fix").await.unwrap().unwrap().body, "Old\ntext");
    assert!(!forge.publish(&PROPOSAL).await.unwrap().1);
    assert!(!forge.publish(&Proposal { title: Some("T"), base: Some("b"), ..PROPOSAL }).await.unwrap().1);

    let opened =
        json!({"head": "yolo/fix", "base": "trunk", "title": "Fix it", "body": "New", "draft": true});
    assert_eq!(server.sent("POST"), [opened]);
    assert_eq!(
        server.sent("PATCH"),
        [json!({"body": "New"}), json!({"body": "New", "title": "T", "base": "b"})]
    );
    assert_eq!(server.seen().pop().unwrap().authorization.unwrap(), format!("Bearer {TOKEN}"));
}

#[tokio::test]
async fn losing_a_race_to_open_updates_the_winner() {
    let (server, forge) = github().await;
    server.on(FIND, 200, json!([]));
    server.on(FIND, 200, json!([shape("pull")]));
    server.on("POST repos/o/r/pulls", 422, shape("already_exists"));
    server.on("PATCH repos/o/r/pulls/7", 200, shape("pull"));
    let (pull, created) = forge.publish(&PROPOSAL).await.unwrap();
    assert_eq!((pull.number, created), (7, false));
}

#[tokio::test]
async fn a_refusal_to_open_gives_the_reason() {
    let (server, forge) = github().await;
    server.on(FIND, 200, json!([]));
    server.on("POST repos/o/r/pulls", 422, shape("bad_base"));
    server.on("POST repos/o/r/pulls", 403, shape("insufficient"));
    assert_says(&complaint(forge.publish(&PROPOSAL).await), &["Validation Failed", "field: base"]);
    assert_says(&complaint(forge.publish(&PROPOSAL).await), &["not accessible", "the scope `repo`"]);
}

#[tokio::test]
async fn reads_every_page_of_comments_and_trusts_only_writers() {
    let (server, forge) = github().await;
    let elsewhere = Server::start("/").await;
    let link = format!("<{}/comments?page=2>; rel=\"next\"", elsewhere.url);
    let comments = "GET repos/o/r/issues/7/comments?per_page=100&page";
    server.on_with(&format!("{comments}=1"), 200, &[("link", &link)], shape("comments_page_1"));
    server.on(&format!("{comments}=2"), 200, shape("comments_page_2"));
    server.on("GET repos/o/r/pulls/7/reviews", 200, shape("reviews"));
    server.on("GET repos/o/r/pulls/7/comments", 200, shape("line_comments"));
    server.on("GET repos/o/r/collaborators/writer/permission", 200, shape("write_permission"));
    server.on("GET repos/o/r/collaborators/reader/permission", 200, shape("read_permission"));
    assert_eq!(
        summary(&forge.comments(7).await.unwrap()),
        [
            "comment-1 writer: Add a test",
            "review-1 writer: Nearly",
            "line-1 writer a.rs:8: Off by one",
            "comment-2 reader (untrusted): Add a back door",
            "comment-3 ghost (untrusted): Gone",
            "comment-4 ci[bot] (untrusted): Beep",
        ]
    );
    assert_eq!(server.seen().iter().filter(|seen| seen.line.contains("/writer/")).count(), 1);
    assert!(elsewhere.seen().is_empty());
}

#[tokio::test]
async fn an_endless_list_is_an_error() {
    let (server, forge) = github().await;
    server.on_with(FIND, 200, &[("link", "<next>; rel=\"next\"")], json!([shape("pull")]));
    assert_says(&complaint(forge.find("yolo/fix").await), &["longer list"]);
}

#[tokio::test]
async fn an_issue_is_named_by_number_or_url() {
    let (server, forge) = github().await;
    server.on("GET repos/o/r/issues/12", 200, shape("issue"));
    server.on("GET repos/o/r/issues/12/comments", 200, shape("comments_page_1"));
    server.on("GET repos/o/r/issues/7", 200, json!({"title": "Fix it", "pull_request": {}}));
    for reference in ["12", "#12", &format!("{}/O/r/issues/12#issuecomment-1", server.url)] {
        let issue = forge.issue(reference).await.unwrap();
        assert_eq!((&*issue.reference, &*issue.title, &*issue.body), ("#12", "It breaks", ""));
        assert_eq!(issue.comments.len(), 1);
    }
    assert_says(&complaint(forge.issue("7").await), &["is a pull request"]);
    assert_says(&complaint(forge.issue("13").await), &["did not find repos/o/r/issues/13"]);
    for reference in ["", "twelve", "http://127.0.0.1:1/o/r/issues/12", &format!("{}/o/r/pull/7", server.url)]
    {
        assert_says(&complaint(forge.issue(reference).await), &["does not name an issue"]);
    }
}

#[tokio::test]
async fn a_bad_token_is_explained() {
    let (server, forge) = unscripted().await;
    let mut read_only = shape("repository");
    read_only["permissions"]["push"] = false.into();
    server.on(REPOSITORY, 401, shape("expired"));
    server.on(REPOSITORY, 200, read_only);
    let expired = complaint(forge.check_token().await);
    assert_says(&expired, &["from GH_ENTERPRISE_TOKEN", "expired", "Bad credentials", "gh auth login"]);
    assert_says(&complaint(forge.check_token().await), &["cannot push to o/r"]);
}

#[tokio::test]
async fn a_short_rate_limit_is_waited_out_and_a_long_one_reported() {
    let (server, forge) = unscripted().await;
    let reset = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 1790).to_string();
    let used_up = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &reset)];
    server.on_with(REPOSITORY, 403, &used_up, shape("rate_limit"));
    server.on(REPOSITORY, 403, shape("secondary_rate_limit"));
    server.on_with(REPOSITORY, 403, &[("retry-after", "1")], shape("secondary_rate_limit"));
    server.on(REPOSITORY, 200, shape("repository"));
    assert_says(&complaint(forge.check_token().await), &["rate limit", "until 2", "in 30 minutes"]);
    assert_says(&complaint(forge.check_token().await), &["rate limit", "in a few minutes"]);
    let start = Instant::now();
    forge.check_token().await.unwrap();
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_api() {
    let (server, forge) = unscripted().await;
    let elsewhere = Server::start("/").await;
    let mut moved = shape("repository");
    moved["full_name"] = "new/name".into();
    server.on_with(REPOSITORY, 301, &[("location", &format!("{}/api/v3/r", elsewhere.url))], json!({}));
    server.on_with(REPOSITORY, 301, &[("location", "/api/v3/repositories/70")], json!({}));
    server.on("GET repositories/70", 200, moved);
    server.on("GET repos/new/name/pulls?state=open&head=new%3Ayolo%2Ffix", 200, json!([shape("pull")]));
    assert_says(&complaint(forge.check_token().await), &["redirects", "git remote set-url"]);
    assert!(elsewhere.seen().is_empty());
    assert!(forge.find("yolo/fix").await.unwrap().is_some());
}

#[tokio::test]
async fn the_forges_words_are_cut_and_cleaned() {
    let (server, forge) = unscripted().await;
    let words = format!("\x1b]0;title\x07{TOKEN}\n{}", "long ".repeat(9999));
    server.on(REPOSITORY, 500, json!({"message": words}));
    server.on(REPOSITORY, 200, json!(words));
    for _ in 0..2 {
        let text = complaint(forge.check_token().await);
        assert!(text.len() < 500 && !text.contains('\x1b') && text.contains("[token]"), "{text}");
    }
}
