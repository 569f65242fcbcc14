//! Combines the members' wall clocks into the majority's clock. Nothing here reads a clock.

use std::time::Duration;

use super::Offset;

/// The cell's time steps to the majority's clock once that clock has run for this long without jumping.
const STEADY_FOR: Duration = Duration::from_secs(10);

/// Returns the clock to which a majority of the `voters` would move `cell`, or `None` if too few have answered.
///
/// The cell's time moves forwards only as far as a majority's clocks are all ahead, and back only as far as they are
/// all behind. If all voters have answered, the result is the median. So a minority cannot move the time outside the
/// range of the other members' clocks.
pub fn majority_clock(cell: Offset, mut walls: Vec<Offset>, voters: usize) -> Option<Offset> {
    let majority = voters / 2 + 1;
    walls.sort_unstable();
    let reached_by_majority = walls[walls.len().checked_sub(majority)?];
    let not_passed_by_majority = walls[majority - 1];
    Some(cell.max(reached_by_majority).min(not_passed_by_majority))
}

/// The majority's clock, and the monotonic time since which it has not jumped.
#[derive(Default)]
pub struct Agreement(Option<(Offset, Duration)>);

impl Agreement {
    /// Takes a reading of the majority's clock, and returns whether that clock has been steady for long enough.
    pub fn observe(&mut self, majority: Offset, monotonic: Duration) -> bool {
        self.0.take_if(|(earlier, _)| !earlier.is_near(majority));
        let (_, since) = self.0.get_or_insert((majority, monotonic));
        monotonic.saturating_sub(*since) >= STEADY_FOR
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(count: i64) -> Offset {
        Offset(count * 1_000_000)
    }

    #[test]
    fn only_a_majority_moves_the_clock() {
        for (case, walls, voters, expected) in [
            ("a lone member", &[90][..], 1, Some(90)),
            ("one is ahead", &[0, 0, 90], 3, Some(0)),
            ("one is behind", &[-90, 0, 0], 3, Some(0)),
            ("one is ahead and one is down", &[0, 90], 3, Some(0)),
            ("they pull in both directions", &[-90, 90], 3, Some(0)),
            ("two are ahead, one of them far", &[60, 90], 3, Some(60)),
            ("two are behind, one of them far", &[-90, -60], 3, Some(-60)),
            ("the cell is ahead of all", &[-61, -60, -59], 3, Some(-60)),
            ("two of five are ahead", &[0, 90, 90], 5, Some(0)),
            ("half are ahead", &[0, 0, 90, 90], 4, Some(0)),
            ("too few answer", &[90], 3, None),
        ] {
            let walls = walls.iter().copied().map(seconds).collect();
            assert_eq!(majority_clock(seconds(0), walls, voters), expected.map(seconds), "{case}");
        }
    }

    #[test]
    fn a_clock_that_is_set_must_be_steady_for_ten_seconds_again() {
        let mut agreement = Agreement::default();
        for (at, clock, is_steady) in
            [(0, 0, false), (10, 0, true), (11, 90, false), (13, 0, false), (22, 0, false), (23, 0, true)]
        {
            assert_eq!(agreement.observe(seconds(clock), Duration::from_secs(at)), is_steady, "at {at} s");
        }
    }
}
