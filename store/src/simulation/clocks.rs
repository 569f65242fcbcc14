//! The members' wall clocks. They run with the paused clock, and each can be wrong by whole days.

use std::sync::Arc;
use std::time::Duration;

use omega_cell::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The true time at the start of every run, since the Unix epoch.
const START: Duration = Duration::from_secs(1_800_000_000);
const DAY_SECONDS: i64 = 24 * 3600;
/// The store lets the time be off by a second, and a reading has an error of its own.
const TOLERANCE: Duration = Duration::from_millis(1500);

pub struct Clocks {
    started: Instant,
    /// How wrong each member's clock is. Member 1 has index 0.
    wrong_by_days: Mutex<Vec<i64>>,
    has_had_wrong_majority: Mutex<bool>,
}

impl Clocks {
    pub fn new(members: u64) -> Arc<Clocks> {
        let wrong_by_days = Mutex::new(vec![0; members as usize]);
        Arc::new(Clocks { started: Instant::now(), wrong_by_days, has_had_wrong_majority: Mutex::new(false) })
    }

    fn true_time(&self) -> Duration {
        START + self.started.elapsed()
    }

    pub fn wall(&self, member: u64) -> Duration {
        let seconds = self.wrong_by_days.lock()[member as usize - 1] * DAY_SECONDS;
        let error = Duration::from_secs(seconds.unsigned_abs());
        if seconds < 0 { self.true_time() - error } else { self.true_time() + error }
    }

    /// Makes the clocks of these members wrong by `days`. Zero makes them right.
    pub fn shift(&self, members: impl IntoIterator<Item = u64>, days: i64) {
        let mut all = self.wrong_by_days.lock();
        members.into_iter().for_each(|member| all[member as usize - 1] = days);
        *self.has_had_wrong_majority.lock() |= all.iter().filter(|days| **days != 0).count() > all.len() / 2;
    }

    pub fn has_had_wrong_majority(&self) -> bool {
        *self.has_had_wrong_majority.lock()
    }

    pub fn is_right(&self, time: Timestamp) -> bool {
        Duration::from_millis(time.0).abs_diff(self.true_time()) <= TOLERANCE
    }

    /// Whether a transaction of this run may have had this time.
    pub fn accounts_for(&self, time: Timestamp) -> bool {
        let run = START - TOLERANCE..=self.true_time() + TOLERANCE;
        self.has_had_wrong_majority() || run.contains(&Duration::from_millis(time.0))
    }
}
