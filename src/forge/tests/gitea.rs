//! What a real Gitea does only now and then. The tests of the command line run a real one.

use serde_json::{Value, json};

use super::github::shape;
use super::server::Server;
use super::*;

const LIST: &str = "GET repos/o/r/pulls?state=open";

async fn gitea() -> (Server, Forge) {
    let server = Server::start("/tea/api/v1/").await;
    server.on("GET version", 403, json!({"message": "Only signed in user is allowed to call APIs."}));
    server.on("GET repos/o/r", 200, shape("repository"));
    let user = User::with(&[("FORGEJO_TOKEN", TOKEN)]);
    let forge = user.connect(&format!("{}/tea/o/r", server.url), None).await.unwrap();
    (server, forge)
}

fn pull(number: u64) -> Value {
    let mut pull = shape("pull");
    pull["number"] = number.into();
    pull
}

#[tokio::test]
async fn waits_until_a_first_push_is_taken_in() {
    let (server, forge) = gitea().await;
    server.on("POST repos/o/r/pulls", 404, json!({"message": "not found"}));
    server.on("POST repos/o/r/pulls", 201, pull(1));
    assert!(forge.publish(&Proposal { draft: true, ..PROPOSAL }).await.unwrap().1);
    assert_eq!(server.sent("POST")[1]["title"], "WIP: Fix it");
}

#[tokio::test]
async fn the_later_of_two_twins_is_closed() {
    for (ours, is_first) in [(7, true), (8, false)] {
        let (server, forge) = gitea().await;
        server.on("GET repos/o/r/pulls?limit=1", 200, json!([]));
        server.on(LIST, 200, json!([]));
        server.on(LIST, 200, json!([pull(8), pull(7)]));
        server.on("POST repos/o/r/pulls", 201, pull(ours));
        server.on("PATCH repos/o/r/pulls/7", 201, pull(7));
        server.on("PATCH repos/o/r/pulls/8", 201, pull(8));
        let (kept, created) = forge.publish(&PROPOSAL).await.unwrap();
        assert_eq!((kept.number, created), (7, is_first));
        let closed = server.seen().into_iter().filter(|seen| seen.body["state"] == "closed");
        assert_eq!(closed.map(|seen| seen.line).collect::<Vec<_>>(), ["PATCH /tea/api/v1/repos/o/r/pulls/8"]);
    }
}

#[tokio::test]
async fn pages_by_the_total_and_passes_over_forks() {
    let (server, forge) = gitea().await;
    let mut from_fork = pull(3);
    from_fork["head"]["repo"]["id"] = 99.into();
    server.on("GET repos/o/r/pulls?limit=1", 200, json!([]));
    server.on_with(LIST, 200, &[("x-total-count", "2")], json!([from_fork]));
    server.on_with(LIST, 200, &[("x-total-count", "2")], json!([pull(7)]));
    assert_eq!(forge.find("yolo/fix").await.unwrap().unwrap().number, 7);
}
