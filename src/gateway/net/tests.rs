//! Requests through the gateway to real servers on loopback.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{Access, Allowance, Mode, Network, Pattern};
use crate::gateway::Gateway;
use crate::gateway::rig::{Rig, Server, ask, assert_has, connect, echo, reply, server};
use crate::registry::{Ecosystem, Registry};

const SECRET: &str = "made-up/4f1c9e7a2b8d";
const PLACEHOLDER: &str = "yolo-secret-TOKEN-placeholder";

/// It repeats each request, unless the path asks for something else.
fn site() -> (Arc<Server>, u16, Pattern) {
    let site = server(|request| match request.uri().path() {
        "/simple/a/" => reply(200, &[("content-type", "text/html")], r#"<a href="/files/a.whl#sha256=0">"#),
        "/simple/moved" | "/simple/out" => reply(302, &[("location", "/files/moved")], ""),
        "/simple/private" if !request.headers().contains_key("authorization") => reply(401, &[], ""),
        "/packed" => reply(200, &[("content-encoding", "br")], "unreadable"),
        "/socket" => reply(101, &[("connection", "upgrade"), ("upgrade", "websocket")], ""),
        _ => reply(200, &[("x-asked", &request.uri().to_string())], echo(request)),
    });
    let (port, pattern) = (site.address.port(), site.address.to_string().parse().unwrap());
    (site, port, pattern)
}

fn registry(port: u16) -> Vec<Registry> {
    let url = format!("http://127.0.0.1:{port}/simple/").parse().unwrap();
    let authorization = Some(format!("Basic {}", BASE64_STANDARD.encode(format!("user:{SECRET}"))).into());
    vec![Registry { ecosystem: Ecosystem::Pip, url, is_default: false, authorization, proxy: None }]
}

#[tokio::test]
async fn an_allowed_host_gets_downloads_and_nothing_of_the_guests() {
    let (rig, (site, port, host)) = (Rig::new(&[]), site());
    let network =
        rig.network(Mode::Allowlist, &Access { allow: vec![host], ..Access::default() }, Vec::new());
    let gateway = Gateway::new(&network, None);
    let head = "GET /a\nauthorization: LEAK\ncookie: LEAK\nx-http-method-override: LEAK\nrange: bytes=1-";
    assert_has(&ask(&gateway, port, head, "").await, "range: bytes=1-");
    for (head, body, why) in [
        ("PUT /a", "LEAK", "sending to it is not allowed"),
        ("GET /a", "LEAK", "sending"),
        ("POST /a.git/git-upload-pack", "LEAK", "sending"),
        ("GET /socket\nupgrade: websocket", "", "sending"),
        ("GET /LEAK\nhost: other.test", "", "names another host"),
        ("GET /LEAK\nhost: 127.0.0.1:1", "", "names another host"),
        ("GET http://other.test/LEAK", "", "names another host"),
        ("CONNECT other.test:443", "", "names another host"),
    ] {
        let reply = ask(&gateway, port, head, body).await;
        assert_has(&reply, &format!("HTTP/1.1 403 yolo: refused localhost:{port}, because"));
        assert_has(&reply, why);
    }
    assert_has(
        &ask(&gateway, port, "POST /-/npm/v1/security/audits/quick", "LEAK").await,
        "only the bulk audit",
    );
    assert!(site.lines() == ["GET /a"] && !site.everything().contains("LEAK"), "{}", site.everything());
    assert_eq!(rig.notices().len(), 2);
}

#[tokio::test]
async fn a_registry_opens_its_prefix_and_the_files_that_it_names() {
    let (rig, (site, port, _)) = (Rig::new(&[]), site());
    let network = rig.network(Mode::Allowlist, &Access::default(), registry(port));
    let gateway = Gateway::new(&network, None);
    for (path, status) in [
        ("/packages/locked.whl", 200),
        ("/files/a.whl", 403),
        ("/simple/a/", 200),
        ("/files/a.whl", 200),
        ("/files/a.whl?LEAK", 403),
        ("/simple/%2e%2e%2fadmin", 403),
        ("/simple/out?to=anywhere", 302),
        ("/files/moved", 403),
        ("/simple/moved", 302),
        ("/files/moved", 200),
    ] {
        assert_has(&ask(&gateway, port, &format!("GET {path}"), "").await, &format!("HTTP/1.1 {status}"));
    }
    assert_eq!(site.lines().len(), 6);
    assert!(!ask(&gateway, port, "GET /files/a.whl\nuser-agent: LEAK", "").await.contains("LEAK"));
}

#[tokio::test]
async fn a_registrys_token_is_added_only_on_request_and_only_to_read() {
    let (rig, (site, port, host)) = (Rig::new(&[]), site());
    let network = rig.network(Mode::Allowlist, &Access::default(), registry(port));
    assert_has(&ask(&Gateway::new(&network, None), port, "GET /simple/private", "").await, "HTTP/1.1 401");
    assert_has(&rig.notices().concat(), &format!("--registry-token {host}"));

    let access = Access { registry_tokens: vec![host.clone()], allow_write: vec![host], ..Access::default() };
    let network = rig.network(Mode::Allowlist, &access, registry(port));
    let gateway = Gateway::new(&network, None);
    assert_has(&ask(&gateway, port, "GET /simple/private", "").await, "authorization: Basic ****");
    for head in ["PUT /simple/a", "GET /elsewhere"] {
        assert_has(&ask(&gateway, port, head, "").await, "HTTP/1.1 200");
    }
    assert_eq!(site.everything().matches(&BASE64_STANDARD.encode(format!("user:{SECRET}"))).count(), 1);
}

#[tokio::test]
async fn a_secret_goes_to_its_host_alone_and_never_comes_back() {
    let (rig, (own, port, host), (other, other_port, other_host)) =
        (Rig::new(&[("TOKEN", SECRET)]), site(), site());
    let secrets = vec![format!("TOKEN@{host}").parse().unwrap()];
    let network = rig.network(
        Mode::Allowlist,
        &Access { secrets, allow_write: vec![other_host], ..Access::default() },
        Vec::new(),
    );
    let gateway = Gateway::new(&network, None);
    let login = |password| BASE64_STANDARD.encode(format!("user:{password}"));
    let head = format!(
        "GET /a?key={PLACEHOLDER}\nx-key: {PLACEHOLDER}\nauthorization: Basic {}\nrange: bytes=0-3\naccept-encoding: gzip",
        login(PLACEHOLDER)
    );
    let echoed = ask(&gateway, port, &head, "").await;
    for form in [SECRET, &SECRET.replace('/', "%2F"), &login(SECRET)] {
        assert_has(&own.everything(), form);
        assert!(!echoed.contains(&form[form.len() - 8..]), "{echoed}");
    }
    assert!(echoed.contains("accept-encoding: identity") && !echoed.contains("range"), "{echoed}");
    assert_has(&ask(&gateway, port, "GET /packed", "").await, "could not be blanked");

    assert_has(&ask(&gateway, other_port, &head, "").await, PLACEHOLDER);
    assert!(!other.everything().contains("4f1c"));
}

#[tokio::test]
async fn allowing_a_host_takes_effect_at_once() {
    let (rig, (site, port, host)) = (Rig::new(&[]), site());
    let network = rig.network(Mode::Allowlist, &Access::default(), Vec::new());
    let gateway = Gateway::new(&network, None);
    for _ in 0..3 {
        assert_has(&ask(&gateway, port, "GET /a", "").await, "HTTP/1.1 403");
    }
    let hint = format!("yolo allow {host} --run r4n  # or, for a new run: --allow {host}");
    assert_eq!(rig.notices(), [format!("refused {host}, because it is not an allowed host: {hint}")]);

    Network::allowances(rig.folder.path()).add(&Allowance { host: host.clone(), writes: true }).unwrap();
    assert_has(&ask(&gateway, port, "PUT /a\nauthorization: mine", "work").await, "authorization: mine");
    let echoed = connect(&gateway, port, async |mut stream| {
        stream
            .write_all(b"GET /socket HTTP/1.1\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\nframe\n")
            .await
            .unwrap();
        let mut lines = BufReader::new(stream).lines();
        while !lines.next_line().await.unwrap().unwrap().is_empty() {}
        lines.next_line().await.unwrap()
    });
    assert_eq!(echoed.await.unwrap(), "frame");
    assert_eq!(site.lines(), ["PUT /a", "GET /socket"]);
    let traffic = gateway.traffic.take();
    assert_eq!((traffic.reached, traffic.denied), ([host.to_string()].into(), [host.to_string()].into()));
}

#[tokio::test]
async fn neither_end_of_the_scale_reaches_loopback() {
    let (rig, (site, port, _)) = (Rig::new(&[]), site());
    for (mode, registries, why) in [
        (Mode::Off, registry(port), "the network is off"),
        (Mode::Open, Vec::new(), "its address is private"),
    ] {
        let network = rig.network(mode, &Access::default(), registries);
        assert_has(&ask(&Gateway::new(&network, None), port, "GET /simple/a/", "").await, why);
    }
    assert_eq!(site.everything(), "");
}
