//! `yolo rm` and `yolo gc`.

use crate::attempts::by_attempt;
use crate::support::{Sandbox, Start};

const BRANCHES: &str = "git branch --format='%(refname:short)' | xargs";

#[test]
fn rm_asks_before_deleting_the_only_copy() {
    let sandbox = Sandbox::new();
    let report = sandbox.made(&["-n4", "--branch", "try"], "echo $YOLO_ATTEMPT > file-$YOLO_ATTEMPT");
    let id = report["run"].as_str().unwrap();
    sandbox
        .yolo(&["rm", id])
        .finish()
        .expect(1)
        .says("the branch try-4")
        .says(&format!("yolo rm --force {id}"));
    sandbox.on_terminal("$yolo rm try-1").start_attended().answer("").finish().expect(1);
    assert_eq!(sandbox.sh(BRANCHES), "main try-1 try-2 try-3 try-4");
    sandbox.on_terminal("$yolo rm try-1").start_attended().answer("y").finish().expect(0);
    assert_eq!(sandbox.yolo(&["show", "--json"]).finish().expect(0).json()["best"], format!("{id}-2"));

    sandbox.sh("git switch -q try-3; git commit -q --allow-empty -m Mine; git switch -q try-4");
    let result = sandbox.yolo(&["rm", "--force", id]).finish().expect(0);
    result.says("try-3 stays, because it has changed").says("try-4 stays, because it is checked out");
    assert_eq!(sandbox.sh(BRANCHES), "main try-3 try-4");
    assert!(sandbox.runs().is_empty());
}

#[test]
fn gc_removes_what_is_taken_or_empty_and_keeps_the_rest() {
    let sandbox = Sandbox::new();
    sandbox.made(&[], "true");
    sandbox.made(&["--branch", "taken"], "echo 1 > one");
    sandbox.made(&["--patch", "/dev/null"], "echo 2 > two");
    sandbox.made(&["-n2", "--branch", "twin"], &by_attempt(&["echo 3 > three", "echo 3 > three"]));
    sandbox.sh("git commit -q --allow-empty -m Later");
    sandbox.yolo(&["apply", "taken"]).finish().expect(0);

    sandbox.yolo(&["gc", "--force", "--older-than", "1d"]).finish().expect(0).says("nothing to remove");
    sandbox.yolo(&["gc"]).finish().expect(0).says("copy of the patch").says("kept 2 runs");
    assert_eq!((sandbox.sh(BRANCHES).as_str(), sandbox.runs().len()), ("main twin-1 twin-2", 2));
    sandbox.yolo(&["gc", "--force"]).finish().expect(0);
    assert_eq!((sandbox.sh(BRANCHES).as_str(), sandbox.runs().len()), ("main", 0));
}

#[test]
fn a_change_in_white_space_and_a_detached_head_are_no_copies() {
    let sandbox = Sandbox::new();
    sandbox.made(&["-n2", "--branch", "try"], &by_attempt(&["echo ' x' > new", "echo '  x' > new"]));
    sandbox.sh("git switch -q --detach try-1");
    sandbox.yolo(&["rm", "try-1"]).finish().expect(1);
    sandbox.sh("git switch -q main; git commit -q --allow-empty -m Later; git cherry-pick try-1; echo y > new; git commit -qam Again");
    sandbox.yolo(&["rm", "try-2"]).finish().expect(1);
    sandbox.yolo(&["rm", "try-1"]).finish().expect(0);
    assert_eq!(sandbox.sh(BRANCHES), "main try-2");
}
