//! What a run's VMs are made of, and what runs in them before the command.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use bytesize::ByteSize;
use globset::{GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use super::devcontainer::Devcontainer;
use crate::image::oci::Source;
use crate::repo::globs;

#[derive(Debug, Default)]
pub struct Environment {
    pub image: Option<System>,
    pub packages: Vec<String>,
    /// An empty one turns off what would be derived.
    pub setup: Option<Script>,
    pub setup_inputs: Option<Patterns>,
    pub start: Option<Script>,
    /// A dev container's variables, which are weaker than the settings' and may name the system's own.
    pub container_env: Vec<(String, String)>,
    /// Whether the project's own files are followed.
    pub detect: Option<bool>,
    /// Whether to build the layers again.
    pub fresh: bool,
    pub layer_cache: Option<ByteSize>,
}

/// An image, or the base system for an empty text.
#[derive(Debug, Clone)]
pub struct System(Option<Source>);

impl FromStr for System {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose().map(Self)
    }
}

/// Patterns as in `.gitignore`.
#[derive(Debug)]
pub struct Patterns(GlobSet);

impl Patterns {
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        let mut set = GlobSet::builder();
        for glob in patterns.iter().flat_map(|pattern| globs(pattern, "".as_ref())) {
            for end in ["", "/**"] {
                let glob = GlobBuilder::new(&format!("{glob}{end}")).literal_separator(true).build();
                set.add(glob.map_err(|error| error.kind().to_string())?);
            }
        }
        set.build().map(Self).map_err(|error| error.to_string())
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        self.0.is_match(OsStr::from_bytes(path))
    }
}

/// What the flags of a run said, which its follow-ups keep to.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Chosen {
    image: Option<String>,
    /// With the folder where it runs.
    setup: Option<(String, String)>,
    detect: Option<bool>,
}

impl Chosen {
    /// `folder` is where the flags were typed.
    pub fn of(flags: &Environment, folder: &Path) -> Self {
        let name = |System(source): System| source.map(|source| source.anchored(folder).to_string());
        Self {
            image: flags.image.clone().map(|system| name(system).unwrap_or_default()),
            setup: flags.setup.clone().map(|setup| (setup.text, setup.folder.display().to_string())),
            detect: flags.detect,
        }
    }
}

impl From<Chosen> for Environment {
    fn from(Chosen { image, setup, detect }: Chosen) -> Self {
        let setup = setup.map(|(text, folder)| Script::given(&text, folder.as_ref()));
        Self { image: image.and_then(|name| name.parse().ok()), setup, detect, ..Self::default() }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Script {
    pub text: String,
    /// Where it runs, below the top of the checkout.
    pub folder: PathBuf,
    /// Whether yolo took it from the project's files. The run then goes on if it fails.
    pub is_derived: bool,
}

impl Script {
    pub fn given(text: &str, folder: &Path) -> Self {
        Self { text: text.into(), folder: folder.into(), is_derived: false }
    }

    pub fn derived(text: String) -> Self {
        Self { text, folder: PathBuf::new(), is_derived: true }
    }
}

impl Environment {
    pub fn image(&self) -> Option<&Source> {
        self.image.as_ref()?.0.as_ref()
    }

    /// Takes an archive's path from the folder of the file that names it.
    pub(super) fn anchor(&mut self, folder: &Path) {
        self.image =
            self.image.take().map(|System(source)| System(source.map(|source| source.anchored(folder))));
    }

    pub(super) fn over(self, weaker: Self) -> Self {
        Self {
            image: self.image.or(weaker.image),
            packages: [weaker.packages, self.packages].concat(),
            setup: self.setup.or(weaker.setup),
            setup_inputs: self.setup_inputs.or(weaker.setup_inputs),
            start: self.start.or(weaker.start),
            container_env: [weaker.container_env, self.container_env].concat(),
            detect: self.detect.or(weaker.detect),
            fresh: self.fresh || weaker.fresh,
            layer_cache: self.layer_cache.or(weaker.layer_cache),
        }
    }
}

impl From<Devcontainer> for Environment {
    fn from(Devcontainer { image, env, setup, start, .. }: Devcontainer) -> Self {
        let [setup, start] = [setup, start].map(|script| script.map(Script::derived));
        Self {
            image: image.map(|image| System(Some(image))),
            setup,
            start,
            container_env: env,
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_a_gitignore() {
        let patterns = Patterns::new(&["*.lock", "deps/", "/top", "./web/a.json"].map(String::from)).unwrap();
        for path in ["a.lock", "sub/a.lock", "sub/deps/a", "top", "top/a", "web/a.json"] {
            assert!(patterns.matches(path.as_bytes()), "{path}");
        }
        for path in ["a.locks", "sub/top", "sub/web/a.json"] {
            assert!(!patterns.matches(path.as_bytes()), "{path}");
        }
    }
}
