//! A prompt, from the command line, a file or standard input.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::error::Problem;

/// More than any model takes.
const MAX_PROMPT_BYTES: u64 = 4 << 20;

pub fn read(words: &[String], file: Option<&Path>) -> Result<String> {
    let prompt = match (file, words.join(" ")) {
        (Some(file), _) => read_from(File::open(file), &file.display())?,
        (None, words) if words == "-" => read_from(Ok(io::stdin()), &"standard input")?,
        (None, words) => words,
    };
    Ok(prompt.trim().into())
}

pub fn empty(example: &str) -> Problem {
    Problem::usage("the prompt is empty", format!("say what to do, as in: {example}"))
}

fn read_from(source: io::Result<impl Read>, name: &dyn Display) -> Result<String> {
    let unreadable = |why: &dyn Display| {
        Problem::usage(
            format!("cannot read the prompt from {name}: {why}"),
            "give a text file of at most 4 MiB",
        )
    };
    let mut bytes = Vec::new();
    source
        .and_then(|source| source.take(MAX_PROMPT_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(&error))?;
    ensure!(bytes.len() as u64 <= MAX_PROMPT_BYTES, unreadable(&"it is too long"));
    Ok(crate::text::decode(&bytes).map_err(|error| unreadable(&error))?)
}
