//! A pod of a plan, or a copy of one in a test.

use std::collections::BTreeMap;
use std::sync::Arc;

use omega_core::{CellState, Object, Uid};
use pyo3::prelude::*;

use crate::convert::{self, seconds};
use crate::errors::error;
use crate::node::Node;
use crate::resources::Resources;
use crate::round::{Round, stale};

/// A pod, with the plan's decisions so far. It lasts for one round. One from a `TestCell` is a copy, and lasts.
#[pyclass(frozen, from_py_object, module = "omega")]
#[derive(Clone)]
pub struct Pod {
    round: Option<Arc<Round>>,
    /// The pod as it was when the handle was made.
    object: Object,
}

impl Pod {
    pub fn of(round: &Arc<Round>, object: &Object) -> Pod {
        Pod { round: Some(round.clone()), object: object.clone() }
    }

    pub fn all<'a>(round: &Arc<Round>, objects: impl IntoIterator<Item = &'a Object>) -> Vec<Pod> {
        objects.into_iter().map(|object| Pod::of(round, object)).collect()
    }

    pub fn list(round: &Arc<Round>, pods: &[omega_core::Pod]) -> Vec<Pod> {
        Pod::all(round, pods.iter().map(|pod| &**pod))
    }

    pub fn copy_of(object: &Object) -> Pod {
        Pod { round: None, object: object.clone() }
    }

    /// Returns the pod as it is in the cell of `round`.
    pub fn find(&self, round: &Arc<Round>, cell: &CellState) -> PyResult<omega_core::Pod> {
        if self.round.as_ref().is_some_and(|own| !Arc::ptr_eq(own, round)) {
            return Err(stale());
        }
        cell.pod(self.object.uid()).ok_or_else(|| error(format!("{} is no longer in the cell", self.object.key())))
    }

    pub fn find_all(pods: &[Pod], round: &Arc<Round>, cell: &CellState) -> PyResult<Vec<omega_core::Pod>> {
        pods.iter().map(|pod| pod.find(round, cell)).collect()
    }

    /// Reads what no decision changes.
    fn fixed(&self) -> PyResult<&Object> {
        self.round.as_ref().map_or(Ok(()), |round| round.check()).map(|()| &self.object)
    }

    fn current<T>(&self, read: impl FnOnce(&Object) -> T) -> PyResult<T> {
        match &self.round {
            Some(round) => round.read(|cell| read(cell.object(self.object.uid()).unwrap_or(&self.object))),
            None => Ok(read(&self.object)),
        }
    }

    fn node_with(&self, id: impl FnOnce(&Object) -> Option<Uid>) -> PyResult<Option<Node>> {
        let round = self.round.as_ref().ok_or_else(|| error("only a plan's pod has nodes; use `node_name`"))?;
        let id = self.current(id)?;
        round.read(|cell| Some(Node::of(round, cell, cell.node(id?)?)))
    }
}

#[pymethods]
impl Pod {
    /// Its name.
    #[getter]
    fn name(&self) -> PyResult<&str> {
        Ok(self.fixed()?.name())
    }

    /// Its namespace, which is its tenant.
    #[getter]
    fn namespace(&self) -> PyResult<&str> {
        Ok(&self.fixed()?.key().namespace)
    }

    /// A number that no other pod ever has. `Plan.pod` finds the pod by it in a later round.
    #[getter]
    fn uid(&self) -> PyResult<u64> {
        Ok(self.fixed()?.uid().0)
    }

    /// What it asks for.
    #[getter]
    fn requests(&self) -> PyResult<Resources> {
        Ok(Resources(self.fixed()?.requests().clone()))
    }

    /// A copy of its labels.
    #[getter]
    fn labels(&self) -> PyResult<BTreeMap<String, String>> {
        Ok(convert::labels(self.fixed()?.labels()))
    }

    /// A copy of its annotations.
    #[getter]
    fn annotations(&self) -> PyResult<BTreeMap<String, String>> {
        Ok(convert::labels(self.fixed()?.annotations()))
    }

    /// Its priority. The higher may preempt the lower.
    #[getter]
    fn priority(&self) -> PyResult<i32> {
        Ok(self.fixed()?.priority().value)
    }

    /// The scheduler that it names.
    #[getter]
    fn scheduler(&self) -> PyResult<&str> {
        Ok(self.fixed()?.template().scheduler())
    }

    /// The name of its gang, or None.
    #[getter]
    fn gang(&self) -> PyResult<Option<String>> {
        Ok(self.fixed()?.gang_key().map(|gang| gang.name.to_string()))
    }

    /// Its owner, such as `Job/train`, or None.
    #[getter]
    fn owner(&self) -> PyResult<Option<String>> {
        Ok(self.fixed()?.owner().map(|owner| format!("{}/{}", owner.kind, owner.name)))
    }

    /// When it was created, on the clock of `Plan.now`.
    #[getter]
    fn created(&self) -> PyResult<f64> {
        Ok(seconds(self.fixed()?.created().time()))
    }

    /// The seconds after which it is stopped, or None.
    #[getter]
    fn limit(&self) -> PyResult<Option<f64>> {
        Ok(self.fixed()?.template().limit().map(|limit| limit.as_secs_f64()))
    }

    /// The seconds that its user expects it to run, or None.
    #[getter]
    fn estimate(&self) -> PyResult<Option<f64>> {
        Ok(self.fixed()?.estimate().map(|estimate| estimate.as_secs_f64()))
    }

    /// Whether it needs a node.
    #[getter]
    fn is_waiting(&self) -> PyResult<bool> {
        self.current(Object::is_waiting)
    }

    /// Whether it takes room on a node: it is placed, and has neither ended nor been told to stop.
    #[getter]
    fn is_running(&self) -> PyResult<bool> {
        self.current(Object::is_active)
    }

    /// `Pending`, `Running`, `Succeeded` or `Failed`, as its node last reported.
    #[getter]
    fn phase(&self) -> PyResult<String> {
        self.current(|pod| format!("{:?}", pod.phase()))
    }

    /// Why it was told to stop, such as `preempted`, or None.
    #[getter]
    fn stop_reason(&self) -> PyResult<Option<&'static str>> {
        self.current(|pod| pod.stop().map(|stop| stop.reason.as_str()))
    }

    /// When it was placed, or None.
    #[getter]
    fn placed(&self) -> PyResult<Option<f64>> {
        self.current(|pod| pod.placement().map(|placement| seconds(placement.stamp.time())))
    }

    /// The name of the node that it was placed on, or None.
    #[getter]
    fn node_name(&self) -> PyResult<Option<String>> {
        self.current(|pod| pod.placement().map(|placement| placement.node_name.to_string()))
    }

    /// The node that it was placed on, or None.
    #[getter]
    fn node(&self) -> PyResult<Option<Node>> {
        self.node_with(|pod| Some(pod.placement()?.node))
    }

    /// Whether room is held for it.
    #[getter]
    fn holds_room(&self) -> PyResult<bool> {
        self.current(|pod| pod.held_node().is_some())
    }

    /// The node on which room is held for it, or None.
    #[getter]
    fn held_node(&self) -> PyResult<Option<Node>> {
        self.node_with(Object::held_node)
    }

    /// Returns all of it, as `omega get -o json` does.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::from_json(py, &self.current(omega_api::json::object_to_json)?)
    }

    fn __eq__(&self, other: &Pod) -> bool {
        self.object.uid() == other.object.uid()
    }

    fn __hash__(&self) -> u64 {
        self.object.uid().0
    }

    fn __repr__(&self) -> String {
        format!("<Pod {}/{}>", self.object.key().namespace, self.object.name())
    }
}
