//! `ls`, `show`, `diff`, `log` and `compare`, and how a run is named.

use serde_json::json;

use crate::attempts::{by_attempt, each};
use crate::support::{Sandbox, Start};

#[test]
fn runs_can_be_listed_shown_and_compared() {
    let sandbox = Sandbox::new();
    let look = |line: &str| sandbox.yolo(&line.split(' ').collect::<Vec<_>>()).finish();
    assert_eq!(look("ls --json").expect(0).json(), json!({"runs": []}));
    look("show").expect(2).says("there is no run here yet");

    let report = sandbox.made(
        &["-n2", "--branch", "try"],
        &by_attempt(&["seq 3 > hello.txt; echo first", "echo 2 > hello.txt; echo second"]),
    );
    let id = report["run"].as_str().unwrap();
    let later = sandbox.made(&["--patch", "../patch"], "printf '\\0\\1' > binary; printf 'a\\r\\n' > crlf");
    let runs = look("ls --json").expect(0).json()["runs"].take();
    assert_eq!((&runs[0]["run"], &runs[1]["attempts"]), (&later["run"], &report["attempts"]));
    look("ls").expect(0).prints("done (best of 2)").prints("try-2").prints("patch");

    look(&format!("show {id}"))
        .expect(0)
        .prints("is best, because it is the smaller change")
        .prints("hello.txt  +1 -1");
    assert_eq!(each(&look("show --json try-1").expect(0).json(), "/id"), json!([format!("{id}-1")]));
    assert_eq!(look(&format!("log {id}")).expect(0).stdout, "second\n");
    assert_eq!(look(&format!("log --json {id}-1")).expect(0).json()["log"], "first\n");
    assert_eq!(
        look("diff --json try-1").expect(0).json()["files"],
        json!([{"path": "hello.txt", "renamed_from": null, "added": 3, "removed": 1}])
    );
    look(&format!("compare {id}")).expect(0).prints(&format!("from {id}-2 to {id}-1")).prints("+1\n 2\n+3\n");
    assert_eq!(look(&format!("compare --json try-1 {}", later["run"].as_str().unwrap())).expect(0).json()["diff"]["files"].as_array().unwrap().len(), 3);
    look("diff --stat -- crlf").expect(0).prints("1 file changed");
    look("show nope").expect(2).says("there is no run, attempt or result's branch `nope`\nhint: yolo ls");

    // Unnamed, it is the latest to look at, one of several to act on, or the checked-out branch's.
    look("apply").expect(2).says(&format!("hint: yolo apply {id}"));
    sandbox
        .command("sh")
        .args(["-ec", "\"$0\" diff | git apply"])
        .arg(crate::support::program())
        .finish()
        .expect(0);
    assert_eq!(sandbox.sh("cat binary crlf"), "\0\u{1}a");
    sandbox.sh("git switch -q try-1");
    assert_eq!(look("log").expect(0).stdout, "first\n");

    sandbox.sh(&format!("echo '{{' > ~/.local/state/yolo/runs/{id}/record.json"));
    look("ls").expect(0).says("cannot read").prints("patch");
}

#[test]
fn a_terminal_gets_colour_and_the_pager_but_none_of_the_guests_sequences() {
    let sandbox = Sandbox::new();
    sandbox.made(&[], r"printf '\033]52;c;eA==\007\033[8mhidden\n' | tee hello.txt");
    sandbox.sh("git config core.pager 'sed s/^/paged:/'");
    let shown = |line| sandbox.on_terminal(line).start_attended().finish().expect(0);
    shown("$yolo diff --escaped").prints("paged:\x1b[32m+\\u{1b}]52;c;eA==\\u{7}\\u{1b}[8mhidden");
    assert!(
        !shown("NO_COLOR=1 $yolo diff --escaped --no-pager")
            .prints("\n-hello")
            .stdout
            .contains(['\x1b', ':'])
    );
    assert!(!shown("$yolo log; $yolo show; $yolo ls").prints("paged:").stdout.contains("\x1b]"));
}
