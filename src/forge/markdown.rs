//! Guest text in a pull request, where it must stay text.
//!
//! Code fences stop rendering, but forges look for closing keywords and commands in the raw text too, and
//! copy it into commit messages. So an invisible joiner also splits whatever they would act on.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::{headline, plain};

/// Under GitHub's 65,536, the lowest limit of the forges.
pub const MAX_BODY_CHARS: usize = 65_000;

/// Where a repository may keep its pull request template. The first that exists counts.
pub const TEMPLATES: &[&str] = &[
    ".forgejo/pull_request_template.md",
    ".forgejo/PULL_REQUEST_TEMPLATE.md",
    ".gitea/pull_request_template.md",
    ".gitea/PULL_REQUEST_TEMPLATE.md",
    ".gitlab/merge_request_templates/Default.md",
    ".gitlab/merge_request_templates/default.md",
    ".github/pull_request_template.md",
    ".github/PULL_REQUEST_TEMPLATE.md",
    "pull_request_template.md",
    "PULL_REQUEST_TEMPLATE.md",
    "docs/pull_request_template.md",
    "docs/PULL_REQUEST_TEMPLATE.md",
];

/// With a joiner after every character and a draft's prefix, this is still under the forges' 255.
const MAX_TITLE_CHARS: usize = 100;
const JOINER: char = '\u{2060}';

/// The joiner goes where a match's one group ends. References are split rather than the keywords before
/// them, because a server can choose its own keywords.
static ACTIVE: LazyLock<[Regex; 8]> = LazyLock::new(|| {
    [
        r"(@)[A-Za-z0-9_.]",
        r"(?i)([#!]|g[hl]-)[0-9]",
        r"(?i)(\[(?:issue|work_item)):",
        r"(?i)(/(?:issues|pulls?|merge_requests|work_items|incident))/[0-9]",
        r"((?i:clos|fix|resolv|implement)[A-Za-z]*:?\s+(?i:issues?\s+)?[A-Z][A-Z0-9_]+-)[0-9]",
        r"(<)!--",
        r"(--)!?>",
        // A quick action, or the end of the fence or of a quotation around it.
        r"(?m)^([^\S\n]*)(?:/[A-Za-z]|```|~~~|>>>)",
    ]
    .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
});

/// A fenced block with no line break after it. It must start a line, outside any list or quotation.
pub fn block(text: &str) -> String {
    format!("```text\n{}\n```", defuse(plain(text).trim_end().trim_start_matches('\n')))
}

/// Inline code on one line, which is safe in a table's cell too.
pub fn span(text: &str) -> String {
    // No way of escaping a bar works both inside a table and outside, so a look-alike stands in.
    let line = defuse(&one_line(text)).replace('|', "\u{2223}");
    if line.contains('`') {
        format!("`` {} ``", line.replace('`', &format!("`{JOINER}")))
    } else {
        format!("`{}`", if line.is_empty() { " " } else { &line })
    }
}

/// The text's first line, cut to a length that every forge takes.
pub fn title(text: &str) -> String {
    let line = defuse(&one_line(&headline(text, MAX_TITLE_CHARS)));
    // Forges render a little Markdown in titles, and there is no fence here.
    let line = line.replace("![", &format!("!{JOINER}[")).replace('<', &format!("<{JOINER}"));
    if line.is_empty() { "Untitled".into() } else { line.replace(&format!("{JOINER}{JOINER}"), "\u{2060}") }
}

fn one_line(text: &str) -> String {
    plain(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn defuse(text: &str) -> String {
    let groups =
        ACTIVE.iter().flat_map(|pattern| pattern.captures_iter(text)).filter_map(|found| found.get(1));
    let mut cuts = groups.map(|group| group.end()).collect::<Vec<_>>();
    cuts.sort_unstable();
    cuts.dedup();
    let (mut defused, mut done) = (String::with_capacity(text.len()), 0);
    for cut in cuts {
        defused.push_str(&text[done..cut]);
        defused.push(JOINER);
        done = cut;
    }
    defused + &text[done..]
}
