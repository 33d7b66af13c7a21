//! The end of a run: the story on standard error, the result on standard output, and the exit status.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};

use super::terminal::{self, say, write};
use super::{output, status, view};
use crate::error::{Kind, Problem};
use crate::repo::is_encoded;
use crate::run::Outcome;
use crate::run::record::{Attempt, Request, Status};
use crate::text::{names, shell_word};

pub struct Summary {
    pub started: Instant,
    pub json: bool,
    /// Whether a pull request comes next.
    pub publishes: bool,
    /// Where the user asked for the patch.
    pub patch: Option<PathBuf>,
}

impl Summary {
    pub fn tell(&self, outcome: &Outcome) -> Result<()> {
        let report = &outcome.record.report;
        let (index, is_alone) = (report.leader(), report.attempts.len() == 1);
        let attempt = &report.attempts[index];
        if !is_alone {
            write(&format!("\n{}", view::ranking(report)));
        }
        if let Some(answer) = &attempt.answer {
            say(format_args!("{}{answer}\n", if is_alone { "\n" } else { "" }));
        }
        write(&view::changes(&outcome.saved[index].changes));
        write(&view::extras(attempt));
        // A lone attempt's check has just shown its output.
        write(&view::verdict(report, attempt, !is_alone));
        write(&view::flags(attempt));
        let elapsed = format!("{:.1}s", self.started.elapsed().as_secs_f32());
        let totals =
            [(!attempt.needs_recovery()).then(|| view::size(attempt)), view::tokens(report), Some(elapsed)];
        say(format_args!(
            "run {}: {}",
            report.run,
            totals.into_iter().flatten().collect::<Vec<_>>().join("; ")
        ));
        tell_problems(outcome);
        self.copy_patch(attempt)?;
        self.tell_next_steps(attempt);
        Ok(())
    }

    /// Prints the result, and returns the exit status.
    pub fn conclude(&self, outcome: &Outcome) -> Result<u8> {
        let report = &outcome.record.report;
        let attempt = &report.attempts[report.leader()];
        match &attempt.branch {
            _ if self.json => output::json(report)?,
            Some(branch) if self.patch.is_none() => output::line(branch)?,
            _ => {}
        }
        let passes_on_status = matches!(outcome.record.request, Request::Command(_));
        let check = attempt.check.as_ref().filter(|verdict| !verdict.passed);
        Ok(match attempt.status {
            Status::Error | Status::Queued | Status::Running => status::OWN_FAILURE,
            Status::Interrupted => status::INTERRUPTED,
            _ if outcome.was_interrupted
                && report.attempts.iter().any(|attempt| is_cut_short(attempt, report.check.is_some())) =>
            {
                status::INTERRUPTED
            }
            Status::TimedOut => status::TIMED_OUT,
            Status::Failed
            | Status::OutOfMemory
            | Status::OutOfDisk
            | Status::OverBudget
            | Status::Stopped => attempt.exit_code.filter(|_| passes_on_status).unwrap_or(status::FAILED),
            Status::Done | Status::Recovered => match check {
                Some(verdict) if verdict.status == Status::Error => status::OWN_FAILURE,
                Some(_) => status::FAILED,
                None if self.patch.is_some() && attempt.branch.is_some() => status::FAILED,
                None => 0,
            },
        })
    }

    fn copy_patch(&self, attempt: &Attempt) -> Result<()> {
        let Some(target) = &self.patch else { return Ok(()) };
        let to_stdout = target == Path::new("-");
        let Some(stored) = &attempt.patch else {
            if !to_stdout && target.is_file() {
                terminal::notice(
                    &format!("there is no patch, so {} is left as it was", target.display()),
                    None,
                );
            }
            return Ok(());
        };
        let copy = || {
            let mut out = match to_stdout {
                true => File::from(io::stdout().as_fd().try_clone_to_owned()?),
                false => File::create(target)?,
            };
            if out.is_terminal() && is_encoded(stored.as_ref())? {
                let message =
                    format!("the patch holds control characters, so it is not shown; it is in {stored}");
                terminal::notice(&message, Some(&format!("git am {}", shell_word(stored))));
                return Ok(());
            }
            io::copy(&mut File::open(stored)?, &mut out).map(drop)
        };
        let hint = format!("the patch is kept; apply it with: git am {}", shell_word(stored));
        copy().context(Problem::failure("cannot write the patch", hint))
    }

    fn tell_next_steps(&self, attempt: &Attempt) {
        let id = &attempt.id;
        if attempt.status == Status::Failed && attempt.agent.is_some() {
            terminal::step("log:", &format!("yolo log {id}"));
        }
        if attempt.commit.is_none() {
            return;
        }
        terminal::step("review:", &format!("yolo diff {id}"));
        match self.patch.as_ref().filter(|file| *file != Path::new("-") && attempt.patch.is_some()) {
            // git looks for the file from the top of the checkout, but the shell looks here.
            Some(file) => {
                terminal::step("take:", &format!("git am < {}", shell_word(&file.to_string_lossy())))
            }
            None if self.publishes => {}
            None => write(&view::advice(attempt)),
        }
    }
}

fn is_cut_short(attempt: &Attempt, has_check: bool) -> bool {
    attempt.status == Status::Interrupted || (has_check && !attempt.passed())
}

/// The leader's are errors, unless it got past them. What several attempts share is told once.
fn tell_problems(outcome: &Outcome) {
    let report = &outcome.record.report;
    let mut told = Vec::<(Problem, Vec<&str>, bool)>::new();
    for (place, (index, attempt)) in report.ranked().into_iter().enumerate() {
        for problem in &outcome.saved[index].problems {
            let is_error = place == 0 && !matches!(attempt.status, Status::Done | Status::Recovered);
            match told
                .iter_mut()
                .find(|(known, ..)| (&known.message, &known.hint) == (&problem.message, &problem.hint))
            {
                Some((_, ids, _)) => ids.push(&attempt.id),
                None => told.push((problem.clone(), vec![&attempt.id], is_error)),
            }
        }
    }
    for (mut problem, ids, is_error) in told {
        if report.attempts.len() > 1 && problem.kind != Kind::Interrupted {
            problem.message = format!("{}: {}", names(&ids), problem.message);
        }
        if is_error {
            terminal::problem(&problem)
        } else {
            terminal::notice(&problem.message, problem.hint.as_deref())
        }
    }
}
