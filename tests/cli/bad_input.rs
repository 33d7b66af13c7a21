//! Each mistake gets one message and a next step, before anything is built or booted.

use std::process::Command;

use crate::agents::{KEY, script};
use crate::support::model::Model;
use crate::support::{Sandbox, Start};

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with_cache("sandbox", None);
    sandbox.sh("git init -q; git commit -q --allow-empty -m Start; git branch topic/one");
    sandbox
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, command: &mut Command, status: i32, expected: &str) {
    let result = command.finish().expect(status);
    assert_eq!(result.stderr.replace(sandbox.root.to_str().unwrap(), "").trim_end(), expected);
    assert!(result.stdout.is_empty() && sandbox.runs().is_empty() && !sandbox.cache.exists());
}

#[test]
fn bad_options() {
    let sandbox = sandbox();
    let invalid =
        "is not a valid branch name\nhint: use letters, digits, `-` and `/`, as in: --branch fix/login";
    let unknown = "names no commit here\nhint: list the branches with: git branch --all";
    for (options, expected) in [
        ("--base=nope", format!("`nope` {unknown}")),
        ("--base=--all", format!("`--all` {unknown}")),
        ("--base=HEAD^{tree}", format!("`HEAD^{{tree}}` {unknown}")),
        ("--branch=a..b", format!("`a..b` {invalid}")),
        ("--branch=HEAD", format!("`HEAD` {invalid}")),
        ("--branch=-x", format!("`-x` {invalid}")),
        ("--branch=main", "the branch `main` already exists\nhint: use a free name, such as: --branch main-2".into()),
        ("--branch=topic", "git cannot have a branch `topic` beside `topic/one`\nhint: use a free name, such as: --branch topic-2".into()),
        ("--first", "--first does nothing without a check\nhint: add: --check \"your test command\"".into()),
("--draft", "--draft is for a pull request\nhint: add: --pr".into()),
("--pr", "this repository has no remote\nhint: git remote add origin URL".into()),
("--disk=1M", "a VM cannot have 1M of disk here\nhint: choose --disk from 64M to 2048G".into()),
        ("--patch=- --json", "the patch and the JSON cannot share standard output\nhint: use --patch FILE".into()),
        ("--patch=no/file", "cannot write the patch to no/file: No such file or directory (os error 2)\nhint: give --patch another file".into()),
    ] {
        let options = options.split(' ').collect::<Vec<_>>();
        assert_refused(&sandbox, &mut sandbox.run(&options, "true"), 2, &format!("error: {expected}"));
    }
    for (option, advice) in [
        ("--memory=4", "512M or 4G"),
        ("--timeout=5", "90s, 30m or 2h"),
        ("--env=A", "NAME=VALUE"),
        ("-n0", "from 1 to 100"),
        ("--protect=../x", "files in the repository"),
        ("--cpus=0", "above zero"),
    ] {
        sandbox.run(&[option], "true").finish().expect(2).says(advice);
    }
}

#[test]
fn not_a_repository() {
    let sandbox = sandbox();
    let expected = "error: /home is not in a git repository\nhint: go to one, or make one with `git init` and commit what the VM may see";
    assert_refused(&sandbox, sandbox.run(&[], "true").current_dir(&sandbox.home), 2, expected);
}

#[test]
fn an_empty_prompt() {
    let sandbox = sandbox();
    let expected =
        "error: the prompt is empty\nhint: say what to do, as in: yolo task \"fix the failing test\"";
    for arguments in [&["task", " \n"][..], &["task", "-"], &["task", "--file", "/dev/null"]] {
        assert_refused(&sandbox, &mut sandbox.yolo(arguments), 2, expected);
    }
    let expected = "error: cannot read the prompt from /dev/zero: it is too long\nhint: give a text file of at most 4 MiB";
    assert_refused(&sandbox, &mut sandbox.yolo(&["task", "--file", "/dev/zero"]), 2, expected);
}

#[test]
fn a_missing_key() {
    let sandbox = sandbox();
    let codex = "hint: export OPENAI_API_KEY=<your key>  # for Codex, or log in with `codex`";
    let either = format!(
        "error: there is no API key or login for Claude Code or Codex or Gemini CLI\n\
         hint: export ANTHROPIC_API_KEY=<your key>  # for Claude Code, or log in with `claude`\n{codex}\n\
         hint: export GEMINI_API_KEY=<your key>  # for Gemini CLI"
    );
    assert_refused(&sandbox, sandbox.yolo(&["task", "x"]).env("ANTHROPIC_API_KEY", ""), 125, &either);
    let mut task = sandbox.yolo(&["task", "--agent", "codex", "x"]);
    assert_refused(
        &sandbox,
        task.env("ANTHROPIC_API_KEY", KEY),
        125,
        &format!("error: there is no API key or login for Codex\n{codex}"),
    );
}

#[test]
fn bad_settings() {
    let sandbox = sandbox();
    for (make, expected) in [
        (
            "printf '# sizes\\nmemroy = \"2G\"' >",
            "/repo/yolo.toml:2: there is no setting `memroy`\nhint: did you mean `memory`?",
        ),
        (
            "echo 'memory = 4' >",
            "/repo/yolo.toml:1: `memory` cannot be 4\nhint: write a size with its unit, such as 512M or 4G",
        ),
        (
            "echo 'vmm = \"qemu\"' >",
            "/repo/yolo.toml:1: a repository may not set `vmm`\nhint: move it to your own settings, in ~/.config/yolo/config.toml",
        ),
        (
            "ln -sf /dev/zero",
            "cannot read /repo/yolo.toml: it is not a regular file\nhint: make it a plain UTF-8 text file, or remove it",
        ),
    ] {
        sandbox.sh(&format!("{make} yolo.toml"));
        assert_refused(&sandbox, &mut sandbox.run(&[], "true"), 2, &format!("error: {expected}"));
    }
}

#[test]
fn doctor_boots_a_vm_and_tries_the_key() {
    let sandbox = Sandbox::new();
    let model = Model::start(script("true"));
    let doctor = |key| {
        sandbox.yolo(&["doctor"]).env("ANTHROPIC_API_KEY", key).env("ANTHROPIC_BASE_URL", &model.url).finish()
    };
    let healthy = doctor(KEY).expect(0).stdout;
    assert!(
        healthy.contains("ok    boot     a VM answered") && healthy.contains("ok    claude "),
        "{healthy}"
    );

    sandbox.sh("echo 'dsik = 1' > yolo.toml");
    let faulty = doctor("wrong").expect(1).stdout;
    assert!(
        faulty.contains("fix: did you mean `disk`?") && faulty.contains("fix: export ANTHROPIC_API_KEY="),
        "{faulty}"
    );
    assert_eq!(faulty.matches("FAIL").count(), 2);
}
