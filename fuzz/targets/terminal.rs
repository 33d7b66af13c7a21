//! Of all terminal sequences only colour gets through, wherever the text is split.
#![no_main]

use yolo_fuzz::text::{Filter, headline, name, plain};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&size, bytes)) = bytes.split_first() else { return };
    let mut filter = Filter::default();
    let shown = bytes.chunks(usize::from(size) + 1).map(|chunk| filter.push(chunk)).collect::<String>();
    for sequence in shown.split('\x1b').skip(1) {
        let rest =
            sequence.strip_prefix('[').unwrap().trim_start_matches(|next| "0123456789;:".contains(next));
        assert!(rest.starts_with('m'));
    }
    let text = String::from_utf8_lossy(bytes);
    for (text, allowed) in
        [(shown, "\x1b\n\r\t"), (plain(&text), "\n\t"), (headline(&text, 20), ""), (name(bytes), "")]
    {
        assert!(text.chars().all(|character| !character.is_control() || allowed.contains(character)));
    }
});
