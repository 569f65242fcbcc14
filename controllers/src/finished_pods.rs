//! Bounds the number of finished pods, by deleting the oldest.

use std::collections::{BTreeSet, HashSet};

use omega_core::{CellState, Controller, Delta, Object, Pass, Uid};

/// Kubernetes' default.
const MAX_FINISHED_PODS: usize = 12_500;

#[derive(Default)]
pub struct FinishedPods {
    kept: BTreeSet<Uid>,
    surplus: HashSet<Uid>,
}

impl Controller for FinishedPods {
    fn name(&self) -> &str {
        "pod-collector"
    }

    fn handles(&self, object: &Object) -> bool {
        self.surplus.contains(&object.uid())
    }

    fn affected_by(&mut self, delta: &Delta, _: &CellState) -> Vec<Uid> {
        // A pod that its Job has yet to count cannot be removed.
        let is_spent = |pod: &Object| pod.phase().is_finished() && !pod.is_uncounted();
        let uid = delta.object().uid();
        match [&delta.before, &delta.after].map(|side| side.as_ref().is_some_and(is_spent)) {
            [false, true] => _ = self.kept.insert(uid),
            [true, false] => {
                if !self.kept.remove(&uid) {
                    self.surplus.remove(&uid);
                }
            }
            _ => return Vec::new(),
        }
        let oldest = (self.kept.len() > MAX_FINISHED_PODS).then(|| self.kept.pop_first()).flatten();
        self.surplus.extend(oldest);
        Vec::from_iter(oldest)
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        pass.delete(pass.object().uid());
    }
}
