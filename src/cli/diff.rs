use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::Stdio;

use anstyle::Style;
use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStdout, Command};

use super::output::{self, Format};
use super::target::Target;
use super::terminal::{BOLD, CYAN, GREEN, RED};
use crate::error::Problem;
use crate::host::Host;
use crate::process::{Tethered, tail};
use crate::repo::{Change, FileChange, Repo, Unfolded};
use crate::run::lookup::Purpose;
use crate::text::{Detector, name};

/// Unlike every other form, JSON is built in memory.
const MAX_JSON_PATCH: ByteSize = ByteSize::mib(128);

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

    /// Spell out control characters, and so show even a change that holds terminal sequences
    #[arg(long, conflicts_with_all = ["json", "stat"])]
    escaped: bool,

    #[command(flatten)]
    format: Format,
}

impl Diff {
    pub async fn run(self, host: Host) -> Result<u8> {
        let (repo, found) = self.target.find_with_repo(&host, Purpose::Look).await?;
        let paths = self.paths.iter().map(|path| repo.subfolder.join(path)).collect::<Vec<_>>();
        let difference = Difference::new(&repo, found.change(&repo).await?, found.borrowed(), paths).await?;
        super::target::mention_what_is_newer(&host, &repo, &found).await?;
        if self.format.json {
            let mut object = difference.as_json().await?;
            object["id"] = json!(found.attempt().id);
            output::json(&object).map(|()| 0)
        } else if self.format.is_for_eyes() || self.stat || self.escaped {
            if io::stdout().is_terminal() && !self.stat && !self.escaped {
                ensure!(!difference.holds_sequences().await?, withheld(&found.attempt().id));
            }
            self.format.page(&host, Some(&repo), async |out| difference.write(self.stat, out).await).await
        } else {
            // Byte for byte, for `git apply`.
            let mut git = difference.git(&["--patch", "--binary"]).await?;
            let output = git.stderr(Stdio::piped()).spawn()?.wait_with_output().await?;
            let complaint = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.code().unwrap_or(0) == 0, "git could not make the diff: {complaint}");
            Ok(0)
        }
    }
}

fn withheld(id: &str) -> Problem {
    Problem::refusal(
        format!("the patch of {id} holds sequences that a terminal would act on, so it is not shown"),
        format!(
            "get it as it is with: yolo diff {id} > {id}.patch\nor read it with: yolo diff {id} --escaped"
        ),
    )
}

pub struct Difference<'a> {
    repo: &'a Repo,
    change: Change,
    whole: Unfolded,
    paths: Vec<PathBuf>,
}

impl<'a> Difference<'a> {
    pub async fn new(
        repo: &'a Repo,
        change: Change,
        borrowed: Vec<PathBuf>,
        paths: Vec<PathBuf>,
    ) -> Result<Self> {
        Ok(Self { repo, change, whole: repo.unfold(change, borrowed).await?, paths })
    }

    async fn git(&self, options: &[&str]) -> Result<Command> {
        let mut diff = self.repo.diff(self.whole.change, &self.whole.borrowed, options).await?;
        diff.args(&self.paths);
        Ok(diff)
    }

    /// Gives git's output to `read`, which must fail or read it to its end.
    async fn stream<T>(
        &self,
        form: &str,
        read: impl AsyncFnOnce(BufReader<ChildStdout>) -> Result<T>,
    ) -> Result<T> {
        let mut git = self.git(&["--no-color", form]).await?;
        let mut git =
            Tethered::spawn(git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
        let complaint = tokio::spawn(tail(git.stderr.take().expect("it is piped")));
        let result = read(BufReader::new(git.stdout.take().expect("it is piped"))).await?;
        ensure!(git.wait().await?.success(), "git could not make the diff: {}", complaint.await?);
        Ok(result)
    }

    async fn holds_sequences(&self) -> Result<bool> {
        let search = self.stream("--patch", async |mut patch| {
            let (mut detector, mut chunk) = (Detector::default(), vec![0; 64 << 10]);
            while let count @ 1.. = patch.read(&mut chunk).await? {
                detector.push(&chunk[..count]);
            }
            Ok(detector.has_found())
        });
        search.await
    }

    async fn whole_patch(&self) -> Result<Vec<u8>> {
        let read = self.stream("--patch", async |patch| {
            let mut whole = Vec::new();
            let size = patch.take(MAX_JSON_PATCH.0 + 1).read_to_end(&mut whole).await?;
            let message = format!("the patch is over the limit on a patch in JSON ({MAX_JSON_PATCH})");
            ensure!(size as u64 <= MAX_JSON_PATCH.0, Problem::refusal(message, "leave out --json"));
            Ok(whole)
        });
        read.await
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
        let patch = self.whole_patch().await?;
        let Change { base, commit } = self.change;
        let (from, to) = (base.map(|base| base.to_string()), commit.to_string());
        Ok(json!({"from": from, "to": to, "files": files, "patch": String::from_utf8_lossy(&patch)}))
    }

    /// For a person: the colours are yolo's, and whatever a terminal would act on is spelled out.
    pub async fn write(&self, only_stat: bool, out: &mut dyn Write) -> Result<()> {
        let form = if only_stat { "--stat" } else { "--patch" };
        self.stream(form, async |diff| colour(diff, out).await).await
    }
}

async fn colour(diff: BufReader<ChildStdout>, out: &mut dyn Write) -> Result<()> {
    let (mut lines, mut in_header) = (diff.split(b'\n'), false);
    while let Some(line) = lines.next_segment().await? {
        in_header = (in_header || line.starts_with(b"diff ")) && !line.starts_with(b"@@");
        let style = match line.first() {
            _ if in_header => BOLD,
            Some(b'@') => CYAN,
            Some(b'+') => GREEN,
            Some(b'-') => RED,
            _ => Style::new(),
        };
        write!(out, "{style}")?;
        for (index, column) in line.split(|&byte| byte == b'\t').enumerate() {
            write!(out, "{}{}", if index == 0 { "" } else { "\t" }, name(column))?;
        }
        writeln!(out, "{style:#}")?;
    }
    Ok(())
}
