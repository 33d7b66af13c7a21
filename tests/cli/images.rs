//! Container images as the guest's system.

use std::fs;

use serde_json::json;
use tar::EntryType;

use crate::agents::{script, task};
use crate::support::image::{Image, Tar};
use crate::support::model::Model;
use crate::support::registry::{PASSWORD, Registry, login};
use crate::support::{Sandbox, Start};

/// Revision 2, effective, with CAP_DAC_OVERRIDE permitted.
const OVERRIDES_PERMISSIONS: [u8; 20] = [1, 0, 0, 2, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

fn installed(path: &str) -> Vec<u8> {
    fs::read(path).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// Like Alpine: musl, BusyBox, and no bash, git or sudo. Its user has the id that yolo's needs.
fn musl_system() -> Tar {
    let system = Tar::new()
        .file("lib/ld-musl-x86_64.so.1", installed("/lib/ld-musl-x86_64.so.1"))
        .file("bin/busybox", installed("/bin/busybox"))
        .file("etc/passwd", "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh")
        .file("etc/profile", "PATH=/usr/bin:/bin\nfor file in /etc/profile.d/*.sh; do . $file; done\n")
        .link("etc/resolv.conf", "/run/systemd/resolve/stub-resolv.conf")
        .link("run", "/var/run");
    ["sh", "ls", "cat"]
        .iter()
        .fold(system, |system, name| system.link(&format!("bin/{name}"), "/bin/busybox"))
}

fn layered() -> Image {
    let first = musl_system()
        .file("t/gone/deep/file", "")
        .file("t/opaque/old", "")
        .file("t/opaque/both/old", "")
        .file("t/was-folder/file", "")
        .file("t/was-file", "")
        .file("t/kept/file", "")
        .link("t/was-link", "kept")
        .file("t/original", "first")
        .entry(EntryType::Link, "t/hard", 0, 0, b"t/original")
        .link("t/absolute", "/t/target")
        .link("t/climbing", "../../../../../../t/target");
    let second = Tar::new()
        .file("t/.wh.gone", "")
        .file("t/opaque/both/new", "")
        .file("t/opaque/.wh..wh..opq", "")
        .file("t/opaque/new", "")
        .file("t/was-folder", "")
        .entry(EntryType::Directory, "t/was-file/", 0o755, 0, b"")
        .entry(EntryType::Directory, "t/was-link/", 0o755, 0, b"")
        .file("t/was-link/.wh..wh..opq", "")
        .file("t/original", "second")
        .file("t/absolute/one", "")
        .file("t/climbing/two", "")
        .file("../../../t/target/three", "");
    let third = Tar::new()
        .entry(EntryType::Regular, "opt/secret", 0o4700, 70, b"private")
        .attribute("security.capability", &OVERRIDES_PERMISSIONS)
        .file("opt/bin/head", installed("/bin/busybox"));
    let layers = [first, second, third].map(Tar::finish);
    Image::new("amd64", &["PATH=/opt/bin:/usr/bin:/bin", "FROM_IMAGE=yes"], &layers)
}

#[test]
fn an_image_from_a_registry_with_a_login_is_checked_unpacked_and_cached() {
    let (sandbox, image) = (Sandbox::new(), layered());
    let registry = Registry::start(&sandbox);
    // The cache outlives this test, and a later registry may get the same port.
    let reference = registry.push(&format!("team/app-{}", fastrand::u64(..)), &image);
    let refused = |reference: &str| sandbox.run(&["--image", reference], "true").finish();

    refused(&reference).expect(125).says("wants a login").says("docker login 127.0.0.1:");
    registry.log_in(&sandbox, "wrong");
    refused(&reference).expect(125).says("refused the login");
    registry.log_in(&sandbox, PASSWORD);
    refused(&format!("{reference}0")).expect(2).says("no such image or tag");
    registry.corrupt(&image.layer_digest(1));
    refused(&reference).expect(125).says("layer 2 of 3: it is corrupt");
    registry.corrupt(&image.layer_digest(1));

    let look = r#"
        cd /t; find . | sort | tr '\n' ' '; echo; cat original hard; echo
        stat -c '%a %u %Y' /opt/secret; /opt/bin/head /opt/secret; echo
        echo $FROM_IMAGE $(whoami) $HOME $(sudo -n whoami) $(sudo -u node A=b sh -c 'echo $A $HOME')
        cd /workspace; env > env.txt; bash -lc 'git add env.txt && git commit -qm "From inside" && sudo git status -s'
    "#;
    let first = sandbox.run(&["--json", "--image", &reference], look).finish().expect(0);
    let tree = ". ./absolute ./climbing ./hard ./kept ./kept/file ./opaque ./opaque/both ./opaque/both/new \
        ./opaque/new ./original ./target ./target/one ./target/three ./target/two ./was-file ./was-folder ./was-link \n";
    let first = first.says(tree).says("secondfirst\n").says("4700 70 1500000000\n").says("private\n");
    let first = first.says("yes agent /home/agent root b /home/node\n");
    let branch = first.attempt()["branch"].as_str().unwrap().to_owned();
    assert_eq!(sandbox.sh(&format!("git log -1 --format=%s {branch}")), "From inside");
    let kept =
        sandbox.sh(&format!("git show {branch}:env.txt; find ~/.local/state -type f -exec cat {{}} +"));
    for secret in [PASSWORD.to_owned(), login(PASSWORD)] {
        assert!(!kept.contains(&secret) && !first.stderr.contains(&secret));
    }

    // The registry is gone, so this comes from the cache, and no VM boots to unpack it.
    drop(registry);
    let model =
        Model::start(script("rg -c hello hello.txt > found.txt; git log -1 --format=%s >> found.txt"));
    let done = task(&sandbox, "claude", &model.url, &["--image", &reference, "Look"]).finish().expect(0);
    assert_eq!(sandbox.sh(&format!("git show {}:found.txt", done.branch())), "1\nSay hello");
    sandbox.assert_tidy();
}

#[test]
fn a_dev_container_runs_on_an_archive_without_a_shell() {
    let sandbox = Sandbox::new();
    let archive = sandbox.root.join("image.tar");
    Image::new("amd64", &["A=image"], &[Tar::new().file("app", "").finish()]).save(&archive);
    let file = json!({
        "remoteEnv": {"B": "${containerEnv:A}-${localEnv:HOME:unset}"},
        "postCreateCommand": "echo $B > ~/created",
        "postStartCommand": ["touch", "/tmp/started"],
        "features": {"example": {}},
    });
    fs::write(sandbox.repo.join(".devcontainer.json"), format!("// A comment.\n{file}")).unwrap();
    sandbox.sh("git add -A && git commit -qm 'Add a dev container'");
    let look = "ls /app /tmp/started && cat ~/created && nodejs -p 'typeof fetch + typeof Headers'";
    let ran = sandbox.run(&["--image", archive.to_str().unwrap()], look).finish().expect(0);
    ran.says("not supported, and left out: features").says("image-unset\n").says("functionfunction\n");
}
