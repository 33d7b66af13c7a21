//! Several attempts at once: one live line each on a terminal, and prefixed lines in a pipe.

use std::collections::HashMap;
use std::sync::Arc;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::live_line;
use crate::cli::terminal::{notice, write};
use crate::event::Event;
use crate::text::{headline, plain};

/// A longer line is broken, so that one without an end takes no more memory.
const MAX_LINE_BYTES: usize = 16 << 10;
const MAX_LIVE_CHARS: usize = 200;

pub struct Attempts<'a> {
    board: &'a MultiProgress,
    attempts: HashMap<Arc<str>, Attempt>,
}

struct Attempt {
    line: ProgressBar,
    unfinished: String,
}

impl<'a> Attempts<'a> {
    pub fn new(board: &'a MultiProgress) -> Self {
        Self { board, attempts: HashMap::new() }
    }

    pub fn show(&mut self, label: Arc<str>, event: Event) {
        if !self.attempts.contains_key(&label) {
            let line = live_line(self.board, "{spinner:.cyan} {prefix:.bold} {elapsed:>3.dim} {wide_msg}");
            self.attempts.insert(label.clone(), Attempt { line, unfinished: String::new() });
            let width = self.attempts.keys().map(|label| label.len()).max().unwrap_or(0);
            self.attempts
                .iter()
                .for_each(|(label, attempt)| attempt.line.set_prefix(format!("{:width$}", plain(label))));
        }
        let attempt = self.attempts.get_mut(&label).expect("it was just added");
        let print = |lines: &str| {
            if self.board.is_hidden() {
                write(&plain(&lines.lines().map(|line| format!("[{label}] {line}\n")).collect::<String>()));
            } else if let Some(last) = lines.rsplit(['\n', '\r']).find(|line| !line.trim().is_empty()) {
                attempt.line.set_message(headline(last, MAX_LIVE_CHARS));
            }
        };
        if let Event::Output { text, .. } = &event {
            attempt.unfinished += text;
            let is_whole = attempt.unfinished.len() > MAX_LINE_BYTES || !self.board.is_hidden();
            let end = if is_whole {
                attempt.unfinished.len()
            } else {
                attempt.unfinished.rfind('\n').map_or(0, |at| at + 1)
            };
            return print(attempt.unfinished.drain(..end).as_str());
        }
        print(&std::mem::take(&mut attempt.unfinished));
        match event {
            Event::Waiting(what) => attempt.line.set_message(what.unwrap_or("running".into())),
            Event::Info(message) => print(&message),
            Event::Notice { message, hint } => {
                self.board.suspend(|| notice(&format!("[{label}] {message}"), hint.as_deref()))
            }
            Event::Settled(how) => {
                print(&how);
                attempt.line.set_style(
                    ProgressStyle::with_template("  {prefix:.bold}     {wide_msg}")
                        .expect("the template is valid"),
                );
            }
            Event::Output { .. } => unreachable!("it was shown above"),
        }
    }
}
