//! The layers that one VM stands on, and what its programs need in order to find what is in them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::rc::Rc;

use anyhow::Result;
use yolo_protocol::layout::{HOME, LENT};
use yolo_protocol::message::Layer as Kind;

use crate::image::layers::Layer;
use crate::repo::Listing;
use crate::run::site::Bay;

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Default)]
pub struct Stack {
    /// The lowest first.
    layers: Vec<(Kind, Rc<Layer>)>,
    /// The project's folders for the PATH, and its variables.
    pub(super) path: Vec<String>,
    pub(super) env: Vec<(String, String)>,
    /// The paths of the stage's worktree that differ from what setup saw, as the guest reads them.
    outdated: Rc<[u8]>,
}

impl Stack {
    pub(super) fn push(&mut self, kind: Kind, layer: Layer) {
        self.layers.push((kind, layer.into()));
    }

    pub(super) fn push_setup(&mut self, layer: Layer, worktree: &Listing) {
        let seen = Listing(layer.about.listing.clone());
        self.outdated = seen.differences(worktree).iter().flat_map(|path| [*path, b"\0"].concat()).collect();
        self.push(Kind::Setup, layer);
    }

    pub(super) fn top(&self) -> Option<&Layer> {
        self.layers.last().map(|(_, layer)| layer.as_ref())
    }

    pub fn get(&self, wanted: Kind) -> Option<&Layer> {
        self.layers.iter().find(|(kind, _)| *kind == wanted).map(|(_, layer)| layer.as_ref())
    }

    /// Has the bay's next VM stand on these layers. The links also tell a recovery where they are.
    pub fn lay(&self, bay: &Bay) -> Result<()> {
        fs::create_dir_all(bay.objects())?;
        for (kind, link) in bay.layers() {
            let _ = fs::remove_file(&link);
            self.get(kind).map(|layer| symlink(layer.disk(), link)).transpose()?;
        }
        Ok(fs::write(bay.outdated(), &self.outdated)?)
    }

    /// The image's variables, then the project's.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let image = self.get(Kind::Image);
        let mut env = image.iter().flat_map(|image| image.about.env.clone()).collect::<BTreeMap<_, _>>();
        let system = env.remove("PATH").unwrap_or(SYSTEM_PATH.into());
        let rest = [format!("{HOME}/.local/bin"), system].into_iter().chain(image.map(|_| LENT.into()));
        env.insert("PATH".into(), self.path.iter().cloned().chain(rest).collect::<Vec<_>>().join(":"));
        env.extend(self.env.clone());
        env
    }
}
