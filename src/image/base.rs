//! The kernel and base system, built by mmdebstrap from Debian's signed packages.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use rustix::process::Signal;
use rustix::thread::CapabilitySet;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use url::Url;
use yolo_protocol::layout::{UID, USER};

use super::{apt, cache};
use crate::arch;
use crate::error::Problem;
use crate::event::Reporter;
use crate::host::{Host, require_space};
use crate::process::{Run, Tethered};

pub const SUITE: &str = "trixie";
/// The same path on the host and in the guest.
pub const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const PACKAGES: &str = "git,sudo,curl,ca-certificates,gcc,g++,libc6-dev,make,python3,python3-pip,python3-venv,\
    python3-dev,nodejs,npm,ripgrep,less,patch,procps,mount,passwd,kmod,erofs-utils,xz-utils,zstd,\
    bzip2,unzip,pkgconf,libssl-dev,git-lfs,busybox-static";
/// What the guest needs before it can mount the base system, which holds the other modules.
const MODULES: &str = "virtio_blk overlay erofs vmw_vsock_virtio_transport";
const DPKG_OPTIONS: [&str; 4] = [
    "force-unsafe-io",
    "path-exclude=/usr/share/doc/*",
    "path-exclude=/usr/share/man/*",
    "path-exclude=/usr/share/locale/*",
];
const CUSTOMIZE: &str = include_str!("customize.sh");
const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "no_proxy"];

const SPACE_FOR_IMAGE: ByteSize = ByteSize::gib(1);
const SPACE_FOR_BUILD: ByteSize = ByteSize::mib(2560);

#[derive(Clone)]
pub struct BaseImage {
    pub folder: PathBuf,
}

impl BaseImage {
    /// Where the image is or will be. Its name follows its recipe, so a changed recipe builds anew.
    pub fn locate(host: &Host) -> Self {
        let recipe = [SUITE, PACKAGES, MODULES, CUSTOMIZE, USER, arch::KERNEL_PACKAGE, arch::EXTRACT_KERNEL];
        let digest = Sha256::digest([recipe.join("\0"), DPKG_OPTIONS.join("\0")].concat());
        let key = crate::text::hex(&digest[..6]);
        Self { folder: host.cache().join(format!("base/{SUITE}-{key}")) }
    }

    pub async fn ensure(host: &Host, mirror: Option<&Url>, reporter: &Reporter) -> Result<Self> {
        Self::build_unless(Self::is_built, host, mirror, reporter).await
    }

    /// The old image serves until the new one is whole.
    pub async fn rebuild(host: &Host, mirror: Option<&Url>, reporter: &Reporter) -> Result<Self> {
        Self::build_unless(|_| false, host, mirror, reporter).await
    }

    async fn build_unless(
        serves: fn(&Self) -> bool,
        host: &Host,
        mirror: Option<&Url>,
        reporter: &Reporter,
    ) -> Result<Self> {
        let image = Self::locate(host);
        let build = async |folder: &Path| build(host, mirror, folder, reporter).await;
        cache::ensure(&image.folder, || serves(&image), "the base system", reporter, build).await?;
        Ok(image)
    }

    /// Cache cleaners delete single files.
    pub fn is_built(&self) -> bool {
        [self.kernel(), self.system(), self.modules(), self.registries()].iter().all(|part| part.exists())
    }

    pub fn kernel(&self) -> PathBuf {
        self.folder.join("kernel")
    }

    pub fn system(&self) -> PathBuf {
        self.folder.join("system")
    }

    pub fn modules(&self) -> PathBuf {
        self.folder.join("modules")
    }

    /// The default registries that the system's tools report, each a line of `TOOL URL [SUITE]`.
    pub fn registries(&self) -> PathBuf {
        self.folder.join("registries")
    }
}

/// Checks all that a build needs, and returns mmdebstrap ready to take its arguments.
pub async fn builder(host: &Host) -> Result<Command> {
    let mmdebstrap = host.require("mmdebstrap", "mmdebstrap")?;
    let no_keys = Problem::failure(
        "Debian's signing keys are not installed",
        "sudo apt install debian-archive-keyring",
    );
    ensure!(Path::new(KEYRING).exists(), no_keys);
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        require_subordinate_ids(host).await?;
    }

    require_space(temporary_folder(host).as_ref(), SPACE_FOR_BUILD, "TMPDIR")?;
    require_space(&host.cache(), SPACE_FOR_IMAGE, "XDG_CACHE_HOME")?;

    // A container's root can neither unshare nor mount, and needs neither.
    let may_unshare =
        !is_root || rustix::thread::capabilities(None)?.effective.contains(CapabilitySet::SYS_ADMIN);
    let mut command = Command::new(mmdebstrap);
    command.arg(if may_unshare { "--mode=unshare" } else { "--mode=root" });
    command.env_clear().env("PATH", host.search_path());
    for name in PROXY_VARIABLES {
        command.envs(host.variable(name).or(host.variable(&name.to_uppercase())).map(|value| (name, value)));
    }
    Ok(command)
}

/// /tmp is often in memory, and the cache is out of reach of the user that the build runs as.
fn temporary_folder(host: &Host) -> &str {
    host.variable("TMPDIR").unwrap_or("/var/tmp")
}

async fn require_subordinate_ids(host: &Host) -> Result<()> {
    host.require("newuidmap", "uidmap")?;
    let user = Command::new(host.require("id", "coreutils")?).arg("-un").text().await?;
    let lists_user = |path| {
        fs::read_to_string(path)
            .is_ok_and(|ids| ids.lines().any(|line| line.starts_with(&format!("{user}:"))))
    };
    ensure!(
        lists_user("/etc/subuid") && lists_user("/etc/subgid"),
        Problem::failure(
            format!("{user} has no subordinate ids, which building the base system without root needs"),
            format!("sudo usermod --add-subuids 1000000-1065535 --add-subgids 1000000-1065535 {user}"),
        )
    );
    Ok(())
}

async fn build(host: &Host, mirror: Option<&Url>, folder: &Path, reporter: &Reporter) -> Result<()> {
    let mut command = builder(host).await?;
    reporter.info("building the base system from Debian 13's packages; this takes a minute or two, once");
    let sources = apt::sources(host, SUITE, mirror).await?;
    apt::copy_settings(host, &folder.join("apt")).await?;
    // A folder of its own, because an interrupted mmdebstrap leaves some of its files.
    let temporary = tempfile::Builder::new().prefix("yolo-").tempdir_in(temporary_folder(host))?;
    fs::set_permissions(&temporary, fs::Permissions::from_mode(0o1777))?;
    command
        .args(["--variant=apt", "--format=null"])
        // The system is packed by a hook, while mmdebstrap's stand-ins for these would be in place.
        .args(["--skip=chroot/policy-rc.d", "--skip=chroot/start-stop-daemon"])
        .args([
            format!("--architectures={}", arch::DEBIAN),
            format!("--keyring={KEYRING}"),
            format!("--include={PACKAGES}"),
        ])
        .args(DPKG_OPTIONS.map(|option| format!("--dpkgopt={option}")))
        .args(["--setup-hook=sync-in apt /etc/apt", "--setup-hook=sh -c \"$YOLO_SETUP\" sh \"$1\""])
        .args([
            "--customize-hook=sh -c \"$YOLO_CUSTOMIZE\" sh \"$1\"",
            "--customize-hook=sync-out /tmp/parts .",
        ])
        .args([SUITE, "/dev/null"])
        // On standard input, because a mirror's URL may hold a password.
        .args((!sources.is_empty()).then_some("-"))
        .envs([
            ("YOLO_SETUP", include_str!("setup.sh")),
            ("YOLO_CUSTOMIZE", CUSTOMIZE),
            ("YOLO_MODULES", MODULES),
            ("YOLO_SUITE", SUITE),
        ])
        .envs([("YOLO_KERNEL_PACKAGE", arch::KERNEL_PACKAGE), ("YOLO_EXTRACT_KERNEL", arch::EXTRACT_KERNEL)])
        .envs([("YOLO_USER", USER), ("YOLO_UID", &UID.to_string())])
        .env("TMPDIR", temporary.path())
        .current_dir(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    // It needs a signal that it can catch, to remove files that only it has the right to.
    let mut child = Tethered::spawn_ended_by(Signal::TERM, &mut command)?;
    child.stdin.take().expect("it is piped").write_all(sources.as_bytes()).await?;

    let mut lines = BufReader::new(child.stderr.take().expect("it is piped")).split(b'\n');
    let mut log = String::new();
    while let Some(line) = lines.next_segment().await? {
        let line = String::from_utf8_lossy(&line);
        if let Some(step) = step_of(&line) {
            reporter.info(format!("  {step}"));
            reporter.waiting("building the base system");
        }
        log += &format!("{line}\n");
    }
    reporter.done_waiting();
    if !child.wait().await?.success() {
        let log_file = folder.with_file_name("failed-build.log");
        fs::write(&log_file, &log)?;
        let cause = log.lines().find_map(|line| line.strip_prefix("E: ")).unwrap_or("mmdebstrap failed");
        let hint = format!(
            "read {}; to use another mirror, set debian_mirror in {}",
            log_file.display(),
            host.config_file().display()
        );
        return Err(Problem::failure(format!("cannot build the base system: {cause}"), hint).into());
    }
    Ok(fs::remove_dir_all(folder.join("apt"))?)
}

fn step_of(line: &str) -> Option<&'static str> {
    const STEPS: [(&str, &str); 5] = [
        ("I: running apt-get update", "1/5 reading the package lists"),
        ("I: downloading packages", "2/5 downloading the core packages"),
        ("I: installing essential", "3/5 installing the core packages"),
        ("I: installing remaining", "4/5 installing the tools"),
        ("I: running --customize-hook", "5/5 packing the kernel and the system"),
    ];
    STEPS.iter().find(|(start, _)| line.starts_with(start)).map(|(_, step)| *step)
}
