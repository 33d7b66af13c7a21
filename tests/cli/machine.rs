//! The guest's system, and the choice of a VMM.

use crate::support::{Sandbox, Start, search_path};

#[test]
fn the_base_system_has_working_tools_and_the_size_asked_for() {
    let sandbox = Sandbox::new();
    let script = r#"cd /tmp; echo 'int main() { return 0; }' > t.c; make -s t; ./t; node -e 0; python3 -c 'import ensurepip, pip, venv'
        test -x /usr/bin/npm; rg -q BEGIN /etc/ssl/certs/ca-certificates.crt; unshare -Ur true; cd /workspace
        echo $(nproc) $(($(df -m --output=size . | tail -1) / 100)) $(($(free -m | awk '/Mem/ { print $2 }') / 100)) > size
        date +%s > time"#;
    let before = sandbox.sh("date +%s");
    let result = sandbox.run(&["--cpus", "2", "--memory", "700M", "--disk", "1G"], script).finish().expect(0);
    let show = |file| sandbox.sh(&format!("git show {}:{file}", result.branch()));
    assert_eq!(show("size"), "2 9 6");
    assert!((before..=sandbox.sh("date +%s")).contains(&show("time")));
}

#[test]
fn restores_of_one_snapshot_differ_and_a_damaged_one_is_made_again() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir -p ~/.cache/yolo; ln -s $XDG_CACHE_HOME/yolo/base ~/.cache/yolo");
    // The kernel's log has the moment at which the boot reached PID 1.
    let script = "{ sudo dmesg | grep 'Run /init'; od -An -N16 -tx8 /dev/urandom; cat /proc/sys/kernel/random/boot_id; date +%s; } > facts
        echo secret-$((6 * 7)) > /tmp/secret";
    let facts = || {
        let before = sandbox.sh("date +%s");
        let result = sandbox.run(&["--vmm", "qemu"], script).env_remove("XDG_CACHE_HOME").finish().expect(0);
        assert!(!result.stderr.contains("snapshot"), "{}", result.stderr);
        let facts = sandbox.sh(&format!("git show {}:facts", result.branch()));
        let [boot, random, identity, time] =
            <[_; 4]>::try_from(Vec::from_iter(facts.lines().map(String::from))).unwrap();
        assert!((before..=sandbox.sh("date +%s")).contains(&time));
        (boot, random, identity)
    };
    let (first, second) = (facts(), facts());
    assert!(first.0 == second.0 && first.1 != second.1 && first.2 != second.2, "{first:?} {second:?}");

    let snapshot = sandbox.sh("find ~/.cache/yolo/snapshots -size +1M");
    assert_eq!(sandbox.sh(&format!("grep -c -e secret-42 -e hello.txt {snapshot} || true")), "0");
    sandbox.sh(&format!("printf damage | dd of={snapshot} bs=1M seek=20 conv=notrunc 2>&1"));
    assert_ne!(facts().0, first.0);
    assert_eq!(
        sandbox.sh(&format!("dd if={snapshot} bs=1M skip=20 count=1 | grep -ac ^damage || true")),
        "0"
    );
}

#[test]
fn a_qemu_that_loses_its_race_at_boot_is_started_once_more() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"mkdir ~/bin; cat > ~/bin/qemu-system-x86_64 <<'END'
#!/bin/sh
case $* in
*-kernel*) echo 'physmem.c: iotlb_to_section: Assertion failed.' >&2; exit 1 ;;
*--version*) echo 'QEMU emulator version 10.0.2' ;;
esac
END
        chmod +x ~/bin/*"#);
    let path = format!("{}/bin:{}", sandbox.home.display(), search_path());
    let result = sandbox.run(&["--vmm", "qemu-emulated"], "true").env("PATH", path).finish().expect(125);
    assert_eq!(result.says("cannot boot the guest").stderr.matches("starting it again").count(), 1);
}

#[test]
fn a_vmm_that_cannot_boot_gives_way_and_is_remembered() {
    let sandbox = Sandbox::new();
    // A cache of this test's own, because a failure is remembered there.
    sandbox.sh("mkdir -p ~/bin ~/.cache/yolo; ln -s $XDG_CACHE_HOME/yolo/base ~/.cache/yolo
        printf '#!/bin/sh\\necho broken >&2; exit 1' > ~/bin/cloud-hypervisor; chmod +x ~/bin/cloud-hypervisor");
    let path = format!("{}/bin:{}", sandbox.home.display(), search_path());
    let run =
        |vmm| sandbox.run(&["--vmm", vmm], "true").env("PATH", &path).env_remove("XDG_CACHE_HOME").finish();
    let has_kvm =
        sandbox.sh("grep -qwE 'vmx|svm' /proc/cpuinfo && test -w /dev/kvm && echo yes || true") == "yes";

    if has_kvm {
        run("auto")
            .expect(0)
            .says("cloud-hypervisor on KVM cannot boot the guest")
            .says("broken")
            .says("trying QEMU");
        assert!(run("auto").expect(0).stderr.starts_with("QEMU "));
        run("cloud-hypervisor").expect(125).says("broken");
    } else {
        run("auto").expect(0).says("note: the VM is emulated and slow, because ");
        run("cloud-hypervisor").expect(125).says("that VMM needs KVM");
    }
}
