//! Logins in the format of `.netrc`, which apt extends with a scheme, a port and a path.

use secrecy::SecretString;

use super::address::basic;

#[derive(Default)]
pub struct Netrc {
    entries: Vec<Entry>,
}

#[derive(Default)]
struct Entry {
    machine: String,
    login: String,
    password: String,
}

impl Netrc {
    pub fn extend(&mut self, text: &str) {
        let mut in_macro = false;
        let lines = text.lines().map(str::trim).filter(|line| {
            in_macro = line.starts_with("macdef ") || in_macro && !line.is_empty();
            !in_macro && !line.starts_with('#')
        });
        let mut words = lines.flat_map(words);
        while let Some(word) = words.next() {
            let mut value = || words.next().unwrap_or_default().to_owned();
            match (word, self.entries.last_mut()) {
                ("machine", _) => self.entries.push(Entry { machine: value(), ..Entry::default() }),
                // It gets no name and so matches nothing, or its login would go to every registry.
                ("default", _) => self.entries.push(Entry::default()),
                ("login", Some(entry)) => entry.login = value(),
                ("password", Some(entry)) => entry.password = value(),
                _ => {}
            }
        }
    }

    /// The login of the first machine that matches.
    pub fn login(&self, matches: impl Fn(&str) -> bool) -> Option<SecretString> {
        let entry = self.entries.iter().find(|entry| matches(&entry.machine))?;
        Some(basic(&entry.login, &entry.password))
    }
}

/// A quote counts only at the start of a word, since passwords hold stray ones.
fn words(mut line: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let rest = Some(line.trim_start()).filter(|rest| !rest.is_empty())?;
        let quoted = rest.strip_prefix('"').and_then(|rest| rest.split_once('"'));
        let word;
        (word, line) = quoted.or(rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
        Some(word)
    })
}
