//! Submodules.

use crate::agents::keys;
use crate::follow_ups::model;
use crate::support::{Sandbox, Start};

/// With the submodule `lib`, which has `deep/inner`, and with `absent`, which is not initialised.
fn nested() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh("git config --global protocol.file.allow always
        for name in inner lib absent; do git init -q ../$name; seq 9 > ../$name/file; git -C ../$name add -A; git -C ../$name commit -qm $name; done
        (cd ../lib; echo true > test.sh; git submodule -q add ../inner deep/inner; git add -A; git commit -qm Inner)
        git submodule -q add --name 'the lib' ../lib lib; git submodule -q add ../absent absent; git commit -qm Modules
        git submodule -q update --init --recursive; git submodule -q deinit absent
        git config 'submodule.the lib.url' https://PLANTED-url@host.test/lib; cd lib
        git remote add private https://PLANTED-remote@host.test/lib
        git switch -qc private; echo PLANTED-branch > file; git commit -qam Private; git switch -q main");
    sandbox
}

const EVERYTHING: &str =
    "git submodule -q foreach --recursive 'git status --porcelain'; git status --porcelain";

#[test]
fn edits_in_nested_submodules_come_back_as_branches_that_are_checked_shown_and_applied() {
    let sandbox = nested();
    let script = "{ git status --porcelain; git submodule -q update --init --recursive lib; git submodule status --recursive | cut -c1,42- | cut -d'(' -f1
        git -C lib log --format=%s; git cat-file --batch-all-objects --batch | grep -a 'PLANTE[D]' || true
        grep -ras 'PLANTE[D]' /run/yolo/git /run/yolo/share/seed || true; } > /tmp/facts; mv /tmp/facts .
        sed -i 1s/1/one/ lib/deep/inner/file; cd lib; echo stashed > file; git stash -q
        echo false > test.sh; git commit -qam Own; cd ..; git commit -qm Bump lib; mkdir lib/.vscode; echo {} > lib/.vscode/tasks.json";
    let check = "grep -q one lib/deep/inner/file && sh lib/test.sh";
    let options = ["--json", "--branch", "result", "--check", check, "--protect", "lib/test.sh"];
    let result = sandbox.run(&options, script).finish().expect(0);
    let result = result.says("submodules are empty in the VM: absent").says("git submodule update --init");
    let attempt = result
        .says("in the submodule lib/deep/inner: result")
        .says("put back for the check: lib/test.sh")
        .attempt();
    assert_eq!(sandbox.sh("git show result:facts | xargs"), "- absent lib lib/deep/inner Inner lib");
    assert!(attempt["flags"].as_array().unwrap().iter().any(|flag| flag["path"] == "lib/.vscode/tasks.json"));
    assert_eq!(
        sandbox.sh("git rev-parse result:lib result^:lib; git -C lib rev-parse result:deep/inner"),
        sandbox.sh("git -C lib rev-parse result result^; git -C lib/deep/inner rev-parse result")
    );
    assert_eq!(
        sandbox.sh(&format!(
            "git fsck --strict --no-dangling; git -C lib fsck --strict --no-dangling; {EVERYTHING}"
        )),
        ""
    );
    sandbox.sh(&format!("git apply --check {0}; grep -q b/lib/file {0}", attempt["asides"][0]));
    sandbox
        .yolo(&["diff", "--", "lib/deep"])
        .finish()
        .expect(0)
        .prints("+++ b/lib/deep/inner/file")
        .prints("+one");
    sandbox.yolo(&["show"]).finish().expect(0).prints("lib/deep/inner/file");

    sandbox.sh("echo mine > lib/deep/inner/file");
    sandbox.yolo(&["apply"]).finish().expect(1).says("would overwrite your own lib/deep/inner/file");
    // Both sides move both submodules on.
    sandbox.sh("test ! -e facts; cd lib/deep/inner; seq 10 > file; git commit -qam Ten; cd ../..; git commit -qam Ten; cd ..; git commit -qam Ten");
    sandbox.yolo(&["apply"]).finish().expect(0);
    assert_eq!(
        sandbox.sh(&format!("{EVERYTHING}; cat lib/deep/inner/file lib/test.sh | xargs")),
        "one 2 3 4 5 6 7 8 9 10 false"
    );
    sandbox.yolo(&["rm", "--force"]).finish().expect(0).says("deleted result (was");
    sandbox.assert_tidy();
}

#[test]
fn a_patch_gives_way_to_branches_which_a_follow_up_moves_and_rm_removes() {
    let sandbox = nested();
    let result = sandbox
        .run(&["--patch", "-"], "mkdir vendor; git mv lib vendor; echo one > vendor/lib/file")
        .finish()
        .expect(1);
    assert_eq!(result.says("a patch cannot carry commits in a submodule (vendor/lib)").stdout, "");

    let model = model("true", &[("go on", "echo two >> vendor/lib/file")]);
    let arguments =
        ["continue", "--json", "--agent", "claude", "--check", "grep -q two vendor/lib/file", "go on"];
    let attempt = sandbox.yolo(&arguments).envs(keys("claude", &model.url)).finish().expect(0).attempt();
    let branch = &attempt["branch"];
    assert_eq!((&attempt["submodules"][0]["branch"], &attempt["check"]["passed"]), (branch, &true.into()));
    assert_eq!(sandbox.sh(&format!("git -C lib show $(git rev-parse {branch}:vendor/lib):file")), "one\ntwo");
    sandbox.yolo(&["gc", "--force"]).finish().expect(0);
    assert_eq!(sandbox.sh("git -C lib branch --list 'yolo/*'; git branch --list 'yolo/*'"), "");
}

#[test]
fn dirty_submodules_go_in_and_their_work_is_recovered_after_a_restart() {
    let sandbox = nested();
    sandbox.sh("echo mine > lib/deep/inner/new; sed -i 1s/1/mine/ lib/file");
    let script = "cat lib/deep/inner/new >> lib/file; rm lib/.git; sync; echo ready; sleep 9999";
    let running = sandbox.run(&["--dirty", "--branch", "result"], script).start().wait_for("ready");
    running.signal(rustix::process::Signal::KILL).finish();
    assert!(crate::support::eventually(|| sandbox.processes().is_empty()));
    sandbox.sh("git submodule -q foreach --recursive git gc -q --prune=now; git gc -q --prune=now
        cd ~/.local/state/yolo/work/*; rm boot; : > worktree/lib/test.sh");
    sandbox.yolo(&["recover"]).finish().expect(0);
    assert_eq!(
        sandbox.sh("git -C lib diff --name-only result^ result; git -C lib/deep/inner show result:new"),
        "file\nmine"
    );
    sandbox.yolo(&["apply"]).finish().expect(0);
    assert_eq!(
        sandbox.sh("xargs < lib/file; git -C lib log -1 --format=%s"),
        "mine 2 3 4 5 6 7 8 9 mine\nInner"
    );
}

#[test]
fn a_run_that_starts_in_a_submodule_stays_in_it_and_can_set_a_link_by_id() {
    let sandbox = nested();
    let id = "1".repeat(40);
    let script = format!(
        "ls -A . deep/inner | xargs > /tmp/seen; git update-index --cacheinfo 160000,{id},deep/inner; git commit -qm Bump; mv /tmp/seen ."
    );
    let mut run = sandbox.run(&["--branch", "result", "--check", "test -f deep/inner/file"], &script);
    run.current_dir(sandbox.repo.join("lib"))
        .finish()
        .expect(0)
        .says(&format!("deep/inner now points to {id}"));
    assert_eq!(
        sandbox.sh(
            "git branch --list result; cd lib; git -C deep/inner branch --list result; git show result:seen
            git rev-parse result:deep/inner result^:deep/inner | uniq"
        ),
        format!(".: .git .gitmodules deep file test.sh deep/inner: .git file\n{id}")
    );
}
