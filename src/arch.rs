//! Everything that yolo assumes about x86-64.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("yolo runs on x86-64 Linux only");

pub const DEBIAN: &str = "amd64";
pub const KERNEL_PACKAGE: &str = "linux-image-cloud-amd64";

/// Prints the ELF kernel inside the bzImage `$1`. The offsets are those of the x86 boot protocol.
pub const EXTRACT_KERNEL: &str = include_str!("image/bzimage.sh");

pub const NPM_PLATFORM: &str = "linux-x64";
pub const MUSL_TARGET: &str = "x86_64-unknown-linux-musl";

// The hashes of this platform's builds of the agents. Each changes with the version in its adapter.
pub const CLAUDE_INTEGRITY: &str =
    "sha512-hJzq7K+oWwLZAe6VlpCAvk2WE3ZQKybzSveBE3a+9VD5ICQHkoc+J5wu1aiabJuTafMImHES9i9CQYI6LfF1KA==";
pub const CODEX_INTEGRITY: &str =
    "sha512-DRvCCqRt4krDATyxcEYVHHniCshGkSlDOAyZXp0APe1y9F3ZFlDnNKZSnGVtQVUPhjR/h5t4GeT8jCp/kUnfFw==";
pub const OPENCODE_INTEGRITY: &str =
    "sha512-i1qh7VooLGML9xX6ud93y0JA8j/1aPeDYRKjsmYXrJX1TjIWHgBBMkEbEJPZthpWbsJg//XfBgR6Kb7+NPaJiQ==";

/// One of these in `/proc/cpuinfo` means that KVM can run a stock kernel.
pub const VIRTUALIZATION_FLAGS: [&str; 2] = ["vmx", "svm"];

pub const QEMU: &str = "qemu-system-x86_64";
pub const QEMU_PACKAGE: &str = "qemu-system-x86";
pub const QEMU_MACHINE: &str = "q35,sata=off,smbus=off,smm=off,vmport=off,i8042=off";
pub const QEMU_KERNEL_LOADER: &str = "pvh.bin";
pub const QEMU_KVM_CPU: &str = "host,vmx=off,svm=off";
/// Five-level paging and the "fast" string instructions are slow when emulated.
pub const QEMU_EMULATED_CPU: &str = "max,la57=off,erms=off,fsrm=off,svm=off";

pub const KERNEL_ARGUMENTS: &str = "console=ttyS0 reboot=t no_timer_check tsc=reliable pci=lastbus=0";
