//! Where on the remote a result goes, and whether it may.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use git2::Oid;

use super::lookup::Found;
use crate::error::Problem;
use crate::forge::PullRequest;
use crate::repo::{Change, Remote, Repo};
use crate::text::shell_word;

pub struct Destination {
    /// The branch to push.
    pub head: String,
    /// The branch to merge into.
    pub target: String,
    /// All that the remote has.
    pub branches: BTreeMap<String, Oid>,
    pub open: Option<PullRequest>,
    /// The URL of the result's earlier pull request, if that is no longer open.
    pub ended: Option<String>,
}

impl Destination {
    /// Refuses one where pushing `change` would be pointless, or would overwrite someone else's commits.
    pub async fn find(
        repo: &Repo,
        remote: &Remote,
        found: &Found,
        change: Change,
        chosen_target: Option<&str>,
    ) -> Result<Self> {
        let attempt = found.attempt();
        let own = attempt.branch.as_ref().unwrap_or(&attempt.planned_branch);
        let earlier = attempt.pull_request.as_ref().filter(|published| published.remote == remote.name);
        let mut head = earlier.map_or(own, |published| &published.head);
        let (default, branches, mut open) =
            tokio::try_join!(remote.forge.default_branch(), remote.branches(), remote.forge.find(head))?;
        let ended = earlier.filter(|_| open.is_none()).map(|published| published.pull_request.url.clone());
        if ended.is_some() {
            (head, open) = (own, remote.forge.find(own).await?);
        }

        let started_on =
            found.record.target.as_deref().filter(|name| branches.contains_key(*name) && name != head);
        let target = chosen_target.or(started_on).unwrap_or(&default);
        let tip = *branches.get(target).ok_or_else(|| missing(remote, target))?;
        remote.fetch(target, tip).await?;
        let is_merged = repo.descends(tip, Some(change.commit)).await?
            || (ended.is_some() && repo.adds_nothing(change, Some(tip)).await?);
        ensure!(
            !is_merged,
            Problem::refusal(format!("{target} on {} has this result already", remote.name), "yolo ls")
        );

        if let Some(theirs) = branches.get(head) {
            let is_ours = earlier.is_some_and(|published| published.pushed.0 == *theirs)
                || repo.commits(&[], &[change.commit], change.base).await?.contains(theirs);
            ensure!(
                is_ours && head != target && *head != default,
                taken(remote, &attempt.id, head, open.is_some())
            );
        }
        Ok(Self { head: head.clone(), target: target.into(), branches, open, ended })
    }

    /// What the remote has in the place of the push.
    pub fn theirs(&self) -> Option<Oid> {
        self.branches.get(&self.head).copied()
    }
}

fn missing(remote: &Remote, target: &str) -> Problem {
    let push = format!("git push {} {}", shell_word(&remote.name), shell_word(target));
    Problem::usage(
        format!("{} has no branch {target}", remote.name),
        format!("name another with --base, or make it with: {push}"),
    )
}

fn taken(Remote { name: remote, .. }: &Remote, id: &str, head: &str, is_under_review: bool) -> Problem {
    if is_under_review {
        let message = format!("{head} on {remote} has commits that {id} lacks");
        return Problem::refusal(message, format!("take them in with: yolo continue {id} --review"));
    }
    let hint = format!(
        "get the work under another name with: yolo continue {id} --branch NAME \"review the change\""
    );
    Problem::refusal(
        format!("{remote} has a branch {head} already, with commits which yolo did not push"),
        hint,
    )
}
