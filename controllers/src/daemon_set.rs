//! Keeps one pod of a DaemonSet for each node that suits it. The pod names its node as its target, and its scheduler
//! places it there under the same rules as any other.

use std::collections::BTreeMap;
use std::time::Duration;

use omega_api::kinds::DAEMON_SET;
use omega_api::model::{CommonStatus, DaemonSetStatus, ReplicatedSpec, Strategy, StrategyType, defaults};
use omega_core::{CellState, Controller, Delta, Draft, Name, Node, Object, Pass, TaintEffect, Template, Uid, kind};
use serde_json::json;

use crate::claims::Claims;
use crate::failure::EndedPods;
use crate::revisions::{self, HASH_LABEL};
use crate::roster::{Rosters, hash_of};
use crate::workload::{append, blocked, cannot_create, create_pods, entry, is_available, is_deleted, pod_from};

/// The taints that every daemon tolerates. As in Kubernetes, it comes to a node that is cordoned or under pressure, and
/// stays on an unreachable one.
const TOLERATED: [(&str, &str); 5] = [
    ("unschedulable", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("disk-pressure", "NoSchedule"),
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
];

pub struct DaemonSet {
    claims: Claims,
    /// A daemon's place is the name of its node.
    rosters: Rosters<Name>,
    /// How often a node has come, gone or been edited.
    node_edits: u64,
}

impl DaemonSet {
    pub fn new() -> DaemonSet {
        let rosters = Rosters::new(DAEMON_SET, |pod| Some(node_of(pod).cloned().unwrap_or_default()));
        DaemonSet { claims: Claims::new(DAEMON_SET, kind::POD), rosters, node_edits: 0 }
    }
}

/// The set's pods on one node: one of the present template, and one of an earlier one.
#[derive(Default)]
struct NodePods<'a> {
    new: Option<Daemon<'a>>,
    old: Option<Daemon<'a>>,
    /// Whether a pod on the node is stopping or has just ended, so that its successor has to wait.
    is_busy: bool,
}

#[derive(Clone, Copy)]
struct Daemon<'a> {
    pod: &'a Object,
    is_available: bool,
}

impl NodePods<'_> {
    fn any(&self, test: impl Fn(Daemon) -> bool) -> bool {
        self.new.into_iter().chain(self.old).any(test)
    }
}

impl Controller for DaemonSet {
    fn name(&self) -> &str {
        "daemonset-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == DAEMON_SET
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        if delta.object().key().kind != kind::NODE {
            self.rosters.notice(delta, cell);
            return self.claims.notice(delta);
        }
        let [before, after] = [&delta.before, &delta.after].map(|side| side.as_ref().map(Object::spec_stamp));
        self.node_edits += u64::from(before != after);
        if before == after { Vec::new() } else { cell.list(DAEMON_SET).into_iter().map(Object::uid).collect() }
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        if is_deleted(pass.object()) {
            return;
        }
        let Some(selector) = self.claims.settle(pass, |pod| node_of(pod).is_some()) else { return };
        let (set, cell, spec) = (pass.object(), pass.cell(), ReplicatedSpec::of(pass.object()));
        let roster = self.rosters.of(set.uid());
        let hash = revisions::record(pass, &spec, roster.hashes());
        let model = daemon_pod(set, &spec, &hash);
        let observed_generation = set.generation();
        let template = match model.template() {
            Ok(template) => template,
            Err(invalid) => {
                let conditions = vec![cannot_create(&invalid.under("spec.template"))];
                let status = CommonStatus { observed_generation: Some(observed_generation), conditions };
                return pass.set_status(json!(status));
            }
        };

        let may_have_one = |node: &&Node| model.target.as_ref().is_none_or(|only| only == node.name());
        roster.want([set.generation(), self.node_edits], || {
            let suitable = cell.nodes().iter().filter(may_have_one).filter(|node| gets_a_pod(template, node));
            suitable.map(|node| node.name().clone())
        });
        let (desired, limits) =
            (roster.wanted().len() as u64, Limits::of(&spec.update_strategy, roster.wanted().len()));
        let mut visited =
            roster.to_visit(&hash, limits.surge.max(limits.unavailable) as usize, pass.now(), spec.min_ready());
        visited.extend(roster.vacant().iter().cloned());
        let mut pods =
            Vec::from_iter(visited.iter().flat_map(|it| roster.pods_at(it)).filter_map(|it| cell.object(it)));
        pods.sort_by_key(|pod| (pod.is_ready(), !pod.is_waiting(), pod.uid()));

        let mut ended_pods = EndedPods::of(pass, DaemonSetStatus::of(set).failure_streak);
        let mut by_node = pods_by_node(pass, &spec, &pods, &hash, &mut ended_pods);
        // The loop takes out of `by_node` the nodes whose pods stay. A pod is misplaced if it may stay on a node that
        // would get no new one. The pods that remain in `by_node` are then deleted, until the pass is full.
        let (mut wanted, mut misplaced) = (Vec::new(), 0);
        for node in visited.iter().filter_map(|name| cell.node_named(name)).filter(may_have_one) {
            if roster.wanted().contains(node.name()) {
                wanted.push((node.name(), by_node.remove(node.name()).unwrap_or_default()));
            } else if keeps_its_pod(template, node)
                && by_node.get(node.name()).is_some_and(|on_node| on_node.any(|daemon| !daemon.pod.is_waiting()))
            {
                by_node.remove(node.name());
                misplaced += 1;
            }
        }
        by_node
            .values()
            .flat_map(|on_node| on_node.new.into_iter().chain(on_node.old))
            .all(|it| pass.delete(it.pod.uid()));

        let on = |node: &Name| {
            let mut pod = model.clone();
            pod.target = Some(node.clone());
            pod
        };
        let nodes_to_fill = roll(pass, &spec.update_strategy, limits, &wanted);
        let mut conditions = Vec::new();
        if let Err(invalid) = create_pods(pass, &selector, nodes_to_fill.into_iter().map(on)) {
            conditions.push(cannot_create(&invalid));
        }
        if desired == 0 {
            let message =
                "no node meets its nodeSelector and affinity without a taint that it does not tolerate for good";
            conditions.push(blocked("NoSuitableNode", message));
        }
        let count = |test: fn(&NodePods) -> bool| wanted.iter().filter(|(_, on_node)| test(on_node)).count() as u64;
        // Each node that was not visited has one pod, which is available.
        let settled = desired - wanted.len() as u64;
        let updated = roster.count_with(&hash) - pods.iter().filter(|pod| hash_of(pod) == hash).count();
        let failure_streak = ended_pods.report(&mut conditions);
        let status = DaemonSetStatus {
            observed_generation,
            desired_number_scheduled: desired,
            current_number_scheduled: settled + count(|on_node| on_node.any(|_| true)),
            updated_number_scheduled: updated as u64 + count(|on_node| on_node.new.is_some() && on_node.old.is_none()),
            number_ready: settled + count(|on_node| on_node.any(|daemon| daemon.pod.is_ready())),
            number_available: settled + count(|on_node| on_node.any(|daemon| daemon.is_available)),
            number_unavailable: count(|on_node| !on_node.any(|daemon| daemon.is_available)),
            number_misscheduled: misplaced,
            conditions,
            failure_streak,
        };
        pass.set_status(json!(status));
    }
}

fn node_of(pod: &Object) -> Option<&Name> {
    pod.placement().map(|placement| &placement.node_name).or(pod.target())
}

/// Whether the node is to get a new pod. Under a `NoExecute` taint that it tolerates only for a time, a new pod would
/// be evicted and made again without end.
fn gets_a_pod(template: &Template, node: &Node) -> bool {
    template.selects(node)
        && node.taints().iter().all(|taint| match taint.effect {
            TaintEffect::NoExecute => template.stay_under(taint).is_none(),
            TaintEffect::NoSchedule => template.tolerates(taint),
            _ => true,
        })
}

/// Whether a pod that is on the node already may stay. It stays for as long as its tolerations say, and then the taint
/// controller evicts it.
fn keeps_its_pod(template: &Template, node: &Node) -> bool {
    let mut evicting = node.taints().iter().filter(|taint| taint.effect == TaintEffect::NoExecute);
    template.selects(node) && evicting.all(|taint| template.stay_under(taint) != Some(Duration::ZERO))
}

/// Sorts the pods by node, and deletes those that have ended or are one too many.
fn pods_by_node<'a>(
    pass: &mut Pass,
    spec: &ReplicatedSpec,
    pods: &[&'a Object],
    hash: &str,
    ended_pods: &mut EndedPods,
) -> BTreeMap<Name, NodePods<'a>> {
    let mut by_node: BTreeMap<Name, NodePods> = BTreeMap::new();
    // The most advanced pods come first, and are the ones that stay.
    for pod in pods.iter().rev() {
        let on_node = by_node.entry(node_of(pod).cloned().unwrap_or_default()).or_default();
        let is_new = hash_of(pod) == hash;
        let place = if is_new { &mut on_node.new } else { &mut on_node.old };
        if pod.is_active() && place.is_none() {
            *place = Some(Daemon { pod, is_available: is_available(pass, spec, pod) });
        } else if pod.is_active() {
            pass.delete(pod.uid());
        } else {
            on_node.is_busy |= pod.may_be_running() || ended_pods.retire(pass, pod, !is_new);
        }
    }
    by_node
}

/// How many nodes may have two pods during an update, and how many may have none that is available.
#[derive(Clone, Copy)]
struct Limits {
    surge: u64,
    unavailable: u64,
}

impl Limits {
    fn of(strategy: &Strategy, nodes: usize) -> Limits {
        let unavailable = strategy.max_unavailable().unwrap_or(defaults::DAEMON_SET_MAX_UNAVAILABLE);
        Limits {
            surge: strategy.max_surge().unwrap_or(defaults::DAEMON_SET_MAX_SURGE).rounded_up(nodes as u64),
            unavailable: unavailable.rounded_up(nodes as u64).max(1),
        }
    }
}

/// Deletes the outdated pods that may go now, and returns the nodes that are to get a new pod.
fn roll<'a>(pass: &mut Pass, strategy: &Strategy, limits: Limits, by_node: &[(&'a Name, NodePods)]) -> Vec<&'a Name> {
    let count = |test: fn(&NodePods) -> bool| by_node.iter().filter(|(_, on_node)| test(on_node)).count() as u64;
    // The allowance is how many more nodes may begin their update. Without a surge, the old pod goes first and nodes
    // with no available pod use it up. With one, the new pod comes first and nodes with two pods use it up.
    let mut allowance = match limits.surge {
        0 => limits.unavailable.saturating_sub(count(|it| !it.any(|it| it.is_available))),
        surge => {
            surge.saturating_sub(count(|on_node| on_node.old.is_some() && (on_node.new.is_some() || on_node.is_busy)))
        }
    };
    let mut nodes_to_fill = Vec::new();
    for (node, on_node) in by_node {
        match (on_node.old, on_node.new) {
            (None, None) if !on_node.is_busy => nodes_to_fill.push(*node),
            (None, _) => {}
            _ if strategy.kind() == StrategyType::OnDelete && on_node.new.is_none() => {}
            // This costs no availability, so it needs no allowance.
            (Some(old), new) if !old.is_available || new.is_some_and(|new| new.is_available) => {
                let is_deleted = pass.delete(old.pod.uid());
                if is_deleted && new.is_none() {
                    keep_room(pass, old.pod);
                }
            }
            (Some(old), None) if allowance > 0 && !on_node.is_busy => {
                allowance -= 1;
                if limits.surge > 0 {
                    nodes_to_fill.push(*node);
                } else if pass.delete(old.pod.uid()) {
                    keep_room(pass, old.pod);
                }
            }
            _ => {}
        }
    }
    nodes_to_fill
}

/// Keeps the room of a pod that this pass has deleted for the node's next pod, which can go nowhere else.
fn keep_room(pass: &mut Pass, old: &Object) {
    if old.is_active() {
        pass.hold_for_successor(old);
    }
}

fn daemon_pod(set: &Object, spec: &ReplicatedSpec, hash: &str) -> Draft {
    let mut template = spec.template.clone();
    for (key, effect) in TOLERATED {
        let toleration = json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": effect});
        append(entry(&mut template.json, &["spec", "tolerations"]), toleration);
    }
    let mut pod = pod_from(set, &template);
    pod.labels = pod.labels.with(HASH_LABEL, hash);
    pod
}
