//! Reading many small files of a repository in two calls of git.

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::process::Run;

/// The content of each of `ids` that is a blob of at most `most` bytes.
pub async fn small(git: impl Fn() -> Command, ids: &[&str], most: usize) -> Result<Vec<Option<Vec<u8>>>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let ask = async |form: &str, ids: &[&str]| {
        git().args(["cat-file", form]).feed((ids.join("\n") + "\n").as_bytes()).await
    };
    let kinds = String::from_utf8(ask("--batch-check=%(objecttype) %(objectsize)", ids).await?)?;
    let size = |line: &str| line.strip_prefix("blob ")?.parse::<usize>().ok().filter(|size| *size <= most);
    let sizes = kinds.lines().map(size).collect::<Vec<_>>();
    let wanted = ids.iter().zip(&sizes).filter_map(|(id, size)| size.map(|_| *id)).collect::<Vec<_>>();
    let output = if wanted.is_empty() { Vec::new() } else { ask("--batch=", &wanted).await? };
    // Each stands between two line breaks.
    let mut rest = &output[..];
    let mut next = |size: usize| Some(rest.split_off(..size + 2)?[1..size + 1].to_vec());
    sizes
        .into_iter()
        .map(|size| size.map(|size| next(size).context("git cut a file short")).transpose())
        .collect()
}
