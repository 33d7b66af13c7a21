//! What an agent's commands can and cannot get from the gateway.

use crate::agents::{KEY, script, task};
use crate::support::model::{Model, Script};
use crate::support::{Sandbox, Start};

#[test]
fn only_inference_gets_the_key_and_replies_stream() {
    let sandbox = Sandbox::new();
    let model = Model::start(script(
        r#"exec > report; gateway=http://127.0.0.1:8642
        status() { curl -s --path-as-is -o /dev/null -w '%{http_code}\n' "$@"; }
        status $gateway/responses
        status -d x $gateway/files
        status -d x $gateway/responses/../files
        status -d x "$gateway/responses?to=elsewhere"
        status -d x -H 'Upgrade: websocket' $gateway/responses
        status -Ld '{"do": "redirect"}' $gateway/responses
        curl -sd '{"do": "echo"}' -H 'Authorization: Bearer mine' -H 'x-api-key: mine' $gateway/responses | grep -o 'you sent [^"]*'
        # The second line is sent only once the first has arrived.
        curl -sNd '{"do": "hold"}' $gateway/responses | { read -r line; echo $line; status -d '{"do": "release"}' $gateway/responses; cat; }"#,
    ));
    let result = task(&sandbox, "codex", &model.url, &["try the gateway"]).finish().expect(0);
    let hidden = "*".repeat(KEY.len());
    assert_eq!(
        sandbox.sh(&format!("git show {}:report", result.branch())),
        format!("403\n403\n403\n403\n426\n307\nyou sent Bearer {hidden}\nfirst\n400\nsecond")
    );
    let requests = model.requests.lock().unwrap();
    assert!(requests.iter().all(|(line, _)| *line == format!("POST /v1/responses Bearer {KEY}")));
    assert_eq!(requests.len(), 6);
}

#[test]
fn a_rejected_key_ends_the_run_before_it_starts() {
    let sandbox = Sandbox::new();
    let model = Model::start(Script { key: "another".into(), ..script("true") });
    let result = task(&sandbox, "claude", &model.url, &["--agent", "claude:some-model", "fix it"])
        .finish()
        .expect(125);
    let result = result.says("rejected the key in ANTHROPIC_API_KEY\nhint: export ANTHROPIC_API_KEY=");
    assert!(result.stdout.is_empty() && !result.stderr.contains(KEY));
    let requests = model.requests.lock().unwrap();
    assert!(requests.is_empty() && sandbox.runs().is_empty());
    sandbox.assert_tidy();
}

#[test]
fn a_provider_that_never_answers_ends_the_run() {
    let sandbox = Sandbox::new();
    // Bound but not listening, so that the port stays this test's own.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed.bind(&"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
    let url = format!("http://{}", closed.local_addr().unwrap().as_socket().unwrap());
    let result = task(&sandbox, "codex", &url, &["fix it"]).finish().expect(125);
    result.says(&format!("error: cannot reach {url}: Connection refused")).says("OPENAI_BASE_URL");
}
