//! Follows the pods of a StatefulSet or a DaemonSet, so that a pass looks only at the places that need attention.
//!
//! A place is where the set wants one pod: an ordinal, or a node. It is *settled* if it is wanted and has exactly one pod,
//! which is available. A pass sees all other places, and as many settled ones with an outdated pod as it could update.
//!
//! Invariant: a roster follows from the mirror's changes alone, and never from what a pass has asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use omega_core::collections::HashMap;
use omega_core::{CellState, Delta, Name, Object, Timestamp, Uid};

use crate::revisions::HASH_LABEL;

/// The rosters of all sets of one kind.
pub struct Rosters<Place> {
    set_kind: &'static str,
    place_of: fn(&Object) -> Option<Place>,
    by_set: HashMap<Uid, Roster<Place>>,
}

impl<Place: Clone + Default + Ord> Rosters<Place> {
    /// `place_of` is called with pods that a set of this kind owns.
    pub fn new(set_kind: &'static str, place_of: fn(&Object) -> Option<Place>) -> Rosters<Place> {
        Rosters { set_kind, place_of, by_set: HashMap::default() }
    }

    pub fn notice(&mut self, delta: &Delta, cell: &CellState) {
        for (side, is_there) in [(&delta.before, false), (&delta.after, true)] {
            let Some(pod) = side.as_ref().filter(|it| it.is_pod()) else { continue };
            let owner = pod.owner().filter(|owner| owner.kind == self.set_kind && cell.object(owner.uid).is_some());
            if let Some((owner, place)) = owner.and_then(|owner| Some((owner.uid, (self.place_of)(pod)?))) {
                self.of(owner).count(place, pod, is_there);
            }
        }
        if delta.after.is_none() {
            self.by_set.remove(&delta.object().uid());
        }
    }

    pub fn of(&mut self, set: Uid) -> &mut Roster<Place> {
        self.by_set.entry(set).or_default()
    }
}

#[derive(Default)]
pub struct Roster<Place> {
    pods: BTreeMap<Place, BTreeSet<Uid>>,
    /// The pods by the hash of their template.
    by_hash: BTreeMap<Name, BTreeSet<(Place, Uid)>>,
    /// The pods that are not both active and ready.
    unready: BTreeSet<(Place, Uid)>,
    /// The other pods, by the time of their last status.
    ready: BTreeSet<(Timestamp, Place, Uid)>,
    /// What `wanted` was computed from.
    wanted_for: Option<[u64; 2]>,
    wanted: BTreeSet<Place>,
    /// The wanted places that have no pod.
    vacant: BTreeSet<Place>,
    /// The places that have more pods than are wanted there.
    surplus: BTreeSet<Place>,
}

fn set<T: Ord>(all: &mut BTreeSet<T>, item: T, is_there: bool) {
    _ = if is_there { all.insert(item) } else { all.remove(&item) };
}

fn set_under<K: Clone + Ord, T: Ord>(all: &mut BTreeMap<K, BTreeSet<T>>, key: &K, item: T, is_there: bool) {
    let items = all.entry(key.clone()).or_default();
    set(items, item, is_there);
    if items.is_empty() {
        all.remove(key);
    }
}

pub fn hash_of(pod: &Object) -> &str {
    pod.labels().get(HASH_LABEL).unwrap_or_default()
}

impl<Place: Clone + Default + Ord> Roster<Place> {
    fn count(&mut self, place: Place, pod: &Object, is_there: bool) {
        set_under(&mut self.pods, &place, pod.uid(), is_there);
        set_under(&mut self.by_hash, &hash_of(pod).into(), (place.clone(), pod.uid()), is_there);
        if pod.is_active() && pod.is_ready() {
            set(&mut self.ready, (pod.status_stamp().time(), place.clone(), pod.uid()), is_there);
        } else {
            set(&mut self.unready, (place.clone(), pod.uid()), is_there);
        }
        self.review(place);
    }

    fn review(&mut self, place: Place) {
        let (pods, is_wanted) = (self.pods.get(&place).map_or(0, BTreeSet::len), self.wanted.contains(&place));
        set(&mut self.vacant, place.clone(), is_wanted && pods == 0);
        set(&mut self.surplus, place, pods > usize::from(is_wanted));
    }

    /// Sets the wanted places. They are listed only if `inputs`, which must decide them, differ from the last.
    pub fn want<I: IntoIterator<Item = Place>>(&mut self, inputs: [u64; 2], list: impl FnOnce() -> I) {
        if self.wanted_for.replace(inputs) != Some(inputs) {
            let (old, new) = (std::mem::take(&mut self.wanted), BTreeSet::from_iter(list()));
            let changed = Vec::from_iter(old.symmetric_difference(&new).cloned());
            self.wanted = new;
            changed.into_iter().for_each(|place| self.review(place));
        }
    }

    pub fn wanted(&self) -> &BTreeSet<Place> {
        &self.wanted
    }

    pub fn vacant(&self) -> &BTreeSet<Place> {
        &self.vacant
    }

    pub fn occupied(&self) -> impl Iterator<Item = &Place> {
        self.pods.keys()
    }

    pub fn pods_at(&self, place: &Place) -> impl Iterator<Item = Uid> {
        self.pods.get(place).into_iter().flatten().copied()
    }

    pub fn hashes(&self) -> impl Iterator<Item = &str> {
        self.by_hash.keys().map(Name::as_str)
    }

    pub fn count_with(&self, hash: &str) -> usize {
        self.by_hash.get(hash).map_or(0, BTreeSet::len)
    }

    pub fn count_all(&self) -> usize {
        self.ready.len() + self.unready.len()
    }

    /// Returns the places that have pods and may not be settled, and the first `outdated` of the others whose pods lack
    /// `hash`. A pod becomes available when it has been ready for `min_ready`.
    pub fn to_visit(&self, hash: &str, outdated: usize, now: Timestamp, min_ready: Duration) -> BTreeSet<Place> {
        let is_recent = |(written, ..): &&(Timestamp, Place, Uid)| !min_ready.is_zero() && *written + min_ready > now;
        let recent = self.ready.iter().rev().take_while(is_recent).map(|(_, place, _)| place);
        let unready = self.unready.iter().map(|(place, _)| place);
        let mut places = BTreeSet::from_iter(recent.chain(unready).chain(&self.surplus).cloned());
        let mut next = BTreeSet::new();
        for (_, pods) in self.by_hash.iter().filter(|(other, _)| *other != hash) {
            next.extend(pods.iter().map(|(place, _)| place).filter(|place| !places.contains(place)).take(outdated));
        }
        places.extend(next.into_iter().take(outdated).cloned());
        places
    }
}
