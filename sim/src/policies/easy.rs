//! EASY backfilling (Lifka, JSSPP 1995), and EASY++ (Tsafrir, Etsion and Feitelson, IEEE TPDS 2007).
//!
//! Jobs start in order. The first that cannot start gets a reservation, and later jobs pass it only if they leave that
//! intact. The reservation exists only within a round, so it binds no other scheduler.

use std::time::Duration;

use foldhash::HashMap;
use omega_core::{Object, Plan, Pod, Scheduler, Timestamp};

use super::predictions::{Predictions, stated_run_time};
use super::reservation::Reservation;
use super::{first_fit, pods_needed, start};

pub struct Easy {
    /// EASY++ predicts run times, and backfills the shortest jobs first. EASY goes by what the users state.
    predictions: Option<Predictions>,
}

impl Easy {
    pub fn classic() -> Easy {
        Easy { predictions: None }
    }

    pub fn plus_plus() -> Easy {
        Easy { predictions: Some(Predictions::default()) }
    }

    /// Returns how long a pod that has run for `elapsed` is expected to run in all.
    fn run_time(&self, pod: &Object, elapsed: Duration) -> Option<Duration> {
        self.predictions.as_ref().map_or_else(|| stated_run_time(pod), |it| it.run_time(pod, elapsed))
    }

    /// Returns how long a waiting job is expected to run, or `Duration::MAX` if that is unknown.
    fn length(&self, job: &[Pod]) -> Duration {
        job.iter().map(|pod| self.run_time(pod, Duration::ZERO).unwrap_or(Duration::MAX)).max().unwrap_or_default()
    }

    fn expected_end(&self, pod: &Object, now: Timestamp) -> Option<Timestamp> {
        let placed = pod.placement()?.stamp.time();
        Some(now.max(placed + self.run_time(pod, now.since(placed))?))
    }
}

impl Scheduler for Easy {
    fn schedule(&mut self, plan: &mut Plan) {
        plan.wake_on_change();
        let waiting = plan.waiting();
        if let Some(predictions) = &mut self.predictions {
            predictions.update(plan, &waiting);
        }
        let (mut queue, now) = (into_jobs(waiting.clone()).into_iter(), plan.now());
        let place = |plan: &mut Plan, pod: &Pod| first_fit(plan, pod).is_some_and(|it| plan.place(pod, it).is_ok());
        // A job that could not start even in an empty cell gets no reservation, so it does not block the queue.
        let reservation = queue.find_map(|job| match start(plan, &job, place) {
            true => None,
            false => Reservation::earliest(plan.cell(), &job, pods_needed(plan, &job), |it| self.expected_end(it, now)),
        });
        if let Some(mut reservation) = reservation {
            let mut later = Vec::from_iter(queue);
            if self.predictions.is_some() {
                later.sort_by_cached_key(|job| self.length(job));
            }
            later.iter().for_each(|job| reservation.backfill(plan, job, self.length(job)));
        }
        for pod in &waiting {
            if plan.cell().object(pod.uid()).is_some_and(Object::is_waiting) {
                plan.defer(pod);
            }
        }
    }
}

/// Groups the members of each gang, at the place of the first.
fn into_jobs(pods: Vec<Pod>) -> Vec<Vec<Pod>> {
    let (mut jobs, mut gangs) = (Vec::<Vec<Pod>>::new(), HashMap::default());
    for pod in pods {
        let index = pod.class().gang().map_or(jobs.len(), |gang| *gangs.entry(gang.clone()).or_insert(jobs.len()));
        if index == jobs.len() {
            jobs.push(Vec::new());
        }
        jobs[index].push(pod);
    }
    jobs
}
