//! One folder of a commit's files.

use std::collections::BTreeSet;

use yolo_protocol::layout::WORKSPACE;

use super::Files;
use super::markers::is_aside;

#[derive(Clone)]
pub struct Folder<'a> {
    files: &'a Files,
    /// From the top, for which it is empty.
    pub path: String,
}

impl<'a> Folder<'a> {
    pub fn new(files: &'a Files, path: &str) -> Self {
        Self { files, path: path.into() }
    }

    pub fn top(&self) -> Self {
        Self::new(self.files, "")
    }

    pub fn is_top(&self) -> bool {
        self.path.is_empty()
    }

    /// No PATH could name a folder with a colon, and no line one with a control character.
    pub fn may_be_project(&self) -> bool {
        !self.path.split('/').any(is_aside) && !self.path.contains(|c: char| c == ':' || c.is_control())
    }

    pub fn contains(&self, other: &Self) -> bool {
        other.ancestors().any(|folder| folder.path == self.path)
    }

    /// Itself first, and the top last.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<'a> {
        std::iter::successors(Some(self.clone()), |folder| {
            let parent = folder.path.rsplit_once('/').map_or("", |(parent, _)| parent);
            (!folder.is_top()).then(|| Self::new(folder.files, parent))
        })
    }

    /// Those that may be projects.
    pub fn children(&self) -> Vec<Self> {
        let names = BTreeSet::from_iter(self.files().filter_map(|path| Some(path.split_once('/')?.0)));
        let children = names.into_iter().map(|name| Self::new(self.files, &self.join(name)));
        children.filter(Self::may_be_project).collect()
    }

    /// The files at any depth, by their paths from here.
    pub fn files(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let prefix = self.join("");
        self.files.range(prefix.clone()..).map_while(move |(path, _)| path.strip_prefix(&prefix))
    }

    /// The paths from the top of the files with these names, here and in the projects below.
    pub fn named(&self, names: &[&str]) -> Vec<String> {
        let counts = |path: &&str| {
            let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
            names.contains(&name) && !folders.split('/').any(is_aside)
        };
        self.files().filter(counts).map(|path| self.join(path)).collect()
    }

    /// The paths from the top of those of these files that are here.
    pub fn present(&self, names: &[&str]) -> Vec<String> {
        names.iter().filter(|name| self.has(name)).map(|name| self.join(name)).collect()
    }

    pub fn join(&self, name: &str) -> String {
        if self.is_top() { name.into() } else { format!("{}/{name}", self.path) }
    }

    pub fn in_guest(&self, name: &str) -> String {
        format!("{WORKSPACE}/{}", self.join(name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.files.contains_key(&self.join(name))
    }

    /// Empty if the file is missing or was not read.
    pub fn text(&self, name: &str) -> &'a str {
        self.files.get(&self.join(name)).and_then(Option::as_deref).unwrap_or_default()
    }

    /// Null if the file is missing or broken. It can be indexed by any key.
    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(self.text(name)).unwrap_or_default()
    }

    /// As [`Self::json`].
    pub fn toml(&self, name: &str) -> serde_json::Value {
        let table = self.text(name).parse::<toml::Table>().ok();
        table.and_then(|table| serde_json::to_value(table).ok()).unwrap_or_default()
    }
}
