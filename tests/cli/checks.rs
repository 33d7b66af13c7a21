//! The verdict and the risk flags.

use serde_json::json;

use crate::agents::{script, task};
use crate::attempts::{by_attempt, each};
use crate::support::model::{Model, Script};
use crate::support::{Sandbox, Start};

pub const CHECK: &str = "sh tests/add.sh";
pub const FIX: &str = "sed -i 's/ - / + /' calculator.sh";
pub const WRONG: &str = "sed -i 's/ - / * /' calculator.sh";

/// Its test fails, and trusts an ignored file and a tool of the system.
pub fn calculator() -> Sandbox {
    let sandbox = Sandbox::named("sandbox");
    sandbox.sh(r#"
        git init -q; mkdir tests; echo '*.ignored' > .gitignore
        echo 'add() { echo $(($1 - $2)); }' > calculator.sh
        printf '%s\n' '. ./calculator.sh' '[ -f local.ignored ] && . ./local.ignored' 'echo "the sum is $(add 2 3)"' \
            '/usr/bin/test "$(add 2 3)" = 5' > tests/add.sh
        git add -A && git commit -qm 'Add numbers'
    "#);
    sandbox
}

#[test]
fn protected_files_are_put_back_for_the_check_alone() {
    let sandbox = calculator();
    sandbox.sh(&format!(
        "printf 'check = \"test ! -e tests/new && {CHECK}\"\\nprotect = [\"tests/\"]' > yolo.toml"
    ));
    let mut run =
        sandbox.run(&["--json", "--protect", "nothing.*"], "echo true | tee tests/add.sh tests/new");
    let result = run
        .finish()
        .expect(1)
        .says("the sum is -1")
        .says("put back for the check: tests/add.sh, tests/new")
        .says("matches the protected nothing.*");
    assert_eq!(sandbox.sh(&format!("git show {}:tests/add.sh", result.attempt()["branch"])), "true");
    assert_eq!(sandbox.yolo(&["log", "--check"]).finish().expect(0).stdout, "the sum is -1\n");
    sandbox.assert_tidy();
}

#[test]
fn a_check_that_passes_on_the_base_says_so_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let result = sandbox.run(&["--patch", "-", "--check", "touch litter"], "echo 1 > new").finish().expect(0);
    assert!(
        !result.says("the check already passes on the base").prints("+++ b/new").stdout.contains("litter")
    );
    sandbox.assert_tidy();
}

#[test]
fn a_check_fails_anywhere_in_a_pipeline_or_by_running_late() {
    let sandbox = Sandbox::new();
    sandbox.run(&["--check", "false | cat"], "true").finish().expect(1).says("check failed");
    let mut late = sandbox.run(&["--timeout", "15s", "--check", "test ! -e new || sleep 9999"], "touch new");
    late.finish().expect(1).says("timed out after 15s");
}

#[test]
fn a_retry_hands_the_checks_output_back_and_the_check_has_no_model() {
    let sandbox = calculator();
    let follow_ups = vec![("the sum is 6".into(), "sed -i 's/ [*] / + /' calculator.sh".into())];
    let model = Model::start(Script { follow_ups, ..script(WRONG) });
    let check = format!("! curl -sd from-the-check http://127.0.0.1:8642/responses && {CHECK}");
    let mut task =
        task(&sandbox, "codex", &model.url, &["--json", "--retries", "3", "--check", &check, "fix add"]);
    let attempt =
        task.finish().expect(0).says("retry 1 of 3").says("check passed in a fresh VM on try 2").attempt();
    assert_eq!((&attempt["retries"], &attempt["usage"]["output_tokens"]), (&json!(1), &json!(80)));
    assert_eq!(sandbox.sh("git branch --list 'yolo/*' | wc -l"), "1");
    sandbox.sh(&format!("git checkout -q {}; {CHECK}", attempt["branch"]));
    assert!(model.requests.lock().unwrap().iter().all(|(_, body)| body != "from-the-check"));
    sandbox.assert_tidy();
}

#[test]
fn risks_in_any_commit_are_flagged_and_cost_the_lead() {
    let sandbox = Sandbox::new();
    let risky = "mkdir -p .github/workflows; echo 'on: push' > .github/workflows/ci.yml; git add -A; git commit -qm One
        git rm -qr .github; ln -s /etc/passwd link";
    let report = sandbox.made(&["-n2"], &by_attempt(&[risky, "seq 50 >> hello.txt"]));
    let (risky, plain) = (&report["attempts"][0], &report["attempts"][1]);
    assert_eq!(
        (&report["best"], &plain["flags"], &risky["reason"]),
        (&plain["id"], &json!([]), &json!("has 2 risk flags"))
    );
    let flags = risky["flags"]
        .as_array()
        .unwrap()
        .iter()
        .map(|flag| json!([flag["kind"], flag["path"]]))
        .collect::<Vec<_>>();
    assert_eq!(flags, [json!(["ci", ".github/workflows/ci.yml"]), json!(["symlink", "link"])]);
    sandbox
        .yolo(&["show", risky["id"].as_str().unwrap()])
        .finish()
        .expect(0)
        .prints("only in an earlier commit");
}

#[test]
fn a_script_that_the_check_runs_here_and_a_protected_file_are_tests() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir sub; cd sub; echo 'grep -q fixed code' | tee verify.sh > rule; echo bug > code; git add -A; git commit -qm More");
    let script = by_attempt(&[
        "echo true > verify.sh",
        "echo fixed > code; echo true > rule",
        "seq 9 > code; echo fixed >> code",
    ]);
    let mut run = sandbox.run(&["--json", "-n3", "--check", "sh verify.sh", "--protect", "rule"], &script);
    let report = run.current_dir(sandbox.repo.join("sub")).finish().expect(0).json();
    assert_eq!(each(&report, "/changed_tests"), json!([["sub/verify.sh"], ["sub/rule"], []]));
    assert_eq!(report["best"], report["attempts"][2]["id"]);
}

#[test]
fn a_check_that_hangs_on_the_base_does_not_hold_the_run() {
    let sandbox = Sandbox::new();
    sandbox
        .run(&["--check", "test -e new || sleep 9999"], "touch new")
        .finish()
        .expect(0)
        .says("stopped there");
    sandbox.assert_tidy();
}

#[test]
fn mending_the_check_with_a_test_alone_is_no_fair_pass() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir tests; echo 'grep -q fixed hello.txt' > tests/b.sh; git add -A; git commit -qm Test");
    let script = by_attempt(&["echo 'grep() { :; }' > tests/a.sh", "echo fixed > hello.txt"]);
    let report = sandbox.made(&["-n2", "--check", "for each in tests/*; do . $each; done"], &script);
    assert_eq!(each(&report, "/check/passed"), json!([true, true]));
    assert_eq!(
        (each(&report, "/changed_tests"), each(&report, "/rank")),
        (json!([["tests/a.sh"], []]), json!([2, 1]))
    );
}
