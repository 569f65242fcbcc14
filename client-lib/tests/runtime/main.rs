//! The scheduler and controller runtimes, driven by the in-memory cell.

mod authors;
mod controllers;
mod gangs;
mod groups;
mod holds;
mod instances;
mod liveness;
mod offers;
mod preemption;
mod races;
mod shadow;
mod stalls;
mod volumes;
mod waking;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use omega_client::testing::{TestCell, pod};
use omega_client::{Draft, Group, Plan, Scheduler, policy};
use serde_json::{Value, json};

fn first_fit(plan: &mut Plan) {
    for pod in plan.ready() {
        let first = plan.feasible(&pod).next().map(|node| node.id());
        if let Some(node) = first {
            plan.place(&pod, node).expect("a feasible node");
        }
    }
}

/// First fit, with gangs, preemption and holds.
fn admitting(plan: &mut Plan) {
    while let Some(pods) = plan.next_ready(|_, _| 0.0) {
        _ = policy::admit(plan, &pods, |plan, pod| plan.feasible(pod).next().map(|node| node.id().into()));
    }
}

/// Nodes (named `n...`), gangs (`gang NAME SIZE`), budgets (`budget APP MINIMUM`) and pods, between semicolons.
///
/// A pod may end with `apart=APP` or `near=APP`, by zone, or with `spread=APP`. Placed pods run and are ready.
fn add_all(cell: &mut TestCell, objects: &str) {
    for object in objects.split(';').map(str::trim) {
        let manifest = |version: &str, kind: &str, name: &str, spec: Value| {
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string()
        };
        match object.split(' ').collect::<Vec<_>>()[..] {
            ["gang", name, size] => cell.apply(&manifest(
                "scheduling.x-k8s.io/v1alpha1",
                "PodGroup",
                name,
                json!({"minMember": size.parse::<u32>().unwrap()}),
            )),
            ["quota", cpu] => cell.apply(&manifest("v1", "ResourceQuota", "quota", json!({"hard": {"cpu": cpu}}))),
            ["budget", app, minimum] => {
                let spec =
                    json!({"selector": {"matchLabels": {"app": app}}, "minAvailable": minimum.parse::<u32>().unwrap()});
                cell.apply(&manifest("policy/v1", "PodDisruptionBudget", app, spec))
            }
            [name, ..] if name.starts_with('n') => cell.add_node(object),
            _ => add_pod(cell, object),
        };
    }
}

fn add_pod<'a>(cell: &'a mut TestCell, shorthand: &str) -> &'a mut TestCell {
    let committed = cell.commit(Group::new().create(pod_with_term(shorthand))).unwrap();
    for placed in committed.placed {
        cell.commit(Group::new().set_status(placed.pod, running())).unwrap();
    }
    cell
}

fn running() -> Value {
    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
}

fn pod_with_term(shorthand: &str) -> Draft {
    let last = shorthand.rsplit_once(' ').and_then(|(rest, last)| Some((rest, last.split_once('=')?)));
    let Some((rest, (kind, app))) = last.filter(|(_, (kind, _))| ["apart", "near", "spread"].contains(kind)) else {
        return pod(shorthand);
    };
    let (mut draft, required) = (pod(rest), "requiredDuringSchedulingIgnoredDuringExecution");
    let mut term =
        json!({"topologyKey": "topology.kubernetes.io/zone", "labelSelector": {"matchLabels": {"app": app}}});
    let mut body = draft.body.to_value();
    match kind {
        "apart" => body["spec"]["affinity"]["podAntiAffinity"][required] = json!([term]),
        "near" => body["spec"]["affinity"]["podAffinity"][required] = json!([term]),
        _ => {
            term["maxSkew"] = json!(1);
            body["spec"]["topologySpreadConstraints"] = json!([term]);
        }
    }
    draft.body = body.into();
    draft
}

/// The objects, and `policy` as the default scheduler. Nothing has been scheduled yet.
fn cell_with(policy: fn(&mut Plan), objects: &str) -> TestCell {
    let mut cell = TestCell::new();
    cell.add_scheduler("service", Policy(policy));
    add_all(&mut cell, objects);
    cell
}

/// `a@n1 -b c`: each pod with its node, a minus if it was told to stop, and bare if it waits. Finished ones are left out.
fn layout(cell: &TestCell) -> String {
    let pods = cell.state().list("Pod").into_iter().filter(|pod| !pod.phase().is_finished());
    let words = pods.map(|pod| match (pod.stop(), pod.placement()) {
        (Some(_), _) => format!("-{}", pod.name()),
        (None, Some(placement)) => format!("{}@{}", pod.name(), placement.node_name),
        (None, None) => pod.name().to_string(),
    });
    words.collect::<Vec<_>>().join(" ")
}

/// A scheduler made of a function.
struct Policy<F>(F);

impl<F: FnMut(&mut Plan) + Send + 'static> Scheduler for Policy<F> {
    fn schedule(&mut self, plan: &mut Plan) {
        (self.0)(plan);
    }
}

/// The scheduler, and a function that says how many rounds it has had.
fn counting(policy: fn(&mut Plan)) -> (impl Scheduler, impl Fn() -> usize) {
    let rounds = Arc::new(AtomicUsize::new(0));
    let counter = rounds.clone();
    let counted = Policy(move |plan: &mut Plan| {
        counter.fetch_add(1, Ordering::Relaxed);
        policy(plan);
    });
    (counted, move || rounds.load(Ordering::Relaxed))
}
