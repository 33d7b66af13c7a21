//! A run's events as they happen. They are shown from a thread of their own, so that a slow terminal
//! never delays a time-out.

mod attempts;

use std::sync::mpsc::Receiver;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use self::attempts::Attempts;
use super::terminal::{info, notice, write};
use crate::event::{Event, Labelled, Reporter};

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

fn watch(events: Receiver<Labelled>) {
    // It is drawn only on a terminal.
    let board = MultiProgress::new();
    let (mut spinner, mut output, mut attempts) = (None, OutputState::default(), Attempts::new(&board));
    for (label, event) in events {
        if let Some(label) = label {
            spinner = None;
            attempts.show(label, event);
            continue;
        }
        if !matches!(event, Event::Output { .. }) {
            board.suspend(|| output.close());
        }
        match event {
            Event::Waiting(what) => {
                drop(spinner.take());
                spinner = what
                    .map(|what| live_line(&board, "{spinner:.cyan} {msg} {elapsed:.dim}").with_message(what));
            }
            Event::Info(message) => board.suspend(|| info(&message)),
            Event::Notice { message, hint } => board.suspend(|| notice(&message, hint.as_deref())),
            Event::Output { text, .. } => {
                // Redrawing the spinner would wipe an unfinished line.
                spinner.take_if(|_| !text.ends_with('\n'));
                match spinner {
                    Some(_) => board.suspend(|| output.show(&text)),
                    None => output.show(&text),
                }
            }
            Event::Settled(_) => {}
        }
    }
    output.close();
}

/// It clears itself when dropped.
fn live_line(board: &MultiProgress, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let line = board.add(ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear));
    if !board.is_hidden() {
        line.enable_steady_tick(Duration::from_millis(100));
    }
    line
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
