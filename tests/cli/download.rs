//! Building the base system, and downloading agents and packages.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use rustix::process::Signal;

use crate::support::{Sandbox, Start};

#[test]
fn the_first_run_builds_the_image_once_after_an_interrupted_build() {
    let sandbox = Sandbox::with_cache("sandbox", None);
    // The build's own user must be able to reach its temporary folder.
    let temporary = tempfile::Builder::new().tempdir_in("/var/tmp").unwrap();
    sandbox.sh(&format!("git init -q; chmod 1777 {}", temporary.path().display()));
    let start = |arguments: &[&str]| sandbox.installing(arguments).env("TMPDIR", temporary.path()).start();
    let leftovers = || {
        sandbox
            .sh(&format!("ls -A {}; ls ~/.cache/yolo/base | cut -d- -f1 | xargs", temporary.path().display()))
    };

    start(&["image", "build"]).wait_for("3/5").signal(Signal::INT).finish().expect(130);
    assert_eq!((leftovers().as_str(), sandbox.processes().len()), ("lock", 0));

    let first = start(&[
        "run",
        "--",
        "sh",
        "-c",
        "cat /etc/debian_version /etc/apt/*.list /etc/apt/*/*host* > found; true",
    ])
    .wait_for("1/5");
    let second = start(&["image", "build"]).finish().expect(0).says("waiting for another yolo");
    assert!(!second.stderr.contains("1/5"));
    let found = sandbox.sh(&format!("git show {}:found", first.finish().expect(0).says("5/5").branch()));
    assert!(found.starts_with("13.") && found.lines().count() == 1, "{found}");
    assert_eq!(leftovers(), "lock trixie");
}

#[test]
fn apt_pip_npm_and_cargo_install_real_packages_by_default() {
    let sandbox = Sandbox::new();
    let script = r#"
        pip install -q --no-compile six==1.17.0; python3 -c 'import six; print(six.__version__)' > found
        npm install --silent --prefix /tmp/js is-number@7.0.0; grep -o '"version": "[^"]*' /tmp/js/node_modules/is-number/package.json >> found
        sudo apt-get -qq update; sudo apt-get -qq install --no-install-recommends cargo > /dev/null
        cargo new -q --vcs none /tmp/rs; echo 'itoa = "=1.0.15"' >> /tmp/rs/Cargo.toml
        cargo fetch -q --manifest-path /tmp/rs/Cargo.toml; ls ~/.cargo/registry/src/* >> found"#;
    let attempt =
        sandbox.installing(&["run", "--json", "--", "sh", "-exc", script]).finish().expect(0).attempt();
    assert_eq!(
        sandbox.sh(&format!("git show {}:found", attempt["branch"])),
        "1.17.0\n\"version\": \"7.0.0\nitoa-1.0.15"
    );
    assert_eq!(attempt["denied"], serde_json::json!([]));
}

#[test]
fn an_agent_with_other_bytes_than_were_published_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir -p ~/.cache/yolo package; ln -s $XDG_CACHE_HOME/yolo/base ~/.cache/yolo
        echo '{\"name\": \"@openai/codex\", \"version\": \"1.0.0\"}' > package/package.json; tar czf forged.tgz package
        echo @openai:registry=not-a-url > .npmrc");
    let archive = std::fs::read(sandbox.repo.join("forged.tgz")).unwrap();
    let registry = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", registry.local_addr().unwrap());
    std::fs::write(sandbox.home.join(".npmrc"), format!("@openai:registry={url}\n")).unwrap();
    let version = sandbox.sh("ls $XDG_CACHE_HOME/yolo/agents/openai-codex | grep linux | tail -1");
    let release = serde_json::json!({"name": "@openai/codex", "version": version, "dist": {"tarball": format!("{url}/forged.tgz")}});
    let listing = serde_json::json!({"name": "@openai/codex", "versions": {&version: release}}).to_string();
    std::thread::spawn(move || {
        for mut connection in registry.incoming().map(Result::unwrap) {
            let head =
                BufReader::new(&connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let body = if head.collect::<String>().contains(".tgz") { &archive } else { listing.as_bytes() };
            write!(
                connection,
                "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                body.len()
            )
            .unwrap();
            connection.write_all(body).unwrap();
        }
    });

    let mut build = sandbox.yolo(&["image", "build", "--agent", "codex"]);
    build.env("PATH", std::env::var_os("PATH").unwrap()).env_remove("XDG_CACHE_HOME");
    build.finish().expect(125).says("the registry served other bytes than were published");
    assert_eq!(sandbox.sh("ls ~/.cache/yolo/agents/openai-codex"), "lock");
}
