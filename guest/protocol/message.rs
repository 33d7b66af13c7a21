//! The messages on the control stream. The host asks and the guest answers, in the order written here.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// Tells a `yolo-guest` from another release apart.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Mount the workspace. Answered by [`Reply::Prepared`].
    Prepare(Prepare),
    /// Run a command. Answered by [`Reply::Exited`] once every process is gone.
    Exec(Exec),
    /// End the command early. It has no answer of its own.
    Stop,
    /// While the command runs, have one more loopback address lead to the host's. It has no answer.
    Forward(SocketAddr),
    /// While the command runs, the host's time. It has no answer.
    Clock(SystemTime),
    /// Make the system out of this many of an image's layers. Answered by [`Reply::Unpacked`].
    Unpack(usize),
    /// Make the scratch disk into a layer. Answered by [`Reply::Sealed`].
    Seal,
    /// Send the workspace as a pack. Answered by [`Reply::Collected`].
    Collect(Collect),
    /// Send this folder below the home folder as an archive. Answered by [`Reply::Archived`].
    Archive(String),
    /// Send the contents of these files, one after another. Answered by [`Reply::Artefacts`].
    Artefacts(Wanted),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// Sent unasked, when the guest has booted.
    Hello {
        version: String,
    },
    Prepared,
    Exited(Exit),
    Unpacked,
    Sealed(Sealed),
    Collected(Collected),
    Archived,
    Artefacts(Artefacts),
    /// The request failed, for this reason.
    Failed(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Prepare {
    pub clock: SystemTime,
    pub entropy: [u8; 32],
    pub workspace: Workspace,
    /// What each disk after the first three holds.
    pub layers: Vec<Layer>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Layer {
    /// It takes the base system's place.
    Image,
    Tools,
    Setup,
}

impl Layer {
    pub const ALL: [Self; 3] = [Self::Image, Self::Tools, Self::Setup];

    /// For a link to its disk.
    pub fn name(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Tools => "tools",
            Self::Setup => "setup",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sealed {
    /// The first few tracked paths that the command changed, which the layer leaves out.
    pub changed: Vec<String>,
}

/// What the workspace starts as.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Workspace {
    /// No repository at all.
    Empty,
    Base,
    /// This commit, checked out over the base.
    Commit(String),
    /// This commit's files, as uncommitted changes to the base.
    FilesOf(String),
    /// An earlier VM's work on the scratch disk, which is only to be collected.
    Recovered,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exec {
    pub argv: Vec<OsString>,
    /// What runs to its end first, at the top of the workspace.
    pub start: Option<Vec<OsString>>,
    /// Whether the command runs even if that fails or takes long.
    pub start_is_optional: bool,
    /// Whether [`Request::Seal`] may follow.
    pub builds_layer: bool,
    pub env: Vec<(String, String)>,
    /// Where to start, relative to the workspace.
    pub folder: OsString,
    /// Send standard error on the output stream, which keeps the two in order.
    pub merge_output: bool,
    /// Where to unpack the earlier conversation first, below the home folder.
    pub conversation: Option<String>,
    pub files: Vec<SystemFile>,
    /// The loopback addresses that lead to the host's.
    pub forwards: Vec<SocketAddr>,
}

/// Text to add to the end of a file outside the workspace, which need not exist.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SystemFile {
    pub path: String,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    /// As a shell reports it: 128 plus the number of a fatal signal.
    pub code: u8,
    /// Whether that is the status of [`Exec::start`], so that the command never ran.
    pub start_failed: bool,
    pub out_of_memory: bool,
    pub out_of_disk: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Collect {
    /// The commit whose objects the host already has.
    pub base: Option<String>,
    pub keep: Keep,
    /// Files and folders to send as the base has them.
    pub without: Vec<String>,
}

/// How much to take from the command's git directory, which it may have damaged.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Keep {
    Commits,
    /// It tells which ignored files were added by name.
    Index,
    Nothing,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Collected {
    pub commits: Vec<Commits>,
    /// The first few changed paths that git cannot store.
    pub left_out: Vec<String>,
    /// The first few files of the setup layer that the command changed, and that no rule of the repository ignores.
    pub of_setup: Vec<String>,
    /// The objects that the command's own git-lfs stored: each one's SHA-256, and its blob in the pack.
    pub lfs: Vec<(String, String)>,
}

/// Those of the top repository, or of one submodule.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Commits {
    /// As in [`crate::checkout::Checkout`].
    pub git_dir: String,
    /// A commit whose tree is the workspace and whose parent, if any, is the guest's HEAD.
    pub workspace: String,
    /// Stashes, and the tips of other branches that the commit does not reach.
    pub asides: Vec<String>,
    /// What the parent's index has for a submodule, if that is no commit that the command made or fetched.
    pub pin: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    /// From the top of the workspace. One that matches a folder takes all below it.
    pub globs: Vec<String>,
    pub without: Vec<OsString>,
    pub most_files: usize,
    pub most_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Artefacts {
    /// Each path, and how many bytes were sent of it.
    pub files: Vec<(String, u64)>,
    /// The first few that were over the limits.
    pub left_out: Vec<String>,
}
