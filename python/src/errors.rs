//! How failures reach Python.

use std::any::Any;
use std::fmt::Display;

use omega_core::{Refusal, WhyNot};
use pyo3::create_exception;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

create_exception!(omega, Error, PyException, "Omega cannot do what was asked. The message names the cause.");
create_exception!(omega, StaleError, Error, "A plan, or one of its pods or nodes, was used after its round.");
create_exception!(
    omega,
    Refused,
    Error,
    "The rules forbid a decision. `rule` names the rule, such as `capacity`, and `node` the node if there is one."
);

pub fn error(cause: impl Display) -> PyErr {
    Error::new_err(cause.to_string())
}

pub fn refused(refusal: &Refusal) -> PyErr {
    let error = Refused::new_err(refusal.to_string());
    let described = Python::attach(|py| {
        error.value(py).setattr("rule", refusal.rule().as_str())?;
        error.value(py).setattr("node", refusal.node().map(|node| node.as_str()))
    });
    described.err().unwrap_or(error)
}

pub fn message_of(panic: &Box<dyn Any + Send>) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// The result of a search for room. It is true if the search succeeded, and otherwise says why not.
#[pyclass(frozen, module = "omega")]
pub struct Outcome(pub Result<(), WhyNot>);

#[pymethods]
impl Outcome {
    /// The reason in words that suit `Plan.leave_waiting`. It is empty after a success.
    #[getter]
    fn reason(&self) -> String {
        self.0.as_ref().err().map(WhyNot::to_string).unwrap_or_default()
    }

    /// A fixed word for the reason, such as `no-victims` or `budget`. It is `ok` after a success.
    #[getter]
    fn code(&self) -> &'static str {
        self.0.as_ref().err().map_or("ok", WhyNot::as_str)
    }

    fn __bool__(&self) -> bool {
        self.0.is_ok()
    }

    fn __repr__(&self) -> String {
        format!("<Outcome {}>", self.code())
    }
}
