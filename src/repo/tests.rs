//! Crafted packs, against the limits on a result.

use std::fs;
use std::io::Write;

use anyhow::Result;
use bytesize::ByteSize;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use git2::{ObjectType, Oid, Repository};
use yolo_protocol::message::{Collected, Commits};

use super::extent::Extent;
use super::limits::{self, Limit};
use super::{Base, Git, Parcel, Quarantine, Repo, Stage, pack};
use crate::host::Host;

const MIB: u64 = 1 << 20;
const DISK: ByteSize = ByteSize::gib(1);
const FILE: &str = "100644";
const FOLDER: &str = "40000";
const OFFSET_DELTA: u8 = 6;

#[derive(Default)]
struct Pack {
    entries: Vec<u8>,
    count: u32,
    /// Where the last whole object starts, and its size.
    last: (usize, u64),
}

fn deflate(content: &[u8]) -> Vec<u8> {
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(content).unwrap();
    zlib.finish().unwrap()
}

/// In groups of seven bits, lowest first.
fn number(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

impl Pack {
    /// An entry, whose header may lie.
    fn entry(&mut self, code: u8, size: u64, rest: &[u8]) -> &mut Self {
        self.entries.push(0x80 | code << 4 | (size & 0xf) as u8);
        self.entries.extend(number(size >> 4).iter().chain(rest));
        self.count += 1;
        self
    }

    fn add(&mut self, kind: ObjectType, content: &[u8]) -> Oid {
        self.last = (self.entries.len(), content.len() as u64);
        self.entry(kind.raw() as u8, content.len() as u64, &deflate(content));
        Oid::hash_object(kind, content).unwrap()
    }

    /// A delta on the last whole object, which copies its first `piece` bytes over and over.
    fn delta(&mut self, piece: u64, times: u64) -> &mut Self {
        let copy = [&[0xf0], &piece.to_le_bytes()[..3]].concat();
        let delta = [number(self.last.1), number(piece * times), copy.repeat(times as usize)].concat();
        let mut distance = self.entries.len() - self.last.0;
        let mut reference = vec![distance as u8 & 0x7f];
        while distance >= 0x80 {
            distance = (distance >> 7) - 1;
            reference.insert(0, distance as u8 | 0x80);
        }
        self.entry(OFFSET_DELTA, delta.len() as u64, &[reference, deflate(&delta)].concat())
    }

    /// `width` entries for one object, with names of `length` characters.
    fn tree(&mut self, mode: &str, id: Oid, width: usize, length: usize) -> Oid {
        let entry = |name| [format!("{mode} {name:0length$}\0").as_bytes(), id.as_bytes()].concat();
        self.add(ObjectType::Tree, &(0..width).flat_map(entry).collect::<Vec<_>>())
    }

    fn file(&mut self, size: u64) -> Oid {
        self.add(ObjectType::Blob, &vec![0; size as usize])
    }

    /// Without its checksum.
    fn bytes(&self) -> Vec<u8> {
        [b"PACK\0\0\0\x02", &self.count.to_be_bytes()[..], &self.entries].concat()
    }

    fn measure(&self) -> Result<()> {
        pack::measure(&self.bytes()[..], limits::inflation(DISK))
    }

    /// Sends it as a guest would, with a first commit of `tree`.
    async fn admit(&mut self, tree: Oid) -> Result<()> {
        let who = "A <a@mail.test> 1 +0000";
        let commit = format!("tree {tree}\nauthor {who}\ncommitter {who}\n\nWork\n");
        let commit = self.add(ObjectType::Commit, commit.as_bytes()).to_string();
        let folder = tempfile::tempdir()?;
        let (root, pack) = (folder.path(), folder.path().join("pack"));
        fs::write(&pack, self.bytes())?;
        let sum = String::from_utf8(std::process::Command::new("sha1sum").arg(&pack).output()?.stdout)?;
        fs::File::options().append(true).open(&pack)?.write_all(super::parse_id(&sum[..40])?.as_bytes())?;

        let stage = Stage::at(root.into());
        Repository::init_bare(stage.history())?;
        let repo = Repo {
            git: Git::find(&Host::new(Default::default(), root.into(), "yolo".into()))?,
            git_dir: root.into(),
            common_dir: root.into(),
            objects: root.into(),
            checkout: None,
            made_in: None,
            subfolder: "".into(),
            object_format: "sha1".into(),
            config: Vec::new(),
        };
        let base = Base::default();
        let parcel = Parcel {
            pack,
            sent: Collected {
                commits: vec![Commits { workspace: commit, ..Commits::default() }],
                ..Collected::default()
            },
            disk: DISK,
            earlier: root.into(),
        };
        Quarantine::admit(&repo, &stage, root.join("quarantine.git"), &base, parcel).await.map(drop)
    }
}

#[track_caller]
fn assert_over(result: Result<()>, limit: Limit) {
    let error = result.unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&limit), "{error:#}");
}

#[test]
fn counts_and_sizes_are_refused_at_their_headers() {
    assert_over(Pack { count: 2_500_001, ..Pack::default() }.measure(), limits::OBJECTS);
    for (code, limit) in [(1, limits::COMMIT_SIZE), (2, limits::TREE_SIZE), (3, limits::inflation(DISK))] {
        assert_over(Pack::default().entry(code, limit.most + 1, b"").measure(), limit);
        // At the limit, it gets as far as the content, which is missing.
        assert!(!Pack::default().entry(code, limit.most, b"").measure().unwrap_err().is::<Limit>());
    }
}

#[test]
fn the_results_of_deltas_count_as_what_they_are() {
    let repeated = |kind, size, deltas, times| {
        let mut pack = Pack::default();
        pack.add(kind, &vec![0; size as usize]);
        (0..deltas).for_each(|_| _ = pack.delta(size, times));
        pack.measure()
    };
    repeated(ObjectType::Blob, MIB, 63, 64).unwrap();
    assert_over(repeated(ObjectType::Blob, MIB, 64, 64), limits::inflation(DISK));
    assert_over(repeated(ObjectType::Blob, MIB, 1, 65), limits::DELTA_SIZE);
    assert_over(repeated(ObjectType::Tree, MIB, 16, 64), limits::ALL_TREES_SIZE);
    assert_over(repeated(ObjectType::Commit, MIB, 1, 2), limits::COMMIT_SIZE);
    assert_over(repeated(ObjectType::Commit, MIB, 128, 1), limits::ALL_COMMITS_SIZE);

    let mut pack = Pack::default();
    pack.file(65 * MIB);
    assert_over(pack.delta(1, 1).measure(), limits::DELTA_SIZE);
}

#[test]
fn commits_are_counted() {
    let (mut pack, content) = (Pack::default(), deflate(b"x"));
    (0..limits::COMMITS.most).for_each(|_| _ = pack.entry(1, 1, &content));
    pack.measure().unwrap();
    assert_over(pack.entry(1, 1, &content).measure(), limits::COMMITS);
}

#[test]
fn a_header_cannot_hide_a_size_or_a_base() {
    let refusal = |pack: &mut Pack| pack.measure().unwrap_err().to_string();
    assert_eq!(refusal(Pack::default().entry(3, 1, &deflate(&[0; 1000]))), "it is malformed");
    assert_eq!(refusal(Pack::default().delta(1, 1)), "it is malformed");
    assert!(refusal(Pack::default().entry(7, 1, &[0; 30])).contains("kind of object"));
}

#[test]
fn no_damage_to_a_pack_makes_the_measuring_panic_or_pass_a_cut_one() {
    let (mut pack, mut rng) = (Pack::default(), fastrand::Rng::with_seed(4));
    pack.file(5000);
    let whole = pack.delta(100, 300).delta(7, 2).bytes();
    for _ in 0..5000 {
        assert!(pack::measure(&whole[..rng.usize(..whole.len())], limits::inflation(DISK)).is_err());
        let (mut damaged, at) = (whole.clone(), rng.usize(..whole.len()));
        damaged.splice(at..=at, vec![rng.u8(..) | rng.choice([0, 0x80]).unwrap(); rng.usize(..12)]);
        let _ = pack::measure(&damaged[..], limits::inflation(DISK));
    }
}

#[tokio::test]
async fn git_takes_the_deltas_that_pass_and_a_file_too_large_for_a_delta() {
    let mut pack = Pack::default();
    let large = pack.file(80 * MIB);
    pack.file(MIB);
    let tree = pack.delta(MIB, 64).tree(FILE, large, 3, 1);
    pack.admit(tree).await.unwrap();
}

#[tokio::test]
async fn what_a_few_trees_describe_is_limited() {
    // Each level is the width of a folder and the length of its names, from the deepest.
    let nested = async |size, levels: &[(usize, usize)]| {
        let mut pack = Pack::default();
        let (mut id, mut mode) = (pack.file(size), FILE);
        for &(width, length) in levels {
            (id, mode) = (pack.tree(mode, id, width, length), FOLDER);
        }
        pack.admit(id).await
    };
    nested(1, &[(1, 1); 2048]).await.unwrap();
    assert_over(nested(1, &[(1, 1); 2049]).await, limits::DEPTH);
    assert_over(nested(1, &[(1, 250); 17]).await, limits::PATH_LENGTH);
    assert_over(nested(1, &[(300, 2000); 2]).await, limits::ALL_PATHS_LENGTH);
    assert_over(nested(1, &[(64, 2); 5]).await, limits::CHANGED_PATHS);
    assert_over(nested(MIB, &[(70, 2); 2]).await, limits::inflation(DISK));
}

#[test]
fn comparing_a_wide_folder_costs_its_width() {
    let folder = tempfile::tempdir().unwrap();
    let repository = Repository::init_bare(&folder).unwrap();
    let (mut tree, file) = (repository.treebuilder(None).unwrap(), repository.blob(b"").unwrap());
    (0..10).for_each(|name| _ = tree.insert(name.to_string(), file, 0o100644).unwrap());
    let mut extent = Extent::new(&repository, limits::inflation(DISK)).unwrap();
    extent.entries.add(limits::ENTRIES.most - 15).unwrap();
    extent.add(None, tree.write().unwrap()).unwrap();
    assert_over(extent.add(None, tree.write().unwrap()), limits::ENTRIES);
}

#[tokio::test]
async fn ids_of_absent_objects_cannot_fill_the_hosts_memory() {
    let (mut pack, mut last) = (Pack::default(), None);
    for tree in 0..20u32 {
        let entry = |name: u32| {
            let id = [name.wrapping_mul(0x9e37_79b9).wrapping_add(tree), tree, 1, 1, 1].map(u32::to_le_bytes);
            [format!("{FILE} {name:06}\0").as_bytes(), id.as_flattened()].concat()
        };
        last = Some(pack.add(ObjectType::Tree, &(0..1_000_000).flat_map(entry).collect::<Vec<_>>()));
    }
    assert_over(pack.admit(last.unwrap()).await, limits::CHECK_MEMORY);
}
