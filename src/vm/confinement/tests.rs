//! The confinements that no program on PATH can be put under: the share's, one with sockets on a machine
//! without KVM, and each of those as on an older kernel.

#[path = "../../../tests/cli/confinement/probe.rs"]
mod probe;

use std::fs;
use std::process::Stdio;

use self::probe::{Planted, reached};
use super::*;
use crate::process::tail;
use crate::vm::share::{self, Root};

/// Runs the probe with each version of Landlock that this kernel can act as.
async fn assert_reaches_only(expected: &[&str], confine: impl Fn(&Path) -> Confinement) {
    let folder = tempfile::tempdir().unwrap();
    let planted = Planted::new(folder.path(), "probe");
    let program = Program::trace(planted.probe.clone()).await.unwrap();
    let mut confinement = confine(folder.path()).allow(Access::Run, &program.files);
    for version in 1..=confinement.landlock.version {
        confinement.landlock = Landlock { version };
        let mut command = Command::new(&program.path);
        command.env_clear().current_dir(folder.path().join("vm")).stdin(Stdio::null()).stderr(Stdio::piped());
        withhold_descriptors(&mut command);
        let mut child = confinement.spawn(&mut command).unwrap();
        assert_eq!(reached(&tail(child.stderr.take().unwrap()).await), expected, "with ABI {version}");
    }
    planted.assert_all_is_in_reach_unconfined();
}

#[tokio::test]
async fn the_share_can_only_read_what_it_serves() {
    let roots = |folder: &Path| [Root { name: "served".into(), folder: folder.join("served") }];
    assert_reaches_only(&["own_signal", "read_served"], |folder| share::confinement(&roots(folder)).unwrap())
        .await;
}

#[tokio::test]
async fn a_vmm_that_connects_by_name_reaches_only_its_own_sockets() {
    let confine = |folder: &Path| Confinement::new().unwrap().allow_sockets_in(&folder.join("vm"));
    assert_reaches_only(&["own_signal", "own_socket"], confine).await;
}

#[tokio::test]
async fn no_capability_comes_back_at_exec() {
    let cat = Program::trace("/bin/cat".into()).await.unwrap();
    let confinement = Confinement::new().unwrap().allow(Access::Run, &cat.files);
    let mut command = Command::new(&cat.path);
    let mut child = confinement.spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped())).unwrap();
    // An echo shows that the exec is over.
    tokio::io::AsyncWriteExt::write_u8(child.stdin.as_mut().unwrap(), 7).await.unwrap();
    assert_eq!(tokio::io::AsyncReadExt::read_u8(child.stdout.as_mut().unwrap()).await.unwrap(), 7);
    let status = fs::read_to_string(format!("/proc/{}/status", child.id().unwrap())).unwrap();
    for set in ["Inh", "Prm", "Eff", "Amb"] {
        assert!(status.contains(&format!("Cap{set}:\t0000000000000000\n")), "{status}");
    }
}
