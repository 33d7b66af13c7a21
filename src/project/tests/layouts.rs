use super::{CRATE, NPM_CI, PACKAGE, PYPROJECT, Tree, at_top, detect_with};

#[test]
fn projects_are_found_above_and_beside() {
    let workspace: Tree = &[
        ("package.json", r#"{"workspaces": ["libs/*"]}"#),
        ("package-lock.json", ""),
        ("libs/a/package.json", PACKAGE),
        ("libs/own/package.json", PACKAGE),
        ("libs/own/yarn.lock", ""),
        ("examples/a/package.json", PACKAGE),
        ("examples/a/yarn.lock", ""),
        ("native/Cargo.toml", CRATE),
    ];
    let halves: Tree = &[("api/go.mod", ""), ("web/package.json", PACKAGE), ("docs/requirements.txt", "")];
    let mixed: Tree = &[
        ("Cargo.toml", CRATE),
        ("pyproject.toml", PYPROJECT),
        ("ui/package.json", PACKAGE),
        ("ui/pnpm-lock.yaml", ""),
    ];
    let go: Tree = &[("go.work", "go 1.24"), ("a/go.mod", "go 1.22"), ("a/go.sum", "")];
    for (tree, subfolder, expected) in [
        (workspace, "", "npm"),
        (workspace, "libs/a/src", "npm"),
        (workspace, "examples/a", "npm"),
        (workspace, "libs/own", "yarn in libs/own/"),
        (halves, "", "Go modules in api/ with the newest Go; npm in web/"),
        (halves, "docs", "Go modules in api/ with the newest Go; npm in web/"),
        (halves, "web/src", "npm in web/"),
        (mixed, "", "cargo with the newest Rust; pip; pnpm in ui/"),
        (go, "a", "Go modules with Go 1.24 (go.work)"),
        (
            &[("apps/a/package.json", PACKAGE), ("apps/b/package.json", PACKAGE)],
            "apps",
            "npm in apps/a/, npm in apps/b/",
        ),
    ] {
        let summary = detect_with(tree, subfolder, false).summary;
        assert_eq!(summary, Some(format!("detected {expected}")), "in {subfolder:?} of {tree:?}");
    }
}

#[test]
fn what_is_no_project_gives_nothing() {
    for file in [
        ("tests/package.json", PACKAGE),
        ("Examples/Cargo.toml", CRATE),
        ("a/b/go.mod", ""),
        (".github/requirements.txt", ""),
        ("tests/requirements.txt", ""),
        ("a:b/requirements.txt", ""),
        ("a\nb/requirements.txt", ""),
        ("package.json", r#"{"type": "module"}"#),
        ("package.json", "[1"),
        ("package.json", "7"),
        ("pyproject.toml", "[tool.ruff]"),
        ("Cargo.toml", "package = 1"),
    ] {
        let project = at_top(&[file]);
        assert_eq!(
            (project.summary, project.setup, project.tools.script(&[])),
            (None, None, None),
            "{file:?}"
        );
        assert!(project.path.is_empty() && project.env.is_empty());
    }
}

#[test]
fn a_collection_is_left_alone() {
    let paths = Vec::from_iter((1..10).map(|day| format!("day{day}/Cargo.toml")));
    let tree = Vec::from_iter(paths.iter().map(|path| (path.as_str(), CRATE)));
    assert_eq!(
        at_top(&tree).notices,
        ["none of the 9 Rust projects is set up; run yolo in the folder of one"]
    );
    assert_eq!(detect_with(&tree, "day3", false).setup.unwrap(), "(cd ./day3 && cargo fetch)");
}

#[test]
fn the_inputs_are_the_members_manifests_and_settings() {
    let files =
        ["package.json", "a/package.json", "a/test/package.json", ".npmrc", "patches/b.patch", "a.js"];
    let project = at_top(&[&files.map(|path| (path, PACKAGE))[..], &[("package-lock.json", "")]].concat());
    assert_eq!(project.setup.unwrap(), NPM_CI);
    assert_eq!(project.inputs, [".npmrc", "a/package.json", "package.json", "patches/b.patch"]);
}

#[test]
fn an_images_runtimes_stand() {
    let project =
        detect_with(&[("package.json", PACKAGE), ("pnpm-lock.yaml", ""), (".nvmrc", "22")], "", true);
    assert_eq!(project.installs(), "manager_if_missing npm pnpm pnpm 10 false");
    assert_eq!(project.notices, ["the image's own Node is used, and not Node 22 (.nvmrc)"]);
    assert_eq!(detect_with(&[("Cargo.toml", CRATE)], "", true).tools.script(&[]), None);
}
