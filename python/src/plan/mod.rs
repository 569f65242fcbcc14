//! A plan as Python sees it: what it shows.

mod arrays;
mod decide;
mod jobs;
mod policies;
mod scopes;

use std::sync::Arc;

use omega_core::{Key, Name, Uid, kind};
use omega_schedulers::policy::fair_shares;
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pub use self::jobs::{Gang, Job};
pub use self::policies::{admit, batch, load, preference, service, slack, weighted};
pub use self::scopes::{OpenScope, Scope};
use crate::convert::{self, seconds};
use crate::errors::refused;
use crate::loan::Access;
use crate::node::{Node, NodeArgument};
use crate::pod::Pod;
use crate::resources::Resources;
use crate::round::Round;

type Shares = Box<dyn FnMut(&omega_core::CellState, &str) -> f64 + Send>;

/// A copy of the whole cell for one round, to which a scheduler adds its decisions.
///
/// A decision shows in the plan at once, and is judged by the same rules as in the store. The plan and its pods and nodes
/// raise `StaleError` once the round is over. Times and durations are seconds.
#[pyclass(frozen, module = "omega")]
pub struct Plan {
    round: Arc<Round>,
    shares: Mutex<Shares>,
}

#[derive(FromPyObject)]
enum PodName {
    Uid(u64),
    Name(String),
}

impl Plan {
    pub fn of(round: &Arc<Round>) -> Plan {
        Plan { round: round.clone(), shares: Mutex::new(Box::new(fair_shares())) }
    }

    fn find(&self, pod: &Pod) -> PyResult<omega_core::Pod> {
        self.round.read(|cell| pod.find(&self.round, cell))?
    }

    fn find_all(&self, pods: &[Pod]) -> PyResult<Vec<omega_core::Pod>> {
        self.round.read(|cell| Pod::find_all(pods, &self.round, cell))?
    }

    fn index(&self, node: &NodeArgument) -> PyResult<usize> {
        Ok(self.round.read(|cell| node.find(&self.round, cell))??.0)
    }

    fn id(&self, node: &NodeArgument) -> PyResult<Uid> {
        Ok(self.round.read(|cell| node.find(&self.round, cell))??.1)
    }

    fn handles<'a>(
        &self,
        cell: &omega_core::CellState,
        nodes: impl Iterator<Item = &'a omega_core::Node>,
    ) -> Vec<Node> {
        nodes.map(|node| Node::of(&self.round, cell, node)).collect()
    }
}

#[pymethods]
impl Plan {
    /// The time at the start of the round, in seconds since 1970. In a test or a simulation it is virtual.
    #[getter]
    fn now(&self) -> PyResult<f64> {
        self.round.search(|plan| seconds(plan.now()))
    }

    /// The name of this scheduler.
    #[getter]
    fn scheduler(&self) -> PyResult<String> {
        self.round.search(|plan| plan.scheduler().to_string())
    }

    /// A new list of all the cell's nodes, the oldest first.
    #[getter]
    fn nodes(&self) -> PyResult<Vec<Node>> {
        self.round.read(|cell| self.handles(cell, cell.nodes().iter()))
    }

    /// Returns a random number from 0 up to but not including `bound`. The same seed gives the same numbers as in Rust.
    fn random(&self, bound: usize) -> PyResult<usize> {
        self.round.search(|plan| plan.random(bound))
    }

    /// Returns the pods that are worth trying now, in a fair order, and gangs whole. There are at most about a thousand;
    /// the rest come in later rounds.
    fn ready(&self) -> PyResult<Vec<Pod>> {
        self.round.search(|plan| Pod::list(&self.round, &plan.ready()))
    }

    /// Returns the next ready pod alone, or all the waiting members of its gang. The list is empty when none is left.
    ///
    /// Among the pods of the highest priority, the namespace with the lowest `measure(namespace)` goes first. By default
    /// that is its share of the cell.
    #[pyo3(signature = (measure = None))]
    fn next_ready(&self, measure: Option<Py<PyAny>>) -> PyResult<Vec<Pod>> {
        let pods = match measure {
            None => self.round.search(|plan| plan.next_ready(&mut *self.shares.lock()))?,
            Some(measure) => self.round.decide(|plan| {
                plan.next_ready(|cell, namespace| {
                    self.round.call_back(Access::Read(cell), |py| measure.bind(py).call1((namespace,))?.extract())
                })
            })?,
        };
        Ok(Pod::list(&self.round, &pods.unwrap_or_default()))
    }

    /// Returns all of this scheduler's pods that need a node, by priority and age, also those that fit nowhere.
    fn waiting(&self) -> PyResult<Vec<Pod>> {
        self.round.search(|plan| Pod::list(&self.round, &plan.waiting()))
    }

    /// Takes a pod out of turn, as `next_ready` would return it. The list is empty if it must wait for another's turn.
    fn offer(&self, pod: &Pod) -> PyResult<Vec<Pod>> {
        let pod = self.find(pod)?.uid();
        self.round.search(|plan| Pod::list(&self.round, &plan.offer(pod)))
    }

    /// Returns the nodes that `pod` may go on, the oldest first, or the first `limit` of them. Once the pod has lost a race
    /// they start at a random node.
    #[pyo3(signature = (pod, limit = None))]
    fn feasible(&self, pod: &Pod, limit: Option<usize>) -> PyResult<Vec<Node>> {
        let pod = self.find(pod)?;
        self.round.search(|plan| self.handles(plan.cell(), plan.feasible(&pod).take(limit.unwrap_or(usize::MAX))))
    }

    /// Returns up to `count` of the nodes that `pod` may go on, drawn at random. Its cost does not grow with the cell.
    fn sample(&self, pod: &Pod, count: usize) -> PyResult<Vec<Node>> {
        let pod = self.find(pod)?;
        self.round.search(|plan| self.handles(plan.cell(), plan.sample(&pod).take(count)))
    }

    /// Whether the rules let `pod` go on `node`.
    fn fits(&self, pod: &Pod, node: NodeArgument) -> PyResult<bool> {
        let (pod, index) = (self.find(pod)?, self.index(&node)?);
        self.round.search(|plan| plan.fits(&pod, &plan.cell().nodes()[index]))
    }

    /// Returns the names of the rules that keep `pod` from `node`, such as `capacity`.
    fn misfits(&self, pod: &Pod, node: NodeArgument) -> PyResult<Vec<&'static str>> {
        let (pod, index) = (self.find(pod)?, self.index(&node)?);
        self.round.read(|cell| {
            let mut rules =
                Vec::from_iter(cell.misfits(pod.class(), &cell.nodes()[index]).iter().map(|it| it.rule().as_str()));
            rules.dedup();
            rules
        })
    }

    /// Returns the node of this name, or None.
    fn node(&self, name: &str) -> PyResult<Option<Node>> {
        self.round.read(|cell| cell.node_named(name).map(|node| Node::of(&self.round, cell, node)))
    }

    /// Returns the pod with this uid or this `namespace/name`, or None. The namespace is `default` if it is left out.
    fn pod(&self, which: PodName) -> PyResult<Option<Pod>> {
        self.round.read(|cell| {
            let found = match &which {
                PodName::Uid(uid) => cell.object(Uid(*uid)).filter(|object| object.is_pod()),
                PodName::Name(name) => {
                    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
                    cell.get(&Key::new(kind::POD, namespace, name))
                }
            };
            found.map(|pod| Pod::of(&self.round, pod))
        })
    }

    /// Returns all objects of a kind, such as `ConfigMap`, as `omega get -o json` does.
    fn objects<'py>(&self, py: Python<'py>, kind: &str) -> PyResult<Bound<'py, PyAny>> {
        let all = self.round.read(|cell| cell.list(kind).into_iter().map(omega_api::json::object_to_json).collect())?;
        convert::from_json(py, &all)
    }

    /// Returns the nodes grouped by the values of these labels, such as by rack. A node that lacks one is left out.
    #[pyo3(signature = (*labels))]
    fn domains(&self, labels: Vec<String>) -> PyResult<Vec<Vec<Node>>> {
        self.round.search(|plan| {
            let (cell, domains) = (plan.cell(), plan.domains(&Vec::from_iter(labels.iter().map(Name::from))));
            domains.all().iter().map(|nodes| self.handles(cell, nodes.iter().map(|it| &cell.nodes()[*it]))).collect()
        })
    }

    /// Returns what the running pods of a namespace request.
    fn used_by(&self, namespace: &str) -> PyResult<Resources> {
        self.round.read(|cell| Resources(cell.used_by(namespace).clone()))
    }

    /// Returns the CPU and memory that a running pod was last measured to use, or None. Real nodes are measured only if
    /// the scheduler has a `usage_period`.
    fn usage(&self, pod: &Pod) -> PyResult<Option<Resources>> {
        let pod = self.find(pod)?;
        let used = self.round.search(|plan| plan.usage(&pod))?;
        Ok(used.map(|it| Resources([("cpu", it.cpu_millis), ("memory", it.memory_bytes)].into_iter().collect())))
    }

    /// Returns how often the store has refused this pod.
    fn lost_races(&self, pod: &Pod) -> PyResult<u32> {
        let pod = self.find(pod)?;
        self.round.search(|plan| plan.lost_races(&pod))
    }

    /// Returns the store's answers since the last round: the uid of each pod that was placed, evicted or held, with None
    /// or with the reason why that was refused.
    fn verdicts(&self) -> PyResult<Vec<(u64, Option<PyErr>)>> {
        let verdicts = self.round.search(|plan| Vec::from_iter(plan.verdicts().map(|(pod, it)| (pod, it.clone()))))?;
        Ok(verdicts.into_iter().map(|(pod, verdict)| (pod.0, verdict.err().as_ref().map(refused))).collect())
    }

    /// Returns this scheduler's pods that have finished or been deleted since the last round, each with the seconds that
    /// it ran.
    fn ended(&self) -> PyResult<Vec<(Pod, f64)>> {
        self.round
            .search(|plan| plan.ended().map(|(pod, ran)| (Pod::of(&self.round, pod), ran.as_secs_f64())).collect())
    }

    /// Returns what this scheduler last gave to `set_state`, also before a restart or in another instance, or None.
    fn state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::from_json(py, &self.round.search(|plan| plan.state())?.unwrap_or_default())
    }

    /// Keeps a value of up to 64 KiB as JSON. It goes to the store in the transaction of this round's decisions.
    fn set_state(&self, state: &Bound<PyAny>) -> PyResult<()> {
        let state = convert::to_json(state)?;
        self.round.decide(|plan| plan.set_state(&state))?.map_err(|invalid| PyValueError::new_err(invalid.to_string()))
    }

    /// Asks for another round at this time, even if nothing changes. The request lasts until the next round.
    fn wake_at(&self, time: f64) -> PyResult<()> {
        let time = convert::time(time)?;
        self.round.decide(|plan| plan.wake_at(time))
    }

    /// Asks for another round as soon as anything in the cell changes. The request lasts until the next round.
    fn wake_on_change(&self) -> PyResult<()> {
        self.round.decide(|plan| plan.wake_on_change())
    }

    /// Returns the number of waiting pods, and the seconds that they have waited in all since `time`.
    fn _waits_since(&self, time: f64) -> PyResult<(usize, f64)> {
        let time = convert::time(time)?;
        self.round.search(|plan| {
            let waiting = plan.waiting();
            let waits = waiting.iter().map(|pod| plan.now().since(pod.created().time().max(time)).as_secs_f64());
            (waiting.len(), waits.sum())
        })
    }
}
