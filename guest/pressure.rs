//! Noticing that the guest ran out of memory or disk.

use std::fs;
use std::time::Duration;

use crate::workspace::SCRATCH;

/// A disk must be watched, because programs that fill one often delete their output as they fail.
pub const DISK_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// ext4 refuses writes a little before it reports no room at all.
const FULL_BELOW_BYTES: u64 = 2 << 20;

pub fn disk_is_full() -> bool {
    rustix::fs::statvfs(SCRATCH)
        .is_ok_and(|disk| disk.f_bavail * disk.f_frsize < FULL_BELOW_BYTES || disk.f_favail == 0)
}

pub fn memory_ran_out() -> bool {
    let counters = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    counters.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|kills| kills != "0")
}
