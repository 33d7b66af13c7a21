//! What yolo says to an agent, besides the user's own words.

use super::record::{Attempt, Record, Request, Verdict};
use super::wording::MESSAGE_TAGS;
use crate::config::Settings;
use crate::forge::{Comment, Issue};
use crate::text::{headline, name};

const MAX_CONFLICTS_NAMED: usize = 100;

/// Asking for the commit message here costs no further turn.
pub fn instructions(subjects: &[String], settings: &Settings, is_set_up: bool) -> String {
    let setup =
        if is_set_up { "The project's setup has run, so its dependencies are installed. " } else { "" };
    let (open, close) = MESSAGE_TAGS;
    let examples = subjects.iter().map(|subject| format!("\n{}", headline(subject, 100))).collect::<String>();
    let network = settings.access.describe(settings.net);
    let check = settings
        .check
        .as_ref()
        .map(|command| format!("Your work will be checked in a fresh VM with: {command}\n"));
    format!(
        "{}You are working alone in a throwaway VM, with passwordless sudo. {setup}The VM can {network}. All else on the \
         network is refused; if you need more, say so in your answer. Nobody can answer questions. \
         Whatever you leave in the working tree, less ignored files, is committed for you, so \
         remove any scratch files. If you changed anything, end your final answer with a commit message that \
         describes the change, between {open} and {close}. Write it in the style of this repository's recent \
         subjects:{examples}",
        check.unwrap_or_default()
    )
}

/// The story so far, for an agent that has no conversation to resume.
pub fn briefing(record: &Record, attempt: &Attempt) -> String {
    let requests = record.lineage.requests.iter().chain([&record.request]).map(|request| match request {
        Request::Task(prompt) => format!("An agent was asked:\n{prompt}\n\n"),
        Request::Command(command) => format!("This command was run: {command}\n\n"),
    });
    let answer = attempt.answer.iter().map(|answer| format!("The last answer was:\n{answer}\n\n"));
    let story = requests.chain(answer).collect::<String>();
    format!("The working tree holds earlier work. {story}Now:\n")
}

pub fn feedback(command: &str, verdict: &Verdict) -> String {
    format!(
        "The check `{command}` failed in a fresh VM, which had your changes but no ignored file and nothing \
         that you installed ({}). Fix the cause, and do not weaken the tests. The end of its output:\n\n{}",
        verdict.error.as_deref().unwrap_or_default(),
        verdict.output
    )
}

/// With conflicts, all of the work becomes one commit, which `task` describes best.
pub fn moved(task: &str, conflicts: &[Vec<u8>]) -> String {
    if conflicts.is_empty() {
        return "Adapt the work to a newer base\n\nIt has been carried there. See that it still does what was asked."
            .into();
    }
    let files = conflicts.iter().take(MAX_CONFLICTS_NAMED).map(|path| format!("\n{}", name(path)));
    format!(
        "{}\n\nThe work on this has been carried onto a newer base, as uncommitted changes. Resolve the conflicts \
         that this caused, and leave no conflict marker. In each, the new base comes first and the work so far \
         second. They are in:{}",
        task.lines().next().unwrap_or_default(),
        files.collect::<String>()
    )
}

pub fn review(comments: &[Comment]) -> String {
    format!("Address the review comments{}", discussion(comments))
}

pub fn issue(issue: &Issue) -> String {
    let trusted = issue.comments.iter().filter(|comment| comment.trusted);
    format!("{}\n\n{}{}", issue.title, issue.body.trim(), discussion(trusted)).trim().into()
}

fn discussion<'a>(comments: impl IntoIterator<Item = &'a Comment>) -> String {
    let quote = |Comment { author, path, line, body, .. }: &Comment| {
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        let place = path.as_ref().map(|path| format!(" on {path}{line}")).unwrap_or_default();
        format!("\n\n{author} wrote{place}:\n{}", body.trim())
    };
    comments.into_iter().map(quote).collect()
}
