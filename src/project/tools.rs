//! The toolchains and package managers to add to the system, and the script that adds them.

use yolo_protocol::layout::HOME;

use super::NOTE;
use super::pins::{Pin, Runtime};
use super::version::Version;
use crate::text::shell_word;

const PREFIX: &str = "/opt/yolo";
/// In the conda-forge channel. The hash is fixed here, so that no mirror can swap the program.
const MICROMAMBA: &str = "linux-64/micromamba-2.9.0-0.tar.bz2";
const MICROMAMBA_SHA256: &str = "8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd";
/// For projects that name no version.
pub const UV: [u32; 3] = [0, 13, 17];
pub const POETRY: [u32; 3] = [2, 5, 4];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Program {
    Npm,
    Pnpm,
    /// Yarn 1.
    Yarn,
    /// Yarn 2 and later.
    Berry,
    Uv,
    Poetry,
}

impl Program {
    /// Its installer in tools.sh, its command and its package.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Npm => ["npm", "npm", "npm"],
            Self::Pnpm => ["npm", "pnpm", "pnpm"],
            Self::Yarn => ["npm", "yarn", "yarn"],
            Self::Berry => ["npm", "yarn", "@yarnpkg/cli-dist"],
            Self::Uv => ["pip", "uv", "uv"],
            Self::Poetry => ["uv", "poetry", "poetry"],
        }
    }
}

#[derive(Debug, Clone)]
pub struct Manager {
    pub program: Program,
    pub version: Version,
    /// Whether the project names the version.
    pub is_pinned: bool,
}

#[derive(Default)]
pub struct Tools {
    has_image: bool,
    /// The languages in use, whoever supplies them.
    used: Vec<Runtime>,
    runtimes: Vec<(Runtime, Pin)>,
    managers: Vec<Manager>,
}

impl Tools {
    pub(super) fn new(has_image: bool) -> Self {
        Self { has_image, ..Self::default() }
    }

    /// Returns the words for the summary.
    pub(super) fn add_runtime(
        &mut self,
        runtime: Runtime,
        pin: Option<Pin>,
        has_project: bool,
        notices: &mut Vec<String>,
    ) -> Option<String> {
        self.used.extend((has_project || pin.is_some()).then_some(runtime));
        let words = |pin: &Pin| match &pin.version {
            version if *version == Version::NEWEST => format!("the newest {runtime}"),
            version => format!("{runtime} {version}"),
        };
        let pinned = pin.as_ref().map(|pin| format!("{} ({})", words(pin), pin.source));
        if self.has_image {
            notices
                .extend(pinned.map(|pinned| format!("the image's own {runtime} is used, and not {pinned}")));
            return None;
        }
        let in_base = runtime.in_base();
        let pin = pin.or_else(|| (has_project && in_base.is_none()).then(Pin::default))?;
        // Debian may update the last number, so the script compares that.
        let series = in_base.map(|version| version.shortened(if runtime == Runtime::Node { 1 } else { 2 }));
        let is_met = pin.version != Version::NEWEST && series.is_some_and(|it| it.starts_with(&pin.version));
        let words = pinned.unwrap_or_else(|| words(&pin));
        self.runtimes.extend((!is_met).then_some((runtime, pin)));
        Some(words)
    }

    pub(super) fn add_manager(&mut self, manager: Manager, notices: &mut Vec<String>) {
        let [_, command, _] = manager.program.names();
        match self.managers.iter().find(|known| known.program.names()[1] == command) {
            None => self.managers.push(manager),
            Some(known) if known.version.starts_with(&manager.version) => {}
            Some(known) => notices.push(format!(
                "a run has one {command}, so {command} {} is used where {} is asked for",
                known.version, manager.version
            )),
        }
    }

    fn pin(&self, runtime: Runtime) -> Option<&Pin> {
        self.runtimes.iter().find(|(it, _)| *it == runtime).map(|(_, pin)| pin)
    }

    fn has(&self, program: Program) -> bool {
        self.managers.iter().any(|manager| manager.program == program)
    }

    fn is_empty(&self) -> bool {
        self.runtimes.is_empty() && self.managers.is_empty()
    }

    /// With the project's `own` folders. What the user installs comes before these tools, as before the system's.
    pub(super) fn path(&self, own: Vec<String>) -> Vec<String> {
        let of = |runtime, folder: String| self.pin(runtime).map(|_| folder);
        let folders = [
            Some(format!("{HOME}/.local/bin")),
            of(Runtime::Rust, format!("{HOME}/.cargo/bin")),
            of(Runtime::Go, format!("{HOME}/go/bin")),
            Some(format!("{PREFIX}/bin")),
            of(Runtime::Python, format!("{PREFIX}/python/bin")),
        ];
        let first = self.has(Program::Uv).then(|| format!("{PREFIX}/first"));
        first
            .into_iter()
            .chain(own)
            .chain(folders.into_iter().flatten().filter(|_| !self.is_empty()))
            .collect()
    }

    /// Most keep a tool from downloading what it has been given, or what no registry serves.
    pub(super) fn env(&self) -> Vec<(String, String)> {
        let is_nightly = self.pin(Runtime::Rust).is_some_and(|pin| pin.is_nightly);
        let has_node = self.used.contains(&Runtime::Node) && !self.has_image;
        // npm 11, which comes with Node 24, warns of the older name.
        let node = self.pin(Runtime::Node).map(|pin| pin.version.major().unwrap_or(u32::MAX));
        let is_new = node >= Some(24) && !self.has(Program::Yarn);
        let headers = if is_new { "npm_package_config_node_gyp_nodedir" } else { "npm_config_nodedir" };
        let headers_folder = if node.is_some() { format!("{PREFIX}/node") } else { "/usr".into() };
        let all = [
            (self.used.contains(&Runtime::Go), "GOTOOLCHAIN", "local"),
            (is_nightly, "RUSTC_BOOTSTRAP", "1"),
            (has_node, headers, &headers_folder),
            (self.has(Program::Berry), "YARN_ENABLE_TELEMETRY", "0"),
            (self.has(Program::Uv), "UV_PYTHON_DOWNLOADS", "never"),
            // Its cache and the workspace are different file systems.
            (self.has(Program::Uv), "UV_LINK_MODE", "copy"),
            (self.has(Program::Poetry), "POETRY_VIRTUALENVS_IN_PROJECT", "true"),
            (self.has(Program::Poetry), "POETRY_KEYRING_ENABLED", "false"),
        ];
        all.into_iter().filter(|it| it.0).map(|(_, name, value)| (name.into(), value.into())).collect()
    }

    /// The bash script, run with `-eo pipefail`, that installs these and the Debian `packages`, if there is any.
    pub fn script(&self, packages: &[String]) -> Option<String> {
        let calls = self.calls(packages);
        let uv = Version::of(&UV).to_string();
        let variables = [
            ("NOTE", NOTE),
            ("PREFIX", PREFIX),
            ("MICROMAMBA", MICROMAMBA),
            ("MICROMAMBA_SHA256", MICROMAMBA_SHA256),
            ("UV_VERSION", &uv),
            ("POETRY_PLUGIN", include_str!("poetry_index.py")),
            ("UV_WRAPPER", include_str!("uv.sh")),
            ("YARN_FROM_REGISTRY", include_str!("yarn-from-registry.sh")),
        ];
        let variables = variables.map(|(name, value)| format!("{name}={}\n", shell_word(value))).concat();
        let functions = [include_str!("tools.sh"), include_str!("runtimes.sh"), include_str!("managers.sh")];
        (!calls.is_empty()).then(|| format!("{variables}{}{}\n", functions.concat(), calls.join("\n")))
    }

    /// Equal needs give equal text, by which repositories share a layer.
    pub(super) fn calls(&self, packages: &[String]) -> Vec<String> {
        let call = |function: &str, arguments: &[String]| {
            arguments.iter().fold(function.to_owned(), |line, word| format!("{line} {}", shell_word(word)))
        };
        let packages = Vec::from_iter(std::collections::BTreeSet::from_iter(packages.iter().cloned()));
        let mut calls = Vec::from_iter((!packages.is_empty()).then(|| call("packages", &packages)));
        calls.extend((!self.is_empty()).then(|| "begin".into()));
        for (runtime, pin) in &self.runtimes {
            let arguments = [vec![pin.version.to_string()], pin.extras.clone()].concat();
            calls.push(call(&format!("install_{runtime}").to_lowercase(), &arguments));
        }
        for Manager { program, version, is_pinned } in &self.managers {
            let mut arguments = Vec::from(program.names().map(String::from));
            arguments.push(version.to_string());
            arguments.extend(self.has_image.then(|| is_pinned.to_string()));
            calls.push(call(if self.has_image { "manager_if_missing" } else { "manager" }, &arguments));
        }
        calls.extend(self.has(Program::Uv).then(|| "wrap_uv".into()));
        calls.extend(self.has(Program::Poetry).then(|| "add_poetry_plugin".into()));
        calls.extend(self.has(Program::Pnpm).then(|| "settle_pnpm".into()));
        calls.extend(self.has(Program::Yarn).then(|| "add_yarn_from_registry".into()));
        calls
    }
}

/// For the setting `packages`. apt would read a `-` at either end as an option or a removal.
pub fn debian_package(text: &str) -> Result<String, String> {
    let form = r"^[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?(=[A-Za-z0-9.+~:-]*[A-Za-z0-9~])?$";
    let is_valid = regex::Regex::new(form).expect("it is valid").is_match(text);
    is_valid
        .then(|| text.into())
        .ok_or(r#"list Debian packages' names, as in: ["postgresql", "libpq-dev"]"#.into())
}
