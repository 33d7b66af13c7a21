//! The words that name a result: its branch, and its commit message in the style of the repository's log.

use super::record::{Request, Status};
use crate::repo::FileChange;
use crate::text::{headline, plain};

/// How many subjects of the log set the style.
pub const STYLE_SAMPLE: usize = 15;
const MAX_SLUG_CHARS: usize = 32;
const MAX_SUBJECT_CHARS: usize = 72;
const MAX_BODY_CHARS: usize = 8000;
const CONVENTIONAL_TYPES: [&str; 11] =
    ["feat", "fix", "docs", "test", "refactor", "perf", "chore", "build", "ci", "style", "revert"];
pub(super) const MESSAGE_TAGS: (&str, &str) = ("<commit-message>", "</commit-message>");

pub fn branch_name(request: &Request, id: &str) -> String {
    let text = match request {
        Request::Command(command) => {
            ["sh -c ", "bash -c "].iter().find_map(|shell| command.strip_prefix(shell)).unwrap_or(command)
        }
        Request::Task(prompt) => prompt.lines().next().unwrap_or_default(),
    };
    let mut slug = String::new();
    for word in text.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()) {
        if !slug.is_empty() && slug.chars().count() + word.chars().count() > MAX_SLUG_CHARS {
            break;
        }
        slug.extend(word.to_lowercase().chars().take(MAX_SLUG_CHARS).chain(['-']));
    }
    format!("yolo/{}{id}", if slug.is_empty() { "run-" } else { &slug })
}

/// Splits an agent's last words into its answer and the commit message that it proposed.
pub fn split_answer(said: &str) -> (String, Option<String>) {
    let (open, close) = MESSAGE_TAGS;
    let said = plain(said);
    match said.rsplit_once(open).and_then(|(before, rest)| Some((before, rest.split_once(close)?))) {
        Some((before, (message, after))) => {
            let message = message.trim().chars().take(MAX_BODY_CHARS).collect::<String>();
            (
                [before.trim(), after.trim()].join("\n").trim().into(),
                Some(message).filter(|message| !message.is_empty()),
            )
        }
        None => (said.trim().into(), None),
    }
}

/// All that a commit message can be made of.
pub struct Story<'a> {
    pub request: &'a Request,
    pub status: Status,
    pub answer: Option<&'a str>,
    pub proposed_message: Option<&'a str>,
    pub subjects: &'a [String],
}

pub fn commit_message(story: &Story, changes: &[FileChange]) -> String {
    let mut paragraphs = match (story.proposed_message, story.request) {
        (Some(message), _) => vec![message.to_owned()],
        (None, request) => {
            let (title, whole) = match request {
                Request::Task(prompt) => {
                    (prompt.lines().next().unwrap_or_default().into(), format!("Task: {prompt}"))
                }
                Request::Command(command) => (format!("run `{command}`"), format!("Command: {command}")),
            };
            let subject = styled(&title, story.subjects, changes);
            let was_cut = (subject.contains('…') || whole.contains('\n')).then_some(whole);
            [Some(subject), story.answer.map(String::from), was_cut].into_iter().flatten().collect()
        }
    };
    paragraphs.extend(unfinished(story.status).map(|why| format!("Unfinished: {why}.")));
    let paragraphs =
        paragraphs.iter().map(|text| plain(text).trim().chars().take(MAX_BODY_CHARS).collect::<String>());
    paragraphs.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
}

fn unfinished(status: Status) -> Option<&'static str> {
    Some(match status {
        Status::Done => return None,
        Status::Failed => "the run failed",
        Status::TimedOut => "the run timed out",
        Status::Interrupted => "the run was interrupted",
        Status::OutOfMemory => "the VM ran out of memory",
        Status::OutOfDisk => "the VM ran out of disk",
        Status::OverBudget => "the budget was used up",
        Status::Stopped => "another attempt passed first",
        Status::Queued | Status::Running | Status::Error | Status::Recovered => "the run was cut short",
    })
}

/// Follows what most of the log does: a type or an area in front, a capital, a full stop.
fn styled(title: &str, subjects: &[String], changes: &[FileChange]) -> String {
    let most = |habit: &dyn Fn(&str) -> bool| {
        subjects.iter().filter(|subject| habit(subject)).count() * 2 > subjects.len()
    };
    let (own_prefix, title) = split_prefix(title.trim());
    let prefix = if own_prefix.is_some() {
        own_prefix.map(String::from)
    } else if most(&|subject| split_prefix(subject).0.is_some_and(is_conventional)) {
        Some(conventional_type(title).into())
    } else if most(&|subject| split_prefix(subject).0.is_some()) {
        changes.first().map(|change| area(&change.path))
    } else {
        None
    };
    let prefix = prefix.map(|prefix| format!("{prefix}: ")).unwrap_or_default();

    let title = headline(title, MAX_SUBJECT_CHARS.saturating_sub(prefix.chars().count()).max(20));
    let first_word = title.split(' ').next().unwrap_or_default();
    let mut letters = title.trim_end_matches('.').chars();
    let first = match letters.next() {
        // The case of a name such as README or parse_args is not a matter of style.
        Some(first) if !first_word.chars().skip(1).all(char::is_lowercase) => first.to_string(),
        Some(first) if most(&|subject| split_prefix(subject).1.starts_with(char::is_lowercase)) => {
            first.to_lowercase().to_string()
        }
        first => first.into_iter().flat_map(char::to_uppercase).collect(),
    };
    let stop = if most(&|subject| subject.ends_with('.')) && !title.ends_with('…') { "." } else { "" };
    format!("{prefix}{first}{}{stop}", letters.as_str())
}

fn split_prefix(subject: &str) -> (Option<&str>, &str) {
    match subject.split_once(": ") {
        Some((prefix, rest)) if !prefix.contains(char::is_whitespace) && prefix.len() < 40 => {
            (Some(prefix), rest)
        }
        _ => (None, subject),
    }
}

fn is_conventional(prefix: &str) -> bool {
    prefix.split(['(', '!']).next().is_some_and(|kind| CONVENTIONAL_TYPES.contains(&kind))
}

fn conventional_type(title: &str) -> &'static str {
    match title.split(' ').next().unwrap_or_default().to_lowercase().as_str() {
        "fix" | "repair" | "correct" | "handle" => "fix",
        "add" | "implement" | "support" | "create" => "feat",
        "document" => "docs",
        "test" => "test",
        "refactor" | "rename" | "move" | "simplify" => "refactor",
        _ => "chore",
    }
}

fn area(path: &[u8]) -> String {
    let path = crate::text::name(path);
    path.split(['/', '.']).find(|part| !part.is_empty() && *part != "src").unwrap_or("all").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(prompt: &str, log: &[&str]) -> String {
        let changes = [FileChange { path: b"src/net/tcp.c".into(), renamed_from: None, lines: None }];
        styled(prompt, &log.iter().map(|&subject| subject.into()).collect::<Vec<_>>(), &changes)
    }

    #[test]
    fn a_subject_follows_the_log() {
        assert_eq!(subject("fix the leak.", &[]), "Fix the leak");
        assert_eq!(
            subject("Fix the leak", &["feat(ui): add tabs", "docs: reword", "Start"]),
            "fix: fix the leak"
        );
        assert_eq!(subject("fix the leak", &["mm: Drop a lock.", "fs/ext4: Tidy."]), "net: Fix the leak.");
        assert_eq!(subject("README needs a title", &["add tabs"]), "README needs a title");
        assert_eq!(subject("perf: cache it", &["fix: a", "fix: b"]), "perf: cache it");
    }

    #[test]
    fn the_proposed_message_is_taken_out_of_the_answer() {
        let said =
            "Fixed it.\n\n<commit-message>\nFix the sum\x1b]0;x\x07\n\nIt subtracted.\n</commit-message>";
        assert_eq!(split_answer(said), ("Fixed it.".into(), Some("Fix the sum\n\nIt subtracted.".into())));
        assert_eq!(split_answer("Use <commit-message> tags."), ("Use <commit-message> tags.".into(), None));
    }

    #[test]
    fn any_prompt_gives_a_valid_branch_and_message() {
        assert_eq!(branch_name(&Request::Task("Fix bug #12!".into()), "k3f9"), "yolo/fix-bug-12-k3f9");
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..2000 {
            let mut character = || if rng.bool() { rng.char('\0'..'\u{180}') } else { rng.char(..) };
            let request = Request::Task((0..100).map(|_| character()).collect());
            let name = branch_name(&request, "k3f9");
            assert!(git2::Branch::name_is_valid(&name).unwrap() && name.len() < 200, "{name}");
            let story = Story {
                request: &request,
                status: Status::Done,
                answer: None,
                proposed_message: None,
                subjects: &[],
            };
            let message = commit_message(&story, &[]);
            assert!(
                !message.contains(['\0', '\x1b', '\r'])
                    && message.lines().next().unwrap().chars().count() < 80
            );
        }
    }
}
