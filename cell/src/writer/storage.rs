//! Binds claims to volumes and nodes, and releases a volume when its claim goes.

use super::Writer;
use crate::effort::VOLUMES_COMPARED;
use crate::storage::{Volume, VolumePhase, bound_to_node, released};
use crate::{Body, Node, Object, Uid, kind};

/// An object, and the status that it is to get.
type NewStatus = (Uid, Body);

impl Writer<'_> {
    fn binding(&self, claim: Uid, volume: &Volume) -> [NewStatus; 2] {
        let object = self.cell.object(volume.uid).expect("an indexed volume exists");
        let claim_object = self.cell.object(claim).expect("an indexed claim exists");
        let (of_volume, of_claim) = volume.statuses_for(object, claim_object);
        [(volume.uid, of_volume), (claim, of_claim)]
    }

    /// Returns the statuses that bind the unbound claims of a pod that has been found to fit `node`.
    pub(super) fn bindings_for(&self, pod: &Object, node: &Node) -> Vec<NewStatus> {
        let Ok(Some(demands)) = self.cell.claim_demands(&pod.key().namespace, pod.template()) else {
            return Vec::new();
        };
        let (storage, volumes) = (&self.cell.settings.storage, demands.volumes_on(node).unwrap_or_default());
        let mut statuses = Vec::new();
        for key in pod.claims_used() {
            let claim = &storage.claims[&key];
            if let Some((_, volume)) = volumes.iter().find(|(chosen_for, _)| **chosen_for == key) {
                statuses.extend(self.binding(claim.uid, volume));
            } else if claim.node.is_none() && (claim.volume.is_none() || self.cell.has_first_rules()) {
                let is_retained = !self.cell.has_first_rules() && storage.class_of(claim).is_some_and(|it| it.retains);
                statuses.push((claim.uid, bound_to_node(node.name(), is_retained)));
            }
        }
        statuses
    }

    /// If the object that has just been written is an unbound claim or an available volume, binds it if there is a
    /// match.
    pub(super) fn bind_at_once(&mut self, uid: Uid) {
        let (storage, Some(object)) = (&self.cell.settings.storage, self.cell.object(uid)) else { return };
        let key = object.key();
        let (pair, compared) = match key.kind.as_str() {
            _ if self.cell.has_first_rules() => return,
            kind::VOLUME_CLAIM => {
                let Some(claim) = storage.claims.get(key).filter(|claim| !claim.is_bound()) else { return };
                let best = storage.candidates(key, claim).into_iter().next();
                (best.filter(|volume| storage.binds_at_once(claim, volume)).map(|it| (uid, it)), storage.volumes.len())
            }
            kind::VOLUME => {
                let Some(volume) = storage.volumes.get(&key.name) else { return };
                let claims = storage.unbound.iter().map(|(_, claim_key)| (claim_key, &storage.claims[claim_key]));
                let suited = claims.filter(|(claim_key, claim)| {
                    storage.suits((&key.name, volume), claim_key, claim) && storage.binds_at_once(claim, volume)
                });
                // A claim that names the volume comes before older ones that any volume would do for.
                let first = suited.min_by_key(|(_, claim)| claim.request.volume_name.is_none());
                (first.map(|(_, claim)| (claim.uid, volume)), storage.unbound.len())
            }
            _ => return,
        };
        let statuses = pair.map(|(claim, volume)| self.binding(claim, volume));
        self.cell.ledger.effort.spend(compared / VOLUMES_COMPARED);
        statuses.into_iter().flatten().for_each(|(uid, status)| self.write_status(uid, status));
    }

    /// Returns the pod's deleted claims, which may be staying only because the pod uses them.
    pub(super) fn deleted_claims(&self, pod: &Object) -> Vec<Uid> {
        let claims = pod.claims_used().filter_map(|claim| self.cell.get(&claim));
        claims.filter(|claim| claim.stop().is_some()).map(Object::uid).collect()
    }

    /// Returns the volume that `object` has, if it is a claim.
    pub(super) fn volume_of(&self, object: &Object) -> Option<Uid> {
        if object.key().kind != kind::VOLUME_CLAIM || self.cell.has_first_rules() {
            return None;
        }
        let storage = &self.cell.settings.storage;
        let volume = storage.volumes.get(storage.claims.get(object.key())?.volume.as_ref()?)?;
        (volume.phase == VolumePhase::Bound(object.uid())).then_some(volume.uid)
    }

    pub(super) fn release(&mut self, volume: Uid) {
        self.write_status(volume, released());
        self.remove_if_unused(volume);
    }
}
