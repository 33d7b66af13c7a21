//! Git LFS: pointers, the stores of their objects, and the user's git-lfs for talking to a server.

mod pointer;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::Oid;
use sha2::{Digest, Sha256};

pub use self::pointer::{MAX_POINTER_BYTES, Pointer};
use super::Repo;
use super::git::fields;
use crate::process::Run;
use crate::text::hex;

pub const FILTER: &[u8] = b"lfs";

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
    pub(super) async fn fetch_lfs(&self, commit: Oid) {
        let remotes =
            self.config.iter().filter_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".url"));
        let usual = self.setting("remote.lfsdefault").or(remotes.min_by_key(|name| *name != "origin"));
        let mut fetch = self.checkout.as_deref().map_or_else(|| self.git(), |top| self.git_in(top));
        fetch.env("GIT_TERMINAL_PROMPT", "0").args([
            "-c",
            "lfs.fetchrecentalways=false",
            "lfs",
            "fetch",
            "--",
        ]);
        let _ = fetch.args([usual.unwrap_or("origin"), &commit.to_string()]).bytes().await;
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
        let sizes = self.git().args(["cat-file", "--batch-check"]).feed(ids).await?;
        let sizes = String::from_utf8(sizes)?;
        let small = sizes.lines().filter_map(|line| line.split_once(" blob "));
        let small = small.filter(|(_, size)| size.parse().is_ok_and(|size: usize| size < MAX_POINTER_BYTES));
        let small = small.map(|(id, _)| format!("{id}\n")).collect::<String>();
        let output = self.git().args(["cat-file", "--batch=%(objectsize)"]).feed(small.as_bytes()).await?;
        let (mut rest, mut pointers) = (&output[..], BTreeSet::new());
        while let Some(end) = memchr::memchr(b'\n', rest) {
            let size = str::from_utf8(&rest[..end])?.parse::<usize>()?;
            let (content, next) =
                rest[end + 1..].split_at_checked(size + 1).context("git cut a file short")?;
            pointers.extend(Pointer::parse(&content[..size]));
            rest = next;
        }
        Ok(pointers)
    }
}

/// Reads what `git check-attr -z filter` wrote, as the paths that have a filter, each with its name.
pub(super) fn filtered(output: &[u8]) -> Vec<(&[u8], &[u8])> {
    let fields = fields(output).collect::<Vec<_>>();
    let all = fields.as_chunks().0.iter().map(|&[path, _, filter]| (path, filter));
    all.filter(|(_, filter)| !matches!(*filter, b"unspecified" | b"unset" | b"set" | b"")).collect()
}
