//! Characters that make text read differently from how it runs.

use std::collections::HashSet;

use crate::repo::inspect::patterns::Pattern;

/// A character is the one that was there before if this many on each side are the same.
const CONTEXT: usize = 4;
const MAX_REMEMBERED: usize = 100_000;

/// The first branch is the flag of a region, such as Scotland's, which is the one honest use of tags.
static CANDIDATE: Pattern = Pattern::new(
    r"\x{1f3f4}[\x{e0061}-\x{e007a}]{4,6}\x{e007f}|[\p{Default_Ignorable_Code_Point}\x{2028}\x{2029}]",
);

/// The first such character that `new` has and `old` does not, and its offset.
pub fn find(old: &str, new: &str) -> Option<(char, usize)> {
    let mut found = suspects(new).peekable();
    found.peek()?;
    let known = suspects(old).take(MAX_REMEMBERED).map(|(_, at)| context(old, at)).collect::<HashSet<_>>();
    found.find(|&(_, at)| !known.contains(context(new, at)))
}

fn suspects(text: &str) -> impl Iterator<Item = (char, usize)> {
    let candidates = (!text.is_ascii()).then(|| CANDIDATE.find_iter(text)).into_iter().flatten();
    candidates.filter_map(|found| {
        let character = found.as_str().chars().next()?;
        let (before, after) = (text[..found.start()].chars().next_back(), text[found.end()..].chars().next());
        (!is_ordinary(before, character, after)).then_some((character, found.start()))
    })
}

/// Scripts and emoji need some of these characters, but never between ASCII ones or in long runs.
fn is_ordinary(before: Option<char>, character: char, after: Option<char>) -> bool {
    let is_script = |side: Option<char>| {
        side.is_some_and(|side| !side.is_ascii() && !CANDIDATE.is_match(side.encode_utf8(&mut [0; 4])))
    };
    match character {
        '\u{1f3f4}' => true,
        // Joiners. In an emoji, one may follow a variation selector.
        '\u{200c}' | '\u{200d}' => is_script(before) || (before == Some('\u{fe0f}') && is_script(after)),
        // Variation selectors. A keycap starts with an ASCII character.
        '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}' | '\u{180b}'..='\u{180f}' => {
            is_script(before) || after == Some('\u{20e3}')
        }
        // Marks of direction, and the word break of Thai and Khmer.
        '\u{200e}' | '\u{200f}' | '\u{61c}' => is_script(before) || is_script(after),
        '\u{200b}' => is_script(before) && is_script(after),
        _ => false,
    }
}

fn context(text: &str, at: usize) -> &str {
    let in_line = |&(_, character): &(usize, char)| !matches!(character, '\n' | '\r');
    let first = text[..at].char_indices().rev().take(CONTEXT).take_while(in_line).last();
    let last = text[at..].char_indices().take(CONTEXT + 1).take_while(in_line).last();
    &text[first.map_or(at, |(start, _)| start)..last.map_or(at, |(end, last)| at + end + last.len_utf8())]
}
