//! A result as mail that plain `git am` turns back into the same tree.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use git2::Oid;

use super::git::fields;
use super::quarantine::Aside;
use super::{Quarantine, parse_id};
use crate::process::Run;
use crate::text::plain;

const DIFF: [&str; 5] = ["diff-tree", "-p", "--binary", "--full-index", "--no-renames"];
const ENCODING: &str = "Content-Transfer-Encoding: ";
/// Makes lines of 76 characters.
const BASE64_LINE_BYTES: u64 = 57;
/// At the start of a line, `git am` takes each of these for a header, a diff or the next mail.
const NOT_PROSE: [&str; 8] = ["---", "diff -", "index: ", "from ", "from:", "subject:", "date:", ">from "];

impl Quarantine {
    /// Writes one mail for each commit on the way to `commit` that changes anything.
    pub async fn write_patch(&self, commit: Oid, target: &Path) -> Result<()> {
        let mut log = self.git();
        log.args([
            "log",
            "-z",
            "--first-parent",
            "--reverse",
            "--format=%H%x00%T%x00%an <%ae>%x00%aD%x00%B",
            &commit.to_string(),
        ]);
        let log = log.args(self.fork.map(|base| format!("^{base}"))).bytes().await?;
        let log = fields(&log).map(|field| plain(&String::from_utf8_lossy(field))).collect::<Vec<_>>();

        let mut mailbox = BufWriter::new(
            File::create(target).with_context(|| format!("cannot create {}", target.display()))?,
        );
        let mut before = self.fork_tree()?;
        for [id, tree, author, date, message] in log.as_chunks().0 {
            let after = parse_id(tree)?;
            if after != before {
                let diff = tempfile::tempfile_in(target.parent().expect("it names a file"))?;
                let mut git = self.git();
                git.args(DIFF).args([&before.to_string(), tree]);
                git.stdout(diff.try_clone()?).finish().await?;
                writeln!(mailbox, "From {id} Mon Sep 17 00:00:00 2001\nFrom: {author}\nDate: {date}")?;
                write_mail(&mut mailbox, message, diff)?;
            }
            before = after;
        }
        Ok(mailbox.into_inner()?.sync_all()?)
    }

    /// Writes a stash or a side branch as a diff against the base, for `git apply`.
    pub async fn write_aside(&self, aside: &Aside, target: &Path) -> Result<()> {
        let file = File::create(target).with_context(|| format!("cannot create {}", target.display()))?;
        let prefixes = ["--src-prefix=a", "--dst-prefix=b"]
            .map(|start| OsString::from(Path::new(start).join(&aside.folder).join("")));
        let untracked =
            aside.untracked.map(|tree| self.tree_or_empty(None).map(|empty| (empty, tree))).transpose()?;
        for (from, to) in [(self.tree_or_empty(aside.start)?, aside.tree)].into_iter().chain(untracked) {
            let mut git = self.git();
            git.args(DIFF)
                .args(&prefixes)
                .args([from, to].map(|id| id.to_string()))
                .stdout(file.try_clone()?)
                .finish()
                .await?;
        }
        Ok(file.sync_all()?)
    }
}

fn write_mail(mailbox: &mut impl Write, message: &str, mut diff: impl Read + Seek) -> io::Result<()> {
    let (subject, body) = message.trim().split_once('\n').unwrap_or((message.trim(), ""));
    diff.rewind()?;
    let needs_encoding = has_control_characters(&mut diff)?;
    diff.rewind()?;
    writeln!(
        mailbox,
        "Subject: [PATCH] {subject}\nMIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8"
    )?;
    writeln!(mailbox, "{ENCODING}{}\n", if needs_encoding { "base64" } else { "8bit" })?;

    let prose = body.trim_start_matches('\n').lines().map(|line| {
        let is_prose = !NOT_PROSE.iter().any(|start| line.to_lowercase().starts_with(start));
        format!("{}{line}\n", if is_prose { "" } else { " " })
    });
    let mut content = BufReader::new(io::Cursor::new(prose.collect::<String>() + "---\n").chain(diff));
    if needs_encoding {
        let mut line = Vec::new();
        while content.by_ref().take(BASE64_LINE_BYTES).read_to_end(&mut line)? > 0 {
            writeln!(mailbox, "{}", BASE64_STANDARD.encode(&line))?;
            line.clear();
        }
    } else {
        io::copy(&mut content, mailbox)?;
    }
    writeln!(mailbox)
}

/// `git am` strips carriage returns from plain mail, and a terminal would act on the others. A byte that
/// is not UTF-8 can be one of those too.
fn has_control_characters(diff: impl Read) -> io::Result<bool> {
    let is_control = |character: char| character.is_control() && !matches!(character, '\n' | '\t' | '\x0c');
    let (mut diff, mut pending) = (diff.take(0), Vec::new());
    loop {
        diff.set_limit(64 << 10);
        let has_ended = diff.read_to_end(&mut pending)? == 0;
        // The last character may go on in the next piece.
        let last = pending.iter().rposition(|byte| byte & 0xc0 != 0x80).filter(|_| !has_ended);
        let rest = pending.split_off(last.unwrap_or(pending.len()));
        let has_one = pending.utf8_chunks().any(|chunk| {
            chunk.valid().contains(is_control)
                || chunk.invalid().iter().any(|byte| (0x80..0xa0).contains(byte))
        });
        if has_one || has_ended {
            return Ok(has_one);
        }
        pending = rest;
    }
}

/// Whether any mail of a patch is encoded, because it holds control characters.
pub fn is_encoded(patch: &Path) -> io::Result<bool> {
    let (mut patch, mut line) = (BufReader::new(File::open(patch)?), Vec::new());
    while patch.by_ref().take(4096).read_until(b'\n', &mut line)? > 0 {
        if line.strip_prefix(ENCODING.as_bytes()) == Some(b"base64\n") {
            return Ok(true);
        }
        line.clear();
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_found_in_any_form_and_place() {
        let found = |padding: usize, end: &[u8]| {
            has_control_characters(&[&vec![b'a'; padding], end].concat()[..]).unwrap()
        };
        for padding in [0, (64 << 10) - 2, (64 << 10) - 1, 64 << 10] {
            assert!(!found(padding, "Û’\t\n".as_bytes()) && !found(padding, b"caf\xe9\n"));
            for end in [&b"\x1b"[..], b"\r\n", b"\xc2\x9d0;title", b"\x9b6n", b"\x9d"] {
                assert!(found(padding, end), "{end:?} after {padding}");
            }
        }
    }
}
