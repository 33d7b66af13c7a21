//! Building one layer, in a VM of its own that has no way to a model.

use std::future::pending;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use yolo_protocol::message::{Sealed, Workspace};

use super::Stack;
use crate::config::Script;
use crate::error::Problem;
use crate::event::Reporter;
use crate::host::require_space;
use crate::image::layers::About;
use crate::image::oci::Source;
use crate::run::boundary::{Boundary, shell};
use crate::run::execute::{Program, execute};
use crate::run::record::Status;
use crate::run::site::{Bay, Site};
use crate::vm::{Guest, VmFolder};

/// A short `--timeout` is meant for the agent, and not for a first install.
const LEAST_TIME: Duration = Duration::from_secs(30 * 60);
const SPACE_TO_BUILD: ByteSize = ByteSize::mib(512);

/// A script that failed, as opposed to a failure of yolo's.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{problem}")]
pub struct ScriptFailed {
    pub problem: Problem,
    /// There is none if the script was not even tried.
    pub log: Option<PathBuf>,
}

impl ScriptFailed {
    /// Where it ends the run, and is no verdict on a result.
    pub fn into_problem(error: anyhow::Error) -> anyhow::Error {
        error.downcast::<Self>().map_or_else(|other| other, |failed| failed.problem.into())
    }
}

pub struct Builder<'a> {
    pub site: &'a Site<'a>,
    pub bay: Bay,
    pub log: PathBuf,
    pub reporter: &'a Reporter,
}

impl Builder<'_> {
    pub async fn image(&self, source: &Source, disk: &Path) -> Result<About> {
        let (host, size) = (&self.site.context.host, self.site.ground.settings.size);
        Stack::default().lay(&self.bay)?;
        let fetched = source.fetch(host, &self.bay.earlier(), size.disk, self.reporter).await?;
        let mut guest = self.start(&Stack::default(), Workspace::Empty, disk).await?;
        self.reporter.waiting("unpacking the image");
        guest.unpack(fetched.layers).await?;
        guest.seal().await?;
        Ok(About { env: fetched.env, ..About::default() })
    }

    /// `title` is what messages call the script.
    pub async fn script(
        &self,
        title: &str,
        script: &Script,
        (stack, workspace): (&Stack, Workspace),
        boundary: &Boundary<'_>,
        disk: &Path,
    ) -> Result<Sealed> {
        let mut guest = self.start(stack, workspace, disk).await?;
        self.reporter.waiting(format!("running {title}"));
        let mut exec = boundary.exec(stack, shell(&script.text), &script.folder, Vec::new(), Vec::new());
        (exec.start, exec.builds_layer) = (None, true);
        let program = Program {
            title,
            exec,
            gateway: &boundary.gateway(None),
            reader: None,
            input: Box::new(tokio::io::empty()),
            log: self.log.clone(),
            attempt: None,
            timeout: self.site.ground.settings.timeout.max(LEAST_TIME),
        };
        let ending = execute(self.site, &mut guest, program, self.reporter, pending()).await;
        if let Some(error) = ending.lost {
            return Err(guest.explain(error).await);
        }
        // A shortage that it got past may still have left a file cut short.
        if let Some(problem) = ending.problem {
            ensure!(ending.status != Status::Error, problem);
            return Err(ScriptFailed { problem, log: Some(self.log.clone()) }.into());
        }
        guest.seal().await
    }

    /// The VM's scratch disk is the layer's own.
    async fn start(&self, stack: &Stack, workspace: Workspace, disk: &Path) -> Result<Guest> {
        let (host, size) = (&self.site.context.host, self.site.ground.settings.size);
        require_space(disk, SPACE_TO_BUILD, "XDG_CACHE_HOME")?;
        stack.lay(&self.bay)?;
        VmFolder::create_layer_disk(host, disk, size.disk).await?;
        self.site.start_on(disk, &self.bay, workspace, None, self.reporter).await
    }
}

impl Drop for Builder<'_> {
    /// What cannot be removed now goes with the rest of the run's files.
    fn drop(&mut self) {
        let _ = self.bay.remove();
    }
}
