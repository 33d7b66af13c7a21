use std::io::Write;
use std::path::Path;

use anstyle::Style;
use anyhow::{Result, ensure};
use tokio::process::Command;

use super::repo_here;
use super::terminal::{GREEN, RED, YELLOW};
use crate::agent::{AgentChoice, Roster, Worker};
use crate::config::units::show_size;
use crate::config::{Layer, Settings};
use crate::error::{Kind, Problem};
use crate::gateway::Account;
use crate::host::{Host, free_space, require_space};
use crate::image::base::{self, BaseImage};
use crate::process::Run;
use crate::repo::Identity;
use crate::run::{SPACE_TO_START, recover, trial_boot};
use crate::text::plain;
use crate::vm::{Candidates, MKFS, VmmChoice, initramfs, kvm};

/// Check the set-up, and print the fix for each fault
#[derive(clap::Args)]
pub struct Doctor {}

impl Doctor {
    pub async fn run(self, host: Host) -> Result<u8> {
        let host = &host;
        let mut list = Checklist::default();
        list.require("git", git(host).await);
        let repo = repo_here(host).await.ok();
        if let Some(repo) = &repo {
            let unknown = || Problem::failure("git does not know who you are", Identity::HOW_TO_SET).into();
            let identity = repo.identity().await.ok_or_else(unknown);
            list.advise("identity", identity.map(|Identity { name, email }| format!("{name} <{email}>")));
        }
        let settings = Settings::load(host, repo.as_ref(), Layer::default());
        let settings = list.keep("settings", settings, |settings| {
            format!("{} memory, {} disk", show_size(settings.size.memory), show_size(settings.size.disk))
        });
        list.require("state", state(&host.state()));
        list.require("guest", initramfs::guest_program(host).map(|program| program.display().to_string()));
        list.require("mkfs", host.require(MKFS.0, MKFS.1).map(|program| program.display().to_string()));

        list.advise("KVM", kvm::check().map(|()| "available".into()).map_err(Into::into));
        let choice = settings.as_ref().map_or(VmmChoice::Auto, |settings| settings.vmm);
        let vmms = list.keep("VMM", Candidates::find(host, choice).await, |vmms| vmms.best().describe());
        if let Some(vmms) = &vmms {
            if let Some(problem) = &vmms.passed_over {
                list.advise("VMM", Err(problem.clone().into()));
            }
            list.require("confined", Ok(vmms.confinement()));
        }
        let image = BaseImage::locate(host);
        if image.is_built() {
            list.require("image", Ok(image.folder.display().to_string()));
            if let (Some(settings), Some(vmms), 0) = (&settings, &vmms, list.faults) {
                let booted =
                    super::watched(host, async |context| trial_boot(context, &image, vmms, settings).await);
                match booted.await {
                    Err(error) if Problem::of(&error).kind == Kind::Interrupted => return Err(error),
                    booted => list.require(
                        "boot",
                        booted.map(|time| format!("a VM answered in {:.1}s", time.as_secs_f32())),
                    ),
                }
            }
        } else {
            list.require("image", base::builder(host).await.map(|_| "the first run will build it".into()));
        }

        if let Some(settings) = &settings {
            settings.notices.iter().for_each(|problem| list.advise("trust", Err(problem.clone().into())));
            list.advise("network", Ok(format!("a VM can {}", settings.access.describe(settings.net))));
        }
        let (roster, agents) =
            settings.map(|settings| (settings.roster, settings.agents)).unwrap_or_default();
        check_agents(host, &roster, &agents, &mut list).await;
        for id in recover::candidates(host, None) {
            let problem = Problem::failure(
                format!("the work of the run {id} is in no branch"),
                format!("yolo recover {id}"),
            );
            list.advise("runs", Err(problem.into()));
        }
        Ok(if list.faults == 0 { 0 } else { super::status::FAILED })
    }
}

async fn git(host: &Host) -> Result<String> {
    let banner = Command::new(host.require("git", "git")?).arg("--version").text().await?;
    let numbers = banner.split([' ', '.']).filter_map(|part| part.parse().ok()).collect::<Vec<u32>>();
    ensure!(
        numbers[..] >= [2, 38][..],
        Problem::failure(format!("{banner} is too old"), "install git 2.38 or later")
    );
    Ok(banner)
}

fn state(folder: &Path) -> Result<String> {
    crate::host::create_private_folder(folder)?;
    let unwritable = |error| {
        Problem::failure(
            format!("cannot write to {}: {error}", folder.display()),
            "point XDG_STATE_HOME at a folder of yours",
        )
    };
    tempfile::tempfile_in(folder).map_err(unwritable)?;
    require_space(folder, SPACE_TO_START, "XDG_STATE_HOME")?;
    Ok(format!("{}, {} free", folder.display(), free_space(folder)?))
}

/// Having no key is no fault, because `yolo run` needs none.
async fn check_agents(host: &Host, roster: &Roster, agents: &[AgentChoice], list: &mut Checklist) {
    list.advise(
        "agent",
        roster.choose(host, agents).map(|workers| format!("{} is the default", workers[0].choice)),
    );
    let customs = roster.customs.keys().map(|name| AgentChoice { name: name.clone(), model: None });
    let others = AgentChoice::of_makers().into_iter().chain(customs);
    for choice in
        others.filter(|other| !agents.iter().any(|own| own.name == other.name)).chain(agents.to_vec())
    {
        let check = async |Worker { agent, credential, .. }: Worker| {
            if agent.package().is_some_and(|package| !package.files(host).exists()) {
                host.require("npm", "npm")?;
            }
            let account = Account::new(credential.clone())?;
            account.check().await?;
            account.expiry().map_or(Ok(()), Err)?;
            Ok(format!("with {}, at {}", credential.describe(), credential.destination()))
        };
        if let Some(worker) = roster.worker(host, &choice).transpose() {
            list.require(&choice.name, async { check(worker?).await }.await);
        }
    }
}

#[derive(Default)]
struct Checklist {
    faults: usize,
}

impl Checklist {
    fn require(&mut self, name: &str, result: Result<String>) {
        self.keep(name, result, String::clone);
    }

    fn keep<T>(&mut self, name: &str, result: Result<T>, describe: impl Fn(&T) -> String) -> Option<T> {
        self.faults += usize::from(result.is_err());
        print(name, result.as_ref().map(describe), (RED, "FAIL"));
        result.ok()
    }

    /// For what yolo can work without.
    fn advise(&self, name: &str, result: Result<String>) {
        print(name, result.as_ref().cloned(), (YELLOW, "note"));
    }
}

fn print(name: &str, result: Result<String, &anyhow::Error>, on_error: (Style, &str)) {
    let ((colour, mark), text) = match result.map_err(Problem::of) {
        Ok(detail) => ((GREEN, "ok"), detail),
        Err(Problem { message, hint, .. }) => {
            let fixes = hint.iter().flat_map(|hint| hint.lines()).filter(|&fix| fix != "yolo doctor");
            (on_error, fixes.fold(message, |text, fix| format!("{text}\nfix: {fix}")))
        }
    };
    let text = plain(&text).replace('\n', &format!("\n{:15}", ""));
    let _ = writeln!(anstream::stdout(), "{colour}{mark:<4}{colour:#}  {name:<8} {text}");
}
