//! Turning this VM's scratch disk into a layer for later ones.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::FileType;
use yolo_protocol::checkout::ignore_rule;
use yolo_protocol::layout::{SHARE, share};
use yolo_protocol::message::{Exec, Sealed, SystemFile};

use crate::layers::{self, kind_of};
use crate::system;
use crate::workspace::{self, SCRATCH};

const MAX_CHANGED_NAMED: usize = 20;
/// Git tries every rule on every untracked path, so a folder with more files than this gets one rule.
const MAX_RULES_FOR_FOLDER: usize = 200;

/// How things stood before the command that builds the layer.
#[derive(Default)]
pub struct Before {
    /// What was written for this run alone.
    files: Vec<SystemFile>,
    /// The tracked paths that differ from the base's, and when each last changed.
    checked_out: HashMap<PathBuf, (i64, i64)>,
    /// The files and folders of the base that the commit lacks.
    pub removed: HashSet<PathBuf>,
}

impl Before {
    pub fn note(exec: &Exec) -> Result<Self> {
        Ok(Self { files: exec.files.clone(), ..Self::of_checkout()? })
    }

    pub fn of_checkout() -> Result<Self> {
        let mut before = Self::default();
        let mut folders = Vec::from_iter(Path::new(workspace::CHANGES).exists().then(PathBuf::new));
        while let Some(folder) = folders.pop() {
            for (path, found) in entries(&folder)? {
                if found.is_dir() {
                    folders.push(path);
                } else if is_whiteout(&found) {
                    before.removed.insert(path);
                } else {
                    before.checked_out.insert(path, change_time(&found));
                }
            }
        }
        Ok(before)
    }
}

pub fn seal(before: &Before) -> Result<Sealed> {
    fs::create_dir_all(system::CHANGES)?;
    before.files.iter().try_for_each(take_back)?;
    let mut changed = Vec::new();
    if Path::new(workspace::CHANGES).exists() {
        let rules = sift(Path::new(""), before, &mut changed)?;
        // The rules before these may lack their last line break.
        fs::write(
            Path::new(SCRATCH).join(layers::RULES),
            [b"\n# What setup made\n".into(), rules.concat()].concat(),
        )?;
        let list = changed.iter().map(|path| [path.as_os_str().as_bytes(), b"\0"].concat());
        fs::write(Path::new(SCRATCH).join(layers::CHANGED), list.collect::<Vec<_>>().concat())?;
    }
    let disk = File::open(SCRATCH)?;
    rustix::fs::syncfs(&disk)?;
    changed.sort();
    let named = changed.iter().take(MAX_CHANGED_NAMED).map(|path| path.to_string_lossy().into());
    Ok(Sealed { changed: named.collect() })
}

/// Each run adds its own certificate and registries, so the layer must not hold this run's.
fn take_back(SystemFile { path, text }: &SystemFile) -> Result<()> {
    let file = PathBuf::from(format!("{}{path}", system::CHANGES));
    if kind_of(&file) == Some(FileType::RegularFile) {
        fs::write(&file, layers::without(fs::read(&file)?, text.as_bytes()))?;
    }
    Ok(())
}

/// Leaves only untracked files in a folder of the workspace's changes, and returns rules that ignore them.
fn sift(folder: &Path, before: &Before, changed: &mut Vec<PathBuf>) -> Result<Vec<Vec<u8>>> {
    let mut rules = Vec::new();
    for (path, found) in entries(folder)? {
        let [own, in_base] =
            [Path::new(workspace::CHANGES).into(), worktree()].map(|top: PathBuf| top.join(&path));
        let is_removed = path.ancestors().any(|path| before.removed.contains(path));
        let (tracked, noted) = (kind_of(&in_base).filter(|_| !is_removed), before.checked_out.get(&path));
        if found.is_dir() && noted.is_none() && tracked.is_none_or(|kind| kind == FileType::Directory) {
            // These would hide or borrow from a worktree, which will lie above.
            let marks = ["trusted.overlay.opaque", "trusted.overlay.redirect"];
            let was_marked = marks.map(|mark| rustix::fs::removexattr(&own, mark).is_ok()).contains(&true);
            changed.extend((was_marked && tracked.is_some()).then(|| path.clone()));
            let inner = sift(&path, before, changed)?;
            let is_foreign = tracked.is_none() && kind_of(&own.join(".git")).is_some();
            if tracked.is_none() && inner.len() > MAX_RULES_FOR_FOLDER || is_foreign {
                rules.push(rule(&path));
            } else {
                rules.extend(inner);
            }
        } else if tracked.is_some() || noted.is_some() || is_whiteout(&found) {
            let is_same = match noted {
                Some(&time) => time == change_time(&found),
                None => is_removed || found.is_file() && has_same_content(&own, &in_base),
            };
            changed.extend((!is_same && !path.ends_with(".git")).then_some(path));
            if found.is_dir() { fs::remove_dir_all(own)? } else { fs::remove_file(own)? }
        } else {
            rules.push(rule(&path));
        }
    }
    Ok(rules)
}

fn worktree() -> PathBuf {
    Path::new(SHARE).join(share::WORKTREE)
}

fn entries(folder: &Path) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let entries = fs::read_dir(Path::new(workspace::CHANGES).join(folder))?;
    entries
        .map(|entry| entry.and_then(|entry| Ok((folder.join(entry.file_name()), entry.metadata()?))))
        .collect()
}

fn is_whiteout(file: &Metadata) -> bool {
    file.rdev() == 0 && FileType::from_raw_mode(file.mode()) == FileType::CharacterDevice
}

fn change_time(file: &Metadata) -> (i64, i64) {
    (file.ctime(), file.ctime_nsec())
}

/// Installers often write a lockfile again as it was.
fn has_same_content(one: &Path, other: &Path) -> bool {
    let [one_size, other_size] = [one, other].map(|file| file.symlink_metadata().map(|file| file.len()).ok());
    one_size == other_size && fs::read(one).ok() == fs::read(other).ok()
}

/// A line of `info/exclude` for exactly this path.
fn rule(path: &Path) -> Vec<u8> {
    [&ignore_rule(path)[..], b"\n"].concat()
}
