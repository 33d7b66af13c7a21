//! The guest's clock, which stands still while the host sleeps.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rustix::time::{ClockId, clock_settime};

const TOLERATED_LAG: Duration = Duration::from_secs(2);

pub fn set(time: SystemTime) -> Result<()> {
    Ok(clock_settime(ClockId::Realtime, time.duration_since(UNIX_EPOCH)?.try_into()?)?)
}

/// Never backwards: the host's time may have been long on its way, and builds compare the times of files.
pub fn catch_up(host: SystemTime) -> Result<()> {
    if host > SystemTime::now() + TOLERATED_LAG { set(host) } else { Ok(()) }
}
