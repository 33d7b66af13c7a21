//! A configuration file as a list of settings that each carry their context, so that one regular
//! expression can pick out a part of any format.

use serde_json::Value;

use super::lines::indent;
use super::patterns::{Paths, Pattern};

/// Every setting repeats its context, which must not multiply the file's size.
const MAX_CONTEXT: usize = 200;
const MAX_SETTINGS: usize = 500_000;
const MAX_PARSED_BYTES: usize = 2 << 20;

static JSON: Paths = Paths::new("package.json composer.json");
static TOML: Paths = Paths::new("*.toml pipfile");
static SECTION: Pattern = Pattern::new(r"^\[.*\]\s*$");

/// `key.key = value` for manifests in JSON and TOML, whose layout means nothing. Otherwise each line after
/// its `[section]` and the lines that it is indented under, joined by ` > `. None if it cannot be read.
pub fn read(path: &[u8], text: &str) -> Option<Vec<String>> {
    let mut settings = Vec::new();
    let is_json = JSON.has(path);
    if text.trim().is_empty() || !(is_json || TOML.has(path)) {
        outline(text, &mut settings);
    } else if text.len() > MAX_PARSED_BYTES {
        return None;
    } else {
        let value = if is_json { serde_json::from_str(text).ok()? } else { toml::from_str(text).ok()? };
        flatten("", &value, &mut settings);
    }
    (settings.len() < MAX_SETTINGS).then_some(settings)
}

fn flatten(key: &str, value: &Value, settings: &mut Vec<String>) {
    match value {
        _ if settings.len() >= MAX_SETTINGS => {}
        Value::Object(table) => {
            for (name, value) in table {
                let dot = if key.is_empty() { "" } else { "." };
                flatten(
                    &format!("{}{dot}{}", cut(key, MAX_CONTEXT), cut(name, MAX_CONTEXT)),
                    value,
                    settings,
                );
            }
        }
        Value::Array(list) => list.iter().for_each(|value| flatten(key, value, settings)),
        Value::String(text) => settings.push(format!("{key} = {}", text.replace(['\n', '\r'], "; "))),
        _ => settings.push(format!("{key} = {value}")),
    }
}

fn outline(text: &str, settings: &mut Vec<String>) {
    // The indentation of each open line, and how long the context was before it.
    let mut open = Vec::<(Option<usize>, usize)>::new();
    let mut context = String::new();
    let lines = text.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with("# "));
    for line in lines.take(MAX_SETTINGS) {
        let depth = (!SECTION.is_match(line)).then(|| indent(line));
        while let Some((_, length)) = open.pop_if(|(other, _)| *other >= depth) {
            context.truncate(length);
        }
        let line = line.trim().trim_end_matches(',');
        settings.push(format!("{context}{line}"));
        open.push((depth, context.len()));
        if context.len() < MAX_CONTEXT {
            context.extend([cut(line, MAX_CONTEXT / 2), " > "]);
        }
    }
}

fn cut(text: &str, length: usize) -> &str {
    text.char_indices().nth(length).map_or(text, |(end, _)| &text[..end])
}
