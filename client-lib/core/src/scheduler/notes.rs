//! A scheduler's own words for why it leaves pods waiting.
//!
//! They are kept in one object for each namespace, so that only those who may see a pod can read what is said of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use omega_cell::{CellState, Draft, Group, Key, Name, Object, Pod, Timestamp, Uid, kind};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Plan;

const MAX_REASON_BYTES: usize = 256;
const MAX_PER_NAMESPACE: usize = 256;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Notes that only change are written this rarely, since a policy may put a running figure into its words.
const REWRITE_INTERVAL: Duration = Duration::from_secs(10);

/// Why a scheduler leaves a pod waiting. [`Plan::leave_waiting`] has an example.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// The scheduler's words.
    pub reason: String,
    /// When the scheduler will look at the pod again at the latest.
    pub until: Option<Timestamp>,
}

pub(super) type Notes = BTreeMap<Uid, Note>;

impl Plan<'_> {
    /// Leaves `pod` waiting on purpose, as [`Plan::defer`] does, and has `omega why` give `reason`. The pod is offered
    /// again when room changes, and at `until` at the latest.
    ///
    /// The reason lasts until the pod is next offered. Whoever may read the pod can read it, and it is cut at 256 bytes.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Note, Plan, Scheduler};
    ///
    /// struct NightsOnly;
    ///
    /// impl Scheduler for NightsOnly {
    ///     fn schedule(&mut self, plan: &mut Plan) {
    ///         for pod in plan.ready() {
    ///             plan.leave_waiting(&pod, "power is cheaper at night", Some(plan.now() + Duration::from_secs(3600)));
    ///         }
    ///     }
    /// }
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_scheduler("nights", NightsOnly);
    /// let a = cell.add_node("n1").add_pod("a").settle().pod("a");
    /// assert_eq!(Note::on(cell.state(), &a).unwrap().reason, "power is cheaper at night");
    /// ```
    pub fn leave_waiting(&mut self, pod: &Pod, reason: impl Into<String>, until: Option<Timestamp>) {
        let mut reason: String = reason.into();
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        self.defer(pod);
        self.decided.notes.insert(pod.uid(), Note { reason, until });
    }
}

fn key(namespace: &str, scheduler: &str) -> Key {
    Key::new(kind::SCHEDULER_NOTES, namespace, scheduler)
}

fn read(object: &Object) -> Vec<(u64, Note)> {
    serde_json::from_value(object.body().to_value()["spec"]["pods"].take()).unwrap_or_default()
}

impl Note {
    /// Returns what its scheduler says of a waiting pod, or else of one that is just like it.
    pub fn on(cell: &CellState, pod: &Pod) -> Option<Note> {
        let notes =
            read(cell.get(&key(&pod.key().namespace, pod.template().scheduler())).filter(|_| pod.is_waiting())?);
        let owner = |pod: &Pod| pod.owner().map(|owner| owner.uid);
        let alike = notes.into_iter().filter_map(|(other, note)| {
            let other = cell.pod(Uid(other)).filter(|it| it.is_waiting() && it.class().id() == pod.class().id())?;
            Some(((other.uid() == pod.uid(), owner(&other) == owner(pod)), note))
        });
        alike.max_by_key(|(likeness, _)| *likeness).map(|(_, note)| note)
    }
}

/// Keeps the cell's copy of an instance's notes up to date.
#[derive(Default)]
pub(super) struct NoteWriter {
    next_check: Timestamp,
    /// When the notes must be compared again even if no round changes them.
    pub(super) wake_at: Option<Timestamp>,
    /// How often the notes had changed when they were last compared.
    seen_changes: Option<u64>,
}

impl NoteWriter {
    /// Returns the writes that are due. `is_ours` says whether this instance decides for a pod, since those that share
    /// a scheduler's name also share its objects.
    pub(super) fn writes(
        &mut self,
        cell: &CellState,
        scheduler: &Name,
        (notes, changes): (&Notes, u64),
        is_ours: impl Fn(&Pod) -> bool,
        now: Timestamp,
    ) -> Vec<Group> {
        if self.seen_changes == Some(changes) && self.wake_at.is_none_or(|time| now < time) {
            return Vec::new();
        } else if now < self.next_check {
            self.wake_at = Some(self.next_check);
            return Vec::new();
        }
        let stored = cell.list(kind::SCHEDULER_NOTES).into_iter().filter(|object| object.name() == scheduler);
        let mut wanted = BTreeMap::<Name, Vec<(u64, Note)>>::new();
        for object in stored {
            let is_anothers = |uid| cell.pod(Uid(uid)).is_some_and(|pod| pod.is_waiting() && !is_ours(&pod));
            let others = read(object).into_iter().filter(|(pod, _)| is_anothers(*pod));
            wanted.insert(object.key().namespace.clone(), others.collect());
        }
        // One pod stands for those of its class and owner that have the same note.
        let mut seen = BTreeSet::new();
        for (pod, note) in notes.iter().filter_map(|(pod, note)| Some((cell.pod(*pod)?, note))) {
            if seen.insert((pod.class().id(), pod.owner().map(|owner| owner.uid), &note.reason)) {
                wanted.entry(pod.key().namespace.clone()).or_default().push((pod.uid().0, note.clone()));
            }
        }
        (self.seen_changes, self.wake_at) = (Some(changes), None);
        if !wanted.is_empty() {
            self.next_check = now + CHECK_INTERVAL;
        }
        wanted
            .into_iter()
            .filter_map(|(namespace, pods)| self.write(cell, key(&namespace, scheduler), pods, now))
            .collect()
    }

    fn write(&mut self, cell: &CellState, key: Key, mut pods: Vec<(u64, Note)>, now: Timestamp) -> Option<Group> {
        pods.sort_unstable_by_key(|(pod, _)| *pod);
        pods.truncate(MAX_PER_NAMESPACE);
        let (stored, draft) =
            (cell.get(&key), Draft::new(key, json!({"apiVersion": "omega/v1", "spec": {"pods": pods}})));
        let old = stored.map(read);
        if old.as_ref() == Some(&pods) && !pods.is_empty() {
            return None;
        }
        // A write may be refused, so the notes are compared again later in any case.
        self.wake_at = Some(now + REWRITE_INTERVAL);
        let (Some(stored), Some(old)) = (stored, old) else { return Some(Group::new().create(draft)) };
        let class = |(pod, _): &(u64, Note)| cell.pod(Uid(*pod)).filter(|it| it.is_waiting()).map(|it| it.class().id());
        let explained = BTreeSet::from_iter(old.iter().map(class));
        let is_recent = cell.not_in_future(stored.spec_stamp().time(), now) + REWRITE_INTERVAL > now;
        match () {
            () if is_recent && pods.iter().all(|pod| explained.contains(&class(pod))) => None,
            () if pods.is_empty() => Some(Group::new().delete(stored.uid())),
            () => Some(Group::new().update(stored.uid(), draft)),
        }
    }
}
