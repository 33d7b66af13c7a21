//! Repositories and folders of awkward shapes.

use rustix::process::Signal;

use crate::support::{Sandbox, Start, program};

const EDIT: &str = "git status --porcelain > ../tmp/status; cat ../tmp/status >> hello.txt; git log --format=%s >> hello.txt";

/// Runs [`EDIT`], which also shows that the guest's status is clean, and returns the edited file.
fn edited(sandbox: &Sandbox, options: &[&str]) -> String {
    let result = sandbox.run(options, EDIT).finish().expect(0);
    let branch = result.branch();
    assert_eq!(sandbox.sh(&format!("git diff --name-only {branch}^ {branch}")), "hello.txt");
    sandbox.sh(&format!("git show {branch}:hello.txt"))
}

/// Replaces the repository with a clone of itself, once it has a second commit.
fn clone(options: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!(
        "mkdir deep; echo deep > deep/file; git add -A; git commit -qm Second; git config uploadpack.allowFilter true
         cd ..; mv repo origin; git clone -q {options} file://$PWD/origin repo"
    ));
    sandbox
}

#[test]
fn the_guest_has_the_history_of_the_base_and_no_later() {
    let sandbox = clone("");
    sandbox.sh("git tag -am One v1; echo 3 >> hello.txt; git commit -qam Third; git commit -q --allow-empty -m Fourth; git tag v2");
    let script = "{ git describe --abbrev=0; git for-each-ref --format='%(refname) %(subject)'; git blame -s hello.txt | wc -l
        git fsck --unreachable 2>&1; } > /tmp/facts; mv /tmp/facts .";
    let result = sandbox.run(&["--base", ":/Third"], script).finish().expect(0);
    assert_eq!(
        sandbox.sh(&format!("git log -1 --format=%s {0}^; git show {0}:facts", result.branch())),
        "Third\nv1\nrefs/heads/work Third\nrefs/remotes/origin/main Second\nrefs/tags/v1 One\n2"
    );
}

#[test]
fn a_shallow_clone_works_and_its_branch_pushes() {
    let sandbox = clone("--depth 1");
    assert_eq!(edited(&sandbox, &["--branch", "result"]), "hello\nSecond");
    sandbox.sh("git push -q origin result; git -C ../origin fsck --strict");
}

#[test]
fn a_sparse_partial_clone_is_whole_in_the_guest() {
    assert_eq!(edited(&clone("--filter=blob:none --sparse"), &[]), "hello\nSecond");
}

#[test]
fn a_partial_clone_that_cannot_fetch_names_its_remote() {
    let sandbox = clone("--filter=blob:none --sparse");
    sandbox.sh("rm -rf ../origin");
    sandbox
        .run(&[], "true")
        .finish()
        .expect(125)
        .says("the remote `origin` did not send them\nhint: git fetch origin");
    assert!(sandbox.runs().is_empty());
}

#[test]
fn long_odd_paths_sha256_a_tight_umask_and_a_linked_worktree_work() {
    let sandbox = Sandbox::named(&format!("a, b: \"{}\" é", "long".repeat(50)));
    sandbox.sh("git init -q --object-format=sha256 ../main; cd ../main; echo hello > hello.txt; git add -A; git commit -qm First
        git branch yolo; git worktree add -q --detach ../repo; git commit -q --allow-empty -m Later");
    let mut run = sandbox.command("sh");
    let result = run
        .args(["-c", "umask 077; exec \"$0\" run -- sh -ec \"$1\""])
        .arg(program())
        .arg(EDIT)
        .finish()
        .expect(0);
    assert!(result.branch().starts_with("yolo-sh-ec-"));
    assert_eq!(sandbox.sh(&format!("git show {}:hello.txt", result.branch())), "hello\nFirst");
}

#[test]
fn a_repository_without_commits_or_identity_gets_a_root_commit() {
    let sandbox = Sandbox::named("sandbox");
    sandbox.sh("git init -q; printf '[user]\\nuseConfigOnly' > ~/.gitconfig");
    let result =
        sandbox.run(&[], "echo new > file").finish().expect(0).says("hint: git config --global user.name");
    assert_eq!(
        sandbox.sh(&format!("git log --format='%an:%P' --name-only {}", result.branch())),
        "yolo:\n\nfile"
    );
}

#[test]
fn line_endings_change_only_where_the_guest_changed_them() {
    let sandbox = Sandbox::new();
    sandbox.sh(
        "git config core.autocrlf true; echo '*.bat eol=crlf' > .gitattributes; printf 'a\\r\\n' > run.bat
        git add -A; git commit -qm More",
    );
    let script = "printf 'a\\r\\n' | cmp run.bat; echo hello | cmp hello.txt; printf 'b\\r\\n' | tee -a run.bat hello.txt";
    let result = sandbox.run(&[], script).finish().expect(0);
    assert_eq!(sandbox.sh(&format!("git show {0}:run.bat {0}:hello.txt", result.branch())), "a\nb\nhello\nb");
}

#[test]
fn the_result_arrives_after_its_base_was_pruned() {
    let sandbox = Sandbox::new();
    let running = sandbox.run(&[], "echo new > file; echo ready; sleep 9999").start().wait_for("ready");
    sandbox.sh("echo other > hello.txt; git commit -qa --amend -m Other; git reflog expire --expire=now --all; git gc -q --prune=now");
    let result = running.signal(Signal::TERM).finish().expect(130);
    assert_eq!(
        sandbox.sh(&format!("git fsck --strict; git show {0}:hello.txt {0}:file", result.branch())),
        "hello\nnew"
    );
}

#[test]
fn a_tree_can_have_more_files_than_the_user_may_open() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir many; cd many; seq 1500 | split -l 1 -a 4; git add -A; git commit -qm Many");
    let mut run = sandbox.command("sh");
    run.args(["-c", "ulimit -n 256; exec \"$0\" run -- sh -ec 'cat many/* | uniq | wc -l > count'"])
        .arg(program());
    assert_eq!(sandbox.sh(&format!("git show {}:count", run.finish().expect(0).branch())), "1500");
}

#[test]
fn a_graft_or_a_replacement_brings_no_other_branch_in() {
    let sandbox = Sandbox::new();
    sandbox.sh("git switch -q --orphan private; git commit -q --allow-empty -m Private; git switch -q main
        git replace --graft main private; git rev-parse main private | xargs > .git/info/grafts");
    let result = sandbox.run(&[], EDIT).finish().expect(0);
    assert_eq!(sandbox.sh(&format!("git show {}:hello.txt", result.branch())), "hello\nSay hello");
}

#[test]
fn an_ignored_folder_is_no_place_to_start() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir build; echo build > .gitignore");
    sandbox
        .run(&[], "true")
        .current_dir(sandbox.repo.join("build"))
        .finish()
        .expect(2)
        .says("git ignores build");
}

#[test]
fn a_rebase_that_stops_half_way_gives_the_files_as_they_are() {
    let sandbox = Sandbox::new();
    sandbox.sh("git commit -q --amend --allow-empty -m Empty $(git rm -q hello.txt); git switch -q --detach");
    let script = "git switch -qc side; echo side > file; git add -A; git commit -qm Side
        git switch -q work; echo work > file; git add -A; git commit -qm Work; git rebase side || cp file ../tmp; cp ../tmp/file copy";
    let result = sandbox.run(&[], script).finish().expect(0);
    let [file, copy] =
        ["file", "copy"].map(|name| sandbox.sh(&format!("git show {}:{name}", result.branch())));
    assert!(file.starts_with("<<<<<<< ") && file == copy, "{file}");
}

#[test]
fn attributes_that_convert_files_change_only_what_the_guest_changed_even_from_a_bare_borrower() {
    let sandbox = Sandbox::new();
    sandbox.sh("printf 'id ident\nwide working-tree-encoding=UTF-16LE\n*.ipynb filter=absent\n' > .gitattributes; echo '$Id$' > id
        printf 'a\\0\\n\\0' > wide; echo {} > book.ipynb; git add -A; git commit -qm More
        cd ..; mv repo origin; git clone -q --bare --shared origin repo");
    let script = "grep -q 'Id: ' id; echo more >> id; printf 'b\\0\\n\\0' >> wide; touch book.ipynb";
    let result = sandbox.run(&[], script).finish().expect(0).says("as git stores them: absent");
    assert_eq!(sandbox.sh(&format!("git diff main {} | grep '^[-+][^-+]'", result.branch())), "+more\n+b");
}
