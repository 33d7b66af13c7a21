//! `yolo apply`.

use crate::support::{Finished, Sandbox, Start};

const TWO_COMMITS: &str = "echo theirs > hello.txt; git commit -qam One; echo new > new";
const STATE: &str = "git rev-parse HEAD; git status --porcelain --ignored; git diff HEAD; cat *";

fn apply(sandbox: &Sandbox, arguments: &[&str]) -> Finished {
    sandbox.yolo(&[&["apply"], arguments].concat()).finish()
}

#[test]
fn a_result_lands_on_the_branch_wherever_that_is_now() {
    let sandbox = Sandbox::new();
    sandbox.made(&["--branch", "result"], TWO_COMMITS);
    sandbox.sh("git branch start");
    apply(&sandbox, &[]).expect(0).says("to main: 2 commits");
    assert_eq!(sandbox.sh("git rev-parse main"), sandbox.sh("git rev-parse result"));

    sandbox.sh("git switch -q start; echo 1 | tee later staged; git add later; git commit -qm Later; git add staged; echo 2 > later");
    apply(&sandbox, &["result"]).expect(0).says("to start: 2 commits");
    assert_eq!(
        sandbox.sh("git log --format=%s | tail -3; git status --porcelain; cat hello.txt new later"),
        "One\nLater\nSay hello\n M later\nA  staged\ntheirs\nnew\n2"
    );
    apply(&sandbox, &["result"]).expect(0).says("already");
    apply(&sandbox, &[]).expect(2).says("no run has a result that this branch lacks");

    sandbox.sh("git reset -q --hard HEAD~2; echo 3 > later");
    apply(&sandbox, &["--no-commit"]).expect(0);
    assert_eq!(
        sandbox.sh("git log -1 --format=%s; git status --porcelain"),
        "Later\nM  hello.txt\n M later\nA  new"
    );
}

#[test]
fn a_local_edit_or_a_conflict_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.made(&["--patch", "../patch"], TWO_COMMITS);
    for (local, complaint) in [
        ("echo mine > hello.txt", "would overwrite your own hello.txt"),
        ("echo mine > hello.txt; git add hello.txt", "would overwrite your own hello.txt"),
        ("echo mine > new", "would overwrite your own new"),
        ("echo mine > new; echo new > .git/info/exclude", "would overwrite your own new"),
        ("echo mine > hello.txt; git commit -qam Mine", "conflicts with main in hello.txt"),
    ] {
        let before = sandbox.sh(&format!("git reset -q --hard; git clean -qfx; {local}; {STATE}"));
        for arguments in [&[][..], &["--no-commit"]] {
            apply(&sandbox, arguments).expect(1).says("nothing was changed").says(complaint);
            assert_eq!(sandbox.sh(STATE), before, "{local}");
        }
    }
}

#[test]
fn commits_are_signed_if_the_users_git_signs() {
    let sandbox = Sandbox::new();
    sandbox.made(&[], TWO_COMMITS);
    sandbox.sh("git config gpg.format ssh; git config commit.gpgsign true; git config user.signingkey ~/key");
    let before = sandbox.sh(STATE);
    apply(&sandbox, &[]).expect(125).says("cannot sign the commit");
    assert_eq!(sandbox.sh(STATE), before);

    sandbox.sh("ssh-keygen -qt ed25519 -N '' -f ~/key; echo user@example.test $(cat ~/key.pub) > ~/signers");
    apply(&sandbox, &[]).expect(0);
    assert_eq!(sandbox.sh("git -c gpg.ssh.allowedSignersFile=~/signers log --format=%G? | xargs"), "G G N");
}

#[test]
fn the_part_of_a_result_that_was_taken_before_is_no_conflict() {
    let sandbox = Sandbox::new();
    sandbox.made(&["--branch", "result"], "echo one > hello.txt; git commit -qam One; echo two > hello.txt");
    sandbox.sh("git commit -q --allow-empty -m Later; git cherry-pick result^");
    apply(&sandbox, &[]).expect(0).says("1 commit");
    assert_eq!(sandbox.sh("cat hello.txt"), "two");
}
