//! The shipped policies, and the baselines that they are compared with.

mod fgd;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use omega_cell::{Choice, Node, Pod};
use omega_core::{Plan, Scheduler};
use omega_schedulers::policy::admit;
use omega_schedulers::{Batch, Service};

use crate::objects::GPU;
use crate::simulator::Policy;

/// After drawing this many nodes that do not fit, `random` lists the nodes that do.
const MAX_BLIND_DRAWS: usize = 32;

pub fn built_in() -> BTreeMap<String, Policy> {
    let policies: [(&str, Policy); 6] = [
        ("batch", Arc::new(|_| Box::new(Batch::default()))),
        ("service", Arc::new(|_| Box::new(Service::default()))),
        ("random", Arc::new(|_| Box::new(Baseline(random)))),
        ("first-fit", Arc::new(|_| Box::new(Baseline(first_fit)))),
        ("best-fit", Arc::new(|_| Box::new(Baseline(best_fit)))),
        ("fgd", Arc::new(|pods| Box::new(Baseline(fgd::chooser(pods))))),
    ];
    policies.into_iter().map(|(name, policy)| (name.into(), policy)).collect()
}

/// A scheduler that chooses nodes with `F`, and handles gangs, preemption and holds as the shipped policies do.
pub struct Baseline<F>(pub F);

impl<F: FnMut(&Plan, &Pod) -> Option<Choice> + Send + 'static> Scheduler for Baseline<F> {
    fn schedule(&mut self, plan: &mut Plan) {
        while let Some(pods) = plan.next_ready(|_, _| 0.0) {
            admit(plan, &pods, &mut self.0);
        }
    }
}

pub fn first_fit(plan: &Plan, pod: &Pod) -> Option<Choice> {
    plan.feasible(pod).next().map(|node| node.id().into())
}

/// Chooses uniformly among the nodes that fit, and then among the devices with room.
fn random(plan: &Plan, pod: &Pod) -> Option<Choice> {
    let (nodes, fit) = (plan.cell().nodes(), plan.cell().fit(pod.class()));
    let draws = (0..MAX_BLIND_DRAWS).filter_map(|_| nodes.get(plan.random(nodes.len())));
    let node = draws.into_iter().find(|node| fit.on(node)).or_else(|| {
        let feasible: Vec<&Node> = plan.feasible(pod).collect();
        feasible.get(plan.random(feasible.len())).copied()
    })?;
    let Some(gpu) = pod.template().gpu().filter(|gpu| gpu.devices == 1) else { return Some(node.id().into()) };
    let roomy: Vec<(u16, u64)> = (0..).zip(node.free_devices(&gpu.resource)).filter(|it| it.1 >= gpu.share).collect();
    Some(Choice::new(node.id()).devices(roomy.get(plan.random(roomy.len())).map(|(device, _)| *device)))
}

/// Chooses the node that is left with the least CPU and GPU, in whole percent of the largest node's. The rules then
/// pick the fullest device.
fn best_fit(plan: &Plan, pod: &Pod) -> Option<Choice> {
    let amounts = |resources: &omega_cell::Resources| [resources.cpu, resources.get(GPU)];
    let offers = plan.cell().nodes().iter().map(|node| amounts(node.allocatable()));
    let largest = offers.fold([1, 1], |most, own| [most[0].max(own[0]), most[1].max(own[1])]);
    let asked = amounts(pod.requests());
    let score = |node: &&Node| {
        let free = amounts(node.free());
        let left = |index: usize| free[index].saturating_sub(asked[index]) as f64 / (2.0 * largest[index] as f64);
        Reverse((100.0 * (1.0 - left(0) - left(1))).floor() as i64)
    };
    plan.feasible(pod).min_by_key(score).map(|node| node.id().into())
}
