//! Which transactions a grant may put into the log.
//!
//! Invariant: the cell may change between this check and the moment when the transaction is applied, so the check rests
//! only on what cannot change: the key of a uid, the node of a placed pod, and that a uid which is gone stays gone.
//! Priorities are the exception.

use omega_api::host_access::host_access;
use omega_api::kinds::{self, Writer};
use omega_cell::{
    Body, CellState, Draft, Group, Key, Labels, Object, Operation, OtherOwner, Role, Transaction, Uid, is_namespaced,
    kind, node_named_by, scheduler_writing,
};

use super::reads::namespace_of_election;
use super::{Denied, Grant};

/// As in Kubernetes, no node can give itself such a label, so pods can trust it.
const RESTRICTED_LABELS: &str = "node-restriction.kubernetes.io/";

/// A function that returns the cell's state on demand. It is not called for placements.
pub type Cell<'a, 'b> = &'b dyn Fn() -> &'a CellState;

impl Grant {
    pub fn check_transaction(&self, transaction: &Transaction, cell: Cell) -> Result<(), Denied> {
        // Bodies are parsed first, so that the cell's lock is not held meanwhile.
        let mut harmless: Option<&Body> = None;
        for operation in transaction.groups.iter().flat_map(|group| &group.operations) {
            let (Operation::Create(draft) | Operation::Update { draft, .. }) = operation else { continue };
            self.check_is_no_credential(&draft.key)?;
            if !self.owns(&draft.key) || (draft.generate_name && !self.may_generate(&draft.key)) {
                return Err(self.deny(format!("write {}", draft.key)));
            }
            if !self.allow_host && harmless.replace(&draft.body) != Some(&draft.body) {
                self.check_host(&draft.key, &draft.body)?;
            }
        }
        self.check_priorities(transaction, cell)?;
        transaction.groups.iter().try_for_each(|group| self.check_group(group, cell))?;
        self.check_priority_settings(transaction, cell)
    }

    /// Denies direct writes of credentials. Only the calls for credentials make sure that an admin is left, and that
    /// the founder keeps its object.
    fn check_is_no_credential(&self, key: &Key) -> Result<(), Denied> {
        match key.kind.as_str() {
            kind::CREDENTIAL => Err(self.deny(format!("change {key} by hand; use `omega credential`"))),
            _ => Ok(()),
        }
    }

    /// Whether the holder may write the object with this key.
    pub(super) fn owns(&self, key: &Key) -> bool {
        match self.role {
            Role::Admin => true,
            Role::Controller => key.kind != kind::CREDENTIAL,
            Role::Scheduler => scheduler_writing(key).is_some_and(|scheduler| self.is_named(scheduler)),
            Role::Agent => node_named_by(key).is_some_and(|node| self.is_named(node)),
            Role::User if key.kind == kind::LEASE => {
                namespace_of_election(key).is_some_and(|namespace| self.has_namespace(namespace))
            }
            Role::User => {
                is_namespaced(&key.kind)
                    && self.has_namespace(&key.namespace)
                    && kinds::writer_of(&key.kind) == Writer::Users
            }
            _ => false,
        }
    }

    /// Whether the holder may have a name generated. Where it owns a key because of the name, a generated name would be
    /// somebody else's.
    fn may_generate(&self, prefix: &Key) -> bool {
        self.sees_everything() || (self.role == Role::User && !prefix.namespace.is_empty())
    }

    fn check_host(&self, key: &Key, body: &Body) -> Result<(), Denied> {
        let Some(access) = host_access(&body.to_value()) else { return Ok(()) };
        Err(self.deny(format!("write {key}, which has {access}: that takes a credential issued with --allow-host")))
    }

    /// Returns the object with this uid, or `None` if it is gone, in which case the cell will refuse the group.
    fn find<'a>(&self, uid: Uid, cell: Cell<'a, '_>) -> Result<Option<&'a Object>, Denied> {
        if uid > cell().counters().last_uid {
            return Err(self.deny(format!("name the uid {uid}, which no object has had yet")));
        }
        Ok(cell().object(uid))
    }

    fn check_group(&self, group: &Group, cell: Cell) -> Result<(), Denied> {
        if matches!(self.role, Role::User | Role::Agent) {
            // A refusal would name the object.
            for uid in group.expectations.iter().map(|expectation| expectation.uid) {
                if self.find(uid, cell)?.is_some_and(|object| !self.sees_key(object.key()) && !self.runs(object)) {
                    return Err(self.deny(format!("depend on the object with the uid {uid}")));
                }
            }
        }
        group.operations.iter().try_for_each(|operation| self.check_operation(operation, group, cell))
    }

    fn check_operation(&self, operation: &Operation, group: &Group, cell: Cell) -> Result<(), Denied> {
        use Operation::{Count, Create, Delete, Evict, Hold, HoldForSuccessor, Place, Release, SetStatus, Update};
        let (uid, verb) = match (self.role, operation) {
            (Role::Admin, Delete { uid, .. }) => {
                return cell().object(*uid).map_or(Ok(()), |object| self.check_is_no_credential(object.key()));
            }
            (Role::Admin, _) => return Ok(()),
            // The cell's own rules keep a scheduler to its pods.
            (Role::Scheduler, Place { .. } | Evict { .. } | Hold { .. } | Release { .. }) => return Ok(()),
            (Role::Scheduler | Role::Controller, HoldForSuccessor { .. }) => return Ok(()),
            (_, Place { .. } | Hold { .. } | HoldForSuccessor { .. } | Release { .. }) => {
                return Err(self.deny("place pods"));
            }
            (Role::Controller, Update { .. } | Count { .. } | Evict { .. }) => return Ok(()),
            (_, Create(draft)) => return self.check_draft(draft, None, cell),
            (_, Update { uid, .. }) => (*uid, "update"),
            (_, Delete { uid, .. }) => (*uid, "delete"),
            (_, SetStatus { uid, .. }) => (*uid, "set the status of"),
            (_, Count { pod }) => (*pod, "count"),
            (_, Evict { pod, .. }) => (*pod, "evict"),
        };
        let Some(object) = self.find(uid, cell)? else { return Ok(()) };
        let (key, is_node) = (object.key(), object.key().kind == kind::NODE);
        let is_allowed = match operation {
            Count { .. } => false,
            Evict { beneficiary, .. } => self.runs(object) && beneficiary.is_none(),
            SetStatus { .. } if object.is_pod() => self.role == Role::Controller || self.runs(object),
            // By making its node anew, an agent would shed its taints.
            Delete { .. } if is_node && self.role == Role::Agent => false,
            Update { draft, .. } if is_node => self.owns(key) && only_relabels(group, object, draft),
            _ => self.owns(key),
        };
        match operation {
            _ if !is_allowed && (self.sees_key(key) || self.runs(object)) => Err(self.deny(format!("{verb} {key}"))),
            _ if !is_allowed => Err(self.deny(format!("{verb} the object with the uid {uid}"))),
            Update { draft, .. } if object.is_pod() => {
                // A pod that is relabelled out of its workload is replaced, and then there are two.
                self.check_priority_of(verb, object, cell)?;
                self.check_draft(draft, Some(object), cell)
            }
            Update { draft, .. } => self.check_draft(draft, Some(object), cell),
            // Resetting a Job's status would run it again.
            SetStatus { .. } if !object.is_pod() && !is_node => self.check_may_steer(verb, object, cell),
            _ => Ok(()),
        }
    }

    fn check_draft(&self, draft: &Draft, before: Option<&Object>, cell: Cell) -> Result<(), Denied> {
        if self.role == Role::Controller {
            return Ok(());
        }
        let trusted = before.into_iter().flat_map(|node| restricted(node.labels()));
        if draft.key.kind == kind::NODE && !restricted(&draft.labels).eq(trusted) {
            return Err(self.deny(format!("change labels that start with {RESTRICTED_LABELS}")));
        }
        // An agent could otherwise keep an admin from deleting its node.
        if self.role == Role::Agent && (draft.finalizers.is_some() || draft.other_owners.is_some()) {
            return Err(self.deny(format!("give {} finalizers or owners", draft.key)));
        }
        let new_controller = draft.owner.iter().filter(|owner| before.and_then(Object::owner) != Some(owner));
        let is_new = |other: &&OtherOwner| !before.is_some_and(|before| before.other_owners().contains(other));
        let new_others = draft.other_owners.iter().flatten().filter(is_new).map(|other| &other.owner);
        new_controller.chain(new_others).try_for_each(|owner| self.check_new_owner(&draft.key, owner.uid, cell))
    }

    /// Checks that the holder may give an object this owner. A controller counts, and acts on, all that names its
    /// workload as the owner.
    fn check_new_owner(&self, key: &Key, owner: Uid, cell: Cell) -> Result<(), Denied> {
        let owner = self.find(owner, cell)?;
        // An owner that is gone would have the collector delete a node, with its taints.
        if key.namespace.is_empty() || owner.is_some_and(|owner| owner.key().namespace != key.namespace) {
            return Err(self.deny(format!("give {key} an owner outside its namespace")));
        }
        // The owner's autoscaler would go by this pod's usage.
        owner.map_or(Ok(()), |owner| self.check_may_steer("give children to", owner, cell))
    }

    /// Checks an action that can make a workload run more pods. Whoever takes it must be allowed to write the
    /// workload's template.
    fn check_may_steer(&self, verb: &str, workload: &Object, cell: Cell) -> Result<(), Denied> {
        if !self.allow_host {
            self.check_host(workload.key(), workload.body())?;
        }
        self.check_priority_of(verb, workload, cell)
    }
}

fn restricted(labels: &Labels) -> impl Iterator<Item = (&str, &str)> {
    labels.iter().filter(|(name, _)| name.contains(RESTRICTED_LABELS))
}

/// Whether the update changes only the node's labels. The group must expect the spec that it read, and if that is an
/// older one, the cell will refuse the group.
fn only_relabels(group: &Group, node: &Object, draft: &Draft) -> bool {
    let current = node.spec_stamp().revision();
    let keeps_the_rest =
        draft.body == *node.body() && draft.annotations == *node.annotations() && draft.owner.as_ref() == node.owner();
    let mut expected = group.expectations.iter().filter(|it| it.uid == node.uid()).filter_map(|it| it.spec);
    expected.any(|expected| expected < current || (expected == current && keeps_the_rest))
}
