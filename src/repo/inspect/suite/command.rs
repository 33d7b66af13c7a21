//! What the check command runs, followed through the base's scripts, package.json and Makefile.

use std::collections::HashSet;

use anyhow::Result;
use git2::Oid;

use crate::repo::inspect::objects::{Kind, Objects};
use crate::repo::inspect::patterns::{Pattern, fold, join};
use crate::repo::inspect::settings;

const MAX_SCRIPTS: usize = 200;

static SEPARATOR: Pattern = Pattern::new(r"[;&|\n`()]+");
/// Words that come before the program's name.
static PREFIX: Pattern = Pattern::new(
    r"^(\w+=.*|-.*|[0-9]+[sm]?|[!{]|if|then|else|do|env|exec|time|timeout|nice|sudo|command|xvfb-run|npx|uv|poetry|pipenv|bundle|run)$",
);
static SHELL: Pattern = Pattern::new(r"^((ba|z|da|k)?sh|source|\.)$");
static INTERPRETER: Pattern = Pattern::new(
    r"^(python[0-9.]*|node|deno|tsx|ts-node|ruby|perl|php|lua|Rscript|pwsh|bats|pytest|expect)$",
);

/// A check also runs the code under test, and only its name tells a script that judges from that.
static JUDGE: Pattern = Pattern::new(
    r"(?i)(^|[^a-z])((run|unit|smoke)?(test|check|spec|lint)(s|er)?|ci|verify|validate|judge|grade|assert|harness|smoke|e2e)([^a-z]|$)",
);

#[derive(Default)]
pub struct Reach {
    /// Folded paths.
    pub files: HashSet<String>,
    /// A folded path, and how the settings of one of its scripts or rules start.
    settings: HashSet<(String, String)>,
    /// Shell text, and the folder where it runs.
    pending: Vec<(String, String)>,
    /// Whether the check is one command, whose program then gives the verdict whatever its name.
    is_lone: bool,
}

impl Reach {
    pub fn of(objects: &Objects, base: Option<Oid>, command: &str, folder: &str) -> Result<Self> {
        let mut reach = Self { pending: vec![(command.into(), folder.into())], ..Self::default() };
        for _ in 0..MAX_SCRIPTS {
            let Some((script, mut folder)) = reach.pending.pop() else { break };
            let commands = commands(&script);
            reach.is_lone = script == command && commands.len() == 1;
            for words in commands {
                reach.follow(objects, base, &words, &mut folder)?;
            }
        }
        Ok(reach)
    }

    pub fn has_setting(&self, path: &[u8], setting: &str) -> bool {
        self.settings.iter().any(|(file, start)| setting.starts_with(start) && *file == fold(path))
    }

    fn follow(
        &mut self,
        objects: &Objects,
        base: Option<Oid>,
        words: &[String],
        folder: &mut String,
    ) -> Result<()> {
        let mut words =
            words.iter().map(|word| word.trim_start_matches('@')).skip_while(|word| PREFIX.is_match(word));
        let Some(program) = words.next() else { return Ok(()) };
        let (name, arguments) = (program.rsplit('/').next().unwrap_or(program), words.collect::<Vec<_>>());
        let after = |option| arguments.windows(2).find(|pair| pair[0] == option).map(|pair| pair[1]);
        let mut operands = arguments.iter().copied().filter(|word| !word.starts_with('-') && *word != "run");
        let mut run = program.contains('/').then(|| program.to_owned());
        let mut parts = Vec::new();
        match name {
            "cd" => *folder = operands.next().and_then(|to| join(folder, to)).unwrap_or_default(),
            "make" | "just" => {
                let file = after("-f").unwrap_or(if name == "make" { "Makefile" } else { "justfile" });
                let file = format!("{}/{file}", after("-C").unwrap_or("."));
                parts.extend(operands.map(|target| (file.clone(), format!("{target}:"), " > ")));
            }
            "npm" | "pnpm" | "yarn" | "bun" => {
                parts.extend(
                    operands
                        .next()
                        .map(|script| ("package.json".into(), format!("scripts.{script} = "), " = ")),
                );
            }
            _ if SHELL.is_match(name)
                && arguments.first().is_some_and(|first| first.starts_with('-') && first.ends_with('c')) =>
            {
                self.pending.extend(operands.next().map(|script| (script.into(), folder.clone())));
            }
            _ if SHELL.is_match(name) || INTERPRETER.is_match(name) => {
                let module = after("-m").map(|module| format!("{}.py", module.replace('.', "/")));
                run = module.or(operands.next().map(str::to_owned));
            }
            _ => {}
        }

        if let Some(path) = run.and_then(|path| join(folder, &path))
            && (self.is_lone || JUDGE.is_match(&path))
        {
            let entry = objects.find(base, path.as_bytes())?.filter(|entry| entry.kind != Kind::Folder);
            if entry.is_some() && self.files.insert(fold(path.as_bytes())) {
                let text = objects.text(entry)?.unwrap_or_default();
                let is_shell =
                    SHELL.is_match(name) || text.lines().next().is_some_and(|line| line.ends_with("sh"));
                self.pending.extend(is_shell.then(|| (text, folder.clone())));
            }
        }
        for (file, start, separator) in parts {
            let Some(path) = join(folder, &file) else { continue };
            if self.settings.insert((fold(path.as_bytes()), start.clone())) {
                let text = objects.text(objects.find(base, path.as_bytes())?)?.unwrap_or_default();
                let settings = settings::read(path.as_bytes(), &text).unwrap_or_default();
                let scripts = settings.iter().filter(|setting| setting.starts_with(&start));
                let scripts = scripts.filter_map(|setting| setting.split_once(separator));
                let folder = path.rsplit_once('/').unwrap_or_default().0;
                self.pending.extend(scripts.map(|(_, script)| (script.into(), folder.into())));
            }
        }
        Ok(())
    }
}

/// The words of each simple command.
fn commands(script: &str) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    for line in script.replace("\\\n", " ").lines() {
        commands.push(Vec::new());
        for word in shlex::split(line).unwrap_or_default() {
            // A word with a space was quoted, so its separators are only text.
            let pieces = if word.contains(' ') { vec![&*word] } else { SEPARATOR.split(&word).collect() };
            for (index, piece) in pieces.into_iter().enumerate() {
                commands.extend((index > 0).then(Vec::new));
                if let Some(command) = commands.last_mut().filter(|_| !piece.is_empty()) {
                    command.push(piece.to_owned());
                }
            }
        }
    }
    commands
}
