//! Finding each kind of layer in the cache by all that it depends on, and having it built if it is not there.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use yolo_protocol::message::Workspace;

use super::build::Builder;
use super::{Provisioner, Recipe, ScriptFailed, Stack, Subject};
use crate::config::Script;
use crate::error::Problem;
use crate::event::Reporter;
use crate::gateway::Mode;
use crate::image::layers::{About, Key, Layer};
use crate::image::oci::Source;
use crate::project::NOTE;
use crate::run::boundary::Boundary;
use crate::run::site::Bay;
use crate::text::{headline, name, names, plain};

const MAX_NOTES: usize = 10;

impl Provisioner<'_> {
    pub(super) async fn image(&self, source: &Source, reporter: &Reporter) -> Result<Layer> {
        let key = Key::of([source.identity()?.as_bytes(), self.base_system()?.as_bytes()]);
        let build = async |disk: &Path| self.builder(reporter).image(source, disk).await;
        let image = self.layers.ensure(&key, "the image", reporter, build).await;
        image.with_context(|| format!("cannot use the image {}", name(source.to_string().as_bytes())))
    }

    /// Any repository may get this layer, so its VM sees no file or variable of this one.
    pub(super) async fn tools(&self, script: &Script, stack: &Stack, reporter: &Reporter) -> Result<Layer> {
        let key = Key::of([&self.foundation(stack)?[..], script.text.as_bytes()]);
        let build = async |disk: &Path| {
            self.require_network("the tools' installation")?;
            reporter.info("installing the tools in a VM of their own, once");
            let (builder, boundary) = (self.builder(reporter), Boundary::for_tools(self.site).await?);
            builder
                .script("the tools' installation", script, (stack, Workspace::Empty), &boundary, disk)
                .await?;
            let log = plain(&String::from_utf8_lossy(&fs::read(&builder.log)?));
            let notes = log.lines().filter_map(|line| line.strip_prefix(NOTE)).take(MAX_NOTES);
            Ok(About { notices: notes.map(|note| headline(note, 200)).collect(), ..About::default() })
        };
        self.layers.ensure(&key, "the tools", reporter, build).await
    }

    pub(super) async fn setup(
        &self,
        script: &Script,
        recipe: &Recipe,
        subject: Subject<'_>,
        key: &Key,
        stack: &Stack,
        reporter: &Reporter,
    ) -> Result<Layer> {
        let ground = self.site.ground;
        let repository = ground.repo.common_dir.as_os_str().as_encoded_bytes();
        let mut key = Key::of([&self.foundation(stack)?[..], repository, key.as_bytes()]);
        if ground.base.fork != ground.base.commit {
            if let Some(layer) = self.layers.find(&key) {
                return Ok(layer);
            }
            // It is built over an agent's worktree, which must not shape what other runs get.
            key = Key::of([key.as_bytes(), &self.base.listing.0]);
        }
        let build = async |disk: &Path| {
            if script.is_derived {
                self.require_network("the setup")?;
            }
            let occasion = if matches!(subject, Subject::Fork) { "once" } else { "for this result alone" };
            reporter
                .info(format!("setting up in a VM of its own, {occasion}: {}", headline(&script.text, 100)));
            let builder = self.builder(reporter);
            let workspace = match subject {
                Subject::Base => Workspace::Base,
                Subject::Fork => self.site.workspace_of(None, &builder.bay).await?,
                Subject::Result(quarantine, commit) => {
                    self.site.workspace_of(Some((quarantine, commit)), &builder.bay).await?
                }
            };
            let changed =
                builder.script("the setup", script, (stack, workspace), self.boundary, disk).await?.changed;
            let notice = (!changed.is_empty()).then(|| {
                format!("setup changed tracked files, and those changes are left out: {}", names(&changed))
            });
            Ok(About {
                notices: Vec::from_iter(notice),
                listing: recipe.listing.0.clone(),
                ..About::default()
            })
        };
        self.layers.ensure(&key, "the setup", reporter, build).await
    }

    /// What the next layer is built on.
    fn foundation(&self, stack: &Stack) -> Result<Vec<u8>> {
        Ok(match stack.top() {
            Some(layer) => layer.identity().into(),
            None => self.base_system()?.into(),
        })
    }

    /// Differs after a rebuild too, which a layer's package database would not fit.
    fn base_system(&self) -> Result<String> {
        let system = self.site.image.system();
        Ok(format!("{system:?} {:?}", system.metadata()?.modified()?))
    }

    fn require_network(&self, what: &str) -> Result<()> {
        if self.settings().net == Mode::Off {
            let problem = Problem::usage(
                format!("{what} is not cached, and the network is off"),
                "to cache it, run once: yolo run --net allowlist -- true",
            );
            bail!(ScriptFailed { problem, log: None });
        }
        Ok(())
    }

    fn builder<'b>(&'b self, reporter: &'b Reporter) -> Builder<'b> {
        let name = format!("setup-{}", self.builds.replace(self.builds.get() + 1) + 1);
        let (bay, log) = (Bay::named(self.site.folder, &name), self.site.folder.path().join(name + ".log"));
        Builder { site: self.site, bay, log, reporter }
    }
}
