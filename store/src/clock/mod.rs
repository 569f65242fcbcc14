//! The cell's time, as one member knows it.
//!
//! Invariant: the cell's time advances with this member's monotonic clock. A wall clock moves it only through the
//! [`Timekeeper`], which requires a majority.

mod keeper;
mod majority;
mod restart;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use omega_cell::{CellState, Revision, Timestamp};
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::keeper::Timekeeper;
use crate::format::peer::Clocks;

/// Two clocks that differ by at most this much count as equal. It is well above the error of a reading.
const TOLERANCE: Duration = Duration::from_secs(1);

fn system_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Returns the time on this machine's wall clock.
pub fn wall_time() -> Timestamp {
    Timestamp(0) + system_time()
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

/// A clock's time minus this member's monotonic time, in microseconds. It stays the same until that clock is set, so
/// readings from different moments can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Offset(i64);

impl Offset {
    /// Returns the offset of a clock that showed `time` when the monotonic clock showed `monotonic`.
    fn new(time: Duration, monotonic: Duration) -> Offset {
        Offset(micros(time) - micros(monotonic))
    }

    fn time_at(self, monotonic: Duration) -> Duration {
        Duration::from_micros(self.0.saturating_add(micros(monotonic)).try_into().unwrap_or(0))
    }

    fn distance(self, other: Offset) -> Duration {
        Duration::from_micros(self.0.abs_diff(other.0))
    }

    fn seconds_ahead_of(self, other: Offset) -> f64 {
        self.0.saturating_sub(other.0) as f64 / 1e6
    }

    fn is_near(self, other: Offset) -> bool {
        self.distance(other) <= TOLERANCE
    }
}

pub struct Clock {
    started: Instant,
    state: Mutex<State>,
    /// Replaces the system's wall clock in the simulation.
    #[cfg(test)]
    pub simulated_wall: std::sync::OnceLock<Box<dyn Fn() -> Duration + Send + Sync>>,
}

#[derive(Clone, Copy)]
struct State {
    /// The time of the last transaction that this member has applied.
    last_time: Timestamp,
    /// The revision of the last step that this member has applied.
    last_step: Revision,
    offset: Offset,
    /// The step for which `offset` is valid. A member that has just started, or applied a step, has yet to learn the
    /// time: it cannot tell how long ago the entries that it applies were made.
    offset_since: Option<Revision>,
    /// The wall clock of the majority, when it was last read.
    majority: Option<Offset>,
}

impl State {
    fn known_offset(&self) -> Option<Offset> {
        (self.offset_since == Some(self.last_step)).then_some(self.offset)
    }

    /// Returns the offset with which the time would continue from the last transaction.
    fn offset_of_last_time(&self, monotonic: Duration) -> Offset {
        Offset::new(Duration::from_millis(self.last_time.0), monotonic)
    }
}

impl Clock {
    pub fn new(cell: &CellState) -> Clock {
        let state = State {
            last_time: cell.counters().time,
            last_step: cell.last_clock_step_revision(),
            offset: Offset::new(system_time(), Duration::ZERO),
            offset_since: None,
            majority: None,
        };
        Clock {
            started: Instant::now(),
            state: Mutex::new(state),
            #[cfg(test)]
            simulated_wall: Default::default(),
        }
    }

    fn monotonic(&self) -> Duration {
        self.started.elapsed()
    }

    fn wall(&self) -> Duration {
        #[cfg(test)]
        if let Some(wall) = self.simulated_wall.get() {
            return wall();
        }
        system_time()
    }

    fn state(&self) -> State {
        *self.state.lock()
    }

    /// Records the time and the last step of the state that the member has applied.
    pub fn follow(&self, cell: &CellState) {
        let mut state = self.state.lock();
        (state.last_time, state.last_step) = (cell.counters().time, cell.last_clock_step_revision());
        // Under version 1 of the rules, a leader can move the time forwards without a step.
        let applied = state.offset_of_last_time(self.monotonic());
        if state.known_offset().is_some_and(|known| applied > known && !applied.is_near(known)) {
            state.offset = applied;
        }
    }

    fn set(&self, offset: Offset, since_step: Revision) {
        let mut state = self.state.lock();
        (state.offset, state.offset_since) = (offset, Some(since_step));
    }

    /// Returns the cell's time, if this member knows it.
    pub fn known_time(&self) -> Option<Timestamp> {
        let state = self.state();
        let time = Timestamp(0) + state.known_offset()?.time_at(self.monotonic());
        Some(time.max(state.last_time))
    }

    /// Returns the cell's time, or this member's best guess.
    pub fn now(&self) -> Timestamp {
        self.known_time().unwrap_or_else(|| self.state().last_time.max(Timestamp(0) + self.wall()))
    }

    /// Returns the time against which credentials expire: the earlier of the cell's time and the wall clock, so that
    /// nobody is locked out while one of the two is ahead.
    pub fn time_for_expiry(&self) -> Timestamp {
        self.now().min(Timestamp(0) + self.wall())
    }

    /// Returns the time that clients should use. It is `None` while the cell's time is ahead of the majority's clock,
    /// since clients would see deadlines pass early.
    pub fn time_for_clients(&self) -> Option<Timestamp> {
        let State { offset, majority, .. } = self.state();
        let is_ahead = majority.is_some_and(|majority| offset > majority && !offset.is_near(majority));
        self.known_time().filter(|_| !is_ahead)
    }

    /// Returns the moment at which this member started, by the cell's present clock.
    pub fn start_time(&self) -> Timestamp {
        Timestamp(0) + self.state().offset.time_at(Duration::ZERO)
    }

    /// Returns this member's answer to another member that asks for its clocks.
    pub fn report(&self) -> Clocks {
        let (state, unsigned) = (self.state(), |time| micros(time).unsigned_abs());
        let cell = state.known_offset().map(|offset| (state.last_step.0, unsigned(offset.time_at(self.monotonic()))));
        Clocks { wall_micros: unsigned(self.wall()), cell }
    }
}
