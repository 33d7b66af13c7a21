//! `yolo continue`, with the real agents.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::agents::{keys, script, task};
use crate::support::model::{Model, Script};
use crate::support::{Finished, Sandbox, Start};

pub fn model(first: &str, follow_ups: &[(&str, &str)]) -> Arc<Model> {
    let follow_ups = follow_ups.iter().map(|&(words, command)| (words.into(), command.into())).collect();
    Model::start(Script { follow_ups, ..script(first) })
}

fn follow_up(sandbox: &Sandbox, agent: &str, model: &Model, arguments: &[&str]) -> Finished {
    sandbox
        .yolo(&[&["continue", "--json"], arguments].concat())
        .envs(keys(agent, &model.url))
        .finish()
        .expect(0)
}

fn last_request(model: &Model) -> String {
    model.requests.lock().unwrap().last().unwrap().1.clone()
}

fn id(attempt: &Value) -> &str {
    attempt["id"].as_str().unwrap()
}

fn resumes(agent: &str) {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir sub; echo > sub/notes; git add -A; git commit -qm Notes");
    let model = model(
        "echo $((6 * 7))-was-seen",
        &[("now write it", "echo one >> notes"), ("now add more", "echo two >> notes")],
    );
    let mut question = task(&sandbox, agent, &model.url, &["--json", "look around"]);
    let first = question.current_dir(sandbox.repo.join("sub")).finish().expect(0).attempt();
    assert_eq!(first["branch"], Value::Null);

    let second = follow_up(&sandbox, agent, &model, &[id(&first), "now write it"]).attempt();
    let third = follow_up(&sandbox, agent, &model, &["now add more"]).attempt();
    // Only the agent's own conversation holds what its first command printed.
    assert!(
        last_request(&model).contains("42-was-seen") && !last_request(&model).contains("An agent was asked")
    );
    assert_eq!(
        (&third["branch"], &third["usage"]),
        (&second["branch"], &json!({"input_tokens": 200, "output_tokens": 40, "cached_tokens": 20}))
    );
    assert_eq!(
        sandbox.sh(&format!("git rev-list --count main..{0}; git show {0}:sub/notes", third["branch"])),
        "2\n\none\ntwo"
    );
    sandbox.assert_tidy();
}

#[test]
fn claude_code_resumes_its_conversation() {
    resumes("claude");
}

#[test]
fn codex_resumes_its_conversation() {
    resumes("codex");
}

#[test]
fn a_follow_up_builds_on_the_users_commits_and_leaves_a_checked_out_branch_alone() {
    let sandbox = Sandbox::new();
    sandbox.made(&["--branch", "result", "--check", "test -e first"], "echo 1 > first");
    sandbox.sh("git switch -q result; echo 2 > mine; git add mine; git commit -qm Mine");
    let (model, before) = (model("cat first mine > both", &[]), sandbox.sh("git rev-parse result"));
    let attempt =
        follow_up(&sandbox, "codex", &model, &["join them"]).says("result is checked out").attempt();
    assert!(last_request(&model).contains("This command was run: sh -ec 'echo 1 > first'"));
    assert_eq!((sandbox.sh("git rev-parse result"), &attempt["check"]["passed"]), (before, &json!(true)));
    assert_eq!(sandbox.sh(&format!("git show {}:both", attempt["branch"])), "1\n2");
}

#[test]
fn onto_carries_the_work_to_a_newer_base_and_the_agent_resolves_conflicts() {
    let sandbox = Sandbox::new();
    let first =
        sandbox.made(&["--patch", "../first.patch"], "echo theirs > hello.txt; echo 1 > new")["attempts"][0]
            .take();
    let model = model(
        "ls > listing",
        &[("Resolve the conflicts", "grep -v '^[<=>]' hello.txt > both; mv both hello.txt")],
    );

    sandbox.sh("echo 1 > later; git add later; git commit -qm Later");
    let clean = follow_up(&sandbox, "codex", &model, &[id(&first), "--onto", "main"]).attempt();
    assert_eq!(
        sandbox.sh(&format!(
            "git merge-base --is-ancestor main {0}; git show {0}:listing | xargs",
            clean["branch"]
        )),
        "hello.txt later listing new"
    );

    sandbox.sh("echo ours > hello.txt; git commit -qam Ours");
    let resolved = follow_up(&sandbox, "codex", &model, &[id(&clean), "--onto", "main"])
        .says("conflicts to resolve in hello.txt")
        .attempt();
    assert_eq!(sandbox.sh(&format!("git rev-parse {}", clean["branch"])), clean["commit"]);
    sandbox.yolo(&["apply", id(&resolved)]).finish().expect(0);
    assert_eq!(sandbox.sh("cat hello.txt new"), "ours\ntheirs\n1");
}

#[test]
fn a_follow_up_that_does_nothing_loses_and_one_that_leaves_markers_fails() {
    let sandbox = Sandbox::new();
    sandbox.made(&[], "echo theirs > hello.txt");
    let model = model("[ $YOLO_ATTEMPT = 1 ] || seq 9 > more", &[("Resolve the conflicts", "true")]);
    let report = follow_up(&sandbox, "codex", &model, &["-n2", "add more"]).json();
    assert_eq!(
        (&report["best"], &report["attempts"][0]["reason"]),
        (&report["attempts"][1]["id"], &json!("changed nothing"))
    );

    sandbox.sh("echo ours > hello.txt; git commit -qam Ours");
    let mut onto = sandbox.yolo(&["continue", "--onto", "main"]);
    onto.envs(keys("codex", &model.url)).finish().expect(1).says("conflict markers are left in hello.txt");
}
