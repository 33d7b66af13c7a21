//! Container images, put together from files.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// It takes any path, even one that a careful writer would refuse.
pub struct Tar(tar::Builder<Vec<u8>>);

impl Tar {
    pub fn new() -> Self {
        Self(tar::Builder::new(Vec::new()))
    }

    /// `content` is a link's target.
    pub fn entry(mut self, kind: EntryType, path: &str, mode: u32, owner: u64, content: &[u8]) -> Self {
        let mut header = Header::new_ustar();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        let (content, target) = if kind.is_file() { (content, &[][..]) } else { (&[][..], content) };
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(owner);
        header.set_gid(owner);
        header.set_mtime(1_500_000_000);
        header.set_size(content.len() as u64);
        header.set_cksum();
        self.0.append(&header, content).unwrap();
        self
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, 0o755, 0, content.as_ref())
    }

    pub fn link(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, path, 0o777, 0, target.as_bytes())
    }

    /// For the next entry.
    pub fn attribute(mut self, name: &str, value: &[u8]) -> Self {
        self.0.append_pax_extensions([(format!("SCHILY.xattr.{name}").as_str(), value)]).unwrap();
        self
    }

    pub fn finish(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }
}

#[derive(Clone)]
pub struct Image {
    pub manifest: Value,
    pub blobs: BTreeMap<String, Vec<u8>>,
}

impl Image {
    /// The layers are stored in turn with gzip, with zstd and as they are.
    pub fn new(architecture: &str, env: &[&str], layers: &[Vec<u8>]) -> Self {
        let mut image = Self { manifest: Value::Null, blobs: BTreeMap::new() };
        let diff_ids = Vec::from_iter(layers.iter().map(|layer| digest(layer)));
        let config = json!({
            "os": "linux", "architecture": architecture, "config": {"Env": env},
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        });
        let config = image.add("config.v1+json", config.to_string().into());
        let layers = Vec::from_iter(layers.iter().enumerate().map(|(number, layer)| match number % 3 {
            0 => image.add("layer.v1.tar+gzip", gzip(layer)),
            1 => image.add("layer.v1.tar+zstd", zstd::encode_all(&layer[..], 1).unwrap()),
            _ => image.add("layer.v1.tar", layer.clone()),
        }));
        image.manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers});
        image
    }

    /// Returns the blob's descriptor.
    pub fn add(&mut self, kind: &str, bytes: Vec<u8>) -> Value {
        let kind = format!("application/vnd.oci.image.{kind}");
        let descriptor = json!({"mediaType": kind, "digest": digest(&bytes), "size": bytes.len()});
        self.blobs.insert(digest(&bytes), bytes);
        descriptor
    }

    pub fn layer_digest(&self, number: usize) -> String {
        self.manifest["layers"][number]["digest"].as_str().unwrap().into()
    }

    /// The files of an OCI layout that holds these images, each under a name.
    pub fn layout(images: &[(&str, &Self)]) -> BTreeMap<String, Vec<u8>> {
        let mut files = BTreeMap::from([("oci-layout".into(), br#"{"imageLayoutVersion":"1.0.0"}"#.into())]);
        let manifests = Vec::from_iter(images.iter().map(|&(name, image)| {
            let mut image = image.clone();
            let mut entry = image.add("manifest.v1+json", image.manifest.to_string().into());
            entry["annotations"] = json!({"org.opencontainers.image.ref.name": name});
            let blobs = image.blobs.into_iter();
            files.extend(blobs.map(|(digest, bytes)| (format!("blobs/{}", digest.replace(':', "/")), bytes)));
            entry
        }));
        files.insert(
            "index.json".into(),
            json!({"schemaVersion": 2, "manifests": manifests}).to_string().into(),
        );
        files
    }

    /// As an OCI archive.
    pub fn save(&self, path: &Path) {
        let files = Self::layout(&[("latest", self)]);
        fs::write(path, files.iter().fold(Tar::new(), |tar, (path, bytes)| tar.file(path, bytes)).finish())
            .unwrap();
    }
}
