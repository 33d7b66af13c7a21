//! Requests through the gateway to a scripted provider on loopback.

use std::rc::Rc;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use yolo_protocol::layout::GATEWAY_PORT;

use super::{ANTHROPIC, Account, Budget, Cap, Credential, Fault, Model, Prices, Provider};
use crate::gateway::rig::{Rig, ask, assert_has, connect, reply, server};
use crate::gateway::{Access, Gateway, Mode, Network};

const USED: &str = r#"{"usage": {"input_tokens": 100, "output_tokens": 20}}"#;

struct Run {
    rig: Rig,
    network: Network,
    account: Account,
    budget: Rc<Budget>,
}

impl Run {
    fn new(rig: Rig, provider: std::net::SocketAddr, cap: Option<Cap>) -> Self {
        let provider = Provider {
            api: &ANTHROPIC,
            url: format!("http://{provider}").parse().ok(),
            key: None,
            takes_login: rig.folder.path().join(".claude").exists(),
        };
        let credential =
            Credential::find(&rig.host, &[("anthropic".into(), provider)].into(), "anthropic", true);
        let account = Account::new(credential.unwrap().unwrap()).unwrap();
        Self {
            network: rig.network(Mode::Off, &Access::default(), Vec::new()),
            rig,
            account,
            budget: Budget::new(cap, Prices::new()),
        }
    }

    fn attempt(&self, allows_remote_tools: bool) -> Gateway<'_> {
        Gateway::new(
            &self.network,
            Some(Model::new(&self.account, &self.budget, allows_remote_tools, &self.rig.reporter)),
        )
    }
}

async fn infer(gateway: &Gateway<'_>, body: &str) -> String {
    ask(gateway, GATEWAY_PORT, "POST /v1/messages", body).await
}

#[tokio::test]
async fn the_providers_own_tools_are_off_unless_allowed() {
    let provider = server(|_| reply(200, &[], USED));
    let (run, search) =
        (Run::new(Rig::new(&[]), provider.address, None), r#"{"tools": [{"type": "web_fetch_1"}]}"#);
    assert_has(&infer(&run.attempt(false), search).await, "would make the provider reach out (web_fetch_1)");
    assert_has(&infer(&run.attempt(false), "{tools: []}").await, "only a JSON object");
    assert_has(
        &ask(&run.attempt(false), GATEWAY_PORT, "POST /v1/messages\ncontent-encoding: zstd", "{}").await,
        "HTTP/1.1 415",
    );
    assert_has(&run.rig.notices().concat(), "--provider-tools");
    assert!(provider.lines().is_empty());
    assert_has(&infer(&run.attempt(true), search).await, USED);
}

#[tokio::test]
async fn one_budget_stops_every_attempt() {
    let provider = server(|_| reply(200, &[], USED));
    // Each request takes 120 tokens, which for this model cost $0.0006.
    for (cap, allowed) in [(Cap::Tokens(500.0), 5), (Cap::Dollars(0.002), 4)] {
        let (run, before) = (Run::new(Rig::new(&[]), provider.address, Some(cap)), provider.lines().len());
        let attempts = [run.attempt(false), run.attempt(false)];
        let requests =
            attempts.iter().cycle().take(20).map(|attempt| infer(attempt, r#"{"model": "claude-sonnet-9"}"#));
        futures::future::join_all(requests).await;
        assert_eq!(provider.lines().len() - before, allowed);
        let models = || attempts.iter().flat_map(|attempt| &attempt.model);
        assert!(models().all(|model| matches!(model.fault(), Some(Fault::Budget(_)))));
        assert_eq!(
            models().filter_map(Model::usage).map(|used| used.output_tokens).sum::<u64>(),
            20 * allowed as u64
        );
    }
}

#[tokio::test]
async fn hanging_up_before_the_count_does_not_spare_the_budget() {
    let provider = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let run = Run::new(Rig::new(&[]), provider.local_addr().unwrap(), Some(Cap::Tokens(500.0)));
    let body = format!(r#"{{"system": "{}"}}"#, "word ".repeat(500));
    connect(&run.attempt(false), GATEWAY_PORT, async |mut stream| {
        let request = format!("POST /v1/messages HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).await.unwrap();
        let (mut reply, _) = provider.accept().await.unwrap();
        reply.read_u8().await.unwrap();
        reply.write_all(b"HTTP/1.1 200 OK\r\n\r\ndata: {}\n\n").await.unwrap();
        stream.read_u8().await.unwrap();
        assert!(run.budget.check().is_ok());
        reply
    })
    .await;
    assert_has(&run.budget.check().unwrap_err().message, "took an estimated");
}

#[tokio::test]
async fn a_rate_limit_holds_all_attempts_back_and_fails_none() {
    static ARRIVALS: Mutex<Vec<Instant>> = Mutex::new(Vec::new());
    let provider = server(|_| {
        let mut arrivals = ARRIVALS.lock().unwrap();
        arrivals.push(Instant::now());
        if arrivals.len() == 1 { reply(429, &[("retry-after", "1")], "") } else { reply(200, &[], USED) }
    });
    let run = Run::new(Rig::new(&[]), provider.address, None);
    let (first, second) = (run.attempt(false), run.attempt(false));
    let later = async {
        assert_has(&next_notice(&run.rig).await, "all attempts wait 1s");
        infer(&second, "{}").await
    };
    let replies = <[_; 2]>::from(tokio::join!(infer(&first, "{}"), later));
    replies.iter().for_each(|reply| assert_has(reply, USED));
    let arrivals = ARRIVALS.lock().unwrap();
    assert!(arrivals.len() == 3 && arrivals[1] - arrivals[0] >= Duration::from_secs(1), "{arrivals:?}");
}

#[tokio::test]
async fn a_login_that_expires_or_is_revoked_pauses_the_request() {
    let provider = server(|request| match request.headers()["authorization"].to_str().unwrap() {
        "Bearer renewed"
            if request.headers()["anthropic-beta"] == "oauth-2025-04-20" && request.body().len() == 2 =>
        {
            reply(200, &[], USED)
        }
        _ => reply(401, &[], ""),
    });
    for (token, expiry, arrivals) in [("expired", 1, 0), ("revoked", u32::MAX, 2)] {
        let rig = Rig::new(&[]);
        let file = rig.folder.path().join(".claude/.credentials.json");
        let log_in = |token: &str, expiry: u32| {
            let login = format!(
                r#"{{"accessToken": "{token}", "refreshToken": "refresh", "expiresAt": {expiry}000}}"#
            );
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(&file, format!(r#"{{"claudeAiOauth": {login}}}"#)).unwrap();
        };
        log_in(token, expiry);
        let run = Run::new(rig, provider.address, None);
        let attempt = run.attempt(false);
        let user = async {
            assert_has(&next_notice(&run.rig).await, "paused until you log in again: claude auth login");
            assert!(attempt.model.as_ref().unwrap().is_paused());
            log_in("renewed", u32::MAX);
        };
        assert_has(&tokio::join!(infer(&attempt, "{}"), user).0, USED);
        assert_eq!(provider.everything().matches(token).count(), arrivals);
        assert_has(&infer(&attempt, r#"{"of": "the guest's making"}"#).await, "HTTP/1.1 401");
        assert!(run.account.expiry().is_none());
    }
    assert!(!provider.everything().contains("refresh"));
}

async fn next_notice(rig: &Rig) -> String {
    for _ in 0..6000 {
        match rig.notices().pop() {
            Some(notice) => return notice,
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
    panic!("there was no notice");
}
