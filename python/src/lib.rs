//! The native part of the Python package `omega`. It lends Rust's plans to Python, and has no rule, mirror or retry of
//! its own.
//!
//! The comments on exported items are Python's docstrings. `omega/_native.pyi` has their types.

mod convert;
mod errors;
mod flags;
mod journal;
mod loan;
mod metrics;
mod node;
mod plan;
mod pod;
mod resources;
mod round;
mod serve;
mod sim;
mod testing;
mod worker;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::errors::{Error, Outcome, Refused, StaleError};
    #[pymodule_export]
    use crate::journal::Journal;
    #[pymodule_export]
    use crate::metrics::{Counter, Gauge};
    #[pymodule_export]
    use crate::node::Node;
    #[pymodule_export]
    use crate::plan::{Gang, Job, Plan, Scope, admit, batch, load, preference, service, slack, weighted};
    #[pymodule_export]
    use crate::pod::Pod;
    #[pymodule_export]
    use crate::resources::Resources;
    #[pymodule_export]
    use crate::serve::Program;
    #[pymodule_export]
    use crate::sim::{Report, simulate, simulator_main};
    #[pymodule_export]
    use crate::testing::{TestCell, check_ready};
    #[pymodule_export]
    use crate::worker::{Turn, Worker};
}
