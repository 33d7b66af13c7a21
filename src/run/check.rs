//! The verdict: the check's command over a result, in a VM that shares nothing with the attempt's.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::future::pending;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use git2::Oid;
use tokio::sync::OnceCell;

use super::boundary::{BASH, Boundary};
use super::execute::{Ending, Program, execute};
use super::provision::{Provisioner, ScriptFailed, Stack};
use super::record::{Check, Status, Verdict};
use super::site::{Bay, Site};
use crate::error::Problem;
use crate::event::Reporter;
use crate::gateway::Gateway;
use crate::repo::{Protection, Quarantine};
use crate::text::plain;

const OUTPUT_KEPT_BYTES: u64 = 8000;
const LEAST_PATIENCE: Duration = Duration::from_secs(10);

pub struct Checker<'a> {
    site: &'a Site<'a>,
    boundary: &'a Boundary<'a>,
    provisioner: &'a Provisioner<'a>,
    pub check: Check,
    pub protection: Protection,
    /// By the tree that the check sees. The base's has no id here.
    verdicts: RefCell<HashMap<Option<Oid>, Rc<OnceCell<Verdict>>>>,
    started: Cell<usize>,
    longest: Cell<Duration>,
}

impl<'a> Checker<'a> {
    pub fn new(
        site: &'a Site<'a>,
        boundary: &'a Boundary<'a>,
        provisioner: &'a Provisioner<'a>,
        check: Check,
    ) -> Self {
        let protection = Protection::new(&check.protect, &site.ground.repo.subfolder);
        Self {
            site,
            boundary,
            provisioner,
            check,
            protection,
            verdicts: RefCell::default(),
            started: Cell::new(0),
            longest: Cell::default(),
        }
    }

    /// Without a result, this is the verdict on the base. The caller holds a slot.
    pub async fn verdict(&self, result: Option<&(Quarantine, Oid)>, reporter: &Reporter) -> Result<Verdict> {
        let mut checked = None;
        if let Some((quarantine, commit)) = result {
            let commit = quarantine.protect(*commit, &self.protection).await?;
            let tree = quarantine.tree(commit)?;
            checked = (tree != quarantine.fork_tree()?).then_some((quarantine, commit, tree));
        }
        let verdict = self.verdicts.borrow_mut().entry(checked.map(|(.., tree)| tree)).or_default().clone();
        reporter.waiting("checking");
        let mut has_shown_output = false;
        let run = || {
            has_shown_output = true;
            self.run(checked.map(|(quarantine, commit, _)| (quarantine, commit)), reporter)
        };
        let verdict = verdict.get_or_init(run).await.clone();
        if !has_shown_output && !verdict.passed && !verdict.output.is_empty() {
            reporter.output(format!("{}\n", verdict.output)).await;
        }
        Ok(verdict)
    }

    /// Not if it hangs there, either. The caller holds a slot.
    pub async fn passes_on_base(&self) -> bool {
        let verdict = tokio::time::timeout(self.patience(), self.verdict(None, &Reporter::muted())).await;
        matches!(verdict, Ok(Ok(Verdict { passed: true, .. })))
    }

    /// How long the base's check may go on after the attempts. The bug to be fixed may be that it hangs.
    pub fn patience(&self) -> Duration {
        self.longest.get() * 2 + LEAST_PATIENCE
    }

    async fn run(&self, result: Option<(&Quarantine, Oid)>, reporter: &Reporter) -> Verdict {
        let name = format!("check-{}", self.started.replace(self.started.get() + 1) + 1);
        let (bay, log) = (Bay::named(self.site.folder, &name), format!("{name}.log"));
        let path = self.site.folder.path().join(&log);
        let stack = match result {
            Some((quarantine, commit)) => self.provisioner.for_result(quarantine, commit, reporter).await,
            None => self.provisioner.for_fork().await,
        };
        let (started, gateway) = (Instant::now(), self.boundary.gateway(None));
        let ending = match stack.map_err(anyhow::Error::downcast) {
            Ok(stack) => self.run_in(&bay, &stack, result, &gateway, &path, reporter).await,
            // A result that cannot be set up has failed, and the setup's log says why.
            Err(Ok(ScriptFailed { problem, log })) => {
                let _ = log.map(|log| std::fs::rename(log, &path));
                Ok(Ending {
                    status: Status::Failed,
                    problem: Some(Problem::bare(problem)),
                    ..Ending::default()
                })
            }
            Err(Err(error)) => Err(error),
        };
        self.longest.set(self.longest.get().max(started.elapsed()));
        // What cannot be removed now goes with the rest of the run's files.
        let _ = bay.remove();
        let (status, exit_code, error) = match ending {
            Ok(Ending { lost: Some(error), .. }) | Err(error) => {
                (Status::Error, None, Some(Problem::of(&error)))
            }
            Ok(ending) => (ending.status, ending.exit_code, ending.problem),
        };
        let passed = status == Status::Done;
        let error = error.filter(|_| !passed).map(|problem| {
            [Some(problem.message), problem.hint].into_iter().flatten().collect::<Vec<_>>().join("; ")
        });
        Verdict {
            passed,
            status,
            exit_code,
            error,
            output: end_of(&path).unwrap_or_default(),
            log,
            traffic: gateway.traffic.take(),
        }
    }

    async fn run_in(
        &self,
        bay: &Bay,
        stack: &Stack,
        result: Option<(&Quarantine, Oid)>,
        gateway: &Gateway<'_>,
        log: &Path,
        reporter: &Reporter,
    ) -> Result<Ending> {
        let ground = self.site.ground;
        let workspace = self.site.workspace_of(result, bay).await?;
        stack.lay(bay)?;
        let mut guest = self.site.start(bay, workspace, None, &Reporter::muted()).await?;
        reporter.info(format!("checking in a fresh VM: {}", self.check.command));
        // A failure counts wherever it is in a pipeline, as in `make test | tail`.
        let argv = [BASH, "-o", "pipefail", "-c", &self.check.command].map(Into::into).into();
        let exec = self.boundary.exec(stack, argv, &self.check.folder.to_path(), Vec::new(), Vec::new());
        let program = Program {
            title: "the check",
            exec,
            gateway,
            reader: None,
            attempt: None,
            input: Box::new(tokio::io::empty()),
            log: log.into(),
            timeout: ground.settings.timeout,
        };
        Ok(execute(self.site, &mut guest, program, reporter, pending()).await)
    }
}

fn end_of(log: &Path) -> std::io::Result<String> {
    let (mut file, mut bytes) = (File::open(log)?, Vec::new());
    let skipped = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(OUTPUT_KEPT_BYTES)))?;
    file.read_to_end(&mut bytes)?;
    let text = plain(&String::from_utf8_lossy(&bytes));
    let whole_lines =
        text.split_once('\n').filter(|(_, rest)| skipped > 0 && !rest.is_empty()).map(|(_, rest)| rest);
    Ok(whole_lines.unwrap_or(&text).trim_end().into())
}
