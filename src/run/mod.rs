//! The life of a run: from a plan, through VMs and verdicts, to branches or patches and a record.

mod artefacts;
mod attempt;
mod boundary;
mod check;
mod deliver;
mod destination;
mod execute;
pub mod follow_up;
mod input;
mod interrupts;
pub mod local;
pub mod lookup;
mod notices;
mod plan;
mod prompts;
mod proposal;
mod provision;
pub mod publish;
mod ranking;
pub mod record;
pub mod recover;
mod save;
mod site;
mod slots;
mod store;
pub mod tidy;
mod transcript;
mod unpushed;
mod wording;

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use futures::future::{OptionFuture, join_all, try_join_all};
use tokio::sync::SetOnce;

use self::attempt::Attempter;
use self::boundary::Boundary;
use self::check::Checker;
use self::execute::Stop;
use self::input::Input;
pub use self::input::Source;
pub use self::interrupts::Interrupts;
pub use self::plan::{Delivery, Ground, Inheritance, Job, Plan};
use self::provision::Provisioner;
use self::record::{Record, Status};
pub use self::save::Saved;
use self::site::Site;
use self::slots::{Slot, Slots};
pub use self::store::RunFiles;
use self::store::RunFolder;
use crate::config::Settings;
use crate::error::Problem;
use crate::event::Reporter;
use crate::gateway::Account;
use crate::host::{Host, require_space};
use crate::image::base::BaseImage;
use crate::repo::{Identity, Survey};
use crate::vm::{Candidates, VmFolder};

pub const SPACE_TO_START: ByteSize = ByteSize::mib(512);

/// A run's surroundings.
pub struct Context {
    pub host: Host,
    pub reporter: Reporter,
    pub interrupts: Interrupts,
}

pub struct Outcome {
    pub files: RunFiles,
    pub record: Record,
    /// One for each attempt.
    pub saved: Vec<Saved>,
    pub was_interrupted: bool,
}

/// What a run's attempts share.
struct Run<'a> {
    site: &'a Site<'a>,
    plan: &'a Plan,
    boundary: &'a Boundary<'a>,
    provisioner: &'a Provisioner<'a>,
    checker: Option<Checker<'a>>,
    input: Input,
    slots: Slots,
    /// Set when an attempt has passed and the others are to stop.
    passed: SetOnce<()>,
    /// Set when every attempt has ended.
    ended: SetOnce<()>,
    has_started: Cell<bool>,
}

/// An error means that no attempt's command started. After that, trouble is part of the outcome.
pub async fn run(context: &Context, plan: &Plan, input: Source<'static>) -> Result<Outcome> {
    let (Context { host, reporter, interrupts }, ground) = (context, &plan.ground);
    require_space(&host.state(), SPACE_TO_START, "XDG_STATE_HOME")?;
    notices::announce(reporter, plan);
    let image = interrupts.cancel(fetch_programs(context, plan)).await?;
    let author = ground.repo.identity().await.unwrap_or_else(|| {
        let hint = Some(Identity::HOW_TO_SET.into());
        reporter.notice("git does not know who you are, so the commit's author is yolo", hint);
        Identity::anonymous()
    });

    let folder = RunFolder::create(host).await?;
    let record = RefCell::new(plan.record(&folder.id, author));
    let site = Site { context, ground, folder: &folder, image, subjects: SetOnce::new(), record };
    match attempt_all(&site, plan, input).await {
        Ok(saved) => Ok(conclude(site, saved)),
        Err(error) => {
            let _ = folder.remove();
            Err(error)
        }
    }
}

async fn fetch_programs(Context { host, reporter, .. }: &Context, plan: &Plan) -> Result<BaseImage> {
    let workers = plan.workers();
    // A bad key is told now, and not after a download and a boot.
    try_join_all(workers.iter().map(async |worker| Account::new(worker.credential.clone())?.check().await))
        .await?;
    let image = BaseImage::ensure(host, plan.ground.settings.debian_mirror.as_ref(), reporter).await?;
    for package in workers.iter().filter_map(|worker| worker.agent.package()) {
        package.ensure(host, reporter).await?;
    }
    Ok(image)
}

async fn attempt_all(site: &Site<'_>, plan: &Plan, input: Source<'static>) -> Result<Vec<Saved>> {
    let (Context { host, reporter, interrupts }, Ground { repo, base, settings, .. }) =
        (site.context, site.ground);
    let record = site.record.borrow().clone();
    site.folder.write(&record)?;
    site.folder.stage().create(host, repo, base, &record.author)?;
    let (boundary, surveys) = interrupts
        .cancel(async { futures::try_join!(Boundary::new(site, plan), survey(site.ground)) })
        .await?;
    let (boundary, provisioner) = (&boundary, &Provisioner::new(site, &boundary, surveys));
    let run = Run {
        site,
        plan,
        boundary,
        provisioner,
        checker: record.report.check.map(|check| Checker::new(site, boundary, provisioner, check)),
        input: Input::new(input, plan.attempts, site.folder.work())?,
        slots: Slots::new(host, settings),
        passed: SetOnce::new(),
        ended: SetOnce::new(),
        has_started: Cell::new(false),
    };
    let attempts = (0..plan.attempts).map(async |index| {
        let agent = plan
            .job
            .worker(index)
            .filter(|_| plan.workers().len() > 1)
            .map(|worker| format!(" {}", worker.choice));
        let label = (plan.attempts > 1).then(|| format!("{}{}", index + 1, agent.unwrap_or_default()));
        Attempter { run: &run, index, reporter: reporter.labelled(label) }.attempt().await
    });
    // The base's check comes last in the queue.
    let attempts = async {
        let saved = join_all(attempts).await;
        run.ended.set(())?;
        Ok(saved)
    };
    let work = async { futures::join!(attempts, run.check_base()).0 };
    // No command starts before the stage is filled, so no work is lost if that fails.
    let (saved, ()) = futures::try_join!(work, interrupts.cancel(run.fill_stage()))?;
    if !run.has_started.get() {
        bail!(saved.into_iter().flat_map(|saved| saved.problems).next().unwrap_or_else(Problem::interrupted));
    }
    Ok(saved)
}

/// Of the base and, if it is another commit, the fork.
async fn survey(Ground { repo, base, .. }: &Ground) -> Result<(Survey, Option<Survey>)> {
    let fork = OptionFuture::from((base.fork != base.commit).then(|| repo.survey(base.fork)));
    let (base, fork) = futures::join!(repo.survey(base.commit), fork);
    Ok((base?, fork.transpose()?))
}

/// Ranks the attempts, and removes all but the record and any unsaved work.
fn conclude(site: Site<'_>, mut saved: Vec<Saved>) -> Outcome {
    let mut record = site.record.into_inner();
    ranking::rank(&mut record.report);
    let keeps_disk = record.report.attempts.iter().any(|attempt| attempt.disk_kept);
    let results = [if keeps_disk { Ok(()) } else { site.folder.remove_work() }, site.folder.write(&record)];
    let problems = results.iter().filter_map(|result| result.as_ref().err()).map(Problem::of);
    saved[record.report.leader()].problems.extend(problems);
    site.context.reporter.done_waiting();
    Outcome {
        files: RunFiles::clone(site.folder),
        record,
        saved,
        was_interrupted: site.context.interrupts.count() > 0,
    }
}

impl Run<'_> {
    async fn fill_stage(&self) -> Result<()> {
        let (reporter, Ground { repo, base, .. }) = (&self.site.context.reporter, self.site.ground);
        let fill = async { self.site.folder.stage().fill(repo, base).await };
        let idle = async {
            match (&self.checker, base.fork) {
                (Some(checker), Some(commit)) => checker.protection.idle_patterns(repo, commit).await,
                _ => Ok(Vec::new()),
            }
        };
        let subjects = repo.subjects(base.fork, wording::STYLE_SAMPLE);
        let (gaps, idle, subjects, ()) =
            tokio::try_join!(fill, idle, subjects, notices::uncommitted(reporter, self.site.ground))?;
        notices::gaps(reporter, gaps);
        notices::idle_patterns(reporter, &idle);
        Ok(self.site.subjects.set(subjects)?)
    }

    async fn take_slot(&self) -> Result<Slot<'_>> {
        let tell = || {
            let hint = format!("to start now, add: --jobs {}", self.plan.attempts);
            self.site.context.reporter.notice("waiting, because other runs fill this machine", Some(hint));
        };
        self.slots
            .take(|| {
                if !self.has_started.get() {
                    tell()
                }
            })
            .await
    }

    /// The verdict on the base only informs, so a run goes on without it.
    async fn check_base(&self) -> Option<()> {
        let (checker, Context { reporter, interrupts, .. }) = (self.checker.as_ref()?, self.site.context);
        let check = async {
            let _slot = self.slots.take(|| ()).await?;
            checker.verdict(None, &Reporter::muted()).await
        };
        let patience = async {
            self.ended.wait().await;
            reporter.waiting("checking the base");
            tokio::time::sleep(checker.patience()).await;
            reporter.notice(
                "the check takes far longer on the base than on the results, so it was stopped there",
                None,
            );
        };
        let verdict = tokio::select! {
        biased;
        verdict = interrupts.cancel(check) => verdict.ok()?,
        () = patience => return None,
        };
        self.site.record.borrow_mut().report.check.as_mut()?.base = Some(verdict);
        Some(())
    }

    /// Ready once the attempts are to stop.
    async fn halt(&self) -> Stop {
        tokio::select! {
            biased;
            () = self.site.context.interrupts.reach(1) => (Status::Interrupted, Some(Problem::interrupted())),
            _ = self.passed.wait() => (Status::Stopped, None),
        }
    }
}

/// Boots a guest over nothing, to see that one can, and returns how long that took.
pub async fn trial_boot(
    context: &Context,
    image: &BaseImage,
    vmms: &Candidates,
    settings: &Settings,
) -> Result<Duration> {
    let Context { host, reporter, interrupts } = context;
    let (started, folder) = (Instant::now(), tempfile::tempdir_in(host.state())?);
    let scratch = folder.path().join("scratch");
    reporter.waiting("starting a VM");
    let boot = async {
        VmFolder::create_scratch_disk(host, &scratch, settings.size.disk).await?;
        let vm = VmFolder::create(host, folder.path().join("vm"), image, &scratch, &[]).await?;
        vmms.boot(host, vm, &[], settings.size, reporter).await
    };
    interrupts.cancel(boot).await.map(|_| started.elapsed())
}
