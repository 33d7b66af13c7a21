use anyhow::Result;
use serde_json::json;

use super::output::{self, Format};
use super::terminal::{self, BOLD, DIM};
use super::view::{self, styled};
use crate::host::Host;
use crate::run::lookup::{self, Found};
use crate::text::{headline, plain};

/// List this repository's runs, newest first
#[derive(clap::Args)]
pub struct Ls {
    /// The runs of every repository
    #[arg(short, long)]
    all: bool,

    #[command(flatten)]
    format: Format,
}

impl Ls {
    pub async fn run(self, host: Host) -> Result<u8> {
        let here = super::repo_here(&host).await.ok();
        let only = here.as_ref().filter(|_| !self.all);
        let (runs, problems) = lookup::list(&host, only);
        problems.iter().for_each(|problem| terminal::notice(&problem.message, problem.hint.as_deref()));
        if self.format.json {
            return output::json(&json!({"runs": runs.iter().map(|run| &run.record).collect::<Vec<_>>()}))
                .map(|()| 0);
        } else if runs.is_empty() {
            terminal::notice("there is no run here yet", Some("yolo task \"fix the failing test\""));
            return Ok(0);
        }
        self.format
            .print(&host, here.as_ref(), &view::table(runs.iter().map(|run| row(run, only.is_none()))))
            .await
    }
}

fn row(run: &Found, names_repository: bool) -> [String; 8] {
    let (record, attempt) = (&run.record, run.attempt());
    let standing = match record.report.attempts.len() {
        _ if attempt.needs_recovery() && !run.files.is_live() => styled(terminal::RED, "to recover"),
        1 => view::standing(attempt),
        all if run.files.is_live() => format!("running {all} attempts"),
        all => format!("{} (best of {all})", view::standing(attempt)),
    };
    let git_dir = record.repository.to_path();
    let top = git_dir.parent().filter(|_| git_dir.ends_with(".git")).unwrap_or(&git_dir);
    let repository = top.file_name().filter(|_| names_repository).unwrap_or_default();
    let published = record.report.attempts.iter().find_map(|attempt| attempt.pull_request.as_ref());
    let pull_request = published.map(|published| format!("#{} ", published.pull_request.number));
    [
        styled(BOLD, &run.files.id),
        styled(DIM, view::ago(record)),
        plain(&repository.to_string_lossy()),
        standing,
        view::size(attempt),
        view::flag_count(attempt),
        styled(
            DIM,
            plain(attempt.branch.as_deref().or(attempt.patch.as_ref().map(|_| "patch")).unwrap_or_default()),
        ),
        pull_request.unwrap_or_default() + &headline(record.request.text(), 50),
    ]
}
