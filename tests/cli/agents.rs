//! The real agents, in the VM, against the scripted model.

use std::fs;
use std::io::Read;
use std::process::Command;
use std::sync::Arc;

use serde_json::json;

use crate::support::model::{Model, Script};
use crate::support::{Finished, Sandbox, Start};

pub const KEY: &str = "sk-real-4f1c9e7a2b8d6035";
/// Matches the key without being it, or the search would find itself.
const KEY_PATTERN: &str = "sk-real-4f1c9e7[a]2b8d6035";

fn calculator() -> Sandbox {
    let sandbox = Sandbox::named("sandbox");
    sandbox.sh(r#"
        git init -q
        echo 'add() { echo $(($1 - $2)); }' > calculator.sh
        echo '. ./calculator.sh; if [ "$(add 2 3)" = 5 ]; then echo TEST""PASSED; else echo TEST""FAILED; fi' > test.sh
        git add -A && git commit -qm 'feat(calculator): add numbers'
    "#);
    sandbox
}

pub fn script(command: &str) -> Script {
    Script { key: KEY.into(), command: command.into(), answer: "Done.".into(), ..Script::default() }
}

/// `yolo task`, for a user who has only this agent's key.
pub fn task(sandbox: &Sandbox, agent: &str, url: &str, arguments: &[&str]) -> Command {
    let mut command = sandbox.yolo(&[&["task"], arguments].concat());
    command.envs(keys(agent, url));
    command
}

pub fn keys(agent: &str, url: &str) -> [(&'static str, String); 2] {
    match agent {
        "claude" => [("ANTHROPIC_API_KEY", KEY.into()), ("ANTHROPIC_BASE_URL", url.into())],
        _ => [("OPENAI_API_KEY", KEY.into()), ("OPENAI_BASE_URL", format!("{url}/v1"))],
    }
}

/// Whether each text is anywhere in the guest's memory, read from the host while the VM runs.
fn in_guest_memory<const N: usize>(sandbox: &Sandbox, texts: [&str; N]) -> [bool; N] {
    let descriptors =
        sandbox.processes().into_iter().flat_map(|process| fs::read_dir(process.join("fd"))).flatten();
    let is_memory = |path: &std::path::PathBuf| {
        fs::read_link(path).is_ok_and(|target| target.to_string_lossy().starts_with("/memfd:"))
            && fs::metadata(path).unwrap().len() == 1 << 30
    };
    let mut memory =
        fs::File::open(descriptors.map(|entry| entry.unwrap().path()).find(is_memory).unwrap()).unwrap();
    let (mut found, mut window) = ([false; N], Vec::new());
    while memory.by_ref().take(1 << 20).read_to_end(&mut window).unwrap() > 0 {
        for (found, text) in found.iter_mut().zip(texts) {
            *found |= memchr::memmem::find(&window, text.as_bytes()).is_some();
        }
        window.drain(..window.len() - 100);
    }
    found
}

fn fixes_the_failing_test(agent: &str, announcement: &str, request: &str) {
    let sandbox = calculator();
    // The guest waits on the model until the host has searched its memory.
    let command = format!(
        "sh test.sh; sed -i 's/ - / + /' calculator.sh; sh test.sh
         search() {{ sudo sh -c \"grep -rlas -D skip '$1' /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/cmdline \
             /proc/1/root/run/yolo/scratch /run/yolo/share/seed /workspace /etc\" | wc -l; }}
         echo key found $(search '{KEY_PATTERN}') times
         [ $(search 'yolo-place[h]older') -gt 0 ] && echo placeholder'' found
         curl -sd '{{\"do\": \"hold\"}}' http://127.0.0.1:8642{}",
        if agent == "claude" { "/v1/messages" } else { "/responses" }
    );
    let answer = "The sum subtracted.\n\n<commit-message>\nfix(calculator): make add add\n\nIt subtracted.\n</commit-message>";
    let model = Model::start(Script { answer: answer.into(), ..script(&command) });

    let running = task(&sandbox, agent, &model.url, &["--json", "fix the failing test"])
        .start()
        .wait_for("$ sh test.sh");
    let is_held = || model.requests.lock().unwrap().iter().any(|(_, body)| body == r#"{"do": "hold"}"#);
    assert!(crate::support::eventually(|| is_held() || sandbox.processes().is_empty()));
    assert_eq!(in_guest_memory(&sandbox, [KEY, "yolo-placeholder"]), [false, true]);
    model.release.notify_one();
    let result = running
        .finish()
        .expect(0)
        .says(announcement)
        .says("\nThe sum subtracted.\n")
        .says("calculator.sh  +1 -1");
    let result = result.says("tokens: 200 in, 40 out, 20 cached").says("yolo apply ");

    let attempt = result.attempt();
    let branch = attempt["branch"].as_str().unwrap();
    assert_eq!((&attempt["status"], &attempt["answer"]), (&json!("done"), &json!("The sum subtracted.")));
    assert_eq!(attempt["usage"], json!({"input_tokens": 200, "output_tokens": 40, "cached_tokens": 20}));
    assert_eq!(sandbox.sh(&format!("git diff --name-only main {branch}")), "calculator.sh");
    assert_eq!(
        sandbox.sh(&format!("git log --format='%an <%ae>%n%B' main..{branch}")),
        "Test User <user@example.test>\nfix(calculator): make add add\n\nIt subtracted."
    );
    assert_eq!(sandbox.sh(&format!("git checkout -q {branch} && sh test.sh")), "TESTPASSED");

    let requests = model.requests.lock().unwrap();
    let [(first, prompt), _held, (last, outcome)] = &requests[..] else {
        panic!("{} requests", requests.len())
    };
    assert_eq!([first, last], [request, request]);
    assert!(prompt.contains("fix the failing test") && prompt.contains("feat(calculator): add numbers"));
    for line in ["TESTFAILED", "TESTPASSED", "key found 0 times", "placeholder found"] {
        assert!(outcome.contains(line), "{line}: {}", &outcome[outcome.len().saturating_sub(3000)..]);
    }
    assert!(!result.stderr.contains(KEY) && !result.stdout.contains(KEY));
    assert_eq!(sandbox.sh(&format!("grep -rl {KEY} .. | wc -l")), "0");
    sandbox.assert_tidy();
}

#[test]
fn claude_code_fixes_a_failing_test_without_the_key() {
    let request = format!("POST /v1/messages?beta=true {KEY}");
    fixes_the_failing_test("claude", "Claude Code, with the key in ANTHROPIC_API_KEY", &request);
}

#[test]
fn codex_fixes_a_failing_test_without_the_key() {
    fixes_the_failing_test(
        "codex",
        "Codex, with the key in OPENAI_API_KEY",
        &format!("POST /v1/responses Bearer {KEY}"),
    );
}

/// `agent` gets its provider from `variables`.
fn finishes_a_task(sandbox: &Sandbox, agent: &str, model: &Model, variables: &[(&str, &str)]) -> Finished {
    let mut task = sandbox.yolo(&["task", "--json", "--agent", agent, "fix the failing test"]);
    let result = task.envs(variables.iter().copied()).finish().expect(0).says("$ sed -i");
    let attempt = result.attempt();
    assert_eq!((&attempt["answer"], &attempt["denied"]), (&json!("It adds now."), &json!([])));
    assert_eq!(attempt["usage"], json!({"input_tokens": 200, "output_tokens": 40, "cached_tokens": 20}));
    assert_eq!(sandbox.sh(&format!("git diff --name-only main {}", attempt["branch"])), "calculator.sh");
    let prompt = model.requests.lock().unwrap()[0].1.clone();
    assert!(prompt.contains("fix the failing test") && prompt.contains("feat(calculator): add numbers"));
    sandbox.assert_tidy();
    result
}

fn mender(key: &str) -> Arc<Model> {
    Model::start(Script {
        key: key.into(),
        answer: "It adds now.".into(),
        ..script("sed -i 's/ - / + /' calculator.sh")
    })
}

#[test]
fn gemini_cli_finishes_a_task() {
    let model = mender(KEY);
    let variables = [("GEMINI_API_KEY", KEY), ("GOOGLE_GEMINI_BASE_URL", &model.url)];
    finishes_a_task(&calculator(), "gemini:gemini-3.8-flash", &model, &variables)
        .says("with the key in GEMINI_API_KEY");
    assert!(!model.requests.lock().unwrap()[0].1.contains("\"name\":\"google_web_search"));
}

#[test]
fn opencode_finishes_a_task_with_a_local_model_and_no_key() {
    let (sandbox, model) = (calculator(), mender(""));
    sandbox.sh(&format!("echo 'providers.local.url = \"{}/v1\"' >> ~/.config/yolo/config.toml", model.url));
    finishes_a_task(&sandbox, "opencode:local/small:8b", &model, &[("OPENAI_API_KEY", KEY)])
        .says("opencode (small:8b), with no key");
    assert_eq!(model.requests.lock().unwrap()[0].0, "POST /v1/chat/completions ");
}

/// `login` has `TOKEN` where its token goes. The first is one that the provider has revoked.
fn fails_on_a_login_and_keeps_its_work(
    agent: &str,
    provider: &str,
    (file, login): (&str, &str),
    title: &str,
) {
    let sandbox = calculator();
    let model = Model::start(Script { fails: true, ..script("echo half > notes.txt") });
    sandbox.sh(&format!(
        "mkdir ~/.{agent}; echo 'providers.{provider} = {{url = \"{}\", login = true}}' >> ~/.config/yolo/config.toml",
        model.url
    ));
    let file = sandbox.home.join(format!(".{agent}/{file}"));
    fs::write(&file, login.replace("TOKEN", "revoked")).unwrap();
    let running = sandbox
        .yolo(&["task", "-"])
        .start_with_input(b"\xef\xbb\xbfAdd notes\r\n")
        .wait_for(&format!("hint: {agent} "));
    fs::write(&file, login.replace("TOKEN", KEY)).unwrap();

    let result =
        running.finish().expect(1).says(&format!("{title}, with your ")).says("the login works again");
    let result = result.says(&format!("error: {title} failed: ")).says("the script says no");
    let log = sandbox.sh(&format!("git log --format=%B main..{0}; git show {0}:notes.txt", result.branch()));
    assert_eq!(log, "feat: add notes\n\nUnfinished: the run failed.\n\nhalf");
    assert_eq!(sandbox.sh(&format!("grep -rl {KEY} $PWD/.. | xargs realpath")), file.to_str().unwrap());
    sandbox.assert_tidy();
}

#[test]
fn claude_code_waits_for_its_login_and_keeps_its_work_when_it_fails() {
    let login = (".credentials.json", r#"{"claudeAiOauth": {"accessToken": "TOKEN"}}"#);
    fails_on_a_login_and_keeps_its_work("claude", "anthropic", login, "Claude Code");
}

#[test]
fn codex_waits_for_its_login_and_keeps_its_work_when_it_fails() {
    let login =
        ("auth.json", r#"{"OPENAI_API_KEY": null, "tokens": {"access_token": "TOKEN", "account_id": "a"}}"#);
    fails_on_a_login_and_keeps_its_work("codex", "openai", login, "Codex");
}
