use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use tempfile::TempPath;
use tokio::process::Command;

use super::target::Target;
use super::{interrupts, output, terminal};
use crate::config::{Layer, Settings};
use crate::error::Problem;
use crate::host::Host;
use crate::repo::{Remote, Repo};
use crate::run::lookup::{Found, Purpose};
use crate::run::publish::{Consent, Publication};
use crate::run::record::Published;
use crate::text::{decode, shell_word};

/// Push a result, and open or update its pull request
#[derive(clap::Args)]
pub struct Pr {
    #[command(flatten)]
    target: Target,

    /// The branch to merge into [default: the one that the run started on, if the remote has it]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,

    /// Print the pull request as one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: PrOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Pull request")]
pub struct PrOptions {
    /// Open it as a draft
    #[arg(long)]
    draft: bool,

    /// Its title [default: the commit's subject]
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    title: Option<String>,

    /// Edit its title and description first
    #[arg(long)]
    edit: bool,

    /// Push in spite of these, without asking
    #[arg(long, value_name = "WHAT,...", value_delimiter = ',')]
    accept: Vec<Consent>,

    /// The remote to use [default: the base branch's, or origin]
    #[arg(long, value_name = "NAME")]
    remote: Option<String>,
}

impl Pr {
    pub async fn run(self, host: Host) -> Result<u8> {
        let (repo, found) = self.target.find_with_repo(&host, Purpose::Take("pr")).await?;
        let found = super::target::latest(&host, &repo, found.or_the_published());
        found.change(&repo).await?;
        let earlier = found.attempt().pull_request.as_ref();
        let remote = self.options.connect(&host, &repo, found.record.target.as_deref(), earlier).await?;
        remote.forge.check_token().await?;
        let published = self.options.publish(&repo, &remote, &found, self.base.as_deref()).await?;
        if self.json { output::json(&published) } else { output::line(&published.pull_request.url) }
            .map(|()| 0)
    }
}

impl PrOptions {
    /// The first that makes no sense without a pull request.
    pub fn first_given(&self) -> Option<&'static str> {
        let flags = [
            ("--draft", self.draft),
            ("--title", self.title.is_some()),
            ("--edit", self.edit),
            ("--accept", !self.accept.is_empty()),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }

    pub async fn connect(
        &self,
        host: &Host,
        repo: &Repo,
        target: Option<&str>,
        earlier: Option<&Published>,
    ) -> Result<Remote> {
        let kind = Settings::load(host, Some(repo), Layer::default())?.forge;
        let name = self.remote.as_ref().or(earlier.map(|published| &published.remote));
        repo.remote(host, name.map(String::as_str), target, kind).await
    }

    /// It shows no spinner, because git and ssh may ask for a passphrase.
    pub async fn publish(
        &self,
        repo: &Repo,
        remote: &Remote,
        found: &Found,
        base: Option<&str>,
    ) -> Result<Published> {
        let steps = async {
            let mut publication = Publication::prepare(repo, remote, found, base).await?;
            if let Some(url) = &publication.destination.ended {
                terminal::notice(&format!("{url} is merged or closed, so this is a new pull request"), None);
            }
            self.get_consent(&publication, found, base).await?;
            if let Some(title) = &self.title {
                (publication.title, publication.retitles) = (title.clone(), true);
            }
            let edited = if self.edit { Some(edit(repo, &mut publication).await?) } else { None };
            terminal::info(&format!("pushing to {}", remote.name));
            let (published, is_new) = publication.send(self.draft).await.inspect_err(|_| {
                if let Some(Ok(file)) = edited.map(TempPath::keep) {
                    terminal::notice(&format!("your text is kept in {}", file.display()), None);
                }
            })?;
            terminal::step(if is_new { "opened:" } else { "updated:" }, &published.pull_request.url);
            if self.draft && !is_new {
                terminal::notice("--draft applies only to a new pull request", None);
            }
            Ok(published)
        };
        interrupts()?.cancel(steps).await
    }

    async fn get_consent(
        &self,
        publication: &Publication<'_>,
        found: &Found,
        base: Option<&str>,
    ) -> Result<()> {
        let concerns = &publication.concerns;
        let open = concerns.iter().filter(|(consent, _)| !self.accept.contains(consent)).collect::<Vec<_>>();
        open.iter().for_each(|(_, why)| terminal::notice(why, None));
        if open.is_empty() || terminal::confirm("Push it all the same?").await {
            return Ok(());
        }
        let words = concerns.iter().filter_map(|(consent, _)| consent.to_possible_value());
        let mut words = words.map(|word| word.get_name().to_owned()).collect::<Vec<_>>();
        words.dedup();
        let values =
            [("--base", base), ("--title", self.title.as_deref()), ("--remote", self.remote.as_deref())];
        let values =
            values.into_iter().filter_map(|(flag, value)| Some(format!(" {flag} {}", shell_word(value?))));
        let switches =
            [(" --draft", self.draft), (" --edit", self.edit)].into_iter().filter(|(_, is_on)| *is_on);
        let rest = values.chain(switches.map(|(flag, _)| flag.into())).collect::<String>();
        let id = &found.attempt().id;
        let hint = format!(
            "read it with: yolo diff {id}\nthen push it with: yolo pr {id}{rest} --accept {}",
            words.join(",")
        );
        bail!(Problem::refusal("nothing was pushed, because that needs your yes", hint))
    }
}

/// The file's first line is the title.
async fn edit(repo: &Repo, publication: &mut Publication<'_>) -> Result<TempPath> {
    let no_editor = Problem::usage("git knows of no editor", "export EDITOR=nano");
    let editor = repo.program("GIT_EDITOR").await.map_err(|_| no_editor)?;
    let file = tempfile::Builder::new().prefix("pull-request-").suffix(".md").tempfile()?;
    std::fs::write(&file, format!("{}\n\n{}\n", publication.title, publication.body))?;
    let status = Command::new("/bin/sh")
        .args(["-c", &format!("{editor} \"$@\""), "editor"])
        .arg(file.path())
        .status()
        .await?;
    let abandoned = |why: &str| {
        Problem::refusal(
            format!("nothing was pushed, because {why}"),
            "run `yolo pr` again, with or without --edit",
        )
    };
    ensure!(status.success(), abandoned("the editor failed"));
    let text = decode(&std::fs::read(&file).context("cannot read the edited text")?).map_err(abandoned)?;
    let (title, body) = text.trim().split_once('\n').unwrap_or((text.trim(), ""));
    ensure!(!title.is_empty(), abandoned("the text is empty"));
    publication.retitles |= title.trim() != publication.title;
    (publication.title, publication.body) = (title.trim().into(), body.trim().into());
    Ok(file.into_temp_path())
}
