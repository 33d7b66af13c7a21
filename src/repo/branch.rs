//! The branches of results: the only refs that yolo writes.

use std::fs::File;
use std::process::Stdio;

use anyhow::{Result, ensure};
use git2::Oid;

use super::Repo;
use super::git::write_whole;
use crate::error::Problem;
use crate::process::Run;
use crate::text::shell_word;

/// A file name holds 255 bytes, and git adds `.lock`.
const MAX_COMPONENT_BYTES: usize = 240;
/// Objects and refs must be on disk before the run's own copy of the work is deleted.
pub(super) const DURABLE: [&str; 4] = ["-c", "core.fsync=objects,reference", "-c", "core.fsyncMethod=batch"];

impl Repo {
    /// Refuses a name that the user chose and that could not be created.
    pub async fn check_branch_name(&self, name: &str) -> Result<()> {
        let is_valid = git2::Branch::name_is_valid(name).unwrap_or(false)
            && name != "@"
            && name.split('/').all(|component| component.len() <= MAX_COMPONENT_BYTES);
        let hint = "use letters, digits, `-` and `/`, as in: --branch fix/login";
        ensure!(is_valid, Problem::usage(format!("`{name}` is not a valid branch name"), hint));

        let taken = self.branches().await?;
        if let Some(obstacle) = taken.iter().find(|branch| collide(branch, name)) {
            let message = if obstacle == name {
                format!("the branch `{name}` already exists")
            } else {
                format!("git cannot have a branch `{name}` beside `{obstacle}`")
            };
            let hint =
                format!("use a free name, such as: --branch {}", shell_word(&nearest_free(name, &taken)));
            return Err(Problem::usage(message, hint).into());
        }
        Ok(())
    }

    /// Creates a branch under `wanted` or the nearest free name, which it returns. It moves no ref.
    pub async fn create_branch(&self, wanted: &str, commit: Oid) -> Result<String> {
        let mut taken = self.branches().await?;
        loop {
            let name = nearest_free(wanted, &taken);
            let Err(error) = self.update_branch(&name, None, Some(commit)).await else { return Ok(name) };
            // Another run may have taken the name just now, or a power cut may have left it locked.
            taken.extend(self.branches().await?);
            if self.common_dir.join(format!("refs/heads/{name}.lock")).exists() {
                taken.push(name);
            } else if nearest_free(wanted, &taken) == name {
                return Err(error.context(format!("cannot create the branch {name}")));
            }
        }
    }

    /// Includes the current branch, even before its first commit.
    async fn branches(&self) -> Result<Vec<String>> {
        let mut list = self.git();
        let list = list.args(["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"]).text();
        let (list, current) = tokio::try_join!(list, self.current_branch())?;
        Ok(list.lines().map(String::from).chain(current).collect())
    }

    pub async fn tip(&self, branch: &str) -> Result<Option<Oid>> {
        self.resolve(&format!("refs/heads/{branch}")).await
    }

    /// Moves a branch from `from` to `to`, or deletes it. It is left alone, and false is returned, if it
    /// is elsewhere by now or if any worktree has it checked out.
    pub async fn move_branch(&self, branch: &str, from: Oid, to: Option<Oid>) -> Result<bool> {
        if self.tip(branch).await? != Some(from) || self.is_in_use(branch).await? {
            return Ok(false);
        }
        Ok(self.update_branch(branch, Some(from), to).await.is_ok())
    }

    /// `None` stands for no branch.
    async fn update_branch(&self, branch: &str, from: Option<Oid>, to: Option<Oid>) -> Result<()> {
        let name = format!("refs/heads/{branch}");
        let mut update = self.git();
        update.args(DURABLE).args(["update-ref", "--no-deref", "-m", "yolo: result"]);
        match to {
            Some(to) => update.args([&name, &to.to_string()]),
            None => update.args(["-d", &name]),
        };
        write_whole(update.arg(from.map(|from| from.to_string()).unwrap_or_default()), Stdio::null()).await?;
        // Git syncs the ref's file but not its name. Some file systems cannot, and the branch stands anyway.
        let file = self.common_dir.join(name);
        let folder = file.parent().filter(|folder| folder.is_dir()).unwrap_or(&self.common_dir);
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
        Ok(())
    }

    /// The branch's tip, if that has the tree and the parents of `commit`.
    pub async fn tip_like(&self, branch: &str, commit: Oid) -> Result<Option<Oid>> {
        let Some(tip) = self.tip(branch).await? else { return Ok(None) };
        let shape = async |id: Oid| {
            self.git().args(["rev-parse", &format!("{id}^{{tree}}"), &format!("{id}^@")]).text().await
        };
        Ok((shape(tip).await? == shape(commit).await?).then_some(tip))
    }

    /// Whether a worktree has the branch checked out, or is rebasing it.
    pub async fn is_in_use(&self, branch: &str) -> Result<bool> {
        let name = format!("refs/heads/{branch}");
        let worktrees = self.git().args(["worktree", "list", "--porcelain"]).text().await?;
        let linked = std::fs::read_dir(self.common_dir.join("worktrees")).into_iter().flatten().flatten();
        let git_dirs = linked.map(|entry| entry.path()).chain([self.common_dir.clone()]);
        let mut rebases = git_dirs
            .flat_map(|dir| ["rebase-merge", "rebase-apply"].map(|kind| dir.join(kind).join("head-name")));
        Ok(worktrees.lines().any(|line| line.strip_prefix("branch ") == Some(&name))
            || rebases.any(|file| std::fs::read_to_string(file).is_ok_and(|rebased| rebased.trim() == name)))
    }
}

/// A name cannot be both a branch and a folder of branches.
fn collide(one: &str, other: &str) -> bool {
    one.split('/').zip(other.split('/')).all(|(one, other)| one == other)
}

fn nearest_free(wanted: &str, taken: &[String]) -> String {
    let folder_is_blocked = taken.iter().any(|branch| collide(branch, wanted) && branch.len() < wanted.len());
    let stem = if folder_is_blocked { wanted.replace('/', "-") } else { wanted.into() };
    let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}-{number}")));
    names.find(|name| !taken.iter().any(|branch| collide(branch, name))).expect("the numbers do not end")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_name_gives_way_to_the_nearest() {
        let free = |wanted, taken: &[&str]| {
            nearest_free(wanted, &taken.iter().map(|&name| name.into()).collect::<Vec<_>>())
        };
        assert_eq!(free("yolo/a", &["yolo/ab", "yolo-a"]), "yolo/a");
        assert_eq!(free("yolo/a", &["yolo/a", "yolo/a-2"]), "yolo/a-3");
        assert_eq!(free("yolo/a", &["yolo/a/b"]), "yolo/a-2");
        assert_eq!(free("yolo/a", &["yolo"]), "yolo-a");
        assert_eq!(free("yolo/a", &["yolo", "yolo-a/x"]), "yolo-a-2");
    }
}
