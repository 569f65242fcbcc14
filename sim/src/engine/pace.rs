//! How long a pod needs on the nodes that it gets, and how much of its work outlasts an eviction.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use omega_cell::{CellState, Key, Object, Uid};

pub struct Pace {
    /// The time that an evicted pod needs before it goes on with its work. Without one, it starts from the beginning.
    pub resume_cost: Option<Duration>,
    /// For each node label, how many times as long pods run if their nodes differ in it.
    pub slowdowns: BTreeMap<String, f64>,
}

impl Pace {
    /// Returns the largest slowdown that applies to pods which have started together.
    pub fn slowdown(&self, cell: &CellState, pods: &[Uid]) -> f64 {
        let nodes = || pods.iter().filter_map(|pod| cell.node(cell.object(*pod)?.placement()?.node));
        let differ_in = |label: &str| BTreeSet::from_iter(nodes().map(|node| node.labels().get(label))).len() > 1;
        self.slowdowns.iter().filter(|(label, _)| differ_in(label)).map(|(_, factor)| *factor).fold(1.0, f64::max)
    }
}

/// One stay of a pod on a node.
struct Stay {
    /// When the pod begins to work, which is after it has resumed.
    works_from: Duration,
    slowdown: f64,
}

/// The work that the pods which can resume have done. A pod that starts again has the same name.
#[derive(Default)]
pub struct Progress {
    done: HashMap<Key, Duration>,
    stays: HashMap<Uid, Stay>,
}

impl Progress {
    /// Returns how long a pod that is placed at `now` runs, if all its `work` would take that long at full speed.
    pub fn start(&mut self, pod: &Object, pace: &Pace, work: Duration, slowdown: f64, now: Duration) -> Duration {
        let done = self.done.get(pod.key()).copied();
        let cost = done.and(pace.resume_cost).unwrap_or_default();
        if pace.resume_cost.is_some() {
            self.stays.insert(pod.uid(), Stay { works_from: now + cost, slowdown });
        }
        let needed = cost + work.saturating_sub(done.unwrap_or_default()).mul_f64(slowdown);
        pod.template().limit().map_or(needed, |limit| needed.min(limit))
    }

    /// Records that a pod was evicted at `now`, and returns for how long it did work that it keeps.
    pub fn interrupt(&mut self, pod: &Object, now: Duration) -> Option<Duration> {
        let stay = self.stays.remove(&pod.uid())?;
        let worked = now.saturating_sub(stay.works_from);
        *self.done.entry(pod.key().clone()).or_default() += worked.div_f64(stay.slowdown);
        Some(worked)
    }

    pub fn finish(&mut self, pod: &Object) {
        if self.stays.remove(&pod.uid()).is_some() {
            self.done.remove(pod.key());
        }
    }
}
