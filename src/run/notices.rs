//! What the user should know as a run starts.

use anyhow::Result;

use super::{Context, Job, Plan, recover};
use crate::event::Reporter;
use crate::repo::Gaps;
use crate::text::names;

pub fn announce(Context { host, reporter, .. }: &Context, plan: &Plan) {
    if let Job::Task { agent, credential, .. } = &plan.job {
        let model = agent.model.as_ref().map(|model| format!(" ({model})")).unwrap_or_default();
        let (title, variable, destination) =
            (agent.agent.title(), credential.variable, credential.destination());
        reporter.info(format!("{title}{model}, with the key in {variable}, at {destination}"));
    }
    plan.vmms.announce(plan.settings.size, reporter);
    for id in recover::candidates(host, Some(&plan.repo)) {
        reporter.notice(
            format!("the run {id} ended before its work was in a branch"),
            Some(format!("yolo recover {id}")),
        );
    }
}

pub async fn uncommitted(reporter: &Reporter, plan: &Plan) -> Result<()> {
    // Git's failure to look at the user's files is no reason to refuse a run that does not use them.
    if plan.base.is_head
        && let Ok(paths) = plan.repo.uncommitted().await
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
