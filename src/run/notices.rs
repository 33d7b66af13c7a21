//! What the user should know as a run starts.

use anyhow::Result;

use super::{Context, Ground, Plan, recover};
use crate::agent::Worker;
use crate::event::Reporter;
use crate::repo::Gaps;
use crate::text::names;

pub fn announce(Context { host, reporter, .. }: &Context, plan: &Plan) {
    for Worker { choice, credential } in plan.workers() {
        let model = choice.model.as_ref().map(|model| format!(" ({model})")).unwrap_or_default();
        let (title, variable, destination) =
            (choice.agent.title(), credential.variable, credential.destination());
        reporter.info(format!("{title}{model}, with the key in {variable}, at {destination}"));
    }
    plan.ground.vmms.announce(plan.ground.settings.size, reporter);
    for id in recover::candidates(host, Some(&plan.ground.repo)) {
        reporter.notice(
            format!("the run {id} ended before its work was in a branch"),
            Some(format!("yolo recover {id}")),
        );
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
