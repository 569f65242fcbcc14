//! Pods that start together or not at all.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::fields::{Checked, Invalid, count, field};
use crate::index::set;
use crate::limits::MAX_GANG;
use crate::{Key, Labels, Name, Object, Phase, Resources, Revision, Uid, kind};

/// On a pod: the name of its `PodGroup`.
pub const GANG_LABEL: &str = "scheduling.x-k8s.io/pod-group";
/// The labels that name a pod's gang, including those of the coscheduling plugin and Kueue.
const LABELS: [&str; 3] = [GANG_LABEL, "pod-group.scheduling.sigs.k8s.io", "kueue.x-k8s.io/pod-group-name"];
/// The annotations that name a pod's gang for Volcano.
const ANNOTATIONS: [&str; 2] = ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"];
/// On a pod: the size of its gang. Kueue's gangs have no object, so each pod states the size.
pub const SIZE_ANNOTATION: &str = "kueue.x-k8s.io/pod-group-total-count";

/// What a pod says of its gang.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Membership {
    pub(crate) group: Key,
    pub(crate) stated_size: Option<usize>,
}

impl Membership {
    pub(crate) fn of(namespace: &Name, labels: &Labels, annotations: &Labels) -> Option<Membership> {
        let by_label = LABELS.iter().filter_map(|label| labels.name(label));
        let name =
            by_label.chain(ANNOTATIONS.iter().filter_map(|it| annotations.name(it))).find(|name| !name.is_empty())?;
        Some(Membership {
            group: Key::new(kind::POD_GROUP, namespace, name),
            stated_size: stated_size(annotations).ok().flatten(),
        })
    }
}

/// Whether a pod with these labels and annotations is in a gang.
pub fn names_a_gang(labels: &Labels, annotations: &Labels) -> bool {
    Membership::of(&Name::default(), labels, annotations).is_some()
}

fn check_size(size: Option<u64>) -> Checked<usize> {
    let size = size.and_then(|size| usize::try_from(size).ok()).filter(|size| *size <= MAX_GANG);
    size.ok_or_else(|| Invalid::new("is not a gang's size", format!("write a whole number up to {MAX_GANG}")))
}

pub(crate) fn stated_size(annotations: &Labels) -> Checked<Option<usize>> {
    let size = annotations.get(SIZE_ANNOTATION).map(|size| check_size(size.parse().ok()));
    size.transpose().map_err(|invalid| invalid.under(SIZE_ANNOTATION))
}

pub(crate) fn read_min_member(body: &Value) -> Checked<usize> {
    field(body, "spec", |spec| field(spec, "minMember", |size| check_size(count(size)?.or(Some(1)))))
}

/// Raises or lowers a count by one, and removes it at zero.
fn step<K: Ord + Copy>(counts: &mut BTreeMap<K, usize>, key: K, up: bool) {
    let count = counts.entry(key).or_default();
    *count = if up { *count + 1 } else { *count - 1 };
    if *count == 0 {
        counts.remove(&key);
    }
}

/// The members of one gang. Those that wait or take room are active, and one that failed or is stopping is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Members {
    waiting: BTreeSet<Uid>,
    pub(crate) waiting_requests: Resources,
    placed: BTreeSet<Uid>,
    /// How many of the waiting members hold room.
    pub(crate) holding: usize,
    /// The placed members that require a level of the topology, each after that level.
    pub(crate) placed_by_level: BTreeSet<(Name, Uid)>,
    /// The same for the members that hold room.
    pub(crate) holding_by_level: BTreeSet<(Name, Uid)>,
    active_by_owner: BTreeMap<Option<Uid>, usize>,
    active_by_creation: BTreeMap<Revision, usize>,
    /// How many have succeeded, by owner and then by the revision that placed them.
    succeeded: BTreeMap<Option<Uid>, BTreeMap<Revision, usize>>,
}

pub(crate) static NO_MEMBERS: Members = Members {
    waiting: BTreeSet::new(),
    waiting_requests: Resources::NONE,
    placed: BTreeSet::new(),
    holding: 0,
    placed_by_level: BTreeSet::new(),
    holding_by_level: BTreeSet::new(),
    active_by_owner: BTreeMap::new(),
    active_by_creation: BTreeMap::new(),
    succeeded: BTreeMap::new(),
};

impl Members {
    /// Adds a pod to the counts, or removes it.
    pub(crate) fn count(&mut self, pod: &Object, required_level: Option<&Name>, is_there: bool) {
        let owner = pod.owner().map(|owner| owner.uid);
        if let Some(level) = required_level.filter(|_| pod.is_active()) {
            if pod.placement().is_some() {
                set(&mut self.placed_by_level, (level.clone(), pod.uid()), is_there);
            } else if pod.held_node().is_some() {
                set(&mut self.holding_by_level, (level.clone(), pod.uid()), is_there);
            }
        }
        if pod.is_active() {
            set(if pod.is_waiting() { &mut self.waiting } else { &mut self.placed }, pod.uid(), is_there);
            step(&mut self.active_by_owner, owner, is_there);
            step(&mut self.active_by_creation, pod.created().revision(), is_there);
        } else if let Some(placement) = pod.placement().filter(|_| pod.phase() == Phase::Succeeded) {
            let of_owner = self.succeeded.entry(owner).or_default();
            step(of_owner, placement.stamp.revision(), is_there);
            if of_owner.is_empty() {
                self.succeeded.remove(&owner);
            }
        }
        if pod.is_waiting() {
            self.waiting_requests.count(pod.requests(), is_there);
        }
        if pod.held_node().is_some() {
            self.holding = if is_there { self.holding + 1 } else { self.holding - 1 };
        }
    }

    fn all_succeeded(&self) -> usize {
        self.succeeded.values().flat_map(BTreeMap::values).sum()
    }

    /// Counts the succeeded members that belong to the same run as the active ones: they share an owner with one, or
    /// were placed after one was created. Pods without an owner are one run until `min_member` of them have succeeded.
    fn succeeded_in_this_run(&self, min_member: usize) -> usize {
        let Some(oldest) = self.active_by_creation.keys().next() else { return self.all_succeeded() };
        let of_owner = |(owner, by_placement): (&Option<Uid>, &BTreeMap<Revision, usize>)| -> usize {
            let all: usize = by_placement.values().sum();
            if self.active_by_owner.contains_key(owner) && (owner.is_some() || all < min_member) {
                all
            } else {
                by_placement.range(oldest..).map(|(_, pods)| pods).sum()
            }
        };
        self.succeeded.iter().map(of_owner).sum()
    }
}

/// The current state of a gang.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// let a = cell.add_gang("train", 3).add_pod("a gang=train").add_pod("b gang=train").pod("a");
/// let gang = cell.state().gang(a.class()).unwrap();
/// assert_eq!((gang.key().name.as_str(), gang.min_member()), ("train", Some(3)));
/// assert_eq!((gang.waiting().len(), gang.placed().len()), (2, 0));
/// assert_eq!((gang.lacking(), gang.spare()), (3, 0));
/// assert!(!gang.is_broken());
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Gang<'a> {
    pub(crate) key: &'a Key,
    pub(crate) min_member: Option<usize>,
    pub(crate) members: &'a Members,
    /// Whether every member that has ever succeeded counts, as in version 1 of the rules.
    pub(crate) counts_earlier_runs: bool,
}

impl<'a> Gang<'a> {
    /// Returns the key of its `PodGroup`.
    pub fn key(&self) -> &'a Key {
        self.key
    }

    /// Returns how many must start together. It is `None` while the gang's `PodGroup` does not exist, and then no
    /// member can be placed.
    pub fn min_member(&self) -> Option<usize> {
        self.min_member
    }

    /// Returns the members that need a node, oldest first.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = Uid> + use<'a> {
        self.members.waiting.iter().copied()
    }

    /// Returns the members that take room on a node, oldest first.
    pub fn placed(&self) -> impl ExactSizeIterator<Item = Uid> + use<'a> {
        self.members.placed.iter().copied()
    }

    /// Returns how many more must be placed for the gang to reach its minimum. Members that have succeeded in the same
    /// run count as placed, but only where too few are waiting to make up the minimum.
    pub fn lacking(&self) -> usize {
        let Some(min_member) = self.min_member else { return usize::MAX - self.members.placed.len() };
        let short = min_member.saturating_sub(self.members.placed.len());
        let waiting = if self.counts_earlier_runs { 0 } else { self.members.waiting.len() };
        if short <= waiting { short } else { short.saturating_sub(self.succeeded()).max(waiting) }
    }

    /// Returns how many placed members it could lose and keep its minimum.
    pub fn spare(&self) -> usize {
        self.counted().saturating_sub(self.min_member.unwrap_or(0))
    }

    /// Whether it has fallen below its minimum: some members take room, and they are too few even with those that have
    /// succeeded.
    pub fn is_broken(&self) -> bool {
        !self.members.placed.is_empty() && self.min_member.is_some_and(|min_member| self.counted() < min_member)
    }

    fn counted(&self) -> usize {
        self.members.placed.len() + self.succeeded()
    }

    fn succeeded(&self) -> usize {
        if self.counts_earlier_runs {
            self.members.all_succeeded()
        } else {
            self.members.succeeded_in_this_run(self.min_member.unwrap_or(0))
        }
    }
}
