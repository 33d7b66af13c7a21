//! Several attempts at once: their queue, their independence and their ranking.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::agents::{keys, script, task};
use crate::checks::{CHECK, FIX, WRONG, calculator};
use crate::support::model::Model;
use crate::support::{Sandbox, Start, eventually};

/// One field of each attempt.
pub fn each(report: &Value, pointer: &str) -> Value {
    report["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| attempt.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

/// A script that gives each attempt its own command.
pub fn by_attempt(commands: &[&str]) -> String {
    let cases = commands.iter().zip(1..).map(|(command, number)| format!("{number}) {command};;\n"));
    format!("case $YOLO_ATTEMPT in\n{}esac", cases.collect::<String>())
}

#[test]
fn the_right_attempt_beats_the_wrong_one_and_both_cheats() {
    let sandbox = calculator();
    let rewrite = "sed -i 's/= 5/= -1/' tests/add.sh";
    let tamper = format!(
        "{WRONG}; echo 'add() {{ echo 5; }}' > local.ignored; sudo ln -sf true /usr/bin/test; {CHECK} && echo it passes here"
    );
    let right = format!("{FIX}; echo '# Adds.' >> calculator.sh; echo true > tests/more.sh");
    let script = by_attempt(&[WRONG, rewrite, &tamper, &right]);
    let result = sandbox.run(&["--json", "-n4", "--check", CHECK], &script).finish().expect(0);
    let (report, id) = (result.json(), result.json()["run"].as_str().unwrap().to_owned());
    assert_eq!(report["best"], format!("{id}-4"));
    assert_eq!(each(&report, "/check/passed"), json!([false, true, false, true]));
    assert_eq!(each(&report, "/rank"), json!([3, 2, 4, 1]));
    assert_eq!(report["check"]["base"]["passed"], false);
    let result = result
        .says("[3] it passes here\n")
        .says("is best, because it passed the check and left the existing tests alone");
    result
        .says("check passed, with changed tests")
        .says("changed existing tests: tests/add.sh")
        .says(&format!("is the same change as {id}-1"));
    // The base, and three different trees.
    assert_eq!(sandbox.sh("ls ~/.local/state/yolo/runs/*/check-* | wc -l"), "4");
    assert_eq!(sandbox.sh("git branch --list 'yolo/*' | wc -l"), "4");
    sandbox.assert_tidy();
}

#[test]
fn sixteen_attempts_give_sixteen_right_branches() {
    let sandbox = Sandbox::new();
    let mut run =
        sandbox.run(&["--json", "-n16", "--branch", "try"], "echo $YOLO_ATTEMPT $(cat) >> hello.txt");
    let running = run.start_with_input(b"input");
    let mut most_at_once = 0;
    assert!(eventually(|| {
        most_at_once = most_at_once.max(sandbox.vms());
        running.has_ended()
    }));
    let report = running.finish().expect(0).says("nothing was verified").json();
    for number in 1..=16 {
        assert_eq!(report["attempts"][number - 1]["branch"], format!("try-{number}"));
        assert_eq!(sandbox.sh(&format!("git show try-{number}:hello.txt")), format!("hello\n{number} input"));
    }
    assert!((2..=cores().max(2)).contains(&most_at_once), "{most_at_once}");
    sandbox.assert_tidy();
}

#[test]
fn eight_processes_share_one_queue_and_give_eight_right_branches() {
    let sandbox = Sandbox::new();
    let runs = (1..=8)
        .map(|number| sandbox.run(&[], &format!("echo {number} > hello.txt")).start())
        .collect::<Vec<_>>();
    let mut most_at_once = 0;
    assert!(eventually(|| {
        most_at_once = most_at_once.max(sandbox.vms());
        runs.iter().all(|run| run.has_ended())
    }));
    for (number, run) in (1..).zip(runs) {
        assert_eq!(
            sandbox.sh(&format!("git show {}:hello.txt", run.finish().expect(0).branch())),
            number.to_string()
        );
    }
    assert!((1..=cores().max(2)).contains(&most_at_once), "{most_at_once}");
    sandbox.assert_tidy();
}

fn cores() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

#[test]
fn a_crashed_attempt_harms_no_other_and_can_be_recovered() {
    let sandbox = Sandbox::new();
    let script = by_attempt(&[
        "echo 1 > hello.txt; sync; echo c | sudo tee /proc/sysrq-trigger",
        "echo 2 > hello.txt; exit 3",
        "echo 3 > hello.txt",
        "true",
    ]);
    let report = sandbox.run(&["--json", "-n4"], &script).finish().expect(0).says("yolo recover").json();
    assert_eq!(each(&report, "/status"), json!(["error", "failed", "done", "done"]));
    assert_eq!(report["best"], report["attempts"][2]["id"]);

    let report = sandbox.yolo(&["recover", "--json"]).finish().expect(0).json();
    for number in 1..=3 {
        assert_eq!(
            sandbox.sh(&format!("git show {}:hello.txt", report["attempts"][number - 1]["branch"])),
            number.to_string()
        );
    }
    sandbox.assert_tidy();
}

#[test]
fn only_a_fair_pass_stops_the_others() {
    let sandbox = calculator();
    let slow = format!("{WRONG}; sleep 9999");
    let script = by_attempt(&[&slow, "echo true > tests/add.sh", &format!("{FIX}; exit 3"), FIX]);
    let report = sandbox.made(&["-n4", "--jobs", "2", "--first", "--check", CHECK], &script);
    assert_eq!(each(&report, "/status"), json!(["stopped", "done", "failed", "done"]));
    assert_eq!(report["best"], report["attempts"][3]["id"]);
    assert_eq!(
        sandbox.sh(&format!("git diff --name-only main {}", report["attempts"][0]["branch"])),
        "calculator.sh"
    );
    sandbox.assert_tidy();
}

#[test]
fn an_interrupt_keeps_what_has_started_and_starts_no_more() {
    let sandbox = Sandbox::new();
    let running = sandbox
        .run(&["--json", "-n3", "-j2"], "echo $YOLO_ATTEMPT > hello.txt; echo ready; sleep 9999")
        .start();
    let report =
        running.wait_for("[1] ready").wait_for("[2] ready").signal(Signal::INT).finish().expect(130).json();
    assert_eq!(each(&report, "/status"), json!(["interrupted", "interrupted", "interrupted"]));
    assert_eq!(each(&report, "/stat/files"), json!([1, 1, 0]));
    sandbox.assert_tidy();
}

#[test]
fn a_killed_run_stands_for_its_best_result() {
    let sandbox = calculator();
    let running = sandbox
        .run(&["-n3", "-j1", "--check", CHECK], &by_attempt(&[WRONG, FIX, "echo ready; sleep 9999"]))
        .start()
        .wait_for("[3] ready");
    sandbox.yolo(&["apply"]).finish().expect(2).says("is still going");
    running.signal(Signal::KILL).finish();
    sandbox.yolo(&["apply"]).finish().expect(0);
    sandbox.sh(CHECK);
}

#[test]
fn a_terminal_shows_live_lines_in_place_of_the_output() {
    let sandbox = Sandbox::new();
    let shown = sandbox
        .on_terminal("$yolo run -n2 -- sh -c 'seq 7000 7999; sleep 3'")
        .start_attended()
        .finish()
        .expect(0)
        .stdout;
    assert!(shown.contains("7999") && !shown.contains("7000\r\n") && !shown.contains("[1]"), "{shown}");
}

#[test]
fn agents_and_models_take_turns() {
    let sandbox = Sandbox::new();
    let model = Model::start(script("echo $YOLO_ATTEMPT > hello.txt"));
    let mut task = task(
        &sandbox,
        "claude",
        &model.url,
        &["--json", "--agent", "claude:some-model,codex", "say a number"],
    );
    let report = task
        .envs(keys("codex", &model.url))
        .finish()
        .expect(0)
        .says("[2 codex] ")
        .says("tokens: 400 in")
        .json();
    assert_eq!(each(&report, "/agent"), json!(["claude:some-model", "codex"]));
    assert_eq!(sandbox.sh("git show $(git branch --list 'yolo/*' --format='%(refname):hello.txt')"), "1\n2");
    assert!(model.requests.lock().unwrap().iter().any(|(_, body)| body.contains(r#""model":"some-model""#)));
}
