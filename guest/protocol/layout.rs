//! Names that both sides must spell alike.

/// The user who runs the command.
pub const USER: &str = "agent";
/// That user's id and group id, and the owner of every shared file.
pub const UID: u32 = 1000;
pub const HOME: &str = "/home/agent";
pub const WORKSPACE: &str = "/workspace";
/// The command's git directory. It lies outside the workspace, so that it survives `rm -rf .git`.
pub const GIT_DIR: &str = "/run/yolo/git";
/// Where the start command and its servers write.
pub const START_LOG: &str = "/run/yolo/start.log";
/// Where a command that runs in an image finds the base system.
pub const BASE: &str = "/run/yolo/base";
/// What the base system lends to an image that lacks it. It is last on the PATH.
pub const LENT: &str = "/opt/yolo/lent";

/// When every file of the base seems last modified: before any layer was built, and alike in each run.
pub const CHECKOUT_TIME: u32 = 1_000_000_000;

/// The tag of the one virtio-fs device.
pub const SHARE_TAG: &str = "yolo";
/// Where the guest mounts it.
pub const SHARE: &str = "/run/yolo/share";

/// The folders at the top of the share.
pub mod share {
    /// The checkout of the base.
    pub const WORKTREE: &str = "worktree";
    /// The ignored files that the user named.
    pub const COPIED: &str = "copied";
    /// An object folder with all that the base reaches.
    pub const HISTORY: &str = "history";
    /// The LFS objects of the base. git-lfs looks for them here, beside the history.
    pub const LFS: &str = "lfs";
    /// What the guest's git directory starts as.
    pub const SEED: &str = "seed";
    /// The agent's program.
    pub const AGENT: &str = "agent";
    /// What an earlier VM left for this one, in the entries below.
    pub const EARLIER: &str = "earlier";
    /// An object folder with what a commit to check out adds to the history.
    pub const OBJECTS: &str = "objects";
    /// An archive of an agent's conversation.
    pub const CONVERSATION: &str = "conversation";
    /// The paths of the base that differ from what setup saw, each ended by a NUL.
    pub const OUTDATED: &str = "outdated";
}

/// The initramfs folder of kernel modules, which are loaded in name order.
pub const MODULES: &str = "modules";

/// Where the guest's own name server listens.
pub const NAME_SERVER: std::net::Ipv4Addr = std::net::Ipv4Addr::new(127, 0, 0, 53);
/// The port on the guest's loopback that leads to the model.
pub const GATEWAY_PORT: u16 = 8642;

/// The guest program's argument when the link is vsock. Without it, the link is a virtio-serial port.
pub const VSOCK_ARGUMENT: &str = "vsock";
pub const VSOCK_PORT: u32 = 1024;
