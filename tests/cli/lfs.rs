//! Git LFS.

use crate::support::{Sandbox, Start};

/// A clone that has the content of `here.bin`, can fetch that of `there.bin`, and cannot get that of `lost.bin`.
fn cloned() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh("git lfs install --skip-repo; git lfs track '*.bin'; for name in here there lost; do echo $name > $name.bin; done
        git add -A; git commit -qm Assets; cd ..; mv repo origin; GIT_LFS_SKIP_SMUDGE=1 git clone -q file://$PWD/origin repo
        find origin/.git/lfs -name $(echo lost | sha256sum | cut -c-64) -delete; cd repo; git lfs pull -I here.bin");
    sandbox
}

#[test]
fn the_guest_and_the_check_see_content_and_every_commit_has_pointers() {
    let sandbox = cloned();
    let config = sandbox
        .sh("git config --remove-section lfs; echo '* text=auto' > .git/info/attributes; cat .git/config");
    let script = "touch here.bin; { git status --porcelain; echo edit > there.bin; git checkout -q there.bin; cat here.bin there.bin; head -c 7 lost.bin; } > /tmp/facts
        mv /tmp/facts .; printf 'first\\r\\n' > new.bin; git add -A; git commit -qm First; echo second > new.bin; cp here.bin twin.bin
        git lfs install > /dev/null; echo real > real.bin; git add real.bin";
    let check = "test \"$(cat new.bin twin.bin real.bin | xargs)\" = 'second here real'";
    let result = sandbox.run(&["--branch", "result", "--check", check], script).finish().expect(0);
    let result = result.says("only pointers in the VM: lost.bin").says("git lfs fetch");
    assert_eq!(sandbox.sh("cat .git/config"), config);
    assert_eq!(sandbox.sh("git show result^:new.bin | tail -1"), "size 7");
    assert!(!result.stderr.contains("filters do not run"));
    assert_eq!(
        sandbox.sh("git show result:facts | xargs; git diff --name-only main result | xargs"),
        "here there version\nfacts new.bin real.bin twin.bin"
    );
    let contents = "for file in result^:new.bin result:new.bin result:real.bin; do git show $file | grep -c ^oid; git cat-file --filters $file; done | tr -d '\\r' | xargs";
    assert_eq!(sandbox.sh(contents), "1 first 1 second 1 real");
    sandbox.yolo(&["apply"]).finish().expect(0);
    assert_eq!(sandbox.sh("cat new.bin; git status --porcelain"), "second");
    sandbox.assert_tidy();
}

#[test]
fn a_patch_carries_pointers_and_uncommitted_content_is_stored() {
    let sandbox = cloned();
    sandbox.sh("echo mine > here.bin");
    let result = sandbox.run(&["--dirty", "--patch", "-"], "echo theirs >> here.bin").finish().expect(0);
    result.says("the patch carries only the pointers of 1 LFS file").prints("-size 5\n").prints("+size 12\n");
    sandbox.sh("git gc -q --prune=now");
    sandbox.yolo(&["apply"]).finish().expect(0);
    assert_eq!(sandbox.sh("cat here.bin"), "mine\ntheirs");
}

#[test]
fn the_content_of_a_stash_is_stored_even_after_a_restart_and_by_global_attributes() {
    let sandbox = Sandbox::new();
    sandbox.sh("git lfs install --skip-repo; mkdir ~/.config/git; echo '*.bin filter=lfs' > ~/.config/git/attributes");
    let script = "echo new > a.bin; git add a.bin; git stash -q; sync; echo ready; sleep 9999";
    sandbox.run(&[], script).start().wait_for("ready").signal(rustix::process::Signal::KILL).finish();
    assert!(crate::support::eventually(|| sandbox.processes().is_empty()));
    sandbox.sh("rm ~/.local/state/yolo/work/*/boot");
    let aside = &sandbox.yolo(&["recover", "--json"]).finish().expect(0).attempt()["asides"][0];
    assert_eq!(sandbox.sh(&format!("grep -c '^+oid' {aside}; git apply {aside}; cat a.bin")), "1\nnew");
}
