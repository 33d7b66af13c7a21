//! Copying one repository into the stage: the top one, or a submodule.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use git2::{IndexEntry, IndexTime, Oid, Repository};
use tokio::process::Command;
use tokio::task::spawn_blocking;

use super::{Gaps, Stage, write_boundary};
use crate::error::Problem;
use crate::process::Run;
use crate::repo::git::alternate;
use crate::repo::lfs::{self, MAX_POINTER_BYTES, Pointer};
use crate::repo::trees::{GITLINK, as_path};
use crate::repo::{Repo, parse_id, seed};

pub struct Source<'a> {
    pub stage: &'a Stage,
    pub repo: &'a Repo,
    pub commit: Oid,
    pub fork: Option<Oid>,
    /// Where its files go, below the top.
    pub folder: PathBuf,
    /// Below the history and the seed.
    pub git_dir: String,
}

pub struct Staged {
    pub uses_lfs: bool,
    /// Each submodule's path and commit.
    pub links: Vec<(Vec<u8>, Oid)>,
    /// The commits whose parents its history lacks.
    pub boundary: String,
}

impl Source<'_> {
    /// `branch` is the full name of the one that the guest is on.
    pub async fn copy(&self, branch: Option<String>, gaps: &mut Gaps) -> Result<Staged> {
        let Self { repo, commit, fork, .. } = *self;
        let mut refs = Vec::from_iter(branch.map(|branch| (commit.to_string(), branch)));
        let boundary = if repo.is_partial_clone() {
            let oldest = fork.unwrap_or(commit);
            let needed = repo.commits(&[], &[commit], [oldest]).await?.into_iter().chain([oldest, commit]);
            for commit in needed.collect::<BTreeSet<_>>() {
                fetch_missing_files(repo, commit).await?;
            }
            let is_older = !repo.descends(commit, Some(oldest)).await?;
            [Some(oldest), is_older.then_some(commit)].iter().flatten().map(|id| format!("{id}\n")).collect()
        } else {
            refs.extend(repo.refs_into(commit).await?);
            fs::read_to_string(repo.common_dir.join("shallow")).unwrap_or_default()
        };
        write_boundary(&self.private(), &boundary)?;

        let mut pack = self.git();
        pack.args([
            "pack-objects",
            "--revs",
            "--quiet",
            "--delta-base-offset",
            "--window=0",
            "--compression=1",
        ]);
        pack.arg(self.stage.history().join("objects/pack/pack"));
        let commits = [Some(commit), fork].into_iter().flatten().map(|id| id.to_string());
        let tips =
            refs.iter().map(|(id, _)| id.clone()).chain(commits).map(|id| id + "\n").collect::<String>();
        let pack = async { pack.feed(tips.as_bytes()).await.context("cannot copy the history") };
        let (_, index) =
            tokio::try_join!(pack, async { self.check_out().await.context("cannot check out the base") })?;

        let (history, seed) = (self.stage.history(), self.seed());
        fs::write(
            seed.join("packed-refs"),
            refs.iter().map(|(id, name)| format!("{id} {name}\n")).collect::<String>(),
        )?;
        fs::copy(&index, seed.join("index"))?;
        let objects = Repository::open_bare(&history)?;
        // The user's list also names commits of other branches.
        let reached =
            boundary.lines().filter(|id| parse_id(id).is_ok_and(|id| objects.find_commit(id).is_ok()));
        let boundary = reached.map(|id| format!("{id}\n")).collect::<String>();
        write_boundary(&seed, &boundary)?;

        let mut entries = git2::Index::open_ext(&index, objects.object_format())?.iter().collect::<Vec<_>>();
        let uses_lfs = self.see_to_filters(&objects, &index, &mut entries, gaps).await?;
        let links = entries.iter().filter(|entry| entry.mode == GITLINK as u32);
        let links = links.map(|entry| (entry.path.clone(), entry.id)).collect();
        spawn_blocking(move || seed::hand_over_index(&objects, &seed, entries)).await??;
        Ok(Staged { uses_lfs, links, boundary })
    }

    fn private(&self) -> PathBuf {
        self.stage.history().join(&self.git_dir)
    }

    pub fn seed(&self) -> PathBuf {
        self.stage.seed().join(&self.git_dir)
    }

    /// Only these commands can see the user's objects.
    fn git(&self) -> Command {
        let mut command = self.repo.git.isolated(&self.private());
        command.env("GIT_OBJECT_DIRECTORY", self.stage.history().join("objects"));
        command.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", alternate(&[&self.repo.objects]));
        command
    }

    /// A crafted tree can have a link and a folder of one name.
    fn place_of(&self, path: &Path) -> Result<PathBuf> {
        let place = self.stage.worktree().canonicalize()?.join(&self.folder).join(path);
        ensure!(place.canonicalize()? == place, "the base has a link on the way to {}", path.display());
        Ok(place)
    }

    /// Returns the index's path.
    async fn check_out(&self) -> Result<PathBuf> {
        let (mut checkout, commit) = (self.git(), self.commit.to_string());
        checkout.current_dir(self.place_of("".as_ref())?).env("GIT_WORK_TREE", ".");
        let mut git_dir = self.private();
        if self.git_dir.is_empty() {
            // Left to `worktree add`, the checkout would be a grandchild, which outlives a killed yolo.
            let mut add = self.git();
            add.args(["worktree", "add", "--quiet", "--detach", "--no-checkout"]);
            add.arg(self.stage.worktree()).arg(&commit).bytes().await?;
            git_dir.push("worktrees/worktree");
        }
        checkout.env("GIT_DIR", &git_dir).args([
            "read-tree",
            "--reset",
            "-u",
            "--no-recurse-submodules",
            &commit,
        ]);
        checkout.bytes().await.map(|_| git_dir.join("index"))
    }

    /// Notes the filters, none of which ran, and gives LFS files their content. Returns whether LFS is in use.
    async fn see_to_filters(
        &self,
        objects: &Repository,
        index: &Path,
        entries: &mut [IndexEntry],
        gaps: &mut Gaps,
    ) -> Result<bool> {
        // Each with the folder that it is for, weakest first.
        let mut rules =
            vec![(PathBuf::new(), fs::read(self.stage.history().join("info/global-attributes"))?)];
        for entry in entries.iter().filter(|entry| is_file(entry)) {
            if let (true, Some(folder)) =
                (as_path(&entry.path).ends_with(".gitattributes"), as_path(&entry.path).parent())
            {
                rules.push((folder.into(), objects.find_blob(entry.id)?.content().into()));
            }
        }
        rules.sort_by_key(|(folder, _)| folder.iter().count());
        rules.push((PathBuf::new(), fs::read(self.private().join("info/attributes"))?));
        if rules.iter().all(|(_, rules)| lfs::filters_named(rules).is_empty()) {
            return Ok(false);
        }
        let paths =
            entries.iter().filter(|entry| is_file(entry)).flat_map(|entry| entry.path.iter().chain(b"\0"));
        let mut ask = self.git();
        ask.env("GIT_INDEX_FILE", index).args(["check-attr", "-z", "--stdin", "--cached", "filter"]);
        let answer = ask.feed(&paths.copied().collect::<Vec<_>>()).await?;
        let filtered = lfs::filtered(&answer);
        // The user's global rules are for every repository, so they count only where they match.
        let mut filters =
            rules[1..].iter().flat_map(|(_, rules)| lfs::filters_named(rules)).collect::<BTreeSet<_>>();
        filters.extend(filtered.iter().map(|(_, filter)| filter.to_vec()));
        let uses_lfs = filters.remove(lfs::FILTER);
        gaps.filters.extend(filters);
        if uses_lfs {
            let paths = filtered.iter().filter(|(_, filter)| *filter == lfs::FILTER).map(|(path, _)| *path);
            let paths = paths.collect::<BTreeSet<_>>();
            let files = entries.iter_mut().filter(|entry| paths.contains(&entry.path[..])).collect();
            self.fill_lfs_files(objects, files, gaps).await?;
            let unconverted = rules.iter().flat_map(|(folder, rules)| lfs::unconverted(folder, rules));
            seed::add_lfs_filter(&self.stage.seed(), &self.seed(), &unconverted.collect::<Vec<_>>())?;
        }
        Ok(uses_lfs)
    }

    async fn fill_lfs_files(
        &self,
        objects: &Repository,
        files: Vec<&mut IndexEntry>,
        gaps: &mut Gaps,
    ) -> Result<()> {
        let (theirs, ours) = (self.repo.lfs_store(), self.stage.lfs_store());
        let mut pointers = Vec::new();
        for file in files.into_iter().filter(|file| (file.file_size as usize) < MAX_POINTER_BYTES) {
            pointers
                .extend(Pointer::parse(objects.find_blob(file.id)?.content()).map(|pointer| (file, pointer)));
        }
        if pointers.iter().any(|(_, pointer)| theirs.find(pointer).is_none()) {
            self.repo.fetch_lfs(self.commit).await?;
        }
        for (file, pointer) in pointers {
            let Some(content) = ours.take(&theirs, &pointer)?.then(|| ours.find(&pointer)).flatten() else {
                gaps.pointers
                    .entry(self.folder.clone())
                    .or_default()
                    .push(self.folder.join(as_path(&file.path)));
                continue;
            };
            let place = self.place_of(as_path(&file.path))?;
            let fill =
                move || io::copy(&mut File::open(content)?, &mut File::create(&place)?).and(place.metadata());
            let filled = spawn_blocking(fill).await?.context("cannot check out an LFS file")?;
            // The index then takes the content for its pointer, as after git-lfs's own checkout.
            file.file_size = filled.len() as u32;
            file.ctime = IndexTime::new(filled.ctime() as i32, filled.ctime_nsec() as u32);
        }
        // The check of the base sees the fork.
        if self.fork.is_some_and(|fork| fork != self.commit) {
            for pointer in self.repo.new_pointers([Some(self.commit), self.fork]).await? {
                ours.take(&theirs, &pointer)?;
            }
        }
        Ok(())
    }
}

fn is_file(entry: &IndexEntry) -> bool {
    entry.mode & 0o170000 == 0o100000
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
