//! A pull request's description: the evidence, between two marks in the repository's template.

use std::fmt::Write;

use git2::Oid;

use super::lookup::Found;
use super::record::{Attempt, Report, Request, Status};
use crate::forge::markdown::{MAX_BODY_CHARS, block, span};
use crate::repo::holds_secret;
use crate::text::{count, headline, names};

/// An update replaces only what is between these, so that people's edits around them stay.
const MARKS: (&str, &str) = ("<!-- yolo:start -->", "<!-- yolo:end -->");
const SUMMARY_HEADINGS: [&str; 6] = ["descri", "summary", "what", "change", "overview", "why"];
const MAX_QUOTED_CHARS: usize = 6000;
const MAX_ROWS: usize = 30;

/// `frame` is the template, or the description as it stands. `pushed` may have commits on top of the result.
pub fn body(found: &Found, pushed: Oid, frame: &str) -> String {
    let (before, after) = split(frame);
    // Each step halves what is quoted and listed.
    let mut bodies = (0..8).map(|step| {
        let evidence =
            Evidence { found, pushed, quoted_chars: MAX_QUOTED_CHARS >> step, rows: MAX_ROWS >> step };
        format!("{before}\n\n{}\n{}\n{}\n\n{after}", MARKS.0, evidence.write(), MARKS.1).trim().to_owned()
    });
    let shortest = bodies.clone().next_back();
    bodies.find(|body| body.chars().count() <= MAX_BODY_CHARS).or(shortest).unwrap_or_default()
}

/// Where the evidence goes: in its old place, under the heading that asks for a summary, or on top.
fn split(frame: &str) -> (&str, &str) {
    if let Some((before, rest)) = frame.split_once(MARKS.0)
        && let Some((_, after)) = rest.rsplit_once(MARKS.1)
    {
        return (before.trim_end(), after.trim_start());
    }
    let (mut end, mut is_hidden) = (0, false);
    for line in frame.split_inclusive('\n') {
        end += line.len();
        if !is_hidden
            && line.starts_with('#')
            && SUMMARY_HEADINGS.iter().any(|word| line.to_lowercase().contains(word))
        {
            return (frame[..end].trim_end(), frame[end..].trim_start());
        }
        is_hidden = (is_hidden != line.starts_with("```") || line.contains("<!--")) && !line.contains("-->");
    }
    ("", frame)
}

/// A task or a check's output can hold a secret that no commit does.
fn unless_secret(text: &str, shown: String) -> String {
    if holds_secret(text) { "_(left out, because it holds a likely secret)_".into() } else { shown }
}

struct Evidence<'a> {
    found: &'a Found,
    pushed: Oid,
    quoted_chars: usize,
    rows: usize,
}

impl Evidence<'_> {
    fn write(&self) -> String {
        let (record, attempt) = (&self.found.record, self.found.attempt());
        let mut sections =
            Vec::from_iter(record.lineage.issue.as_ref().map(|issue| format!("Closes {issue}")));
        let requests = record.lineage.requests.iter().chain([&record.request]).collect::<Vec<_>>();
        let latest = requests.len().saturating_sub(self.rows.max(1)).max(1);
        sections.push(self.quote(
            if matches!(requests[0], Request::Task(_)) { "Task" } else { "Command" },
            requests[0].text(),
        ));
        sections.extend(
            record.lineage.first_answer.as_ref().map(|answer| self.quote("The first answer", answer)),
        );
        sections.extend(requests[latest..].iter().map(|request| self.quote("Follow-up", request.text())));
        sections.extend(attempt.answer.as_ref().map(|answer| self.quote("The agent's answer", answer)));
        sections.push(format!("**Check**\n\n{}", self.check(&record.report, attempt)));
        sections.push(format!("**Risk flags**\n\n{}", self.flags(attempt)));
        sections.extend(
            (record.report.attempts.len() > 1)
                .then(|| format!("**Attempts**\n\n{}", self.attempts(&record.report, attempt))),
        );
        let agent = attempt.agent.as_ref().map(|agent| format!(" by {}", span(agent))).unwrap_or_default();
        sections.push(format!(
            "Made{agent} in a throwaway VM, as yolo's {}: {}.",
            span(&attempt.id),
            attempt.status.words()
        ));
        sections.join("\n\n")
    }

    fn quote(&self, heading: &str, text: &str) -> String {
        let cut = text.char_indices().nth(self.quoted_chars).map(|(end, _)| format!("{}…", &text[..end]));
        format!("**{heading}**\n\n{}", unless_secret(text, block(cut.as_deref().unwrap_or(text))))
    }

    fn check(&self, report: &Report, attempt: &Attempt) -> String {
        let Some(check) = &report.check else { return "None was set, so nothing was verified.".into() };
        let command = unless_secret(&check.command, span(&headline(&check.command, 200)));
        let Some(verdict) = &attempt.check else {
            return format!("{command} did not run, so nothing was verified.");
        };
        let mut text = format!("{command}: **{}** in a fresh VM.", verdict.words());
        if let Some(base) = check.base.as_ref().filter(|base| base.status != Status::Error) {
            text += if base.passed { " It already passes on the base." } else { " It fails on the base." };
        }
        if !attempt.inspection.changed_tests.is_empty() {
            let _ = write!(
                text,
                " **Existing tests were changed:** {}.",
                span(&names(&attempt.inspection.changed_tests))
            );
        }
        if !attempt.inspection.restored.is_empty() {
            let _ =
                write!(text, " It saw the base's version of {}.", span(&names(&attempt.inspection.restored)));
        }
        if let Some(checked) = attempt.commit.filter(|commit| commit.0 != self.pushed) {
            let _ = write!(text, " That was at {}; later commits are not checked.", checked.0);
        }
        if !verdict.output.is_empty() {
            let start =
                verdict.output.char_indices().rev().nth(self.quoted_chars / 2).map_or(0, |(start, _)| start);
            let output = unless_secret(&verdict.output, block(&verdict.output[start..]));
            let _ = write!(
                text,
                "\n\n<details><summary>The end of its output</summary>\n\n{}\n\n</details>",
                output.trim_end()
            );
        }
        text
    }

    fn flags(&self, attempt: &Attempt) -> String {
        let flags = &attempt.inspection.flags;
        let listed = flags.iter().take(self.rows);
        let mut lines = listed
            .map(|flag| {
                format!("- {} in {}: {}", flag.kind, span(&headline(&flag.path, 200)), span(&flag.detail))
            })
            .collect::<Vec<_>>();
        lines.extend(
            (flags.len() > self.rows)
                .then(|| format!("- {} not listed", count(flags.len() - self.rows, "flag"))),
        );
        if lines.is_empty() { "None.".into() } else { lines.join("\n") }
    }

    fn attempts(&self, report: &Report, chosen: &Attempt) -> String {
        let rows = report.ranked().into_iter().take(self.rows).map(|(_, attempt)| {
            let cells = [
                span(&attempt.id) + if attempt.id == chosen.id { " (this one)" } else { "" },
                attempt.agent.as_deref().map(span).unwrap_or_default(),
                attempt.standing(),
                format!("+{} -{}", attempt.stat.added, attempt.stat.removed),
                attempt.reason.as_deref().map(span).unwrap_or_default(),
            ];
            format!("\n| {} |", cells.join(" | "))
        });
        format!(
            "| Best first | Agent | Outcome | Lines | Why |\n|---|---|---|---|---|{}",
            rows.collect::<String>()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_evidence_goes_where_the_template_asks_for_a_summary() {
        assert_eq!(
            split("# Thanks\n## Description\n\n- [ ] Tests\n"),
            ("# Thanks\n## Description", "- [ ] Tests\n")
        );
        for unhelpful in ["", "- [ ] Tests", "<!--\n# Summary\n-->\n", "```\n# what to run\n```\n"] {
            assert_eq!(split(unhelpful), ("", unhelpful));
        }
    }

    #[test]
    fn an_update_keeps_what_is_around_the_marks() {
        let edited = format!("Mine\r\n{}\r\n## What\r\n{}\r\n- [x] Tests", MARKS.0, MARKS.1);
        assert_eq!(split(&edited), ("Mine", "- [x] Tests"));
    }
}
