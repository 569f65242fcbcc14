//! Pods that start together or not at all.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::fields::{Checked, Invalid, count, field};
use crate::limits::MAX_GANG;
use crate::{Key, Labels, Name, Object, Phase, Uid, kind};

/// On a pod: the name of its `PodGroup`.
pub const GANG_LABEL: &str = "scheduling.x-k8s.io/pod-group";
/// How the users of the coscheduling plugin, Kueue and Volcano say the same.
const LABELS: [&str; 3] = [GANG_LABEL, "pod-group.scheduling.sigs.k8s.io", "kueue.x-k8s.io/pod-group-name"];
const ANNOTATIONS: [&str; 2] = ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"];
/// Kueue's gangs have no object; each pod states the size.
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Members {
    waiting: BTreeSet<Uid>,
    placed: BTreeSet<Uid>,
    succeeded: BTreeSet<Uid>,
    /// How many of the waiting hold room.
    pub(crate) holding: usize,
}

pub(crate) static NO_MEMBERS: Members =
    Members { waiting: BTreeSet::new(), placed: BTreeSet::new(), succeeded: BTreeSet::new(), holding: 0 };

impl Members {
    /// The set that the pod belongs in. One that failed or is stopping is in none.
    pub(crate) fn set_of(&mut self, pod: &Object) -> Option<&mut BTreeSet<Uid>> {
        match pod {
            _ if pod.is_waiting() => Some(&mut self.waiting),
            _ if pod.is_active() => Some(&mut self.placed),
            _ if pod.phase() == Phase::Succeeded => Some(&mut self.succeeded),
            _ => None,
        }
    }
}

/// A gang as it stands.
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
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Gang<'a> {
    pub(crate) key: &'a Key,
    pub(crate) min_member: Option<usize>,
    pub(crate) members: &'a Members,
}

impl<'a> Gang<'a> {
    /// The key of its `PodGroup`.
    pub fn key(&self) -> &'a Key {
        self.key
    }

    /// How many must start together. `None` while its `PodGroup` does not exist, and no member can be placed.
    pub fn min_member(&self) -> Option<usize> {
        self.min_member
    }

    /// The members that need a node, oldest first.
    pub fn waiting(&self) -> impl ExactSizeIterator<Item = Uid> + use<'a> {
        self.members.waiting.iter().copied()
    }

    /// The members that take room on a node, oldest first.
    pub fn placed(&self) -> impl ExactSizeIterator<Item = Uid> + use<'a> {
        self.members.placed.iter().copied()
    }

    /// How many more must be placed for it to reach its minimum. Members that have succeeded count as placed.
    pub fn lacking(&self) -> usize {
        self.min_member.unwrap_or(usize::MAX).saturating_sub(self.counted())
    }

    /// How many placed members it could lose and keep its minimum.
    pub fn spare(&self) -> usize {
        self.counted().saturating_sub(self.min_member.unwrap_or(0))
    }

    pub(crate) fn counted(&self) -> usize {
        self.members.placed.len() + self.members.succeeded.len()
    }
}
