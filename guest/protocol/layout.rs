//! Names that both sides must spell alike.

/// The user who runs the command.
pub const USER: &str = "agent";
/// That user's id and group id, and the owner of every shared file.
pub const UID: u32 = 1000;
pub const HOME: &str = "/home/agent";
pub const WORKSPACE: &str = "/workspace";

/// The tag of the one virtio-fs device.
pub const SHARE_TAG: &str = "yolo";
/// Where the guest mounts it.
pub const SHARE: &str = "/run/yolo/share";

/// The folders at the top of the share.
pub mod share {
    /// The checkout of the base.
    pub const WORKTREE: &str = "worktree";
    /// An object folder with all that the base reaches.
    pub const HISTORY: &str = "history";
    /// What the guest's git directory starts as.
    pub const SEED: &str = "seed";
    /// The agent's program.
    pub const AGENT: &str = "agent";
    /// What an earlier VM left for this one, in the two entries below.
    pub const EARLIER: &str = "earlier";
    /// An object folder with what a commit to check out adds to the history.
    pub const OBJECTS: &str = "objects";
    /// An archive of an agent's conversation.
    pub const CONVERSATION: &str = "conversation";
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
