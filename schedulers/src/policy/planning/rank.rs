//! Ranks the waiting jobs of one priority: short and small ones first, and older ones sooner.
//!
//! Invariant: every job becomes overdue after a bounded time, and overdue jobs go first, the oldest foremost.

use std::cmp::Ordering;

/// Shorter runs rank as this long, since nobody notices a difference between them.
const SHORT_RUN_S: f64 = 10.0;
/// A job's size counts less than its run time. A large job that is short is soon out of the way.
const SIZE_EXPONENT: f64 = 0.5;
/// A job moves up as its wait grows beside its own run time.
const SLOWDOWN_EXPONENT: f64 = 2.0;
/// How far a job has moved up, in natural logarithms of its run time, by the time that it is overdue. Reaching the head
/// gradually avoids a rush of overdue jobs.
const AGEING: f64 = 12.0;
/// The patience covers this many long runs, besides the backlog.
const LONG_RUNS: f64 = 6.0;
/// A peak of the backlog fades over this many times its own length.
const PEAK_MEMORY: f64 = 4.0;
/// Once a job has waited long, the patience grows at most this fast beside time itself, so that the wait catches up.
const MAX_GROWTH: f64 = 0.5;

/// A job's place in the order. The lower goes first, and equals go by age.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Rank {
    Overdue,
    Cost(f64),
    /// The job never ends by itself, so it gives nothing back by going first.
    Endless,
}

impl Rank {
    /// Ranks a job that takes the fraction `size` of the cell, and is expected to run for `run_s` if it ends at all.
    pub fn of(size: f64, run_s: Option<f64>, waited_s: f64, patience_s: f64) -> Rank {
        match run_s.map(|run_s| run_s.max(SHORT_RUN_S)) {
            _ if waited_s > patience_s => Rank::Overdue,
            None => Rank::Endless,
            Some(run_s) => {
                let work = SIZE_EXPONENT * size.max(f64::MIN_POSITIVE).ln() + run_s.ln();
                let slowdown = SLOWDOWN_EXPONENT * (waited_s / run_s).ln_1p();
                Rank::Cost(work - slowdown - AGEING * (waited_s / patience_s).powi(2))
            }
        }
    }

    pub fn total_cmp(&self, other: &Rank) -> Ordering {
        self.partial_cmp(other).unwrap_or(Ordering::Equal)
    }
}

/// How long a job may wait before it is overdue. It follows the cell's own jobs, so that it suits jobs of seconds as
/// well as jobs of days.
#[derive(Clone, Copy, Debug, Default)]
pub struct Patience {
    seconds: Option<f64>,
    peak_backlog_s: f64,
    updated_s: f64,
}

/// The work that waits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    /// How long the whole cell would need for it.
    pub length_s: f64,
    pub longest_wait_s: f64,
}

impl Patience {
    pub fn seconds(&self) -> f64 {
        self.seconds.unwrap_or(f64::INFINITY)
    }

    pub fn update(&mut self, now_s: f64, long_run_s: f64, backlog: Backlog) {
        let passed_s = (now_s - self.updated_s).max(0.0);
        let faded = self.peak_backlog_s * (-passed_s / (PEAK_MEMORY * self.peak_backlog_s + 1.0)).exp();
        let (base_s, peak_backlog_s) = (LONG_RUNS * long_run_s.max(SHORT_RUN_S), faded.max(backlog.length_s));
        let most_s = match backlog.longest_wait_s > base_s.min(self.seconds()) {
            true => self.seconds() + MAX_GROWTH * passed_s,
            false => f64::INFINITY,
        };
        *self = Patience { seconds: Some((base_s + peak_backlog_s).min(most_s)), peak_backlog_s, updated_s: now_s };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_small_and_old_jobs_go_first() {
        let rank = |(size, run_s, waited_s)| Rank::of(size, run_s, waited_s, 10_000.0);
        for (case, first, second) in [
            ("shorter", (0.1, Some(60.0), 0.0), (0.1, Some(600.0), 0.0)),
            ("smaller", (0.1, Some(60.0), 0.0), (0.2, Some(60.0), 0.0)),
            ("short beats small at the same work", (0.4, Some(60.0), 0.0), (0.1, Some(240.0), 0.0)),
            ("long delayed for its length", (0.1, Some(120.0), 120.0), (0.1, Some(60.0), 0.0)),
            ("nearly overdue", (1.0, Some(36_000.0), 9500.0), (0.01, Some(60.0), 0.0)),
            ("any end beats none", (1.0, Some(1e9), 0.0), (0.01, None, 9000.0)),
            ("overdue", (1.0, None, 10_001.0), (0.0, Some(1.0), 9999.0)),
        ] {
            assert!(rank(first).total_cmp(&rank(second)).is_lt(), "{case}");
        }
    }

    #[test]
    fn patience_follows_the_runs_and_remembers_a_backlog_for_a_while() {
        let mut patience = Patience::default();
        let mut update = |now_s, length_s| {
            patience.update(now_s, 100.0, Backlog { length_s, longest_wait_s: 0.0 });
            patience.seconds().round()
        };
        assert_eq!([update(0.0, 0.0), update(1.0, 1000.0), update(2.0, 0.0)], [600.0, 1600.0, 1600.0]);
        assert_eq!(update(1e6, 0.0), 600.0);
    }

    #[test]
    fn a_backlog_that_grows_for_ever_starves_nobody() {
        let mut patience = Patience::default();
        let overdue_at = (0..100_000).map(f64::from).find(|now_s| {
            patience.update(*now_s, 100.0, Backlog { length_s: 3.0 * now_s, longest_wait_s: *now_s });
            *now_s > patience.seconds()
        });
        assert_eq!(overdue_at, Some(4201.0));
    }
}
