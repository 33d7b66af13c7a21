//! A result's branches in submodules, which the user must push before its pull request.

use anyhow::{Result, ensure};

use super::record::{Attempt, Record, SubmoduleBranch};
use crate::error::Problem;
use crate::repo::{Change, FlagKind, Repo};
use crate::text::{name, names, shell_word};

/// Nobody else could check out a commit that points to what only the user has.
pub async fn refuse(repo: &Repo, record: &Record, attempt: &Attempt) -> Result<()> {
    let (mut commands, mut warnings) = (Vec::new(), String::new());
    for made in &attempt.submodules {
        let (git_dir, top) = (made.repository.to_path(), repo.made_in.as_ref().or(repo.checkout.as_ref()));
        if let Some(submodule) = repo.open_other(&git_dir).await {
            if submodule.refs_with(made.commit.0).await?.iter().any(|name| name.starts_with("refs/remotes/"))
            {
                continue;
            }
            warnings += &would_publish(&submodule, made, record, attempt).await?;
        }
        let folder = top.map_or(git_dir, |top| top.join(made.path.to_path()));
        commands.push(format!(
            "git -C {} push origin {}",
            shell_word(&folder.to_string_lossy()),
            shell_word(&made.branch)
        ));
    }
    let message =
        "nothing was pushed, because a pull request cannot carry the result's commits in submodules";
    let lead = if warnings.is_empty() {
        "push those first"
    } else {
        "if all of that may be published, push those first"
    };
    let hint = format!("{lead}:\n{}\nyolo pr {}", commands.join("\n"), attempt.id);
    ensure!(commands.is_empty(), Problem::refusal(format!("{message}{warnings}"), hint));
    Ok(())
}

/// A line for each thing that `pr` would ask about, were it the one to push.
async fn would_publish(
    submodule: &Repo,
    made: &SubmoduleBranch,
    record: &Record,
    attempt: &Attempt,
) -> Result<String> {
    let folder = name(made.path.to_path().as_os_str().as_encoded_bytes());
    let mut flags = attempt.inspection.flags.clone();
    flags.retain_mut(|flag| {
        flag.path.strip_prefix(&format!("{folder}/")).map(String::from).map(|path| flag.path = path).is_some()
    });
    let mut lines = String::new();
    for dirty in record.lineage.dirty.iter().flat_map(|dirty| &dirty.in_submodules) {
        if submodule.has(dirty.0).await && submodule.descends(made.commit.0, Some(dirty.0)).await? {
            let change = Change { base: submodule.resolve(&format!("{}^", dirty.0)).await?, commit: dirty.0 };
            let paths = submodule
                .changes(change, &[])
                .await?
                .into_iter()
                .map(|change| change.path)
                .collect::<Vec<_>>();
            lines += &format!("\nthe branch in {folder} holds your uncommitted work in {}", names(&paths));
            flags.extend(submodule.inspect(change).await?.flags);
        }
    }
    for (kind, what) in [(FlagKind::Secret, "holds a likely secret"), (FlagKind::Ci, "changes CI")] {
        let paths = flags.iter().filter(|flag| flag.kind == kind).map(|flag| &flag.path).collect::<Vec<_>>();
        lines.extend(
            (!paths.is_empty()).then(|| format!("\nthe branch in {folder} {what}: {}", names(&paths))),
        );
    }
    Ok(lines)
}
