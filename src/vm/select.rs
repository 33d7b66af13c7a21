//! Picking a VMM, and falling to the next when one cannot boot the guest.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};

use super::folder::{KERNEL, SYSTEM};
use super::share::Root;
use super::snapshot::{Shelf, Snapshot};
use super::{Guest, Size, VmFolder, Vmm, cloud_hypervisor, confinement, initramfs, kvm, qemu};
use crate::config::units::show_size;
use crate::error::Problem;
use crate::event::Reporter;
use crate::host::{Host, create_private_folder};
use crate::image::layers::Key;

/// A KVM that passes every check can still fail to run a guest, and does so by hanging.
const BOOT_PATIENCE_WITH_FALLBACK: Duration = Duration::from_secs(60);
const BOOT_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum VmmChoice {
    /// The first of the others that works
    #[default]
    Auto,
    CloudHypervisor,
    /// On KVM if that works, else emulating
    Qemu,
    QemuKvm,
    QemuEmulated,
}

/// The VMMs that are worth trying, best first.
pub struct Candidates {
    vmms: Vec<Box<dyn Vmm>>,
    /// Why the guest will be emulated, when that was not asked for.
    pub without_kvm: Option<Problem>,
    /// Why an installed cloud-hypervisor is not among them.
    pub passed_over: Option<Problem>,
    common_confinement: String,
    memory: FailureMemory,
}

impl Candidates {
    pub async fn find(host: &Host, choice: VmmChoice) -> Result<Self> {
        use VmmChoice::*;
        let common_confinement = confinement::check()?;
        let memory = FailureMemory::new(host);
        let mut without_kvm = kvm::check().err().filter(|_| choice != QemuEmulated);
        if let (Some(problem), CloudHypervisor | QemuKvm) = (&without_kvm, choice) {
            let hint =
                format!("{}\nor leave out --vmm, to emulate", problem.hint.as_deref().unwrap_or_default());
            bail!(Problem::failure(format!("that VMM needs KVM, but {problem}"), hint));
        }

        let mut vmms = Vec::<Box<dyn Vmm>>::new();
        let mut passed_over = None;
        if without_kvm.is_none() && matches!(choice, Auto | CloudHypervisor) {
            match cloud_hypervisor::CloudHypervisor::find(host).await {
                Ok(found) => vmms.extend(found.map(|vmm| Box::new(vmm) as _)),
                Err(error) => passed_over = Some(Problem::of(&error)),
            }
        }
        if choice == CloudHypervisor {
            let missing = Problem::failure(
                "cloud-hypervisor is not installed",
                "put it on your PATH, or leave out --vmm",
            );
            return if vmms.is_empty() {
                Err(passed_over.unwrap_or(missing).into())
            } else {
                Ok(Self { vmms, without_kvm, passed_over, common_confinement, memory })
            };
        }
        match qemu::Qemu::find(host).await {
            Ok(qemu) => {
                if without_kvm.is_none() && choice != QemuEmulated {
                    vmms.push(Box::new(qemu.on_kvm()));
                }
                if choice != QemuKvm {
                    let had_kvm = !vmms.is_empty();
                    vmms.retain(|vmm| !memory.has_failed(vmm.as_ref()));
                    if had_kvm && vmms.is_empty() {
                        without_kvm =
                            Some(Problem::failure("KVM failed to boot a guest earlier", memory.hint()));
                    }
                    vmms.push(Box::new(qemu));
                }
            }
            Err(error) if vmms.is_empty() => {
                return Err(match passed_over {
                    Some(problem) => error.context(problem.message),
                    None => error,
                });
            }
            Err(_) => {}
        }
        Ok(Self { vmms, without_kvm, passed_over, common_confinement, memory })
    }

    pub fn best(&self) -> &dyn Vmm {
        self.vmms[0].as_ref()
    }

    /// What confines the best of them.
    pub fn confinement(&self) -> String {
        format!("{}, {}", self.common_confinement, self.best().further_confinement())
    }

    /// States the VM that a run will get.
    pub fn announce(&self, size: Size, reporter: &Reporter) {
        let cpus = size.cpus.unwrap_or(self.best().default_cpus());
        let (memory, disk) = (show_size(size.memory), show_size(size.disk));
        let cpus = crate::text::count(cpus as usize, "CPU");
        reporter.info(format!("{}: {cpus}, {memory} memory, {disk} disk", self.best().describe()));
        if let Some(problem) = &self.without_kvm {
            // Most people without KVM can do nothing about it, so only a command is worth a second line.
            let command =
                problem.hint.clone().filter(|hint| hint.starts_with("sudo") || hint.starts_with("rm"));
            reporter.notice(format!("the VM is emulated and slow, because {problem}"), command);
        }
    }

    pub async fn boot(
        &self,
        host: &Host,
        folder: VmFolder,
        roots: &[Root],
        size: Size,
        reporter: &Reporter,
    ) -> Result<Guest> {
        let folder = &Rc::new(folder);
        for (index, vmm) in self.vmms.iter().enumerate() {
            let next = self.vmms.get(index + 1);
            let patience = if next.is_some() { BOOT_PATIENCE_WITH_FALLBACK } else { BOOT_PATIENCE };
            let start = |from| Guest::boot(host, vmm.as_ref(), folder, roots, size, from, patience);
            let boot = || start(None);
            let mut booted = match restore(host, vmm.as_ref(), folder, size, patience, start).await {
                Some(guest) => Ok(guest),
                None => {
                    folder.remove_sockets()?;
                    boot().await
                }
            };
            if booted.as_ref().is_err_and(qemu::lost_its_race) {
                reporter.info("QEMU crashed as it started, in a race of its own; starting it again");
                folder.remove_sockets()?;
                booted = boot().await;
            }
            match (booted, next) {
                (Ok(guest), _) => {
                    // Only now is it clear that the fault was theirs, and not the guest's or the disk's.
                    self.vmms[..index].iter().for_each(|failed| self.memory.record(failed.as_ref()));
                    return Ok(guest);
                }
                (Err(error), Some(next)) => {
                    reporter.notice(format!("{error:#}\ntrying {}", next.describe()), None);
                    folder.remove_sockets()?;
                }
                (Err(error), None) => return Err(error),
            }
        }
        unreachable!("there is always a candidate")
    }
}

/// Whatever goes wrong here, the guest boots instead, and only a failure of that is told.
async fn restore<F: Future<Output = Result<Guest>>>(
    host: &Host,
    vmm: &dyn Vmm,
    folder: &VmFolder,
    size: Size,
    patience: Duration,
    start: impl Fn(Option<Snapshot>) -> F,
) -> Option<Guest> {
    let (snapshots, cpus) =
        (vmm.snapshots().filter(|_| !size.boots)?, size.cpus.unwrap_or(vmm.default_cpus()));
    let own = [
        folder.real(KERNEL),
        folder.real(SYSTEM),
        initramfs::guest_program(host).ok()?,
        host.program.clone(),
    ];
    let files = snapshots.files().iter().chain(&own).map(|file| file.metadata().ok());
    let versions =
        files.flatten().map(|file| (file.ino(), file.len(), file.modified().ok())).collect::<Vec<_>>();
    // After a restart, the host may have another CPU or kernel.
    let facts = format!("{:?}", (vmm.describe(), cpus, size.memory.0, versions, crate::host::boot_id().ok()));
    let shelf = Shelf::new(host, &Key::of([facts.as_bytes()]));
    let take = async || tokio::time::timeout(patience, snapshots.take(folder, cpus, size.memory)).await?;
    let snapshot = shelf.take(size.memory, take).await.ok()?;
    start(Some(snapshot)).await.inspect_err(|_| shelf.give_up()).ok()
}

/// Which VMMs have failed since the host last started.
struct FailureMemory {
    folder: PathBuf,
    host_boot: String,
}

impl FailureMemory {
    fn new(host: &Host) -> Self {
        let host_boot = crate::host::boot_id().unwrap_or_default();
        Self { folder: host.cache().join("failed-vmms"), host_boot }
    }

    fn has_failed(&self, vmm: &dyn Vmm) -> bool {
        fs::read_to_string(self.folder.join(vmm.describe())).is_ok_and(|boot| boot == self.host_boot)
    }

    /// Forgetting costs only time.
    fn record(&self, vmm: &dyn Vmm) {
        if create_private_folder(&self.folder).is_ok() {
            let _ = fs::write(self.folder.join(vmm.describe()), &self.host_boot);
        }
    }

    fn hint(&self) -> String {
        format!("rm -r {}  # to try it again", crate::text::shell_word(&self.folder.to_string_lossy()))
    }
}
