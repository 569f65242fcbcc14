//! Deletes what has lost its owner, and the pods of a node that has been deleted.

use omega_core::{Controller, Object, Pass, StopReason};

pub struct Collector;

impl Controller for Collector {
    fn name(&self) -> &str {
        "garbage-collector"
    }

    fn handles(&self, object: &Object) -> bool {
        object.owner().is_some() || object.may_be_running() || object.stop().is_some()
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let (object, cell) = (pass.object(), pass.cell());
        let is_stranded = object.may_be_running() && object.placement().is_some_and(|at| cell.node(at.node).is_none());
        let is_orphan = object.owner().is_some_and(|owner| cell.object(owner.uid).is_none());
        // A pod waits for its node, and a claim for its pods. Another delete would not hurry either.
        let is_stopping = object.stop().is_some() && (object.may_be_running() || !object.is_pod());
        // A deleted pod waited to be counted, and has since been taken from its owner.
        let is_released = object.stop().is_some() && object.owner().is_none();
        if is_stranded {
            // So its Job does not blame it.
            if object.is_active() {
                pass.evict(object.uid(), StopReason::Lost);
            }
            // There is no node left to confirm the stop.
            pass.force_delete(object.uid());
        } else if (is_orphan || is_released) && !is_stopping {
            pass.delete(object.uid());
        }
    }
}
