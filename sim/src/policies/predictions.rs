//! The predictions of EASY++: a job runs as long as the mean of its user's last two, and at most as long as it states.

use std::time::Duration;

use foldhash::HashMap;
use omega_core::{Key, Name, Object, Plan, Pod, Uid};

/// A job that outlives its prediction gets the first of these extensions, in minutes, that it has not outlived too.
const EXTENSIONS: [u64; 12] = [0, 1, 5, 15, 30, 60, 120, 300, 600, 1200, 3000, 6000];

/// Returns the run time that the pod's user has stated.
pub fn stated_run_time(pod: &Object) -> Option<Duration> {
    pod.template().limit().or(pod.estimate())
}

/// The jobs of one user that ended last.
#[derive(Default)]
struct History {
    last: Option<Duration>,
    before_last: Option<Duration>,
    /// The gang of the last job, whose other members must not count again.
    last_gang: Option<Key>,
}

struct Prediction {
    run_time: Option<Duration>,
    gang: Option<Key>,
}

#[derive(Default)]
pub struct Predictions {
    /// A namespace stands for a user.
    histories: HashMap<Name, History>,
    /// The prediction for each of the scheduler's pods. It is made once, when the pod arrives.
    pods: HashMap<Uid, Prediction>,
}

impl Predictions {
    /// Learns from the pods that have ended since the last round, and then predicts for the new ones among `waiting`.
    pub fn update(&mut self, plan: &Plan, waiting: &[Pod]) {
        match plan.changes() {
            None => self.pods.retain(|pod, _| plan.cell().object(*pod).is_some_and(Object::is_active)),
            Some(changes) => {
                let ended = changes.iter().filter(|change| !change.after.as_ref().is_some_and(Object::is_active));
                ended.for_each(|change| self.learn(change.object(), plan));
            }
        }
        for pod in waiting {
            self.pods.entry(pod.uid()).or_insert_with(|| {
                let history = self.histories.get(&pod.key().namespace);
                let mean = history.and_then(|it| Some((it.last? + it.before_last?) / 2));
                let run_time = mean.into_iter().chain(stated_run_time(pod)).min();
                Prediction { run_time, gang: pod.class().gang().cloned() }
            });
        }
    }

    fn learn(&mut self, pod: &Object, plan: &Plan) {
        let Some(Prediction { gang, .. }) = self.pods.remove(&pod.uid()) else { return };
        // A pod that was told to stop says nothing about how long it would have run.
        let Some(placement) = pod.placement().filter(|_| pod.stop().is_none()) else { return };
        let history = self.histories.entry(pod.key().namespace.clone()).or_default();
        if gang.is_none() || gang != history.last_gang {
            let last = Some(plan.now().since(placement.stamp.time()));
            *history = History { last, before_last: history.last, last_gang: gang };
        }
    }

    /// Returns how long a pod that has run for `elapsed` is expected to run in all.
    pub fn run_time(&self, pod: &Object, elapsed: Duration) -> Option<Duration> {
        let predicted = self.pods.get(&pod.uid()).and_then(|prediction| prediction.run_time);
        let extended = predicted.and_then(|predicted| {
            EXTENSIONS.iter().map(|minutes| predicted + Duration::from_mins(*minutes)).find(|time| *time > elapsed)
        });
        extended.into_iter().chain(stated_run_time(pod)).min()
    }
}
