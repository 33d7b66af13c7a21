//! Text from users and guests, made safe to show. Colour passes; every other terminal sequence is dropped.

use std::fmt::Write;

use vte::{Params, Parser, Perform};

/// Filters a stream, whose sequences and characters may be split anywhere.
pub struct Filter {
    parser: Parser,
}

impl Default for Filter {
    fn default() -> Self {
        // This constructor exists only without vte's `std` feature, with which an endless sequence would
        // take endless memory.
        Self { parser: Parser::new_with_size() }
    }
}

impl Filter {
    pub fn push(&mut self, bytes: &[u8]) -> String {
        let mut kept = Kept { text: String::with_capacity(bytes.len()), colour: true };
        self.parser.advance(&mut kept, bytes);
        kept.text
    }
}

/// Finds, in a stream that may be split anywhere, any sequence that is not colour.
#[derive(Default)]
pub struct Detector {
    filter: Filter,
    /// Escape characters that the filter has not given back, as it does those of colour.
    escapes: usize,
    has_c1: bool,
    previous: u8,
}

impl Detector {
    pub fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.escapes += usize::from(byte == 0x1b);
            self.has_c1 |= self.previous == 0xc2 && (0x80..0xa0).contains(&byte);
            self.previous = byte;
        }
        self.escapes -= self.filter.push(bytes).matches('\x1b').count();
    }

    pub fn has_found(&self) -> bool {
        self.escapes > 0 || self.has_c1
    }
}

/// A text file as people save it: with or without a byte order mark, and with either line ending.
pub fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.replace("\r\n", "\n")),
        _ => Err("it is not UTF-8 text"),
    }
}

/// The text without any sequence or carriage return.
pub fn plain(text: &str) -> String {
    let mut kept = Kept { text: String::with_capacity(text.len()), colour: false };
    <Parser>::default().advance(&mut kept, text.as_bytes());
    kept.text.replace('\r', "")
}

/// The first line of the text, cut to `width` characters.
pub fn headline(text: &str, width: usize) -> String {
    let text = plain(text);
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let first = lines.next().unwrap_or_default().replace('\t', " ");
    if first.chars().count() <= width && lines.next().is_none() {
        return first;
    }
    first.chars().take(width - 1).chain(['…']).collect()
}

/// A file's name with whatever a terminal would act on spelled out.
pub fn name(bytes: &[u8]) -> String {
    let mut shown = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() || reorders(character) {
                shown.extend(character.escape_default());
            } else {
                shown.push(character);
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

/// The first few of some names, and how many more there are.
pub fn names(all: &[impl AsRef<[u8]>]) -> String {
    const SHOWN: usize = 3;
    let first =
        all.iter().take(SHOWN).map(|each| headline(&name(each.as_ref()), 80)).collect::<Vec<_>>().join(", ");
    if all.len() > SHOWN { format!("{first} and {} more", all.len() - SHOWN) } else { first }
}

/// The text as one word of a command to paste.
pub fn shell_word(text: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "/._-:=@+,".contains(character);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether `word` is one of `words`, which have spaces between them.
pub fn is_among(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

/// `1 file`, `2 files`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Whether the character changes the direction in which those after it are shown.
fn reorders(character: char) -> bool {
    matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

struct Kept {
    text: String,
    colour: bool,
}

impl Perform for Kept {
    fn print(&mut self, character: char) {
        if !character.is_control() && !reorders(character) {
            self.text.push(character);
        }
    }

    fn execute(&mut self, byte: u8) {
        if matches!(byte, b'\n' | b'\r' | b'\t') {
            self.text.push(byte.into());
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], too_long: bool, action: char) {
        if !self.colour || action != 'm' || too_long || !intermediates.is_empty() {
            return;
        }
        let mut lead = "\x1b[";
        for param in params {
            for part in param {
                let _ = write!(self.text, "{lead}{part}");
                lead = ":";
            }
            lead = ";";
        }
        self.text.push('m');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_passes_and_other_sequences_do_not() {
        let text = "\x1b[1;38:5:9mred\x1b[m \x1b]52;c;ZXZpbA==\x07\x1b]0;title\x1b\\\x1b[6n\x1b[2J\x1b[>4;2mé\u{9b}\n";
        assert_eq!(Filter::default().push(text.as_bytes()), "\x1b[1;38:5:9mred\x1b[0m é\n");
        assert_eq!(plain(text), "red é\n");
    }

    #[test]
    fn noise_split_anywhere_leaves_only_colour() {
        let pieces: [&[u8]; 14] = [
            b"\x1b",
            b"[",
            b"]",
            b"P",
            b"m",
            b"31",
            b";",
            b"?",
            b"\x07",
            b"\\",
            b"\xc2",
            b"\x9b",
            b"n\n",
            "é".as_bytes(),
        ];
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let noise = (0..rng.usize(..30)).flat_map(|_| pieces[rng.usize(..pieces.len())]).copied();
            let noise = noise.collect::<Vec<_>>();
            let mut filter = Filter::default();
            let shown = noise.chunks(rng.usize(1..6)).map(|chunk| filter.push(chunk)).collect::<String>();
            for sequence in shown.split('\x1b').skip(1) {
                let after =
                    sequence.strip_prefix('[').unwrap().trim_start_matches(|c| "0123456789;:".contains(c));
                assert!(after.starts_with('m'), "{noise:?} gave {shown:?}");
            }
            assert!(
                shown.chars().all(|c| !c.is_control() || "\x1b\n".contains(c)),
                "{noise:?} gave {shown:?}"
            );
        }
    }

    #[test]
    fn an_endless_sequence_is_dropped_as_it_comes() {
        for start in ["\x1b]52;c;", "\x1bP$q", "\x1b_", "\x1b^", "\x1bX", "\x1b["] {
            let mut filter = Filter::default();
            assert_eq!(filter.push(start.as_bytes()), "");
            assert!((0..64).all(|_| filter.push(&[b'1'; 64 << 10]).is_empty()), "{start:?}");
            assert_eq!(filter.push(b"\x1b\\after"), "after");
        }
    }

    #[test]
    fn only_sequences_other_than_colour_are_detected() {
        let holds = |text: &str| {
            let mut detector = Detector::default();
            text.bytes().for_each(|byte| detector.push(&[byte]));
            detector.has_found()
        };
        assert!(!holds("\x1b[1;31mred\x1b[m Û\r\n\x0c"));
        for text in ["\x1b]0;title\x07", "\x1b]52;unended", "\x1b[6n", "\x1b_x\x1b[m", "\u{9b}6n", "\x1bZ"] {
            assert!(holds(text), "{text:?}");
        }
    }

    #[test]
    fn names_stay_on_one_line() {
        assert_eq!(name(b"a\nb\x1b[2J\xff \xc3\xa9\xe2\x80\xae"), r"a\nb\u{1b}[2J\xff é\u{202e}");
    }

    #[test]
    fn headlines_show_that_they_were_cut() {
        assert_eq!(headline("\n one\ntwo", 10), "one…");
        assert_eq!(headline("éééééé", 4), "ééé…");
        assert_eq!(headline("four", 4), "four");
    }

    #[test]
    fn shell_words_are_quoted_only_when_needed() {
        assert_eq!(shell_word("yolo/fix-1"), "yolo/fix-1");
        assert_eq!(shell_word("it's $HOME"), r"'it'\''s $HOME'");
    }
}
