//! Finalizers, which delay an object's removal, and the owners that it has besides its controller.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::fields::{Checked, Invalid, quoted};
use crate::labels::check_key;
use crate::limits::{MAX_FINALIZERS, MAX_LABEL_BYTES, MAX_NAME_BYTES, MAX_OWNERS};
use crate::{Draft, Name, Owner, kind};

/// The store or the calls for credentials remove these objects, and nothing may delay that.
const REMOVED_AT_ONCE: [&str; 4] = [kind::LEASE, kind::CREDENTIAL, kind::CELL_CLOCK, kind::RULES_VERSION];

/// An owner that is not the object's controller. The object is garbage once all of its owners have gone.
///
/// ```
/// use omega_client::testing::{TestCell, pod};
/// use omega_client::{Group, OtherOwner};
///
/// let mut cell = TestCell::new();
/// let first = cell.add_pod("first").object("Pod", "first").clone();
/// let mut draft = pod("second");
/// draft.other_owners = Some(vec![OtherOwner::new((&first).into(), false)]);
/// cell.commit(Group::new().create(draft)).unwrap();
/// assert_eq!(cell.state().dependents(first.uid()).next(), Some(cell.pod("second").uid()));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OtherOwner {
    /// The owning object.
    pub owner: Owner,
    /// Whether a foreground deletion of the owner waits for this object, as with `blockOwnerDeletion`.
    pub blocks_deletion: bool,
}

impl OtherOwner {
    /// Returns a reference to `owner`.
    pub fn new(owner: Owner, blocks_deletion: bool) -> OtherOwner {
        OtherOwner { owner, blocks_deletion }
    }
}

/// An object's finalizers and other owners. Few objects have any, so they are kept behind one pointer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cleanup {
    pub finalizers: Vec<Name>,
    pub other_owners: Vec<OtherOwner>,
}

impl Cleanup {
    /// Returns `None` if both lists are empty.
    pub fn new(finalizers: Vec<Name>, other_owners: Vec<OtherOwner>) -> Option<Arc<Cleanup>> {
        (!finalizers.is_empty() || !other_owners.is_empty()).then(|| Arc::new(Cleanup { finalizers, other_owners }))
    }

    /// Returns what an object has after `draft` is written. A list that the draft leaves out stays as it was `before`.
    pub(crate) fn after(draft: &Draft, before: Option<&Cleanup>) -> Option<Arc<Cleanup>> {
        let finalizers = draft.finalizers.as_ref().or(before.map(|before| &before.finalizers));
        let other_owners = draft.other_owners.as_ref().or(before.map(|before| &before.other_owners));
        Cleanup::new(finalizers.cloned().unwrap_or_default(), other_owners.cloned().unwrap_or_default())
    }
}

/// Returns what these lists count for against the limits on sizes.
pub(crate) fn cleanup_bytes(finalizers: &[Name], other_owners: &[OtherOwner]) -> usize {
    let of_owner = |it: &OtherOwner| size_of::<u64>() + it.owner.kind.len() + it.owner.name.len();
    finalizers.iter().map(|name| name.len()).chain(other_owners.iter().map(of_owner)).sum()
}

pub(crate) fn check_finalizers(kind: &str, finalizers: &[Name]) -> Checked<()> {
    if !finalizers.is_empty() && REMOVED_AT_ONCE.contains(&kind) {
        return Err(Invalid::new(format!("nothing may delay the removal of a {kind}"), "leave the finalizers out"));
    }
    if finalizers.len() > MAX_FINALIZERS {
        return Err(Invalid::new(format!("has more than {MAX_FINALIZERS} entries"), "remove some"));
    }
    let mut seen = BTreeSet::new();
    for name in finalizers {
        check_key(name)?;
        if !seen.insert(name) {
            return Err(Invalid::new(format!("lists {} twice", quoted(name)), "remove one"));
        }
    }
    Ok(())
}

pub(crate) fn check_other_owners(controller: Option<&Owner>, other_owners: &[OtherOwner]) -> Checked<()> {
    if other_owners.len() > MAX_OWNERS {
        return Err(Invalid::new(format!("has more than {MAX_OWNERS} entries"), "remove some"));
    }
    let mut seen = BTreeSet::from_iter(controller.map(|owner| owner.uid));
    for OtherOwner { owner, .. } in other_owners {
        if owner.name.len() > MAX_NAME_BYTES || owner.kind.len() > MAX_LABEL_BYTES + 1 + MAX_NAME_BYTES {
            return Err(Invalid::new("has a kind or a name that is too long", "copy them from the owner"));
        }
        if !seen.insert(owner.uid) {
            return Err(Invalid::new(format!("names the uid {} twice", owner.uid), "remove one"));
        }
    }
    Ok(())
}
