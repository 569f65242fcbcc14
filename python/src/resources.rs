//! Amounts of resources.

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;

/// Refuses a name that no resource can have, since it would read as zero.
pub fn check_name(resource: &str) -> PyResult<()> {
    let is_standard =
        ["cpu", "memory", "pods", "ephemeral-storage"].contains(&resource) || resource.starts_with("hugepages-");
    match is_standard || resource.contains('/') {
        true => Ok(()),
        false => Err(PyKeyError::new_err(format!(
            "{resource} is no resource; write cpu, memory, pods, or one like nvidia.com/gpu"
        ))),
    }
}

/// Amounts of resources, as they were when they were read. `amounts["nvidia.com/gpu"]` gives any resource, and 0 for one
/// that is absent. CPUs and GPUs count in thousandths, and memory in bytes.
#[pyclass(frozen, mapping, eq, hash, module = "omega")]
#[derive(PartialEq, Hash)]
pub struct Resources(pub omega_core::Resources);

#[pymethods]
impl Resources {
    /// CPU, in thousandths of a core.
    #[getter]
    fn cpu(&self) -> u64 {
        self.0.cpu
    }

    /// Memory, in bytes.
    #[getter]
    fn memory(&self) -> u64 {
        self.0.memory
    }

    /// A count of pods. Each pod asks for one.
    #[getter]
    fn pods(&self) -> u64 {
        self.0.pods
    }

    /// The GPUs of all kinds together, in thousandths of a device.
    #[getter]
    fn gpu(&self) -> u64 {
        self.0.iter().filter(|(resource, _)| omega_core::is_gpu(resource)).map(|(_, amount)| amount).sum()
    }

    /// Returns the names of the resources that are not zero. With it, `dict(amounts)` works.
    fn keys(&self) -> Vec<&str> {
        self.0.iter().map(|(resource, _)| resource).collect()
    }

    /// Whether `room` has at least as much of each resource.
    fn fits_in(&self, room: &Resources) -> bool {
        self.0.fits_in(&room.0)
    }

    fn __getitem__(&self, resource: &str) -> PyResult<u64> {
        let amount = self.0.get(resource);
        if amount > 0 { Ok(amount) } else { check_name(resource).map(|()| 0) }
    }

    fn __repr__(&self) -> String {
        format!("<Resources {}>", self.0)
    }
}
