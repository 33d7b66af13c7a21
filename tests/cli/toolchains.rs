//! Real toolchains and package managers. They take minutes when emulated, so these run only when named:
//! `scripts/test toolchains::`.

use serde_json::json;

use crate::support::{Finished, Sandbox, Start};

/// Commits the files that `files` writes, and runs `script` twice: to install, and then with no network.
fn install_and_run(files: &str, script: &str) -> Finished {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("{files}\ngit add -A; git commit -qm 'Add a project'"));
    let run = |net, script| {
        let arguments = ["run", "--json", "--disk", "4G", "--net", net, "--", "bash", "-lec", script];
        sandbox.installing(&arguments).finish().expect(0)
    };
    run("allowlist", "true");
    let second = run("off", script);
    assert_eq!((&second.attempt()["branch"], &second.attempt()["denied"]), (&json!(null), &json!([])));
    second
}

#[test]
fn node_and_pnpm_are_the_pinned_ones() {
    let files = r#"echo v22.11.0 > .nvmrc
        echo '{"packageManager": "pnpm@9.15.0", "dependencies": {"is-number": "7.0.0"}}' > package.json"#;
    install_and_run(files, r#"echo "node $(node -v) pnpm $(pnpm -v) $(node -p 'require("is-number")(1)')""#)
        .says("node v22.11.0 pnpm 9.15.0 true");
}

#[test]
fn python_is_the_pinned_one_in_an_active_environment() {
    let files = "echo 3.11.9 > .python-version; echo six==1.17.0 > requirements.txt";
    install_and_run(files, "python -c 'import six, sys; print(sys.version.split()[0], sys.prefix)'")
        .says("3.11.9 /workspace/.venv");
}

#[test]
fn rust_is_the_pinned_one() {
    let files = r#"printf '[toolchain]\nchannel = "1.85.1"' > rust-toolchain.toml; echo target > .gitignore
        printf '[package]\nname = "a"\nedition = "2021"\n[dependencies]\nitoa = "=1.0.15"' > Cargo.toml
        mkdir src; echo '#[test] fn a() { itoa::Buffer::new(); }' > src/lib.rs"#;
    install_and_run(files, "rustc -V; cargo test --lib").says("rustc 1.85.1").says("1 passed");
}

#[test]
fn go_is_the_pinned_one() {
    let files = r#"printf 'module a\n\ngo 1.22\n\ntoolchain go1.23.4\n' > go.mod
        echo 'package main; func main() { println(6 * 7, "from Go") }' > a.go"#;
    install_and_run(files, "go version; go run .").says("go1.23.4").says("42 from Go");
}

#[test]
fn a_pin_that_cannot_be_had_says_what_is_used() {
    let finished = install_and_run("echo 18.20.99 > .nvmrc", r#"echo "is $(node -v)""#);
    let used =
        finished.stderr.split("Node 18.20.99 cannot be had, so Node ").nth(1).expect("a note names it");
    let used = format!("is v{}", used.split(' ').next().unwrap());
    finished.says(&used).says("is v18.20.");
}

#[test]
fn both_yarns_install_from_the_users_registry() {
    for version in ["1.22.22", "4.10.1"] {
        let files = format!(
            r#"echo '{{"packageManager": "yarn@{version}", "dependencies": {{"is-number": "7.0.0"}}}}' > package.json"#
        );
        install_and_run(&files, r#"echo "yarn $(yarn -v)"; yarn node -p '"is " + require("is-number")(1)'"#)
            .says(&format!("yarn {version}"))
            .says("is true");
    }
}

#[test]
fn uv_and_poetry_install_what_tests_need() {
    let project = "[project]\nname = 'a'\nversion = '1'\nrequires-python = '>=3.10'";
    for (tool, settings) in [
        ("uv", "[dependency-groups]\ntest = ['six==1.17.0']\n[tool.uv]"),
        ("poetry", "[tool.poetry.group.test]\noptional = true\ndependencies.six = '1.17.0'"),
    ] {
        let files = format!("echo \"{project}\n{settings}\" > pyproject.toml");
        install_and_run(
            &files,
            &format!("{tool} run python -c 'import six; print(\"six\", six.__version__)'"),
        )
        .says("six 1.17.0");
    }
}
