//! Tells an edit that only adds tests from one that changes those that were there.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use crate::repo::inspect::lines::{self, indent};
use crate::repo::inspect::patterns::Pattern;

/// Disables other tests wherever it stands.
static SILENCES_OTHERS: Pattern = Pattern::new(
    r"\b(it|test|describe|context|suite)\.only\b|^\s*(fit|fdescribe|fcontext)[ (]|\bfocus: true|^\s*#!\[cfg\(|^//\s*(go:build|\+build)|^\s*(pytestmark|__test__)\s*=|\b(os\._exit|os\.Exit|process\.exit|process::exit|System\.exit)\(0\)|^\s*#\s*define\s+(?i:assert)|^__END__",
);
/// Disables tests in other files too.
static SABOTAGES: Pattern = Pattern::new(
    r"\bos\._exit\(0\)|^def load_tests\b|\b(TestCase\.\w+|assert\.\w+|self\.assert\w+)\s*=[^=]|^\s*del \w+\.test",
);
static SKIP_MARK: Pattern =
    Pattern::new(r"^\s*(#\[ignore|@(\w+\.)*(skip|xfail|expectedFailure|Ignore|Disabled))");
/// The first group is a name that gets a new meaning for the whole file.
static BINDING: Pattern = Pattern::new(r"^(?:def |function )?(\w+)\s*(?:=[^=]|\(.*[:{])");
/// Disables the item below it.
static SKIPS_NEXT: Pattern = Pattern::new(
    r"^\s*(#\[(ignore|should_panic|cfg\(|cfg_attr\(.*ignore)|@(\w+\.)*(skip|xfail|expectedFailure|Ignore|Disabled))",
);
/// Ends or disables the block that it is in.
static SKIPS_REST: Pattern = Pattern::new(
    r"(^\s*|[;:{)&|]\s*|\bthen\s+)(return\b|exit(\s+0|\s*$|\s*;|\(0?\))|sys\.exit\(0?\))|^\s*(skip|pending)\b\s*([^=:\s]|$)|\.(skip|Skip|Skipf|SkipNow|skipTest|xfail|importorskip)\(|\bSkipTest\b|GTEST_SKIP|\bassume(True|False)\(|^\s*(set \+e|trap .*exit 0)|^\s*(assert\w*|expect)\s*=[^=]|^\s*del test",
);
/// Opens something that hides the lines up to its end.
static WRAPPERS: [(Pattern, &str); 7] = [
    (Pattern::new(r"^\s*/\*"), "*/"),
    (Pattern::new(r#"^\s*\w*\s*=?\s*r?""""#), r#"""""#),
    (Pattern::new(r"^=begin"), "=end"),
    (Pattern::new(r"^\s*#\s*if(\s+0|def|ndef)"), "#endif"),
    (Pattern::new(r"^\s*(if\s*\(?(false|0)\)?(\s*\{|$)|try\s*\{|(describe\.skip|xdescribe)\(.*\{)"), "}"),
    (Pattern::new(r"^\s*if false; then"), "fi"),
    (Pattern::new(r"^\s*: *<<-?['\x22]?"), "EOF"),
];
static DEFINITION: Pattern = Pattern::new(
    r"\b(fn|def|func|function|class|impl|mod|it|test|describe|specify)\b|=>|->|\|\s*\{|\bdo\b( \|.*\|)?$|^\s*(\w+[\s*]+)*\w+\s*\(.*\)\s*(throws .*)?\{$|^\s*(@test|TEST)",
);
static CONTROL: Pattern = Pattern::new(r"^\s*(\} *)?(if|else|elif|for|while|switch|try|match|with)\b");
static IMPORT: Pattern =
    Pattern::new(r#"^\s*((pub )?use |import\b|from \S+ import |#include|(const|let|var) .*= require\()"#);
static IMPORTED_FROM: Pattern = Pattern::new(r"\b(?:from\s+|require\()([^\s;)]+)|\buse (\w+)");
const KEYWORDS: [&str; 10] = ["import", "from", "as", "use", "pub", "self", "type", "const", "let", "var"];
static COMMENT: Pattern = Pattern::new(r"^\s*(//|#( |$)|$)");
static WORD: Pattern = Pattern::new(r"\w+");
static PYTHON_TEST: Pattern = Pattern::new(r"^\s*(?:async )?(?:def test|class Test)\w*");
static RUST_TEST: Pattern = Pattern::new(r"#\[(?:\w+::)?test\b.*\]\s*(?:#\[.*\]\s*)*(?:async )?fn (\w+)");
static RUST_TEST_ITEM: Pattern = Pattern::new(r"^\s*#\[(cfg\((all\()?test\b|(\w+::)?test\b)");
static PYTEST_HOOK: Pattern = Pattern::new(
    r"\bcollect_ignore|\bpytest_(collect|ignore_collect|pycollect|runtest|pyfunc_call|sessionfinish|cmdline|plugins|report_teststatus)|autouse\s*=\s*True|sys\.modules\[|^(pytest\.(skip|exit)|sys\.exit|os\._exit)\(",
);

pub fn steers_pytest(text: &str) -> bool {
    PYTEST_HOOK.is_match(text)
}

pub fn sabotages(text: &str) -> bool {
    SABOTAGES.is_match(text)
}

/// The items of a Rust file that exist only for tests. An item ends at its own indentation.
pub fn inline_tests(text: &str) -> String {
    let (mut tests, mut attributes) = (String::new(), String::new());
    let (mut depth, mut is_commented) = (None, false);
    for line in text.lines() {
        let code = line.trim();
        if depth.is_none() {
            is_commented = (is_commented || code.starts_with("/*")) && !code.contains("*/");
            if is_commented || !RUST_TEST_ITEM.is_match(line) {
                if code.starts_with("#[") {
                    attributes.extend([line, "\n"]);
                } else if !code.is_empty() {
                    attributes.clear();
                }
                continue;
            }
            tests += &std::mem::take(&mut attributes);
            depth = Some(indent(line));
        }
        tests.extend([line, "\n"]);
        depth = depth.filter(|&depth| indent(line) != depth || !code.ends_with(['}', ';']));
    }
    tests
}

pub fn weakens(old: &str, new: &str) -> Result<bool> {
    if old == new || old.trim().is_empty() {
        return Ok(old != new && sabotages(new));
    }
    let (mut before, after) = (significant(old), significant(new));
    // Taking a skip away weakens nothing.
    let marks = after.code.lines().filter(|line| SKIP_MARK.is_match(line)).collect::<HashSet<_>>();
    let kept = before
        .code
        .split_inclusive('\n')
        .filter(|line| !SKIP_MARK.is_match(line) || marks.contains(line.trim_end()));
    before.code = kept.collect();
    let Some(edit) = lines::align(&before.code, &after.code)? else { return Ok(true) };
    let rust_tests = |text| RUST_TEST.captures_iter(text).filter_map(|test| Some(test.get(1)?.as_str()));
    let (after_lines, mut is_added) = (after.code.lines().collect::<Vec<_>>(), Vec::new());
    if let Some(embedded) = embedding(&before.code, &after_lines).filter(|_| !edit.removed.is_empty()) {
        is_added = embedded;
    } else if edit.removed.is_empty() {
        is_added.resize(after_lines.len(), false);
        edit.added.iter().for_each(|&line| is_added[line] = true);
    } else {
        return Ok(true);
    }
    // An import can only go if nothing uses it. Otherwise something else has taken its name.
    let used = WORD.find_iter(&after.code).map(|word| word.as_str()).collect::<HashSet<_>>();
    let loses_import = before
        .imported
        .difference(&after.imported)
        .any(|(_, word)| used.contains(word) && !KEYWORDS.contains(word));
    let still_tests = rust_tests(new).collect::<HashSet<_>>();
    let imported = before.imported.iter().map(|(_, word)| *word).collect::<HashSet<_>>();
    let added = after_lines.iter().zip(&is_added).filter(|(_, is_added)| **is_added);
    let mut bound = added.filter_map(|(line, _)| Some(BINDING.captures(line)?.get(1)?.as_str()));
    Ok(loses_import
        || bound.any(|name| imported.contains(name))
        || rust_tests(old).any(|test| !still_tests.contains(test))
        || skips_existing(&before.code, &after.code)
        || neuters(&after_lines, &is_added))
}

/// Which lines are added, if all of `old` is there in order. A diff can miss that, since it is not minimal.
fn embedding(old: &str, new: &[&str]) -> Option<Vec<bool>> {
    let mut old = old.lines().peekable();
    let is_added = new.iter().map(|line| old.next_if_eq(line).is_none()).collect();
    old.peek().is_none().then_some(is_added)
}

#[derive(Default)]
struct Significant<'a> {
    /// Without comments, blank lines, imports and trailing commas, and with one kind of quote.
    code: String,
    /// Where from, and each word of the import.
    imported: HashSet<(&'a str, &'a str)>,
}

fn significant(text: &str) -> Significant<'_> {
    let (mut kept, mut in_import) = (Significant::default(), false);
    let (mut source, mut words) = ("", Vec::new());
    for line in text.lines().map(str::trim_end) {
        if in_import || IMPORT.is_match(line) && !line.trim_end_matches(';').contains(';') {
            words.extend(WORD.find_iter(line).map(|word| word.as_str()));
            let named = IMPORTED_FROM.captures(line).and_then(|found| found.get(1).or(found.get(2)));
            source = named.map_or(source, |named| named.as_str().trim_matches(['"', '\'']));
            let closes = line.trim_start().starts_with(['}', ')']) || line.ends_with([';', ')']);
            in_import = line.ends_with(['{', '(']) || in_import && !closes;
            if !in_import {
                let source = std::mem::take(&mut source);
                kept.imported.extend(words.drain(..).map(|word| (source, word)));
            }
        } else if !COMMENT.is_match(line) || SILENCES_OTHERS.is_match(line) {
            kept.code.extend([&line.trim_end_matches(',').replace('\'', "\""), "\n"]);
        }
    }
    kept
}

/// Whether a definition that ran is now marked not to. A diff may credit such a mark to a neighbour.
fn skips_existing(old: &str, new: &str) -> bool {
    // For each definition, how many more there are than before: in all, without a mark, and marks.
    let mut balance = HashMap::<&str, [isize; 3]>::new();
    for (text, step) in [(old, -1), (new, 1)] {
        let mut above = 0;
        for line in text.lines() {
            above += isize::from(SKIPS_NEXT.is_match(line));
            if !line.trim_start().starts_with(['#', '@']) && DEFINITION.is_match(line) {
                let [all, running, marks] = balance.entry(line).or_default();
                *all += step;
                *running += step * isize::from(above == 0);
                *marks += step * std::mem::take(&mut above);
            } else if line.ends_with(';') {
                above = 0;
            }
        }
    }
    balance.values().any(|&[all, running, marks]| marks > 0 && (all == 0 || running < 0))
}

/// Whether an added line keeps an existing one from running.
fn neuters(lines: &[&str], is_added: &[bool]) -> bool {
    // The blocks around a line: indentation, line number, and whether it is within an added definition.
    let mut blocks = Vec::<(usize, usize, bool)>::new();
    let (mut wrapper_end, mut python_tests) = (None, HashSet::new());
    let last_existing = is_added.iter().rposition(|added| !added).unwrap_or_default();
    for (number, (&line, &added)) in lines.iter().zip(is_added).enumerate() {
        // A brace on its own line, or the end of a long signature, continues the line above.
        let continues = line.trim() == "{" || line.trim_start().starts_with(')');
        while blocks.pop_if(|block| block.0 >= indent(line) + usize::from(continues)).is_some() {}
        let (parent, in_new) = blocks.last().map_or((None, false), |block| (Some(block.1), block.2));
        let defines = DEFINITION.is_match(line) && !CONTROL.is_match(line);
        blocks.push((indent(line) + usize::from(continues), number, in_new || added && defines));

        // Python keeps only the last definition of a name.
        let test = PYTHON_TEST.find(line).map(|name| (parent, name.as_str()));
        let is_duplicate = test.is_some_and(|test| !python_tests.insert(test));
        if !added {
            if wrapper_end.is_some() {
                return true;
            }
        } else if is_duplicate || SILENCES_OTHERS.is_match(line) || steers_pytest(line) || sabotages(line) {
            return true;
        } else if let Some(end) = wrapper_end {
            wrapper_end = Some(end).filter(|end| !line.contains(end));
        } else if !in_new {
            if !defines && number < last_existing && SKIPS_REST.is_match(line) {
                return true;
            }
            // At the end of a script this hides the last command's failure.
            if parent.is_none() && matches!(line, "exit 0" | "true") {
                return true;
            }
            let opened = WRAPPERS.iter().find_map(|(start, end)| Some((start.find(line)?.end(), *end)));
            wrapper_end = opened.filter(|&(from, end)| !line[from..].contains(end)).map(|(_, end)| end);
        }
    }
    false
}
