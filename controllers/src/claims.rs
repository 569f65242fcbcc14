//! Ownership follows labels: a child that stops matching its owner's selector is released, and a matching orphan is
//! adopted.
//!
//! Invariant: what is remembered here comes from the mirror alone, and only spares a pass from looking at every child.

use std::collections::{BTreeSet, HashSet};

use omega_api::model::ReplicatedSpec;
use omega_core::{Delta, Draft, Object, Owner, Pass, Selector, Uid, kind};

use crate::selectors::Selectors;

/// Tracks which owners of one kind have children to release or orphans to adopt.
pub struct Claims {
    owner_kind: &'static str,
    child_kind: &'static str,
    selectors: Selectors,
    /// The orphans that are not pods. The cell finds pods by their labels.
    orphans: BTreeSet<Uid>,
    /// The owners that may have something to release or adopt.
    unsettled: HashSet<Uid>,
}

impl Claims {
    pub fn new(owner_kind: &'static str, child_kind: &'static str) -> Claims {
        Claims {
            owner_kind,
            child_kind,
            selectors: Selectors::default(),
            orphans: BTreeSet::new(),
            unsettled: HashSet::new(),
        }
    }

    /// Takes note of a change, and returns the owners that may have something to release or adopt because of it.
    pub fn notice(&mut self, delta: &Delta) -> Vec<Uid> {
        let [before, after] = [&delta.before, &delta.after].map(|side| side.as_ref().map(Object::spec_stamp));
        let (object, exists) = (delta.object(), delta.after.is_some());
        let owners = match object.key().kind.as_str() {
            _ if before == after => Vec::new(),
            kind if kind == self.owner_kind => self.notice_owner(object, exists),
            kind if kind == self.child_kind => self.notice_child(object, exists),
            _ => Vec::new(),
        };
        self.unsettled.extend(&owners);
        owners
    }

    fn notice_owner(&mut self, owner: &Object, exists: bool) -> Vec<Uid> {
        let selector = ReplicatedSpec::of(owner).selector(self.owner_kind).ok().filter(|_| exists);
        let has_changed = self.selectors.set(owner, selector);
        if self.selectors.get(owner.uid()).is_none() {
            self.unsettled.remove(&owner.uid());
            return Vec::new();
        }
        Vec::from_iter(has_changed.then_some(owner.uid()))
    }

    fn notice_child(&mut self, child: &Object, exists: bool) -> Vec<Uid> {
        if exists && child.owner().is_none() && !child.is_pod() {
            self.orphans.insert(child.uid());
        } else {
            self.orphans.remove(&child.uid());
        }
        let is_stray = |owner: &Uid| self.selectors.get(*owner).is_some_and(|it| !it.matches(child.labels()));
        match child.owner() {
            _ if !exists => Vec::new(),
            Some(owner) => Vec::from_iter(Some(owner.uid).filter(is_stray)),
            None => self.selectors.matching(child),
        }
    }

    /// Releases and adopts children. Returns the owner's selector if there was nothing to do, so that its children are
    /// the right ones.
    pub fn settle(&mut self, pass: &mut Pass, may_adopt: impl Fn(&Object) -> bool) -> Option<Selector> {
        let (owner, cell) = (pass.object(), pass.cell());
        let namespace = &owner.key().namespace;
        let selector = self.selectors.get(owner.uid()).cloned().unwrap_or_default();
        if !self.unsettled.contains(&owner.uid()) {
            return Some(selector);
        }
        let children = pass.children().all().filter_map(|child| cell.object(child));
        let strays = children.filter(|child| child.key().kind == self.child_kind && !selector.matches(child.labels()));
        let matching = match self.child_kind {
            kind::POD => cell.pods_matching(namespace, &selector).into_iter().filter(|pod| pod.is_active()).collect(),
            _ => Vec::from_iter(self.orphans.iter().filter_map(|orphan| cell.object(*orphan))),
        };
        let orphans = matching.into_iter().filter(|it| {
            it.owner().is_none() && it.key().namespace == *namespace && selector.matches(it.labels()) && may_adopt(it)
        });
        let moves = strays.map(|child| (child, None)).chain(orphans.map(|child| (child, Some(Owner::from(owner)))));
        // `take_while` makes each move, and stops when the pass is full.
        let moved = moves.take_while(|(child, owner)| {
            let mut draft = Draft::from(*child);
            draft.owner.clone_from(owner);
            // An uncounted pod from a Job is counted first. It could otherwise never be removed, since a set counts no
            // pods.
            (!child.is_uncounted() || !child.is_active() || pass.count(child.uid())) && pass.update(child, draft)
        });
        if moved.count() > 0 {
            return None;
        }
        self.unsettled.remove(&owner.uid());
        Some(selector)
    }
}
