//! Getting the work of an attempt that ended without a result, by booting a new VM over its disk.

use std::cell::RefCell;

use anyhow::{Result, bail, ensure};
use git2::Oid;
use tokio::sync::SetOnce;
use yolo_protocol::message::Workspace;

use super::execute::Ending;
use super::lookup::{self, Found};
use super::record::Status;
use super::save::{Saved, Saver};
use super::site::{Bay, Site};
use super::store::RunFiles;
use super::wording::STYLE_SAMPLE;
use super::{Context, Ground, Outcome};
use crate::config::Settings;
use crate::error::Problem;
use crate::host::Host;
use crate::image::base::BaseImage;
use crate::repo::{Base, Repo};
use crate::vm::Candidates;

/// The ended runs with work that is only on a disk, in one repository or in all. On the way, this
/// removes what killed runs left that holds no work.
pub fn candidates(host: &Host, repo: Option<&Repo>) -> Vec<String> {
    let is_candidate = |files: &RunFiles| {
        let folder = files.try_lock()?;
        let record = folder.read().ok()?;
        if record.report.attempts.iter().all(|attempt| !attempt.disk_kept) {
            folder.remove_work().ok()?;
        }
        let is_here = repo.is_none_or(|repo| record.repository.to_path() == repo.common_dir);
        Some(is_here && !unsaved(files, &record).is_empty())
    };
    RunFiles::with_work(host)
        .into_iter()
        .filter(|files| is_candidate(files) == Some(true))
        .map(|files| files.id)
        .collect()
}

fn unsaved(files: &RunFiles, record: &super::Record) -> Vec<usize> {
    let attempts = record.report.attempts.iter().enumerate();
    let has_disk = |index| Bay::of_attempt(files, index).scratch_disk().exists();
    attempts
        .filter(|(index, attempt)| attempt.needs_recovery() && has_disk(*index))
        .map(|(index, _)| index)
        .collect()
}

/// With no `name`, recovers the only run that needs it. `here` is the repository where yolo was called.
pub async fn recover(
    context: &Context,
    name: Option<&str>,
    here: Option<Repo>,
    settings: Settings,
    without: &[String],
) -> Result<Outcome> {
    let Context { host, reporter, interrupts } = context;
    let found = choose(host, name, here.as_ref())?;
    let folder = found.files.lock().await?;
    let mut record = folder.read()?;
    let indexes = unsaved(&folder, &record)
        .into_iter()
        .filter(|&index| found.named.is_none_or(|named| named == index))
        .collect::<Vec<_>>();
    let done = Problem::usage(
        format!("{} has no work to recover", found.name()),
        format!("yolo show {}", found.name()),
    );
    ensure!(!indexes.is_empty(), done);
    let repo = match here {
        // The repository has moved, and the result brings whatever history this one lacks.
        Some(here) if !record.repository.to_path().exists() => found.place(here),
        _ => found.repo(host).await?,
    };
    record.repository = super::record::StoredPath::new(&repo.common_dir);

    let subjects = SetOnce::new_with(Some(repo.subjects(repo.resolve("HEAD").await?, STYLE_SAMPLE).await?));
    let [commit, fork] = [record.start, record.report.base].map(|id| id.map(Oid::from));
    let named = record.lineage.named.iter().map(super::record::StoredPath::to_path).collect();
    let base = Base { commit, fork, copied: record.copied(), named, ..Base::default() };
    reporter.waiting("preparing the base");
    interrupts.cancel(folder.stage().mend(host, &repo, &base, &record.author)).await?;
    let image = interrupts.cancel(BaseImage::ensure(host, settings.debian_mirror.as_ref(), reporter)).await?;
    let ground = Ground { repo, base, vmms: Candidates::find(host, settings.vmm).await?, settings };
    let mut saved = record.report.attempts.iter().map(|_| Saved::default()).collect::<Vec<_>>();
    let site =
        Site { context, ground: &ground, folder: &folder, image, subjects, record: RefCell::new(record) };
    for index in indexes {
        let bay = Bay::of_attempt(&folder, index);
        let guest = match interrupts.cancel(site.start(&bay, Workspace::Recovered, None, reporter)).await {
            Ok(guest) => guest,
            Err(error) => {
                saved[index].problems.push(Problem::of(&error));
                site.update(index, |attempt| attempt.status = Status::Error)?;
                continue;
            }
        };
        let ending = Ending {
            status: Status::Recovered,
            answer: site.attempt(index).answer.clone(),
            ..Ending::default()
        };
        saved[index] = Saver {
            site: &site,
            index,
            reporter,
            conversation: None,
            as_patch: false,
            branch: None,
            without,
        }
        .save(guest, ending)
        .await;
    }
    Ok(super::conclude(site, saved))
}

fn choose(host: &Host, name: Option<&str>, here: Option<&Repo>) -> Result<Found> {
    if let Some(name) = name {
        return lookup::named(host, here, name);
    }
    let mut candidates = candidates(host, here);
    if let [only] = &candidates[..] {
        return lookup::named(host, here, only);
    } else if candidates.is_empty() {
        candidates = self::candidates(host, None);
    }
    ensure!(!candidates.is_empty(), Problem::usage("no run has work to recover", "yolo ls"));
    let commands = candidates.iter().map(|id| format!("yolo recover {id}")).collect::<Vec<_>>();
    bail!(Problem::usage("name the run to recover", commands.join("\n")))
}
