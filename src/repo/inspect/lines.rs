//! Which lines an edit added and removed.

use std::collections::HashMap;

use anyhow::Result;
use git2::{DiffOptions, Patch};

/// Aligning lines takes more than linear time, so longer files are compared without regard to order.
const MAX_ALIGNED_LINES: usize = 50_000;

/// Line numbers, from zero.
#[derive(Default)]
pub struct Edit {
    pub added: Vec<usize>,
    pub removed: Vec<usize>,
}

/// As git decides it.
pub fn is_binary(text: &str) -> bool {
    text.bytes().take(8000).any(|byte| byte == 0)
}

pub fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// None if the texts are too long to align.
pub fn align(old: &str, new: &str) -> Result<Option<Edit>> {
    if [old, new].iter().any(|text| text.lines().nth(MAX_ALIGNED_LINES).is_some()) {
        return Ok(None);
    }
    let mut options = DiffOptions::new();
    options.force_text(true).context_lines(0).ignore_whitespace_eol(true).indent_heuristic(true);
    let patch = Patch::from_buffers(old.as_bytes(), None, new.as_bytes(), None, Some(&mut options))?;
    let mut edit = Edit::default();
    for index in 0..patch.num_hunks() {
        let (hunk, _) = patch.hunk(index)?;
        let range = |start: u32, count: u32| (start..start + count).map(|number| number as usize - 1);
        edit.added.extend(range(hunk.new_start(), hunk.new_lines()));
        edit.removed.extend(range(hunk.old_start(), hunk.old_lines()));
    }
    Ok(Some(edit))
}

/// How many lines were added, and how many removed.
pub fn count(old: &str, new: &str) -> Result<(usize, usize)> {
    if old.is_empty() || new.is_empty() {
        return Ok((new.lines().count(), old.lines().count()));
    }
    if let Some(edit) = align(old, new)? {
        return Ok((edit.added.len(), edit.removed.len()));
    }
    let mut balance = HashMap::<&str, isize>::new();
    old.lines().for_each(|line| *balance.entry(line).or_default() -= 1);
    new.lines().for_each(|line| *balance.entry(line).or_default() += 1);
    let total = |sign: isize| balance.values().map(|count| (count * sign).max(0).unsigned_abs()).sum();
    Ok((total(1), total(-1)))
}
