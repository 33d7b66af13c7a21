//! What the user should know as a run starts.

use anyhow::Result;

use super::{Ground, Plan};
use crate::agent::Worker;
use crate::event::Reporter;
use crate::gateway::Mode;
use crate::repo::Gaps;
use crate::text::names;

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
    if ground.base.is_head
        && let Ok(paths) = ground.repo.uncommitted().await
        && !paths.is_empty()
    {
        reporter.notice(format!("uncommitted changes stay out of the VM: {}", names(&paths)), None);
    }
    Ok(())
}

pub fn gaps(reporter: &Reporter, Gaps { submodules, filters }: Gaps) {
    if !submodules.is_empty() {
        reporter.notice(format!("submodules are empty in the VM: {}", names(&submodules)), None);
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
