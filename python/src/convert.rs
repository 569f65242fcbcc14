//! Plain values on their way between Rust and Python. In Python every time and duration is a number of seconds.

use std::collections::BTreeMap;
use std::time::Duration;

use omega_core::{Labels, Timestamp};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use serde_json::Value;

/// A time or a duration beyond this is a mistake, such as milliseconds given for seconds.
const MAX_SECONDS: f64 = 1e11;

pub fn seconds(time: Timestamp) -> f64 {
    time.0 as f64 / 1000.0
}

pub fn duration(seconds: f64) -> PyResult<Duration> {
    match (0.0..=MAX_SECONDS).contains(&seconds) {
        true => Ok(Duration::from_millis((seconds * 1000.0).round() as u64)),
        false => Err(PyValueError::new_err(format!("{seconds} is no number of seconds from 0 to {MAX_SECONDS:e}"))),
    }
}

pub fn time(seconds: f64) -> PyResult<Timestamp> {
    Ok(Timestamp(0) + duration(seconds)?)
}

pub fn labels(labels: &Labels) -> BTreeMap<String, String> {
    labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub fn from_json<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    py.import("json")?.call_method1("loads", (value.to_string(),))
}

pub fn to_json(value: &Bound<PyAny>) -> PyResult<Value> {
    let (py, strictly) = (value.py(), [("allow_nan", false)].into_py_dict(value.py())?);
    let text: String = py.import("json")?.call_method("dumps", (value,), Some(&strictly))?.extract()?;
    serde_json::from_str(&text).map_err(|error| PyValueError::new_err(error.to_string()))
}
