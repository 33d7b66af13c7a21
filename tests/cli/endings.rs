//! However a run ends, its work is kept and nothing is left running.

use rustix::process::Signal;

use crate::support::{Finished, Sandbox, Start, eventually, program};

const WORK: &str = "echo work > hello.txt";

#[track_caller]
fn assert_kept(sandbox: &Sandbox, result: &Finished, status: &str) {
    let attempt = result.attempt();
    assert_eq!(attempt["status"], status, "{}", result.stderr);
    assert_eq!(sandbox.sh(&format!("git show {}:hello.txt", attempt["branch"])), "work");
    sandbox.assert_tidy();
}

#[test]
fn a_failed_command_passes_on_its_status_and_its_children_end() {
    let sandbox = Sandbox::new();
    let result =
        sandbox.run(&["--json"], &format!("{WORK}; sudo setsid -f sleep 9999; exit 7")).finish().expect(7);
    assert_kept(&sandbox, &result.says("the command exited with status 7"), "failed");
}

#[test]
fn a_missing_command_gives_127() {
    Sandbox::new()
        .yolo(&["run", "nonesuch", "--flag"])
        .finish()
        .expect(127)
        .says("nonesuch: command not found in the VM");
}

#[test]
fn a_time_out_gives_124_even_if_the_command_ignores_it() {
    let sandbox = Sandbox::new();
    let result = sandbox
        .run(&["--json", "--timeout", "15s"], &format!("{WORK}; trap '' TERM; sleep 9999"))
        .finish()
        .expect(124);
    assert_kept(
        &sandbox,
        &result.says("timed out after 15s\nhint: allow more with --timeout 30s"),
        "timed_out",
    );
}

#[test]
fn each_signal_gives_130() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let sandbox = Sandbox::new();
        let running =
            sandbox.run(&["--json"], &format!("{WORK}; echo ready; sleep 9999")).start().wait_for("ready");
        assert_kept(&sandbox, &running.signal(signal).finish().expect(130), "interrupted");
    }
}

#[test]
fn an_interrupt_during_the_boot_leaves_nothing() {
    let sandbox = Sandbox::new();
    let running = sandbox.run(&[], "sleep 9999").start();
    assert!(eventually(|| !sandbox.runs().is_empty()));
    assert_eq!(running.signal(Signal::INT).finish().expect(130).stdout, "");
    sandbox.assert_tidy();
}

/// Pipes endless output to `reader`, and returns the attempt's record.
fn flood(timeout: &str, reader: &str) -> serde_json::Value {
    let sandbox = Sandbox::new();
    let script = format!(
        "\"$0\" run --branch result --timeout {timeout} -- sh -c '{WORK}; yes' 2>&1 | {{ {reader}; }}"
    );
    sandbox.command("sh").args(["-c", &script]).arg(program()).finish().expect(0);
    assert_eq!(sandbox.sh("git show result:hello.txt"), "work");
    sandbox.assert_tidy();
    sandbox.yolo(&["show", "--json"]).finish().attempt()
}

#[test]
fn a_reader_that_stalls_does_not_cost_the_work() {
    assert_eq!(
        flood("15s", "until git rev-parse -q --verify result; do sleep 0.2; done")["status"],
        "timed_out"
    );
}

#[test]
fn endless_output_stops_at_the_logs_limit_even_with_no_reader() {
    assert_eq!(flood("30m", "true")["error"], "the output went over the log's limit of 256 MiB");
}

#[test]
fn running_out_of_memory_names_the_flag() {
    let sandbox = Sandbox::new();
    let result = sandbox
        .run(&["--json", "--memory", "256M"], &format!("{WORK}; dd if=/dev/zero of=/dev/null bs=1G count=1"))
        .finish();
    assert_kept(
        &sandbox,
        &result.expect(137).says("ran out of memory (it had 256M)\nhint: raise it with --memory 512M"),
        "out_of_memory",
    );
}

#[test]
fn running_out_of_disk_names_the_flag() {
    let sandbox = Sandbox::new();
    let result = sandbox
        .run(&["--json", "--disk", "64M"], &format!("{WORK}; sudo cp /dev/zero big --sparse=never"))
        .finish();
    let result = result.expect(1).says("ran out of disk (it had 64M)\nhint: raise it with --disk 128M");
    assert_kept(&sandbox, &result, "out_of_disk");
    let size = sandbox.sh(&format!("git cat-file -s {}:big", result.attempt()["branch"]));
    assert!(size.parse::<u64>().unwrap() > 40 << 20, "{size}");
}

/// Runs yolo with its state folder on a small disk of its own.
fn on_small_disk(sandbox: &Sandbox, size: &str, script: &str) -> crate::support::Running {
    let mount = format!(
        "mkdir ~/.local; mount -t tmpfs -o size={size} small ~/.local; exec \"$0\" run --json -- sh -ec \"$1\""
    );
    sandbox.command("unshare").args(["-Urm", "sh", "-ec", &mount]).arg(program()).arg(script).start()
}

#[test]
fn a_full_host_disk_is_refused_before_the_boot() {
    on_small_disk(&Sandbox::new(), "10M", "true")
        .finish()
        .expect(125)
        .says("is too full")
        .says("XDG_STATE_HOME");
}

#[test]
fn a_host_disk_that_fills_up_stops_the_run_in_time() {
    let sandbox = Sandbox::new();
    let running =
        on_small_disk(&sandbox, "540M", &format!("{WORK}; echo ready; sleep 9999")).wait_for("ready");
    sandbox.sh(&format!("fallocate -l 300M /proc/{}/root$HOME/.local/filler", running.id()));
    assert_kept(&sandbox, &running.finish().expect(125).says("is too full"), "error");
}

#[test]
fn a_guest_that_resets_keeps_its_disk_for_recover() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir folder; cd folder; seq 100 | split -l 1; git add -A; git commit -qm Files");
    let edits = "sed -i s/1/one/ folder/xa*; mv folder moved";
    let script = format!("{WORK}; {edits}; sync; echo c | sudo tee /proc/sysrq-trigger");
    let result = sandbox.run(&["--json"], &script).finish().expect(125).says("Kernel panic");
    let (id, attempt) = (result.attempt()["id"].as_str().unwrap().to_owned(), result.attempt());
    result.says(&format!("yolo recover {id}"));
    assert!(attempt["disk_kept"] == true && attempt["branch"].is_null() && sandbox.processes().is_empty());

    let result = sandbox.yolo(&["recover", "--json", &id]).finish().expect(0);
    assert_kept(&sandbox, &result, "recovered");
    let expected = sandbox.sh(&format!("{WORK}; {edits}; git add -A; git write-tree"));
    assert_eq!(sandbox.sh(&format!("git rev-parse {}^{{tree}}", result.attempt()["branch"])), expected);
    sandbox.yolo(&["recover", &id]).finish().expect(2).says("has no work to recover");
}

#[test]
fn a_killed_yolo_takes_its_vm_along_and_loses_nothing() {
    let sandbox = Sandbox::new();
    // The guest's own syncing is what empties the list of dirty pages.
    let script = format!(
        "{WORK}; sleep 5; until grep -q '^Dirty: *0 ' /proc/meminfo; do sleep 1; done; sleep 3; echo ready; sleep 9999"
    );
    let running = sandbox.run(&[], &script).start().wait_for("ready");
    let id = sandbox.runs()[0].file_name().unwrap().to_str().unwrap().to_owned();
    sandbox.yolo(&["recover", &id]).finish().expect(2).says("is still going");
    running.signal(Signal::KILL).finish().expect(-9);
    assert!(eventually(|| sandbox.processes().is_empty()));

    sandbox.yolo(&["ls"]).finish().expect(0).says(&format!("hint: yolo recover {id}"));
    assert!(sandbox.yolo(&["doctor"]).finish().stdout.contains(&format!("fix: yolo recover {id}")));
    assert_kept(&sandbox, &sandbox.yolo(&["recover", "--json"]).finish().expect(0), "recovered");
}
