//! What a repository's own files say that it needs: toolchains, a setup command and a check.

mod folder;
mod go;
mod markers;
mod node;
mod pins;
mod python;
mod rust;
#[cfg(test)]
mod tests;
mod tools;
mod version;

use std::collections::BTreeMap;
use std::path::Path;

use self::folder::Folder;
pub use self::markers::{is_lockfile, is_marker, is_read};
use self::pins::{Pin, Runtime};
use self::tools::Manager;
pub use self::tools::{Tools, debian_package};
use crate::text::shell_word;

/// A line of [`Tools::script`]'s output that starts with this is told to the user on every run.
pub const NOTE: &str = "yolo-note: ";

const ECOSYSTEMS: [Ecosystem; 4] = [rust::CARGO, go::MODULES, python::PYTHON, node::NODE];
/// Of one ecosystem, in folders side by side. More are a collection, of which a task needs one.
const MAX_NEIGHBOURS: usize = 6;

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

/// The package managers of one language.
struct Ecosystem {
    runtime: Runtime,
    is_project: fn(&Folder) -> bool,
    /// Whether the folder has a lockfile, and so installs by itself.
    is_locked: fn(&Folder) -> bool,
    /// Whether it installs for the projects below it.
    is_workspace: fn(&Folder) -> bool,
    describe: fn(&Folder) -> Part,
}

/// What one project needs. Its commands run in its folder.
#[derive(Default)]
struct Part {
    /// Its package manager's.
    name: &'static str,
    manager: Option<Manager>,
    /// The runtime that its manifest asks for, which counts where no file pins one.
    needs: Option<Pin>,
    steps: Vec<String>,
    check: Option<String>,
    inputs: Vec<String>,
    /// Of an ecosystem's projects, only the first one's count.
    path: Vec<String>,
    env: Vec<(&'static str, String)>,
}

pub fn detect(files: &Files, surroundings: &Surroundings) -> Project {
    let start = Folder::new(files, &surroundings.subfolder.to_string_lossy());
    let mut project = Project { tools: Tools::new(surroundings.has_image), ..Project::default() };
    let (mut found, mut steps, mut checks) = (Vec::new(), Vec::new(), Vec::new());
    for (ecosystem, folders) in ECOSYSTEMS.iter().zip(locate(&start, &mut project.notices)) {
        let parts = Vec::from_iter(folders.iter().map(|folder| (folder, (ecosystem.describe)(folder))));
        let pin = pins::settle(ecosystem.runtime, &start, &parts, &mut project.notices);
        let pin = project.tools.add_runtime(ecosystem.runtime, pin, !parts.is_empty(), &mut project.notices);
        if let Some((_, first)) = parts.first() {
            project.path.extend(first.path.clone());
            project.env.extend(first.env.iter().map(|(name, value)| (name.to_string(), value.clone())));
        }
        let mut names = Vec::new();
        for (folder, part) in parts {
            let version =
                part.manager.as_ref().filter(|it| it.is_pinned).map(|it| format!(" {}", it.version));
            let place = if folder.is_top() { String::new() } else { format!(" in {}/", folder.path) };
            names.push(format!("{}{}{place}", part.name, version.unwrap_or_default()));
            if folder.is_top() {
                steps.extend(part.steps);
            } else if !part.steps.is_empty() {
                steps.push(within(folder, part.steps.join(" && ")));
            }
            checks.extend(part.check.map(|check| within(folder, check)));
            project.inputs.extend(part.inputs);
            part.manager.into_iter().for_each(|it| project.tools.add_manager(it, &mut project.notices));
        }
        let words = [(!names.is_empty()).then(|| names.join(", ")), pin];
        found.push(Vec::from_iter(words.into_iter().flatten()).join(" with "));
    }
    found.retain(|words| !words.is_empty());
    project.path = project.tools.path(project.path);
    project.env.extend(project.tools.env());
    project.inputs.sort();
    project.inputs.dedup();
    project.setup = (!steps.is_empty()).then(|| steps.join("\n"));
    project.check = (!checks.is_empty()).then(|| checks.join(" && "));
    project.summary = (!found.is_empty()).then(|| format!("detected {}", found.join("; ")));
    project
}

fn within(folder: &Folder, command: String) -> String {
    if folder.is_top() {
        return command;
    }
    format!("(cd {} && {command})", shell_word(&format!("./{}", folder.path)))
}

/// The folders of each ecosystem's projects.
fn locate<'a>(start: &Folder<'a>, notices: &mut Vec<String>) -> [Vec<Folder<'a>>; 4] {
    let above = ECOSYSTEMS.each_ref().map(|ecosystem| ecosystem.above(start));
    let is_alone = above.iter().flatten().any(|folder| !folder.is_top());
    let has_any = above.iter().any(Option::is_some);
    let mut folders = above.map(Vec::from_iter);
    if is_alone {
        return folders;
    }
    let holds_project = |folder: &Folder| ECOSYSTEMS.iter().any(|ecosystem| (ecosystem.is_project)(folder));
    let below = Some(start.children()).filter(|below| !has_any && below.iter().any(holds_project));
    let below = below.unwrap_or_else(|| start.top().children());
    for (ecosystem, folders) in ECOSYSTEMS.iter().zip(&mut folders).filter(|(_, folders)| folders.is_empty())
    {
        // Beside a project at the top, a manifest alone is mostly a binding or a helper.
        let counts = if has_any { ecosystem.is_locked } else { ecosystem.is_project };
        folders.extend(below.iter().filter(|folder| counts(folder)).cloned());
        if folders.len() > MAX_NEIGHBOURS {
            let (count, runtime) = (std::mem::take(folders).len(), ecosystem.runtime);
            notices.push(format!(
                "none of the {count} {runtime} projects is set up; run yolo in the folder of one"
            ));
        }
    }
    folders
}

impl Ecosystem {
    /// The project that holds `start`, or its workspace.
    fn above<'a>(&self, start: &Folder<'a>) -> Option<Folder<'a>> {
        let mut projects =
            start.ancestors().filter(|folder| folder.may_be_project() && (self.is_project)(folder));
        let nearest = projects.next()?;
        if (self.is_locked)(&nearest) && self.runtime != Runtime::Go || (self.is_workspace)(&nearest) {
            return Some(nearest);
        }
        // A Go module keeps its own lockfile in a workspace too.
        projects.find(self.is_workspace).or(Some(nearest))
    }
}
