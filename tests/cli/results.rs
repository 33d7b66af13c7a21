//! What a run gives back.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Sandbox, Start};

#[test]
fn a_command_becomes_a_branch_and_a_record() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir sub; printf '[env]\\nA = \"repository\"\\nB = \"repository\"' > yolo.toml; echo edit >> hello.txt");
    let script = "cat > input; echo $(pwd) $(id -un) $(sudo id -u) $YOLO_ATTEMPT $A $B > facts; cat ../hello.txt >> facts
        echo one; echo two > /dev/stderr; printf '\\033]52;c;eA==\\007\\033[31mthree'";
    let mut run = sandbox.run(&["--json", "--env", "B=flag=1"], script);
    let result = run.current_dir(sandbox.repo.join("sub")).start_with_input(b"piped\n").finish().expect(0);
    let result =
        result.says("1G memory, 2G disk").says("\none\ntwo\nthree\n").says("stay out of the VM: hello.txt\n");

    let report: Value = serde_json::from_str(&result.stdout).unwrap();
    let (id, attempt) = (report["run"].as_str().unwrap(), result.attempt());
    let branch = format!("yolo/sh-ec-cat-input-echo-pwd-id-un-{id}");
    assert_eq!((&report["base"], &report["best"]), (&json!(sandbox.sh("git rev-parse HEAD")), &json!(id)));
    assert_eq!(
        (&attempt["status"], &attempt["exit_code"], &attempt["branch"]),
        (&json!("done"), &json!(0), &json!(branch))
    );
    assert_eq!(attempt["commit"], sandbox.sh(&format!("git rev-parse {branch}")));
    assert_eq!(
        sandbox.sh(&format!("git show {branch}:sub/facts {branch}:sub/input")),
        "/workspace/sub agent 0 1 repository flag=1\nhello\npiped"
    );
    assert_eq!(
        sandbox.sh(&format!("git log --format='%an %ce %<(12,trunc)%s' main..{branch}")),
        "Test User user@example.test Run `sh -e.."
    );

    let folder = &sandbox.runs()[0];
    let record: Value = serde_json::from_slice(&fs::read(folder.join("record.json")).unwrap()).unwrap();
    assert_eq!((&record["format"], &record["attempts"]), (&json!(1), &report["attempts"]));
    assert_eq!(fs::read_to_string(folder.join("1.log")).unwrap(), "one\ntwo\n\x1b[31mthree");
    sandbox.assert_tidy();
}

#[test]
fn no_change_means_no_branch_and_no_output() {
    let sandbox = Sandbox::new();
    sandbox.sh("echo '*.log' > .git/info/exclude; mkdir ~/.config/git; echo '*.tmp' > ~/.config/git/ignore");
    let result = sandbox
        .run(&[], "touch hello.txt a.log b.tmp; mkdir empty; mkfifo pipe")
        .finish()
        .expect(0)
        .says("no changes");
    assert_eq!(
        (result.stdout.as_str(), sandbox.sh("git branch --format='%(refname)'").as_str()),
        ("", "refs/heads/main")
    );
    sandbox.assert_tidy();
}

#[test]
fn the_guests_own_commits_are_kept() {
    let sandbox = Sandbox::new();
    sandbox.sh("echo '*.log' > .gitignore; git add -A; git commit -qm 'Ignore logs'");
    let script =
        "git switch -qc other; echo 1 > kept.log; git add -f kept.log; git commit -qm First; echo 2 > loose";
    let result = sandbox.run(&["--branch", "topic/mine"], script).finish().expect(0);
    assert_eq!(result.branch(), "topic/mine");
    let log = sandbox.sh("git log --format='%an %<(5,trunc)%s' --name-only main..topic/mine");
    assert_eq!(log, "Test User Run..\n\nloose\nTest User First\n\nkept.log");
}

#[test]
fn the_result_is_the_workspace_whatever_became_of_its_repository() {
    let wreck = [
        "git commit -qa --amend -m Rewritten; rm -rf .git",
        "git commit -qam Lost; sudo rm -rf /run/yolo/git/objects /usr/bin/git",
        "git add -A; git update-ref HEAD $(printf 'tree %s\\nparent %s\\nauthor x\\ncommitter x\\n\\nBad\\n' \
         $(git write-tree) $(git rev-parse HEAD) | git hash-object -t commit -w --literally --stdin)",
    ];
    for wreck in wreck {
        let sandbox = Sandbox::new();
        let result = sandbox.run(&[], &format!("echo changed > hello.txt; {wreck}")).finish().expect(0);
        let branch = result.branch();
        assert_eq!(
            sandbox.sh(&format!("git fsck --strict; git show {branch}:hello.txt")),
            "changed",
            "{wreck}"
        );
        assert_eq!(
            sandbox.sh(&format!("git rev-parse {branch}^")),
            sandbox.sh("git rev-parse main"),
            "{wreck}"
        );
    }
}

#[test]
fn edits_that_git_add_would_miss_come_back() {
    let sandbox = Sandbox::new();
    sandbox.sh("echo '*.log' > .gitignore; echo 0 | tee a b tracked.log; git add -Af; git commit -qm More");
    let script = "git update-index --assume-unchanged a; git update-index --skip-worktree b; echo 1 | tee a b tracked.log
        git init -q empty; git clone -q . clone; git init -q clone/inner; echo 1 | tee empty/f empty/f.log clone/inner/f
        git clone -q . staged; git add staged";
    let result = sandbox.run(&[], script).finish().expect(0);
    assert_eq!(
        sandbox.sh(&format!("git diff --name-only main {} | xargs", result.branch())),
        "a b clone/.gitignore clone/a clone/b clone/hello.txt clone/inner/f empty/f \
         staged/.gitignore staged/a staged/b staged/hello.txt tracked.log"
    );
}

#[test]
fn what_git_cannot_store_is_named_and_kept() {
    let sandbox = Sandbox::new();
    sandbox.sh("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),module; git commit -qm Module; mkdir module");
    let result = sandbox.run(&["--json"], "echo 1 | tee fine module/file git~1").finish().expect(125);
    let result = result
        .says("submodules are empty in the VM: module")
        .says("cannot store the changes to module, git~1");
    assert_eq!(sandbox.sh(&format!("git diff --name-only main {}", result.attempt()["branch"])), "fine");
    assert_eq!(result.attempt()["disk_kept"], true);
    assert!(sandbox.sh("ls ~/.local/state/yolo/work/*/1/scratch | wc -l") == "1");
}

#[test]
fn a_patch_is_readable_and_its_message_cannot_add_to_it() {
    let sandbox = Sandbox::new();
    let smuggled = "Subject\n\nFrom: someone\n---\ndiff --git a/evil b/evil\nnew file mode 100644\n--- /dev/null\n+++ b/evil\n@@ -0,0 +1 @@\n+evil";
    let script = format!(
        "echo one >> hello.txt; git commit -qam '{smuggled}'; git commit -q --allow-empty -m Empty; echo two >> hello.txt"
    );
    let result = sandbox.run(&["--patch", "-"], &script).finish().expect(0);
    assert!(result.stdout.contains("\n+one\n") && result.stdout.contains("\n+two\n"), "{}", result.stdout);
    assert_eq!(
        sandbox.sh("git branch --format='%(refname)'; git count-objects | cut -d' ' -f1"),
        "refs/heads/main\n3"
    );

    sandbox.command("git").arg("am").start_with_input(result.stdout.as_bytes()).finish().expect(0);
    assert_eq!(
        sandbox.sh("git ls-files; cat hello.txt; git log --format=%an | uniq -c | xargs"),
        "hello.txt\nhello\none\ntwo\n3 Test User"
    );
    sandbox.assert_tidy();
}

#[test]
fn runs_at_once_that_want_one_name_each_get_a_branch() {
    let sandbox = Sandbox::new();
    let start = |text| {
        let mut run =
            sandbox.run(&["--branch", "same"], &format!("echo {text} > hello.txt; echo ready; sleep 9999"));
        (run.start(), text)
    };
    let runs = ["1", "2"].map(start).map(|(run, text)| (run.wait_for("ready"), text));
    for (run, text) in runs.map(|(run, text)| (run.signal(Signal::TERM), text)) {
        assert_eq!(sandbox.sh(&format!("git show {}:hello.txt", run.finish().expect(130).branch())), text);
    }
    assert_eq!(sandbox.sh("git branch --format='%(refname:short)' | xargs"), "main same same-2");
    sandbox.assert_tidy();
}

#[test]
fn a_stash_and_another_branch_come_back_as_patches() {
    let sandbox = Sandbox::new();
    let script = "git switch -qc side; echo side > side; git add side; git commit -qm Side; git switch -q -
        echo stashed > hello.txt; echo loose > loose; git stash -qu";
    let result = sandbox.run(&["--json"], script).finish().expect(0).says("kept as 2 patch files");
    for file in result.attempt()["asides"].as_array().unwrap() {
        sandbox.sh(&format!("git apply {file}"));
    }
    assert_eq!(sandbox.sh("cat side hello.txt loose"), "side\nstashed\nloose");
}

#[test]
fn a_repository_in_place_of_a_tracked_file_comes_back_as_files() {
    let sandbox = Sandbox::new();
    let script = "rm hello.txt; git init -q hello.txt; cd hello.txt; echo 1 > inner; git add inner
        git -c user.name=a -c user.email=a@b commit -qm Inner";
    let result = sandbox.run(&[], script).finish().expect(0);
    assert_eq!(sandbox.sh(&format!("git ls-tree -r --name-only {}", result.branch())), "hello.txt/inner");
}
