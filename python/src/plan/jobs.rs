//! A plan's pods as jobs and gangs.

use pyo3::prelude::*;

use super::Plan;
use crate::convert::seconds;
use crate::pod::Pod;

/// The pods of one owner, or else of one gang, or else a single pod, as they were when `Plan.jobs` was called.
#[pyclass(frozen, get_all, module = "omega")]
pub struct Job {
    /// The name of the owner, the gang or the pod.
    name: String,
    /// Its namespace.
    tenant: String,
    /// The highest priority of its pods.
    priority: i32,
    /// When its first pod was created.
    arrived: f64,
    /// The longest limit on its pods' run time if all have one, or None.
    limit: Option<f64>,
    /// The seconds that its pods have run, added up, with those that have ended or been evicted.
    attained: f64,
    /// Its pods that need a node, the oldest first.
    waiting: Vec<Pod>,
    /// Its pods that take room.
    running: Vec<Pod>,
}

#[pymethods]
impl Job {
    fn __repr__(&self) -> String {
        format!("<Job {}/{}>", self.tenant, self.name)
    }
}

/// Pods that start together, as they were when `Plan.gang` was called.
#[pyclass(frozen, get_all, module = "omega")]
pub struct Gang {
    /// Its name.
    name: String,
    /// How many more members must be placed for it to reach its minimum.
    lacking: usize,
    /// Its members that need a node.
    waiting: Vec<Pod>,
    /// Its members that take room.
    running: Vec<Pod>,
}

#[pymethods]
impl Plan {
    /// Returns this scheduler's waiting and running jobs, the oldest first. Sort them to get an order of your own.
    fn jobs(&self) -> PyResult<Vec<Job>> {
        let job = |job: omega_core::Job| Job {
            name: job.key.name.to_string(),
            tenant: job.tenant().to_string(),
            priority: job.priority,
            arrived: seconds(job.arrived),
            limit: job.limit.map(|limit| limit.as_secs_f64()),
            attained: job.attained.as_secs_f64(),
            waiting: Pod::list(&self.round, &job.waiting),
            running: Pod::list(&self.round, &job.running),
        };
        self.round.search(|plan| plan.jobs().into_iter().map(job).collect())
    }

    /// Returns the pod's gang, or None.
    fn gang(&self, pod: &Pod) -> PyResult<Option<Gang>> {
        let pod = self.find(pod)?;
        self.round.read(|cell| {
            cell.gang(pod.class()).map(|gang| Gang {
                name: gang.key().name.to_string(),
                lacking: gang.lacking(),
                waiting: Pod::all(&self.round, gang.waiting().filter_map(|member| cell.object(member))),
                running: Pod::all(&self.round, gang.placed().filter_map(|member| cell.object(member))),
            })
        })
    }
}
