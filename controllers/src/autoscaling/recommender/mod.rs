//! Samples every workload's pods, and keeps a ResourceRecommendation for each that has been measured.
//!
//! Invariant: samples gather in memory, on top of the checkpoint in that object. Whenever anybody writes it, every
//! recommender starts again from there, so a restart forgets little and two recommenders do not disagree for long.

mod histogram;
mod history;

use std::collections::HashMap;
use std::time::Duration;

use omega_api::autoscaling::MEASURED;
use omega_api::autoscaling::recommendation::{RECOMMENDATION, Recommendation};
use omega_api::kinds::is_workload;
use omega_api::model::{ContainerSpec, ObjectTemplate, PodSpec, PodStatus};
use omega_api::workload::{count_at, pods_at};
use omega_core::{
    CellState, Controller, Delta, Object, Pass, Revision, Stage, Timestamp, Uid, format_time, parse_time,
};
use serde::Deserialize;
use serde_json::json;

use self::history::History;
use crate::collector::is_losing_dependents;

const PERIOD_SECONDS: u64 = 10;
const PERIOD_MILLIS: u64 = PERIOD_SECONDS * 1000;
const HOUR_SECONDS: u64 = 3600;
/// A workload's pods are alike, so a sample of this many is enough for any number.
const MAX_PODS_SAMPLED: usize = 1000;
/// A recommendation is written when its history gets this long, and otherwise only when it has moved.
const MILESTONE_SECONDS: [u64; 5] = [30, 300, HOUR_SECONDS, 24 * HOUR_SECONDS, 8 * 24 * HOUR_SECONDS];
const MOVE_PERCENT: u64 = 10;
const PAUSE_BEFORE_RISE: Duration = Duration::from_secs(300);
const PAUSE_BEFORE_FALL: Duration = Duration::from_secs(1800);
const OOM_KILLED: &str = "OOMKilled";

#[derive(Default)]
pub struct Recommender {
    workloads: HashMap<Uid, Tracked>,
}

struct Tracked {
    /// The revision of the ResourceRecommendation that this state was restored from.
    basis: Option<Revision>,
    /// The number of the period in which the workload was last sampled.
    period: u64,
    /// The recommendation in the making. Its `requests` and `checkpoint` are filled in only to be written.
    next: Recommendation,
    history: History,
}

impl Controller for Recommender {
    fn name(&self) -> &str {
        "usage-recommender"
    }

    fn handles(&self, object: &Object) -> bool {
        let is_part = || object.owner().is_some_and(|owner| is_workload(&owner.kind));
        object.key().kind == RECOMMENDATION || (is_workload(&object.key().kind) && !is_part())
    }

    fn usage_period(&self) -> Option<Duration> {
        Some(Duration::from_secs(PERIOD_SECONDS))
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let object = delta.object();
        if delta.after.is_some() || !is_workload(&object.key().kind) {
            return Vec::new();
        }
        self.workloads.remove(&object.uid());
        Vec::from_iter(cell.get(&Recommendation::key_for(object)).map(Object::uid))
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        if is_losing_dependents(pass.object()) {
            return;
        }
        let (object, cell) = (pass.object(), pass.cell());
        if object.key().kind != RECOMMENDATION {
            self.follow(pass);
        } else if Recommendation::read(object).is_some_and(|own| cell.object(own.workload()).is_none()) {
            pass.delete(object.uid());
        }
    }
}

impl Recommender {
    fn follow(&mut self, pass: &mut Pass) {
        let (workload, cell, period) = (pass.object(), pass.cell(), pass.now().0 / PERIOD_MILLIS);
        let tracked = self.workloads.entry(workload.uid()).or_insert_with(|| Tracked::new(cell, workload));
        if std::mem::replace(&mut tracked.period, period) == period {
            return pass.wake_at(Timestamp((period + 1) * PERIOD_MILLIS));
        }
        // A pod can begin to run without causing a pass for its workload, so this polls.
        if count_at(cell, workload.uid(), Stage::Starting) > 0 {
            pass.wake_at(Timestamp((period + 1) * PERIOD_MILLIS));
        }
        let object = cell.get(&Recommendation::key_for(workload));
        if tracked.basis != object.map(|it| it.spec_stamp().revision()) {
            *tracked = Tracked { period, ..Tracked::new(cell, workload) };
        }
        if !tracked.sample(pass) {
            return;
        }
        let mut next = Recommendation::clone(&tracked.next);
        next.requests = tracked.history.requests();
        let written = Recommendation::of(cell, workload).unwrap_or_else(|| Recommendation::empty(workload));
        let age = object.map(|it| pass.now().since(pass.happened_at(it.spec_stamp().time())));
        if is_worth_writing(&next, &written, age) {
            next.checkpoint = json!(tracked.history);
            match object {
                Some(object) => pass.update(object, next.draft(workload)),
                None => pass.create(next.draft(workload)),
            };
        }
    }
}

impl Tracked {
    fn new(cell: &CellState, workload: &Object) -> Tracked {
        let basis = cell.get(&Recommendation::key_for(workload)).map(|it| it.spec_stamp().revision());
        let restore = |mut own: Recommendation| Some((History::deserialize(own.checkpoint.take()).ok()?, own));
        let restored = Recommendation::of(cell, workload).and_then(restore);
        let (history, next) = restored.unwrap_or_else(|| (History::default(), Recommendation::empty(workload)));
        Tracked { basis, period: 0, next, history }
    }

    /// Adds the pods' usage and OOM kills to the history, and returns whether there were any.
    fn sample(&mut self, pass: &mut Pass) -> bool {
        let (workload, cell) = (pass.object(), pass.cell());
        let stages = [Stage::Starting, Stage::Ready, Stage::Uncounted, Stage::Done].into_iter();
        let mut pods = Vec::from_iter(stages.flat_map(|it| pods_at(cell, workload.uid(), it).take(MAX_PODS_SAMPLED)));
        pods.retain(|pod| pass.usage(pod).is_some() || pod.status().json().contains(OOM_KILLED));
        if pods.is_empty() {
            return false;
        }
        let samples_before = self.next.samples;
        let pod_spec = ObjectTemplate::of_pods(workload).unwrap_or_default().pod_spec();
        let names = Vec::from_iter(pod_spec.long_running_containers().map(|container| container.name.as_str()));
        for (pod, name) in pods.iter().flat_map(|pod| names.iter().map(move |name| (pod, name))) {
            if let Some(used) = pass.container_usage(pod, name) {
                self.history.add(name, used);
                self.next.samples = self.next.samples.saturating_add(1);
            }
        }
        let is_measured = self.next.samples > samples_before;
        if is_measured {
            self.next.history_seconds = self.next.history_seconds.saturating_add(PERIOD_SECONDS);
            if self.next.history_seconds.is_multiple_of(HOUR_SECONDS) {
                self.history.end_hour();
            }
        }
        // A pod's status goes on showing its last kill.
        let known =
            self.next.last_oom_kill.as_deref().and_then(parse_time).map(|time| whole_seconds(pass.happened_at(time)));
        let mut kills = Vec::from_iter(pods.iter().flat_map(|pod| oom_kills(pod)));
        kills.iter_mut().for_each(|kill| kill.time = whole_seconds(pass.happened_at(kill.time)));
        kills.retain(|kill| Some(kill.time) > known);
        kills.iter().for_each(|kill| self.history.add_oom_kill(&kill.container, kill.requested_bytes));
        self.next.last_oom_kill = kills.iter().map(|kill| kill.time).max().or(known).map(format_time);
        self.history.keep_only(&names);
        is_measured || !kills.is_empty()
    }
}

struct OomKill {
    container: String,
    time: Timestamp,
    requested_bytes: u64,
}

/// Rounds a time down to whole seconds, as it is when it is written.
fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp(time.0 / 1000 * 1000)
}

fn oom_kills(pod: &Object) -> Vec<OomKill> {
    if !pod.status().json().contains(OOM_KILLED) {
        return Vec::new();
    }
    let (spec, status) = (PodSpec::of(pod), PodStatus::of(pod));
    let kill_of = |container: &ContainerSpec| {
        let mut endings = status.container(&container.name)?.terminations();
        let ending = endings.find(|ending| ending.reason.as_deref() == Some(OOM_KILLED))?;
        let time = parse_time(ending.finished_at.as_deref()?)?;
        let requested_bytes = container.resources.request("memory").unwrap_or(0);
        Some(OomKill { container: container.name.clone(), time, requested_bytes })
    };
    spec.long_running_containers().filter_map(kill_of).collect()
}

/// Whether `next` is worth a write. `age` is that of the object, if there is one.
fn is_worth_writing(next: &Recommendation, written: &Recommendation, age: Option<Duration>) -> bool {
    let is_after_kill = next.last_oom_kill != written.last_oom_kill;
    let has_moved = |(container, resource): (&String, &str)| {
        let (new, old) =
            (next.request(container, resource).unwrap_or(0), written.request(container, resource).unwrap_or(0));
        let pause = if new > old { PAUSE_BEFORE_RISE } else { PAUSE_BEFORE_FALL };
        let is_due = age >= Some(pause) || (is_after_kill && new > old && resource == "memory");
        is_due && new.abs_diff(old) > old.saturating_mul(MOVE_PERCENT) / 100
    };
    MILESTONE_SECONDS.iter().any(|milestone| written.history_seconds < *milestone && *milestone <= next.history_seconds)
        || next.requests.keys().flat_map(|container| MEASURED.map(|resource| (container, resource))).any(has_moved)
}
