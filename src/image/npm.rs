//! A package from the user's npm registry, unpacked in the cache as a layer that guests can only read.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytesize::ByteSize;
use sha2::{Digest, Sha512};
use tokio::process::Command;

use super::cache;
use crate::error::Problem;
use crate::event::Reporter;
use crate::host::{Host, require_space};
use crate::process::{Failed, Run};

const SPACE_FOR_PACKAGE: ByteSize = ByteSize::gib(1);

pub struct Package {
    pub name: String,
    pub version: String,
    /// Fixed here, so that no registry or mirror can swap the program.
    pub integrity: &'static str,
}

impl Package {
    fn folder(&self, host: &Host) -> PathBuf {
        host.cache()
            .join("agents")
            .join(self.name.trim_start_matches('@').replace('/', "-"))
            .join(&self.version)
    }

    pub fn files(&self, host: &Host) -> PathBuf {
        self.folder(host).join("package")
    }

    pub async fn ensure(&self, host: &Host, reporter: &Reporter) -> Result<()> {
        let download = async |target: &Path| self.download(host, target, reporter).await;
        cache::ensure(&self.folder(host), || self.files(host).exists(), &self.name, reporter, download).await
    }

    async fn download(&self, host: &Host, target: &Path, reporter: &Reporter) -> Result<()> {
        let spec = format!("{}@{}", self.name, self.version);
        let mut npm = Command::new(host.require("npm", "npm")?);
        require_space(target, SPACE_FOR_PACKAGE, "XDG_CACHE_HOME")?;
        reporter.info(format!("downloading {spec} with npm, once"));
        reporter.waiting("downloading");

        // With its own prefix, npm reads the user's settings and no project's.
        let download = target.join("download");
        fs::create_dir(&download)?;
        fs::write(download.join("package.json"), "{}")?;
        npm.args(["pack", &spec, "--ignore-scripts", "--loglevel=error", "--cache=cache", "--logs-max=0"]);
        npm.args(["--update-notifier=false", "--fetch-retries=1", "--fetch-retry-mintimeout=1000"]);
        let printed = npm.current_dir(&download).text().await.map_err(|error| {
            let Some(failed) = error.downcast_ref::<Failed>() else { return error };
            let cause = failed.complaint.lines().take(4).collect::<Vec<_>>().join("\n");
            let hint = format!("check npm's registry, proxy and CA settings with: npm view {spec} version");
            Problem::failure(format!("cannot download {spec}:\n{cause}"), hint).into()
        })?;

        let archive = download.join(printed.lines().last().context("npm named no file")?);
        let (integrity, target) = (self.integrity, target.to_owned());
        tokio::task::spawn_blocking(move || unpack(&archive, integrity, &target))
            .await?
            .with_context(|| format!("cannot install {spec}"))?;
        reporter.done_waiting();
        Ok(fs::remove_dir_all(download)?)
    }
}

fn unpack(archive: &Path, integrity: &str, target: &Path) -> Result<()> {
    let found = integrity_of(archive)?;
    ensure!(
        found == integrity,
        Problem::failure(
            format!("the download's hash is {found}, not {integrity}"),
            "the registry served other bytes than were published; see which it is with: npm config get registry",
        )
    );
    Ok(tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?)).unpack(target)?)
}

fn integrity_of(path: &Path) -> io::Result<String> {
    let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
    let mut hash = Sha512::new();
    while let chunk @ [_, ..] = file.fill_buf()? {
        hash.update(chunk);
        let read = chunk.len();
        file.consume(read);
    }
    Ok(format!("sha512-{}", BASE64_STANDARD.encode(hash.finalize())))
}
