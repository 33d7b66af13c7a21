//! The names of the files that say what a project is.

use std::path::Path;

use crate::text::is_among;

const LOCKFILES: &str = "Cargo.lock package-lock.json npm-shrinkwrap.json pnpm-lock.yaml yarn.lock bun.lock \
    bun.lockb deno.lock uv.lock poetry.lock pdm.lock Pipfile.lock pylock.toml pixi.lock conda-lock.yml go.sum \
    go.work.sum Gemfile.lock composer.lock mix.lock pubspec.lock packages.lock.json gradle.lockfile \
    Package.resolved cabal.project.freeze stack.yaml.lock renv.lock conan.lock";
const READ: &str = "package.json pnpm-lock.yaml yarn.lock .yarnrc.yml .nvmrc .node-version pyproject.toml \
    setup.py setup.cfg tox.ini uv.toml .python-version Cargo.toml rust-toolchain rust-toolchain.toml go.mod \
    go.work .tool-versions uv.lock poetry.lock";
const UNREAD: &str = "pnpm-workspace.yaml .npmrc .yarnrc .pnpmfile.cjs poetry.toml conftest.py pytest.ini";
/// Folders whose projects are not the repository's own.
const ASIDE: &str = "test tests testing __tests__ spec e2e testdata test-data test_data fixture fixtures \
    __fixtures__ example examples sample samples demo demos playground template templates doc docs website \
    bench benches benchmark benchmarks fuzz vendor vendored third_party third-party thirdparty node_modules";

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn is_aside(folder_name: &str) -> bool {
    folder_name.starts_with('.') || is_among(ASIDE, &folder_name.to_lowercase())
}

/// `requirements.txt`, `dev-requirements.txt`, `requirements/test.txt` and the like.
pub fn is_requirements(path: &str) -> bool {
    let (folder, name) = split(path);
    name.ends_with(".txt")
        && (name.contains("requirements") || name == "constraints.txt" || split(folder).1 == "requirements")
}

/// Whether this is any package manager's lockfile, detected or not.
pub fn is_lockfile(path: &str) -> bool {
    is_among(LOCKFILES, split(path).1) || is_requirements(path)
}

/// Whether [`super::detect`] needs to know of this file. It is asked of every path in the repository.
pub fn is_marker(path: &str) -> bool {
    let (folder, name) = split(path);
    match name.rsplit_once('.').map(|(_, extension)| extension) {
        // The commonest are ruled out at once.
        Some("c" | "h" | "rs" | "go" | "js" | "ts" | "md") => false,
        Some("patch") => split(folder).1 == "patches",
        Some("py") if name.starts_with("test_") => true,
        _ => is_lockfile(path) || is_among(READ, name) || is_among(UNREAD, name) || is_vendored(path),
    }
}

fn is_vendored(path: &str) -> bool {
    path.ends_with("vendor/modules.txt")
}

/// Whether it needs a marker's text too.
pub fn is_read(path: &str, subfolder: &Path) -> bool {
    let (folder, name) = split(path);
    let may_be_project = |folder: &str| {
        let (parent, name) = split(folder);
        subfolder.starts_with(folder)
            || !is_aside(name) && (parent.is_empty() || subfolder == Path::new(parent))
    };
    if is_requirements(path) {
        may_be_project(folder) || may_be_project(split(folder).0)
    } else {
        is_among(READ, name) && may_be_project(folder)
    }
}
