use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use super::*;

fn checkout(files: &[(&str, &str)]) -> tempfile::TempDir {
    let checkout = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = checkout.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    checkout
}

fn of(text: impl ToString) -> Devcontainer {
    read(checkout(&[(".devcontainer.json", &text.to_string())]).path()).unwrap()
}

/// Whether the script succeeded, and what it printed.
fn run(script: Option<String>) -> (bool, String) {
    let (mut shell, folder) = (Command::new("sh"), checkout(&[]));
    shell.env_clear().envs([("PATH", "/usr/bin:/bin"), ("GIVEN", "a  'b'")]).current_dir(&folder);
    let output = shell.args(["-c", &script.unwrap()]).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn reads_a_file_as_editors_save_it() {
    let text = r#"{
        // A comment.
        "name": "app", "customizations": {"vscode": {}}, "features": {},
        "image": "registry.example.test/team/app:${localEnv:TAG:1}",
        "workspaceFolder": "/src",
        "containerEnv": {"A": "${containerWorkspaceFolder}/a", "B": "/src/b:/srcs", "GONE": "1", "N": 1},
        "remoteEnv": {"A": "${containerEnv:A}:${containerEnv:PATH}", "GONE": null, "T": "${env:HOME}"},
        "mounts": ["source=/,target=/host"], "initializeCommand": "touch here", /* Another. */
    }"#;
    for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        let found = of(text);
        assert_eq!(found.image.unwrap().to_string(), "registry.example.test/team/app:1");
        let env =
            [("A", "/workspace/a:${containerEnv:PATH}"), ("B", "/workspace/b:/srcs"), ("N", "1"), ("T", "")];
        assert_eq!(found.env, env.map(|(name, value)| (name.into(), value.into())));
        let notices = [
            ".devcontainer.json: not supported, and left out: initializeCommand, mounts",
            ".devcontainer.json: the host's variables are never read, so these count as unset: HOME, TAG",
        ];
        assert_eq!((found.notices, found.setup), (notices.map(String::from).into(), None));
    }
}

#[test]
fn commands_run_in_order_and_stop_at_a_failure() {
    let found = of(json!({
        "postCreateCommand": {"waits": "until [ -e made ]; do sleep 0.01; done; echo last", "z": ["touch", "made"]},
        "updateContentCommand": ["printf", "%s|", "$GIVEN; 'x'", "<${containerEnv:GIVEN}>", "${containerEnv:NO:it's}"],
        "onCreateCommand": "cd /; echo \"${containerEnv:GIVEN}\" # first",
        "postStartCommand": {"a": "exit 3", "b": "true", "c": ""},
    }));
    assert_eq!(run(found.setup), (true, "a  'b'\n$GIVEN; 'x'|<a  'b'>|it's|last\n".into()));
    assert_eq!(run(found.start), (false, String::new()));
    let failing =
        of(json!({"onCreateCommand": "false", "postCreateCommand": "echo on", "postStartCommand": []}));
    assert_eq!((run(failing.setup), failing.start), ((false, String::new()), None));
}

#[test]
fn paths_lead_to_where_the_vm_has_the_repository() {
    let mount = "source=${localWorkspaceFolder},target=/code,type=bind";
    let cases = [
        (
            json!({}),
            "/workspaces/app/a:/workspaces/${localWorkspaceFolderBasename}",
            "/workspace/a:/workspace",
        ),
        (
            json!({"workspaceFolder": "/app"}),
            "/app:/app/a ./app /apps ~/app",
            "/workspace:/workspace/a ./app /apps ~/app",
        ),
        (
            json!({"workspaceFolder": "/workspaces/app/api"}),
            "-I${containerWorkspaceFolder}",
            "-I/workspace/api",
        ),
        (json!({"workspaceMount": mount, "workspaceFolder": "/code/api"}), "/code/web", "/workspace/web"),
    ];
    for (mut file, written, meant) in cases {
        let is_below = file.to_string().contains("/api");
        (file["containerEnv"], file["postCreateCommand"]) = (json!({"A": written}), "make".into());
        let found = of(file);
        assert_eq!((found.env[0].1.as_str(), found.notices.len()), (meant, 0));
        assert_eq!(found.setup.unwrap().starts_with("cd /workspace/api &&"), is_below);
    }
}

#[test]
fn what_needs_a_missing_system_is_left_out() {
    for system in [json!({"build": {"dockerfile": "Dockerfile"}}), json!({"image": "/etc/image.tar"})] {
        let mut file = system;
        file["postCreateCommand"] = "make".into();
        let found = of(file);
        assert!(found.image.is_none() && found.setup.is_none(), "{found:?}");
        assert!(found.notices[1].contains("left out too"), "{found:?}");
    }
}

#[test]
fn a_broken_or_hostile_file_is_a_notice() {
    let (deep, large) = ("[".repeat(60_000), " ".repeat(70_000));
    for text in
        ["", "[]", "{\"image\": ", "\u{1b}[2J", &deep, &large, r#"{"containerEnv": 1, "\u001b[2J": 1}"#]
    {
        let found = of(text);
        assert!(!found.notices.is_empty() && !found.notices.concat().contains('\u{1b}'), "{found:?}");
    }
    let outside = checkout(&[("devcontainer.json", r#"{"containerEnv": {"SECRET": "1"}}"#)]);
    for (link, target) in [(".devcontainer", ""), (".devcontainer.json", "devcontainer.json")] {
        let checkout = checkout(&[]);
        symlink(outside.path().join(target), checkout.path().join(link)).unwrap();
        assert_eq!(
            read(checkout.path()).unwrap().notices,
            [format!("{link} is not used: it is a symbolic link")]
        );
    }
    let repeats = "${containerEnv:A}".repeat(1500);
    let found = of(json!({"containerEnv": {"A": "a".repeat(30_000)}, "remoteEnv": {"B": repeats}}));
    assert!(found.env[1].1.len() < 100_000);
}

#[test]
fn one_file_in_a_subfolder_is_used_and_several_are_named() {
    let files = [
        (".devcontainer/a/devcontainer.json", r#"{"image": "a"}"#),
        (".devcontainer/b/devcontainer.json", "{}"),
    ];
    assert!(read(checkout(&[]).path()).is_none());
    assert!(read(checkout(&files[..1]).path()).unwrap().image.is_some());
    assert!(read(checkout(&files).path()).unwrap().notices[0].contains("there are several"));
}
