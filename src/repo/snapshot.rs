//! The working files as a commit, made in a copy of the index. No filter runs, and no ref moves.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::Oid;
use tokio::process::Command;

use super::git::fields;
use super::lfs::{self, MAX_POINTER_BYTES, Pointer};
use super::trees::as_path;
use super::{Identity, Repo, parse_id};
use crate::error::Problem;
use crate::process::Run;

const MESSAGE: &str =
    "Add uncommitted work\n\nThe working files as they were when yolo started with --dirty.";

#[derive(Default)]
pub struct Snapshot {
    /// HEAD, if nothing is uncommitted.
    pub commit: Option<Oid>,
    /// The commits that were made in submodules.
    pub in_submodules: Vec<Oid>,
    /// Changed files that a filter would have to clean, such as one that encrypts them.
    pub filtered: Vec<PathBuf>,
    /// Untracked folders that are repositories of their own.
    pub repositories: Vec<PathBuf>,
}

struct Index<'a> {
    repo: &'a Repo,
    top: &'a Path,
    folder: tempfile::TempDir,
}

impl Repo {
    /// What is at or below `without` stays out.
    pub async fn snapshot(&self, without: &[PathBuf]) -> Result<Snapshot> {
        let index = Index::copy_of(self, self.working_files()?)?;
        let mut snapshot = Snapshot::default();
        index.take_working_files(without, &mut snapshot).await?;
        let conflict = Problem::usage("a submodule or a filtered file has a conflict", "git status");
        let tree = index.git().args(["write-tree", "--missing-ok"]).text().await.context(conflict)?;
        snapshot.commit = self.resolve("HEAD").await?;
        if tree != self.tree_of(snapshot.commit).await? {
            let Identity { name, email } = self.identity().await.unwrap_or_else(Identity::anonymous);
            let mut commit = self.git();
            commit.args(["-c", &format!("user.name={name}"), "-c", &format!("user.email={email}")]);
            commit.args(["commit-tree", "--no-gpg-sign", "-m", MESSAGE, &tree]);
            snapshot.commit =
                Some(parse_id(&commit.args(snapshot.commit.map(|head| format!("-p{head}"))).text().await?)?);
        }
        Ok(snapshot)
    }
}

impl<'a> Index<'a> {
    fn copy_of(repo: &'a Repo, top: &'a Path) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        if let Ok(mut source) = File::open(repo.git_dir.join("index")) {
            let mut copy = File::create(folder.path().join("index"))?;
            std::io::copy(&mut source, &mut copy)?;
            // Git distrusts the entries that are as new as the index, so a copy must not look newer.
            copy.set_modified(source.metadata()?.modified()?)?;
        }
        Ok(Self { repo, top, folder })
    }

    fn git(&self) -> Command {
        let mut git = self.repo.unfiltered_in(self.top, None);
        git.env("GIT_INDEX_FILE", self.folder.path().join("index"));
        git.args(["-c", "core.splitIndex=false", "-c", "core.safecrlf=false"]);
        git
    }

    async fn update(&self, options: &[&str], records: impl Iterator<Item = impl AsRef<[u8]>>) -> Result<()> {
        self.git()
            .args(["update-index", "--add", "--replace", "-z"])
            .args(options)
            .feed(&list(records))
            .await
            .map(drop)
    }

    async fn take_working_files(&self, without: &[PathBuf], snapshot: &mut Snapshot) -> Result<()> {
        self.git()
            .args(["update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh"])
            .answer()
            .await?;
        let entries = self.git().args(["ls-files", "-z", "--stage"]).bytes().await?;
        let changed =
            self.git().args(["diff-files", "-z", "--name-only", "--ignore-submodules=dirty"]).bytes().await?;
        let untracked = self.git().args(["ls-files", "-z", "--others", "--exclude-standard"]).bytes().await?;
        let stays_out = |path: &[u8]| without.iter().any(|out| as_path(path).starts_with(out));

        let (mut gone, mut submodules, mut files) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for entry in fields(&entries) {
            let path =
                &entry[memchr::memchr(b'\t', entry).context("git listed a file without a name")? + 1..];
            if stays_out(path) {
                gone.push(path);
            } else if entry.starts_with(b"160000") && self.look(path).is_some_and(|found| found.is_dir()) {
                submodules.insert(path);
            }
        }
        for path in fields(&changed).chain(fields(&untracked)).filter(|path| !stays_out(path)) {
            match self.look(path) {
                _ if submodules.contains(path) => {}
                _ if path.ends_with(b"/") => snapshot.repositories.push(as_path(path).into()),
                Some(found) if found.is_file() || found.is_symlink() => drop(files.insert(path)),
                _ => gone.push(path),
            }
        }

        // The index's attributes count too, so that an edit to them cannot let a secret in.
        let mut filters = Vec::new();
        for source in [None, Some("--cached")] {
            let mut ask = self.git();
            filters.push(
                ask.args(["check-attr", "-z", "--stdin"])
                    .args(source)
                    .arg("filter")
                    .feed(&list(files.iter()))
                    .await?,
            );
        }
        let [now, before] = [0, 1].map(|source| lfs::filtered(&filters[source]));
        for (path, _) in now.iter().chain(&before).filter(|(_, filter)| *filter != lfs::FILTER) {
            snapshot.filtered.extend(files.take(path).map(|path| as_path(path).to_owned()));
        }
        let mut entries = Vec::new();
        for (path, _) in now {
            if files.contains(path)
                && let Some(entry) = self.store_in_lfs(path).await?
            {
                files.remove(path);
                entries.push([entry.as_bytes(), path].join(&b'\t'));
            }
        }
        for path in submodules {
            let commit = self.take_submodule(as_path(path), without, snapshot).await?;
            entries.extend(commit.map(|commit| [format!("160000 {commit}").as_bytes(), path].join(&b'\t')));
        }
        self.update(&["--force-remove", "--stdin"], gone.iter()).await?;
        self.update(&["--remove", "--stdin"], files.iter()).await?;
        self.update(&["--index-info"], entries.iter()).await
    }

    /// Nothing is found beyond a link.
    fn look(&self, path: &[u8]) -> Option<fs::Metadata> {
        let mut folders = as_path(path).ancestors().skip(1).filter(|folder| *folder != Path::new(""));
        let is_reached = folders.all(|folder| !self.top.join(folder).is_symlink());
        self.top.join(as_path(path)).symlink_metadata().ok().filter(|_| is_reached)
    }

    /// Returns the mode and the pointer's id, unless git can take the file as it is.
    async fn store_in_lfs(&self, path: &[u8]) -> Result<Option<String>> {
        let Some(found) = self.look(path).filter(fs::Metadata::is_file) else { return Ok(None) };
        let (mut file, mut start) = (File::open(self.top.join(as_path(path)))?, Vec::new());
        (&file).take(MAX_POINTER_BYTES as u64).read_to_end(&mut start)?;
        if Pointer::is_stored_as_is(&start) {
            return Ok(None);
        }
        file.rewind()?;
        let pointer = self.repo.lfs_store().add(file)?.to_string();
        let id = self.repo.git().args(["hash-object", "-w", "--stdin"]).feed(pointer.as_bytes()).await?;
        let trusts_modes = self.repo.switch("core.filemode").unwrap_or(true);
        let mode = if trusts_modes && found.permissions().mode() & 0o100 != 0 { "100755" } else { "100644" };
        Ok(Some(format!("{mode} {}", String::from_utf8(id)?.trim())))
    }

    async fn take_submodule(
        &self,
        path: &Path,
        without: &[PathBuf],
        outer: &mut Snapshot,
    ) -> Result<Option<Oid>> {
        let Some(submodule) = self.repo.checked_out(path).await else { return Ok(None) };
        let without = without.iter().filter_map(|out| Some(out.strip_prefix(path).ok()?.to_owned()));
        let inner = Box::pin(submodule.snapshot(&without.collect::<Vec<_>>())).await?;
        let head = submodule.resolve("HEAD").await?;
        outer
            .in_submodules
            .extend(inner.in_submodules.into_iter().chain(inner.commit.filter(|_| inner.commit != head)));
        outer.filtered.extend(inner.filtered.iter().map(|inner| path.join(inner)));
        outer.repositories.extend(inner.repositories.iter().map(|inner| path.join(inner)));
        Ok(inner.commit)
    }
}

fn list(records: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    records.flat_map(|record| [record.as_ref(), b"\0"].concat()).collect()
}
