//! Finds the objects whose selectors match a pod, without trying the others.

use omega_core::collections::HashMap;
use omega_core::{Object, Selector, SelectorIndex, Slot, Uid};

#[derive(Default)]
pub struct Selectors {
    index: SelectorIndex<Uid>,
    by_owner: HashMap<Uid, (Selector, Slot)>,
}

impl Selectors {
    /// Sets or removes the selector of `owner`, and returns whether that changed anything. An empty one counts as none,
    /// since it would select the whole namespace.
    pub fn set(&mut self, owner: &Object, selector: Option<Selector>) -> bool {
        let (uid, selector) = (owner.uid(), selector.filter(|selector| !selector.is_empty()));
        if self.get(uid) == selector.as_ref() {
            return false;
        }
        if let Some((_, slot)) = self.by_owner.remove(&uid) {
            self.index.remove(&uid, &slot);
        }
        if let Some(selector) = selector {
            let slot = self.index.insert(&uid, Some(&owner.key().namespace), &selector);
            self.by_owner.insert(uid, (selector, slot));
        }
        true
    }

    pub fn get(&self, owner: Uid) -> Option<&Selector> {
        self.by_owner.get(&owner).map(|(selector, _)| selector)
    }

    /// Returns the owners that select `object`, the oldest first.
    pub fn matching(&self, object: &Object) -> Vec<Uid> {
        let candidates = self.index.candidates(&object.key().namespace, object.labels()).copied();
        let mut owners = Vec::from_iter(candidates.filter(|owner| self.by_owner[owner].0.matches(object.labels())));
        owners.sort_unstable();
        owners
    }
}
