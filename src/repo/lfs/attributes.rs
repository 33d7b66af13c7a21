//! What files of attributes say about filters.

use std::path::Path;

use yolo_protocol::checkout::ignore_rule;

use super::FILTER;
use crate::repo::git::quoted;
use crate::repo::trees::as_path;

fn lines(rules: &[u8]) -> impl Iterator<Item = &[u8]> {
    rules.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.starts_with(b"#"))
}

pub fn filters_named(rules: &[u8]) -> Vec<Vec<u8>> {
    let attributes = lines(rules).flat_map(|line| line.split(u8::is_ascii_whitespace));
    attributes.filter_map(|attribute| attribute.strip_prefix(b"filter=")).map(Vec::from).collect()
}

pub fn names_lfs(rules: &[u8]) -> bool {
    filters_named(rules).iter().any(|filter| filter == FILTER)
}

/// Lines for `info/attributes` that keep git from converting the line ends of the LFS files among the rules of
/// `folder`. With git-lfs it converts only the pointer, but the guest's git sees the content.
pub fn unconverted(folder: &Path, rules: &[u8]) -> Vec<u8> {
    let override_of = |line: &[u8]| {
        let is_quoted = line.starts_with(b"\"");
        let end = match is_quoted {
            true => line.iter().rposition(|&byte| byte == b'"').filter(|&end| end > 0)? + 1,
            false => line.iter().position(u8::is_ascii_whitespace)?,
        };
        let (pattern, attributes) = line.split_at(end);
        let mut words = attributes.split(u8::is_ascii_whitespace);
        let filter =
            words.rfind(|word| matches!(*word, b"-filter" | b"!filter") || word.starts_with(b"filter="))?;
        let pattern = if is_quoted { pattern.into() } else { quoted(as_path(pattern)) };
        let pattern = Some(&pattern[1..]).filter(|pattern| !pattern.starts_with(b"[attr]"))?;
        let mut start = ignore_rule(&folder.join(""));
        start.extend(if pattern.contains(&b'/') { &b""[..] } else { b"**/" });
        let start = quoted(as_path(&start));
        // A rule that takes files out of LFS again has its own say.
        let attributes = if names_lfs(filter) { b" -text".into() } else { [b" !text", attributes].concat() };
        Some(
            [&start[..start.len() - 1], pattern.strip_prefix(b"/").unwrap_or(pattern), &attributes, b"\n"]
                .concat(),
        )
    };
    if names_lfs(rules) { lines(rules).filter_map(override_of).flatten().collect() } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lfs_rules_of_a_folder_are_restated_from_the_top() {
        let rules = b"# *.c filter=lfs\n* text=auto\n*.bin filter=lfs\r\n\"/a b\" filter=lfs\nx/y.bin -filter eol=crlf";
        assert_eq!(
            String::from_utf8(unconverted("d*".as_ref(), rules)).unwrap(),
            "\"/d\\\\*/**/*.bin\" -text\n\"/d\\\\*/a b\" -text\n\"/d\\\\*/x/y.bin\" !text -filter eol=crlf\n"
        );
        assert_eq!(unconverted("".as_ref(), b"*.bin filter=lfs"), b"\"/**/*.bin\" -text\n");
    }
}
