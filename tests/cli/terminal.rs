//! No command passes on a guest's terminal sequences, other than colour.

use crate::agents::{keys, script};
use crate::support::gitea::Gitea;
use crate::support::model::{Model, Script};
use crate::support::{Finished, Sandbox, Start};

/// Clipboard, title, link and queries, in their 7-bit and C1 forms.
const SEQUENCES: &str =
    "\x1b]52;c;eA==\x07\x1b]0;t\x1b\\\x1b]8;;file:x\x07\x1b[6n\x1bP$qm\x1b\\\u{9d}0;t\u{9c}\u{9b}6n";

/// Puts them, and C1 as bare bytes, in all that a command can write, and leaves a stash.
fn hostile_command() -> String {
    let escaped = SEQUENCES.bytes().map(|byte| format!("\\{byte:03o}")).collect::<String>();
    format!(
        r#"bad=$(printf '{escaped}\2330c'); printf '\033[31mred\033[0m %s\n' "$bad"
        echo "$bad" > hello.txt; git stash -q; mkdir -p .husky .github/workflows
        for file in hello.txt "name$bad" ".husky/$bad" ".github/workflows/$bad.yml"; do echo "$YOLO_ATTEMPT$bad" > "$file"; done
        git add -A; GIT_AUTHOR_NAME="a${{bad}}z" git commit -qm "Subject$bad" -m "Body$bad""#
    )
}

#[track_caller]
fn assert_inert(line: &str, result: &Finished) {
    let text = format!("{}{}", result.stdout, result.stderr);
    for sequence in text.split('\x1b').skip(1) {
        let end =
            sequence.strip_prefix('[').map(|rest| rest.trim_start_matches(|c| "0123456789;".contains(c)));
        // yolo's own progress lines move the cursor and clear the line.
        let is_allowed = end.is_some_and(|end| end.starts_with(['m', 'A', 'B', 'K']));
        assert!(is_allowed, "{line} passed {sequence:?}");
    }
    let control = text.chars().find(|c| c.is_control() && !"\x1b\n\r\t".contains(*c));
    assert!(control.is_none(), "{line} passed {control:?}:\n{text:?}");
    assert!(result.is_utf8, "{line} passed a byte that may be a C1 control:\n{text:?}");
}

#[test]
fn every_command_is_inert_over_a_hostile_result() {
    let sandbox = Sandbox::new();
    let answer = format!("Answer{SEQUENCES}\n<commit-message>Message{SEQUENCES}</commit-message>");
    let model =
        Model::start(Script { answer, ..script(&format!("{}; echo more > more", hostile_command())) });
    sandbox.sh("git config core.quotePath false; git config core.pager cat");
    let gitea = Gitea::start(&sandbox.root.with_file_name("gitea"));
    let url = gitea.create_repository("hostile");
    let with_login = url.replace("://", &format!("://reviewer:{}@", gitea.reviewer_token));
    sandbox.sh(&format!("git remote add origin {url}; git push -q {with_login} main"));
    let shown = |line: &str, on_terminal: bool| {
        let mut command = if on_terminal { sandbox.on_terminal(line) } else { sandbox.command("sh") };
        if !on_terminal {
            command.args(["-c", line]).env("yolo", crate::support::program());
        }
        command.envs(keys("claude", &model.url)).env("hostile", hostile_command());
        command.env("GITEA_TOKEN", &gitea.token);
        let result = command.start_attended().finish();
        assert_inert(line, &result);
        result
    };

    let run = shown(r#"$yolo run --patch - -- sh -ec "$hostile""#, true).expect(0);
    let run = run.prints("\x1b[31mred").prints("so it is not shown; it is in /");
    assert!(!run.stdout.contains("Subject: "));
    let patched = sandbox.runs()[0].file_name().unwrap().to_str().unwrap().to_owned();
    let stored = sandbox.runs()[0].join("1.patch");
    shown(&format!("cat {}", stored.display()), false).prints("Subject: [PATCH] Subject");
    shown("$yolo task --branch result work", false).expect(0).says("Answer").says("git hook");

    // With these, applying conflicts in a hostile name, and would overwrite one.
    sandbox.sh("git branch clean; git checkout -q result -- 'name*'; for file in name*; do echo mine > \"$file\"; done
        git commit -qam Mine");
    let compare = format!("compare result {patched}");
    let lines = [
        ("ls", 0, "result"),
        ("ls --all --json", 0, "Answer"),
        ("show result", 0, r"name\u{1b}]52"),
        ("show result --json", 0, "Answer"),
        ("log result", 0, "bad="),
        (&format!("log {patched} --color always"), 0, "\x1b[31mred"),
        (&format!("log {patched} --json"), 0, "red"),
        ("diff result --stat", 0, "files changed"),
        ("diff result --escaped", 0, r"+1\u{1b}]52"),
        ("diff result --json", 0, r"\u009b6n"),
        ("diff result --color always -- more", 0, "+more"),
        (&compare, 0, "-more"),
        (&format!("{compare} --stat"), 0, "more"),
        (&format!("{compare} --json"), 0, "more"),
        ("apply result", 1, r"conflicts with main in name\u{1b}]52"),
        ("pr result < /dev/null", 1, r"workflows/\u{1b}]52"),
        ("pr result --accept ci", 0, "/pulls/1"),
        ("pr result --accept ci --json", 0, "/pulls/1"),
        ("recover result", 2, "no work to recover"),
        ("rm result < /dev/null", 1, "a stash or side branch"),
        ("gc < /dev/null", 0, "kept 1 run"),
    ];
    let says = |line: &str, status, words: &str| {
        for on_terminal in [false, true] {
            let result = shown(&format!("$yolo {line}"), on_terminal).expect(status);
            assert!(result.stdout.contains(words) || result.stderr.contains(words), "{line}: {result:?}");
        }
    };
    lines.into_iter().for_each(|(line, status, words)| says(line, status, words));
    sandbox.sh("git switch -q clean; git checkout -q main -- 'name*'; git reset -q");
    says("apply result", 1, "would overwrite your own");
    sandbox.sh("git clean -qf");

    // A patch is exact, or is not printed.
    shown("$yolo diff result", true).expect(1).prints("is not shown").prints("--escaped");
    shown("$yolo diff result | git apply --index", false).expect(0);
    assert_eq!(sandbox.sh("git write-tree; git reset -q --hard"), sandbox.sh("git rev-parse result^{tree}"));
    shown("$yolo apply result", true).expect(0).prints("git hook");
    sandbox.sh(&format!("git reset -q --hard result~2; git am -q {}", stored.display()));
    assert!(sandbox.sh("cat hello.txt").contains(SEQUENCES));
}
