//! Gangs that differ only in their names, which a scheduler judges once, as it does the pods of one class.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::Identity;
use crate::gang::Membership;
use crate::{CellState, Key, Object};

/// Gangs of one shape fit in the same places. It is a hash of all that decides where a gang fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangShape(u64);

impl Object {
    /// Returns the key of the PodGroup that a pod names, or of the PodGroup itself.
    #[doc(hidden)]
    pub fn gang_key(&self) -> Option<Key> {
        match self.key().kind.as_str() {
            crate::kind::POD => Some(Membership::of(&self.key().namespace, self.labels(), self.annotations())?.group),
            crate::kind::POD_GROUP => Some(self.key().clone()),
            _ => None,
        }
    }
}

impl CellState {
    /// Returns the shape of a gang in a queue, if exactly its minimum of like members waits. A gang has no shape if its
    /// name matters: to a hold, or to a term of affinity.
    #[doc(hidden)]
    pub fn gang_shape(&self, gang: &Key) -> Option<GangShape> {
        let mut classes = self.gang_named(gang).waiting().filter_map(|pod| Some(&**self.pod_parts(pod)?.1));
        let class = classes.next()?;
        let (gang, Identity { namespace, target, priority, topology, claim, .. }) =
            (self.gang(class)?, &class.identity);
        let size = gang.waiting().len();
        let is_anonymous = claim.is_none()
            && class.terms.is_empty()
            && self.ledger.topology_counts.selecting(class).next().is_none()
            && self.successor_hold_for(class).is_none();
        let is_whole = gang.min_member() == Some(size) && gang.placed().len() == 0;
        let has_shape = is_whole && is_anonymous && self.queue_for(class).is_some();
        (has_shape && classes.all(|other| other.id == class.id)).then(|| {
            let mut hasher = DefaultHasher::new();
            (&class.template, namespace, target, priority, topology, class.queue_name(), class.borrows, size)
                .hash(&mut hasher);
            GangShape(hasher.finish())
        })
    }
}
