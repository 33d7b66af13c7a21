//! The two processes behind a guest, the VMM and the share's daemon, and their last words.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::anyhow;
use tokio::process::Command;
use tokio::task::JoinHandle;

use super::VmFolder;
use super::confinement::{Access, Confinement, Program, withhold_descriptors};
use super::folder::{INITRAMFS, KERNEL};
use crate::process::{Tethered, tail};

const LAST_LINES: usize = 6;
/// The link can close a moment before the process that failed has said why.
const LAST_WORDS_PATIENCE: Duration = Duration::from_millis(300);

/// A command for one of those processes. None of the user's environment or open files reaches it.
pub fn command(program: &Path, folder: &VmFolder) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir(folder.path());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    withhold_descriptors(&mut command);
    command
}

/// What every VMM needs.
pub fn confinement(vmm: &Program, folder: &VmFolder) -> anyhow::Result<Confinement> {
    let disks =
        |read_only| folder.disks().filter(move |disk| disk.read_only == read_only).map(|disk| disk.name);
    let real = |name| folder.real(name);
    Ok(Confinement::new()?
        .allow(Access::Run, &vmm.files)
        .allow(Access::Read, disks(true).chain([KERNEL, INITRAMFS]).map(real))
        .allow(Access::ReadWrite, disks(false).map(real))
        // Entropy, for the guest and for libraries that seed themselves.
        .allow(Access::Read, ["/dev/urandom"]))
}

pub struct Machine {
    vmm: Tethered,
    share: Tethered,
    diagnostics: [JoinHandle<String>; 3],
}

impl Machine {
    pub fn new(mut vmm: Tethered, mut share: Tethered) -> Self {
        let console = tokio::spawn(tail(vmm.stdout.take().expect("it is piped")));
        let [from_vmm, from_share] =
            [&mut vmm, &mut share].map(|child| tokio::spawn(tail(child.stderr.take().expect("it is piped"))));
        Self { vmm, share, diagnostics: [console, from_vmm, from_share] }
    }

    /// Runs `work`, unless either process ends first.
    pub async fn during<T>(&mut self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            result = work => result,
            _ = self.vmm.wait() => Err(anyhow!("the VM stopped")),
            _ = self.share.wait() => Err(anyhow!("the VM stopped")),
        }
    }

    /// Ends both processes and returns the last that they and the guest's console said.
    pub async fn last_words(mut self) -> String {
        let _ = tokio::time::timeout(LAST_WORDS_PATIENCE, self.vmm.wait()).await;
        drop((self.vmm, self.share));
        let mut words = String::new();
        for diagnostic in self.diagnostics {
            let text = crate::text::plain(&diagnostic.await.unwrap_or_default());
            let lines = text.lines().collect::<Vec<_>>();
            // A panic's reason comes before its trace.
            let start = lines.iter().position(|line| line.contains("Kernel panic"));
            let start = start.unwrap_or(lines.len().saturating_sub(LAST_LINES));
            words.extend(lines[start..].iter().take(LAST_LINES).map(|line| format!("\n  {line}")));
        }
        words
    }
}
