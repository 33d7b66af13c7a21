//! The clients against a scripted server on loopback, with made-up tokens and a private home folder.

mod gitea;
mod github;
mod gitlab;
mod markdown;
mod server;
mod tokens;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use tempfile::TempDir;
use tokio::process::Command;

use super::{Comment, Forge, ForgeKind, Proposal};
use crate::error::Problem;
use crate::host::Host;

const TOKEN: &str = "made-up-token";

const PROPOSAL: Proposal = Proposal {
    head: "yolo/fix",
    base: None,
    default_base: "trunk",
    title: None,
    default_title: "Fix it",
    body: "New",
    draft: false,
};

/// A user whose PATH holds only the programs that a test installs.
struct User {
    home: TempDir,
    host: Host,
}

impl User {
    fn with(variables: &[(&str, &str)]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
        let variables = variables.chain([("PATH".into(), home.path().into())]).collect();
        Self { host: Host::new(variables, home.path().into(), "yolo".into()), home }
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.home.path().join(name), text).unwrap();
    }

    /// A child writes the program, since one that this process had open could not be run by other threads.
    fn install(&self, program: &str, script: &str) {
        let path = self.home.path().join(program);
        let mut shell = std::process::Command::new("/bin/sh");
        shell.env_clear().args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$0""#]).arg(&path).arg(script);
        assert!(shell.status().unwrap().success());
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", self.home.path());
        git.env("GIT_CONFIG_NOSYSTEM", "1").current_dir(self.home.path());
        git
    }

    async fn connect(&self, url: &str, kind: Option<ForgeKind>) -> Result<Forge> {
        Forge::connect(&self.host, url, kind, &|| self.git()).await
    }
}

/// The message and the hint, which must not hold the token.
fn complaint<T>(result: Result<T>) -> String {
    let error = result.err().expect("it should fail");
    let problem = Problem::of(&error);
    assert!(!format!("{error:?} {problem:?}").contains(TOKEN), "{problem:?}");
    format!("{}\n{}", problem.message, problem.hint.unwrap_or_default())
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in: {text}");
}

fn summary(comments: &[Comment]) -> Vec<String> {
    let describe = |Comment { id, author, trusted, path, line, body }: &Comment| {
        let place = path.as_ref().map(|path| format!(" {path}:{}", line.unwrap_or(0))).unwrap_or_default();
        format!("{id} {author}{}{place}: {body}", if *trusted { "" } else { " (untrusted)" })
    };
    comments.iter().map(describe).collect()
}
