//! Predicts how long a pod will run, from the pods of its namespace that have ended.
//!
//! A prediction is a weighted list of possible run times and not one number, since the same user's jobs often either
//! fail within seconds or run for hours.
//!
//! Invariant: the memory is bounded, and no prediction is longer than the pod's limit.

use std::collections::VecDeque;

use omega_core::collections::HashMap;
use omega_core::{Name, Object};

/// How many ended pods are remembered for each namespace.
const RUNS_KEPT: usize = 32;
/// Past this many namespaces, the half that have been quiet for longest are forgotten.
const MAX_NAMESPACES: usize = 4096;
/// Each remembered run counts this much of the one after it.
const RECENCY: f64 = 0.8;
/// A run counts this many times as much if its limit was the same, and again if its requests were.
const LIKENESS: f64 = 2.0;
/// What a user's estimate counts, which is as much as the latest run of an identical pod.
const ESTIMATE_WEIGHT: f64 = LIKENESS * LIKENESS;
/// The run time that is assumed until a pod has ended.
const FIRST_GUESS_S: f64 = 60.0;
/// No run counts as shorter, since a pod takes about this long to start and stop.
const SHORTEST_S: f64 = 1.0;
/// About how many of the latest runs make up the mean run.
const MEAN_OVER: f64 = 100.0;
/// About how many make up the long run. Long runs are rare, so it takes more.
const LONG_OVER: f64 = 2000.0;

/// What is known about a pod before it runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Declared {
    /// A hash of the pod's requests.
    pub requests: u64,
    pub limit_s: Option<f64>,
    pub estimate_s: Option<f64>,
}

impl Declared {
    pub fn of(pod: &Object) -> Declared {
        let mix_in = |hash: u64, (_, amount): (&str, u64)| hash.rotate_left(23).wrapping_mul(31) ^ amount;
        Declared {
            requests: pod.requests().iter().fold(0, mix_in),
            limit_s: pod.template().limit().map(|limit| limit.as_secs_f64()),
            estimate_s: pod.estimate().map(|estimate| estimate.as_secs_f64().max(SHORTEST_S)),
        }
    }
}

#[derive(Clone, Debug, Default)]
struct History {
    /// The pods that have ended with their run times in seconds, the latest first.
    runs: VecDeque<(Declared, f64)>,
    /// The value of [`RunTimes::learned`] at the latest run.
    updated: u64,
}

/// The run times that a scheduler has seen.
#[derive(Clone, Debug, Default)]
pub struct RunTimes {
    histories: HashMap<Name, History>,
    learned: u64,
    mean_s: Option<f64>,
    /// The sums of the recent run times and of their squares, in which old runs fade.
    sum: f64,
    sum_of_squares: f64,
}

impl RunTimes {
    pub fn learn(&mut self, namespace: &Name, pod: Declared, run_s: f64) {
        self.learned += 1;
        let (mean_s, kept) = (self.mean_s.unwrap_or(run_s), 1.0 - 1.0 / LONG_OVER);
        self.mean_s = Some(mean_s + (run_s - mean_s) / MEAN_OVER.min(self.learned as f64));
        self.sum = self.sum * kept + run_s;
        self.sum_of_squares = self.sum_of_squares * kept + run_s * run_s;

        let history = self.histories.entry(namespace.clone()).or_default();
        history.runs.truncate(RUNS_KEPT - 1);
        history.runs.push_front((pod, run_s));
        history.updated = self.learned;
        if self.histories.len() > MAX_NAMESPACES {
            let mut updates = Vec::from_iter(self.histories.values().map(|history| history.updated));
            let median = *updates.select_nth_unstable(MAX_NAMESPACES / 2).1;
            self.histories.retain(|_, history| history.updated > median);
        }
    }

    /// Returns the mean of the recent run times, each weighted by its own length. That is how long a pod that is found
    /// running at a random moment runs in all.
    pub fn long_run_s(&self) -> f64 {
        if self.sum > 0.0 { self.sum_of_squares / self.sum } else { FIRST_GUESS_S }
    }

    pub fn predict(&self, namespace: &Name, pod: Declared) -> Prediction<'_> {
        let history = self.histories.get(namespace);
        Prediction { pod, history, fallback_s: self.mean_s.unwrap_or(FIRST_GUESS_S) }
    }
}

/// The possible run times of one pod. All times are in seconds.
#[derive(Clone, Copy)]
pub struct Prediction<'a> {
    pod: Declared,
    history: Option<&'a History>,
    fallback_s: f64,
}

impl Prediction<'_> {
    /// Returns each possible run time with its weight. There is always at least one.
    fn outcomes(&self) -> impl Iterator<Item = (f64, f64)> {
        let pod = self.pod;
        let stated = match pod.estimate_s {
            Some(estimate_s) => (estimate_s, ESTIMATE_WEIGHT),
            None => (pod.limit_s.unwrap_or(self.fallback_s), 1.0),
        };
        let runs = self.history.into_iter().flat_map(|history| &history.runs);
        // A pod with an estimate learns only how far off the earlier estimates were.
        let comparable = runs.filter_map(move |(other, run_s)| match pod.estimate_s {
            Some(estimate_s) => Some((other, run_s * estimate_s / other.estimate_s?)),
            None => Some((other, *run_s)),
        });
        let seen = comparable.scan(1.0 / RECENCY, move |recency, (other, run_s)| {
            let bonus = |is_same: bool| if is_same { LIKENESS } else { 1.0 };
            *recency *= RECENCY;
            Some((run_s, *recency * bonus(other.limit_s == pod.limit_s) * bonus(other.requests == pod.requests)))
        });
        let limit_s = pod.limit_s.unwrap_or(f64::INFINITY);
        seen.chain([stated]).map(move |(run_s, weight)| (run_s.max(SHORTEST_S).min(limit_s), weight))
    }

    /// Returns the weighted mean of `value` over the outcomes for which it is some.
    fn mean_of(&self, value: impl Fn(f64) -> Option<f64>) -> Option<f64> {
        let values = self.outcomes().filter_map(|(run_s, weight)| Some((value(run_s)?, weight)));
        let (sum, weights) =
            values.fold((0.0, 0.0), |(sum, all), (value, weight)| (sum + value * weight, all + weight));
        (weights > 0.0).then(|| sum / weights)
    }

    pub fn mean(&self) -> f64 {
        self.mean_of(Some).unwrap_or_default()
    }

    /// Returns the chance that the pod ends within `time`.
    pub fn chance_within(&self, time: f64) -> f64 {
        self.mean_of(|run_s| Some(f64::from(run_s <= time))).unwrap_or_default()
    }

    /// Returns the mean time by which the pod runs past `time`, where ending sooner counts as zero.
    pub fn overrun(&self, time: f64) -> f64 {
        self.mean_of(|run_s| Some((run_s - time).max(0.0))).unwrap_or_default()
    }

    /// Returns the mean run time of a pod that is still running after `elapsed`.
    pub fn mean_after(&self, elapsed: f64) -> f64 {
        self.mean_of(|run_s| (run_s > elapsed).then_some(run_s)).unwrap_or_else(|| self.corrected(elapsed))
    }

    /// Returns the longest run time that is plausible for a pod that is still running after `elapsed`.
    pub fn longest_after(&self, elapsed: f64) -> f64 {
        let longest = match self.pod {
            Declared { limit_s: Some(limit_s), estimate_s: None, .. } => limit_s,
            _ => self.outcomes().map(|(run_s, _)| run_s).fold(0.0, f64::max),
        };
        // A pod that has only just outlived the others must not open a long gap for more backfilling.
        if longest > elapsed { longest } else { self.corrected(elapsed).min(2.0 * elapsed - longest + SHORTEST_S) }
    }

    /// A pod that has outlived every prediction is given as long again, up to its limit. One that has outlived its
    /// limit is given as long as it has overstayed.
    fn corrected(&self, elapsed: f64) -> f64 {
        match self.pod.limit_s.unwrap_or(f64::INFINITY) {
            limit_s if elapsed < limit_s => (2.0 * elapsed + SHORTEST_S).min(limit_s),
            limit_s => 2.0 * elapsed - limit_s + SHORTEST_S,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(requests: u64, limit_s: Option<f64>, estimate_s: Option<f64>) -> Declared {
        Declared { requests, limit_s, estimate_s }
    }

    fn after(runs: &[(Declared, f64)]) -> RunTimes {
        let mut run_times = RunTimes::default();
        runs.iter().for_each(|(pod, run_s)| run_times.learn(&"a".into(), *pod, *run_s));
        run_times
    }

    #[test]
    fn predicts_from_what_is_stated_and_what_was_seen() {
        let (plain, limited) = (pod(1, None, None), pod(1, Some(600.0), None));
        for (case, runs, asked, expected) in [
            ("nothing is known", vec![], plain, 60.0),
            ("a limit", vec![], limited, 600.0),
            ("an estimate", vec![], pod(1, Some(600.0), Some(30.0)), 30.0),
            ("an estimate past the limit", vec![], pod(1, Some(600.0), Some(900.0)), 600.0),
            ("an identical pod counts four times", vec![(limited, 100.0)], limited, 200.0),
            ("other requests count half", vec![(pod(2, Some(600.0), None), 150.0)], limited, 300.0),
            ("the limit caps longer runs", vec![(plain, 9000.0)], limited, 600.0),
            ("estimates that were too low", vec![(pod(1, None, Some(10.0)), 30.0)], pod(1, None, Some(100.0)), 200.0),
            ("runs without an estimate", vec![(plain, 9000.0)], pod(1, None, Some(100.0)), 100.0),
        ] {
            assert_eq!(after(&runs).predict(&"a".into(), asked).mean().round(), expected, "{case}");
        }
    }

    #[test]
    fn a_new_namespace_is_expected_to_be_like_the_others() {
        let plain = Declared::default();
        assert_eq!(after(&[(plain, 100.0), (plain, 300.0)]).predict(&"b".into(), plain).mean(), 200.0);
    }

    #[test]
    fn a_prediction_keeps_both_quick_failures_and_full_runs() {
        let limited = pod(1, Some(1010.0), None);
        let run_times = after(&[(limited, 10.0)]);
        let prediction = run_times.predict(&"a".into(), limited);
        assert_eq!((prediction.chance_within(10.0), prediction.overrun(10.0)), (0.8, 200.0));
        assert_eq!((prediction.mean_after(5.0), prediction.mean_after(20.0)), (210.0, 1010.0));
    }

    #[test]
    fn a_pod_that_outlives_its_prediction_is_given_longer() {
        let run_times = RunTimes::default();
        let prediction = run_times.predict(&"a".into(), pod(1, Some(100.0), Some(10.0)));
        let longest = [5.0, 20.0, 70.0, 130.0].map(|elapsed| prediction.longest_after(elapsed));
        assert_eq!(longest, [10.0, 31.0, 100.0, 161.0]);
    }

    #[test]
    fn the_memory_is_bounded() {
        let mut run_times = after(&[(Declared::default(), 1.0); 100]);
        assert_eq!(run_times.histories["a"].runs.len(), RUNS_KEPT);
        (0..MAX_NAMESPACES).for_each(|index| run_times.learn(&index.to_string().into(), Declared::default(), 1.0));
        assert!(run_times.histories.len() <= MAX_NAMESPACES && !run_times.histories.contains_key("a"));
        assert!(run_times.histories.contains_key((MAX_NAMESPACES - 1).to_string().as_str()));
    }
}
