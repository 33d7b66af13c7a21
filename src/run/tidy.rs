//! Removing runs, and telling first which work has no other copy.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use git2::Oid;

use super::lookup::{self, Found};
use super::ranking;
use super::record::{Attempt, SubmoduleBranch};
use super::site::Bay;
use super::store::remove_folder;
use crate::host::Host;
use crate::repo::{Change, Repo};

/// The removal of a run, or of one of its attempts.
pub struct Removal {
    pub found: Found,
    /// It may be gone.
    repo: Option<Repo>,
    force: bool,
    branches: Vec<(String, Oid)>,
    /// Each with its submodule.
    inner_branches: Vec<(Repo, SubmoduleBranch)>,
    /// The work that would be gone for good.
    pub losses: Vec<String>,
    /// The branches that stay, and why.
    pub spared: Vec<String>,
}

/// What the runs that go together, and those that stay, lay claim to.
#[derive(Default)]
struct Claims {
    /// Full names. Two branches that are both to go are no copies of each other.
    leaving_refs: HashSet<String>,
    leaving_commits: HashSet<Oid>,
    staying_branches: HashSet<(PathBuf, String)>,
}

impl Removal {
    /// With `force`, no time is spent on looking for copies.
    pub async fn assess(host: &Host, mut leaving: Vec<Found>, force: bool) -> Result<Vec<Self>> {
        // A whole run sorts before its attempts, and makes naming them needless.
        leaving.sort_by_key(|run| (run.files.id.clone(), run.named));
        leaving.dedup_by(|later, earlier| {
            later.files.id == earlier.files.id && earlier.named.is_none_or(|index| later.named == Some(index))
        });
        let claims = Claims::new(host, &leaving);
        let mut removals = Vec::<Self>::new();
        for mut found in leaving {
            // It may have begun its work, and been killed, since it was listed.
            found.record = found.files.lock().await?.read()?;
            let path = found.record.repository.to_path();
            let known = removals
                .iter()
                .filter_map(|removal| removal.repo.as_ref())
                .find(|repo| repo.common_dir == path);
            let repo = match known {
                None if path.exists() => Some(found.repo(host).await?),
                known => known.cloned(),
            };
            let mut removal = Self {
                found: found.clone(),
                repo,
                force,
                branches: vec![],
                inner_branches: vec![],
                losses: vec![],
                spared: vec![],
            };
            for (index, attempt) in meant(&found) {
                removal.assess_attempt(index, attempt, &claims).await?;
            }
            removals.push(removal);
        }
        Ok(removals)
    }

    async fn assess_attempt(&mut self, index: usize, attempt: &Attempt, claims: &Claims) -> Result<()> {
        let id = &attempt.id;
        if attempt.disk_kept && Bay::of_attempt(&self.found.files, index).scratch_disk().exists() {
            self.losses.push(format!("the disk of {id}, whose work is in no branch"));
        }
        self.losses
            .extend(attempt.asides.iter().map(|file| format!("{file}, a stash or side branch of {id}")));
        let Some(change) = self.found.record.change(attempt) else { return Ok(()) };
        match &attempt.branch {
            Some(branch) => self.assess_branch(attempt, branch, change, claims).await?,
            None if self.is_taken(change, &[self.found.files.objects(index)]).await => {}
            None => self.losses.push(format!("yolo's copy of the patch of {id}")),
        }
        Ok(())
    }

    async fn assess_branch(
        &mut self,
        attempt: &Attempt,
        branch: &str,
        change: Change,
        claims: &Claims,
    ) -> Result<()> {
        let Some(repo) = &self.repo else { return Ok(()) };
        let Some(tip) = repo.tip(branch).await? else {
            return self.assess_submodules(attempt, true, claims).await;
        };
        let why = if claims.staying_branches.contains(&(repo.common_dir.clone(), branch.into())) {
            "another run has it"
        } else if tip != change.commit && claims.leaving_commits.contains(&tip) {
            // It goes with the follow-up that moved it.
            return Ok(());
        } else if tip != change.commit {
            "it has changed since the run"
        } else if repo.is_in_use(branch).await? {
            "it is checked out"
        } else {
            let is_pushed = attempt.pull_request.as_ref().is_some_and(|published| published.pushed.0 == tip);
            let has_copy = async || {
                anyhow::Ok(repo.refs_with(tip).await?.iter().any(|name| !claims.leaving_refs.contains(name)))
            };
            let asks = !self.force || !attempt.submodules.is_empty();
            let is_lost = asks && !is_pushed && !has_copy().await? && !self.is_taken(change, &[]).await;
            if is_lost && !self.force {
                self.losses.push(format!("the branch {branch}"));
            }
            self.branches.push((branch.into(), tip));
            return self.assess_submodules(attempt, !is_lost, claims).await;
        };
        self.spared.push(format!("{branch} stays, because {why}"));
        Ok(())
    }

    /// While commits that stay `may_point` to a submodule's branch, it goes only if another ref has its work.
    async fn assess_submodules(&mut self, attempt: &Attempt, may_point: bool, claims: &Claims) -> Result<()> {
        for made in &attempt.submodules {
            let (Some(top), git_dir) = (&self.repo, made.repository.to_path()) else { continue };
            let Some(repo) = top.open_other(&git_dir).await else { continue };
            let is_claimed = claims.staying_branches.contains(&(git_dir, made.branch.clone()));
            if is_claimed || repo.tip(&made.branch).await? != Some(made.commit.0) {
                continue;
            }
            let own = format!("refs/heads/{}", made.branch);
            let is_copy = |name: &String| *name != own && !claims.leaving_refs.contains(name);
            if !may_point || repo.refs_with(made.commit.0).await?.iter().any(is_copy) {
                self.inner_branches.push((repo, made.clone()));
            } else {
                let place = made.path.to_path();
                self.spared.push(format!(
                    "{} stays in {}, because commits that stay may point to it",
                    made.branch,
                    place.display()
                ));
            }
        }
        Ok(())
    }

    async fn is_taken(&self, change: Change, borrowed: &[PathBuf]) -> bool {
        let Some(repo) = &self.repo else { return false };
        repo.holds(change, borrowed).await.unwrap_or(false)
    }

    /// Returns the branches that were deleted, with their commits.
    pub async fn carry_out(&self) -> Result<Vec<(String, Oid)>> {
        let folder = self.found.files.lock().await?;
        let mut record = folder.read()?;
        let mut deleted = Vec::new();
        for branch in &self.branches {
            let repo = self.repo.as_ref().expect("it has branches");
            deleted.extend(repo.move_branch(&branch.0, branch.1, None).await?.then(|| branch.clone()));
        }
        // After the branches that point to them, and only if those went.
        let is_free = deleted.len() == self.branches.len();
        for (repo, SubmoduleBranch { path, branch, commit, .. }) in
            self.inner_branches.iter().filter(|_| is_free)
        {
            let name = format!("{branch} in {}", path.to_path().display());
            deleted.extend(repo.move_branch(branch, commit.0, None).await?.then_some((name, commit.0)));
        }
        let mut attempts = record.report.attempts.iter().enumerate();
        let is_last = attempts.all(|(index, attempt)| attempt.removed || Some(index) == self.found.named);
        let Some(index) = self.found.named.filter(|_| !is_last) else {
            return folder.remove().map(|()| deleted);
        };

        let attempt = &mut record.report.attempts[index];
        let files =
            std::mem::take(&mut attempt.asides).into_iter().chain(attempt.patch.take()).collect::<Vec<_>>();
        (attempt.branch, attempt.commit, attempt.tree) = (None, None, None);
        (attempt.submodules, attempt.kept) = Default::default();
        (attempt.disk_kept, attempt.removed) = (false, true);
        ranking::rank(&mut record.report);
        folder.write(&record)?;
        files.iter().try_for_each(std::fs::remove_file)?;
        [folder.objects(index), folder.kept(index)].iter().try_for_each(|folder| remove_folder(folder))?;
        Bay::of_attempt(&folder, index).remove().map(|()| deleted)
    }
}

impl Claims {
    fn new(host: &Host, leaving: &[Found]) -> Self {
        let mut claims = Self::default();
        let ids = leaving.iter().flat_map(meant).map(|(_, attempt)| &attempt.id).collect::<HashSet<_>>();
        for run in lookup::list(host, None).0 {
            for attempt in &run.record.report.attempts {
                let Some(branch) = &attempt.branch else { continue };
                if ids.contains(&attempt.id) {
                    claims.leaving_refs.insert(format!("refs/heads/{branch}"));
                    claims.leaving_commits.extend(attempt.commit.map(Oid::from));
                } else {
                    claims.staying_branches.insert((run.record.repository.to_path(), branch.clone()));
                    let inner = attempt
                        .submodules
                        .iter()
                        .map(|made| (made.repository.to_path(), made.branch.clone()));
                    claims.staying_branches.extend(inner);
                }
            }
        }
        claims
    }
}

fn meant(found: &Found) -> impl Iterator<Item = (usize, &Attempt)> {
    found
        .record
        .report
        .attempts
        .iter()
        .enumerate()
        .filter(|(index, _)| found.named.is_none_or(|named| named == *index))
}
