//! Getting the work of a run that ended without a result, by booting a new VM over its disk.

use anyhow::{Result, bail};

use super::record::{Record, Status};
use super::save::Saver;
use super::store::RunFolder;
use super::wording::{STYLE_SAMPLE, Story};
use super::{Context, Outcome};
use crate::config::Settings;
use crate::error::Problem;
use crate::host::Host;
use crate::image::base::BaseImage;
use crate::repo::Repo;
use crate::vm::Candidates;

/// The ended runs whose work is only on a disk, in one repository or in all.
pub fn candidates(host: &Host, repo: Option<&Repo>) -> Vec<String> {
    let is_candidate = |id: &String| {
        let Ok((_, record)) = open(host, id) else { return false };
        repo.is_none_or(|repo| record.repository.to_path() == repo.common_dir)
    };
    RunFolder::with_disks(host).into_iter().filter(is_candidate).collect()
}

fn open(host: &Host, id: &str) -> Result<(RunFolder, Record)> {
    let Some(folder) = RunFolder::lock(host, id)? else {
        bail!(Problem::usage(format!("the run {id} is still going"), "wait for it, or interrupt it"));
    };
    let mut record = folder.read()?;
    if record.report.best.is_some() || !matches!(record.attempt().status, Status::Running | Status::Error) {
        bail!(Problem::usage(
            format!("the run {id} has already given its result"),
            "git branch --list 'yolo/*'"
        ));
    }
    Ok((folder, record))
}

/// With no `id`, recovers the only run that needs it. `here` is the repository where yolo was called.
pub async fn recover(
    context: &Context,
    id: Option<&str>,
    here: Option<Repo>,
    settings: &Settings,
) -> Result<Outcome> {
    let Context { host, reporter, interrupts } = context;
    let (folder, mut record) = open(host, &choose(host, id, here.as_ref())?)?;
    let origin = record.repository.to_path();
    let repo = match here {
        _ if origin.exists() => Repo::discover(host, &origin).await?,
        // The repository has moved, and the result brings whatever history this one lacks.
        Some(here) => here,
        None => bail!(Problem::usage(
            format!("{} is gone", origin.display()),
            "run this again in the repository that should get the branch"
        )),
    };

    let start = async {
        let vmms = Candidates::find(host, settings.vmm).await?;
        let image = BaseImage::ensure(host, settings.debian_mirror.as_ref(), reporter).await?;
        reporter.waiting("starting the VM");
        let mut guest = super::boot(context, &folder, &image, Vec::new(), &vmms, settings).await?;
        match guest.prepare(true).await {
            Ok(()) => Ok((guest, repo.subjects(&repo.base(None).await?, STYLE_SAMPLE).await?)),
            Err(error) => Err(guest.explain(error).await),
        }
    };
    let (guest, subjects) = interrupts.cancel(start).await?;

    record.attempt().status = Status::Recovered;
    let (request, answer) = (record.request.clone(), record.attempt().answer.clone());
    let story = Story {
        request: &request,
        status: Status::Recovered,
        answer: answer.as_deref(),
        proposed_message: None,
        subjects: &subjects,
    };
    let saver = Saver { context, repo: &repo, folder: &folder, story, as_patch: false };
    Ok(saver.save(guest, None, record, None).await)
}

fn choose(host: &Host, id: Option<&str>, here: Option<&Repo>) -> Result<String> {
    if let Some(id) = id.filter(|id| RunFolder::with_disks(host).iter().any(|known| known == id)) {
        return Ok(id.into());
    }
    let mut candidates = candidates(host, here);
    if candidates.is_empty() {
        candidates = self::candidates(host, None);
    } else if let (None, [only]) = (id, &candidates[..]) {
        return Ok(only.clone());
    }
    let message = match (id, candidates.len()) {
        (Some(id), _) => format!("there is no run `{id}` with work to recover"),
        (None, 0) => "no run has work to recover".into(),
        (None, _) => "name the run to recover".into(),
    };
    let commands = candidates.iter().map(|id| format!("yolo recover {id}")).collect::<Vec<_>>().join("\n");
    bail!(Problem::usage(
        message,
        if commands.is_empty() { "finished work is in: git branch --list 'yolo/*'" } else { &commands }
    ))
}
