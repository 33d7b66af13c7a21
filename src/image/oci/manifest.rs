//! An image's JSON documents: from an index to this platform's layers and variables.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::digest::{Digest, corrupt};
use crate::error::Problem;
use crate::{arch, text};

/// Images name it as Debian does.
const ARCHITECTURE: &str = arch::DEBIAN;
/// What registries accept for a manifest. Configs, with their history, are held to it too.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
/// Twice what Docker can mount.
const MAX_LAYERS: usize = 256;
const MAX_NESTED_INDEXES: usize = 4;
/// Well within what a command's environment may take.
const MAX_ENV_BYTES: usize = 120 << 10;

pub struct Image {
    pub layers: Vec<Layer>,
    pub env: Vec<(String, String)>,
}

#[derive(Clone)]
pub struct Layer {
    /// In an archive.
    pub path: String,
    /// Of the stored bytes. Older versions of `docker save` give none.
    pub digest: Option<Digest>,
    pub size: u64,
    /// Of the plain tar.
    pub diff_id: Digest,
}

/// An index, or an image's manifest.
#[derive(Deserialize)]
pub struct Manifest {
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

/// Its `urls` are not read: they would have the host fetch from wherever an image says.
#[derive(Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    size: u64,
    platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Platform {
    os: Option<String>,
    architecture: Option<String>,
    variant: Option<String>,
}

#[derive(Deserialize)]
pub struct Config {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Process>,
    rootfs: Option<Rootfs>,
}

#[derive(Deserialize)]
struct Process {
    #[serde(rename = "Env")]
    env: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Rootfs {
    diff_ids: Option<Vec<Digest>>,
}

#[derive(Clone, Copy)]
pub enum Document {
    Manifest,
    Config,
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    let invalid = |error: serde_json::Error| corrupt(text::headline(&error.to_string(), 200));
    serde_json::from_slice(bytes).map_err(invalid).with_context(|| format!("its {what}"))
}

impl Manifest {
    pub async fn resolve(
        mut self,
        read: impl AsyncFn(Document, &Digest) -> Result<Vec<u8>>,
    ) -> Result<Image> {
        let checked = async |document, digest: &Digest| -> Result<Vec<u8>> {
            let bytes = read(document, digest).await?;
            digest.check(&bytes).map(|()| bytes)
        };
        for _ in 0..MAX_NESTED_INDEXES {
            let Some(index) = &self.manifests else { break };
            let bytes = checked(Document::Manifest, &choose(index)?.digest).await.context("its manifest")?;
            self = parse(&bytes, "manifest")?;
        }
        let Some(config) = self.config else { bail!(not_an_image()) };
        let config = checked(Document::Config, &config.digest).await.context("its config")?;
        let blobs = self.layers.into_iter().flatten();
        parse::<Config>(&config, "config")?
            .image(blobs.map(|blob| (blob.digest.path(), Some(blob.digest), blob.size)).collect())
    }
}

/// The plainest variant, since an emulated processor lacks what the others need.
fn choose(index: &[Descriptor]) -> Result<&Descriptor> {
    let fitting = index.iter().filter(|entry| entry.platform.as_ref().is_none_or(Platform::fits));
    let chosen = fitting.min_by_key(|entry| {
        (entry.platform.is_none(), entry.platform.as_ref().and_then(|platform| platform.variant.as_ref()))
    });
    ensure!(!index.is_empty(), not_an_image());
    Ok(chosen.ok_or_else(|| wrong_platform(index.iter().filter_map(|entry| entry.platform.as_ref())))?)
}

impl Platform {
    fn fits(&self) -> bool {
        let allows =
            |field: &Option<String>, own| field.as_deref().is_none_or(|name| ["", own].contains(&name));
        allows(&self.os, "linux") && allows(&self.architecture, ARCHITECTURE)
    }
}

impl Config {
    /// Takes each stored layer's path, digest and size.
    pub fn image(self, blobs: Vec<(String, Option<Digest>, u64)>) -> Result<Image> {
        ensure!(self.platform.fits(), wrong_platform([&self.platform]));
        let diff_ids = self.rootfs.ok_or_else(not_an_image)?.diff_ids.unwrap_or_default();
        ensure!(
            diff_ids.len() == blobs.len(),
            corrupt(format!(
                "it has {}, and its config lists {}",
                text::count(blobs.len(), "layer"),
                diff_ids.len()
            ))
        );
        ensure!(blobs.len() <= MAX_LAYERS, Problem::bare(format!("it has more than {MAX_LAYERS} layers")));
        let layers = blobs.into_iter().zip(diff_ids);
        let layers = layers.map(|((path, digest, size), diff_id)| Layer { path, digest, size, diff_id });

        let env = self.config.and_then(|process| process.env).unwrap_or_default();
        let is_modest = env.iter().map(String::len).sum::<usize>() <= MAX_ENV_BYTES;
        ensure!(
            is_modest,
            Problem::bare(format!("its variables take more than {} KiB", MAX_ENV_BYTES >> 10))
        );
        let env = env.iter().filter(|pair| !pair.contains('\0')).filter_map(|pair| pair.split_once('='));
        let env = env.filter(|(name, _)| !name.is_empty()).map(|(name, value)| (name.into(), value.into()));
        Ok(Image { layers: layers.collect(), env: env.collect() })
    }
}

fn wrong_platform<'a>(offered: impl IntoIterator<Item = &'a Platform>) -> Problem {
    let name = |platform: &Platform| {
        [&platform.os, &platform.architecture].map(|part| part.as_deref().unwrap_or("unknown")).join("/")
    };
    // That is how an index lists its attestations.
    let names =
        offered.into_iter().map(name).filter(|name| name != "unknown/unknown").collect::<BTreeSet<_>>();
    Problem::usage(
        format!(
            "it is built for {}, and the VM is linux/{}",
            text::names(&Vec::from_iter(names)),
            ARCHITECTURE
        ),
        format!("choose another tag, or build it with --platform linux/{}", ARCHITECTURE),
    )
}

fn not_an_image() -> Problem {
    Problem::usage(
        "it is not a container image in the OCI format or Docker's second one",
        "name an image that docker run could start",
    )
}
