//! Git on the host: the user's repository, what a guest is given of it, and what comes back.

mod apply;
mod base;
mod blobs;
mod branch;
mod copied;
mod diffstat;
mod extent;
mod git;
mod history;
mod inspect;
mod lfs;
mod limits;
mod listing;
mod pack;
mod patch;
mod protect;
mod quarantine;
mod remote;
mod replay;
mod seed;
mod sign;
mod snapshot;
mod stage;
mod submodules;
#[cfg(test)]
mod tests;
mod transfer;
mod trees;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

pub use self::apply::Applied;
pub use self::base::Base;
pub use self::diffstat::FileChange;
pub use self::git::{Git, parse_id};
#[cfg(test)]
pub use self::inspect::Flag;
pub use self::inspect::{FlagKind, Inspection, Judge, holds_secret};
pub use self::limits::Limit;
pub use self::listing::{Listing, Survey};
pub use self::patch::is_encoded;
pub use self::protect::{Protection, globs};
pub use self::quarantine::{Parcel, Piece, Pieces, Quarantine, Work};
pub use self::remote::Remote;
pub use self::replay::Change;
pub use self::stage::{Gaps, Stage};
pub use self::submodules::Unfolded;
use crate::error::Problem;
use crate::host::Host;
use crate::process::{Failed, Run};

/// The user's repository. A run writes only its results' objects and branches to it.
#[derive(Clone)]
pub struct Repo {
    git: Git,
    git_dir: PathBuf,
    /// What all of the repository's worktrees share.
    pub common_dir: PathBuf,
    objects: PathBuf,
    /// The top of the user's working files. A bare repository has none.
    pub checkout: Option<PathBuf>,
    /// The checkout that a run was made in, where that may be another. It has its own copies of submodules.
    pub made_in: Option<PathBuf>,
    /// Where yolo was called, relative to that top.
    pub subfolder: PathBuf,
    object_format: String,
    /// Lower-case keys and their values, weakest first.
    config: Vec<(String, String)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub email: String,
}

impl Repo {
    pub async fn discover(host: &Host, folder: &Path) -> Result<Self> {
        Self::open(Git::find(host)?, folder).await
    }

    async fn open(git: Git, folder: &Path) -> Result<Self> {
        let (mut locate, mut list) = (git.as_user(folder), git.as_user(folder));
        locate.args(["rev-parse", "--show-object-format", "--is-inside-work-tree", "--path-format=absolute"]);
        locate.args(["--git-dir", "--git-common-dir", "--git-path", "objects", "--show-prefix"]);
        let (located, config) = tokio::join!(locate.bytes(), list.args(["config", "--list", "-z"]).bytes());
        let located = located.map_err(|error| not_a_repository(error, folder))?;
        let lines = located.strip_suffix(b"\n").unwrap_or_default().splitn(6, |&byte| byte == b'\n');
        let lines = lines.map(OsStr::from_bytes).collect::<Vec<_>>();
        let [object_format, has_checkout, git_dir, common_dir, objects, subfolder] = lines[..] else {
            return Err(too_old().into());
        };
        anyhow::ensure!(Path::new(git_dir).is_absolute(), too_old());

        let subfolder = Path::new(subfolder).components().collect::<PathBuf>();
        let top =
            folder.ancestors().nth(subfolder.components().count()).context("git misplaced the checkout")?;
        let config = config?;
        let config = git::fields(&config).map(String::from_utf8_lossy).map(|entry| {
            let (key, value) = entry.split_once('\n').unwrap_or((&entry, "true"));
            (key.to_owned(), value.to_owned())
        });
        Ok(Self {
            git,
            git_dir: git_dir.into(),
            common_dir: common_dir.into(),
            objects: objects.into(),
            checkout: (has_checkout == "true").then(|| top.into()),
            made_in: None,
            subfolder,
            object_format: object_format.display().to_string(),
            config: config.collect(),
        })
    }

    fn git(&self) -> Command {
        // The user may remove the folder where yolo was called, or the whole worktree, during a run.
        let mut command = self.git.as_user(&self.common_dir);
        command.env("GIT_DIR", if self.git_dir.exists() { &self.git_dir } else { &self.common_dir });
        command.env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
        // Replacements and grafts would pass another branch's commits off as the base's history.
        command.env("GIT_NO_REPLACE_OBJECTS", "1").env("GIT_GRAFT_FILE", "/dev/null/none");
        command
    }

    fn git_in(&self, checkout: &Path) -> Command {
        let mut command = self.git();
        command.current_dir(checkout).env("GIT_WORK_TREE", checkout);
        command
    }

    pub async fn inspect(&self, change: Change) -> Result<Inspection> {
        let borrower = self.borrower([].into_iter())?;
        inspect::inspect_in(borrower.path().into(), change, Judge::default()).await
    }

    /// The user's choice of pager or editor, as a shell command. `name` is `GIT_PAGER` or `GIT_EDITOR`.
    pub async fn program(&self, name: &str) -> Result<String> {
        self.git().args(["var", name]).text().await
    }

    /// Refuses to start in a folder where git would ignore all of the work.
    pub async fn check_subfolder(&self) -> Result<()> {
        let Some(checkout) = self.checkout.as_deref().filter(|_| self.subfolder != Path::new("")) else {
            return Ok(());
        };
        let mut ask = self.git_in(checkout);
        let is_ignored = ask.arg("check-ignore").arg(Path::new(".").join(&self.subfolder)).answer().await;
        let message =
            format!("git ignores {}, so nothing made there would come back", self.subfolder.display());
        let hint = format!("cd {}", crate::text::shell_word(&checkout.to_string_lossy()));
        anyhow::ensure!(!matches!(is_ignored, Ok(Some(_))), Problem::usage(message, hint));
        Ok(())
    }

    fn working_files(&self) -> Result<&Path, Problem> {
        let bare =
            || Problem::usage("there are no working files here", "run this in a checkout of the repository");
        self.checkout.as_deref().ok_or_else(bare)
    }

    fn setting(&self, key: &str) -> Option<&str> {
        self.config.iter().rev().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    fn switch(&self, key: &str) -> Option<bool> {
        git2::Config::parse_bool(self.setting(key)?).ok()
    }

    fn is_partial_clone(&self) -> bool {
        self.config.iter().any(|(key, _)| key == "extensions.partialclone" || key.ends_with(".promisor"))
    }

    /// Who `git commit` would say that the author is, if it could tell.
    pub async fn identity(&self) -> Option<Identity> {
        let line = self.git().args(["var", "GIT_AUTHOR_IDENT"]).text().await.ok()?;
        let (name, rest) = line.split_once(" <")?;
        let email = rest.split_once('>')?.0;
        (!email.is_empty()).then(|| Identity { name: name.into(), email: email.into() })
    }

    /// Comparing a file with the index would run its filter. Only the one that is `spared` does.
    fn unfiltered_in(&self, checkout: &Path, spared: Option<&str>) -> Command {
        let mut git = self.git_in(checkout);
        for (key, _) in &self.config {
            let filter = key.strip_prefix("filter.").and_then(|rest| rest.rsplit_once('.'));
            if filter.is_some_and(|(name, _)| Some(name) != spared) {
                git.arg(format!("--config-env={key}=YOLO_EMPTY"));
            }
        }
        git.env("YOLO_EMPTY", "");
        git
    }

    /// The paths whose changes are in no commit, in submodules too.
    pub async fn uncommitted(&self) -> Result<Vec<Vec<u8>>> {
        let mut paths = self.own_uncommitted().await?;
        if self.checkout.as_ref().is_some_and(|top| top.join(".gitmodules").exists()) {
            for path in self.submodule_names("HEAD").await.into_keys() {
                let Some(submodule) = self.checked_out(&path).await else { continue };
                let inner = Box::pin(submodule.uncommitted()).await?;
                paths.extend(inner.iter().map(|inner| trees::join(path.as_os_str().as_bytes(), inner)));
            }
        }
        Ok(paths)
    }

    async fn own_uncommitted(&self) -> Result<Vec<Vec<u8>>> {
        let Some(checkout) = &self.checkout else { return Ok(Vec::new()) };
        // The first time that git-lfs runs in a repository, it writes this setting.
        let mut status =
            self.unfiltered_in(checkout, self.setting("lfs.repositoryformatversion").map(|_| "lfs"));
        status.args([
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "--untracked-files=normal",
            "--ignore-submodules=dirty",
        ]);
        Ok(git::fields(&status.bytes().await?).filter_map(|entry| entry.get(3..)).map(Vec::from).collect())
    }
}

impl Identity {
    /// For a user whose git has no identity.
    pub fn anonymous() -> Self {
        Self { name: "yolo".into(), email: "yolo@localhost".into() }
    }

    pub const HOW_TO_SET: &str =
        "git config --global user.name NAME && git config --global user.email ADDRESS";
}

fn too_old() -> Problem {
    Problem::failure(
        "git is too old, or the repository's path holds a line break",
        "install git 2.38 or later",
    )
}

fn not_a_repository(error: anyhow::Error, folder: &Path) -> anyhow::Error {
    match error.downcast_ref::<Failed>() {
        Some(failed) if failed.complaint.contains("not a git repository") => Problem::usage(
            format!("{} is not in a git repository", folder.display()),
            "go to one, or make one with `git init` and commit what the VM may see",
        )
        .into(),
        Some(failed) => {
            Problem::usage(format!("git cannot use this repository: {}", failed.complaint), "git status")
                .into()
        }
        None => error,
    }
}
