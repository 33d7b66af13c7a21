//! cargo.

use serde_json::Value;

use super::folder::Folder;
use super::pins::{Pin, Runtime};
use super::version::Version;
use super::{Ecosystem, Part};

/// The newest Rust, which a project without a pin gets, is at least this, however long its layer has been cached.
const KNOWN: [u32; 2] = [1, 96];

pub const CARGO: Ecosystem = Ecosystem {
    runtime: Runtime::Rust,
    is_project,
    is_locked: |folder| folder.has("Cargo.lock") && is_project(folder),
    is_workspace,
    describe,
};

fn is_project(folder: &Folder) -> bool {
    folder.toml("Cargo.toml")["package"].is_object() || is_workspace(folder)
}

fn is_workspace(folder: &Folder) -> bool {
    folder.toml("Cargo.toml")["workspace"].is_object()
}

fn describe(folder: &Folder) -> Part {
    let manifest = folder.toml("Cargo.toml");
    let oldest = [&manifest["package"], &manifest["workspace"]["package"]]
        .into_iter()
        .find_map(|package| Version::parse(package["rust-version"].as_str()?));
    let too_new = oldest.map(|version| version.shortened(2)).filter(|version| *version > Version::of(&KNOWN));
    Part {
        name: "cargo",
        needs: too_new.map(|version| Pin::new(version, "rust-version")),
        steps: vec![if folder.has("Cargo.lock") { "cargo fetch --locked" } else { "cargo fetch" }.into()],
        check: Some(if is_workspace(folder) { "cargo test --workspace" } else { "cargo test" }.into()),
        inputs: folder.named(&["Cargo.toml"]),
        ..Part::default()
    }
}

/// conda's packages for what a toolchain file lists. Its compiler comes with the other common components.
pub fn extras(file: &Value) -> Vec<String> {
    let list = |key| file["toolchain"][key].as_array().into_iter().flatten().filter_map(Value::as_str);
    let is_name = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let targets = list("targets").filter(is_name).map(|target| format!("rust-std-{target}"));
    targets.chain(list("components").find(|&name| name == "rust-src").map(String::from)).collect()
}
