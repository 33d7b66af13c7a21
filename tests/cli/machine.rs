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
