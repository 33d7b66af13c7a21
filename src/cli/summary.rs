//! The end of a run: the result on standard output, the story on standard error, and the exit status.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};

use super::status;
use super::terminal::{self, BOLD, DIM, GREEN, RED, say};
use crate::error::Problem;
use crate::repo::FileChange;
use crate::run::Outcome;
use crate::run::record::Status;
use crate::text::{self, count, shell_word};

const MAX_FILES_LISTED: usize = 20;

pub struct Summary {
    pub outcome: Outcome,
    pub started: Instant,
    pub json: bool,
    /// Where the user asked for the patch.
    pub patch: Option<PathBuf>,
    /// Whether a failed command's own status is yolo's.
    pub passes_on_status: bool,
}

impl Summary {
    pub fn print(self) -> Result<u8> {
        let attempt = self.outcome.attempt();
        if let Some(answer) = &attempt.answer {
            say(format_args!("\n{answer}\n"));
        }
        print_changes(&self.outcome.changes);
        self.print_totals();
        for problem in &self.outcome.problems {
            match attempt.status {
                Status::Done | Status::Recovered => {
                    terminal::notice(&problem.message, problem.hint.as_deref())
                }
                _ => terminal::problem(problem),
            }
        }
        if attempt.status == Status::Failed && attempt.agent.is_some() {
            terminal::hint(Some(&format!("the log is in {}", self.outcome.log.display())));
        }

        self.copy_patch()?;
        self.print_next_steps();
        let result = if self.json {
            Some(serde_json::to_string(&self.outcome.report)?)
        } else {
            attempt.branch.clone()
        };
        if let Some(result) = result {
            // A reader that has gone loses nothing: the branch exists.
            let written = writeln!(io::stdout(), "{result}");
            written.or_else(
                |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
            )?;
        }
        Ok(self.exit_status())
    }

    fn print_totals(&self) {
        let Outcome { changes, .. } = &self.outcome;
        let attempt = self.outcome.attempt();
        let mut parts = Vec::new();
        if !changes.is_empty() {
            let lines = changes.iter().filter_map(|change| change.lines);
            let lines = lines.fold((0, 0), |total, lines| (total.0 + lines.0, total.1 + lines.1));
            parts.push(format!("{} changed, {}", count(changes.len(), "file"), line_counts(lines)));
        } else if !attempt.disk_kept {
            parts.push("no changes".into());
        }
        if let Some(usage) = attempt.usage {
            parts.push(format!(
                "tokens: {} in, {} out, {} cached",
                usage.input_tokens, usage.output_tokens, usage.cached_tokens
            ));
        }
        parts.push(format!("{:.1}s", self.started.elapsed().as_secs_f32()));
        say(format_args!("run {}: {}", self.outcome.report.run, parts.join("; ")));
    }

    fn copy_patch(&self) -> Result<()> {
        let Some(target) = &self.patch else { return Ok(()) };
        let to_stdout = target == Path::new("-");
        let Some(stored) = &self.outcome.patch else {
            // An earlier patch of the same name must not pass for this run's.
            return Ok(if !to_stdout && target.is_file() { File::create(target).map(drop) } else { Ok(()) }?);
        };
        let copy = || {
            let mut out: Box<dyn Write> =
                if to_stdout { Box::new(io::stdout()) } else { Box::new(File::create(target)?) };
            io::copy(&mut File::open(stored)?, &mut out).and_then(|_| out.flush())
        };
        let hint =
            format!("the patch is kept; apply it with: git am {}", shell_word(&stored.to_string_lossy()));
        copy().context(Problem::failure("cannot write the patch", hint))
    }

    fn print_next_steps(&self) {
        let step = |purpose: &str, command: String| {
            say(format_args!("{DIM}{purpose:<7}{DIM:#} {BOLD}{command}{BOLD:#}"))
        };
        if let Some(branch) = self.outcome.attempt().branch.as_deref().map(shell_word) {
            match &self.outcome.report.base {
                Some(base) => step("review:", format!("git diff {} {branch}", &base[..12])),
                None => step("review:", format!("git log -p {branch}")),
            }
            step("take:", format!("git merge {branch}"));
        } else if let Some(file) =
            self.patch.as_ref().filter(|file| self.outcome.patch.is_some() && *file != Path::new("-"))
        {
            // git looks for the file from the top of the checkout, but the shell looks here.
            step("take:", format!("git am < {}", shell_word(&file.to_string_lossy())));
        }
    }

    fn exit_status(&self) -> u8 {
        match self.outcome.status() {
            Status::Done | Status::Recovered => 0,
            Status::Failed | Status::OutOfMemory | Status::OutOfDisk => {
                self.outcome.attempt().exit_code.filter(|_| self.passes_on_status).unwrap_or(status::FAILED)
            }
            Status::TimedOut => status::TIMED_OUT,
            Status::Interrupted => status::INTERRUPTED,
            Status::Error | Status::Running => status::OWN_FAILURE,
        }
    }
}

fn print_changes(changes: &[FileChange]) {
    let label = |change: &FileChange| match &change.renamed_from {
        Some(old) => format!("{} => {}", text::name(old), text::name(&change.path)),
        None => text::name(&change.path),
    };
    let listed =
        changes.iter().take(MAX_FILES_LISTED).map(|change| (label(change), change.lines)).collect::<Vec<_>>();
    let width = listed.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0).min(60);
    for (label, lines) in listed {
        say(format_args!(" {label:width$} | {}", lines.map_or("binary".into(), line_counts)));
    }
    if changes.len() > MAX_FILES_LISTED {
        say(format_args!(" and {} more", changes.len() - MAX_FILES_LISTED));
    }
}

fn line_counts((added, removed): (u64, u64)) -> String {
    format!("{GREEN}+{added}{GREEN:#} {RED}-{removed}{RED:#}")
}
