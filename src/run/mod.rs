//! The life of a run: from a plan, through a VM, to a branch or a patch and a record.

mod execute;
mod interrupts;
mod notices;
pub mod record;
pub mod recover;
mod save;
mod store;
mod transcript;
mod wording;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use tokio::io::AsyncRead;
use yolo_protocol::layout::share;

pub use self::interrupts::Interrupts;
use self::record::{Attempt, Record, Report, Request, Status, StoredPath};
use self::save::Saver;
use self::store::RunFolder;
use self::wording::Story;
use crate::agent::AgentChoice;
use crate::config::Settings;
use crate::error::Problem;
use crate::event::Reporter;
use crate::gateway::Credential;
use crate::host::{Host, require_space};
use crate::image::base::BaseImage;
use crate::repo::{Base, FileChange, Identity, Repo};
use crate::text::shell_word;
use crate::vm::share::Root;
use crate::vm::{Candidates, Guest, VmFolder};

pub const SPACE_TO_START: ByteSize = ByteSize::mib(512);

/// A run's surroundings.
pub struct Context {
    pub host: Host,
    pub reporter: Reporter,
    pub interrupts: Interrupts,
}

pub enum Job {
    Command(Vec<OsString>),
    Task { prompt: String, agent: AgentChoice, credential: Credential },
}

pub enum Delivery {
    /// Under this name, or one that yolo makes up.
    Branch(Option<String>),
    Patch,
}

/// A run that has passed every check that needs no VM.
pub struct Plan {
    pub repo: Repo,
    pub base: Base,
    pub job: Job,
    pub delivery: Delivery,
    pub settings: Settings,
    pub vmms: Candidates,
}

pub struct Outcome {
    pub report: Report,
    pub changes: Vec<FileChange>,
    pub patch: Option<PathBuf>,
    pub log: PathBuf,
    /// Why the run did not end well, and what to do about it.
    pub problems: Vec<Problem>,
}

impl Job {
    fn request(&self) -> Request {
        match self {
            Self::Task { prompt, .. } => Request::Task(prompt.clone()),
            Self::Command(argv) => Request::Command(
                argv.iter().map(|word| shell_word(&word.to_string_lossy())).collect::<Vec<_>>().join(" "),
            ),
        }
    }

    fn agent(&self) -> Option<&AgentChoice> {
        match self {
            Self::Task { agent, .. } => Some(agent),
            Self::Command(_) => None,
        }
    }
}

/// An error means that the command never started. After that, trouble is part of the outcome.
pub async fn run(context: &Context, plan: &Plan, input: Box<dyn AsyncRead + Unpin>) -> Result<Outcome> {
    let Context { host, reporter, interrupts } = context;
    require_space(&host.state(), SPACE_TO_START, "XDG_STATE_HOME")?;
    notices::announce(context, plan);
    let image = BaseImage::ensure(host, plan.settings.debian_mirror.as_ref(), reporter);
    let image = interrupts.cancel(image).await?;
    let mut layers = Vec::new();
    if let Some(choice) = plan.job.agent() {
        let folder = interrupts.cancel(choice.agent.package().ensure(host, reporter)).await?;
        layers.push(Root { name: share::AGENT.into(), folder });
    }

    let folder = RunFolder::create(host)?;
    let (mut record, mut guest, subjects) =
        match interrupts.cancel(start(context, plan, &folder, &image, layers)).await {
            Ok(started) => started,
            Err(error) => {
                folder.discard();
                bail!(error);
            }
        };

    let ending = execute::execute(context, plan, &folder, &mut guest, &subjects, input).await;
    *record.attempt() = Attempt {
        status: ending.status,
        exit_code: ending.exit_code,
        answer: ending.answer.clone(),
        usage: ending.usage,
        ..record.attempt().clone()
    };
    let story = Story {
        request: &plan.job.request(),
        status: ending.status,
        answer: ending.answer.as_deref(),
        proposed_message: ending.proposed_message.as_deref(),
        subjects: &subjects,
    };
    let as_patch = matches!(plan.delivery, Delivery::Patch);
    let saver = Saver { context, repo: &plan.repo, folder: &folder, story, as_patch };
    Ok(saver.save(guest, ending.lost, record, ending.problem).await)
}

/// Boots a guest while the base is checked out, and returns it with its workspace mounted.
async fn start(
    context: &Context,
    plan: &Plan,
    folder: &RunFolder,
    image: &BaseImage,
    layers: Vec<Root>,
) -> Result<(Record, Guest, Vec<String>)> {
    let (Context { host, reporter, .. }, Plan { repo, base, settings, .. }) = (context, plan);
    reporter.waiting("starting the VM");
    let author = repo.identity().await.unwrap_or_else(|| {
        reporter.notice(
            "git does not know who you are, so the commit's author is yolo",
            Some(Identity::HOW_TO_SET.into()),
        );
        Identity::anonymous()
    });
    let stage = folder.stage();
    stage.create(host, repo, base, &author)?;

    let boot = async {
        VmFolder::create_scratch_disk(host, &folder.scratch_disk(), settings.size.disk).await?;
        boot(context, folder, image, layers, &plan.vmms, settings).await
    };
    let fill = async { Ok(notices::gaps(reporter, stage.fill(repo, base).await?)) };
    let subjects = repo.subjects(base, wording::STYLE_SAMPLE);
    let (mut guest, (), subjects, ()) =
        tokio::try_join!(boot, fill, subjects, notices::uncommitted(reporter, plan))?;
    if let Err(error) = guest.prepare(false).await {
        bail!(guest.explain(error).await);
    }

    let request = plan.job.request();
    let attempt = Attempt {
        id: folder.id.clone(),
        agent: plan.job.agent().map(ToString::to_string),
        ..Attempt::default()
    };
    let record = Record {
        format: record::FORMAT,
        started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        repository: StoredPath::new(&repo.common_dir),
        planned_branch: match &plan.delivery {
            Delivery::Branch(Some(name)) => name.clone(),
            _ => wording::branch_name(&request, &folder.id),
        },
        request,
        author,
        report: Report {
            run: folder.id.clone(),
            base: base.commit.map(|id| id.to_string()),
            best: None,
            attempts: vec![attempt],
        },
    };
    folder.write(&record)?;
    Ok((record, guest, subjects))
}

/// Boots a guest over a run's scratch disk and stage.
async fn boot(
    Context { host, reporter, .. }: &Context,
    folder: &RunFolder,
    image: &BaseImage,
    mut roots: Vec<Root>,
    vmms: &Candidates,
    settings: &Settings,
) -> Result<Guest> {
    roots.extend(folder.stage().shared_folders().map(|(name, folder)| Root { name: name.into(), folder }));
    let vm = VmFolder::create(host, folder.work().join("1.vm"), image, &folder.scratch_disk()).await?;
    vmms.boot(host, vm, &roots, settings.size, reporter).await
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
        let vm = VmFolder::create(host, folder.path().join("vm"), image, &scratch).await?;
        vmms.boot(host, vm, &[], settings.size, reporter).await
    };
    interrupts.cancel(boot).await.map(|_| started.elapsed())
}

impl Outcome {
    pub fn attempt(&self) -> &Attempt {
        &self.report.attempts[0]
    }

    pub fn status(&self) -> Status {
        self.attempt().status
    }
}
