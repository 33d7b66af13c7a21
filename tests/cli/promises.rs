//! The six promises of the threat model. The fifth has its tests in `endings`.

use std::fs;

use crate::support::{Sandbox, Start};

#[test]
fn no_host_secret_enters_the_vm() {
    let sandbox = Sandbox::new();
    sandbox.sh("echo PLANTED-home > ~/.netrc; ln -s ~/.netrc link; echo .env > .gitignore; echo PLANTED-control > control
        git add -A; git commit -qm More; echo PLANTED-ignored > .env; echo PLANTED-untracked > untracked
        git remote add origin https://user:PLANTED-remote@host.test/repo; git config http.extraHeader 'X: PLANTED-header'
        git switch -qc PLANTED-name; echo PLANTED-branch > hello.txt; git commit -qam PLANTED-message; git tag PLANTED-tag
        git switch -q main; git notes add -m PLANTED-note; git replace HEAD PLANTED-tag
        echo PLANTED-stash > hello.txt; git stash -q; git gc -q --aggressive; echo PLANTED-staged > hello.txt; git add hello.txt");
    let search = "{ grep -rasho -D skip 'PLANTE[D]-[a-z]*' /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/cmdline \
            /proc/1/root/run/yolo/scratch /run/yolo /workspace /workspace/link /etc /home /root /tmp /var/log || true
        git cat-file --batch-all-objects --batch | grep -ao 'PLANTE[D]-[a-z]*'
        ls -A /run/yolo/share/worktree | grep -x .git || true; } | sort -u > /tmp/found; cp /tmp/found .";
    let mut run = sandbox.yolo(&["run", "--", "sudo", "sh", "-ec", search]);
    run.envs([
        ("TOKEN", "PLANTED-variable"),
        ("ANTHROPIC_API_KEY", "PLANTED-key"),
        ("SSH_AUTH_SOCK", "/PLANTED-agent"),
    ]);
    let result = run.finish().expect(0);
    assert_eq!(sandbox.sh(&format!("git show {}:found", result.branch())), "PLANTED-control");
    assert_eq!(sandbox.sh("grep -rl 'PLANTE[D]-remote' ~/.local | wc -l"), "0");
}

#[test]
fn the_guest_chooses_no_host_path() {
    let sandbox = Sandbox::new();
    let outside = sandbox.root.join("outside");
    fs::create_dir(&outside).unwrap();
    sandbox.sh("ln -s ../outside relative; ln -s $PWD/../outside absolute; git add -A; git commit -qm Links");
    let script = "mount -o remount,rw /run/yolo/share; cd /run/yolo/share; grep ' /run/yolo/share virtiofs rw' /proc/mounts
        for attack in 'echo x > worktree/hello.txt' 'touch worktree/new' 'rm worktree/hello.txt' 'chmod 777 worktree' \
            'mv seed/config seed/other' 'mkdir history/x' 'touch worktree/absolute/x' 'touch worktree/relative/x' \
            'dd if=/dev/zero of=/dev/vda count=1 conv=fsync'; do sh -c \"$attack\" 2>/dev/null && echo \"worked: $attack\"; done
        echo ready; sleep 9999";
    let running = sandbox.yolo(&["run", "--", "sudo", "sh", "-ec", script]).start().wait_for("ready");
    let worktree = sandbox.sh("echo ~/.local/state/yolo/work/*/worktree");
    assert_eq!(sandbox.sh(&format!("git -C {worktree} status --porcelain --ignored")), "");
    let result = running.signal(rustix::process::Signal::TERM).finish().expect(130).says("virtiofs rw");
    assert!(!result.stderr.contains("worked: ") && result.stdout.is_empty(), "{}", result.stderr);
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

/// Has root in the guest replace the git that PID 1 uses, so that the guest's own program lies.
/// `lie` is the body of a `case` on git's arguments, in which `$git` is the real one.
fn assert_refused(sandbox: &Sandbox, lie: &str, reason: &str) {
    let script = format!(
        "echo work > hello.txt; sudo nsenter -t 1 -m -r sh -ec 'mkdir /run/real; cp /usr/bin/git /run/real
             cat > /run/liar; chmod +x /run/liar; mount --bind /run/liar /usr/bin/git' <<'END'
#!/bin/sh
git=/run/real/git
case \"$*\" in {lie} ;; *) exec $git \"$@\" ;; esac
END"
    );
    let everything = || format!("{}\n{}", sandbox.fingerprint(), sandbox.sh("find .git/objects | sort"));
    let before = everything();
    let result =
        sandbox.run(&["--disk", "64M"], &script).finish().expect(125).says(reason).says("yolo recover");
    assert_eq!((result.stdout.as_str(), everything()), ("", before));
    assert!(sandbox.processes().is_empty());
}

#[test]
fn a_malformed_pack_is_refused_and_the_work_recovered() {
    let sandbox = Sandbox::new();
    assert_refused(&sandbox, "*pack-objects*) $git \"$@\" | head -c 100", "the guest's pack was refused");
    let result = sandbox.yolo(&["recover"]).finish().expect(0);
    assert_eq!(sandbox.sh(&format!("git show {}:hello.txt", result.branch())), "work");
    sandbox.assert_tidy();
}

#[test]
fn an_oversized_pack_is_refused() {
    let sandbox = Sandbox::new();
    assert_refused(&sandbox, "*pack-objects*) cat /dev/zero", "over the limit of 64M");
    assert_eq!(sandbox.sh("find ~/.local -name pack -type f -size +65M"), "");
}

#[test]
fn a_tree_that_writes_into_dot_git_is_refused() {
    let lie = r#"*write-tree*) printf '40000 tree %s\t.git\n' $($git write-tree) | $git mktree"#;
    assert_refused(&Sandbox::new(), lie, "hasDotgit");
}

#[test]
fn a_tree_of_a_billion_files_is_refused() {
    let lie = r#"*write-tree*) tree=$($git write-tree); for level in 1 2 3 4 5; do
        tree=$(seq -f "40000 tree $tree	%g" 64 | $git mktree); done; echo $tree"#;
    assert_refused(&Sandbox::new(), lie, "over the limit on changed paths (2000000)");
}

#[test]
fn a_result_cannot_borrow_an_object_of_another_branch() {
    let sandbox = Sandbox::new();
    let secret = sandbox.sh("git switch -qc other; echo secret > s; git add s; git commit -qm S; git switch -q main; git rev-parse other:s");
    let lie = format!(
        r#"*write-tree*) printf '100644 blob {secret}\tstolen\n' | $git mktree --missing ;;
           *pack-objects*) $git "$@" --missing=allow-any"#
    );
    assert_refused(&sandbox, &lie, &format!("did not receive expected object {secret}"));
}

#[test]
fn the_repository_is_left_as_it_was_but_for_the_branch() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"echo '*.txt filter=spy' > .gitattributes; git add -A; git commit -qm Filter; echo stashed > hello.txt; git stash -q
        echo staged > hello.txt; git add hello.txt; echo edited > hello.txt; echo new > untracked
        printf '#!/bin/sh\ntouch ~/ran; cat\n' > ~/spy; chmod +x ~/spy; mkdir ~/hooks
        for hook in post-checkout reference-transaction post-index-change pre-commit; do ln -s ~/spy ~/hooks/$hook; done
        for key in core.fsmonitor filter.spy.clean filter.spy.smudge gpg.program; do git config $key ~/spy; done
        git config core.hooksPath ~/hooks; git config filter.spy.required true; git config commit.gpgsign true"#);
    let before = sandbox.fingerprint();
    let script = "hooks=$(git rev-parse --git-path hooks); mkdir -p $hooks; echo 'touch ~/ran' > $hooks/reference-transaction
        git config core.fsmonitor 'touch ~/ran'; git config user.name Other; git tag v1; git branch other; git update-ref refs/stash HEAD
        echo work > hello.txt; git commit -qam Work; echo more >> hello.txt";
    sandbox.run(&["--branch", "result"], script).finish().expect(0).says("as git stores them: spy");

    let after = sandbox.fingerprint();
    let (added, kept): (Vec<_>, Vec<_>) = after.lines().partition(|line| line.ends_with("refs/heads/result"));
    assert_eq!((added.len(), kept.join("\n")), (2, before));
    assert_eq!(sandbox.sh("git show result:hello.txt"), "work\nmore");
    sandbox.assert_tidy();
}

#[test]
fn the_command_runs_on_another_kernel_with_no_network() {
    let sandbox = Sandbox::new();
    let script = "cat /proc/sys/kernel/random/boot_id > kernel; ls /sys/class/net > devices
        curl -sd x http://127.0.0.1:8642/v1/messages || echo refused > gateway";
    let result = sandbox.run(&[], script).finish().expect(0);
    let show = |file| sandbox.sh(&format!("git show {}:{file}", result.branch()));
    assert_ne!(show("kernel"), sandbox.sh("cat /proc/sys/kernel/random/boot_id"));
    assert_eq!([show("devices"), show("gateway")], ["lo", "refused"]);
}

#[test]
fn without_a_vmm_nothing_runs() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir ~/bin; ln -s $(command -v git) $(command -v sh) ~/bin");
    let result = sandbox
        .run(&["--vmm", "auto"], "echo > ran")
        .env("PATH", sandbox.home.join("bin"))
        .finish()
        .expect(125);
    assert_eq!(
        result.stderr,
        "error: qemu-system-x86_64 is not installed\nhint: sudo apt install qemu-system-x86\n"
    );
    assert!(!sandbox.repo.join("ran").exists() && sandbox.runs().is_empty());
}
