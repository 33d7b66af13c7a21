//! Setup layers and services.

use rustix::process::Signal;

use crate::agents::keys;
use crate::follow_ups::model;
use crate::support::{Sandbox, Start};

const SETTING_UP: &str = "setting up in a VM of its own";

#[test]
fn setup_runs_again_only_for_another_lockfile_and_make_rebuilds_what_differs() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"printf 'all: a.out b.out\n%%.out: %%.in\n\tcp $< $@\n' > Makefile; echo '!*.out' > .gitignore
        echo old > a.in; echo same > b.in; echo 1 > Gemfile.lock; git add -A; git commit -qm Old
        echo new > a.in; git commit -qam New
        cat > yolo.toml <<'END'
setup = '''make; mkdir deps; cp Gemfile.lock deps/one; touch deps/two 'deps/[odd] *' b.in; git init -q deps/cloned
echo spoilt > hello.txt; echo home > ~/note; echo system | sudo tee /opt/note; env | grep -c API_KEY > deps/keys || true'''
END"#);
    let script = "echo $(cat hello.txt deps/one deps/keys ~/note /opt/note; git status --porcelain; wc -l < /etc/resolv.conf) > /tmp/seen
        make >> /tmp/seen; echo edited | tee deps/one a.out > deps/mine; git add -f deps/two; mv /tmp/seen .";
    let first = sandbox.run(&[], script).finish().expect(0).says(SETTING_UP);
    let first = first.says("setup changed tracked files, and those changes are left out: hello.txt\n");
    let first = first.says("files that setup made stay out of the result: a.out, deps/one\n");
    assert_eq!(
        sandbox.sh(&format!("git diff --name-only main {0}; git show {0}:seen", first.branch())),
        "deps/mine\ndeps/two\nseen\nhello 1 0 home system ?? a.out ?? b.out 1\nmake: Nothing to be done for 'all'."
    );

    let older =
        sandbox.run(&["--base", "main~"], "make > made; cat a.out deps/one >> made").finish().expect(0);
    assert!(!older.stderr.contains(SETTING_UP));
    assert_eq!(sandbox.sh(&format!("git show {}:made", older.branch())), "cp a.in a.out\nold\n1");

    sandbox.sh("echo 2 > Gemfile.lock; git commit -qam Upgrade");
    sandbox.run(&[], "grep -x 2 deps/one").finish().expect(0).says(SETTING_UP);
    sandbox.assert_tidy();
}

#[test]
fn a_result_that_changes_a_lockfile_is_checked_on_a_layer_of_its_own() {
    let sandbox = Sandbox::new();
    sandbox.sh("echo base | tee generated > Gemfile.lock; git add -A; git commit -qm Lock");
    let setup = "! grep broken Gemfile.lock || exit 7; cat Gemfile.lock hello.txt > installed; test -e generated || echo again > generated";
    let script = "echo poison > hello.txt; echo poison > installed; rm generated
        if [ $YOLO_ATTEMPT = 1 ]; then echo upgraded; else echo broken; fi > Gemfile.lock";
    let options =
        ["--json", "-n", "2", "--setup", setup, "--check", "grep again generated && grep upgraded installed"];
    let run = sandbox.run(&options, script).finish().expect(0);
    assert_eq!(run.stderr.matches(&format!("{SETTING_UP}, once")).count(), 1, "{}", run.stderr);
    let report = run.json();
    let [upgraded, broken] = [0, 1].map(|index| &report["attempts"][index]["check"]);
    assert_eq!((&upgraded["passed"], &report["check"]["base"]["passed"]), (&true.into(), &false.into()));
    assert_eq!(
        (&broken["error"], &broken["output"]),
        (&"the setup exited with status 7".into(), &"broken".into())
    );

    // The same lockfile, now as the user's own, gets nothing that was made from the agent's other files.
    sandbox.sh("echo upgraded > Gemfile.lock; git commit -qam Upgrade");
    sandbox.run(&["--setup", setup], "grep hello installed").finish().expect(0).says(SETTING_UP);
}

#[test]
fn a_failed_setup_shows_its_log_and_is_not_cached() {
    let sandbox = Sandbox::new();
    sandbox.sh("echo \"setup = ['echo no such \\$((6 * 7)); false | cat && true', 'true']\" > yolo.toml");
    for _ in 0..2 {
        let run = sandbox
            .run(&["-n", "16"], "touch ran")
            .finish()
            .expect(125)
            .says("the setup exited with status 1");
        assert_eq!((run.stderr.matches("no such 42").count(), run.stdout.as_str()), (1, ""));
    }
    assert!(sandbox.runs().is_empty());
}

#[test]
fn work_on_a_layer_is_recovered_without_the_layers_files() {
    let sandbox = Sandbox::new();
    let script = "echo edited > deps/one; git add -f deps/two; mv moved here; echo work > work; sync; echo ready; sleep 9999";
    let setup = "mkdir deps moved; touch deps/one deps/two; echo inside > moved/file";
    sandbox.run(&["--setup", setup], script).start().wait_for("ready").signal(Signal::KILL).finish();
    let recovered = sandbox.yolo(&["recover"]).finish().expect(0);
    assert_eq!(
        sandbox.sh(&format!("git diff --name-only main {}", recovered.branch())),
        "deps/two\nhere/file\nwork"
    );
}

#[test]
fn a_service_starts_first_and_a_clock_that_slept_catches_up() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"printf '\357\273\277start = "busybox httpd -p 8080; echo noise"\r\n[env]\r\nPORT = 8080\r\nsetup = "x"\r\n' > yolo.toml"#);
    let script = "busybox wget -qO served http://localhost:$PORT/hello.txt
        now=$(date +%s); sudo date -s '1 hour ago'; until [ $(date +%s) -ge $now ]; do sleep 0.5; done";
    let run =
        sandbox.run(&["--timeout", "10m"], script).finish().expect(0).says("`setup` stands below [env]");
    assert!(!run.stderr.contains("noise"));
    assert_eq!(sandbox.sh(&format!("git show {}:served", run.branch())), "hello");

    sandbox.sh("echo \"start = 'echo no database; exit 3'\" > yolo.toml");
    let run = sandbox.run(&[], "touch ran").finish().expect(1).says("no database");
    assert_eq!(run.says("`start` exited with status 3, so the command did not run").stdout, "");

    sandbox.sh("echo \"start = 'sleep 9999'\" > yolo.toml");
    sandbox.run(&["--timeout", "1s"], "true").finish().expect(124).says("while `start` was still running");

    sandbox.sh(r#"rm yolo.toml; echo '{"postStartCommand": "echo no server; exit 4"}' > .devcontainer.json"#);
    sandbox.run(&[], "true").finish().expect(0).says("no server\npostStartCommand exited with status 4");
}

#[test]
fn a_follow_up_keeps_the_setup_whose_files_in_a_submodule_stay_out_too() {
    let (sandbox, model) = (Sandbox::new(), model("true", &[]));
    sandbox.sh(r#"git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm Lib
        printf '[agents.shell]\ncommand = "tail -1 | sh -e"\nprovider = "anthropic"' >> ~/.config/yolo/config.toml"#);
    let yolo =
        |arguments: &[&str]| sandbox.yolo(arguments).envs(keys("claude", &model.url)).finish().expect(0);
    let task = "test -z \"$(git status --porcelain)\"; echo first > first";
    yolo(&["task", "--agent", "shell", "--setup", "echo built > lib/output", task]);
    let second = yolo(&["continue", "--json", "cp lib/output second"]);
    assert!(!second.stderr.contains(SETTING_UP));
    let branch = &second.attempt()["branch"];
    assert_eq!(
        sandbox.sh(&format!("git diff --name-only main {branch}; git show {branch}:second")),
        "first\nsecond\nbuilt"
    );
}
