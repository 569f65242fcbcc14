//! Carries the cell's time over a restart of the member, by the machine's time since boot.
//!
//! The time since boot cannot be set, so it measures the downtime whatever the wall clock says. It is of no use after a
//! reboot.

use std::fs;
use std::time::Duration;

use omega_cell::Revision;
use serde::{Deserialize, Serialize};

use super::{Clock, Offset};
use crate::StoreError;
use crate::folder::Folder;

const CLOCK_FILE: &str = "clock.json";
/// The file is written only when the time has been set, which is rare.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Saved {
    boot_id: String,
    /// The revision of the last step of the cell's time.
    step: u64,
    /// The cell's time when the machine booted, since the Unix epoch.
    time_at_boot: Duration,
}

/// Returns the id of this boot, and the uptime.
fn boot() -> Option<(String, Duration)> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let seconds = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    Some((id.trim().into(), Duration::try_from_secs_f64(seconds).ok()?))
}

impl Clock {
    /// Resumes from the saved time, if it was saved during this boot. Otherwise the [`Timekeeper`](super::Timekeeper)
    /// has to establish the time.
    pub fn resume(&self, folder: &Folder) {
        let saved = fs::read(folder.path().join(CLOCK_FILE)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let Some((Saved { boot_id, step, time_at_boot }, (this_boot, uptime))) = saved.zip(boot()) else { return };
        if boot_id == this_boot {
            let [resumed, wall] =
                [time_at_boot.saturating_add(uptime), self.wall()].map(|time| Offset::new(time, self.monotonic()));
            // The wall clock is more precise, so it is used if the two agree.
            self.set(if wall.is_near(resumed) { wall } else { resumed }, Revision(step));
        }
    }

    /// Saves the time whenever it has been set. It never returns.
    pub async fn keep_saving(&self, folder: &Folder) -> StoreError {
        let mut written: Option<(Revision, Offset)> = None;
        loop {
            let state = self.state();
            let is_written = |now| written.is_some_and(|(step, offset)| step == state.last_step && offset.is_near(now));
            if let Some(offset) = state.known_offset().filter(|offset| !is_written(*offset))
                && let Some((boot_id, uptime)) = boot()
            {
                let time_at_boot = offset.time_at(self.monotonic()).saturating_sub(uptime);
                let saved = Saved { boot_id, step: state.last_step.0, time_at_boot };
                // A failure, as on a full disk, only makes the next start slower.
                if folder.write(CLOCK_FILE, &saved).is_ok() {
                    written = Some((state.last_step, offset));
                }
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}
