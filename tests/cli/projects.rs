//! Projects that have no settings, and `yolo init`.

use serde_json::json;

use crate::support::{Sandbox, Start};

#[test]
fn a_project_without_settings_installs_once() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"mkdir "it's web"; cd "it's web"
        echo '{"devDependencies": {"is-number": "7.0.0"}, "scripts": {"test": "node test.js"}}' > package.json
        printf '\357\273\277lts/iron\r\n' > .nvmrc
        git add -A; git commit -qm 'Add a project'"#);
    let run = || {
        let script = r#"test -f "it's web/node_modules/is-number/index.js"; git status --short"#;
        sandbox.installing(&["run", "--json", "--", "sh", "-ec", script]).finish().expect(0)
    };

    let first = run().says("detected npm in it's web/ with Node 20 (.nvmrc)").says("setting up");
    // Neither the packages nor the lockfile that npm wrote come back.
    assert_eq!(first.attempt()["branch"], json!(null));

    sandbox.sh("echo more >> hello.txt; git commit -qam 'Change no lockfile'");
    let second = run();
    assert!(!second.stderr.contains("setting up"), "{}", second.stderr);
    assert_eq!((&second.attempt()["reached"], &second.attempt()["denied"]), (&json!([]), &json!([])));
}

#[test]
fn init_writes_valid_settings_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    let settings = || sandbox.sh("grep -v -e '^#' -e '^$' yolo.toml || true");
    sandbox.yolo(&["init"]).finish().expect(0).says("detected no project");
    assert_eq!(settings(), "");
    // Every example in its comments is a setting that yolo takes.
    sandbox.sh(r"sed -i -E 's/^# ([a-zA-Z_]+ = |\[)/\1/' yolo.toml");
    sandbox.yolo(&["trust", "--show"]).finish().expect(0).says("image");

    let before = settings();
    sandbox.yolo(&["init"]).finish().expect(1).says("exists already");
    assert_eq!(settings(), before);
    sandbox.sh("rm yolo.toml; ln -s ../elsewhere yolo.toml");
    sandbox.yolo(&["init"]).finish().expect(1).says("exists already");
    assert!(!sandbox.root.join("elsewhere").exists());

    sandbox.sh("rm yolo.toml; mkdir src; printf '[package]' > Cargo.toml; touch Cargo.lock go.mod
        git add -A; git commit -qm 'Add projects'");
    sandbox.yolo(&["init"]).current_dir(sandbox.repo.join("src")).finish().expect(0).says("detected cargo");
    let expected = toml::toml! {
        setup = ["cargo fetch --locked", "go mod download"]
        check = "cargo test && go test ./..."
    };
    assert_eq!(settings().parse::<toml::Table>().unwrap(), expected);

    sandbox.sh(r#"rm yolo.toml; echo '{"postCreateCommand": "make"}' > .devcontainer.json"#);
    sandbox.yolo(&["init"]).finish().expect(0);
    assert!(settings().starts_with("check"), "{}", settings());
}
