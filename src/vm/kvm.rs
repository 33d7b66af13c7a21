//! Whether KVM can run a guest here. That `/dev/kvm` opens does not prove it: on a host without
//! hardware virtualization, a VM is created and then crawls until it fails.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::arch::VIRTUALIZATION_FLAGS;
use crate::error::Problem;

pub const DEVICE: &str = "/dev/kvm";

pub fn check() -> Result<(), Problem> {
    check_with(&fs::read_to_string("/proc/cpuinfo").unwrap_or_default(), DEVICE.as_ref())
}

fn check_with(cpuinfo: &str, device: &Path) -> Result<(), Problem> {
    let flags = cpuinfo.lines().find(|line| line.starts_with("flags")).unwrap_or_default();
    if !flags.split_whitespace().any(|flag| VIRTUALIZATION_FLAGS.contains(&flag)) {
        return Err(Problem::failure(
            "this CPU offers no hardware virtualization",
            "turn on virtualization in the firmware's settings or, on a VM, nested virtualization",
        ));
    }
    match File::options().read(true).write(true).open(device) {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let group_may =
                fs::metadata(device).is_ok_and(|node| node.gid() != 0 && node.mode() & 0o060 == 0o060);
            let hint = if group_may {
                r#"sudo usermod -aG "$(stat -c %G /dev/kvm)" "$USER"  # then log in again"#
            } else {
                r#"sudo setfacl -m "u:$USER:rw" /dev/kvm"#
            };
            Err(Problem::failure("you have no access to /dev/kvm", hint))
        }
        Err(error) => Err(Problem::failure(
            format!("/dev/kvm does not open: {error}"),
            "sudo modprobe kvm_intel || sudo modprobe kvm_amd  # in a container, pass it --device /dev/kvm",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_that_opens_is_not_enough() {
        let opens = Path::new("/dev/null");
        assert!(check_with("flags\t: fpu svm lm\n", opens).is_ok());
        let problem = check_with("flags\t: fpu hypervisor svm_lock\n", opens).unwrap_err();
        assert_eq!(problem.message, "this CPU offers no hardware virtualization");
    }

    #[test]
    fn a_device_that_is_closed_to_the_user_names_the_fix() {
        // Not even root may open this for writing.
        let problem = check_with("flags\t: vmx\n", "/sys/kernel/uevent_seqnum".as_ref()).unwrap_err();
        assert_eq!(problem.message, "you have no access to /dev/kvm");
        assert!(problem.hint.unwrap().starts_with("sudo setfacl"));
    }
}
