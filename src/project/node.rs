//! npm, pnpm and Yarn.

use serde_json::Value;

use super::folder::Folder;
use super::pins::{Pin, Runtime};
use super::tools::{Manager, Program};
use super::version::{Range, Version};
use super::{Ecosystem, Part};

/// The lockfile of each, in the order in which they are believed.
const LOCKFILES: [(&str, &str); 4] = [
    ("pnpm-lock.yaml", "pnpm"),
    ("yarn.lock", "yarn"),
    ("package-lock.json", "npm"),
    ("npm-shrinkwrap.json", "npm"),
];
const DEPENDENCIES: [&str; 4] =
    ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies"];
const SETTINGS: [&str; 5] = [".npmrc", ".yarnrc", ".yarnrc.yml", "pnpm-workspace.yaml", ".pnpmfile.cjs"];
/// The npm of Debian 13, and the oldest Node that pnpm 11 runs on.
const BASE_NPM: [u32; 3] = [9, 2, 0];
const FOR_PNPM_11: &str = ">=22.13";

pub const NODE: Ecosystem =
    Ecosystem { runtime: Runtime::Node, is_project, is_locked, is_workspace, describe };

/// Some package.json files only set the type of a folder's modules.
fn is_project(folder: &Folder) -> bool {
    let manifest = folder.json("package.json");
    let says = |key: &&str| !manifest[key].is_null();
    is_locked(folder)
        || is_workspace(folder)
        || DEPENDENCIES.iter().chain(&["scripts", "engines", "packageManager"]).any(says)
}

fn is_locked(folder: &Folder) -> bool {
    folder.has("package.json") && LOCKFILES.iter().any(|(file, _)| folder.has(file))
}

fn is_workspace(folder: &Folder) -> bool {
    folder.has("pnpm-workspace.yaml") || !folder.json("package.json")["workspaces"].is_null()
}

fn describe(folder: &Folder) -> Part {
    let manifest = folder.json("package.json");
    let named = named_manager(&manifest);
    let locked = LOCKFILES.iter().find(|(file, _)| folder.has(file)).map(|(_, name)| *name);
    let hinted =
        [("pnpm-workspace.yaml", "pnpm"), (".yarnrc.yml", "yarn")].into_iter().find(|it| folder.has(it.0));
    let name = named.as_ref().map(|it| it.0).or(locked).or(hinted.map(|it| it.1)).unwrap_or("npm");
    let is_locked = LOCKFILES.iter().any(|&(file, owner)| owner == name && folder.has(file));
    let pinned = named.and_then(|(_, version)| version);
    let range = Range::parse(manifest["engines"][name].as_str().unwrap_or_default());
    let choose = |program: fn(&Version) -> Program, usual: &[&[u32]]| {
        let version = pinned.clone().or_else(|| range.choose(usual)).unwrap_or(Version::of(usual[0]));
        Manager { program: program(&version), version, is_pinned: pinned.is_some() }
    };
    let manager = match name {
        "pnpm" => Some(choose(|_| Program::Pnpm, &[&[pnpm_major(folder)], &[10], &[9], &[11]])),
        "yarn" => {
            let program = |it: &Version| if it.major() > Some(1) { Program::Berry } else { Program::Yarn };
            Some(choose(program, &[&[yarn_major(folder)]]))
        }
        _ if pinned.is_none() && range.admits(&Version::of(&BASE_NPM)) => None,
        _ => Some(choose(|_| Program::Npm, &[&[10], &[11]])),
    };
    let install = match (manager.as_ref().map(|manager| manager.program), is_locked) {
        (Some(Program::Pnpm), true) => "pnpm install --frozen-lockfile",
        (Some(Program::Pnpm), false) => "pnpm install",
        (Some(Program::Berry), true) => "yarn install --immutable",
        (Some(Program::Berry), false) => "yarn install --no-immutable",
        (Some(Program::Yarn), true) => "yarn-from-registry install --frozen-lockfile --non-interactive",
        (Some(Program::Yarn), false) => "yarn install --non-interactive",
        (_, true) => "npm ci --no-audit --no-fund",
        (_, false) => "npm install --no-audit --no-fund",
    };
    let has_any = |key: &&str| manifest[key].as_object().is_some_and(|names| !names.is_empty());
    // Yarn's later versions run no script before an install, even of nothing.
    let is_berry = manager.as_ref().is_some_and(|manager| manager.program == Program::Berry);
    let installs = is_berry || is_workspace(folder) || DEPENDENCIES.iter().any(has_any);

    let mut inputs = [folder.named(&["package.json"]), folder.present(&SETTINGS)].concat();
    inputs.extend(folder.files().filter(|path| path.ends_with(".patch")).map(|path| folder.join(path)));
    Part {
        name,
        needs: needs(&manifest, manager.as_ref()),
        steps: Vec::from_iter(installs.then(|| install.into())),
        check: check(folder, &manifest, name, manager.as_ref()),
        manager,
        inputs,
        ..Part::default()
    }
}

fn named_manager(manifest: &Value) -> Option<(&'static str, Option<Version>)> {
    let known = |name: &str| ["npm", "pnpm", "yarn"].into_iter().find(|&known| known == name);
    if let Some((name, version)) = manifest["packageManager"].as_str().and_then(|text| text.split_once('@')) {
        let version = version.split(['+', '-']).next()?.trim_start_matches(['^', '~']);
        return Some((known(name)?, Version::parse(version)));
    }
    let wanted = &manifest["devEngines"]["packageManager"];
    let version = wanted["version"].as_str().and_then(|range| Range::parse(range).choose(&[]));
    Some((known(wanted["name"].as_str()?)?, version))
}

fn needs(manifest: &Value, manager: Option<&Manager>) -> Option<Pin> {
    let volta = manifest["volta"]["node"].as_str().and_then(Version::parse);
    let engines = manifest["engines"]["node"].as_str().unwrap_or_default();
    let for_pnpm = manager.filter(|it| it.program == Program::Pnpm && it.version.major() == Some(11));
    (volta.map(|version| Pin::new(version, "volta")))
        .or_else(|| Pin::for_range(Runtime::Node, engines, "engines"))
        .or_else(|| Pin::for_range(Runtime::Node, for_pnpm.map(|_| FOR_PNPM_11)?, "for pnpm"))
}

/// The number on a lockfile's first line with this key.
fn format_of(lockfile: &str, key: &str) -> Option<Version> {
    lockfile.lines().find_map(|line| Version::within(line.strip_prefix(key)?))
}

/// The pnpm that writes this lockfile's format.
fn pnpm_major(folder: &Folder) -> u32 {
    match format_of(folder.text("pnpm-lock.yaml"), "lockfileVersion:") {
        Some(format) if format < Version::of(&[5, 4]) => 6,
        Some(format) if format < Version::of(&[6]) => 7,
        Some(format) if format < Version::of(&[7]) => 8,
        _ => 10,
    }
}

fn yarn_major(folder: &Folder) -> u32 {
    let lockfile = folder.text("yarn.lock");
    match lockfile.split_once("\n__metadata:").and_then(|(_, rest)| format_of(rest, "  version:")?.major()) {
        Some(..=4) => 2,
        Some(5..=6) => 3,
        Some(_) => 4,
        None if folder.has(".yarnrc.yml") && !lockfile.contains("yarn lockfile v1") => 4,
        None => 1,
    }
}

fn check(folder: &Folder, manifest: &Value, name: &str, manager: Option<&Manager>) -> Option<String> {
    let script = manifest["scripts"]["test"].as_str();
    if script.is_some_and(|script| !script.contains("no test specified")) {
        return Some(format!("{name} test"));
    }
    let in_members = match manager.map(|manager| manager.program) {
        Some(Program::Pnpm) => "pnpm --recursive --if-present test",
        Some(Program::Yarn) => "yarn workspaces run test",
        Some(Program::Berry) => "yarn workspaces foreach --all run test",
        _ => "npm test --workspaces --if-present",
    };
    (is_workspace(folder) && folder.named(&["package.json"]).len() > 1).then(|| in_members.into())
}
