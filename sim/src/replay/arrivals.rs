//! Separates what a history's schedulers decided from everything else, which a replay makes happen again.
//!
//! A pod that finished runs as long as it did, from whenever it is placed. A pod that a scheduler evicted is one job
//! with its replacement, and is evicted only if the replay's schedulers decide so. Any other pod that was stopped is
//! removed at the same moment as in the history, since nobody knows how long it would have run.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use omega_cell::{
    CellState, Change, Draft, FAKE_DURATION_ANNOTATION, Key, Object, Role, StopReason, Uid, kind, leasing_scheduler,
};

use super::history::{History, follow};
use crate::Result;
use crate::engine::{Edit, Input, Job};

/// The kinds that the rules and the policies read, besides pods and the leases of nodes.
const KINDS: [&str; 14] = [
    kind::CLUSTER_QUEUE,
    kind::LOCAL_QUEUE,
    kind::COHORT,
    kind::RESOURCE_FLAVOR,
    kind::WORKLOAD_PRIORITY_CLASS,
    kind::TOPOLOGY,
    kind::NODE,
    kind::NAMESPACE,
    kind::PRIORITY_CLASS,
    kind::POD_GROUP,
    kind::RESOURCE_QUOTA,
    kind::DISRUPTION_BUDGET,
    kind::CELL_CONFIG,
    kind::VOLUME_CLAIM,
];
/// This bit is set in the uid of an owner that the replay does not create, so that it differs from all uids that the
/// replay gives out.
const ABSENT_OWNERS: u64 = 1 << 62;

/// What a pod has in common with the one that replaces it: its owner, or else its name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Owner(Uid),
    Name(Key),
}

impl Identity {
    fn of(pod: &Object) -> Identity {
        pod.owner().map_or_else(|| Identity::Name(pod.key().clone()), |owner| Identity::Owner(owner.uid))
    }
}

/// A pod that a scheduler evicted, and that has not been replaced yet.
struct Victim {
    key: Key,
    input: usize,
    evicted: Duration,
}

#[derive(Default)]
struct Script {
    inputs: Vec<(Duration, Input)>,
    /// The pods that have yet to end, each with its key in the replay and the index of its input, if it has one.
    pods: HashMap<Uid, (Key, Option<usize>)>,
    /// The pod names used so far. None is used twice, because a pod may start later than it did, and then outlive the
    /// arrival of the next pod with its name.
    names: HashSet<Key>,
    victims: BTreeMap<Identity, VecDeque<Victim>>,
    last_old_uid: Uid,
}

/// Returns the cell to start from, and the inputs of the replay.
pub fn of(history: &History) -> Result<(CellState, Vec<(Duration, Input)>)> {
    let (mut start, mut cell) = (history.base.clone(), history.base.clone());
    let mut script = Script { last_old_uid: start.counters().last_uid, ..Script::default() };
    let replaced = HashSet::from_iter(history.queues.iter().map(|draft| &draft.key));
    for draft in &history.queues {
        let edit = if start.get(&draft.key).is_some() {
            Edit::Update(draft.clone().into())
        } else {
            Edit::Apply(vec![draft.clone()])
        };
        script.inputs.push((Duration::ZERO, Input::Edit(edit)));
    }
    for object in history.base.objects() {
        let is_a_schedulers = object.key().kind == kind::SCHEDULER || leasing_scheduler(object.key()).is_some();
        if object.is_waiting() || is_a_schedulers {
            drop(start.change(Change::Remove(object.uid())));
        }
        if object.is_waiting() {
            script.arrive(object, Duration::ZERO);
        } else if object.is_pod() {
            script.names.insert(object.key().clone());
            script.pods.insert(object.uid(), (object.key().clone(), None));
        }
    }
    for record in &history.records {
        let time = history.time_of(record);
        follow(&mut cell, record)?;
        for effect in record.effects() {
            let (uid, key) = (effect.change.uid(), &effect.key);
            let gone = match &effect.undo {
                Change::Create(gone) => Some(gone),
                _ => None,
            };
            match &effect.change {
                _ if replaced.contains(key) => {}
                _ if key.kind != kind::POD => script.copy(key, &effect.change, cell.object(uid), time),
                Change::Create(pod) => script.arrive(pod, time),
                Change::Placement(_, Some(placement))
                    if record.stamp.author().role != Role::Scheduler
                        && cell.object(uid).is_some_and(|it| *it.created() == record.stamp) =>
                {
                    if let Some(job) = script.job(uid) {
                        job.pod.node = Some(placement.node_name.clone());
                    }
                }
                Change::Spec(..) => {
                    if let Some(pod) = cell.object(uid) {
                        script.update(pod, time);
                    }
                }
                _ => match cell.object(uid).or(gone) {
                    Some(pod) if !pod.is_active() || gone.is_some() => script.end(pod, time),
                    _ => {}
                },
            }
        }
    }
    let unreplaced = script.victims.into_values().flatten();
    script.inputs.extend(unreplaced.map(|victim| (victim.evicted, Input::Edit(Edit::Remove(victim.key)))));
    script.inputs.sort_by_key(|(time, _)| *time);
    Ok((start, script.inputs))
}

impl Script {
    fn draft(&self, pod: &Object, key: Key) -> Draft {
        let mut draft = Draft::from(pod);
        (draft.key, draft.target) = (key, pod.target().cloned());
        // No policy may see how long the pod will run.
        draft.annotations = draft.annotations.without(FAKE_DURATION_ANNOTATION);
        if let Some(owner) = &mut draft.owner
            && owner.uid > self.last_old_uid
        {
            owner.uid.0 |= ABSENT_OWNERS;
        }
        draft
    }

    fn job(&mut self, pod: Uid) -> Option<&mut Job> {
        match &mut self.inputs[self.pods.get(&pod)?.1?].1 {
            Input::Job(job) => Some(job),
            Input::Edit(_) => None,
        }
    }

    fn arrive(&mut self, pod: &Object, time: Duration) {
        if let Some(victim) = self.victims.get_mut(&Identity::of(pod)).and_then(VecDeque::pop_front) {
            self.pods.insert(pod.uid(), (victim.key, Some(victim.input)));
            return;
        }
        let mut key = pod.key().clone();
        if !self.names.insert(key.clone()) {
            key.name = format!("again-{}", pod.uid()).into();
        }
        let job = Job {
            id: pod.name().clone(),
            pod: self.draft(pod, key.clone()),
            pods: 1,
            duration: None,
            usage: None,
            pace: None,
        };
        self.pods.insert(pod.uid(), (key, Some(self.inputs.len())));
        self.inputs.push((time, Input::Job(Box::new(job))));
    }

    fn update(&mut self, pod: &Object, time: Duration) {
        if let Some((key, _)) = self.pods.get(&pod.uid()) {
            self.inputs.push((time, Input::Edit(Edit::Update(Box::new(self.draft(pod, key.clone()))))));
        }
    }

    fn end(&mut self, pod: &Object, time: Duration) {
        let placed = pod.placement().filter(|_| pod.stop().is_none() && pod.phase().is_finished());
        let ran = placed.map(|placement| pod.status_stamp().time().since(placement.stamp.time()));
        if let Some((ran, job)) = ran.zip(self.job(pod.uid())) {
            job.duration = Some(ran);
            self.pods.remove(&pod.uid());
            return;
        }
        let was_decided =
            pod.stop().is_some_and(|stop| stop.beneficiary.is_some() || stop.reason == StopReason::Rebalanced);
        match self.pods.remove(&pod.uid()) {
            Some((key, Some(input))) if was_decided => {
                self.victims.entry(Identity::of(pod)).or_default().push_back(Victim { key, input, evicted: time });
            }
            Some((key, _)) => self.inputs.push((time, Input::Edit(Edit::Remove(key)))),
            None => {}
        }
    }

    /// Repeats a change of an object other than a pod. `object` is as the whole transaction left it.
    fn copy(&mut self, key: &Key, change: &Change, object: Option<&Object>, time: Duration) {
        if !KINDS.contains(&key.kind.as_str()) && omega_cell::node_named_by(key).is_none() {
            return;
        }
        let edit = match (change, object) {
            (Change::Remove(_), _) if key.kind == kind::NODE => Edit::Fail(key.clone()),
            (Change::Remove(_), _) => Edit::Remove(key.clone()),
            (Change::Status(..), _) if key.kind != kind::NODE => return,
            (_, Some(object)) => {
                let mut draft = Draft::from(object);
                (draft.status, draft.owner) = (object.status().clone(), None);
                // The replay's own placements bind a claim.
                if key.kind == kind::VOLUME_CLAIM {
                    draft.status = Default::default();
                }
                Edit::Apply(vec![draft])
            }
            (_, None) => return,
        };
        self.inputs.push((time, Input::Edit(edit)));
    }
}
