//! What the user should know as a run starts.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::local::path_names;
use anyhow::Result;

use super::{Ground, Plan};
use crate::agent::Worker;
use crate::event::Reporter;
use crate::gateway::Mode;
use crate::repo::{Base, Gaps};
use crate::text::{names, shell_word};

pub fn announce(reporter: &Reporter, plan: &Plan) {
    for Worker { agent, model, credential, .. } in plan.workers() {
        let model = model.as_ref().map(|model| format!(" ({model})")).unwrap_or_default();
        reporter.info(format!(
            "{}{model}, with {}, at {}",
            agent.title(),
            credential.describe(),
            credential.destination()
        ));
    }
    let settings = &plan.ground.settings;
    plan.ground.vmms.announce(settings.size, reporter);
    if settings.net != Mode::Allowlist || !settings.access.is_empty() {
        reporter.info(format!("the VM can {}", settings.access.describe(settings.net)));
    }
}

pub async fn uncommitted(reporter: &Reporter, ground: &Ground) -> Result<()> {
    // Git's failure to look at the user's files is no reason to refuse a run that does not use them.
    let Base { is_head, is_dirty, copied, named, .. } = &ground.base;
    if *is_head && !is_dirty {
        let mut paths = ground.repo.uncommitted().await.unwrap_or_default();
        // Git names an untracked folder as a whole, and `copied` may list its files.
        let is_copied = |path: &Path| {
            copied.iter().any(|copied| {
                path.starts_with(copied)
                    || copied.starts_with(path) && named.iter().any(|named| path.starts_with(named))
            })
        };
        paths.retain(|path| !is_copied(OsStr::from_bytes(path).as_ref()));
        // The host reads that from the checkout, so it counts all the same.
        paths.retain(|path| path != b"yolo.toml");
        if !paths.is_empty() {
            let hint = Some("to bring them in, add: --dirty".into());
            reporter.notice(format!("uncommitted changes stay out of the VM: {}", names(&paths)), hint);
        }
    }
    Ok(())
}

pub fn gaps(reporter: &Reporter, Gaps { submodules, pointers, filters }: Gaps) {
    if !submodules.is_empty() {
        let message = format!("submodules are empty in the VM: {}", path_names(&submodules));
        let hint = "they are not initialised, or lack the base's commit; get them with: git submodule update --init --recursive";
        reporter.notice(message, Some(hint.into()));
    }
    for (folder, files) in pointers {
        let place = Some(folder.to_string_lossy()).filter(|folder| !folder.is_empty());
        let place = place.map(|folder| format!(" -C {}", shell_word(&folder))).unwrap_or_default();
        let message = format!("these LFS files are only pointers in the VM: {}", path_names(&files));
        reporter.notice(
            message,
            Some(format!("install git-lfs, and get their content with: git{place} lfs fetch")),
        );
    }
    if !filters.is_empty() {
        let filters = names(&Vec::from_iter(filters));
        reporter.notice(
            format!(
                "git filters do not run, so their files go in and come back as git stores them: {filters}"
            ),
            None,
        );
    }
}

pub fn idle_patterns(reporter: &Reporter, patterns: &[&str]) {
    if !patterns.is_empty() {
        reporter.notice(format!("no file of the base matches the protected {}", names(patterns)), None);
    }
}
