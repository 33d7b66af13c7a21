//! Commentary, on standard error. All of it is filtered, since much of it quotes a guest or a repository.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};

use super::view;
use crate::error::{Kind, Problem};
use crate::text::{Filter, plain};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

pub fn say(line: impl Display) {
    write(&format!("{line}\n"));
}

/// A closed standard error must not end a run, so failures to write are ignored.
pub fn write(text: &str) {
    let _ = anstream::stderr().write_all(Filter::default().push(text.as_bytes()).as_bytes());
}

pub fn info(message: &str) {
    say(view::styled(DIM, plain(message)));
}

pub fn step(purpose: &str, command: &str) {
    write(&view::step(purpose, command));
}

pub fn problem(problem: &Problem) {
    match problem.kind {
        Kind::Interrupted => labelled(YELLOW, "note", &problem.message),
        _ => labelled(RED, "error", &problem.message),
    }
    hint(problem.hint.as_deref());
}

pub fn notice(message: &str, advice: Option<&str>) {
    labelled(YELLOW, "note", message);
    hint(advice);
}

fn hint(advice: Option<&str>) {
    advice.into_iter().flat_map(str::lines).for_each(|line| labelled(CYAN, "hint", line));
}

fn labelled(colour: Style, label: &str, text: &str) {
    let style = colour.bold();
    say(format_args!("{style}{label}:{style:#} {}", plain(text)));
}

/// Without a terminal to ask on, the answer is no.
pub async fn confirm(question: &str) -> bool {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return false;
    }
    // What was typed during the run is no answer to a question that had not been asked.
    let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
    write(&format!("{BOLD}{question}{BOLD:#} [y/N] "));
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok()).await;
    answer.ok().flatten().is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
