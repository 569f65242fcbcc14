//! A node of a plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use omega_core::{CellState, Uid};
use pyo3::exceptions::{PyIndexError, PyTypeError};
use pyo3::prelude::*;

use crate::convert;
use crate::pod::Pod;
use crate::resources::Resources;
use crate::round::{Round, stale};

/// A node, with the plan's decisions so far. It lasts for one round.
#[pyclass(frozen, module = "omega")]
pub struct Node {
    round: Arc<Round>,
    index: usize,
    uid: Uid,
}

/// A node as a caller names it: by its handle, or by its index in `Plan.nodes`.
pub enum NodeArgument {
    Handle(Arc<Round>, usize),
    Index(i64),
}

impl FromPyObject<'_, '_> for NodeArgument {
    type Error = PyErr;

    fn extract(given: Borrowed<PyAny>) -> PyResult<NodeArgument> {
        if let Ok(node) = given.cast::<Node>() {
            return Ok(NodeArgument::Handle(node.get().round.clone(), node.get().index));
        }
        given.extract().map(NodeArgument::Index).map_err(|_| {
            PyTypeError::new_err(format!(
                "give a Node or its index as an integer, not {:?}; `plan.node` finds one by name",
                *given
            ))
        })
    }
}

impl NodeArgument {
    /// Returns the node's index and id in the cell of `round`.
    pub fn find(&self, round: &Arc<Round>, cell: &CellState) -> PyResult<(usize, Uid)> {
        let index = match self {
            NodeArgument::Handle(own, index) if Arc::ptr_eq(own, round) => *index as i64,
            NodeArgument::Handle(..) => return Err(stale()),
            NodeArgument::Index(index) => *index,
        };
        let found = usize::try_from(index).ok().and_then(|index| Some((index, cell.nodes().get(index)?.id())));
        found.ok_or_else(|| {
            PyIndexError::new_err(format!("no node has the index {index}; the cell has {}", cell.nodes().len()))
        })
    }
}

impl Node {
    /// Returns a handle for a node that was borrowed from `cell`.
    pub fn of(round: &Arc<Round>, cell: &CellState, node: &omega_core::Node) -> Node {
        Node { round: round.clone(), index: cell.index_of(node).expect("a node of this cell"), uid: node.id() }
    }

    pub fn read<T>(&self, read: impl FnOnce(&omega_core::Node) -> T) -> PyResult<T> {
        self.round.read(|cell| read(&cell.nodes()[self.index]))
    }

    pub fn round(&self) -> &Arc<Round> {
        &self.round
    }
}

#[pymethods]
impl Node {
    /// Its name.
    #[getter]
    fn name(&self) -> PyResult<String> {
        self.read(|node| node.name().to_string())
    }

    /// Its position in `Plan.nodes`, and so its row or column in the plan's arrays.
    #[getter]
    pub fn index(&self) -> PyResult<usize> {
        self.round.check().map(|()| self.index)
    }

    /// What no pod has requested.
    #[getter]
    fn free(&self) -> PyResult<Resources> {
        self.read(|node| Resources(node.free().clone()))
    }

    /// What its pods have requested.
    #[getter]
    fn used(&self) -> PyResult<Resources> {
        self.read(|node| Resources(node.used().clone()))
    }

    /// What it offers to pods in all.
    #[getter]
    fn allocatable(&self) -> PyResult<Resources> {
        self.read(|node| Resources(node.allocatable().clone()))
    }

    /// A copy of its labels.
    #[getter]
    fn labels(&self) -> PyResult<BTreeMap<String, String>> {
        self.read(|node| convert::labels(node.labels()))
    }

    /// Its taints, such as `spot=true:NoSchedule`.
    #[getter]
    fn taints(&self) -> PyResult<Vec<String>> {
        self.read(|node| node.taints().iter().map(ToString::to_string).collect())
    }

    /// Whether it is ready and not cordoned.
    #[getter]
    fn is_schedulable(&self) -> PyResult<bool> {
        self.read(|node| node.is_ready() && !node.is_cordoned())
    }

    /// The pods that take room on it, whichever scheduler placed them.
    #[getter]
    fn pods(&self) -> PyResult<Vec<Pod>> {
        self.round.read(|cell| Pod::all(&self.round, cell.pods_on(self.uid).filter(|pod| pod.is_active())))
    }

    /// Returns the free thousandths of each of its GPUs of one kind.
    #[pyo3(signature = (resource = "nvidia.com/gpu"))]
    fn free_devices(&self, resource: &str) -> PyResult<Vec<u64>> {
        self.read(|node| node.free_devices(resource).collect())
    }

    fn __eq__(&self, other: &Node) -> bool {
        self.uid == other.uid
    }

    fn __hash__(&self) -> u64 {
        self.uid.0
    }

    fn __repr__(&self) -> String {
        format!("<Node {}>", self.name().unwrap_or_else(|_| "of a past round".into()))
    }
}
