//! The cell's time, for the code that does I/O. The runtimes' cores get the time as an argument.
//!
//! Invariant: once a store has told this process the time, it advances with the monotonic clock. So a wall clock that
//! is wrong on one machine makes no deadline pass.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use omega_cell::Timestamp;
use omega_wire::proto;
use parking_lot::RwLock;

use crate::link::{Link, rpc};

/// A local clock that is within this of the store's time is not adjusted.
const TOLERANCE: Duration = Duration::from_secs(1);
/// How often to ask for the time after the cell's clock is stepped. A follower knows the new time within about a
/// second.
const ASKS_AFTER_A_STEP: usize = 10;
const ASK_INTERVAL: Duration = Duration::from_millis(200);

/// The last reading of the cell's time. It is `None` while the process uses its wall clock.
static CELL_CLOCK: RwLock<Option<CellClock>> = RwLock::new(None);

/// The cell's time since the Unix epoch, and the moment at which it was read.
#[derive(Clone, Copy)]
struct CellClock {
    time: Duration,
    at: Instant,
}

impl CellClock {
    fn read(self) -> Duration {
        self.time + self.at.elapsed()
    }
}

fn wall() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Returns the time of the cell that this process has last heard from. Until it has heard from one, it is this
/// machine's time.
///
/// It goes back when the cell's time is stepped back.
///
/// ```
/// use omega_client::{format_time, now};
///
/// assert!(format_time(now()).starts_with("20"));
/// ```
pub fn now() -> Timestamp {
    Timestamp(0) + CELL_CLOCK.read().map_or_else(wall, CellClock::read)
}

/// Records the time in an answer that came `round_trip` after its question.
pub(crate) fn observe(told: Timestamp, round_trip: Duration) {
    let mut clock = CELL_CLOCK.write();
    let time = choose(Duration::from_millis(told.0), round_trip, clock.map(CellClock::read), wall());
    *clock = Some(CellClock { time, at: Instant::now() });
}

/// Returns the time to continue from. A clock that agrees with the answer is kept, since it has no network delay in it.
fn choose(told: Duration, round_trip: Duration, current: Option<Duration>, wall: Duration) -> Duration {
    let agrees = |time: &Duration| (told.saturating_sub(TOLERANCE)..=told + round_trip + TOLERANCE).contains(time);
    current.into_iter().chain([wall]).find(agrees).unwrap_or(told)
}

/// Asks the store for the time, and returns whether it was told.
pub(crate) async fn ask(link: &Link) -> bool {
    let request = proto::HelloRequest { may_be_stale: false };
    link.call(rpc!(hello, request)).await.is_ok_and(|(_, route)| route.told_time)
}

/// Asks for the time after the cell's clock is stepped. If no member knows it, the wall clock is the best guess,
/// because a step goes to the wall clock.
pub(crate) async fn follow_step(link: &Link) {
    for _ in 0..ASKS_AFTER_A_STEP {
        if ask(link).await {
            return;
        }
        tokio::time::sleep(ASK_INTERVAL).await;
    }
    *CELL_CLOCK.write() = None;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cells_time_wins_over_a_clock_that_disagrees() {
        let seconds = Duration::from_secs;
        for (case, round_trip, current, wall, expected) in [
            ("the first answer, with a good wall clock", 0, None, 101, 101),
            ("the first answer, with a wrong wall clock", 0, None, 900, 100),
            ("the wall clock has jumped", 0, Some(101), 900, 101),
            ("the cell's time has stepped back", 0, Some(900), 101, 101),
            ("the answer was long on its way", 30, Some(125), 900, 125),
        ] {
            let chosen = choose(seconds(100), seconds(round_trip), current.map(seconds), seconds(wall));
            assert_eq!(chosen, seconds(expected), "{case}");
        }
    }
}
