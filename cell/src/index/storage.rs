//! The cell's claims, volumes and storage classes, and which volumes a claim may have.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::ledger::edit;
use crate::storage::{ClaimState, StorageClass, Volume};
use crate::{Key, Name, Object, Uid, kind};

#[derive(Clone, Debug, Default)]
pub(crate) struct Storage {
    pub(crate) claims: HashMap<Key, ClaimState>,
    pub(crate) volumes: BTreeMap<Name, Volume>,
    /// The claims that have neither a folder nor a volume, oldest first.
    pub(crate) unbound: BTreeSet<(Uid, Key)>,
    classes: BTreeMap<Name, StorageClass>,
    volumes_by_class: HashMap<Name, usize>,
}

impl Storage {
    pub(super) fn enter(&mut self, object: &Object) {
        let key = object.key();
        match key.kind.as_str() {
            kind::VOLUME_CLAIM => {
                let claim = ClaimState::read(object);
                if !claim.is_bound() {
                    self.unbound.insert((claim.uid, key.clone()));
                }
                self.claims.insert(key.clone(), claim);
            }
            kind::VOLUME => {
                if let Some(volume) = Volume::of(object) {
                    edit(&mut self.volumes_by_class, &volume.class, |volumes| *volumes += 1);
                    self.volumes.insert(key.name.clone(), volume);
                }
            }
            kind::STORAGE_CLASS => drop(self.classes.insert(key.name.clone(), StorageClass::read(object))),
            _ => {}
        }
    }

    pub(super) fn leave(&mut self, key: &Key) {
        match key.kind.as_str() {
            kind::VOLUME_CLAIM => {
                if let Some(claim) = self.claims.remove(key) {
                    self.unbound.remove(&(claim.uid, key.clone()));
                }
            }
            kind::VOLUME => {
                if let Some(volume) = self.volumes.remove(&key.name) {
                    edit(&mut self.volumes_by_class, &volume.class, |volumes| *volumes -= 1);
                }
            }
            kind::STORAGE_CLASS => drop(self.classes.remove(&key.name)),
            _ => {}
        }
    }

    /// Returns the name of the claim's class, which is empty if it has none.
    fn class_name<'a>(&'a self, claim: &'a ClaimState) -> &'a str {
        let default = || self.classes.iter().find(|(_, class)| class.is_default).map(|(name, _)| name);
        claim.request.class.as_ref().or_else(default).map_or("", Name::as_str)
    }

    pub(crate) fn class_of(&self, claim: &ClaimState) -> Option<&StorageClass> {
        self.classes.get(self.class_name(claim))
    }

    /// Whether the claim asks for a PersistentVolume, so that an empty folder would not do.
    pub(crate) fn needs_volume(&self, claim: &ClaimState) -> bool {
        let (request, class) = (&claim.request, self.class_name(claim));
        request.volume_name.is_some()
            || request.selector.is_some()
            || request.class.as_ref().is_some_and(|class| class.is_empty())
            || (!class.is_empty() && self.volumes_by_class.contains_key(class))
            || self.class_of(claim).is_some_and(|class| class.is_static)
    }

    pub(crate) fn suits(&self, (name, volume): (&Name, &Volume), key: &Key, claim: &ClaimState) -> bool {
        volume.suits(name, key, claim, self.class_name(claim))
    }

    /// Returns the volumes that an unbound claim may have, the best first: one that is reserved for it, and then the
    /// smallest.
    pub(crate) fn candidates(&self, key: &Key, claim: &ClaimState) -> Vec<&Volume> {
        let suitable = self.volumes.iter().filter(|volume| self.suits(*volume, key, claim));
        let mut volumes: Vec<&Volume> = suitable.map(|(_, volume)| volume).collect();
        volumes.sort_by_key(|volume| (volume.reserved_for.is_none(), volume.bytes));
        volumes
    }

    /// Whether the claim is bound to `volume` at once, or only when its first pod is placed.
    pub(crate) fn binds_at_once(&self, claim: &ClaimState, volume: &Volume) -> bool {
        let is_named = volume.reserved_for.is_some() || claim.request.volume_name.is_some();
        is_named || !self.class_of(claim).is_some_and(|class| class.waits_for_pod)
    }
}
