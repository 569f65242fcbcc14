//! Learns what a gang's terms about other pods mean for it, by placing one member and undoing that.

use omega_core::{Misfit, Plan, Pod};

use super::Members;
use crate::policy::index_of;

impl Members<'_> {
    /// Finds out which classes keep their own members off a node, and whether an affinity confines the gang.
    pub(in crate::policy) fn probe(&mut self, plan: &mut Plan) {
        for alike in &mut self.classes {
            let [first, second, ..] = alike.pods[..] else { continue };
            let is_repelled = |plan: &Plan, node: usize| {
                let misfits = plan.cell().misfits(second.class(), &plan.cell().nodes()[node]);
                misfits.iter().any(|misfit| matches!(misfit, Misfit::AntiAffinity(..)))
            };
            alike.is_one_per_node =
                plan.cell().fit(first.class()).has_neighbours() && after_placing(plan, first, is_repelled);
        }
        if self.topology.has_unenforced_affinity() && !self.may_span_domains(plan) {
            self.topology.enforce_affinity();
        }
    }

    /// Whether a member's affinity could be met outside the domain of the others, as it is by pods beyond the gang.
    fn may_span_domains(&self, plan: &mut Plan) -> bool {
        let confined = || self.classes.iter().filter(|alike| alike.is_confined).map(|alike| alike.pods[0]);
        let is_met_apart_from = |plan: &Plan, node: usize| {
            confined().any(|pod| {
                let fit = plan.cell().fit(pod.class());
                let mut others = self.topology.other_required_domains(node).map(|nodes| &plan.cell().nodes()[nodes[0]]);
                others.any(|other| !fit.misfits(other).iter().any(|misfit| matches!(misfit, Misfit::Affinity(_))))
            })
        };
        match self.topology.occupied.first() {
            Some(node) => is_met_apart_from(plan, *node),
            None => confined().any(|pod| after_placing(plan, pod, is_met_apart_from)),
        }
    }
}

/// Returns what `look` says once `pod` is on the first node that it fits, and undoes that placement. Returns false if
/// the pod fits nowhere.
fn after_placing(plan: &mut Plan, pod: &Pod, look: impl Fn(&Plan, usize) -> bool) -> bool {
    let mut seen = false;
    plan.attempt(|plan| {
        let node = plan.feasible(pod).next().map(|node| index_of(plan.cell(), node))?;
        plan.place(pod, plan.cell().nodes()[node].id()).ok()?;
        seen = look(plan, node);
        None::<()>
    });
    seen
}
