//! What a Python scheduler can decide.

use std::collections::BTreeMap;

use omega_core::{Choice, Refusal, Uid};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::Plan;
use crate::convert;
use crate::errors::{Outcome, refused};
use crate::loan::Access;
use crate::node::NodeArgument;
use crate::pod::Pod;

impl Plan {
    fn judge(&self, decide: impl FnOnce(&mut omega_core::Plan) -> Result<(), Refusal>) -> PyResult<()> {
        self.round.decide(decide)?.map_err(|refusal| refused(&refusal))
    }
}

#[pymethods]
impl Plan {
    /// Places `pod` on `node`, or raises `Refused`.
    ///
    /// If a rival has filled the node, the store tries the `fallbacks` in order. `scores` go into the journal, and
    /// `omega why` shows them. `devices` chooses among the node's GPUs. The members of a gang commit together when the
    /// round ends, or are dropped if they are too few.
    #[pyo3(signature = (pod, node, *, fallbacks = None, scores = None, devices = None))]
    fn place(
        &self,
        pod: &Pod,
        node: NodeArgument,
        fallbacks: Option<Vec<NodeArgument>>,
        scores: Option<BTreeMap<String, f64>>,
        devices: Option<Vec<u16>>,
    ) -> PyResult<()> {
        let fallbacks: Vec<Uid> = fallbacks.iter().flatten().map(|node| self.id(node)).collect::<PyResult<_>>()?;
        let (pod, mut choice) = (self.find(pod)?, Choice::new(self.id(&node)?));
        if !fallbacks.is_empty() {
            choice = choice.or(fallbacks);
        }
        if let Some(scores) = scores {
            choice = choice.scores(scores.iter().map(|(name, score)| (name.as_str(), *score)));
        }
        if let Some(devices) = devices {
            choice = choice.devices(devices);
        }
        self.judge(|plan| plan.place(&pod, choice))
    }

    /// Places `pod` by evicting the fewest pods of the lowest priority, within their disruption budgets.
    fn preempt(&self, pod: &Pod) -> PyResult<Outcome> {
        let pod = self.find(pod)?;
        self.round.decide(|plan| Outcome(plan.preempt(&pod)))
    }

    /// Has `preempt` and the built-in policies choose victims by `cost(pod)`, for the rest of this round. It is rounded to
    /// a whole number from 0 on. On a node the cheapest pods go first, and the node with the lowest sum wins.
    fn set_victim_cost(&self, cost: Py<PyAny>) -> PyResult<()> {
        let round = self.round.clone();
        let cost = move |cell: &omega_core::CellState, victim: &omega_core::Object| {
            round.call_back(Access::Read(cell), |py| {
                match cost.bind(py).call1((Pod::of(&round, victim),))?.extract::<f64>()? {
                    cost if cost >= 0.0 => Ok(cost.round() as u32),
                    cost => Err(PyValueError::new_err(format!("a victim costs {cost}; return a number from 0 on"))),
                }
            })
        };
        self.round.decide(|plan| plan.set_victim_cost(cost))
    }

    /// Returns the pods that the open `group` has evicted so far.
    fn victims(&self) -> PyResult<Vec<Pod>> {
        self.round.search(|plan| Pod::all(&self.round, plan.victims()))
    }

    /// Evicts `victim` to make room for `beneficiary`, which the same `group` must go on to place.
    fn evict(&self, victim: &Pod, beneficiary: &Pod) -> PyResult<()> {
        let (victim, beneficiary) = (self.find(victim)?, self.find(beneficiary)?);
        self.judge(|plan| plan.evict(&victim, &beneficiary))
    }

    /// Evicts some of this scheduler's own pods, and places `pod` in their room. They may have the same priority.
    fn replace(&self, victims: Vec<Pod>, pod: &Pod, node: NodeArgument) -> PyResult<()> {
        let (victims, pod, node) = (self.find_all(&victims)?, self.find(pod)?, self.id(&node)?);
        self.judge(|plan| plan.replace(&victims, &pod, node))
    }

    /// Evicts `pod`, and keeps room on `node` for its replacement. Another scheduler's pod must have the annotation
    /// `omega/movable: "true"`.
    fn move_to(&self, pod: &Pod, node: NodeArgument) -> PyResult<()> {
        let (pod, node) = (self.find(pod)?, self.id(&node)?);
        self.judge(|plan| plan.move_to(&pod, node))
    }

    /// Evicts one of this scheduler's own pods, for no pod in particular. It takes no production pod.
    fn reclaim(&self, pod: &Pod) -> PyResult<()> {
        let pod = self.find(pod)?;
        self.judge(|plan| plan.reclaim(&pod))
    }

    /// Holds room for a pod, or a gang's waiting members, if they are starving. It chooses when, where and for how long.
    fn hold_room(&self, pods: Vec<Pod>) -> PyResult<Outcome> {
        let pods = self.find_all(&pods)?;
        self.round.decide(|plan| Outcome(plan.hold_room(&pods)))
    }

    /// Keeps the room that comes free on `node` for `pod`, for `seconds`. With a `start`, the room is needed only from then
    /// on, and `expected` is published as the time at which the pod will probably be placed.
    #[pyo3(signature = (pod, node, seconds, *, start = None, expected = None))]
    fn hold(
        &self,
        pod: &Pod,
        node: NodeArgument,
        seconds: f64,
        start: Option<f64>,
        expected: Option<f64>,
    ) -> PyResult<()> {
        let (pod, node, term) = (self.find(pod)?, self.id(&node)?, convert::duration(seconds)?);
        let Some(start) = start.or(expected) else { return self.judge(|plan| plan.hold(&pod, node, term)) };
        let (start, expected) = (convert::time(start)?, convert::time(expected.unwrap_or(start))?);
        self.judge(|plan| plan.hold_from(&pod, node, term, start, expected))
    }

    /// Ends the pod's hold, if it has one.
    fn release(&self, pod: &Pod) -> PyResult<()> {
        let pod = self.find(pod)?;
        self.judge(|plan| plan.release(&pod))
    }

    /// Leaves `pod` waiting on purpose, and has `omega why` give `reason`. The pod is offered again when room changes, and
    /// at the time `until` at the latest.
    #[pyo3(signature = (pod, reason, until = None))]
    fn leave_waiting(&self, pod: &Pod, reason: String, until: Option<f64>) -> PyResult<()> {
        let (pod, until) = (self.find(pod)?, until.map(convert::time).transpose()?);
        self.round.decide(|plan| plan.leave_waiting(&pod, reason, until))
    }
}
