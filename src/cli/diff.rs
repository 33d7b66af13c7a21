use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;

use anstyle::Style;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::output::{self, Format};
use super::target::Target;
use super::terminal::{BOLD, CYAN, GREEN, RED};
use crate::host::Host;
use crate::process::{Run, Tethered};
use crate::repo::{Change, FileChange, Repo};
use crate::run::lookup::Purpose;
use crate::text::name;

/// Show what a result changes
#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    target: Target,

    /// Only these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<OsString>,

    /// Only the files and their numbers of lines
    #[arg(long, conflicts_with = "json")]
    stat: bool,

    #[command(flatten)]
    format: Format,
}

impl Diff {
    pub async fn run(self, host: Host) -> Result<u8> {
        let (repo, found) = self.target.find_with_repo(&host, Purpose::Look).await?;
        let paths = self.paths.iter().map(|path| repo.subfolder.join(path)).collect::<Vec<_>>();
        let difference =
            Difference { repo: &repo, change: found.change(&repo).await?, borrowed: found.borrowed(), paths };
        super::target::mention_what_is_newer(&host, &repo, &found).await?;
        if self.format.json {
            let mut object = difference.as_json().await?;
            object["id"] = json!(found.attempt().id);
            output::json(&object).map(|()| 0)
        } else if self.format.is_for_eyes() || self.stat {
            self.format.page(&host, Some(&repo), async |out| difference.write(self.stat, out).await).await
        } else {
            // Byte for byte, for `git apply`.
            let status = difference.git(&["--patch", "--binary"]).await?.status().await?;
            ensure!(status.success() || status.code().is_none(), "git could not make the diff");
            Ok(0)
        }
    }
}

pub struct Difference<'a> {
    pub repo: &'a Repo,
    pub change: Change,
    pub borrowed: Vec<PathBuf>,
    pub paths: Vec<PathBuf>,
}

impl Difference<'_> {
    async fn git(&self, options: &[&str]) -> Result<Command> {
        let mut diff = self.repo.diff(self.change, &self.borrowed, options).await?;
        diff.args(&self.paths);
        Ok(diff)
    }

    pub async fn as_json(&self) -> Result<Value> {
        let file = |FileChange { path, renamed_from, lines }: FileChange| {
            let text = |path: Vec<u8>| String::from_utf8_lossy(&path).into_owned();
            let (added, removed) = lines.unzip();
            json!({"path": text(path), "renamed_from": renamed_from.map(text), "added": added, "removed": removed})
        };
        let files = FileChange::list(self.git(&FileChange::OPTIONS).await?)
            .await?
            .into_iter()
            .map(file)
            .collect::<Vec<_>>();
        let patch = self.git(&["--patch"]).await?.bytes().await?;
        let Change { base, commit } = self.change;
        let (from, to) = (base.map(|base| base.to_string()), commit.to_string());
        Ok(json!({"from": from, "to": to, "files": files, "patch": String::from_utf8_lossy(&patch)}))
    }

    /// For a person: the colours are yolo's, and whatever a terminal would act on is spelled out.
    pub async fn write(&self, only_stat: bool, out: &mut dyn Write) -> Result<()> {
        let mut git = self.git(&["--no-color", if only_stat { "--stat" } else { "--patch" }]).await?;
        let mut git = Tethered::spawn(git.stdin(Stdio::null()).stdout(Stdio::piped()))?;
        let mut lines = BufReader::new(git.stdout.take().expect("it is piped")).split(b'\n');
        let mut in_header = false;
        while let Some(line) = lines.next_segment().await? {
            in_header = (in_header || line.starts_with(b"diff ")) && !line.starts_with(b"@@");
            let style = match line.first() {
                _ if in_header => BOLD,
                Some(b'@') => CYAN,
                Some(b'+') => GREEN,
                Some(b'-') => RED,
                _ => Style::new(),
            };
            let columns = line.split(|&byte| byte == b'\t').map(name).collect::<Vec<_>>();
            writeln!(out, "{style}{}{style:#}", columns.join("\t"))?;
        }
        ensure!(git.wait().await?.success(), "git could not make the diff");
        Ok(())
    }
}
