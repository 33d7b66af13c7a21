//! The guest's first root: its program, that program's libraries, and a few kernel modules.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cpio::NewcBuilder;
use tokio::process::Command;
use yolo_protocol::layout::MODULES;

use crate::error::Problem;
use crate::host::Host;
use crate::image::base::BaseImage;
use crate::process::Run;

pub const REINSTALL: &str = "install yolo and yolo-guest together, as `cargo install` does";

pub fn guest_program(host: &Host) -> Result<PathBuf> {
    let program = host.program.with_file_name("yolo-guest");
    ensure!(program.is_file(), Problem::failure(format!("{} is missing", program.display()), REINSTALL));
    Ok(program)
}

pub async fn write(host: &Host, image: &BaseImage, target: &Path) -> Result<()> {
    let program = guest_program(host)?;
    // With this variable the loader lists the libraries instead of running the program, as for ldd.
    let listing = Command::new(&program).env_clear().env("LD_TRACE_LOADED_OBJECTS", "1").text().await?;
    let mut files = libraries(&listing);
    files.push(("init".into(), program));
    for module in fs::read_dir(image.modules())? {
        let module = module?;
        files.push((Path::new(MODULES).join(module.file_name()), module.path()));
    }

    let folders = files.iter().flat_map(|(name, _)| name.ancestors().skip(1)).collect::<BTreeSet<_>>();
    let mut archive = BufWriter::new(File::create(target)?);
    for folder in folders.iter().filter(|folder| !folder.as_os_str().is_empty()) {
        NewcBuilder::new(&folder.to_string_lossy())
            .mode(libc::S_IFDIR | 0o755)
            .write(&mut archive, 0)
            .finish()?;
    }
    for (name, source) in &files {
        let content = fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
        let header = NewcBuilder::new(&name.to_string_lossy()).mode(libc::S_IFREG | 0o755);
        let mut entry = header.write(&mut archive, content.len().try_into()?);
        entry.write_all(&content)?;
        entry.finish()?;
    }
    Ok(cpio::newc::trailer(archive)?.flush()?)
}

/// Each library's name in the archive, and its path on the host. The loader itself keeps its path.
fn libraries(listing: &str) -> Vec<(PathBuf, PathBuf)> {
    let library = |line: &str| {
        let (line, _address) = line.trim().rsplit_once(" (")?;
        let (name, path) = line.split_once(" => ").unwrap_or((line, line));
        let name = name.strip_prefix('/').map_or_else(|| Path::new("lib").join(name), PathBuf::from);
        path.starts_with('/').then(|| (name, path.into()))
    };
    listing.lines().filter_map(library).collect()
}
