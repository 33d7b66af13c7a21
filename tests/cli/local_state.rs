//! `--dirty`, `--copy` and `--keep`.

use std::os::unix::fs::PermissionsExt;

use crate::agents::keys;
use crate::follow_ups::model;
use crate::support::{Sandbox, Start};

#[test]
fn dirty_work_is_a_commit_of_its_own_and_apply_adds_only_the_rest() {
    let sandbox = Sandbox::new();
    sandbox.sh("git config filter.crypt.clean 'touch ~/ran; rev'; git config filter.crypt.smudge 'touch ~/ran; rev'
        echo '*.key filter=crypt' > .gitattributes; echo .env > .gitignore; echo PLANTED > old.key; seq 9 > lines
        mkdir far; echo 0 | tee far/file gone turned clash; git add -A; git commit -qm More
        git switch -qc other; echo other > clash; git commit -qam Other; git switch -q main; echo main > clash; git commit -qam Main
        git sparse-checkout set near; git update-index --split-index; git merge -q other || true
        echo staged > hello.txt; git add hello.txt; echo edited >> hello.txt; sed -i 1s/1/mine/ lines
        rm gone turned; mkdir turned; echo new > turned/new; git init -q foreign
        echo PLANTED-more | tee -a old.key new.key .env; rm ~/ran");
    sandbox
        .run(&["--dirty", "--base", "HEAD^"], "true")
        .finish()
        .expect(2)
        .says("leave out --base or --dirty");
    let before = sandbox.fingerprint();
    let script = "test -z \"$(git status --porcelain; grep -r 'PLANTE[D]' .)\"; sed -i 9s/9/theirs/ lines; cat turned/new far/file > made";
    let result = sandbox.run(&["--dirty", "--json", "--branch", "result"], script).finish().expect(0);
    let result =
        result.says("stay out: new.key, old.key").says("repositories of their own, and stay out: foreign/");
    assert_eq!(result.attempt()["stat"]["files"], 2);
    let after = sandbox.fingerprint();
    assert_eq!(
        Vec::from_iter(after.lines().filter(|line| !line.ends_with("heads/result"))).join("\n"),
        before
    );
    assert_eq!(
        sandbox.sh("git diff-tree -r --name-status main result^ | xargs; git show result:hello.txt | xargs"),
        "M clash D gone M hello.txt M lines D turned A turned/new\nstaged edited"
    );

    let state = "git rev-parse HEAD; git ls-files --stage; cat hello.txt";
    let before = sandbox.sh(&format!("echo mine > made; {state}"));
    sandbox.yolo(&["apply"]).finish().expect(1).says("conflicts with your files in made");
    sandbox.sh("echo made > .git/info/exclude");
    sandbox.yolo(&["apply"]).finish().expect(1).says("made: already exists");
    sandbox.sh("! grep theirs lines; rm made .git/info/exclude; sed -i 5s/5/later/ lines");
    sandbox.yolo(&["apply"]).finish().expect(0).says("to the working files");
    assert_eq!(
        (sandbox.sh("cat lines made | xargs"), sandbox.sh(state)),
        ("mine 2 3 4 later 6 7 8 theirs new 0".into(), before)
    );
    sandbox.yolo(&["apply", "result"]).finish().expect(0).says("already");
}

#[test]
fn dirty_work_without_a_commit_survives_a_prune() {
    let sandbox = Sandbox::named("sandbox");
    sandbox.sh("git init -q; echo mine > file");
    let script = "echo theirs >> file; echo ready; sleep 9999";
    let running = sandbox.run(&["--dirty", "--branch", "result"], script).start().wait_for("ready");
    sandbox.sh("git gc -q --prune=now");
    running.signal(rustix::process::Signal::TERM).finish().expect(130);
    assert_eq!(
        sandbox.sh("git fsck --strict; git show result^:file result:file | xargs"),
        "mine mine theirs"
    );
}

#[test]
fn what_is_copied_never_comes_back_and_what_is_kept_is_plain_data() {
    let sandbox = Sandbox::new();
    sandbox.sh("printf '.env\\nout\\n' > .gitignore; mkdir data; touch data/tracked; git add -A; git commit -qm More
        echo PLANTED-env > .env; echo PLANTED-data > data/rows; echo home > ~/secret; ln -s ~/secret away; ln -s ~/secret data/link
        echo unnamed > out; ln -s ../out data/inward; mkdir data/certs; echo PLANTED-key > data/certs/key
        mkdir fresh; touch fresh/.env");
    sandbox.run(&["--copy", "away"], "true").finish().expect(2).says("a link leads out of the checkout");
    sandbox.run(&["--copy", "typo"], "true").finish().expect(2).says("there is no typo to copy");
    let script = "test ! -e data/link; test -L data/link; test -L data/inward; test ! -e data/inward; mv data/certs moved
         echo $(cat .env data/rows | wc -l) > count; cp .env twin; touch fresh/new; echo more >> .env
        git add -Af; git commit -qm All; git rm -q --cached .env; git commit -qm Undo
        echo again >> data/rows; echo stashed > hello.txt; git stash -q
        mkdir -p out/a; echo report > out/a/.report.html; chmod +x out/a/.report.html; ln -s /etc/passwd out/link";
    let options = [
        "--json",
        "--copy",
        ".env",
        "--copy",
        "data",
        "--copy",
        "fresh",
        "--keep",
        "out",
        "--keep",
        ".env",
        "--check",
        "test -s .env",
    ];
    let result = sandbox
        .run(&options, script)
        .finish()
        .expect(0)
        .says("stay out of the VM: away\nhint: to bring them in, add: --dirty");
    let attempt = result
        .says("taken out of every commit: .env, data/inward, data/link and 4 more")
        .says("kept out/a/.report.html as")
        .attempt();
    let [kept] = &attempt["kept"].as_array().unwrap()[..] else { panic!("{attempt}") };
    let file = std::path::Path::new(kept["file"].as_str().unwrap());
    assert!(
        file.ends_with("1.kept/1/_.report.html")
            && file.metadata().unwrap().permissions().mode() & 0o111 == 0
    );
    assert_eq!(std::fs::read(file).unwrap(), b"report\n");
    sandbox.yolo(&["show"]).finish().expect(0).prints("_.report.html");

    let model = model("true", &[("go on", "wc -l < .env >> count; git add -f .env; git commit -qam Again")]);
    let arguments = ["continue", "--patch", "../patch", "--agent", "claude", "go on"];
    sandbox.yolo(&arguments).envs(keys("claude", &model.url)).finish().expect(0);
    let leaks = "{ git cat-file --batch-all-objects --batch; cat ../patch ~/.local/state/yolo/runs/*/*.patch; } | grep -a 'PLANTED-' || true";
    assert_eq!(
        sandbox.sh(&format!("{leaks}; git am -q ../patch; git diff --name-only ORIG_HEAD; xargs < count")),
        "count\nfresh/new\n2 1"
    );
}
