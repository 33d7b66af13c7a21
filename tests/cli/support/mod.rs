//! A sandbox for each test, sealed from the machine's own environment, home folder and keys.

pub mod gitea;
pub mod image;
pub mod internet;
pub mod model;
mod process;
pub mod registry;
pub mod server;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub use self::process::{Finished, Running, Start, eventually};

/// `YOLO_TEST_<name>`, which `scripts/test` sets to run these tests as another user or on another VMM.
pub fn setting(name: &str) -> Option<String> {
    std::env::var(format!("YOLO_TEST_{name}")).ok()
}

pub fn program() -> PathBuf {
    setting("BIN").map_or(env!("CARGO_BIN_EXE_yolo").into(), |folder| Path::new(&folder).join("yolo"))
}

pub fn search_path() -> String {
    setting("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into())
}

/// The base system and the agents, which are built once and shared by all tests.
fn warm_cache() -> &'static Path {
    static CACHE: OnceLock<PathBuf> = OnceLock::new();
    CACHE.get_or_init(|| {
        let cache =
            PathBuf::from(setting("CACHE").unwrap_or(concat!(env!("CARGO_TARGET_TMPDIR"), "/cache").into()));
        let sandbox = Sandbox::with_cache("installer", Some(&cache));
        sandbox.installing(&["image", "build", "--agent", "claude,codex,gemini,opencode"]).finish().expect(0);
        cache
    })
}

pub struct Sandbox {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
    pub home: PathBuf,
    pub repo: PathBuf,
    pub cache: PathBuf,
}

impl Sandbox {
    /// With a repository whose one commit holds `hello.txt`.
    pub fn new() -> Self {
        let sandbox = Self::named("sandbox");
        sandbox.sh("git init -q && echo hello > hello.txt && git add -A && git commit -qm 'Say hello'");
        sandbox
    }

    /// With an empty folder where the repository would be.
    pub fn named(name: &str) -> Self {
        Self::with_cache(name, Some(warm_cache()))
    }

    pub fn with_cache(name: &str, cache: Option<&Path>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join(name);
        let (home, repo) = (root.join("home"), root.join("repo"));
        fs::create_dir_all(home.join(".config/yolo")).unwrap();
        fs::create_dir(&repo).unwrap();
        let git = "[user]\nname = Test User\nemail = user@example.test\n[init]\ndefaultBranch = main\n";
        fs::write(home.join(".gitconfig"), git).unwrap();
        let vmm = setting("VMM").unwrap_or("auto".into());
        fs::write(
            home.join(".config/yolo/config.toml"),
            format!("vmm = '{vmm}'\nmemory = '1G'\ndisk = '2G'\n"),
        )
        .unwrap();
        let cache = cache.map_or(home.join(".cache"), Path::to_owned);
        Self { _folder: folder, root, home, repo, cache }
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", &self.home)
            .env("PATH", search_path())
            .env("XDG_CACHE_HOME", &self.cache);
        command.env("GIT_CONFIG_NOSYSTEM", "1").current_dir(&self.repo);
        command
    }

    pub fn yolo(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(program());
        command.args(arguments);
        command
    }

    /// `yolo run` of a shell script.
    pub fn run(&self, options: &[&str], script: &str) -> Command {
        self.yolo(&[&["run"], options, &["--", "sh", "-ec", script]].concat())
    }

    /// The report of a run that succeeds.
    #[track_caller]
    pub fn made(&self, options: &[&str], script: &str) -> serde_json::Value {
        self.run(&[&["--json"], options].concat(), script).finish().expect(0).json()
    }

    /// A command line that runs on a terminal of its own, where standard error joins standard output.
    pub fn on_terminal(&self, line: &str) -> Command {
        let mut command = self.command("script");
        command
            .args(["-qec", &format!("stty cols 100 rows 40; {line}"), "/dev/null"])
            .env("yolo", program())
            .env("TERM", "xterm");
        command
    }

    /// Installing packages needs the machine's npm, registry, proxy and CA, and gets nothing else of it.
    pub fn installing(&self, arguments: &[&str]) -> Command {
        let mut command = self.yolo(arguments);
        let passed = ["PATH", "http_proxy", "https_proxy", "no_proxy"].into_iter();
        command.envs(passed.filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.env("npm_config_cafile", "/etc/ssl/certs/ca-certificates.crt");
        command.envs(setting("NPM_REGISTRY").map(|registry| ("npm_config_registry", registry)));
        command
    }

    /// Runs a script in the repository, on the host, and returns what it printed.
    pub fn sh(&self, script: &str) -> String {
        self.command("sh").args(["-ec", script]).finish().expect(0).stdout.trim_end().into()
    }

    pub fn runs(&self) -> Vec<PathBuf> {
        let runs = fs::read_dir(self.home.join(".local/state/yolo/runs")).into_iter().flatten();
        runs.map(|run| run.unwrap().path()).collect()
    }

    /// The processes that yolo started, which all work in folders of this sandbox.
    pub fn processes(&self) -> Vec<PathBuf> {
        let all = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
        all.filter(|process| {
            fs::read_link(process.join("cwd")).is_ok_and(|folder| folder.starts_with(&self.root))
        })
        .collect()
    }

    /// How many VMs are running.
    pub fn vms(&self) -> usize {
        let is_vm = |process: &PathBuf| {
            let name = fs::read_to_string(process.join("comm")).unwrap_or_default();
            let has_bay = fs::read_link(process.join("cwd")).is_ok_and(|folder| folder.ends_with("vm"));
            has_bay && (name.starts_with("qemu-system") || name.starts_with("cloud-hyper"))
        };
        self.processes().into_iter().filter(is_vm).count()
    }

    /// Nothing is left but the runs' records.
    #[track_caller]
    pub fn assert_tidy(&self) {
        assert_eq!(self.processes(), [] as [PathBuf; 0]);
        assert!(!fs::read_to_string("/proc/self/mounts").unwrap().contains(self.root.to_str().unwrap()));
        assert_eq!(self.sh("git worktree list | wc -l"), "1");
        let left = "cd ~/.local/state/yolo 2>/dev/null || exit 0; find . -type f ! -name record.json ! -name '*.log' ! -name '*.patch' \
 ! -name '*.conversation' ! -path './slots/*' ! -path './runs/*/*.objects/*'; find . -path './work/*'";
        assert_eq!(self.sh(left), "");
    }

    /// A hash of each file in the repository and the home folder, less yolo's own and git's objects.
    pub fn fingerprint(&self) -> String {
        self.sh("find . ../home \\( -path ./.git/objects -o -path ../home/.local \\) -prune -o -type f -exec sha256sum {} + | sort -k 2")
    }
}
