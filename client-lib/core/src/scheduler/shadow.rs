//! Plans for another scheduler's pods, writes nothing, and compares.
//!
//! Invariant: the mirror holds only what really happened. Each of the other's transactions is planned again on the
//! cell as it stood just before, so one difference does not cause the next.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use omega_cell::{Author, CellState, Change, Key, Name, Object, Revision, Role, Stamp, Timestamp, Uid};
use serde::Serialize;

use super::plan::RoundInputs;
use super::queue::Queue;
use super::{keeping_state, round};
use crate::engine::{Engine, Proposal};
use crate::feed::Update;
use crate::metrics::Load;
use crate::mirror::follow;
use crate::{Error, Receipt, Result, Scheduler};

/// A pod that still waits after this long counts as left by its scheduler, and the shadow plans for it too.
const GRACE: Duration = Duration::from_secs(1);

/// What the real scheduler did with one pod, beside what the shadow would have done.
///
/// ```
/// use omega_client::testing::{FirstFit, TestCell};
///
/// let (mut cell, (sender, comparisons)) = (TestCell::new(), std::sync::mpsc::channel());
/// cell.add_shadow("mine", FirstFit, move |comparison| sender.send(comparison).unwrap());
/// cell.add_node("n1").add_node("n2").add_pod("a scheduler=mine");
/// cell.round("mine", |plan| plan.place(&plan.ready()[0], plan.cell().nodes()[1].id())).unwrap();
/// cell.settle();
/// let comparison = comparisons.try_recv().unwrap();
/// assert!(comparison.differs());
/// assert_eq!(comparison.to_string(), "pod/a: placed on n2; the shadow would place it on n1");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The pod.
    pub pod: Key,
    /// The revision that the shadow planned on.
    pub revision: Revision,
    /// The node that the pod got, or `None` if it was left waiting.
    pub actual: Option<Name>,
    /// The node that the shadow chose, or `None` if it would have left the pod waiting.
    pub shadow: Option<Name>,
    /// The pods that the shadow would have evicted for it.
    pub victims: Vec<Key>,
}

impl Comparison {
    /// Whether the two chose differently.
    pub fn differs(&self) -> bool {
        self.actual != self.shadow
    }
}

/// "pod/web-1: placed on n1; the shadow would place it on n2".
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let actual = self.actual.as_ref().map_or("left waiting".into(), |node| format!("placed on {node}"));
        let shadow = self.shadow.as_ref().map_or("leave it waiting".into(), |node| format!("place it on {node}"));
        write!(f, "{}: {actual}; the shadow would {shadow}", self.pod)?;
        self.victims
            .iter()
            .enumerate()
            .try_for_each(|(index, victim)| write!(f, ", {}{victim}", if index == 0 { "evicting " } else { "" }))
    }
}

pub(crate) struct ShadowCore {
    target: Name,
    scheduler: Box<dyn Scheduler>,
    report: Box<dyn FnMut(Comparison) + Send>,
    cell: CellState,
    /// Waiting pods that the shadow has not found a node for yet.
    unreported: BTreeSet<Uid>,
    /// Whether it is worth planning for the unreported pods again.
    has_hints: bool,
    next_look: Timestamp,
    seeds: fastrand::Rng,
}

impl ShadowCore {
    pub(crate) fn new(
        target: &str,
        scheduler: Box<dyn Scheduler>,
        report: Box<dyn FnMut(Comparison) + Send>,
        seed: u64,
    ) -> ShadowCore {
        ShadowCore {
            target: target.into(),
            scheduler: keeping_state(scheduler),
            report,
            cell: CellState::default(),
            unreported: BTreeSet::new(),
            has_hints: false,
            next_look: Timestamp(0),
            seeds: fastrand::Rng::with_seed(seed),
        }
    }

    /// Returns the transaction of the real scheduler that made this placement or preemption.
    fn decision<'c>(&self, change: &'c Change) -> Option<&'c Stamp> {
        let stamp = match change {
            Change::Placement(_, placement) => &placement.as_ref()?.stamp,
            Change::Marks(pod, marks) if self.cell.object(*pod).is_some_and(Object::is_active) => {
                &marks.stop.as_ref()?.stamp
            }
            _ => return None,
        };
        (stamp.author().role == Role::Scheduler && stamp.author().name == self.target).then_some(stamp)
    }

    fn follow(&mut self, update: Update) -> Result<()> {
        for delta in follow(&mut self.cell, vec![update])? {
            let waits = |side: &Option<Object>| {
                side.as_ref().is_some_and(|it| it.is_waiting() && self.target == it.template().scheduler())
            };
            match (waits(&delta.before), waits(&delta.after)) {
                (false, true) => self.unreported.insert(delta.object().uid()),
                (true, false) => self.unreported.remove(&delta.object().uid()),
                _ => false,
            };
            self.has_hints = true;
        }
        Ok(())
    }

    /// Applies the changes, and stops before each transaction of the real scheduler to plan for its pods first.
    fn compare_and_follow(&mut self, revision: Revision, changes: Vec<Change>) -> Result<()> {
        let mut compared = Revision(0);
        for (index, change) in changes.iter().enumerate() {
            if let Some(stamp) = self.decision(change).filter(|stamp| stamp.revision() > compared) {
                compared = stamp.revision();
                let placed = changes[index..].iter().filter_map(|change| match change {
                    Change::Placement(pod, Some(at)) if at.stamp == *stamp => Some((*pod, Some(at.node_name.clone()))),
                    _ => None,
                });
                // An empty update moves the mirror to the revision just before the transaction.
                self.follow(Update::Changes(Revision(compared.0 - 1), Vec::new()))?;
                self.compare(placed.collect(), stamp.time())?;
            }
            self.follow(Update::Changes(self.cell.revision(), vec![change.clone()]))?;
        }
        self.follow(Update::Changes(revision, Vec::new()))
    }

    /// Plans for the pods, each given with the node that it really got, and takes the plan back.
    fn compare(&mut self, actual: BTreeMap<Uid, Option<Name>>, now: Timestamp) -> Result<()> {
        let (mut queue, mut effects, revision) = (Queue::default(), Vec::new(), self.cell.revision());
        actual.keys().filter_map(|pod| self.cell.pod(*pod)).for_each(|pod| queue.add(&self.cell, &pod));
        // The shadow plans as an admin, so that it also plans while the real scheduler is paused.
        let stamp = Stamp::new(revision.next(), now, Author::new(Role::Admin, &self.target));
        while !queue.open_classes().is_empty() {
            let inputs = RoundInputs {
                partition: Default::default(),
                stamp: stamp.clone(),
                seed: self.seeds.u64(..),
                is_coarse: false,
                changes: None,
                completed: &[],
            };
            if round::run(&mut *self.scheduler, &mut self.cell, &mut effects, &mut queue, inputs).is_err() {
                // The earlier rounds' placements must not stay in the mirror.
                self.cell.undo(&mut effects, 0);
                return Err(Error::System("the shadow scheduler panicked".into()));
            }
        }
        let mut victims: BTreeMap<Key, Vec<Key>> = BTreeMap::new();
        for effect in &effects {
            let stop = self.cell.object(effect.change.uid()).and_then(Object::stop);
            if let Some(beneficiary) = stop.and_then(|stop| stop.beneficiary.clone()) {
                victims.entry(beneficiary).or_default().push(effect.key.clone());
            }
        }
        for (pod, actual) in actual.into_iter().filter_map(|(pod, actual)| Some((self.cell.object(pod)?, actual))) {
            let shadow = pod.placement().map(|placement| placement.node_name.clone());
            if actual.is_some() || shadow.is_some() {
                self.unreported.remove(&pod.uid());
                let victims = victims.remove(pod.key()).unwrap_or_default();
                (self.report)(Comparison { pod: pod.key().clone(), revision, actual, shadow, victims });
            }
        }
        self.cell.undo(&mut effects, 0);
        Ok(())
    }
}

impl Engine for ShadowCore {
    fn update(&mut self, updates: Vec<Update>) -> Result<()> {
        updates.into_iter().try_for_each(|update| match update {
            Update::Changes(revision, changes) => self.compare_and_follow(revision, changes),
            other => self.follow(other),
        })
    }

    fn answer(&mut self, _: u64, _: Result<Receipt>) {}

    fn step(&mut self, now: Timestamp, _: &dyn Fn() -> Duration) -> Option<Vec<Proposal>> {
        self.wake_at().filter(|time| *time <= now)?;
        let is_left = |pod: &Uid| self.cell.object(*pod).is_some_and(|pod| pod.created().time() + GRACE <= now);
        let left: BTreeMap<Uid, Option<Name>> =
            self.unreported.iter().copied().filter(is_left).map(|pod| (pod, None)).collect();
        // Pods that are still within their grace need another look, even if nothing changes.
        (self.has_hints, self.next_look) = (left.len() < self.unreported.len(), now + GRACE);
        if let Err(error) = self.compare(left, now) {
            tracing::error!("{error}");
        }
        Some(Vec::new())
    }

    fn load(&self) -> Load {
        Load { queued: self.unreported.len(), stalled: 0, is_active: true, revision: self.cell.revision() }
    }

    fn wake_at(&self) -> Option<Timestamp> {
        (self.has_hints && !self.unreported.is_empty()).then_some(self.next_look)
    }
}
