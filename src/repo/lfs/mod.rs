//! Git LFS: pointers, the stores of their objects, and the user's git-lfs for talking to a server.

mod attributes;
mod pointer;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::Oid;
use sha2::{Digest, Sha256};

pub use self::attributes::{filters_named, names_lfs, unconverted};
pub use self::pointer::{MAX_POINTER_BYTES, Pointer};
use super::git::fields;
use super::{Repo, blobs};
use crate::process::Run;
use crate::text::hex;

pub const FILTER: &[u8] = b"lfs";
const LAYOUT_SETTINGS: [&str; 6] =
    ["include", "extensions.", "core.bare", "core.worktree", "core.repositoryformat", "lfs.storage"];

/// A folder of objects, laid out as git-lfs does.
pub struct Store(PathBuf);

impl Store {
    /// The one in a git directory, or in an object folder that yolo wrote.
    pub fn within(folder: &Path) -> Self {
        Self(folder.join("lfs"))
    }

    pub fn exists(&self) -> bool {
        self.0.join("objects").exists()
    }

    fn place(&self, hash: &str) -> PathBuf {
        self.0.join("objects").join(&hash[..2]).join(&hash[2..4]).join(hash)
    }

    pub fn find(&self, pointer: &Pointer) -> Option<PathBuf> {
        let path = self.place(&pointer.hash);
        path.metadata().is_ok_and(|found| found.is_file() && found.len() == pointer.size).then_some(path)
    }

    pub fn add(&self, mut content: impl Read) -> Result<Pointer> {
        let (mut file, mut hasher, mut chunk) = (self.unnamed_file()?, Sha256::new(), vec![0; 64 << 10]);
        while let count @ 1.. = content.read(&mut chunk)? {
            hasher.update(&chunk[..count]);
            file.write_all(&chunk[..count])?;
        }
        let pointer = Pointer { hash: hex(&hasher.finalize()), size: file.as_file().metadata()?.len() };
        if self.find(&pointer).is_none() {
            self.name(file, &pointer.hash)?;
        }
        Ok(pointer)
    }

    /// Returns whether this store has the object now.
    pub fn take(&self, source: &Self, pointer: &Pointer) -> Result<bool> {
        let (None, Some(source)) = (self.find(pointer), source.find(pointer)) else {
            return Ok(self.find(pointer).is_some());
        };
        let target = self.place(&pointer.hash);
        fs::create_dir_all(target.parent().expect("it is in the store"))?;
        if fs::hard_link(&source, &target).is_err() {
            let mut file = self.unnamed_file()?;
            io::copy(&mut File::open(source)?, file.as_file_mut())?;
            self.name(file, &pointer.hash)?;
        }
        Ok(true)
    }

    /// Returns once they would survive a power cut.
    pub fn take_all(&self, source: &Self, pointers: &BTreeSet<Pointer>) -> Result<()> {
        for pointer in pointers {
            if self.take(source, pointer).with_context(|| format!("cannot write to {}", self.0.display()))? {
                self.place(&pointer.hash)
                    .ancestors()
                    .take(4)
                    .try_for_each(|path| File::open(path)?.sync_all())?;
            }
        }
        Ok(())
    }

    /// For a store that yolo wrote, which holds nothing else.
    pub fn list(&self) -> BTreeSet<Pointer> {
        let inside =
            |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let files = inside(self.0.join("objects")).flat_map(inside).flat_map(inside);
        files
            .filter_map(|file| {
                Some(Pointer { hash: file.file_name()?.to_str()?.into(), size: file.metadata().ok()?.len() })
            })
            .collect()
    }

    fn unnamed_file(&self) -> Result<tempfile::NamedTempFile> {
        fs::create_dir_all(self.0.join("tmp"))?;
        Ok(tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(self.0.join("tmp"))?)
    }

    fn name(&self, file: tempfile::NamedTempFile, hash: &str) -> Result<()> {
        let target = self.place(hash);
        fs::create_dir_all(target.parent().expect("it is in the store"))?;
        Ok(file.persist(target).map(drop)?)
    }
}

impl Repo {
    pub(super) fn lfs_store(&self) -> Store {
        Store(self.common_dir.join(self.setting("lfs.storage").unwrap_or("lfs")))
    }

    /// Whether `git commit` here would make a pointer of a file that the attributes give to LFS.
    pub(super) fn has_lfs(&self) -> bool {
        self.config.iter().any(|(key, _)| key.starts_with("filter.lfs."))
    }

    /// Gets what it can of the objects that `commit` needs. Git's words would show a token in the URL.
    pub(super) async fn fetch_lfs(&self, commit: Oid) -> Result<()> {
        // git-lfs writes to the config of the repository that it runs in, so it runs in a throwaway one.
        let (borrower, store) = (self.borrower([].into_iter())?, self.lfs_store());
        fs::write(borrower.path().join("HEAD"), format!("{commit}\n"))?;
        fs::create_dir_all(&store.0)?;
        std::os::unix::fs::symlink(&store.0, borrower.path().join("lfs"))?;
        let mut fetch = self.checkout.as_deref().map_or_else(|| self.git(), |top| self.git_in(top));
        fetch.env("GIT_DIR", borrower.path()).env_remove("GIT_COMMON_DIR").env("GIT_TERMINAL_PROMPT", "0");
        // It cannot follow a relative alternate.
        fetch.env("GIT_OBJECT_DIRECTORY", &self.objects);
        // The settings go as git has read them here, because an `includeIf` would not match there.
        fetch.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CONFIG_GLOBAL", "/dev/null");
        let is_about_layout = |key: &str| LAYOUT_SETTINGS.iter().any(|start| key.starts_with(start));
        let settings = self.config.iter().filter(|(key, _)| !is_about_layout(key));
        let settings = settings.map(|(key, value)| (key.as_str(), value.as_str()));
        for (index, (key, value)) in settings.chain([("lfs.fetchrecentalways", "false")]).enumerate() {
            fetch.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
            fetch.env("GIT_CONFIG_COUNT", (index + 1).to_string());
        }
        let remotes =
            self.config.iter().filter_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".url"));
        let usual = self.setting("remote.lfsdefault").or(remotes.min_by_key(|name| *name != "origin"));
        let _ =
            fetch.args(["lfs", "fetch", "--", usual.unwrap_or("origin"), &commit.to_string()]).bytes().await;
        Ok(())
    }

    /// The pointers in the second of two trees that the first lacks.
    pub(super) async fn new_pointers(&self, trees: [Option<Oid>; 2]) -> Result<BTreeSet<Pointer>> {
        if !self.lfs_store().exists() {
            return Ok(BTreeSet::new());
        }
        let differences = self.differences(trees, &[]).await?;
        let files =
            differences.iter().filter_map(|difference| difference.new).filter(|entry| entry.is_file());
        self.pointers_among(files.map(|file| format!("{}\n", file.id)).collect::<String>().as_bytes()).await
    }

    /// The pointers in any commit that `commit` reaches and `known` do not, whose objects are here.
    pub(super) async fn stored_pointers(&self, commit: Oid, known: &[Oid]) -> Result<Vec<Pointer>> {
        let store = self.lfs_store();
        if !store.exists() {
            return Ok(Vec::new());
        }
        let input = known.iter().map(|id| format!("^{id}\n")).collect::<String>() + &format!("{commit}\n");
        let mut list = self.git();
        list.args(["rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing"]);
        let pointers = self.pointers_among(&list.arg("--stdin").feed(input.as_bytes()).await?).await?;
        Ok(pointers.into_iter().filter(|pointer| store.find(pointer).is_some()).collect())
    }

    /// `ids` has one a line.
    async fn pointers_among(&self, ids: &[u8]) -> Result<BTreeSet<Pointer>> {
        let ids = str::from_utf8(ids)?.lines().collect::<Vec<_>>();
        let contents = blobs::small(|| self.git(), &ids, MAX_POINTER_BYTES).await?;
        Ok(contents.iter().flatten().filter_map(|content| Pointer::parse(content)).collect())
    }
}

/// Reads what `git check-attr -z filter` wrote, as the paths that have a filter, each with its name.
pub(super) fn filtered(output: &[u8]) -> Vec<(&[u8], &[u8])> {
    let fields = fields(output).collect::<Vec<_>>();
    let all = fields.as_chunks().0.iter().map(|&[path, _, filter]| (path, filter));
    all.filter(|(_, filter)| !matches!(*filter, b"unspecified" | b"unset" | b"set" | b"")).collect()
}
