//! What a run's VMs are made of, and what runs in them before the command.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::devcontainer::Devcontainer;
use crate::image::oci::Source;

#[derive(Debug, Default)]
pub struct Environment {
    pub image: Option<Source>,
    pub packages: Vec<String>,
    /// An empty one turns off what would be derived.
    pub setup: Option<Script>,
    pub setup_inputs: Option<Vec<String>>,
    pub start: Option<Script>,
    /// A dev container's variables, which are weaker than the settings' and may name the system's own.
    pub container_env: Vec<(String, String)>,
    /// Whether to build the layers again.
    pub fresh: bool,
    pub layer_cache: Option<ByteSize>,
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
    pub(super) fn over(self, weaker: Self) -> Self {
        Self {
            image: self.image.or(weaker.image),
            packages: [weaker.packages, self.packages].concat(),
            setup: self.setup.or(weaker.setup),
            setup_inputs: self.setup_inputs.or(weaker.setup_inputs),
            start: self.start.or(weaker.start),
            container_env: [weaker.container_env, self.container_env].concat(),
            fresh: self.fresh || weaker.fresh,
            layer_cache: self.layer_cache.or(weaker.layer_cache),
        }
    }
}

impl From<Devcontainer> for Environment {
    fn from(Devcontainer { image, env, setup, start, .. }: Devcontainer) -> Self {
        let [setup, start] = [setup, start].map(|script| script.map(Script::derived));
        Self { image, setup, start, container_env: env, ..Self::default() }
    }
}
