use std::fs::File;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};

use super::terminal::{self, say};
use crate::config::{Layer, Settings};
use crate::error::Problem;
use crate::host::Host;
use crate::project::{self, Project, Surroundings};
use crate::text::{name, shell_word};

/// Write what yolo detects in this repository to a commented yolo.toml
#[derive(clap::Args)]
pub struct Init {}

const PINS: &str = "\
# Toolchain versions come from the project's own files: .nvmrc, packageManager, rust-toolchain.toml,
# .python-version and go.mod.
";
const SETUP: &str = "\
# Runs once, at the top of the checkout in a VM of its own. What it installs is cached for later runs.
";
const CHECK: &str = "# Judges each result, in a fresh VM.\n";
const OTHERS: &str = r#"
# Setup runs again when a lockfile or manifest changes. These patterns replace that list.
# setup_inputs = ["package-lock.json", "scripts/setup.sh"]

# Debian packages to add.
# packages = ["postgresql"]

# Runs before the agent and before the check, to start services.
# start = "sudo service postgresql start"

# An OCI image to use as the system, with its own toolchains. It waits for `yolo trust`.
# image = "node:22"

# Ignored files to bring in, which waits for `yolo trust`, and ignored files to bring back.
# copy = [".env.test"]
# keep = ["coverage/"]

# [env]
# CI = "true"
"#;

impl Init {
    pub async fn run(self, host: Host) -> Result<u8> {
        let repo = super::repo_here(&host).await?;
        let bare = Problem::usage("a bare repository has no place for a yolo.toml", "run this in a checkout");
        let path = repo.checkout.as_ref().ok_or(bare)?.join("yolo.toml");
        let exists = || {
            let hint = format!("edit it, or to start again: rm {}", shell_word(&path.to_string_lossy()));
            Problem::refusal(format!("{} exists already", path.display()), hint)
        };
        anyhow::ensure!(path.symlink_metadata().is_err(), exists());

        let environment = Settings::load(&host, Some(&repo), Layer::default())?.environment;
        let files = repo.survey(repo.resolve("HEAD").await?).await?.files;
        let surroundings =
            Surroundings { subfolder: &repo.subfolder, has_image: environment.image().is_some() };
        let project = project::detect(&files, &surroundings);
        let has_container_setup = environment.setup.is_some_and(|setup| setup.is_derived);

        let written = File::create_new(&path)
            .and_then(|mut file| file.write_all(settings(&project, has_container_setup).as_bytes()));
        match written {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(exists().into()),
            written => written.with_context(|| format!("cannot write {}", path.display()))?,
        }
        say(project.summary.as_deref().unwrap_or("detected no project in the committed files"));
        project.notices.iter().for_each(|notice| terminal::notice(notice, None));
        say(format!("wrote {}", path.display()));
        if let Some(check) = &project.check {
            say(format!("each result will be checked with: {check}"));
        }
        Ok(0)
    }
}

/// A `setup` here would outrank a dev container's commands, so it is then only shown.
fn settings(project: &Project, has_container_setup: bool) -> String {
    let found = project.summary.as_ref().map_or("detected no project".into(), |line| name(line.as_bytes()));
    let steps = Vec::from_iter(project.setup.iter().flat_map(|setup| setup.lines()).map(toml::Value::from));
    let setup = match &steps[..] {
        [] => "# setup = \"make dependencies\"\n".into(),
        [step] => format!("setup = {step}\n"),
        steps => {
            format!("setup = [\n{}]\n", String::from_iter(steps.iter().map(|it| format!("    {it},\n"))))
        }
    };
    let setup = if has_container_setup && !steps.is_empty() {
        let lines =
            ["This would replace the commands in devcontainer.json."].into_iter().chain(setup.lines());
        lines.map(|line| format!("# {line}\n")).collect()
    } else {
        setup
    };
    let check = match &project.check {
        Some(check) => format!("check = {}\n", toml::Value::from(check.as_str())),
        None => "# check = \"make test\"\n".into(),
    };
    format!("# `yolo init` {found}.\n{PINS}\n{SETUP}{setup}\n{CHECK}{check}{OTHERS}")
}
