//! The pods that have ended since a scheduler's last round, from which it can learn how long pods run.

use std::collections::VecDeque;
use std::time::Duration;

use omega_cell::{Object, StopReason, Timestamp};

use super::Plan;
use crate::Delta;

/// If more pods end between two rounds, the earliest are forgotten.
const MAX_ENDED: usize = 4096;

#[derive(Default)]
pub(super) struct EndedPods {
    /// Each pod with the time at which it ended.
    timed: VecDeque<(Object, Timestamp)>,
    /// The pods that were removed while they ran. No stamp says when, so they wait for the clock to be read.
    removed: Vec<Object>,
}

impl EndedPods {
    pub(super) fn observe(&mut self, delta: &Delta, scheduler: &str) {
        let pod = delta.after.as_ref().or(delta.before.as_ref());
        let Some(pod) = pod.filter(|pod| pod.placement().is_some() && pod.template().scheduler() == scheduler) else {
            return;
        };
        // A pod that had no earlier state, or still waited in it, may have ended before the scheduler saw it run.
        if delta.before.as_ref().is_some_and(|before| !before.is_active() && !before.is_waiting()) {
            return;
        }
        match pod.stop() {
            _ if delta.after.is_none() => self.removed.push(pod.clone()),
            None if pod.phase().is_finished() => self.add(pod.clone(), pod.status_stamp().time()),
            Some(stop) if stop.reason == StopReason::Deleted && delta.before.is_some() => {
                self.add(pod.clone(), stop.stamp.time())
            }
            _ => {}
        }
    }

    pub(super) fn set_time(&mut self, now: Timestamp) {
        std::mem::take(&mut self.removed).into_iter().for_each(|pod| self.add(pod, now));
    }

    fn add(&mut self, pod: Object, end: Timestamp) {
        if self.timed.len() == MAX_ENDED {
            self.timed.pop_front();
        }
        self.timed.push_back((pod, end));
    }

    pub(super) fn clear(&mut self) {
        self.timed.clear();
    }
}

impl<'a> Plan<'a> {
    /// Returns this scheduler's pods that have finished or been deleted since the last round, each with the time since
    /// its placement. Evicted pods are left out, since they did not run their course.
    ///
    /// The first round also gets the pods that had finished before. At most the last 4,096 are kept.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1").add_pod("done scheduler=mine node=n1").advance(Duration::from_secs(90)).finish("done");
    /// let ran = cell.add_pod("next").round("mine", |plan| plan.ended().map(|(_, ran)| ran).max());
    /// assert_eq!(ran.map(|ran| ran.as_secs()), Some(90));
    /// ```
    pub fn ended(&self) -> impl Iterator<Item = (&'a Object, Duration)> + use<'a> {
        self.queue.ended.timed.iter().filter_map(|(pod, end)| Some((pod, end.since(pod.placement()?.stamp.time()))))
    }
}
