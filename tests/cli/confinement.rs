//! What the VMM and the share's daemon can reach, should a guest take one over.

mod probe;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use self::probe::{Planted, reached};
use crate::support::{Sandbox, Start, eventually, program, search_path, setting};

#[test]
fn a_probe_in_the_vmms_place_reaches_nothing() {
    let sandbox = Sandbox::new();
    let vmm = setting("VMM").unwrap_or("qemu-emulated".into());
    let name = if vmm == "cloud-hypervisor" { "cloud-hypervisor" } else { "qemu-system-x86_64" };
    let planted = Planted::new(&sandbox.home, name);
    // As a QEMU in the home folder often is, it is behind a wrapper.
    let wrapper = format!("#!/bin/sh\nunset PWD\nexec {} \"$@\"", planted.probe.display());
    sandbox
        .sh(&format!("mkdir -p ~/.local/bin; cd ~/.local/bin; echo '{wrapper}' > {name}; chmod +x {name}"));

    let mut yolo = sandbox.command("sh");
    yolo.args(planted.leaking_a_descriptor()).arg(program()).args(["run", "--vmm", &vmm, "true"]);
    yolo.env("PATH", format!("{}/.local/bin:{}", sandbox.home.display(), search_path()));
    yolo.env("XDG_STATE_HOME", sandbox.home.join("vm/../odd, státe"));
    assert_eq!(reached(&yolo.finish().expect(125).stderr), ["own_signal"]);
    planted.assert_all_is_in_reach_unconfined();
}

#[test]
fn both_processes_of_a_running_vm_are_confined_and_die_with_yolo() {
    let sandbox = Sandbox::new();
    let mut yolo = sandbox.command("sh");
    yolo.args(["-c", r#"exec "$0" run -- sh -c 'echo ready; sleep 9999' 9<hello.txt"#]);
    let running = yolo.arg(program()).start().wait_for("ready");
    let mut processes = sandbox.processes();
    processes.retain(|process| !process.ends_with(running.id().to_string()));
    assert_eq!(processes.len(), 2, "{processes:?}");

    // Root keeps one capability, CAP_DAC_READ_SEARCH, where it must pass through another user's folder.
    let in_borrowed_cache =
        rustix::process::geteuid().is_root() && fs::metadata(sandbox.cache.join("yolo")).unwrap().uid() != 0;
    let own_filters = field(Path::new("/proc/self"), "Seccomp_filters");
    for process in processes {
        let is_share = fs::read_to_string(process.join("cmdline")).unwrap().contains("internal-share");
        let capabilities = if in_borrowed_cache && !is_share { 4 } else { 0 };
        // A thread that began too early would be left out. Those after the first two come and go.
        for thread in fs::read_dir(process.join("task")).unwrap().take(2) {
            let thread = thread.unwrap().path();
            assert_eq!(field(&thread, "NoNewPrivs"), 1);
            assert!(field(&thread, "Seccomp_filters") > own_filters);
            assert_eq!([field(&thread, "CapPrm"), field(&thread, "CapEff")], [capabilities; 2]);
        }
        // A wrapper's shell sets PWD.
        let environment = fs::read_to_string(process.join("environ")).unwrap();
        assert!(environment.split_terminator('\0').all(|entry| entry.starts_with("PWD=")), "{environment}");
        assert_ne!(fs::read_link(process.join("fd/9")).ok(), Some(sandbox.repo.join("hello.txt")));
    }
    running.signal(Signal::KILL).finish().expect(-9);
    assert!(eventually(|| sandbox.processes().is_empty()));
}

fn field(process: &Path, name: &str) -> u64 {
    let status = fs::read_to_string(process.join("status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"));
    u64::from_str_radix(value.unwrap(), 16).unwrap()
}

/// Runs yolo as on a kernel that answers `call` with `error`.
fn without(call: libc::c_long, error: i32, mut yolo: Command) -> Command {
    let (refuse, machine) = (SeccompAction::Errno(error as u32), std::env::consts::ARCH.try_into().unwrap());
    let filter = SeccompFilter::new([(call, Vec::new())].into(), SeccompAction::Allow, refuse, machine);
    let filter = BpfProgram::try_from(filter.unwrap()).unwrap();
    // SAFETY: the closure makes only system calls.
    unsafe {
        yolo.pre_exec(move || seccompiler::apply_filter(&filter).map_err(|_| std::io::Error::last_os_error()))
    };
    yolo
}

#[test]
fn where_nothing_can_be_confined_nothing_starts() {
    let sandbox = Sandbox::new();
    for (call, error, cause, fix) in [
        (libc::SYS_landlock_create_ruleset, libc::ENOSYS, "this kernel offers no Landlock", "use Linux 5.13"),
        (
            libc::SYS_landlock_create_ruleset,
            libc::EOPNOTSUPP,
            "Landlock is turned off",
            "boot with lsm=landlock",
        ),
        (
            libc::SYS_landlock_restrict_self,
            libc::EPERM,
            "seccomp or Landlock is refused",
            "use a kernel with",
        ),
        (libc::SYS_seccomp, libc::EINVAL, "seccomp or Landlock is refused", "use a kernel with"),
    ] {
        let cause = format!("a VM cannot be confined, because {cause}");
        let run = without(call, error, sandbox.run(&[], "true")).finish();
        run.expect(125).says(&format!("error: {cause}")).says(&format!("hint: {fix}"));
        assert!(sandbox.runs().is_empty());
        let doctor = without(call, error, sandbox.yolo(&["doctor"])).finish();
        doctor.expect(1).prints(&cause).prints(&format!("fix: {fix}"));
    }
}

#[test]
fn without_namespaces_qemu_is_picked_and_doctor_says_what_is_in_force() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir ~/bin; ln -s /bin/false ~/bin/cloud-hypervisor; rm ~/.config/yolo/config.toml");
    let yolo = |arguments| {
        let mut yolo = without(libc::SYS_unshare, libc::EPERM, sandbox.yolo(arguments));
        // With no image in its cache, doctor boots nothing.
        yolo.env("PATH", format!("{}/bin:{}", sandbox.home.display(), search_path()));
        yolo.env_remove("XDG_CACHE_HOME").finish()
    };
    let doctor = yolo(&["doctor"]).prints("ok    VMM      QEMU ").prints("ok    confined Landlock ABI ");
    let explicit = yolo(&["run", "--vmm", "cloud-hypervisor", "true"]).expect(125);
    if doctor.stdout.contains("ok    KVM") {
        let reason = "cloud-hypervisor cannot be confined, because user namespaces are refused";
        doctor.prints(reason);
        explicit.says(reason);
    } else {
        explicit.says("that VMM needs KVM");
    }
}
