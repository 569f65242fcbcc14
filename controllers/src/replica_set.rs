//! Keeps the number of pods that a ReplicaSet or a ReplicationController asks for.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::iter::repeat_n;

use omega_api::model::{ReplicaSetStatus, ReplicatedSpec};
use omega_core::{CellState, Controller, Delta, Object, Pass, Stage, Uid, kind};
use serde_json::json;

use crate::claims::Claims;
use crate::deployment::unplaced_successors;
use crate::failure::EndedPods;
use crate::shrink::{MAX_RANKED, deletion_order};
use crate::workload::{active, active_count, cannot_create, create_pods, is_available, is_deleted, pod_from};

const COST_ANNOTATION: &str = "controller.kubernetes.io/pod-deletion-cost";

pub struct ReplicaSet {
    kind: &'static str,
    name: &'static str,
    claims: Claims,
}

impl ReplicaSet {
    pub fn new(kind: &'static str, name: &'static str) -> ReplicaSet {
        ReplicaSet { kind, name, claims: Claims::new(kind, kind::POD) }
    }
}

impl Controller for ReplicaSet {
    fn name(&self) -> &str {
        self.name
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == self.kind
    }

    fn affected_by(&mut self, delta: &Delta, _: &CellState) -> Vec<Uid> {
        self.claims.notice(delta)
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        if is_deleted(pass.object()) {
            return;
        }
        let Some(selector) = self.claims.settle(pass, |_| true) else { return };
        let (set, cell, children) = (pass.object(), pass.cell(), pass.children());
        let spec = ReplicatedSpec::of(set);
        let (wanted, replicas) = (spec.replicas(), active_count(children));

        // A change of the spec may have fixed what made older pods fail.
        let is_outdated = |pod: &Object| pod.created().revision() < set.spec_stamp().revision();
        let ended = children.at(Stage::Done).filter_map(|pod| cell.object(pod));
        let mut ended_pods = EndedPods::of(pass, ReplicaSetStatus::of(set).failure_streak);
        // Ended pods that wait out a delay keep their places, so that they are not replaced yet.
        let resting = ended.filter(|pod| ended_pods.retire(pass, pod, is_outdated(pod))).count() as u64;
        if replicas > wanted {
            let surplus = deletion_order(cell, ranked(pass, &spec)).take((replicas - wanted) as usize);
            let mut successors = None;
            for pod in surplus {
                if !pass.delete(pod.uid()) {
                    break;
                }
                if pod.placement().is_some() && cell.is_tied_to_a_node(pod) {
                    let successors = successors.get_or_insert_with(|| unplaced_successors(cell, set));
                    if *successors > 0 {
                        pass.hold_for_successor(pod);
                        *successors -= 1;
                    }
                }
            }
        }
        let failure = match wanted.saturating_sub(replicas + resting) {
            0 => None,
            missing => create_pods(pass, &selector, repeat_n(pod_from(set, &spec.template), missing as usize)).err(),
        };

        let ready = children.at(Stage::Ready);
        let available = match spec.min_ready_seconds {
            0 => ready.len(),
            _ => ready.filter_map(|pod| cell.object(pod)).filter(|pod| is_available(pass, &spec, pod)).count(),
        };
        let mut conditions = Vec::from_iter(failure.as_ref().map(cannot_create));
        let failure_streak = ended_pods.report(&mut conditions);
        pass.set_status(json!(ReplicaSetStatus {
            observed_generation: set.generation(),
            replicas,
            ready_replicas: children.count(Stage::Ready) as u64,
            available_replicas: available as u64,
            terminating_replicas: children.count(Stage::Stopping) as u64,
            conditions,
            failure_streak,
        }));
    }
}

/// What matters more than a pod's node in choosing which to delete. The lowest tier goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Tier {
    is_placed: bool,
    is_ready: bool,
    is_available: bool,
    deletion_cost: i32,
}

/// Sorts the pods as Kubernetes does: by tier, then those that share a node with most, then the newest.
fn ranked<'a>(pass: &mut Pass<'a>, spec: &ReplicatedSpec) -> Vec<(Tier, &'a Object)> {
    let cell = pass.cell();
    let pods: Vec<&Object> = active(pass.children()).take(MAX_RANKED).filter_map(|pod| cell.object(pod)).collect();
    let mut on_node: HashMap<Option<Uid>, usize> = HashMap::new();
    let mut ranked = Vec::new();
    for pod in pods.into_iter().rev() {
        // The third pod on a node goes before the second on any, so that what stays is spread evenly.
        let neighbours = on_node.entry(pod.placement().map(|placement| placement.node)).or_default();
        *neighbours += 1;
        let tier = Tier {
            is_placed: pod.placement().is_some(),
            is_ready: pod.is_ready(),
            is_available: is_available(pass, spec, pod),
            deletion_cost: pod.annotations().get(COST_ANNOTATION).and_then(|cost| cost.parse().ok()).unwrap_or(0),
        };
        ranked.push((tier, *neighbours, pod));
    }
    ranked.sort_unstable_by_key(|(tier, neighbours, pod)| (*tier, Reverse(*neighbours), Reverse(pod.uid())));
    ranked.into_iter().map(|(tier, _, pod)| (tier, pod)).collect()
}
