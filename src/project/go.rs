//! Go modules.

use super::folder::Folder;
use super::pins::{Pin, Runtime};
use super::version::Version;
use super::{Ecosystem, Part};

/// Before this, the `go` line names only the language, and the module's dependencies may need a later Go.
const FIRST_BINDING: [u32; 2] = [1, 21];

pub const MODULES: Ecosystem = Ecosystem {
    runtime: Runtime::Go,
    is_project: |folder| folder.has("go.mod") || folder.has("go.work"),
    is_locked: |folder| folder.has("go.mod") && folder.has("go.sum"),
    is_workspace: |folder| folder.has("go.work"),
    describe,
};

fn describe(folder: &Folder) -> Part {
    let (file, check) = if folder.has("go.work") {
        ("go.work", "go list -m -f '{{.Path}}/...' | xargs go test")
    } else {
        ("go.mod", "go test ./...")
    };
    let line = |directive| {
        let mut lines = folder.text(file).lines().map(str::split_whitespace);
        lines.find_map(|mut words| {
            Version::within(words.next().filter(|&it| it == directive).and(words.next())?)
        })
    };
    let language = line("go").filter(|version| *version >= Version::of(&FIRST_BINDING));
    let is_vendored = folder.has("vendor/modules.txt");
    Part {
        name: "Go modules",
        needs: line("toolchain").max(language).map(|version| Pin::new(version, file)),
        steps: Vec::from_iter((!is_vendored).then(|| "go mod download".into())),
        check: Some(check.into()),
        inputs: folder.named(&["go.mod", "go.work"]),
        ..Part::default()
    }
}
