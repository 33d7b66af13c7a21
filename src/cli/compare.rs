use anyhow::{Result, bail};
use serde_json::json;

use super::diff::Difference;
use super::output::{self, Format};
use super::terminal::BOLD;
use super::view;
use crate::error::Problem;
use crate::host::Host;
use crate::repo::Change;
use crate::run::lookup::{self, Found, Purpose};

/// Set attempts side by side, with the difference between two of them
#[derive(clap::Args)]
#[command(after_help = "Example: yolo compare k3f9-1 k3f9-3")]
pub struct Compare {
    /// A run, whose two best results are compared, or the first of two results [default: the latest run]
    #[arg(value_name = "RUN")]
    first: Option<String>,

    /// The other result
    #[arg(value_name = "OTHER")]
    second: Option<String>,

    /// Only the files and their numbers of lines
    #[arg(long, conflicts_with = "json")]
    stat: bool,

    #[command(flatten)]
    format: Format,
}

impl Compare {
    pub async fn run(self, host: Host) -> Result<u8> {
        let here = super::repo_here(&host).await.ok();
        let first = lookup::find(&host, here.as_ref(), self.first.as_deref(), Purpose::Look).await?;
        let (listed, second) = match &self.second {
            Some(name) => {
                let second = lookup::named(&host, here.as_ref(), name)?;
                (vec![first.clone(), second.clone()], Some(second))
            }
            None => rivals(&first)?,
        };
        let repo = super::target::repo_for(&host, here, &first).await?;
        let mut difference = None;
        if let Some(second) = &second {
            let change = Change {
                base: Some(first.change(&repo).await?.commit),
                commit: second.change(&repo).await?.commit,
            };
            let borrowed = [first.borrowed(), second.borrowed()].concat();
            difference = Some((second, Difference::new(&repo, change, borrowed, Vec::new()).await?));
        }
        if self.format.json {
            let attempts = listed.iter().map(Found::attempt).collect::<Vec<_>>();
            let mut object = json!({"attempts": attempts, "diff": null});
            if let Some((_, difference)) = &difference {
                object["diff"] = difference.as_json().await?;
            }
            return output::json(&object).map(|()| 0);
        }
        let page = self.format.page(&host, Some(&repo), async |out| {
            writeln!(
                out,
                "{}",
                view::attempts(listed.iter().map(|found| (&found.record.report, found.attempt())))
            )?;
            let Some((second, difference)) =
                difference.filter(|(second, _)| second.attempt().tree != first.attempt().tree)
            else {
                return Ok(writeln!(out, "no two results differ")?);
            };
            writeln!(out, "{BOLD}from {} to {}:{BOLD:#}", first.attempt().id, second.attempt().id)?;
            difference.write(self.stat, out).await
        });
        page.await
    }
}

/// A run's attempts, best first, and the best whose result differs from the one that was meant.
fn rivals(found: &Found) -> Result<(Vec<Found>, Option<Found>)> {
    let ranked = found
        .record
        .report
        .ranked()
        .into_iter()
        .map(|(index, _)| Found { named: Some(index), ..found.clone() });
    let ranked = ranked.collect::<Vec<_>>();
    if let [_] = ranked[..] {
        let id = &found.files.id;
        bail!(Problem::usage(
            format!("{id} has only one attempt"),
            format!("name another run too: yolo compare {id} OTHER")
        ));
    }
    let differs =
        |rival: &&Found| rival.attempt().commit.is_some() && rival.attempt().tree != found.attempt().tree;
    let rival = ranked.iter().find(differs).cloned();
    Ok((ranked, rival))
}
