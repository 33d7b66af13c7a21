//! Where a follow-up starts, what it takes over, and what its agent is told.

use anyhow::{Result, bail, ensure};
use git2::Oid;

use super::lookup::Found;
use super::plan::{Conversation, Inheritance};
use super::prompts;
use super::record::{Id, Lineage, Published, Status};
use crate::error::Problem;
use crate::event::Reporter;
use crate::repo::{Base, Change, Remote, Repo};
use crate::text::{count, names, shell_word};

pub struct FollowUp {
    pub base: Base,
    pub inheritance: Inheritance,
    /// Paragraphs for the agent.
    pub news: Vec<String>,
}

impl FollowUp {
    /// On top of the result's branch as it is now, or where the attempt started if it changed nothing.
    pub async fn of(repo: &Repo, earlier: &Found) -> Result<Self> {
        let (record, attempt) = (&earlier.record, earlier.attempt());
        let id = &attempt.id;
        ensure!(
            !earlier.files.is_live(),
            Problem::usage(format!("{id} is still going"), "wait for it to end")
        );
        let unsaved =
            Problem::usage(format!("{id} ended before its work was saved"), format!("yolo recover {id}"));
        ensure!(!attempt.needs_recovery(), unsaved);

        let commit = match attempt.commit {
            Some(_) => Some(earlier.import(repo).await?.commit),
            None => record.start.map(Oid::from),
        };
        let mut lineage = Lineage { continues: Some(id.clone()), ..record.lineage.clone() };
        lineage.requests.push(record.request.clone());
        lineage.first_answer = lineage.first_answer.or(attempt.answer.clone());
        let given = std::mem::take(&mut lineage.new_comments);
        lineage.comments.extend(given.into_iter().filter(|_| attempt.status == Status::Done));
        let inheritance = Inheritance {
            lineage,
            files: None,
            conflicts: Vec::new(),
            conversation: Conversation::of(&earlier.files, earlier.index(), attempt),
            briefing: prompts::briefing(record, attempt),
            branch: None,
            pull_request: attempt.pull_request.clone(),
        };
        let base = Base {
            commit,
            fork: record.report.base.map(Oid::from),
            branch: record.target.clone(),
            copied: record.copied(),
            named: record.lineage.named.iter().map(|path| path.to_path()).collect(),
            ..Base::default()
        };
        if let Some(commit) = commit {
            let message = format!("git has dropped the commit that {id} started on");
            ensure!(repo.has(commit).await, Problem::usage(message, "start again with: yolo task"));
        }
        let mut follow_up = Self { base, inheritance, news: Vec::new() };
        if let Some(branch) = &attempt.branch
            && let Some(tip) = repo.tip(branch).await?
        {
            follow_up.inheritance.branch = Some((branch.clone(), tip));
            follow_up.advance_to(repo, tip).await?;
        }
        Ok(follow_up)
    }

    /// Takes in what people have committed, merged or rebased since.
    async fn advance_to(&mut self, repo: &Repo, tip: Oid) -> Result<()> {
        let Some(result) = self.base.commit.replace(tip).filter(|&result| result != tip) else {
            return Ok(());
        };
        let mut targets = Vec::from_iter(self.base.fork);
        if let Some(branch) = &self.base.branch {
            targets.extend(repo.tip(branch).await?);
            targets.extend(repo.resolve(&format!("refs/remotes/origin/{branch}")).await?);
        }
        self.base.fork = repo.fork_point(tip, &targets).await?;
        let added = repo.commits(&[], &[tip], self.base.fork.into_iter().chain([result])).await?;
        self.inheritance.lineage.users_commits.extend(added.into_iter().map(Id));
        Ok(())
    }

    /// Takes in the comments that no agent has seen, and what was pushed to the pull request.
    pub async fn review(&mut self, repo: &Repo, remote: &Remote, reporter: &Reporter) -> Result<()> {
        let mut published = self.published(remote).await?;
        let number = published.pull_request.number;
        let (comments, branches) = tokio::try_join!(remote.forge.comments(number), remote.branches())?;
        let Lineage { comments: seen, new_comments, .. } = &mut self.inheritance.lineage;
        let unseen = comments.into_iter().filter(|comment| !seen.contains(&comment.id));
        let (comments, strangers): (Vec<_>, Vec<_>) = unseen.partition(|comment| comment.trusted);
        if !strangers.is_empty() {
            let authors = strangers.iter().map(|comment| &comment.author).collect::<Vec<_>>();
            let message = format!(
                "comments from people who cannot write to the repository are left out: {}",
                names(&authors)
            );
            reporter.notice(message, Some("to pass one on, quote it in the prompt".into()));
        }
        if !comments.is_empty() {
            reporter.info(format!(
                "{} on {}",
                count(comments.len(), "new comment"),
                published.pull_request.url
            ));
            new_comments.extend(comments.iter().map(|comment| comment.id.clone()));
            self.news.push(prompts::review(&comments));
        }

        if let Some(&theirs) = branches.get(&published.head).filter(|&&theirs| theirs != published.pushed.0) {
            remote.fetch(&published.head, theirs).await?;
            let ours = self.base.commit.unwrap_or(theirs);
            if repo.descends(theirs, Some(ours)).await? {
                self.advance_to(repo, theirs).await?;
            } else if ours == published.pushed.0 {
                // It was rewritten there, so the old branch keeps the work as it was.
                self.inheritance.branch = None;
                self.advance_to(repo, theirs).await?;
            } else {
                ensure!(repo.descends(ours, Some(theirs)).await?, diverged(&published));
            }
            published.pushed = Id(theirs);
        }
        self.inheritance.pull_request = Some(published);
        Ok(())
    }

    /// With no agent to run, this brings the branch up to what [`Self::review`] found. Returns its name if it moved.
    pub async fn fast_forward(&self, repo: &Repo) -> Result<Option<&str>> {
        let Some((branch, tip)) =
            self.inheritance.branch.as_ref().filter(|(_, tip)| Some(*tip) != self.base.commit)
        else {
            return Ok(None);
        };
        let stuck = Problem::refusal(
            format!("the pull request has new commits, and {branch} is checked out"),
            "pull them there",
        );
        ensure!(repo.move_branch(branch, *tip, self.base.commit).await?, stuck);
        Ok(Some(branch))
    }

    /// The user may have opened the pull request by hand.
    async fn published(&self, remote: &Remote) -> Result<Published> {
        let Inheritance { pull_request, branch, lineage, .. } = &self.inheritance;
        let id = lineage.continues.as_deref().unwrap_or_default();
        if let Some(published) = pull_request {
            let message = format!("{} is merged or closed", published.pull_request.url);
            let hint = format!(
                "to go on from the branch that it was for: yolo continue {id} --onto BRANCH \"what to do\""
            );
            let pull_request =
                remote.forge.find(&published.head).await?.ok_or(Problem::refusal(message, hint))?;
            return Ok(Published { pull_request, ..published.clone() });
        }
        if let Some((head, _)) = branch
            && let Some(pull_request) = remote.forge.find(head).await?
            && let Some(&pushed) = remote.branches().await?.get(head)
        {
            remote.fetch(head, pushed).await?;
            // With the base as what yolo pushed, nothing on the remote counts as its own.
            let pushed = Id(self.base.fork.unwrap_or(pushed));
            return Ok(Published { pull_request, remote: remote.name.clone(), head: head.clone(), pushed });
        }
        bail!(Problem::usage(format!("{id} has no pull request"), format!("yolo pr {id}")))
    }

    /// The result gets a new branch, because the old one holds the only copy of the work as it was.
    pub async fn carry_onto(&mut self, repo: &Repo, revision: &str, reporter: &Reporter) -> Result<()> {
        let onto = Base {
            is_head: false,
            copied: self.base.copied.clone(),
            named: self.base.named.clone(),
            ..repo.base(Some(revision)).await?
        };
        let earlier = std::mem::replace(&mut self.base, onto);
        self.base.branch = self.base.branch.take().or(earlier.branch);
        self.inheritance.branch = None;
        let mut conflicts = Vec::new();
        if let Some(commit) = earlier.commit {
            let replayed =
                repo.replay(Change { base: earlier.fork, commit }, self.base.commit, false).await?;
            conflicts = replayed.conflicts;
            if conflicts.is_empty() {
                self.base.commit = replayed.tip;
            } else {
                reporter.info(format!("the agent has conflicts to resolve in {}", names(&conflicts)));
                self.inheritance.files = replayed.tip;
            }
        }
        self.news.insert(0, prompts::moved(self.inheritance.lineage.requests[0].text(), &conflicts));
        self.inheritance.conflicts = conflicts;
        Ok(())
    }
}

fn diverged(Published { remote, head, .. }: &Published) -> Problem {
    let [remote, head] = [remote, head].map(|word| shell_word(word));
    Problem::refusal(
        format!("{head} has new commits both here and on {remote}"),
        format!("check the result's branch out, then: git pull --no-rebase {remote} {head}"),
    )
}
