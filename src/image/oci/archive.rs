//! An image on this machine: an OCI layout or the output of `docker save`, as a folder or a tar.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use rustix::fs::{Mode, OFlags};
use serde::Deserialize;

use super::Store;
use super::digest::{Digest, corrupt};
use super::layer::{Blob, Room, aside, pour};
use super::manifest::{Config, Descriptor, Image, Layer, MAX_DOCUMENT_BYTES, Manifest, parse};
use crate::error::Problem;
use crate::text;

const MAX_MEMBERS: usize = 20_000;
const NAME_ANNOTATIONS: [&str; 2] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

pub struct Archive<'a> {
    path: &'a Path,
    tag: Option<&'a str>,
    /// A folder has none.
    members: Option<HashMap<PathBuf, Blob>>,
}

/// An image in the list that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

impl<'a> Archive<'a> {
    /// A compressed archive takes room in `spare` for as long as it is open.
    pub async fn open(path: &'a Path, tag: Option<&'a str>, spare: &Path, limit: ByteSize) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self { path, tag, members: None });
        }
        let (mut whole, spare) = (open_file(path)?, spare.to_owned());
        let members = aside(move |abandoned| {
            if let Some(decompressor) = whole.decompressor()? {
                let mut plain = tempfile::tempfile_in(spare)?;
                pour(decompressor, &mut plain, &Room::new(limit), abandoned)?;
                plain.rewind()?;
                whole = Blob::whole(plain)?;
            }
            members_of(whole)
        });
        Ok(Self { path, tag, members: Some(members.await?) })
    }

    fn find(&self, name: &str) -> Result<Blob> {
        let path = confined(name.as_ref());
        let found = match &self.members {
            Some(members) => members.get(&path).cloned(),
            None => open_file(&self.path.join(path)).ok(),
        };
        Ok(found.ok_or_else(|| corrupt(format!("{} is missing", text::names(&[name]))))?)
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        let (mut blob, mut bytes) = (self.find(name)?, Vec::new());
        ensure!(blob.size <= MAX_DOCUMENT_BYTES, corrupt(format!("{} is too large", text::names(&[name]))));
        blob.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Keeps those that the tag names. Without one, all must be the same image, for one platform or several.
    fn select<T>(
        &self,
        all: &mut Vec<T>,
        names: impl Fn(&T) -> Vec<String>,
        same: fn(&T, &T) -> bool,
    ) -> Result<()> {
        let known = Vec::from_iter(
            all.iter().filter_map(|each| names(each).into_iter().next()).collect::<BTreeSet<_>>(),
        );
        let hint = format!("choose one with --image oci:PATH:NAME; it has {}", text::names(&known));
        let Some(tag) = self.tag else {
            let is_one = known.len() <= 1 || all.iter().all(|each| same(each, &all[0]));
            ensure!(is_one, Problem::usage("it holds several images", hint));
            return Ok(());
        };
        let endings = [format!("/{tag}"), format!(":{tag}"), format!("/{tag}:latest")];
        let is_exact = |name: &String| name == tag || *name == format!("{tag}:latest");
        let has_exact = all.iter().flat_map(&names).any(|name| is_exact(&name));
        let fits = |name: &String| {
            if has_exact { is_exact(name) } else { endings.iter().any(|end| name.ends_with(end)) }
        };
        all.retain(|each| names(each).iter().any(fits));
        ensure!(!all.is_empty(), Problem::usage("it holds no image of that name", hint));
        Self { path: self.path, tag: None, members: None }.select(all, names, same)
    }

    fn saved_by_docker(&self) -> Result<Image> {
        let mut all = parse::<Vec<Saved>>(&self.read("manifest.json")?, "manifest")?;
        let names = |saved: &Saved| saved.repo_tags.clone().unwrap_or_default();
        self.select(&mut all, names, |one, other| one.config == other.config)?;
        let saved = all.first().ok_or_else(not_an_archive)?;

        // Its file is named after its digest, in one of several ways.
        let digits = saved.config.trim_end_matches(".json").rsplit(['/', ':']).next().unwrap_or_default();
        let config = self.read(&saved.config)?;
        Digest::try_from(format!("sha256:{digits}"))?.check(&config).context("its config")?;
        let blobs = saved.layers.iter().map(|path| Ok((path.clone(), None, self.find(path)?.size)));
        parse::<Config>(&config, "config")?.image(blobs.collect::<Result<_>>()?)
    }
}

impl Store for Archive<'_> {
    async fn image(&self) -> Result<Image> {
        if self.find("index.json").is_err() {
            ensure!(self.find("manifest.json").is_ok(), not_an_archive());
            return self.saved_by_docker();
        }
        let mut index = parse::<Manifest>(&self.read("index.json")?, "index")?;
        let names = |entry: &Descriptor| {
            NAME_ANNOTATIONS.iter().filter_map(|key| entry.annotations.as_ref()?.get(*key).cloned()).collect()
        };
        self.select(index.manifests.get_or_insert_default(), names, |one, other| one.digest == other.digest)?;
        index.resolve(async |_, digest| self.read(&digest.path())).await
    }

    async fn blob(&self, layer: &Layer, _: &Path) -> Result<Blob> {
        self.find(&layer.path)
    }
}

/// Opening a FIFO would wait for a writer.
fn open_file(path: &Path) -> Result<Blob> {
    let file = File::from(rustix::fs::open(
        path,
        OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )?);
    ensure!(
        file.metadata()?.is_file(),
        Problem::usage("it is not a file or a folder", "save the image to a file")
    );
    Ok(Blob::whole(file)?)
}

/// Where each file lies in the tar. Nothing is extracted.
fn members_of(Blob { file, size, .. }: Blob) -> Result<HashMap<PathBuf, Blob>> {
    let (mut members, mut links) = (HashMap::new(), Vec::new());
    let mut archive = tar::Archive::new(&*file);
    // Raw, or the reader would hold an extended header of any size in memory. An image's names need none.
    for (count, entry) in archive.entries_with_seek()?.raw(true).enumerate() {
        let entry = match entry {
            Err(_) if count == 0 => bail!(not_an_archive()),
            _ if count >= MAX_MEMBERS => bail!(not_an_archive()),
            Ok(entry) if entry.raw_file_position().saturating_add(entry.size()) <= size => entry,
            _ => bail!(corrupt("the archive is damaged or cut short")),
        };
        let (path, kind) = (confined(&entry.path()?), entry.header().entry_type());
        if let Some(target) = entry.link_name()? {
            // `docker save` stores a repeated layer as a link.
            let folder = path.parent().filter(|_| kind.is_symlink()).unwrap_or("".as_ref());
            links.push((confined(&folder.join(target)), path));
        } else if kind.is_file() {
            members.insert(
                path,
                Blob { file: file.clone(), start: entry.raw_file_position(), size: entry.size() },
            );
        }
    }
    for (target, path) in links {
        members.extend(members.get(&target).cloned().map(|blob| (path, blob)));
    }
    Ok(members)
}

/// The path from the archive's top, which it cannot climb out of.
fn confined(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut confined, part| {
        match part {
            Component::Normal(name) => confined.push(name),
            Component::ParentDir => drop(confined.pop()),
            _ => {}
        }
        confined
    })
}

fn not_an_archive() -> Problem {
    Problem::usage(
        "it is not an OCI archive or layout, nor the output of docker save",
        "make one with: docker save IMAGE -o image.tar",
    )
}
