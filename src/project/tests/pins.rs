use super::{PACKAGE, at_top, detect_with};
use crate::project::version::{Range, Version};

#[test]
fn each_file_gives_its_version() {
    let toolchain =
        "[toolchain]\nchannel = '1.85.0'\ntargets = ['wasm32-wasip1', '$(x)']\ncomponents = ['clippy']";
    for (path, text, expected) in [
        (".nvmrc", "# why\nv22.11.0 # exactly\n", "install_node 22.11.0"),
        (".nvmrc", "lts/Hydrogen", "install_node 18"),
        (".nvmrc", "lts/*", "install_node 26"),
        (".nvmrc", "node", "install_node ''"),
        (".nvmrc", "lts/iron", ""),
        (".nvmrc", "system", ""),
        (".node-version", "20.9", "install_node 20.9"),
        (".python-version", "3.11.9\n3.12", "install_python 3.11.9"),
        (".python-version", "cpython@3.10", "install_python 3.10"),
        (".python-version", "3.13", ""),
        (".tool-versions", "ruby 3\npython 3.12.1 3.11", "install_python 3.12.1"),
        ("rust-toolchain", "1.80\n", "install_rust 1.80"),
        ("rust-toolchain", "stable", "install_rust ''"),
        ("rust-toolchain.toml", toolchain, "install_rust 1.85.0 rust-std-wasm32-wasip1"),
        ("go.mod", "go 1.22 // old\ntoolchain go1.23.4", "install_go 1.23.4"),
        ("go.mod", "go 1.24.1\ntoolchain default", "install_go 1.24.1"),
        ("package.json", r#"{"engines": {"node": ">=18"}}"#, ""),
        ("package.json", r#"{"engines": {"node": "^22.12 || >=24"}}"#, "install_node 22"),
        ("package.json", r#"{"engines": {"node": "18.17.1"}}"#, "install_node 18.17.1"),
        ("pyproject.toml", "project.requires-python = '>=3.9'", ""),
        ("pyproject.toml", "project.requires-python = '>=3.9,<3.12'", "install_python 3.11"),
        ("Cargo.toml", "package.rust-version = '1.60'", "install_rust ''"),
        ("Cargo.toml", "workspace.package.rust-version = '1.120.0'", "install_rust 1.120"),
    ] {
        let project = at_top(&[(path, text)]);
        assert_eq!((project.installs(), project.notices), (expected.into(), vec![]), "{path}: {text}");
    }
}

#[test]
fn a_pin_that_no_channel_has_says_what_is_used() {
    for (path, text, expected, instead) in [
        (".python-version", "pypy3.10", "install_python 3.10", "Python 3.10 is used"),
        (".nvmrc", "$(reboot)", "", "the default Node is used"),
        (".nvmrc", "22; reboot", "install_node 22", "Node 22 is used"),
        ("rust-toolchain", "beta", "install_rust ''", "the newest stable Rust is used"),
        (
            "rust-toolchain",
            "nightly-2025-01-01",
            "install_rust ''",
            "the newest stable Rust is used, with unstable features allowed",
        ),
    ] {
        let project = at_top(&[(path, text)]);
        assert_eq!(project.installs(), expected);
        assert_eq!(project.notices, [format!("`{text}` in {path} cannot be had, so {instead}")]);
    }
}

#[test]
fn the_nearest_pin_holds() {
    let tree =
        [("a/package.json", PACKAGE), ("b/package.json", PACKAGE), (".nvmrc", "22"), ("b/.nvmrc", "18")];
    assert_eq!(detect_with(&tree, "b/src", false).installs(), "install_node 18");
    let project = at_top(&tree);
    assert_eq!(project.installs(), "install_node 22");
    assert!(project.notices[0].starts_with("b/ asks for Node 18"), "{:?}", project.notices);
}

#[test]
fn ranges_read_as_their_tools_read_them() {
    for (range, inside, outside) in [
        (">= 20.19", "20.19.2", "20.18.9"),
        (">20", "21.0.0", "20.19.2"),
        ("^20.1.0", "20", "21"),
        ("^0.8.1", "0.8.5", "0.9.0"),
        ("~20.1", "20.1.7", "20"),
        ("18.x || 22.*", "22.1.0", "20.0.0"),
        ("16 - 20", "20.19.2", "21"),
        ("~=3.10", "3.13.5", "4.0"),
        ("~=3.10.2", "3.10", "3.11"),
        (">=3.8, !=3.13.*, <4", "3.12", "3.13.5"),
        ("==3.12.*", "3.12", "3.13"),
        (">=3.14.0rc1", "3.14", "3.13"),
    ] {
        let admits = |version| Range::parse(range).admits(&Version::parse(version).unwrap());
        assert_eq!((admits(inside), admits(outside)), (true, false), "{range}");
    }
    assert!(["", "*", "any"].iter().all(|range| Range::parse(range).admits(&Version::of(&[1]))));
}

#[test]
fn an_old_lockfile_gets_the_python_that_it_has_wheels_for() {
    let wheel = |name, tag| format!("{{file = \"{name}-1.0-{tag}-{tag}-manylinux_2_17_x86_64.whl\"}},\n");
    let old = [wheel("a", "cp310"), wheel("a", "cp311"), wheel("b", "cp311"), wheel("b", "cp313")].concat();
    let python = |range: &str, lockfile: &str| {
        let manifest = format!("project.requires-python = '{range}'");
        at_top(&[("pyproject.toml", &manifest), ("poetry.lock", lockfile)]).summary.unwrap()
    };
    assert_eq!(python(">=3.7", &old), "detected poetry with Python 3.11 (poetry.lock)");
    assert_eq!(python(">=3.12", &old), "detected poetry");
    assert_eq!(python(">=3.7", &(old.clone() + &wheel("a", "cp313"))), "detected poetry");
    assert_eq!(python(">=3.7", &(old + "\"a-1.0-py3-none-any.whl\"")), "detected poetry");
}
