//! A plan as NumPy arrays, for solvers. A node's row or column is its index.

use std::collections::{BTreeMap, BTreeSet};

use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods};
use omega_core::collections::HashMap;
use omega_core::{CellState, ClassId, Resources};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::Plan;
use crate::errors::refused;
use crate::node::NodeArgument;
use crate::pod::Pod;

const COMMON_RESOURCES: [&str; 3] = ["cpu", "memory", "pods"];
/// The limit on the entries of a table of feasibility, each of which takes a byte.
const MAX_ENTRIES: usize = 1 << 30;
/// The node index that leaves a pod waiting.
const NO_NODE: i64 = -1;

type Table<'py, T> = PyResult<Bound<'py, PyArray2<T>>>;

fn resources_of(cell: &CellState) -> Vec<String> {
    let offered = cell.nodes().iter().flat_map(|node| node.allocatable().iter().map(|(resource, _)| resource));
    let others = BTreeSet::from_iter(offered.filter(|resource| !COMMON_RESOURCES.contains(resource)));
    COMMON_RESOURCES.into_iter().chain(others).map(String::from).collect()
}

/// Returns the amounts row by row. They are signed, so that a difference in NumPy does not wrap.
fn amounts<'a>(rows: impl Iterator<Item = &'a Resources>, columns: &[String]) -> Vec<i64> {
    rows.flat_map(|row| columns.iter().map(|resource| i64::try_from(row.get(resource)).unwrap_or(i64::MAX))).collect()
}

impl Plan {
    fn columns(&self, resources: Option<Vec<String>>) -> PyResult<Vec<String>> {
        let Some(resources) = resources else { return self.resources() };
        resources.iter().try_for_each(|resource| crate::resources::check_name(resource)).map(|()| resources)
    }

    fn node_table<'py>(
        &self,
        py: Python<'py>,
        resources: Option<Vec<String>>,
        of: fn(&omega_core::Node) -> &Resources,
    ) -> Table<'py, i64> {
        let columns = self.columns(resources)?;
        let (rows, table) =
            self.round.read(|cell| (cell.nodes().len(), amounts(cell.nodes().iter().map(of), &columns)))?;
        table.into_pyarray(py).reshape([rows, columns.len()])
    }
}

#[pymethods]
impl Plan {
    /// The default columns of `free`, `allocatable` and `requests`: `cpu`, `memory` and `pods`, and then the other resources
    /// that any node offers, by name.
    #[getter]
    fn resources(&self) -> PyResult<Vec<String>> {
        self.round.read(resources_of)
    }

    /// Returns what is free now, with a row for each node and a column for each resource.
    #[pyo3(signature = (resources = None))]
    fn free<'py>(&self, py: Python<'py>, resources: Option<Vec<String>>) -> Table<'py, i64> {
        self.node_table(py, resources, omega_core::Node::free)
    }

    /// Returns what the nodes offer in all, with a row for each node and a column for each resource.
    #[pyo3(signature = (resources = None))]
    fn allocatable<'py>(&self, py: Python<'py>, resources: Option<Vec<String>>) -> Table<'py, i64> {
        self.node_table(py, resources, omega_core::Node::allocatable)
    }

    /// Returns what the pods ask for, with a row for each pod and a column for each resource.
    #[pyo3(signature = (pods, resources = None))]
    fn requests<'py>(&self, py: Python<'py>, pods: Vec<Pod>, resources: Option<Vec<String>>) -> Table<'py, i64> {
        let (pods, columns) = (self.find_all(&pods)?, self.columns(resources)?);
        amounts(pods.iter().map(|pod| pod.requests()), &columns).into_pyarray(py).reshape([pods.len(), columns.len()])
    }

    /// Returns whether each pod by itself may go on each node now, with a row for each pod and a column for each node.
    fn feasibility<'py>(&self, py: Python<'py>, pods: Vec<Pod>) -> Table<'py, bool> {
        let (pods, nodes) = (self.find_all(&pods)?, self.round.read(|cell| cell.nodes().len())?);
        if pods.len().saturating_mul(nodes) > MAX_ENTRIES {
            let most = MAX_ENTRIES / nodes;
            return Err(PyValueError::new_err(format!(
                "on {nodes} nodes, ask for at most {most} pods, or for one of each class"
            )));
        }
        let table = self.round.search(|plan| {
            let (mut table, mut first_rows) =
                (Vec::with_capacity(pods.len() * nodes), HashMap::<ClassId, usize>::default());
            for pod in &pods {
                if let Some(start) = first_rows.get(&pod.class().id()) {
                    table.extend_from_within(*start..*start + nodes);
                    continue;
                }
                first_rows.insert(pod.class().id(), table.len());
                let fit = plan.cell().fit(pod.class());
                let all = plan.cell().nodes().iter().enumerate();
                table.extend(all.map(|(index, node)| plan.reach().contains(index) && fit.on(node)));
            }
            table
        })?;
        table.into_pyarray(py).reshape([pods.len(), nodes])
    }

    /// Returns a number for each pod, which is the same for pods that the rules cannot tell apart. The numbers count from 0,
    /// in the order in which they first appear.
    fn classes<'py>(&self, py: Python<'py>, pods: Vec<Pod>) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let mut numbers = HashMap::<ClassId, i64>::default();
        let number = |pod: omega_core::Pod| {
            let next = numbers.len() as i64;
            *numbers.entry(pod.class().id()).or_insert(next)
        };
        Ok(Vec::from_iter(self.find_all(&pods)?.into_iter().map(number)).into_pyarray(py))
    }

    /// Places each pod on the node at the same position of `nodes`, in order. The index -1 leaves a pod waiting.
    ///
    /// Returns the placements that the rules refused, by position. The others stay.
    fn place_all(&self, pods: Vec<Pod>, nodes: Vec<NodeArgument>) -> PyResult<BTreeMap<usize, PyErr>> {
        if pods.len() != nodes.len() {
            let (pods, nodes) = (pods.len(), nodes.len());
            return Err(PyValueError::new_err(format!(
                "there are {pods} pods and {nodes} nodes; give one node, or -1, for each pod"
            )));
        }
        let id = |node| if let &NodeArgument::Index(NO_NODE) = node { Ok(None) } else { self.id(node).map(Some) };
        let (pods, ids) = (self.find_all(&pods)?, nodes.iter().map(id).collect::<PyResult<Vec<_>>>()?);
        let refusals = self.round.decide(|plan| {
            let pairs = pods.iter().zip(ids).enumerate();
            Vec::from_iter(pairs.filter_map(|(position, (pod, node))| Some((position, plan.place(pod, node?).err()?))))
        })?;
        Ok(refusals.iter().map(|(position, refusal)| (*position, refused(refusal))).collect())
    }
}
