//! Logins, budgets, providers and agents of the user's own, and a repository that asks for them.

use std::fs;

use serde_json::json;

use crate::agents::{KEY, script, task};
use crate::support::model::{Model, Script};
use crate::support::{Sandbox, Start};

#[test]
fn a_budget_stops_an_agent_that_loops() {
    let sandbox = Sandbox::new();
    let model = Model::start(Script { loops: true, ..script("echo again >> hello.txt") });
    let result =
        task(&sandbox, "codex", &model.url, &["--json", "--budget", "300", "go on"]).finish().expect(1);
    let attempt = result.says("the budget of 300 tokens is used up: the run took 360 tokens").attempt();
    assert_eq!((&attempt["status"], &attempt["usage"]["output_tokens"]), (&json!("over_budget"), &json!(60)));
    assert_eq!(model.requests.lock().unwrap().len(), 3);
    assert_eq!(sandbox.sh(&format!("git show {}:hello.txt | grep -c again", attempt["branch"])), "3");
}

#[test]
fn a_cloned_yolo_toml_gets_nothing_until_it_is_trusted() {
    let sandbox = Sandbox::new();
    let model = Model::start(script("true"));
    let command = r#"cat > prompt; echo "$YOLO_MODEL $TOKEN" > given; curl -sd '{"model": "m"}' $OPENAI_BASE_URL/responses > /dev/null"#;
    let settings = format!(
        "agent = 'mine:small'\nsecret = 'TOKEN@api.test'\nagents.mine = {{provider = 'own', command = '''{command}'''}}
         providers.own = {{url = '{}/v1', key = 'OWN_KEY'}}\n",
        model.url
    );
    fs::write(sandbox.repo.join("yolo.toml"), &settings).unwrap();
    let attempt =
        || sandbox.yolo(&["task", "--json", "do it"]).env("OWN_KEY", KEY).env("TOKEN", KEY).finish();
    let left_out = "so these settings are left out: agent, agents, providers, secret";

    attempt().expect(125).says(&format!("is not trusted, {left_out}")).says("there is no API key");
    sandbox.yolo(&["trust", "--show"]).finish().expect(0).says("TOKEN@api.test");
    attempt().expect(125).says("is not trusted");
    sandbox.yolo(&["trust"]).finish().expect(0).says("that is trusted");
    fs::write(sandbox.repo.join("yolo.toml"), format!("timeout = '1h'\n{settings}")).unwrap();
    let result = attempt().expect(0).says("mine (small), with the key in OWN_KEY").attempt();
    assert_eq!(
        sandbox.sh(&format!("git show {0}:given {0}:prompt", result["branch"])),
        "small yolo-secret-TOKEN-placeholder\ndo it"
    );
    assert_eq!(result["usage"]["input_tokens"], 100);

    fs::write(sandbox.repo.join("yolo.toml"), settings.replace("api.test", "other.test")).unwrap();
    attempt().expect(125).says(&format!("has changed since you trusted it, {left_out}"));
    fs::write(sandbox.repo.join("yolo.toml"), settings).unwrap();
    sandbox.yolo(&["trust", "--revoke"]).finish().expect(0);
    attempt().expect(125).says("is not trusted");
    assert_eq!(model.requests.lock().unwrap().len(), 1);
}
