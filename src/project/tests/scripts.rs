//! These run the scripts in a real shell, with functions in place of the programs.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::at_top;
use crate::project::{NOTE, Tools, debian_package};

/// What the script printed, if it succeeded.
fn run(folder: &Path, script: &str) -> Option<String> {
    let mut bash = Command::new("bash");
    bash.env_clear().env("PATH", "/usr/bin:/bin").current_dir(folder);
    let output = bash.args(["-eo", "pipefail", "-c", script]).output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

fn with_functions(script: &str) -> Option<String> {
    let functions = [include_str!("../tools.sh"), include_str!("../managers.sh")].concat();
    let folder = tempfile::tempdir().unwrap();
    run(folder.path(), &format!("NOTE='{NOTE}' PREFIX=. work=.\n{functions}\n{script}"))
}

#[test]
fn a_folders_name_stays_a_name() {
    for name in ["-P", "a b", "it's", "$(touch x)", "`touch x`", "a;touch x", "*", "~", "\"\\", "é"] {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join(name)).unwrap();
        let project = at_top(&[(&format!("{name}/go.mod"), "")]);
        for script in [project.setup, project.check] {
            let script = format!("go() {{ printf %s \"${{PWD##*/}}\"; }}\n{}", script.unwrap());
            assert_eq!(run(top.path(), &script).as_deref(), Some(name));
        }
        assert_eq!(fs::read_dir(top.path()).unwrap().count(), 1, "{name}");
    }
}

#[test]
fn no_text_of_a_file_reaches_a_script() {
    let pieces = [
        "1", ".", "22", "v", " ", "\n", ";", "$(EVIL)", "'", "EVIL", "-", ">=", "||", "lts/", "é", "~=", "+",
    ];
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..1000 {
        let noise = String::from_iter((0..rng.usize(1..7)).map(|_| pieces[rng.usize(..pieces.len())]));
        let quoted = serde_json::to_string(&noise).unwrap();
        let package =
            serde_json::json!({"packageManager": format!("yarn@{noise}"), "engines": {"node": noise}});
        let python = format!("project.requires-python = {quoted}\ntool.uv.required-version = {quoted}");
        let pin = [".nvmrc", ".python-version", "rust-toolchain"][rng.usize(..3)];
        let project = at_top(&[
            (pin, &noise),
            ("package.json", &package.to_string()),
            ("pyproject.toml", &python),
            ("go.mod", &format!("go {noise}\ntoolchain {noise}")),
        ]);
        let scripts =
            format!("{} {:?} {:?} {:?}", project.installs(), project.setup, project.check, project.env);
        assert!(!scripts.contains("EVIL") && !scripts.contains('$'), "{noise:?} gave {scripts}");
    }
}

#[test]
fn packages_are_names_and_their_order_does_not_matter() {
    for name in ["g++", "libstdc++-14-dev", "python3.13", "libc6:i386", "jq=1.7.1-6+deb13u1"] {
        assert_eq!(debian_package(name).as_deref(), Ok(name));
    }
    for name in ["", "-y", "sudo-", "a b", "a;b", "./a.deb", "lib*", "~i", "?all", "jq\n", "JQ", "jq=1-"] {
        assert!(debian_package(name).is_err(), "{name:?}");
    }
    let script =
        |names: &[&str]| Tools::default().script(&Vec::from_iter(names.iter().map(|it| it.to_string())));
    assert!(script(&["jq", "bc", "jq"]).unwrap().ends_with("\npackages bc jq\n"));
    assert_eq!(script(&[]), None);
    let without_apt = with_functions("PATH=/none; (packages jq) 2>&1 || true").unwrap();
    assert!(without_apt.contains("needs apt-get, which this image lacks"), "{without_apt}");
}

#[test]
fn the_nearest_version_is_chosen() {
    let versions = "3.9.9 3.9.23 3.10.0 3.10.4 3.10.12 3.12.1 3.13.0rc1 4.0.0 20.1.0";
    let cases = [
        ("", "20.1.0"),
        ("3", "3.12.1"),
        ("3.9", "3.9.23"),
        ("3.1", "3.9.9"),
        ("3.10.4", "3.10.4"),
        ("3.10.1", "3.10.4"),
        ("3.10.99", "3.10.12"),
        ("3.11.2", "3.12.1"),
        ("3.13", "3.12.1"),
        ("2", "3.9.9"),
        ("99", "20.1.0"),
    ];
    for (wanted, expected) in cases {
        let chosen = with_functions(&format!("printf '%s\\n' {versions} | nearest '{wanted}'"));
        assert_eq!(chosen.unwrap().trim(), expected, "{wanted}");
    }
}

#[test]
fn only_a_version_that_the_registry_lacks_is_replaced() {
    let install = |installs: &str, lists: &str| {
        with_functions(&format!(
            "a_install() {{ {installs}; }}; a_versions() {{ {lists}; }}; manager a b c 1.2"
        ))
    };
    assert_eq!(install("true", "false").unwrap(), "installing b 1.2\n");
    let replaced = install("[ $3 = 1.3.0 ]", "echo 1.3.0").unwrap();
    assert!(replaced.ends_with(&format!("{NOTE}b 1.2 cannot be had, so b 1.3.0 is used\n")), "{replaced}");
    assert_eq!(install("[ $3 = 1.3.0 ]", "false"), None);
    assert_eq!(install("[ $3 = 1.3.0 ]", "echo 1.2.0; echo 1.3.0"), None);
}

#[test]
fn uv_run_syncs_only_after_a_change() {
    let top = tempfile::tempdir().unwrap();
    fs::write(top.path().join("wrapper"), include_str!("../uv.sh")).unwrap();
    let script = r#"mkdir first real .venv src; install wrapper first/uv; ln -s /bin/echo real/uv
        PATH=$PWD/first:$PWD/real:$PATH; touch -d 2001-01-01 uv.lock pyproject.toml
        uv run a; uv sync; uv run --frozen b -x; (cd src; uv run c); uv run --extra d e
        touch -d tomorrow pyproject.toml; uv run f"#;
    let expected = "run a\nsync\nrun --no-sync --frozen b -x\nrun --no-sync c\nrun --extra d e\nrun f\n";
    assert_eq!(run(top.path(), script).unwrap(), expected);
}

#[test]
fn yarn_sees_the_configured_registry_and_the_lockfile_is_put_back() {
    let top = tempfile::tempdir().unwrap();
    let lockfile = "  resolved \"https://default.test/a.tgz#1\"\n  resolved \"https://own.test/b.tgz\"\n";
    fs::write(top.path().join("yarn.lock"), lockfile).unwrap();
    fs::write(top.path().join("wrapper"), include_str!("../yarn-from-registry.sh")).unwrap();
    let script = r#"mkdir bin; install wrapper bin; ln -s /bin/cat bin/yarn; export PATH=$PWD/bin:$PATH HOME=$PWD
        echo https://default.test/ > default-registries; echo registry=http://mirror.test/npm > .npmrc
        wrapper yarn.lock missing || cat yarn.lock"#;
    let replaced = lockfile.replace("https://default.test/", "http://mirror.test/npm/");
    assert_eq!(run(top.path(), script).unwrap(), replaced + lockfile);
}
