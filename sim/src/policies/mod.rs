//! The shipped policies, and the baselines that they are compared with.

mod easy;
mod fgd;
mod predictions;
mod reservation;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use omega_cell::{Choice, Node, Pod};
use omega_core::{Plan, Scheduler};
use omega_schedulers::{Batch, Service};

use self::easy::Easy;
use crate::objects::GPU;
use crate::simulator::Policy;

/// After drawing this many nodes that do not fit, `random` lists the nodes that do.
const MAX_BLIND_DRAWS: usize = 32;

pub fn built_in() -> BTreeMap<String, Policy> {
    let policies: [(&str, Policy); 8] = [
        ("batch", Arc::new(|_| Box::new(Batch::default()))),
        ("service", Arc::new(|_| Box::new(Service::default()))),
        ("random", Arc::new(|_| Box::new(Baseline(random)))),
        ("first-fit", Arc::new(|_| Box::new(Baseline(first_fit)))),
        ("best-fit", Arc::new(|_| Box::new(Baseline(best_fit)))),
        ("fgd", Arc::new(|pods| Box::new(Baseline(fgd::chooser(pods))))),
        ("easy", Arc::new(|_| Box::new(Easy::classic()))),
        ("easy-plus-plus", Arc::new(|_| Box::new(Easy::plus_plus()))),
    ];
    policies.into_iter().map(|(name, policy)| (name.into(), policy)).collect()
}

/// A scheduler that starts whatever fits, by priority and then age, on the nodes that `F` chooses. A pod that gets no
/// node preempts pods of a lower priority. It never holds room.
pub struct Baseline<F>(pub F);

impl<F: FnMut(&Plan, &Pod) -> Option<Choice> + Send + 'static> Scheduler for Baseline<F> {
    fn schedule(&mut self, plan: &mut Plan) {
        while let Some(pods) = plan.next_ready(|_, _| 0.0) {
            start(plan, &pods, |plan, pod| {
                (self.0)(plan, pod).is_some_and(|choice| plan.place(pod, choice).is_ok()) || plan.preempt(pod).is_ok()
            });
        }
    }
}

/// Returns how many of a job's waiting pods must be placed together.
fn pods_needed(plan: &Plan, job: &[Pod]) -> usize {
    plan.cell().gang(job[0].class()).map_or(1, |gang| gang.lacking().max(1))
}

/// Tries `place` on a pod, or on the waiting members of a gang, and returns whether enough of them were placed. If not,
/// the plan is as it was.
fn start(plan: &mut Plan, job: &[Pod], mut place: impl FnMut(&mut Plan, &Pod) -> bool) -> bool {
    let Some(spare) = job.len().checked_sub(pods_needed(plan, job)) else { return false };
    let enough = |plan: &mut Plan| job.iter().filter(|pod| !place(plan, pod)).nth(spare).is_none().then_some(());
    plan.attempt(enough).is_some()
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
