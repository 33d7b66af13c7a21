//! What all VMs of a run share, and the bay that each has to itself.

use std::cell::{Ref, RefCell};
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use git2::Oid;
use tokio::sync::SetOnce;
use yolo_protocol::layout::share;
use yolo_protocol::message::{Layer, Workspace};

use super::record::{Attempt, Record};
use super::store::{RunFiles, RunFolder, remove_folder};
use super::{Context, Ground};
use crate::event::Reporter;
use crate::host::Host;
use crate::image::base::BaseImage;
use crate::repo::Quarantine;
use crate::vm::share::Root;
use crate::vm::{Guest, VmFolder};

pub struct Site<'a> {
    pub context: &'a Context,
    pub ground: &'a Ground,
    pub folder: &'a RunFolder,
    pub image: BaseImage,
    /// The log's recent subjects. They are set once the stage is filled.
    pub subjects: SetOnce<Vec<String>>,
    pub record: RefCell<Record>,
}

impl Site<'_> {
    pub fn attempt(&self, index: usize) -> Ref<'_, Attempt> {
        Ref::map(self.record.borrow(), |record| &record.report.attempts[index])
    }

    /// Changes an attempt, and stores the record.
    pub fn update(&self, index: usize, change: impl FnOnce(&mut Attempt)) -> Result<()> {
        change(&mut self.record.borrow_mut().report.attempts[index]);
        self.folder.write(&self.record.borrow())
    }

    /// How a VM in `bay` gets the files of a result or, without one, of the fork.
    pub async fn workspace_of(&self, result: Option<(&Quarantine, Oid)>, bay: &Bay) -> Result<Workspace> {
        let base = &self.ground.base;
        let commit = match result {
            Some((quarantine, commit)) => {
                quarantine.export(commit, &bay.objects()).await.map(|()| Some(commit))?
            }
            None => base.fork.filter(|_| base.fork != base.commit),
        };
        Ok(commit.map_or(Workspace::Base, |commit| Workspace::Commit(commit.to_string())))
    }

    /// Boots a guest on the layers that were laid in the bay, and returns it with its workspace mounted.
    pub async fn start(
        &self,
        bay: &Bay,
        workspace: Workspace,
        agent: Option<PathBuf>,
        reporter: &Reporter,
    ) -> Result<Guest> {
        fs::create_dir_all(bay.objects())?;
        if workspace != Workspace::Recovered {
            VmFolder::create_scratch_disk(
                &self.context.host,
                &bay.scratch_disk(),
                self.ground.settings.size.disk,
            )
            .await?;
        }
        self.start_on(&bay.scratch_disk(), bay, workspace, agent, reporter).await
    }

    /// The boot need not wait for the stage.
    pub async fn start_on(
        &self,
        scratch: &Path,
        bay: &Bay,
        workspace: Workspace,
        agent: Option<PathBuf>,
        reporter: &Reporter,
    ) -> Result<Guest> {
        let (host, Ground { settings, vmms, .. }) = (&self.context.host, self.ground);
        reporter.waiting("starting the VM");
        let own =
            [(share::EARLIER, bay.earlier())].into_iter().chain(agent.map(|folder| (share::AGENT, folder)));
        let roots = own
            .chain(self.folder.stage().shared_folders().into_iter().filter(|_| workspace != Workspace::Empty))
            // What setup sees can end up in its layer, and so in runs that did not name these files.
            .filter(|(name, _)| *name != share::COPIED || scratch == bay.scratch_disk())
            .map(|(name, folder)| Root { name: name.into(), folder });
        // A recovery does without a layer that has left the cache.
        let layers = bay.layers().into_iter().filter(|(_, disk)| disk.exists()).collect::<Vec<_>>();
        let vm = VmFolder::create(host, bay.0.join("vm"), &self.image, scratch, &layers).await?;
        let mut guest = vmms.boot(host, vm, &roots.collect::<Vec<_>>(), settings.size, reporter).await?;
        self.subjects.wait().await;
        match guest.prepare(workspace).await {
            Ok(()) => Ok(guest),
            Err(error) => Err(guest.explain(error).await),
        }
    }
}

/// The folder of the VMs of one attempt, check or layer.
pub struct Bay(PathBuf);

impl Bay {
    pub fn of_attempt(files: &RunFiles, index: usize) -> Self {
        Self::named(files, &(index + 1).to_string())
    }

    pub fn named(files: &RunFiles, name: &str) -> Self {
        Self(files.work().join(name))
    }

    pub fn scratch_disk(&self) -> PathBuf {
        self.0.join("scratch")
    }

    /// Where a result arrives.
    pub fn incoming(&self) -> PathBuf {
        self.0.join("incoming")
    }

    /// The guest can read this folder.
    pub fn earlier(&self) -> PathBuf {
        self.0.join("earlier")
    }

    /// The guest can read this object folder besides the history.
    pub fn objects(&self) -> PathBuf {
        self.earlier().join(share::OBJECTS)
    }

    /// The guest can read this archive.
    pub fn conversation(&self) -> PathBuf {
        self.earlier().join(share::CONVERSATION)
    }

    pub fn outdated(&self) -> PathBuf {
        self.earlier().join(share::OUTDATED)
    }

    /// Where the links to the layers' disks are, if the VM has those layers.
    pub fn layers(&self) -> [(Layer, PathBuf); 3] {
        Layer::ALL.map(|layer| (layer, self.0.join(layer.name())))
    }

    /// The disks of the layers in every run's bays, some of which may wait for a recovery.
    pub fn layers_under_work(host: &Host) -> HashSet<PathBuf> {
        let runs = RunFiles::with_work(host).into_iter().flat_map(|run| fs::read_dir(run.work()));
        let links = runs.flatten().flatten().flat_map(|bay| Self(bay.path()).layers());
        links.filter_map(|(_, link)| link.canonicalize().ok()).collect()
    }

    pub fn remove(&self) -> Result<()> {
        remove_folder(&self.0)
    }
}
