//! An agent that the settings define: any command that reads a prompt and calls a provider.

use super::{Agent, Brief, Launch, Reader, gateway_url};
use crate::gateway::{Api, PLACEHOLDER_KEY};
use crate::image::npm::Package;

#[derive(Debug, Clone)]
pub struct Custom {
    pub name: String,
    pub command: String,
    pub provider: String,
}

impl Agent for Custom {
    fn name(&self) -> &str {
        &self.name
    }

    fn title(&self) -> &str {
        &self.name
    }

    fn providers(&self) -> Vec<&str> {
        vec![&self.provider]
    }

    fn speaks(&self, _: &Api) -> bool {
        true
    }

    fn package(&self) -> Option<Package> {
        None
    }

    fn launch(&self, Brief { model, credential, .. }: &Brief) -> Launch {
        let api = credential.api;
        let mut env = vec![(api.key_variable(), PLACEHOLDER_KEY.into()), (api.url_variable, gateway_url())];
        env.extend(model.map(|model| ("YOLO_MODEL", model.into())));
        let argv = ["bash", "-o", "pipefail", "-c", &self.command].map(String::from).into();
        Launch { argv, env, ..Launch::default() }
    }

    fn conversation_folder(&self) -> Option<&'static str> {
        None
    }

    fn reader(&self) -> Option<Reader> {
        None
    }
}
