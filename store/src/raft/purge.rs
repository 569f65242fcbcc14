//! Decides how much of the log may be purged.

use std::collections::VecDeque;

/// The log is kept for this many flushes for a member that is down, and for at most `KEPT_FOR_THE_SLOW` flushes for a
/// member that is catching up.
const KEPT_FOR_THE_ABSENT: usize = 1;
const KEPT_FOR_THE_SLOW: usize = 16;

/// The log indexes up to which the state has been flushed, oldest first, and not yet purged.
#[derive(Default)]
pub struct Flushes(VecDeque<u64>);

impl Flushes {
    pub fn note(&mut self, index: u64) {
        if self.0.back().is_none_or(|last| *last < index) {
            self.0.push_back(index);
        }
    }

    /// Returns the index to purge up to. `needed` is the first entry that some reachable member still lacks.
    ///
    /// A member that is being sent a snapshot will need all the entries after it. If they were purged, the member would
    /// need another snapshot, and so on.
    pub fn purge(&mut self, has_others: bool, needed: Option<u64>) -> Option<u64> {
        let mut last = None;
        while self.0.len() > if has_others { KEPT_FOR_THE_ABSENT } else { 0 }
            && (self.0.len() > KEPT_FOR_THE_SLOW || needed.is_none_or(|needed| self.0[0] < needed))
        {
            last = self.0.pop_front();
        }
        last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_what_others_may_need_within_a_bound() {
        for (case, flushes, has_others, needed, expected) in [
            ("alone", 3, false, None, Some(30)),
            ("all have caught up, or are away", 3, true, None, Some(20)),
            ("one is behind", 3, true, Some(20), Some(10)),
            ("one awaits a snapshot", 16, true, Some(0), None),
            ("one takes too long", 18, true, Some(0), Some(20)),
        ] {
            let mut points = Flushes::default();
            (1..=flushes).flat_map(|flush| [flush * 10; 2]).for_each(|index| points.note(index));
            assert_eq!(
                (points.purge(has_others, needed), points.purge(has_others, needed)),
                (expected, None),
                "{case}"
            );
        }
    }
}
