//! Makes the holds for successors, among them those that no controller could ask for in time.

use super::Writer;
use crate::{Change, Object, ObjectParts, Phase, Role, Uid};

impl Writer<'_> {
    pub(super) fn create_successor_hold(&mut self, pod: Uid, node: Uid) {
        let uid = Uid(self.cell.counters.last_uid.0 + 1);
        let draft = self.cell.successor_hold_draft(uid, pod, node);
        let spec = self.spec_of(&draft, None);
        self.write(Change::Create(Object::from_parts(ObjectParts::new(draft.key, uid, self.stamp.clone(), spec))));
    }

    /// Returns the node on which to hold the room of a pod that is about to be deleted. Deleting a pod by hand restarts
    /// it, and one that is tied to its node could go nowhere else. Controllers know whether they will replace a pod,
    /// and ask for the hold themselves.
    pub(super) fn room_kept_through_deletion(&self, pod: &Object) -> Option<Uid> {
        let is_by_hand = self.stamp.author().role != Role::Controller;
        self.node_if_replaced(pod).filter(|_| is_by_hand && pod.is_active() && self.cell.is_tied_to_a_node(pod))
    }

    /// Returns the node on which to hold the room of a pod whose status has just been written, if the pod has failed
    /// and taken its gang below the minimum.
    pub(super) fn room_kept_through_failure(&self, pod: Uid) -> Option<Uid> {
        let (pod, class) = self.cell.pod_parts(pod).filter(|(pod, _)| pod.phase() == Phase::Failed)?;
        self.node_if_replaced(pod).filter(|_| self.cell.gang(class).is_some_and(|gang| gang.is_broken()))
    }

    /// Returns the pod's node, if that exists and the pod has an owner to replace it.
    fn node_if_replaced(&self, pod: &Object) -> Option<Uid> {
        self.cell.object(pod.owner()?.uid).filter(|owner| owner.stop().is_none() && !self.cell.has_first_rules())?;
        Some(self.cell.node(pod.placement()?.node)?.id())
    }
}
