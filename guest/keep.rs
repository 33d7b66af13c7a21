//! Sending the files that the user wants kept, which git would ignore.

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use yolo_protocol::link::{Opener, Purpose};
use yolo_protocol::message::{Artefacts, Wanted};

use crate::workspace::CHANGES;

const MAX_LEFT_OUT_NAMED: usize = 20;

/// Only what the command wrote counts, so nothing of the base, of a layer or of `--copy` is sent as it came.
pub async fn send(wanted: &Wanted, link: &Opener) -> Result<Artefacts> {
    let mut stream = link.open(Purpose::Pack).await?;
    let (mut sent, mut room) = (Artefacts::default(), wanted.most_bytes);
    for (path, size) in matching(wanted)? {
        let name = path.to_string_lossy().into_owned();
        if size > room || sent.files.len() == wanted.most_files {
            sent.left_out.extend((sent.left_out.len() < MAX_LEFT_OUT_NAMED).then_some(name));
            continue;
        }
        let file = tokio::fs::File::open(Path::new(CHANGES).join(path)).await?.take(size);
        let size = tokio::io::copy_buf(&mut BufReader::with_capacity(64 << 10, file), &mut stream).await?;
        room -= size;
        sent.files.push((name, size));
    }
    stream.shutdown().await?;
    Ok(sent)
}

fn matching(wanted: &Wanted) -> Result<Vec<(PathBuf, u64)>> {
    let patterns = wanted.globs.iter().map(|glob| parts(glob.as_ref())).collect::<Result<Vec<_>>>()?;
    let (mut found, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(Path::new(CHANGES).join(&folder))? {
            let entry = entry?;
            let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
            if path.ends_with(".git") || wanted.without.iter().any(|out| path == Path::new(out)) {
                continue;
            } else if kind.is_dir() {
                folders.push(path);
            } else if kind.is_file() {
                let names = parts(&path)?;
                if patterns.iter().any(|pattern| covers(pattern, &names)) {
                    found.push((path, entry.metadata()?.len()));
                }
            }
        }
    }
    found.sort();
    Ok(found)
}

fn parts(path: &Path) -> Result<Vec<CString>> {
    path.iter().filter(|name| *name != ".").map(|name| Ok(CString::new(name.as_bytes())?)).collect()
}

/// Whether the pattern matches the path, or a folder above it.
fn covers(pattern: &[CString], path: &[CString]) -> bool {
    match (pattern, path) {
        ([], _) => true,
        (_, []) => false,
        ([any, rest @ ..], [_, deeper @ ..]) if any.as_bytes() == b"**" => {
            covers(rest, path) || covers(pattern, deeper)
        }
        ([glob, rest @ ..], [name, deeper @ ..]) => {
            // SAFETY: both are C strings, which it only reads.
            let matches = unsafe { libc::fnmatch(glob.as_ptr(), name.as_ptr(), 0) } == 0;
            matches && covers(rest, deeper)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_what_it_matches_and_all_below_that() {
        let covered =
            |glob: &str, path: &str| covers(&parts(glob.as_ref()).unwrap(), &parts(path.as_ref()).unwrap());
        assert!(
            covered("**/*.png", "a.png") && covered("**/*.png", "a/b/.c.png") && covered("./out", "out/a/b")
        );
        assert!(
            !covered("./*.png", "a/b.png") && !covered("out/*.x", "out") && !covered("**/out", "outer/a")
        );
    }
}
