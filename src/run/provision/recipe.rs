//! What one commit needs under it, by the settings and by its own files.

use std::collections::HashSet;
use std::path::Path;

use crate::config::{Script, Settings};
use crate::image::layers::Key;
use crate::project::{self, Project, Surroundings};
use crate::repo::{Listing, Survey};

pub struct Recipe {
    pub project: Project,
    /// The script that installs toolchains and packages.
    pub tools: Option<String>,
    pub setup: Option<Script>,
    /// Equal for two commits that can stand on the same layers.
    pub key: Key,
    pub listing: Listing,
}

impl Recipe {
    pub fn new(Survey { listing, files }: Survey, settings: &Settings, subfolder: &Path) -> Self {
        let environment = &settings.environment;
        let surroundings = Surroundings { subfolder, has_image: environment.image().is_some() };
        let project = if environment.detect == Some(false) {
            Project::default()
        } else {
            project::detect(&files, &surroundings)
        };
        let tools = project.tools.script(&environment.packages);
        let setup = environment.setup.clone().or_else(|| project.setup.clone().map(Script::derived));
        let setup = setup.filter(|script| !script.text.trim().is_empty());

        let command = setup.as_ref().map(|setup| (&setup.text, &setup.folder));
        // The variables count because setup may have written them into its files.
        let words = format!(
            "{:?}",
            (&tools, command, &project.path, &project.env, &environment.container_env, &settings.env)
        );
        let manifests = project.inputs.iter().map(String::as_str).collect::<HashSet<_>>();
        let inputs = listing.entries().filter(|(path, entry)| match &environment.setup_inputs {
            Some(patterns) => patterns.matches(path),
            // The user's own command may install from a lockfile in a submodule.
            None if entry.starts_with(b"160000") => setup.as_ref().is_some_and(|setup| !setup.is_derived),
            None => {
                str::from_utf8(path).is_ok_and(|path| project::is_lockfile(path) || manifests.contains(path))
            }
        });
        let inputs = setup.is_some().then_some(inputs).into_iter().flatten().flat_map(<[_; 2]>::from);
        let key = Key::of([words.as_bytes()].into_iter().chain(inputs));
        Self { project, tools, setup, key, listing }
    }
}
