//! Signing a result's commits on the host, since no key enters a guest.

use std::collections::HashMap;

use anyhow::Result;
use git2::Oid;

use super::{Repo, parse_id};
use crate::process::Run;

impl Repo {
    /// `tip`, with every commit that `known` do not reach signed. A signed one stays unless its parents change.
    pub async fn signed(&self, tip: Oid, known: &[Oid]) -> Result<Oid> {
        let mut copies = HashMap::new();
        for commit in self.commits(&["--topo-order", "--reverse"], &[tip], known.iter().copied()).await? {
            let text = self.git().args(["cat-file", "commit", &commit.to_string()]).text().await?;
            let header = || text.lines().take_while(|line| !line.is_empty());
            let old = header()
                .filter_map(|line| line.strip_prefix("parent "))
                .map(parse_id)
                .collect::<Result<Vec<_>>>()?;
            let new = old.iter().map(|parent| *copies.get(parent).unwrap_or(parent)).collect::<Vec<_>>();
            // A guest can write a signature's header too, but not one that verifies.
            let verify =
                async || self.git().args(["verify-commit", &commit.to_string()]).bytes().await.is_ok();
            if old != new || !header().any(|line| line.starts_with("gpgsig")) || !verify().await {
                copies.insert(
                    commit,
                    self.copy_commit(commit, &self.tree_of(Some(commit)).await?, &new, true).await?,
                );
            }
        }
        Ok(*copies.get(&tip).unwrap_or(&tip))
    }
}
