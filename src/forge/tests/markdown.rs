use regex::Regex;

use crate::forge::markdown::{block, span, title};

const PIECES: &[&str] = &[
    "@",
    "user",
    "#",
    "!",
    "12",
    "GH-",
    "gl-",
    "Fixes ",
    "closes: ",
    "PROJ-",
    "o/r",
    "https://a.test/o/r",
    "/issues/",
    "/-/merge_requests/",
    "/",
    "merge",
    "`",
    "```",
    "~~~",
    ">>>",
    "<",
    "<!--",
    "--",
    ">",
    "![a](",
    "<img ",
    "|",
    "\\",
    "\n",
    "\n",
    "\r",
    " ",
    "\t",
    "\u{2028}",
    "\u{202e}",
    "\u{2060}",
    "\x1b[31m",
    "\0",
    "é",
];

#[test]
fn ordinary_text_is_unchanged() {
    let code = "#[test]\nfn a() {\n    // `b` != vec![1] @ 2, in UTF-8\n}";
    assert_eq!(block(code), format!("```text\n{code}\n```"));
    assert_eq!(span("cargo  test\n--all"), "`cargo test --all`");
    assert_eq!(
        [title("\nFix the parser "), title("Fix\nmore"), title(" ")],
        ["Fix the parser", "Fix…", "Untitled"]
    );
}

#[test]
fn random_text_stays_inert() {
    let active = Regex::new(concat!(
        r"(?mi)@[a-z0-9]|[#!][0-9]|g[hl]-[0-9]|/(issues|merge_requests)/[0-9]|(fixes|closes:) +(?-i:PROJ)-[0-9]",
        r"|<!--|-->|^\s*(/[a-z]|~~~|>>>)|[\x00-\x08\x0b-\x1f\u{202e}]",
    ))
    .unwrap();
    let words = |text: &str| text.chars().filter(char::is_ascii_alphanumeric).collect::<String>();
    for seed in 0..5000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let text = (0..random.usize(..80)).map(|_| PIECES[random.usize(..PIECES.len())]).collect::<String>();
        let (block, span, title) = (block(&text), span(&text), title(&text));
        for made in [&block, &span, &title] {
            assert!(!active.is_match(made), "seed {seed}: {made:?}");
        }
        let fences = block.lines().filter(|line| line.trim_start().starts_with("```"));
        assert!(fences.count() == 2 && block.ends_with("\n```"), "seed {seed}: {block:?}");

        let delimiter = if span.starts_with("``") { "``" } else { "`" };
        let inside = span.strip_prefix(delimiter).and_then(|rest| rest.strip_suffix(delimiter)).unwrap();
        assert!(!inside.contains(delimiter) && !inside.contains(['\n', '|']), "seed {seed}: {span:?}");
        assert_eq!(words(inside), words(&text.replace("\x1b[31m", "")), "seed {seed}");

        let renders = ["\n", "![", "<img"].iter().any(|mark| title.contains(mark));
        assert!(!renders && (1..240).contains(&title.chars().count()), "seed {seed}: {title:?}");
    }
}
