//! The base system's git, which the command cannot have changed, run over the workspace.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::workspace::FILES;

const SETTINGS: [&str; 7] = [
    "user.name=yolo",
    "user.email=yolo",
    "core.fsync=none",
    "core.safecrlf=false",
    "core.compression=1",
    // New files go straight into a pack, so each is compressed once.
    "core.bigFileThreshold=1",
    "core.commitGraph=false",
];

pub struct Git {
    pub dir: String,
    /// Where its files are, below the top of the workspace.
    pub folder: PathBuf,
    pub user: u32,
}

impl Git {
    pub fn top(&self) -> PathBuf {
        Path::new(FILES).join(&self.folder)
    }

    /// Starts git, gives it all of `input` and closes its standard input.
    pub fn spawn(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Child> {
        let mut child = Command::new("/usr/bin/git")
            .args(SETTINGS.into_iter().flat_map(|setting| ["-c", setting]))
            .args(arguments)
            .env_clear()
            .env("GIT_DIR", self.dir.trim_end_matches('/'))
            .env("GIT_WORK_TREE", self.top())
            .current_dir(self.top())
            .uid(self.user)
            .gid(self.user)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot start git")?;
        let (mut stdin, input) = (child.stdin.take().expect("it is piped"), input.to_vec());
        tokio::spawn(async move { stdin.write_all(&input).await });
        Ok(child)
    }

    pub async fn run(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        finish(self.spawn(arguments, input)?).await
    }

    pub async fn line(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8(self.run(arguments, b"").await?)?.trim_end().to_owned())
    }
}

pub async fn finish(child: Child) -> Result<Vec<u8>> {
    let output = child.wait_with_output().await?;
    let complaint = String::from_utf8_lossy(&output.stderr).lines().last().unwrap_or("no message").to_owned();
    ensure!(output.status.success(), "git failed: {complaint}");
    Ok(output.stdout)
}
