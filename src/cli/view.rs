//! Records as lines of text, for a run's summary and for the commands that look at runs.

use std::time::Duration;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::terminal::{BOLD, DIM, GREEN, RED, YELLOW};
use crate::gateway::Usage;
use crate::repo::FileChange;
use crate::run::record::{Attempt, Record, Report, Stat, Status};
use crate::text::{self, count, headline, names, plain};

const MAX_FILES_LISTED: usize = 20;
const MAX_FLAGS_LISTED: usize = 30;
const MAX_PADDED_WIDTH: usize = 60;
const CHECK_LINES_SHOWN: usize = 12;
/// A shell's exit status.
pub const COMMAND_NOT_FOUND: u8 = 127;

pub fn styled(style: Style, text: impl std::fmt::Display) -> String {
    format!("{style}{text}{style:#}")
}

/// A column that is empty in every row takes no room.
pub fn table<const COLUMNS: usize>(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
    let rows = rows.into_iter().collect::<Vec<_>>();
    let width = |cell: &str| plain(cell).width();
    let widths: [_; COLUMNS] = std::array::from_fn(|column| {
        rows.iter().map(|row| width(&row[column])).max().unwrap_or(0).min(MAX_PADDED_WIDTH)
    });
    let line = |row: &[String; COLUMNS]| {
        let cells = row.iter().zip(widths).filter(|(_, room)| *room > 0);
        let line = cells.map(|(cell, room)| format!("{cell}{:1$}  ", "", room.saturating_sub(width(cell))));
        format!("{}\n", line.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}").trim_end().to_owned() + "\n").collect()
}

pub fn changes(changes: &[FileChange]) -> String {
    let row = |change: &FileChange| {
        let old =
            change.renamed_from.as_ref().map(|old| format!("{} => ", text::name(old))).unwrap_or_default();
        [old + &text::name(&change.path), change.lines.map_or("binary".into(), line_counts)]
    };
    indented(
        &(table(changes.iter().take(MAX_FILES_LISTED).map(row)) + &rest(changes.len(), MAX_FILES_LISTED)),
    )
}

/// The branches in submodules, and the files of `--keep`.
pub fn extras(attempt: &Attempt) -> String {
    let branches = attempt.submodules.iter().map(|made| {
        format!(
            "in the submodule {}: {}\n",
            text::name(made.path.to_path().as_os_str().as_encoded_bytes()),
            made.branch
        )
    });
    let kept = attempt
        .kept
        .iter()
        .take(MAX_FILES_LISTED)
        .map(|kept| format!("kept {} as {}\n", kept.path, kept.file));
    plain(&branches.chain(kept).collect::<String>()) + &rest(attempt.kept.len(), MAX_FILES_LISTED)
}

fn rest(all: usize, listed: usize) -> String {
    if all > listed { format!("and {} more\n", all - listed) } else { String::new() }
}

fn line_counts((added, removed): (u64, u64)) -> String {
    format!("{GREEN}+{added}{GREEN:#} {RED}-{removed}{RED:#}")
}

pub fn size(attempt: &Attempt) -> String {
    match attempt.stat {
        _ if attempt.needs_recovery() || attempt.status == Status::Queued => "-".into(),
        Stat { files: 0, .. } => "no changes".into(),
        Stat { files, added, removed } => {
            format!("{}, {}", count(files, "file"), line_counts((added, removed)))
        }
    }
}

pub fn standing(attempt: &Attempt) -> String {
    let style = match attempt.status {
        Status::Done if attempt.passed_fairly() => GREEN,
        _ if attempt.passed() => YELLOW,
        _ if attempt.check.is_some() => RED,
        Status::Done | Status::Queued | Status::Running | Status::Recovered | Status::Stopped => Style::new(),
        _ => RED,
    };
    styled(style, attempt.standing())
}

pub fn flag_count(attempt: &Attempt) -> String {
    match attempt.inspection.flags.len() {
        0 => String::new(),
        flags => styled(YELLOW, count(flags, "flag")),
    }
}

/// Side by side, each with the reason for its rank.
pub fn attempts<'a>(attempts: impl IntoIterator<Item = (&'a Report, &'a Attempt)>) -> String {
    table(attempts.into_iter().map(|(report, attempt)| {
        let is_best = report.attempts.len() > 1 && report.best.as_ref() == Some(&attempt.id);
        let reason = plain(attempt.reason.as_deref().unwrap_or_default());
        [
            styled(if is_best { BOLD } else { Style::new() }, &attempt.id),
            plain(attempt.agent.as_deref().unwrap_or_default()),
            standing(attempt),
            size(attempt),
            flag_count(attempt),
            if is_best { styled(BOLD, "best") } else { styled(DIM, reason) },
        ]
    }))
}

/// Nothing for a run with one attempt.
pub fn ranking(report: &Report) -> String {
    if report.attempts.len() == 1 {
        return String::new();
    }
    let leader = &report.attempts[report.leader()];
    let why = report.best.as_ref().zip(leader.reason.as_ref()).map(|(id, reason)| match leader.check {
        Some(_) if !leader.passed() => format!("no change passed the check; {id} ranks first\n"),
        _ => format!("{id} is best, because it {}\n", plain(reason)),
    });
    let table = attempts(report.ranked().into_iter().map(|(_, attempt)| (report, attempt)));
    format!("{table}{}\n", why.unwrap_or_default())
}

pub fn verdict(report: &Report, attempt: &Attempt, with_output: bool) -> String {
    let tests = &attempt.inspection.changed_tests;
    let mut lines = Vec::new();
    if attempt.commit.is_some() && !attempt.changed && attempt.stat.files > 0 {
        lines.push(styled(YELLOW, "the follow-up changed nothing; this is the earlier work"));
    }
    match (&report.check, &attempt.check) {
        (None, _) if attempt.commit.is_none() => {}
        (None, _) => lines.push(styled(DIM, "nothing was verified, because there is no --check")),
        (Some(_), None) => lines.push(styled(YELLOW, "nothing was verified, because the check did not run")),
        (Some(check), Some(verdict)) => {
            let outcome = styled(if verdict.passed { GREEN } else { RED }, verdict.words());
            let retries =
                if attempt.retries > 0 { format!(" on try {}", attempt.retries + 1) } else { String::new() };
            lines.push(format!("{outcome} in a fresh VM{retries}: {}", headline(&check.command, 100)));
            if with_output && !verdict.passed {
                let output = verdict.output.lines().collect::<Vec<_>>();
                let last = &output[output.len().saturating_sub(CHECK_LINES_SHOWN)..];
                lines.extend(last.iter().map(|line| styled(DIM, format_args!("  {}", plain(line)))));
            }
            lines.extend(verdict.error.as_ref().map(|why| format!("  {}", plain(why))));
            if verdict.exit_code == Some(COMMAND_NOT_FOUND) {
                lines.push(
                    "  it names a program that the VM lacks; that has git, make, gcc, python3 and node"
                        .into(),
                );
            }
            if !attempt.inspection.restored.is_empty() {
                lines.push(format!("put back for the check: {}", names(&attempt.inspection.restored)));
            }
        }
    }
    if report.passed_on_base() {
        lines.push(styled(
            YELLOW,
            "the check already passes on the base, so a pass shows only that nothing broke",
        ));
    }
    if !tests.is_empty() {
        lines.push(styled(
            YELLOW,
            format_args!("existing tests or their configuration were changed: {}", names(tests)),
        ));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

pub fn flags(attempt: &Attempt) -> String {
    let flags = &attempt.inspection.flags;
    if flags.is_empty() {
        return String::new();
    }
    let rows = flags
        .iter()
        .take(MAX_FLAGS_LISTED)
        .map(|flag| [styled(YELLOW, flag.kind), plain(&flag.path), styled(DIM, plain(&flag.detail))]);
    let heading =
        format!("{}, to read before running anything from this result:", count(flags.len(), "risk flag"));
    format!(
        "{}\n{}",
        styled(YELLOW, heading),
        indented(&(table(rows) + &rest(flags.len(), MAX_FLAGS_LISTED)))
    )
}

/// Of all attempts together.
pub fn tokens(report: &Report) -> Option<String> {
    let used = report.attempts.iter().filter_map(|attempt| attempt.usage).reduce(Usage::plus)?;
    Some(format!(
        "tokens: {} in, {} out, {} cached",
        used.input_tokens, used.output_tokens, used.cached_tokens
    ))
}

pub fn step(purpose: &str, command: &str) -> String {
    format!("{DIM}{purpose:<8}{DIM:#} {BOLD}{}{BOLD:#}\n", plain(command))
}

/// What to do with a result once it has been read.
pub fn advice(attempt: &Attempt) -> String {
    let id = &attempt.id;
    match &attempt.check {
        Some(verdict) if verdict.exit_code == Some(COMMAND_NOT_FOUND) => String::new(),
        Some(verdict) if !verdict.passed => {
            step("retry:", &format!("yolo continue {id} \"make the check pass\""))
        }
        _ => step("take:", &format!("yolo apply {id}")),
    }
}

pub fn age(record: &Record) -> Duration {
    humantime::parse_rfc3339(&record.started)
        .ok()
        .and_then(|started| started.elapsed().ok())
        .unwrap_or_default()
}

pub fn ago(record: &Record) -> String {
    let seconds = age(record).as_secs();
    let (length, unit) = [(86_400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(length, _)| seconds >= *length)
        .unwrap_or((1, 's'));
    format!("{}{unit} ago", seconds / length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_colour_or_script() {
        let rows = [[styled(RED, "ab"), "".into(), "1".into()], ["日本".into(), "".into(), "2".into()]];
        assert_eq!(plain(&table(rows)), "ab    1\n日本  2\n");
    }
}
