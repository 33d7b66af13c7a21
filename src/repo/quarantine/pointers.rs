//! Turning the LFS files of a result into pointers, as git-lfs would have on `git add`.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Result, ensure};
use git2::Oid;
use yolo_protocol::checkout::Checkout;

use super::Quarantine;
use super::rewrite::Rules;
use crate::repo::git::STREAMING;
use crate::repo::lfs::{self, MAX_POINTER_BYTES, Pointer, names_lfs};
use crate::repo::trees::{Difference, Edit, Entry, as_path};

const ATTRIBUTES: &str = ".gitattributes";
const MAX_ATTRIBUTES_BYTES: usize = 16 << 20;

pub struct Pointers<'a> {
    quarantine: &'a Quarantine,
    rules: &'a Rules,
    /// It has the attributes that lie outside the tree.
    git_dir: PathBuf,
    /// What each blob became.
    converted: HashMap<Oid, Oid>,
    /// Whether a path is for LFS, under the attributes that were last asked about.
    known: (Vec<u8>, HashMap<Vec<u8>, bool>),
    pub stored: BTreeSet<Pointer>,
}

impl<'a> Pointers<'a> {
    pub fn new(quarantine: &'a Quarantine, rules: &'a Rules, checkout: &Checkout) -> Self {
        let (git_dir, (converted, known, stored)) =
            (rules.history.path().join(&checkout.git_dir), Default::default());
        Self { quarantine, rules, git_dir, converted, known, stored }
    }

    /// Whether any attributes that the base did not already use name LFS.
    pub fn may_apply(&self, changed: &[Difference]) -> Result<bool> {
        for rules in changed.iter().filter(|changed| as_path(&changed.path).ends_with(ATTRIBUTES)) {
            let Some(Entry { id, .. }) = rules.new.filter(Entry::is_file) else { continue };
            if self.small(id, MAX_ATTRIBUTES_BYTES)?.is_some_and(|rules| names_lfs(&rules)) {
                return Ok(true);
            }
        }
        let outside = [self.git_dir.join("info/attributes"), self.global_attributes()];
        Ok(outside.iter().flat_map(fs::read).any(|rules| names_lfs(&rules)))
    }

    /// `files` are those of `tree` that the base lacks.
    pub fn edits(&mut self, tree: Oid, files: Vec<(Vec<u8>, Entry)>) -> Result<Vec<Edit>> {
        self.learn(tree, &files)?;
        let mut edits = Vec::new();
        for (path, file) in files {
            if self.known.1.get(&path) == Some(&true) {
                let id = self.convert(file.id)?;
                edits.extend((id != file.id).then_some((path, Some(Entry { id, ..file }))));
            }
        }
        Ok(edits)
    }

    /// Asks git, over an index of nothing but the attribute files above those paths.
    fn learn(&mut self, tree: Oid, files: &[(Vec<u8>, Entry)]) -> Result<()> {
        let tree = self.quarantine.objects.find_tree(tree)?;
        let folders =
            files.iter().flat_map(|(path, _)| as_path(path).ancestors().skip(1)).collect::<BTreeSet<_>>();
        let mut entries = Vec::new();
        for path in folders.into_iter().map(|folder| folder.join(ATTRIBUTES)) {
            if let Some(entry) =
                tree.get_path(&path).ok().filter(|entry| entry.filemode() & 0o170000 == 0o100000)
            {
                let start = format!("100644 {}\t", entry.id());
                entries.extend([start.as_bytes(), path.as_os_str().as_encoded_bytes(), b"\0"].concat());
            }
        }
        if entries != self.known.0 {
            self.known = (entries, HashMap::new());
        }
        let unknown = files.iter().map(|(path, _)| path).filter(|path| !self.known.1.contains_key(*path));
        let unknown = unknown.collect::<Vec<_>>();
        if unknown.is_empty() {
            return Ok(());
        }
        let _ = fs::remove_file(self.index());
        self.ask(&["update-index", "--add", "-z", "--index-info"], &self.known.0)?;
        let paths = unknown.iter().flat_map(|path| path.iter().chain(b"\0")).copied().collect::<Vec<_>>();
        let answer = self.ask(&["check-attr", "-z", "--stdin", "--cached", "filter"], &paths)?;
        self.known.1.extend(unknown.into_iter().map(|path| (path.clone(), false)));
        self.known.1.extend(
            lfs::filtered(&answer).into_iter().map(|(path, filter)| (path.into(), filter == lfs::FILTER)),
        );
        Ok(())
    }

    fn global_attributes(&self) -> PathBuf {
        self.rules.history.path().join("info/global-attributes")
    }

    fn index(&self) -> PathBuf {
        self.quarantine.git_dir.join("attributes-index")
    }

    fn ask(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut file = tempfile::tempfile_in(&self.quarantine.git_dir)?;
        file.write_all(input)?;
        file.rewind()?;
        let mut git = self.quarantine.git().into_std();
        git.env("GIT_DIR", &self.git_dir)
            .env("GIT_OBJECT_DIRECTORY", "objects")
            .env("GIT_INDEX_FILE", self.index());
        // The config of a stage that was mended names the place where it was built.
        git.arg("--config-env=core.attributesFile=YOLO_ATTRIBUTES")
            .env("YOLO_ATTRIBUTES", self.global_attributes());
        let output = git.args(arguments).stdin(file).output()?;
        ensure!(output.status.success(), "git could not read the attributes");
        Ok(output.stdout)
    }

    fn convert(&mut self, blob: Oid) -> Result<Oid> {
        if let Some(&known) = self.converted.get(&blob) {
            return Ok(known);
        }
        let id =
            match self.small(blob, MAX_POINTER_BYTES)?.filter(|content| Pointer::is_stored_as_is(content)) {
                Some(content) => {
                    Pointer::parse(&content).map(|pointer| self.find_object(pointer)).transpose()?;
                    blob
                }
                None => {
                    let pointer = self.store(blob)?;
                    self.quarantine.objects.blob(pointer.to_string().as_bytes())?
                }
            };
        self.converted.insert(blob, id);
        Ok(id)
    }

    /// Never in the user's own store, which also has the objects of other branches.
    fn find_object(&mut self, pointer: Pointer) -> Result<()> {
        for source in &self.rules.stores {
            if self.quarantine.lfs_store().take(source, &pointer)? {
                self.stored.insert(pointer);
                return Ok(());
            }
        }
        self.rules.sent.get(&pointer.hash).map_or(Ok(()), |&blob| self.store(blob).map(drop))
    }

    fn store(&mut self, blob: Oid) -> Result<Pointer> {
        let mut git = self.quarantine.git().into_std();
        git.args(STREAMING).args(["cat-file", "blob", &blob.to_string()]);
        let mut git = git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let added = self.quarantine.lfs_store().add(git.stdout.take().expect("it is piped"));
        let (status, pointer) = (git.wait()?, added?);
        ensure!(status.success(), "git could not read an LFS file");
        self.stored.insert(pointer.clone());
        Ok(pointer)
    }

    fn small(&self, blob: Oid, most: usize) -> Result<Option<Vec<u8>>> {
        let objects = &self.quarantine.objects;
        let is_small = objects.odb()?.read_header(blob)?.0 < most;
        is_small.then(|| Ok(objects.find_blob(blob)?.content().into())).transpose()
    }
}
