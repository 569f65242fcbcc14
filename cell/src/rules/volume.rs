//! The rule `volume`: a pod runs where its claims' data is, and uses it as their access modes allow.
//!
//! Invariant: a claim is bound at the latest by the group that places its first pod, and only an admin changes a
//! binding. So however schedulers race, the pods of one claim have the same data, and no two claims have one volume.

use super::{refuse, winner};
use crate::node_filter::NodeTerm;
use crate::storage::{ClaimState, Volume, VolumePhase, binding_of, bound_node};
use crate::{Author, Body, CellState, Key, Misfit, Name, Node, Object, Refusal, Role, Rule, Template, Winner, kind};

/// What a pod's claims demand of its node.
#[derive(Debug, Default)]
pub(crate) struct ClaimDemands<'a> {
    /// A claim that can be used on only one node, and that node.
    pinned: Option<(&'a Key, &'a Name)>,
    /// The claims whose volumes only some nodes reach.
    reachable: Vec<(&'a Key, &'a [NodeTerm])>,
    /// The claims that need a volume on the pod's node, each with the volumes that it may have.
    unbound: Vec<(&'a Key, Vec<&'a Volume>)>,
}

impl<'a> ClaimDemands<'a> {
    pub(super) fn misfit(&self, node: &Node) -> Option<Misfit<'a>> {
        if let Some((claim, there)) = self.pinned.filter(|(_, there)| *there != node.name()) {
            return Some(Misfit::Claim(claim, there));
        }
        let unreachable = self.reachable.iter().find(|(_, nodes)| !NodeTerm::any_admits(nodes, node));
        unreachable.map(|(claim, _)| Misfit::VolumeElsewhere(claim)).or_else(|| self.volumes_on(node).err())
    }

    /// Chooses a volume of its own for each unbound claim, the largest claim first.
    pub(crate) fn volumes_on(&self, node: &Node) -> Result<Vec<(&'a Key, &'a Volume)>, Misfit<'a>> {
        let mut chosen: Vec<(&'a Key, &'a Volume)> = Vec::new();
        for (claim, candidates) in &self.unbound {
            let is_free = |volume: &Volume| chosen.iter().all(|(_, other)| other.uid != volume.uid);
            let volume = candidates.iter().find(|volume| volume.is_on(node) && is_free(volume));
            chosen.push((claim, volume.ok_or(Misfit::NoVolumeHere(claim))?));
        }
        Ok(chosen)
    }

    fn pin(&mut self, claim: &'a Key, node: &'a Name) -> Result<(), Misfit<'a>> {
        match *self.pinned.get_or_insert((claim, node)) {
            (first, there) if there != node => Err(Misfit::ClaimsApart(first, claim)),
            _ => Ok(()),
        }
    }
}

impl CellState {
    /// Returns what the claims of such a pod demand of a node, or why they keep it off every node.
    #[inline]
    pub(crate) fn claim_demands<'a>(
        &'a self,
        namespace: &Name,
        template: &'a Template,
    ) -> Result<Option<Box<ClaimDemands<'a>>>, Misfit<'a>> {
        if template.uses.claims.is_empty() {
            return Ok(None);
        }
        let (storage, mut demands) = (&self.settings.storage, Box::<ClaimDemands>::default());
        for name in &template.uses.claims {
            let key = Key::new(kind::VOLUME_CLAIM, namespace, name);
            let (key, claim) = storage.claims.get_key_value(&key).ok_or(Misfit::NoClaim(name))?;
            if let Some(node) = &claim.node {
                demands.pin(key, node)?;
            }
            if !self.has_first_rules() {
                self.add_demands(&mut demands, key, claim)?;
            }
        }
        demands.unbound.sort_by_key(|(key, _)| std::cmp::Reverse(storage.claims[*key].bytes));
        Ok(Some(demands))
    }

    fn add_demands<'a>(
        &'a self,
        demands: &mut ClaimDemands<'a>,
        key: &'a Key,
        claim: &'a ClaimState,
    ) -> Result<(), Misfit<'a>> {
        let storage = &self.settings.storage;
        let user = self.ledger.claim_users.get(key).and_then(|users| users.first());
        if claim.is_deleted {
            return Err(Misfit::ClaimDeleted(key));
        }
        if let Some((_, pod)) = user.filter(|_| claim.is_for_one_pod()) {
            return Err(Misfit::ClaimInUse(key, *pod));
        }
        if let Some(volume) = &claim.volume {
            // Version 1 of the rules let a user write this status. Only a member is sure to know every volume.
            if self.is_member && storage.volumes.get(volume).is_none_or(|it| it.phase != VolumePhase::Bound(claim.uid))
            {
                return Err(Misfit::NoVolume(key));
            }
            demands.reachable.push((key, &claim.volume_nodes));
            if let Some((node, _)) = user.filter(|_| claim.is_for_one_node()) {
                demands.pin(key, node)?;
            }
        } else if !claim.is_bound() && storage.needs_volume(claim) {
            let candidates = storage.candidates(key, claim);
            if candidates.is_empty() {
                return Err(Misfit::NoVolume(key));
            }
            demands.unbound.push((key, candidates));
        }
        Ok(())
    }

    /// Whether `object` is a claim that a placed, unfinished pod names, or a volume that a claim has. Either stays
    /// when it is deleted.
    pub(crate) fn is_storage_in_use(&self, object: &Object) -> bool {
        let is_in_use = match object.key().kind.as_str() {
            kind::VOLUME_CLAIM => self.ledger.claim_users.contains_key(object.key()),
            kind::VOLUME => {
                let volume = self.settings.storage.volumes.get(object.name());
                volume.is_some_and(|it| matches!(it.phase, VolumePhase::Bound(claim) if self.object(claim).is_some()))
            }
            _ => false,
        };
        is_in_use && !self.has_first_rules()
    }

    /// Returns the transaction that bound the last of these claims.
    pub(super) fn binder(&self, claims: &[&Key]) -> Option<Winner> {
        let last = claims.iter().filter_map(|claim| self.get(claim)).max_by_key(|it| it.status_stamp().revision())?;
        Some(winner(last.status_stamp(), last))
    }

    /// Checks that `author` may give this status to the object with this key, which may be new.
    pub(crate) fn check_binding(&self, author: &Author, key: &Key, status: &Body) -> Result<(), Refusal> {
        let stored = || self.get(key).map(Object::status).cloned().unwrap_or_default();
        let words = match key.kind.as_str() {
            kind::VOLUME_CLAIM => {
                let node = bound_node(status).map_err(|it| refuse(Rule::Invalid, key, &format!("has a bad {it}")))?;
                if node != bound_node(&stored()).unwrap_or_default() {
                    "gets its status.node when its first pod is placed, and only an admin may change that"
                } else if !self.has_first_rules() && binding_of(status) != binding_of(&stored()) {
                    "is bound to a volume by the store, and only an admin may change that"
                } else {
                    return Ok(());
                }
            }
            kind::VOLUME if !self.has_first_rules() && *status != stored() => {
                "is bound to a claim by the store, and only an admin may change that"
            }
            _ => return Ok(()),
        };
        if author.role == Role::Admin { Ok(()) } else { Err(refuse(Rule::Ownership, key, words)) }
    }

    /// Refuses a body that would give a bound claim more access than it was bound with, or move a volume from under it.
    pub(crate) fn check_bound_spec(&self, object: &Object, body: &Body) -> Result<(), Refusal> {
        let (storage, key) = (&self.settings.storage, object.key());
        let has_changed = match key.kind.as_str() {
            _ if self.has_first_rules() => false,
            kind::VOLUME_CLAIM => {
                storage.claims.get(key).is_some_and(|it| it.volume.is_some() && !it.is_asked_by(body))
            }
            kind::VOLUME if self.is_storage_in_use(object) => {
                Volume::read(&body.to_value()).is_ok_and(|new| !new.is_same_storage(&storage.volumes[&key.name]))
            }
            _ => false,
        };
        if has_changed {
            return Err(refuse(
                Rule::Immutable,
                key,
                "is bound, so its storage and access modes are fixed; make another",
            ));
        }
        Ok(())
    }
}
