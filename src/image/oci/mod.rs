//! Container images, from a registry or an archive. The host checks and decompresses their layers, and only a
//! guest ever unpacks one.

mod archive;
mod digest;
mod layer;
mod login;
mod manifest;
mod registry;
#[cfg(test)]
mod tests;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use futures::{StreamExt, TryStreamExt, stream};
use oci_spec::distribution::Reference;

use self::archive::Archive;
use self::layer::{Blob, Room};
use self::manifest::{Image, Layer};
use self::registry::Registry;
use crate::error::Problem;
use crate::event::Reporter;
use crate::host::Host;
use crate::text;

/// As skopeo and Podman spell them.
const ARCHIVE_PREFIXES: [&str; 3] = ["oci:", "oci-archive:", "docker-archive:"];
const ARCHIVE_ENDINGS: [&str; 5] = [".tar", ".tar.gz", ".tgz", ".tar.zst", ".oci"];
const LAYERS_AT_ONCE: usize = 3;

/// What `--image` names.
#[derive(Debug, Clone)]
pub struct Source(Place);

#[derive(Debug, Clone)]
enum Place {
    Registry { written: String, reference: Reference },
    Archive { path: PathBuf, tag: Option<String> },
}

pub struct Fetched {
    pub layers: usize,
    pub env: Vec<(String, String)>,
}

/// Where an image's parts are.
trait Store {
    async fn image(&self) -> Result<Image>;
    /// A store that has to download the layer leaves it at `spare`.
    async fn blob(&self, layer: &Layer, spare: &Path) -> Result<Blob>;
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let archive = |path: &str, tag: Option<&str>| match path {
            "" => Err("the archive's path is missing".into()),
            _ => Ok(Self(Place::Archive { path: path.into(), tag: tag.map(Into::into) })),
        };
        if let Some(rest) = ARCHIVE_PREFIXES.iter().find_map(|prefix| text.strip_prefix(prefix)) {
            return rest.split_once(':').map_or(archive(rest, None), |(path, tag)| archive(path, Some(tag)));
        }
        let name = text.strip_prefix("docker://");
        let is_path =
            text.starts_with(['/', '.']) || ARCHIVE_ENDINGS.iter().any(|ending| text.ends_with(ending));
        if is_path && name.is_none() {
            return archive(text, None);
        }
        Self::in_registry(name.unwrap_or(text)).ok_or_else(|| {
            "expected an image's name in lower case, as in node:22, or an archive's path, as in ./image.tar".into()
        })
    }
}

/// It parses back to the same source.
impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&match &self.0 {
            Place::Registry { written, .. } => written.clone(),
            Place::Archive { path, tag: Some(tag) } => format!("oci:{}:{tag}", path.display()),
            Place::Archive { path, .. } if path.is_absolute() || path.starts_with(".") => {
                path.display().to_string()
            }
            Place::Archive { path, .. } => format!("./{}", path.display()),
        })
    }
}

impl Source {
    /// For text that must never name a file of the host's.
    pub fn in_registry(text: &str) -> Option<Self> {
        let reference = text.parse().ok().filter(|_| text.is_ascii())?;
        let is_ambiguous = ARCHIVE_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
            || ARCHIVE_ENDINGS.iter().any(|ending| text.ends_with(ending));
        let written = if is_ambiguous { format!("docker://{text}") } else { text.into() };
        Some(Self(Place::Registry { written, reference }))
    }

    /// With an archive's relative path taken from `folder`, as for one that a settings file names.
    pub fn anchored(self, folder: &Path) -> Self {
        let Place::Archive { path, tag } = self.0 else { return self };
        Self(Place::Archive { path: folder.join(path).components().collect(), tag })
    }

    /// What the cache knows it by. It asks no server, and it changes when an archive does.
    pub fn identity(&self) -> Result<String> {
        let (path, tag) = match &self.0 {
            Place::Registry { reference, .. } => return Ok(reference.whole()),
            Place::Archive { path, tag } => (path, tag),
        };
        let unreadable = |error| {
            Problem::usage(
                format!("cannot read the image {}: {error}", text::name(path.as_os_str().as_encoded_bytes())),
                "name an OCI archive, an OCI layout's folder, or the output of docker save",
            )
        };
        let path = path.canonicalize().map_err(unreadable)?;
        let stamps = [path.clone(), path.join("index.json"), path.join("manifest.json")].map(|file| {
            let file = fs::metadata(file).ok().filter(fs::Metadata::is_file)?;
            Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        });
        Ok(format!("{path:?} {tag:?} {stamps:?}"))
    }

    /// Writes the layers into `folder` as `0.tar`, `1.tar`..., which together are no larger than `limit`.
    pub async fn fetch(
        &self,
        host: &Host,
        folder: &Path,
        limit: ByteSize,
        reporter: &Reporter,
    ) -> Result<Fetched> {
        let fetch = async {
            reporter.waiting("reading the image");
            match &self.0 {
                Place::Registry { reference, .. } => {
                    let registry = Registry::connect(host, reference, reporter).await?;
                    save(&registry, folder, limit, reporter).await
                }
                Place::Archive { path, tag } => {
                    let archive = Archive::open(path, tag.as_deref(), folder, limit).await?;
                    save(&archive, folder, limit, reporter).await
                }
            }
        };
        let fetched = fetch.await;
        reporter.done_waiting();
        fetched
    }
}

async fn save(store: &impl Store, folder: &Path, limit: ByteSize, reporter: &Reporter) -> Result<Fetched> {
    let Image { layers, env } = store.image().await?;
    let packed = layers.iter().fold(0, |sum, layer| layer.size.saturating_add(sum));
    Room::new(limit).take(packed)?;
    let room = Room::new(limit);
    let save = async |(number, layer): (usize, &Layer)| {
        let spare = folder.join(format!("{number}.download"));
        let save = async {
            let blob = store.blob(layer, &spare).await?;
            layer::expand(blob, layer, folder.join(format!("{number}.tar")), &room).await
        };
        let saved = save.await;
        let _ = fs::remove_file(spare);
        saved.with_context(|| format!("layer {} of {}", number + 1, layers.len()))
    };
    let mut saving = stream::iter(layers.iter().enumerate()).map(save).buffer_unordered(LAYERS_AT_ONCE);
    for done in 0..layers.len() {
        reporter.waiting(format!(
            "fetching the image, {}: {done} of {} layers",
            ByteSize(packed),
            layers.len()
        ));
        saving.try_next().await?;
    }
    Ok(Fetched { layers: layers.len(), env })
}
