//! What a run's guest is given: a private repository with only the objects that the base reaches, and
//! a fresh worktree of it. The user's own repository is only read, so no worktree is registered there.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::Oid;
use yolo_protocol::layout::share;

use super::git::{alternate, quoted};
use super::{Base, Identity, Repo, parse_id, seed};
use crate::error::Problem;
use crate::host::Host;
use crate::process::Run;

const GITLINK_MODE: u32 = 0o160000;

pub struct Stage {
    pub(super) folder: PathBuf,
}

/// What the guest's checkout lacks that the user's has.
#[derive(Default)]
pub struct Gaps {
    pub submodules: Vec<Vec<u8>>,
    pub filters: BTreeSet<Vec<u8>>,
}

impl Stage {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub(super) fn history(&self) -> PathBuf {
        self.folder.join("history.git")
    }

    pub(super) fn worktree(&self) -> PathBuf {
        self.folder.join("worktree")
    }

    pub(super) fn seed(&self) -> PathBuf {
        self.folder.join("seed")
    }

    /// Each folder that the guest is served, by its name in the share.
    pub fn shared_folders(&self) -> [(&'static str, PathBuf); 3] {
        [
            (share::WORKTREE, self.worktree()),
            (share::HISTORY, self.history().join("objects")),
            (share::SEED, self.seed()),
        ]
    }

    /// Creates those folders, so that a VM can boot while [`Self::fill`] works.
    pub fn create(&self, host: &Host, repo: &Repo, base: &Base, identity: &Identity) -> Result<()> {
        let history = self.history();
        let attributes = quoted(history.join("info/global-attributes"));
        let settings = [
            b"bare = true\nfsync = none\nattributesfile = ",
            &attributes[..],
            b"\n[checkout]\nworkers = 0\n",
        ]
        .concat();
        seed::init(&history, &repo.object_format, "refs/heads/none", &settings)?;
        seed::init_for_guest(&self.seed(), repo, &base.guests_branch(), identity)?;
        for git_dir in [history, self.seed()] {
            seed::copy_rules(host, repo, &git_dir)?;
        }
        fs::create_dir(self.worktree())?;
        self.note_boot()
    }

    pub async fn fill(&self, repo: &Repo, base: &Base) -> Result<Gaps> {
        let Some(commit) = base.commit else { return Ok(Gaps::default()) };
        let mut refs = vec![(commit.to_string(), base.guests_branch())];
        let boundary = if repo.is_partial_clone() {
            let oldest = base.fork.unwrap_or(commit);
            for commit in repo.commits(&[], &[commit], [oldest]).await?.into_iter().chain([oldest]) {
                fetch_missing_files(repo, commit).await?;
            }
            format!("{oldest}\n")
        } else {
            refs.extend(repo.refs_into(commit).await?);
            fs::read_to_string(repo.common_dir.join("shallow")).unwrap_or_default()
        };
        write_boundary(&self.history(), &boundary)?;

        // Only these commands can see the user's objects.
        let borrowing = || {
            let mut command = repo.git.isolated(&self.history());
            command.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", alternate(&[&repo.objects]));
            command
        };
        let (mut pack, mut add, mut reset) = (borrowing(), borrowing(), borrowing());
        pack.args([
            "pack-objects",
            "--revs",
            "--quiet",
            "--delta-base-offset",
            "--window=0",
            "--compression=1",
            "objects/pack/pack",
        ]);
        // Left to `worktree add`, the checkout would be a grandchild, which outlives a killed yolo.
        add.args(["worktree", "add", "--quiet", "--detach", "--no-checkout"]);
        add.arg(self.worktree()).arg(commit.to_string());
        reset.current_dir(self.worktree()).env("GIT_DIR", ".git").env("GIT_WORK_TREE", ".");
        reset.args(["reset", "--hard", "--quiet", "--no-recurse-submodules"]);
        let checkout = async {
            add.bytes().await?;
            reset.bytes().await
        };
        let tips = refs.iter().map(|(id, _)| format!("{id}\n")).collect::<String>();
        let pack = async { pack.feed(tips.as_bytes()).await.context("cannot copy the history") };
        tokio::try_join!(pack, async { checkout.await.context("cannot check out the base") })?;

        let stage = Self::at(self.folder.clone());
        let entries = tokio::task::spawn_blocking(move || stage.finish_seed(&refs, &boundary)).await??;
        let submodules =
            entries.iter().filter(|entry| entry.mode == GITLINK_MODE).map(|entry| entry.path.clone());
        Ok(Gaps { submodules: submodules.collect(), filters: self.filters(&entries)? })
    }

    fn finish_seed(&self, refs: &[(String, String)], boundary: &str) -> Result<Vec<git2::IndexEntry>> {
        let packed_refs = refs.iter().map(|(id, name)| format!("{id} {name}\n")).collect::<String>();
        fs::write(self.seed().join("packed-refs"), packed_refs)?;
        // The user's list also names commits of other branches.
        let history = git2::Repository::open_bare(self.history())?;
        let objects = history.odb()?;
        let reached = boundary.lines().filter(|id| parse_id(id).is_ok_and(|id| objects.exists(id)));
        write_boundary(&self.seed(), &reached.map(|id| format!("{id}\n")).collect::<String>())?;
        seed::hand_over_index(&self.worktree(), &self.seed())
    }

    /// The filters that the base's attributes name, none of which ran.
    fn filters(&self, entries: &[git2::IndexEntry]) -> Result<BTreeSet<Vec<u8>>> {
        let paths = entries.iter().filter(|entry| entry.path.ends_with(b".gitattributes"));
        let paths = paths.map(|entry| self.worktree().join(OsString::from_vec(entry.path.clone())));
        let mut filters = BTreeSet::new();
        for path in paths.filter(|path| !path.is_symlink()) {
            let rules = fs::read(path)?;
            let rules = rules.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"#"));
            let attributes = rules.flat_map(|line| line.split(u8::is_ascii_whitespace));
            filters
                .extend(attributes.filter_map(|attribute| attribute.strip_prefix(b"filter=")).map(Vec::from));
        }
        Ok(filters)
    }
}

/// Lists the commits whose parents a shallow history lacks.
fn write_boundary(git_dir: &Path, commits: &str) -> Result<()> {
    if !commits.is_empty() {
        fs::write(git_dir.join("shallow"), commits)?;
    }
    Ok(())
}

/// Diffing the whole tree makes git fetch, in one request, every file that the clone lacks.
async fn fetch_missing_files(repo: &Repo, commit: Oid) -> Result<()> {
    let empty_tree = repo.empty_tree().await?;
    let mut diff = repo.git();
    diff.args(["diff-tree", "-r", "--shortstat", &empty_tree, &commit.to_string()]);
    diff.bytes().await.map(drop).map_err(|_| {
        // Git's own words would show the remote's URL, and any token in it.
        let promisor =
            repo.config.iter().find_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".promisor"));
        let remote = promisor.or(repo.setting("extensions.partialclone")).unwrap_or("origin");
        let message = format!(
            "this partial clone lacks files of the base, and the remote `{remote}` did not send them"
        );
        Problem::failure(message, format!("git fetch {remote}")).into()
    })
}
