//! uv, Poetry and pip, each with a virtual environment in the project's `.venv`.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::Value;

use super::folder::Folder;
use super::markers::is_requirements;
use super::pins::{Pin, Runtime};
use super::tools::{Manager, POETRY, Program, UV};
use super::version::{Range, Version};
use super::{Ecosystem, Part};
use crate::text::{is_among, shell_word};

/// The extras and groups that tests need. Others may conflict with each other, or be huge.
const FOR_TESTS: [&str; 5] = ["dev", "develop", "test", "tests", "testing"];
/// The other words in the names of the requirements files to install.
const FOR_ALL: &str = "requirements base common main default";
const MANIFESTS: [&str; 5] = ["pyproject.toml", "setup.py", "setup.cfg", "uv.toml", "poetry.toml"];

pub const PYTHON: Ecosystem = Ecosystem {
    runtime: Runtime::Python,
    is_project,
    is_locked,
    is_workspace: |folder| folder.toml("pyproject.toml")["tool"]["uv"]["workspace"].is_object(),
    describe,
};

/// Some pyproject.toml files only set up a formatter.
fn is_project(folder: &Folder) -> bool {
    let manifest = folder.toml("pyproject.toml");
    let tool = &manifest["tool"];
    let tables =
        [&manifest["project"], &manifest["dependency-groups"], &tool["poetry"], &tool["uv"]["workspace"]];
    is_locked(folder)
        || folder.has("setup.py")
        || tables.iter().any(|table| table.is_object())
        || manifest["build-system"].is_object()
        || requirements(folder).iter().any(|file| !file.starts_with("test") || !file.contains('/'))
}

fn is_locked(folder: &Folder) -> bool {
    folder.has("pyproject.toml") && (folder.has("uv.lock") || folder.has("poetry.lock"))
        || folder.has("requirements.txt")
}

fn describe(folder: &Folder) -> Part {
    let manifest = folder.toml("pyproject.toml");
    let tool = &manifest["tool"];
    let is_unlocked = !folder.has("poetry.lock") && !folder.has("requirements.txt");
    let has_uv = folder.has("uv.lock") || is_unlocked && tool["uv"].is_object();
    let has_poetry = folder.has("poetry.lock") || is_unlocked && tool["poetry"].is_object();
    let uses_pytest = uses_pytest(folder);
    let mut part = match () {
        () if has_uv && folder.has("pyproject.toml") => uv(folder, &manifest),
        () if has_poetry && folder.has("pyproject.toml") => poetry(&manifest),
        () => pip(folder, &manifest, uses_pytest),
    };
    let range = manifest["project"]["requires-python"].as_str().map(|range| (range, "requires-python"));
    let range = range.or(tool["poetry"]["dependencies"]["python"].as_str().map(|it| (it, "pyproject.toml")));
    part.needs = range.and_then(|(range, source)| Pin::for_range(Runtime::Python, range, source));
    part.needs = part.needs.or_else(|| for_wheels(folder, range.map_or("", |(range, _)| range)));

    let first_test = folder.files().filter(|path| path.ends_with(".py")).find_map(|path| {
        let top = path.split('/').next().filter(|top| is_among("test tests", top))?;
        Some(format!(" discover -s {top}"))
    });
    let has_tests =
        folder.files().any(|path| path.rsplit('/').next().is_some_and(|it| it.starts_with("test_")));
    part.check = match () {
        () if uses_pytest => Some(".venv/bin/python -m pytest".into()),
        () if has_tests => Some(format!(".venv/bin/python -m unittest{}", first_test.unwrap_or_default())),
        () => None,
    };
    part.inputs = folder.named(&MANIFESTS);
    part.path.push(folder.in_guest(".venv/bin"));
    // Poetry fails while the variable names a folder that is yet to be made.
    part.env.extend((part.name != "poetry").then(|| ("VIRTUAL_ENV", folder.in_guest(".venv"))));
    part
}

/// An older Python, if the locked packages have more wheels for it. Their sources seldom build on a newer one.
fn for_wheels(folder: &Folder, range: &str) -> Option<Pin> {
    let file = ["uv.lock", "poetry.lock"].into_iter().find(|file| folder.has(file))?;
    let wheel = r#"["/]([A-Za-z0-9_.]+)-[^-"/]+-[^-"/]+-([^-"/]+)-(?:any|manylinux[^"/]*x86_64)\.whl"#;
    let wheel = Regex::new(wheel).expect("it is valid");
    let wheels = Vec::from_iter(wheel.captures_iter(folder.text(file)).map(|found| found.extract().1));
    let served = |minor: u32| {
        let own = format!("cp3{minor}");
        let suits = wheels.iter().filter(|[_, abi]| ["none", "abi3", &own].contains(abi));
        BTreeSet::from_iter(suits.map(|[name, _]| name.to_lowercase())).len()
    };
    let (range, base) = (Range::parse(range), Runtime::Python.in_base()?);
    // Of equals, the last is taken. Before 3.10, backports would tip the count.
    let admitted = (10..=13).filter(|&minor| range.admits(&Version::of(&[3, minor])));
    let best = Version::of(&[3, admitted.max_by_key(|&minor| served(minor))?]);
    (!base.starts_with(&best) && !wheels.is_empty()).then(|| Pin::new(best, file))
}

/// `--option NAME` for each of the table's keys that tests need.
fn options(option: &str, tables: &[&Value]) -> String {
    let names = FOR_TESTS.iter().filter(|name| tables.iter().any(|table| !table[name].is_null()));
    names.map(|name| format!(" {option} {name}")).collect()
}

fn manager(program: Program, range: Option<&str>, usual: &[u32]) -> Option<Manager> {
    let chosen = range.and_then(|range| Range::parse(range).choose(&[usual]));
    let version = chosen.unwrap_or(Version::of(usual));
    Some(Manager { program, is_pinned: version != Version::of(usual), version })
}

fn uv(folder: &Folder, manifest: &Value) -> Part {
    let (own, settings) = (folder.toml("uv.toml"), &manifest["tool"]["uv"]);
    let range = own["required-version"].as_str().or(settings["required-version"].as_str());
    let step = [
        "uv sync --python python3",
        if folder.has("uv.lock") { " --frozen" } else { "" },
        if settings["workspace"].is_object() { " --all-packages" } else { "" },
        &options("--group", &[&manifest["dependency-groups"]]),
        &options("--extra", &[&manifest["project"]["optional-dependencies"]]),
    ];
    Part {
        name: "uv",
        manager: manager(Program::Uv, range, &UV),
        steps: vec![step.concat()],
        ..Part::default()
    }
}

fn poetry(manifest: &Value) -> Part {
    let settings = &manifest["tool"]["poetry"];
    let step = [
        "env -u VIRTUAL_ENV poetry install --no-interaction",
        &options("--with", &[&settings["group"]]),
        &options("--extras", &[&settings["extras"], &manifest["project"]["optional-dependencies"]]),
    ];
    // Poetry 2 fails on an application that has no package, where Poetry 1 went on.
    let step = step.concat();
    let steps = vec![format!("{{ {step} || {step} --no-root; }}")];
    let manager = manager(Program::Poetry, settings["requires-poetry"].as_str(), &POETRY);
    Part { name: "poetry", manager, steps, ..Part::default() }
}

fn pip(folder: &Folder, manifest: &Value, uses_pytest: bool) -> Part {
    let files = requirements(folder);
    // One by one, since a file with hashes takes nothing beside it.
    let mut installs = Vec::from_iter(files.iter().map(|file| format!("-r {}", shell_word(file))));
    let is_buildable = folder.has("setup.py") || manifest["build-system"].is_object();
    if is_buildable || manifest["project"].is_object() && files.is_empty() {
        let in_setup = |name: &str| {
            let key =
                Regex::new(&format!(r#"(?m)(^|[\s{{(,])["']?{name}["']?\s*[:=]"#)).expect("it is valid");
            let lists = ["setup.py", "setup.cfg"].map(|file| folder.text(file).split_once("extras_require"));
            lists.iter().flatten().any(|(_, rest)| key.is_match(rest))
        };
        let declared = &manifest["project"]["optional-dependencies"];
        let extras =
            Vec::from_iter(FOR_TESTS.into_iter().filter(|it| !declared[it].is_null() || in_setup(it)));
        installs.push(if extras.is_empty() {
            "-e .".into()
        } else {
            format!("-e '.[{}]'", extras.join(","))
        });
    }
    let groups = options("--group", &[&manifest["dependency-groups"]]);
    if !groups.is_empty() {
        installs.extend(["'pip>=25.1'".into(), groups.trim_start().into()]);
    }
    // Many name it only to tox or in their CI.
    let is_listed = |file: &&str| folder.text(file).lines().any(|line| line.starts_with("pytest"));
    installs.extend((uses_pytest && !files.iter().any(is_listed)).then(|| "pytest".into()));
    let installs = installs.iter().map(|what| format!(".venv/bin/pip install {what}"));
    let steps = std::iter::once("python3 -m venv .venv".into()).chain(installs).collect();
    Part { name: "pip", steps, ..Part::default() }
}

/// Those for running and testing the project, by their paths from its folder, the shortest first.
fn requirements<'a>(folder: &Folder<'a>) -> Vec<&'a str> {
    let is_wanted = |path: &&str| {
        let is_known = |word| is_among(FOR_ALL, word) || FOR_TESTS.contains(&word);
        let (above, _) = path.split_once('/').unwrap_or(("requirements", path));
        is_among("requirements test tests", above)
            && path.matches('/').count() < 2
            && path.trim_end_matches(".txt").split(['/', '-', '_', '.']).all(is_known)
    };
    let mut files = Vec::from_iter(folder.files().filter(|path| is_requirements(path)).filter(is_wanted));
    files.sort_by_key(|path| (FOR_TESTS.iter().any(|word| path.contains(word)), path.len()));
    files
}

fn uses_pytest(folder: &Folder) -> bool {
    let mut files =
        ["pyproject.toml", "setup.py", "setup.cfg", "tox.ini"].into_iter().chain(requirements(folder));
    files.any(|file| folder.text(file).contains("pytest"))
        || ["pytest.ini", "conftest.py", "tests/conftest.py", "test/conftest.py"]
            .iter()
            .any(|it| folder.has(it))
}
