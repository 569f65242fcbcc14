//! Applies the `ownerReferences` of a manifest.
//!
//! Invariant: a reference counts only if the cell has an object of that kind, name and uid. A reference from another
//! cell, or to a deleted object, would make the garbage collector delete what was just applied.

use omega_cell::{Draft, Invalid, Key, Object, OtherOwner, Owner};

use crate::manifest::OwnerReference;

/// Adds the references that a file states to `draft`, which is to replace `object`. An empty list removes all owners.
///
/// Returns a notice if a reference was left out.
pub(super) fn merge<'a>(
    draft: &mut Draft,
    object: Option<&Object>,
    references: &[OwnerReference],
    existing: impl Fn(&Key) -> Option<&'a Object>,
) -> Result<Option<String>, Invalid> {
    let before = object.map(Object::other_owners).unwrap_or_default();
    let mut others = before.to_vec();
    if references.is_empty() {
        draft.owner = None;
        others.clear();
    }
    let mut notice = None;
    for reference in references {
        let mut candidates = reference.possible_keys(&draft.key.namespace).into_iter().filter_map(|key| existing(&key));
        let Some(owner) = candidates.find(|owner| owner.uid() == reference.uid).map(Owner::from) else {
            let OwnerReference { kind, name, uid, .. } = reference;
            notice = Some(format!(
                "metadata.ownerReferences: the cell has no {kind} {name} with the uid {uid}, so that owner is left out"
            ));
            continue;
        };
        let is_controller_now = draft.owner.as_ref().is_some_and(|controller| controller.uid == owner.uid);
        if reference.is_controller {
            if let Some(other) = draft.owner.as_ref().filter(|_| !is_controller_now) {
                let problem = format!("{} already has the controller {} {}", draft.key, other.kind, other.name);
                let invalid = Invalid::new(problem, "apply it with ownerReferences: [] first");
                return Err(invalid.under("metadata.ownerReferences"));
            }
            others.retain(|other| other.owner.uid != owner.uid);
            draft.owner = Some(owner);
        } else if let Some(known) = others.iter_mut().find(|other| other.owner.uid == owner.uid) {
            known.blocks_deletion = reference.blocks_deletion;
        } else if !is_controller_now {
            others.push(OtherOwner::new(owner, reference.blocks_deletion));
        }
    }
    if others != before {
        draft.other_owners = Some(others);
    }
    Ok(notice)
}
