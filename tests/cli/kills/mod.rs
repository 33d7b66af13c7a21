//! Whatever is killed, and whenever, the work comes back and nothing else is harmed.

mod moment;
mod work;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use fastrand::Rng;
use rustix::process::Signal;

use self::moment::{Phase, Victim, Watched};
use self::work::{Progress, Work};
use crate::support::{Sandbox, Start, eventually, search_path, setting};

const OLDEST_LOSS_SECONDS: f64 = 5.0;

/// Consecutive seeds take the victims in turn, and each victim's phases in turn.
fn target(seed: u64) -> (Victim, Phase) {
    use Phase::*;
    let victim = [Victim::Yolo, Victim::Vmm, Victim::Share][seed as usize % 3];
    let phases: &[Phase] = match victim {
        Victim::Yolo => &[Work, Import, Save, Boot, Import, Work, Start, Check],
        // Neither is there before the boot or during the import.
        Victim::Vmm | Victim::Share => &[Work, Save, Work, Boot],
    };
    (victim, phases[seed as usize / 3 % phases.len()])
}

/// Once every process has ended, the repository is sound, and as `before` but for the branch `result`.
#[track_caller]
fn assert_unharmed(sandbox: &Sandbox, before: &str) {
    assert!(eventually(|| sandbox.processes().is_empty()), "{:?}", sandbox.processes());
    assert_eq!(sandbox.sh("git fsck --strict --no-dangling 2>&1"), "");
    assert_eq!(sandbox.sh("find .git -name '*.lock' -o -name '*tmp[_-]*' -o -name '*.keep'"), "");
    assert_eq!(sandbox.sh("git count-objects -v | grep ^garbage"), "garbage: 0");
    let after = sandbox.fingerprint();
    let others = after.lines().filter(|line| !line.ends_with("refs/heads/result"));
    assert_eq!(others.collect::<Vec<_>>().join("\n"), before);
}

fn offers_recovery(sandbox: &Sandbox) -> bool {
    sandbox.yolo(&["ls"]).finish().expect(0).stdout.contains("to recover")
}

fn survive_a_kill(seed: u64) {
    let (sandbox, mut rng) = (Sandbox::named("sandbox"), Rng::with_seed(seed));
    let work = Work::plan(&sandbox, &mut rng);
    let (before, (victim, phase)) = (sandbox.fingerprint(), target(seed));
    println!("seed {seed} aims at {victim:?} in {phase:?}");

    // The first seeds die late, so that even a few of them have work old enough to lose.
    let earliest = if seed < 3 { work::STEPS * 3 / 4 } else { 1 };
    let step = if phase == Phase::Work { rng.usize(earliest..work::STEPS) } else { 0 };
    let running = sandbox.run(&["--branch", "result"], &work.script).start();
    let hit = Watched { sandbox: &sandbox, running: &running }.kill(victim, phase, step, &mut rng);
    let ended = running.finish();
    // A kill can come too late to matter, but only once the work is done.
    let progress = Progress::of(&ended.stderr);
    let killed_status = if victim == Victim::Yolo { -9 } else { 125 };
    let is_done = ended.status == 0 && progress.steps() == work::STEPS;
    assert!(is_done || (hit.is_some() && ended.status == killed_status), "{ended:?}");
    assert_unharmed(&sandbox, &before);

    let is_offered = offers_recovery(&sandbox);
    sandbox.yolo(&["gc"]).finish().expect(0);
    assert_eq!(offers_recovery(&sandbox), is_offered, "gc removed the work");
    let mut second_hit = None;
    if is_offered && seed % 5 == 4 {
        let recovering = sandbox.yolo(&["recover"]).start();
        let phase = rng.choice([Phase::Boot, Phase::Save, Phase::Import]).unwrap();
        second_hit =
            Watched { sandbox: &sandbox, running: &recovering }.kill(Victim::Yolo, phase, 0, &mut rng);
        recovering.finish();
        assert_unharmed(&sandbox, &before);
    }
    if offers_recovery(&sandbox) {
        let recovered = sandbox.yolo(&["recover"]).finish().expect(0);
        assert!(!recovered.stderr.contains("not its commits"), "{}", recovered.stderr);
    }
    assert_unharmed(&sandbox, &before);

    let tip = sandbox.sh("git rev-parse -q --verify result || git rev-parse main");
    let missing = work.first_missing_step(&sandbox, &tip);
    let (age, by_clock) = missing.map_or((0.0, 0.0), |step| progress.since(step));
    let (steps, status) = (progress.steps(), ended.status);
    println!(
        "seed {seed}: victim={victim:?} hit={hit:?} status={status} steps={steps} offered={is_offered} \
         recover_hit={second_hit:?} first_missing={missing:?} age={age:.2} by_clock={by_clock:.2}"
    );
    assert!(age <= OLDEST_LOSS_SECONDS, "it lost step {missing:?} of {steps}");
    if is_done || hit >= Some(Phase::Check) {
        assert_eq!(missing, None, "the guest had sent all of its work");
    }

    // The record knows the branch, or this would leave it.
    sandbox.yolo(&["gc", "--force"]).finish().expect(0);
    assert_eq!(
        sandbox.sh("git branch --format='%(refname:short)'; find ~/.local -path '*/work/*' || true"),
        "main"
    );
}

#[test]
fn a_kill_at_a_random_moment_loses_no_work_older_than_five_seconds() {
    let number = |name, default| setting(name).map_or(default, |number| number.parse().unwrap());
    let first = number("FIRST_SEED", 0);
    (first..first + number("SEEDS", 3)).for_each(survive_a_kill);
}

/// A search path whose git runs `body` in place of any command that has `word` among its arguments.
fn with_git_that(sandbox: &Sandbox, word: &str, body: &str) -> String {
    let (folder, git) = (sandbox.root.join(word), sandbox.sh("command -v git"));
    fs::create_dir(&folder).unwrap();
    let script =
        format!("#!/bin/sh\ngit={git}\ncase \"$*\" in *{word}*) {body} ;; *) exec $git \"$@\" ;; esac\n");
    fs::write(folder.join("git"), script).unwrap();
    fs::set_permissions(folder.join("git"), fs::Permissions::from_mode(0o755)).unwrap();
    format!("{}:{}", folder.display(), search_path())
}

#[test]
fn kills_during_the_import_and_after_the_branch_give_one_branch() {
    let sandbox = Sandbox::new();
    let before = sandbox.fingerprint();
    // yolo dies when git has half of the pack.
    let midway = "{ head -c 4000; until [ \"$(find objects -name 'tmp_*')\" ]; do sleep 0.1; done
        kill -9 $PPID; sleep 1; cat; } | $git \"$@\"; touch ../../imported";
    let script = "seq 200 | split -l 1; git add -A; git commit -qm Own; echo work > hello.txt";
    let path = with_git_that(&sandbox, "batch*index-pack", midway);
    sandbox.run(&["--branch", "result"], script).env("PATH", path).finish().expect(-9);
    assert_unharmed(&sandbox, &before);
    assert!(sandbox.root.join("imported").exists());

    let path = with_git_that(&sandbox, "update-ref", "$git \"$@\"; kill -9 $PPID");
    sandbox.yolo(&["recover"]).env("PATH", path).finish().expect(-9);
    let made = sandbox.sh("git rev-parse result");

    let attempt = sandbox.yolo(&["recover", "--json"]).finish().expect(0).attempt();
    assert_eq!([&attempt["branch"], &attempt["commit"]], ["result", &made]);
    assert_eq!(sandbox.sh("git show result:hello.txt; git log -1 --format=%s result^"), "work\nOwn");
    assert_unharmed(&sandbox, &before);
    sandbox.assert_tidy();
}

#[test]
fn a_power_cut_with_a_full_scratch_disk_loses_nothing_that_was_synced() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir folder; seq 50 | (cd folder; split -l 1); echo filler > .gitignore; git add -A; git commit -qm Files");
    let script = "echo own > own; git add own; git commit -qm Own; echo work > hello.txt
        sudo cp /dev/zero filler --sparse=never || sync; echo ready; sleep 9999";
    let running = sandbox.run(&["--disk", "64M", "--branch", "result"], script).start().wait_for("ready");
    running.signal(Signal::KILL).finish().expect(-9).says("No space left");
    assert!(eventually(|| sandbox.processes().is_empty()));

    // Only the record and the disk are ever synced. The rest may be empty, zeroed or gone.
    sandbox.sh("touch .git/refs/heads/result.lock; cd ~/.local/state/yolo/work/*; echo earlier > boot
        find history.git seed worktree/folder -type f -exec chmod u+w {} + -exec truncate -s 0 {} +
        truncate -s 2 worktree/folder/xaa; rm worktree/folder/xab worktree/.gitignore");
    assert_eq!(sandbox.yolo(&["recover"]).finish().expect(0).branch(), "result-2");
    assert_eq!(sandbox.sh("git diff --name-only main result-2"), "hello.txt\nown");
    assert_eq!(sandbox.sh("git show result-2:hello.txt; git log -1 --format=%s result-2^"), "work\nOwn");
    sandbox.assert_tidy();
}
