//! Taking root's powers away. The process keeps its user, and so the use of that user's own files.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

use super::files::Grant;

/// None, unless root works in another user's private folder, as under `sudo -E`. It must then still pass
/// that folder's mode, and Landlock alone decides what it reads.
pub fn needed_for(grants: &[Grant]) -> CapabilitySet {
    let user = rustix::process::geteuid();
    let is_closed = |path: &Path| {
        fs::metadata(path).is_ok_and(|node| {
            let for_others = if node.is_dir() { 0o005 } else { 0o004 };
            node.uid() != user.as_raw() && node.mode() & for_others != for_others
        })
    };
    let is_out_of_reach = |Grant { path, .. }: &Grant| {
        path.ancestors().any(is_closed)
            || path.canonicalize().is_ok_and(|real| real.ancestors().any(is_closed))
    };
    if user.is_root() && grants.iter().any(is_out_of_reach) {
        CapabilitySet::DAC_READ_SEARCH
    } else {
        CapabilitySet::empty()
    }
}

/// With `no_new_privs`, not even root gets the rest back at exec. Makes only system calls.
pub fn keep_only(needed: CapabilitySet) -> io::Result<()> {
    let kept = capabilities(None)?.permitted & needed;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(set_capabilities(None, sets)?)
}
