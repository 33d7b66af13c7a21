//! Commentary, on standard error. All of it is filtered, since much of it quotes a guest or a repository.

use std::fmt::Display;
use std::io::Write;
use std::sync::mpsc::Receiver;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::error::{Kind, Problem};
use crate::event::{Event, Reporter};
use crate::text::plain;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();

/// A closed standard error must not end a run, so failures to write are ignored.
pub fn say(line: impl Display) {
    write(&format!("{line}\n"));
}

fn write(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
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

pub fn hint(advice: Option<&str>) {
    advice.into_iter().flat_map(str::lines).for_each(|line| labelled(CYAN, "hint", line));
}

fn labelled(colour: Style, label: &str, text: &str) {
    let style = colour.bold();
    say(format_args!("{style}{label}:{style:#} {}", plain(text)));
}

/// Shows a run's events from a thread of its own, so that a slow terminal never delays a time-out.
pub struct Watcher(JoinHandle<()>);

impl Watcher {
    pub fn start() -> (Reporter, Self) {
        let (reporter, events) = Reporter::new();
        (reporter, Self(thread::spawn(|| watch(events))))
    }

    /// Returns once the reporter is dropped and all is shown.
    pub fn finish(self) {
        let _ = self.0.join();
    }
}

fn watch(events: Receiver<Event>) {
    let mut spinner = None;
    let mut output = OutputState::default();
    for event in events {
        match event {
            Event::Waiting(what) => {
                drop(spinner.take());
                output.close();
                spinner = what.map(start_spinner);
            }
            Event::Info(message) => above(&spinner, || {
                output.close();
                say(format_args!("{DIM}{}{DIM:#}", plain(&message)));
            }),
            Event::Notice { message, hint } => above(&spinner, || {
                output.close();
                notice(&message, hint.as_deref());
            }),
            Event::Output { text, .. } => {
                // Redrawing the spinner would wipe an unfinished line.
                spinner.take_if(|_| !text.ends_with('\n'));
                above(&spinner, || output.show(&text));
            }
        }
    }
    output.close();
}

fn above(spinner: &Option<ProgressBar>, print: impl FnOnce()) {
    match spinner {
        Some(spinner) => spinner.suspend(print),
        None => print(),
    }
}

/// It is drawn only on a terminal, and clears itself when dropped.
fn start_spinner(what: String) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner:.cyan} {msg} {elapsed:.dim}").expect("the template is valid");
    let spinner =
        ProgressBar::new_spinner().with_style(style).with_message(what).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// What the guest's output has left open, which must not carry over into yolo's own words.
#[derive(Default)]
struct OutputState {
    mid_line: bool,
    coloured: bool,
}

impl OutputState {
    fn show(&mut self, text: &str) {
        self.mid_line = !text.ends_with('\n');
        self.coloured |= text.contains('\x1b');
        write(text);
    }

    fn close(&mut self) {
        let Self { mid_line, coloured } = std::mem::take(self);
        write(&[if coloured { "\x1b[0m" } else { "" }, if mid_line { "\n" } else { "" }].concat());
    }
}
