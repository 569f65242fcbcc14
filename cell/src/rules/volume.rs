//! The rule `volume`: a pod runs where its claims' data is.
//!
//! Invariant: a claim is bound by the group that places its first pod, and only an admin changes a binding. So however
//! schedulers race, the pods of one claim are on one node.

use super::{refuse, winner};
use crate::binding::bound_node;
use crate::{Author, Body, CellState, Class, Key, Misfit, Name, Object, Refusal, Role, Rule, Uid, Winner, kind};

/// A claim, and the node that it is bound to.
pub(super) type Tie<'a> = (&'a Key, &'a Name);

impl CellState {
    /// The first bound claim of the pods of `class`, or why their claims keep them off every node.
    #[inline]
    pub(super) fn tie<'a>(&'a self, class: &'a Class) -> Result<Option<Tie<'a>>, Misfit<'a>> {
        let mut tie: Option<Tie<'a>> = None;
        for name in &class.template().uses.claims {
            let key = Key::new(kind::VOLUME_CLAIM, class.namespace(), name);
            let (claim, state) = self.settings.claims.get_key_value(&key).ok_or(Misfit::NoClaim(name))?;
            if state.is_deleted {
                return Err(Misfit::ClaimDeleted(claim));
            }
            match (tie, &state.node) {
                (None, Some(node)) => tie = Some((claim, node)),
                (Some((first, there)), Some(node)) if there != node => return Err(Misfit::ClaimsApart(first, claim)),
                _ => {}
            }
        }
        Ok(tie)
    }

    pub(crate) fn unbound_claims(&self, pod: &Object) -> Vec<Uid> {
        let unbound =
            pod.claims_used().filter(|claim| self.settings.claims.get(claim).is_some_and(|it| it.node.is_none()));
        unbound.filter_map(|claim| self.get(&claim)).map(Object::uid).collect()
    }

    /// Whether `object` is a claim that a placed, unfinished pod names. Such a claim stays when it is deleted.
    pub(crate) fn is_claim_in_use(&self, object: &Object) -> bool {
        !self.has_first_rules() && self.ledger.claim_users.contains_key(object.key())
    }

    /// The transaction that bound the last of these claims.
    pub(super) fn binder(&self, claims: &[&Key]) -> Option<Winner> {
        let last = claims.iter().filter_map(|claim| self.get(claim)).max_by_key(|it| it.status_stamp().revision())?;
        Some(winner(last.status_stamp(), last))
    }

    /// Whether `author` may give the object with this key, which may be new, this status.
    pub(crate) fn check_binding(&self, author: &Author, key: &Key, status: &Body) -> Result<(), Refusal> {
        if key.kind != kind::VOLUME_CLAIM {
            return Ok(());
        }
        let node = bound_node(status).map_err(|invalid| refuse(Rule::Invalid, key, &format!("has a bad {invalid}")))?;
        if author.role == Role::Admin || node.as_ref() == self.settings.claims.get(key).and_then(|it| it.node.as_ref())
        {
            return Ok(());
        }
        let words = "gets its status.node when its first pod is placed, and only an admin may change that";
        Err(refuse(Rule::Ownership, key, words))
    }
}
