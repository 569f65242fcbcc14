//! An author's own metrics.

use pyo3::prelude::*;

use crate::errors::error;

/// The process's counter of this name, which `--metrics` serves beside the library's own.
#[pyclass(frozen, module = "omega")]
pub struct Counter(omega_core::Counter);

#[pymethods]
impl Counter {
    #[new]
    fn new(name: &str, help: &str) -> PyResult<Counter> {
        omega_core::Counter::new(name, help).map(Counter).map_err(error)
    }

    /// Adds to the count. A negative amount counts as zero.
    #[pyo3(signature = (amount = 1.0))]
    fn add(&self, amount: f64) {
        self.0.add(amount);
    }

    /// Returns the count.
    fn get(&self) -> f64 {
        self.0.get()
    }
}

/// The process's gauge of this name, which `--metrics` serves beside the library's own.
#[pyclass(frozen, module = "omega")]
pub struct Gauge(omega_core::Gauge);

#[pymethods]
impl Gauge {
    #[new]
    fn new(name: &str, help: &str) -> PyResult<Gauge> {
        omega_core::Gauge::new(name, help).map(Gauge).map_err(error)
    }

    /// Sets the figure.
    fn set(&self, value: f64) {
        self.0.set(value);
    }

    /// Returns the figure.
    fn get(&self) -> f64 {
        self.0.get()
    }
}
