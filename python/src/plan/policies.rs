//! The built-in policies and their parts, with Python's functions as scores.

use omega_core::{CellState, Choice};
use omega_schedulers::policy;
use pyo3::prelude::*;

use super::Plan;
use crate::errors::Outcome;
use crate::loan::Access;
use crate::node::{Node, NodeArgument};
use crate::pod::Pod;

/// Returns `score` as the policies call it. Without one, all nodes score the same.
fn scorer<'a>(
    plan: &'a Plan,
    score: Option<&'a Py<PyAny>>,
) -> impl FnMut(&CellState, &omega_core::Pod, &omega_core::Node) -> f64 {
    move |cell, pod, node| {
        let Some(score) = score else { return 0.0 };
        let arguments = (Pod::of(&plan.round, pod), Node::of(&plan.round, cell, node));
        plan.round.call_back(Access::Read(cell), |py| score.bind(py).call1(arguments)?.extract())
    }
}

/// Decides a round as the built-in `batch` does: it shares the cell fairly, backfills, and packs.
///
/// Of the nodes that a pod prefers most, it takes those with the highest `score(pod, node)`, and among those the one that
/// packs best. In a cell of more than 256 nodes, `score` sees a sample.
#[pyfunction]
#[pyo3(signature = (plan, score = None))]
pub fn batch(plan: &Plan, score: Option<Py<PyAny>>) -> PyResult<()> {
    plan.round.decide(|inner| policy::batch(inner, &mut plan.round.mix.lock(), scorer(plan, score.as_ref())))
}

/// Decides a round as the built-in `service` does: it spreads the replicas of a workload over nodes and zones.
///
/// Of the nodes that a pod prefers most, it takes those with the highest `score(pod, node)`, and among those the one that
/// spreads best. In a cell of more than 256 nodes, `score` sees a sample.
#[pyfunction]
#[pyo3(signature = (plan, score = None))]
pub fn service(plan: &Plan, score: Option<Py<PyAny>>) -> PyResult<()> {
    plan.round.decide(|inner| policy::service(inner, scorer(plan, score.as_ref())))
}

/// Decides a round by `score(pod, node)` alone, with fair turns, gangs, preemption and holds. What a pod prefers counts
/// only if the score adds its `preference`. In a cell of more than 256 nodes, `score` sees a sample.
#[pyfunction]
pub fn weighted(plan: &Plan, score: Py<PyAny>) -> PyResult<()> {
    plan.round.decide(|inner| policy::weighted(inner, scorer(plan, Some(&score))))
}

/// Schedules a pod or a gang as the built-in schedulers do, except that `choose(pod)` returns its node or None.
///
/// A pod without a node preempts, a gang starts whole and within its topology, and what starves holds room. `choose` may
/// search the plan but not decide, and may be called more than once for a pod.
#[pyfunction]
pub fn admit(plan: &Plan, pods: Vec<Pod>, choose: Py<PyAny>) -> PyResult<Outcome> {
    let (pods, round) = (plan.find_all(&pods)?, &plan.round);
    let choose = |inner: &omega_core::Plan, pod: &omega_core::Pod| {
        round.call_back(Access::Search(inner), |py| {
            let node: Option<NodeArgument> = choose.bind(py).call1((Pod::of(round, pod),))?.extract()?;
            node.map(|node| plan.id(&node).map(Choice::new)).transpose()
        })
    };
    round.decide(|inner| Outcome(policy::admit(inner, &pods, choose)))
}

fn measure(pod: &Pod, node: &Node, of: fn(&CellState, &omega_core::Pod, &omega_core::Node) -> f64) -> PyResult<f64> {
    let (round, index) = (node.round(), node.index()?);
    round.read(|cell| Ok(of(cell, &pod.find(round, cell)?, &cell.nodes()[index])))?
}

/// Returns how well `node` meets what `pod` prefers, such as by its affinity. Higher is better, and 0 is indifferent.
#[pyfunction]
pub fn preference(pod: &Pod, node: &Node) -> PyResult<f64> {
    measure(pod, node, |cell, pod, node| omega_core::policy::preference(&cell.fit(pod.class()), node))
}

/// Returns the largest share of the node's CPU, memory or pod count that would be taken with `pod` on it.
#[pyfunction]
pub fn load(pod: &Pod, node: &Node) -> PyResult<f64> {
    measure(pod, node, |_, pod, node| policy::load(pod, node))
}

/// Returns the largest share of the node's CPU, its memory or the GPUs that `pod` asks for that the pod would leave free.
#[pyfunction]
pub fn slack(pod: &Pod, node: &Node) -> PyResult<f64> {
    measure(pod, node, |_, pod, node| policy::slack(pod, node))
}
