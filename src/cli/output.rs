//! Results, on standard output. All but a patch is filtered here. A reader that has gone is no error.

use std::io::{self, IsTerminal, Write};
use std::process::{Child, Command, Stdio};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result};
use serde::Serialize;

use crate::error::Problem;
use crate::host::Host;
use crate::repo::Repo;
use crate::text::{Filter, plain};

/// How a command that looks at runs shows what it finds.
#[derive(clap::Args)]
pub struct Format {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,

    /// Use colour [default: on a terminal, unless NO_COLOR is set]
    #[arg(long, value_name = "WHEN")]
    color: Option<clap::ColorChoice>,

    /// Do not use the pager
    #[arg(long)]
    no_pager: bool,
}

pub fn line(text: &str) -> Result<()> {
    exact_line(&plain(text))
}

fn exact_line(text: &str) -> Result<()> {
    unless_reader_left(writeln!(io::stdout(), "{text}").map_err(Into::into))
}

/// JSON may hold the controls from U+007F to U+009F as they are, and a terminal would act on those.
pub fn json(value: &impl Serialize) -> Result<()> {
    let escape = |piece: &str| match piece.char_indices().next_back() {
        Some((at, last)) if last.is_control() => format!("{}\\u{:04x}", &piece[..at], u32::from(last)),
        _ => piece.into(),
    };
    exact_line(
        &serde_json::to_string(value)?.split_inclusive(char::is_control).map(escape).collect::<String>(),
    )
}

fn unless_reader_left(result: Result<()>) -> Result<()> {
    let has_left = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    result.or_else(|error| if has_left(&error) { Ok(()) } else { Err(error) })
}

impl Format {
    fn has_colour(&self) -> bool {
        match self.color.unwrap_or_default() {
            clap::ColorChoice::Auto => AutoStream::choice(&io::stdout()) != ColorChoice::Never,
            choice => choice == clap::ColorChoice::Always,
        }
    }

    /// Whether the output is for a person, and not for a program.
    pub fn is_for_eyes(&self) -> bool {
        io::stdout().is_terminal() || self.has_colour()
    }

    /// Shows what `fill` writes, in git's pager if this is a terminal.
    pub async fn page(
        &self,
        host: &Host,
        repo: Option<&Repo>,
        fill: impl AsyncFnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<u8> {
        let mut pager =
            if self.no_pager || !io::stdout().is_terminal() { None } else { start_pager(host, repo).await? };
        let mut out: Box<dyn Write> = match pager.as_mut().and_then(|pager| pager.stdin.take()) {
            Some(pipe) => Box::new(pipe),
            None => Box::new(io::stdout()),
        };
        if !self.has_colour() {
            out = Box::new(anstream::StripStream::new(out));
        }
        let mut out = io::BufWriter::new(Filtered(Filter::default(), out));
        let filled = fill(&mut out).await.and_then(|()| Ok(out.flush()?));
        drop(out);
        let status = pager.map(|mut pager| pager.wait()).transpose()?;
        let missing = Problem::failure(
            "the pager is not installed",
            "add --no-pager, or choose another with: git config core.pager NAME",
        );
        anyhow::ensure!(
            status.and_then(|status| status.code()) != Some(super::view::COMMAND_NOT_FOUND.into()),
            missing
        );
        unless_reader_left(filled).map(|()| 0)
    }

    pub async fn print(&self, host: &Host, repo: Option<&Repo>, text: &str) -> Result<u8> {
        self.page(host, repo, async |out| Ok(out.write_all(text.as_bytes())?)).await
    }
}

struct Filtered<W>(Filter, W);

impl<W: Write> Write for Filtered<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.write_all(self.0.push(bytes).as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

async fn start_pager(host: &Host, repo: Option<&Repo>) -> Result<Option<Child>> {
    let pager = match repo {
        Some(repo) => repo.program("GIT_PAGER").await?,
        None => host.variable("GIT_PAGER").or(host.variable("PAGER")).unwrap_or("less").into(),
    };
    let is_missing_default = matches!(pager.as_str(), "less" | "pager") && host.find(&pager).is_none();
    if matches!(pager.as_str(), "" | "cat") || is_missing_default {
        return Ok(None);
    }
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &pager]).env("LESS", host.variable("LESS").unwrap_or("FRX")).stdin(Stdio::piped());
    let child = command.spawn().context("cannot start the pager")?;
    // Ctrl-C is now the pager's, which would be left without its terminal if yolo ended first.
    let _ = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
    Ok(Some(child))
}
