//! A command's output on its way to the log and the user. An agent's JSON becomes short lines.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use yolo_protocol::layout::WORKSPACE;

use crate::agent::{Reader, Step};
use crate::error::Problem;
use crate::event::Reporter;
use crate::text::{Filter, headline};
use crate::vm::Sink;

const MAX_LOG_BYTES: usize = 256 << 20;
/// A longer line of an agent's JSON, which can only be a tool's bulky output, is skipped.
const MAX_LINE_BYTES: usize = 8 << 20;
/// More than a finished command can have left in pipes and on the link.
const FINAL_BACKLOG_BYTES: usize = 64 << 20;
const LINE_WIDTH: usize = 160;

/// How an agent says that its work ended.
#[derive(Default)]
pub struct Conclusion {
    /// Its last words, which have not been shown.
    pub said: Option<String>,

    pub finished: bool,
    pub failure: Option<String>,
}

pub struct Transcript<'a> {
    reader: Option<Reader>,
    reporter: &'a Reporter,
    state: RefCell<State>,
}

struct State {
    log: File,
    logged: usize,
    stdout: Filter,
    stderr: Filter,
    line: Vec<u8>,
    conclusion: Conclusion,
}

impl<'a> Transcript<'a> {
    /// A retry adds to the attempt's log.
    pub fn open(log: &Path, reader: Option<Reader>, reporter: &'a Reporter) -> Result<Self> {
        let opened = File::options().create(true).append(true).open(log);
        let log = opened.with_context(|| format!("cannot create {}", log.display()))?;
        let (stdout, stderr, line, conclusion) = Default::default();
        Ok(Self {
            reader,
            reporter,
            state: RefCell::new(State { log, logged: 0, stdout, stderr, line, conclusion }),
        })
    }

    /// An error once the guest has written too much.
    pub fn check(&self) -> Result<(), Problem> {
        let message = format!("the output went over the log's limit of {} MiB", MAX_LOG_BYTES >> 20);
        let is_within = self.state.borrow().logged < MAX_LOG_BYTES;
        is_within
            .then_some(())
            .ok_or(Problem::failure(message, "have the command write its output to a file"))
    }

    pub fn conclude(self) -> Conclusion {
        let mut state = self.state.into_inner();
        if let Some(said) = &state.conclusion.said {
            let _ = writeln!(state.log, "{}", crate::text::plain(said));
        }
        state.conclusion
    }

    async fn show(&self, text: String) {
        if !text.is_empty() && self.state.borrow().logged < MAX_LOG_BYTES {
            self.state.borrow_mut().log(&text);
            self.reporter.output(text).await;
        }
    }
}

impl Sink for Transcript<'_> {
    async fn stdout(&self, bytes: &[u8]) {
        let text = match self.reader {
            Some(read) => self.state.borrow_mut().read_agent(read, bytes),
            None => self.state.borrow_mut().stdout.push(bytes),
        };
        self.show(text).await;
    }

    async fn stderr(&self, bytes: &[u8]) {
        let text = self.state.borrow_mut().stderr.push(bytes);
        self.show(text).await;
    }

    fn hurry(&self) {
        self.reporter.widen_backlog(FINAL_BACKLOG_BYTES);
    }
}

impl State {
    /// A log that cannot be written is no reason to end the work.
    fn log(&mut self, text: &str) {
        if self.logged < MAX_LOG_BYTES {
            self.logged += text.len();
            let _ = self.log.write_all(text.as_bytes());
        }
    }

    fn read_agent(&mut self, read: Reader, bytes: &[u8]) -> String {
        let mut shown = String::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.line.len() <= MAX_LINE_BYTES {
                self.line.extend(piece);
            }
            if piece.ends_with(b"\n") {
                let steps = serde_json::from_slice(&self.line).map(|line| read(&line)).unwrap_or_default();
                shown.extend(steps.into_iter().flat_map(|step| self.conclusion.follow(step)));
                self.line.clear();
            }
        }
        shown
    }
}

impl Conclusion {
    /// Returns the lines to show. Words wait for the next step, because the last are the answer.
    fn follow(&mut self, step: Step) -> Vec<String> {
        let lines = match step {
            Step::Said(words) => vec![self.said.replace(words)],
            Step::Did(verb, object) => {
                let object = object.strip_prefix(&format!("{WORKSPACE}/")).unwrap_or(&object);
                vec![self.said.take(), Some(format!("{verb} {object}"))]
            }
            Step::Stumbled(why) => vec![Some(format!("! {why}"))],
            Step::SaidMore(words) => {
                let said = self.said.get_or_insert_default();
                if said.len() < MAX_LINE_BYTES {
                    *said += &words;
                }
                vec![]
            }
            Step::Failed(why) => {
                self.said.take_if(|said| *said == why);
                self.failure = Some(headline(&why, 500));
                vec![]
            }
            Step::Finished => {
                self.finished = true;
                vec![]
            }
        };
        lines.into_iter().flatten().map(|line| format!("  {}\n", headline(&line, LINE_WIDTH))).collect()
    }
}
