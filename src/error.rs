//! An error for the user: what is wrong, and what to do next.

use std::fmt::Display;
use std::io;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The command line, a setting or the repository is wrong.
    Usage,
    /// What was asked for is sound, but doing it would lose or publish something.
    Refusal,
    /// The machine lacks something, or yolo failed.
    Failure,
    Interrupted,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub kind: Kind,
    pub message: String,
    pub hint: Option<String>,
}

impl Problem {
    pub fn usage(message: impl Display, hint: impl Display) -> Self {
        Self { kind: Kind::Usage, message: message.to_string(), hint: Some(hint.to_string()) }
    }

    pub fn failure(message: impl Display, hint: impl Display) -> Self {
        Self { kind: Kind::Failure, ..Self::usage(message, hint) }
    }

    pub fn refusal(message: impl Display, hint: impl Display) -> Self {
        Self { kind: Kind::Refusal, ..Self::usage(message, hint) }
    }

    /// For what is so, and has no next step.
    pub fn bare(message: impl Display) -> Self {
        Self { kind: Kind::Failure, message: message.to_string(), hint: None }
    }

    pub fn interrupted() -> Self {
        Self { kind: Kind::Interrupted, ..Self::bare("interrupted") }
    }

    /// Flattens any error, keeping the kind and hint of a `Problem` among its causes.
    pub fn of(error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        if let Some(problem) = error.downcast_ref::<Self>() {
            return Self { message, ..problem.clone() };
        }
        let disk_is_full = message.contains("No space left on device")
            || error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::QuotaExceeded);
        Self::failure(
            message,
            if disk_is_full { "free some disk space, then try again" } else { "yolo doctor" },
        )
    }
}

/// The known word that `word` is probably a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.into_iter().map(|candidate| (strsim::jaro(word, candidate), candidate));
    scored
        .filter(|(score, _)| *score > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
