//! What a repository's own files say that it needs: toolchains, a setup command and a check.

use std::collections::BTreeMap;
use std::path::Path;

/// A line of [`Tools::script`]'s output that starts with this is told to the user on every run.
pub const NOTE: &str = "yolo-note: ";

/// A commit's files that [`is_marker`] picks, by their paths from the top. Those that [`is_read`] picks have their
/// text, unless it is over 1 MiB, a link or not text.
pub type Files = BTreeMap<String, Option<String>>;

pub struct Surroundings<'a> {
    /// Where yolo was called, below the top.
    pub subfolder: &'a Path,
    /// Whether the system is the user's image, and not the base system.
    pub has_image: bool,
}

#[derive(Default)]
pub struct Project {
    /// What was found, in one line.
    pub summary: Option<String>,
    pub notices: Vec<String>,
    pub tools: Tools,
    /// A bash script for the top of the workspace, run with `-eo pipefail`.
    pub setup: Option<String>,
    /// Besides every [`is_lockfile`], the paths whose change runs setup again.
    pub inputs: Vec<String>,
    /// Folders in the guest for the front of the PATH, and variables. They hold with a setup of the user's own too.
    pub path: Vec<String>,
    pub env: Vec<(String, String)>,
    pub check: Option<String>,
}

#[derive(Default)]
pub struct Tools {}

impl Tools {
    /// The bash script, run with `-eo pipefail`, that installs these and the Debian `packages`, if there is any.
    pub fn script(&self, _packages: &[String]) -> Option<String> {
        None
    }
}

/// Whether [`detect`] needs to know of this file. It is asked of every path in the repository.
pub fn is_marker(_path: &str) -> bool {
    false
}

/// Whether it needs a marker's text too.
pub fn is_read(_path: &str, _subfolder: &Path) -> bool {
    false
}

/// Whether this is any package manager's lockfile, detected or not.
pub fn is_lockfile(path: &str) -> bool {
    path.ends_with(".lock")
}

pub fn detect(_files: &Files, _surroundings: &Surroundings) -> Project {
    Project::default()
}

/// For the setting `packages`.
pub fn debian_package(text: &str) -> Result<String, String> {
    Ok(text.into())
}
