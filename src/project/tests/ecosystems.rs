use super::{CRATE, NPM_CI, PACKAGE, PYPROJECT, Tree, at_top};
use crate::project::tools::{POETRY, UV};
use crate::project::version::Version;

/// Each case is the files, then the tools, setup and check that they give.
#[track_caller]
fn assert_all(cases: &[(Tree, &str, &str, &str)]) {
    for &(tree, tools, setup, check) in cases {
        let project = at_top(tree);
        let found =
            (project.installs(), project.setup.unwrap_or_default(), project.check.unwrap_or_default());
        assert_eq!(found, (tools.into(), setup.into(), check.into()), "{tree:?}");
    }
}

#[test]
fn cargo_and_go() {
    assert_all(&[
        (&[("Cargo.toml", CRATE)], "install_rust ''", "cargo fetch", "cargo test"),
        (
            &[("Cargo.toml", "[workspace]"), ("Cargo.lock", ""), ("a/Cargo.toml", CRATE)],
            "install_rust ''",
            "cargo fetch --locked",
            "cargo test --workspace",
        ),
        (&[("go.mod", "module a\ngo 1.23")], "install_go 1.23", "go mod download", "go test ./..."),
        (&[("go.mod", "go 1.16"), ("vendor/modules.txt", "")], "install_go ''", "", "go test ./..."),
    ]);
}

#[test]
fn node() {
    let berry = "# generated\n\n__metadata:\n  version: 6\n";
    let named = r#"{"packageManager": "pnpm@9.1.0+sha512.ab", "dependencies": {"a": "1"}}"#;
    let pnpm = "pnpm install --frozen-lockfile";
    assert_all(&[
        (&[("package.json", PACKAGE), ("package-lock.json", "")], "", NPM_CI, "npm test"),
        (&[("package.json", PACKAGE)], "", "npm install --no-audit --no-fund", "npm test"),
        (&[("package.json", r#"{"scripts": {"test": "echo no test specified"}}"#)], "", "", ""),
        (
            &[("package.json", PACKAGE), ("pnpm-lock.yaml", "lockfileVersion: '6.0'")],
            "manager npm pnpm pnpm 8",
            pnpm,
            "pnpm test",
        ),
        (
            &[("package.json", named), ("package-lock.json", "")],
            "manager npm pnpm pnpm 9.1.0",
            "pnpm install",
            "",
        ),
        (
            &[
                ("package.json", "{}"),
                ("pnpm-workspace.yaml", ""),
                ("pnpm-lock.yaml", ""),
                ("a/package.json", PACKAGE),
            ],
            "manager npm pnpm pnpm 10",
            pnpm,
            "pnpm --recursive --if-present test",
        ),
        (
            &[("package.json", PACKAGE), ("yarn.lock", "# yarn lockfile v1")],
            "manager npm yarn yarn 1",
            "yarn-from-registry install --frozen-lockfile --non-interactive",
            "yarn test",
        ),
        (
            &[("package.json", PACKAGE), ("yarn.lock", berry)],
            "manager npm yarn @yarnpkg/cli-dist 3",
            "yarn install --immutable",
            "yarn test",
        ),
        (&[("package.json", r#"{"engines": {"npm": ">=10"}}"#)], "manager npm npm npm 10", "", ""),
        (
            &[("package.json", r#"{"packageManager": "pnpm@11.0.0"}"#)],
            "install_node 22; manager npm pnpm pnpm 11.0.0",
            "",
            "",
        ),
    ]);
}

#[test]
fn python() {
    let (uv, poetry) = (Version::of(&UV), Version::of(&POETRY));
    let groups =
        "[project]\noptional-dependencies = {test = [], gpu = []}\n[dependency-groups]\ntests = ['pytest']";
    let pip = |installs: &[&str]| {
        let lines = installs.iter().map(|what| format!("\n.venv/bin/pip install {what}"));
        format!("python3 -m venv .venv{}", String::from_iter(lines))
    };
    let install = "env -u VIRTUAL_ENV poetry install --no-interaction --with test";
    let pytest = ".venv/bin/python -m pytest";
    assert_all(&[
        (
            &[("pyproject.toml", groups), ("uv.lock", "")],
            &format!("manager pip uv uv {uv}"),
            "uv sync --python python3 --frozen --group tests --extra test",
            pytest,
        ),
        (
            &[("pyproject.toml", "[tool.uv]\nrequired-version = '~=0.8.1'\nworkspace.members = ['*']")],
            "manager pip uv uv 0.8",
            "uv sync --python python3 --all-packages",
            "",
        ),
        (
            &[("pyproject.toml", "[tool.poetry.group.test]\n[tool.poetry.dependencies]\npython = '~3.11'")],
            &format!("install_python 3.11; manager uv poetry poetry {poetry}"),
            &format!("{{ {install} || {install} --no-root; }}"),
            "",
        ),
        (
            &[("pyproject.toml", groups)],
            "",
            &pip(&["-e '.[test]'", "'pip>=25.1'", "--group tests", "pytest"]),
            pytest,
        ),
        (
            &[("setup.py", "setup(extras_require={'testing': []})"), ("tests/test_a.py", "")],
            "",
            &pip(&["-e '.[testing]'"]),
            ".venv/bin/python -m unittest discover -s tests",
        ),
        (
            &[
                ("pyproject.toml", PYPROJECT),
                ("requirements.txt", ""),
                ("requirements/dev.txt", "pytest==8"),
                ("requirements-gpu.txt", ""),
                ("docs/requirements.txt", ""),
            ],
            "",
            &pip(&["-r requirements.txt", "-r requirements/dev.txt"]),
            pytest,
        ),
    ]);
    let project = at_top(&[("requirements.txt", "")]);
    assert_eq!(project.path, ["/workspace/.venv/bin"]);
    assert_eq!(project.env, [("VIRTUAL_ENV".into(), "/workspace/.venv".into())]);
}
