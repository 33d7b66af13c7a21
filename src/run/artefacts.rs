//! The files of `--keep`. Each lands alone in a folder that yolo numbered, as plain data under a tamed name.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use yolo_protocol::message::{Artefacts, Wanted};

use super::record::Kept;
use super::store::remove_folder;
use crate::repo::globs;
use crate::text::{headline, name};

pub const MAX_BYTES: ByteSize = ByteSize::mib(256);
pub const MAX_FILES: usize = 1000;
const MAX_NAME_CHARS: usize = 100;

pub fn wanted(patterns: &[String], subfolder: &Path, copied: &[PathBuf]) -> Wanted {
    Wanted {
        globs: patterns.iter().flat_map(|pattern| globs(pattern, subfolder)).collect(),
        without: copied.iter().map(OsString::from).collect(),
        most_files: MAX_FILES,
        most_bytes: MAX_BYTES.0,
    }
}

/// Splits `contents`, in which the files follow one another, into `folder`. What was there goes.
pub fn unpack(sent: &Artefacts, mut contents: impl Read, folder: &Path) -> Result<Vec<Kept>> {
    ensure!(sent.files.len() <= MAX_FILES, "the guest sent more than {MAX_FILES} files");
    remove_folder(folder)?;
    let unpack = |(number, (path, size)): (usize, &(String, u64))| {
        let folder = folder.join(number.to_string());
        fs::create_dir_all(&folder)?;
        let file = folder.join(tamed(path));
        let mut target = File::options().write(true).create_new(true).mode(0o600).open(&file)?;
        let size = io::copy(&mut contents.by_ref().take(*size), &mut target)?;
        target.sync_all()?;
        Ok(Kept { path: headline(&name(path.as_bytes()), 500), file: file.display().to_string(), size })
    };
    (1..).zip(&sent.files).map(unpack).collect()
}

/// The end of the file's name, which no tool takes for a path, an option or a hidden file of settings.
fn tamed(path: &str) -> String {
    let is_plain = |character: &char| character.is_ascii_alphanumeric() || "._-".contains(*character);
    let name = path.rsplit('/').next().unwrap_or_default().chars();
    let name = name.map(|character| Some(character).filter(is_plain).unwrap_or('_')).collect::<String>();
    let name = &name[name.len().saturating_sub(MAX_NAME_CHARS)..];
    if name.starts_with(char::is_alphanumeric) { name.into() } else { format!("_{name}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_a_guest_says_its_files_land_in_the_folder() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("kept");
        let paths =
            ["../../x", "/etc/passwd", "a/..", "", ".envrc", "-rf", "\x1b]0;é\0", &"n".repeat(5000), "a/"];
        let files =
            paths.iter().map(|path| (path.to_string(), 2)).chain([("last".into(), u64::MAX)]).collect();
        let kept = unpack(&Artefacts { files, left_out: vec![] }, &[b'x'; 21][..], &folder).unwrap();
        for (number, kept) in (1..).zip(&kept) {
            let file = Path::new(&kept.file);
            assert!(file.is_file() && file.parent().unwrap() == folder.join(format!("{number}")));
            assert!(
                !file.file_name().unwrap().to_str().unwrap().starts_with(['.', '-'])
                    && !kept.path.contains('\x1b')
            );
        }
        assert_eq!((kept.len(), kept[9].size, fs::read_dir(root.path()).unwrap().count()), (10, 3, 1));
    }
}
