//! A result as mail that plain `git am` turns back into the same tree.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use git2::Oid;

use super::git::fields;
use super::{Quarantine, parse_id};
use crate::process::Run;
use crate::text::plain;

const DIFF: [&str; 5] = ["diff-tree", "-p", "--binary", "--full-index", "--no-renames"];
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
    pub async fn write_aside(&self, aside: Oid, target: &Path) -> Result<()> {
        let file = File::create(target).with_context(|| format!("cannot create {}", target.display()))?;
        // A stash keeps its untracked files in a third parent.
        let untracked = self.objects.find_commit(aside)?.parent_ids().nth(2);
        let untracked =
            untracked.map(|commit| self.tree_or_empty(None).map(|empty| (empty, commit))).transpose()?;
        for (from, to) in [(self.tree_or_empty(self.base)?, aside)].into_iter().chain(untracked) {
            let mut git = self.git();
            git.args(DIFF)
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
    writeln!(mailbox, "Content-Transfer-Encoding: {}\n", if needs_encoding { "base64" } else { "8bit" })?;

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

/// `git am` strips carriage returns from plain mail, and a terminal would act on the others.
fn has_control_characters(diff: impl Read) -> io::Result<bool> {
    let mut diff = BufReader::with_capacity(64 << 10, diff);
    let mut previous = 0;
    while let chunk @ [_, ..] = diff.fill_buf()? {
        for &byte in chunk {
            let is_c1 = previous == 0xc2 && (0x80..0xa0).contains(&byte);
            if is_c1 || (byte.is_ascii_control() && !matches!(byte, b'\n' | b'\t' | b'\x0c')) {
                return Ok(true);
            }
            previous = byte;
        }
        let read = chunk.len();
        diff.consume(read);
    }
    Ok(false)
}
