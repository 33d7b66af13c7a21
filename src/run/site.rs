//! What all VMs of a run share, and the bay that each has to itself.

use std::cell::{Ref, RefCell};
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use tokio::sync::SetOnce;
use yolo_protocol::layout::share;
use yolo_protocol::message::Workspace;

use super::record::{Attempt, Record};
use super::store::{RunFiles, RunFolder, remove_folder};
use super::{Context, Ground};
use crate::event::Reporter;
use crate::image::base::BaseImage;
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

    /// Boots a guest, which need not wait for the stage, and returns it with its workspace mounted.
    pub async fn start(
        &self,
        bay: &Bay,
        workspace: Workspace,
        agent: Option<PathBuf>,
        reporter: &Reporter,
    ) -> Result<Guest> {
        let (host, Ground { settings, vmms, .. }) = (&self.context.host, self.ground);
        reporter.waiting("starting the VM");
        fs::create_dir_all(bay.objects())?;
        if workspace != Workspace::Recovered {
            VmFolder::create_scratch_disk(host, &bay.scratch_disk(), settings.size.disk).await?;
        }
        let own =
            [(share::EARLIER, bay.earlier())].into_iter().chain(agent.map(|folder| (share::AGENT, folder)));
        let roots = own
            .chain(self.folder.stage().shared_folders())
            .map(|(name, folder)| Root { name: name.into(), folder });
        let vm = VmFolder::create(host, bay.0.join("vm"), &self.image, &bay.scratch_disk(), &[]).await?;
        let mut guest = vmms.boot(host, vm, &roots.collect::<Vec<_>>(), settings.size, reporter).await?;
        self.subjects.wait().await;
        match guest.prepare(workspace).await {
            Ok(()) => Ok(guest),
            Err(error) => Err(guest.explain(error).await),
        }
    }
}

/// The folder of one attempt's or one check's VMs.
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

    fn earlier(&self) -> PathBuf {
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

    pub fn remove(&self) -> Result<()> {
        remove_folder(&self.0)
    }
}
