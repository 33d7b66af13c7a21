//! Real repositories, made in temporary folders.

mod history;
mod risks;
mod suite;

use git2::build::TreeUpdateBuilder;
use git2::{FileMode, ObjectFormat, Oid, Repository, RepositoryInitOptions, Signature};

use super::{FlagKind, Inspection, Judge, inspect};

/// A path and its content. `-> TARGET` makes a link, and `GONE` deletes the file.
type Files<'a> = &'a [(&'a str, &'a str)];
const GONE: &str = "(gone)";
const SUBMODULE: &str = "(submodule)";

struct Sample {
    repository: Repository,
    _folder: tempfile::TempDir,
}

impl Sample {
    fn new() -> Self {
        Self::in_format(ObjectFormat::Sha1)
    }

    fn in_format(format: ObjectFormat) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut options = RepositoryInitOptions::new();
        options.bare(true).external_template(false).object_format(format);
        Self { repository: Repository::init_opts(&folder, &options).unwrap(), _folder: folder }
    }

    fn commit(&self, parents: &[Oid], files: Files) -> Oid {
        self.commit_saying("Change", parents, files)
    }

    fn commit_saying(&self, message: &str, parents: &[Oid], files: Files) -> Oid {
        let repository = &self.repository;
        let parents = parents.iter().map(|&id| repository.find_commit(id).unwrap()).collect::<Vec<_>>();
        let empty = repository.treebuilder(None).unwrap().write().unwrap();
        let start = repository.find_tree(parents.first().map_or(empty, |parent| parent.tree_id())).unwrap();
        let mut update = TreeUpdateBuilder::new();
        for &(path, content) in files {
            let blob = |text: &str| repository.blob(text.as_bytes()).unwrap();
            match content.strip_prefix("-> ") {
                _ if content == GONE => update.remove(path),
                _ if content == SUBMODULE => update.upsert(path, parents[0].id(), FileMode::Commit),
                Some(target) => update.upsert(path, blob(target), FileMode::Link),
                None => update.upsert(path, blob(content), FileMode::Blob),
            }
            .unwrap();
        }
        let tree = repository.find_tree(update.create_updated(repository, &start).unwrap()).unwrap();
        let author = Signature::now("A", "a@mail.test").unwrap();
        repository
            .commit(None, &author, &author, message, &tree, &parents.iter().collect::<Vec<_>>())
            .unwrap()
    }

    fn inspect(&self, base: Oid, commit: Oid) -> Inspection {
        inspect(&self.repository, Some(base), commit, &Judge::default()).unwrap()
    }

    fn edit(&self, before: Files, after: Files, check: Option<&str>) -> Inspection {
        let base = self.commit(&[], before);
        let judge = Judge { command: check.unwrap_or_default().into(), ..Judge::default() };
        inspect(&self.repository, Some(base), self.commit(&[base], after), &judge).unwrap()
    }

    /// An empty `old` means that the file is new.
    fn edit_one(&self, path: &str, old: &str, new: &str) -> Inspection {
        self.edit(&[(path, old)][..usize::from(!old.is_empty())], &[(path, new)], None)
    }
}

fn kinds(inspection: &Inspection) -> Vec<FlagKind> {
    inspection.flags.iter().map(|flag| flag.kind).collect()
}

fn random(seed: u64, length: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..length).map(|_| rng.alphanumeric()).collect()
}

fn token(seed: u64) -> String {
    ["gh", "p_", &random(seed, 36)].concat()
}
