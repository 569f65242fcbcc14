//! The batch tasks of Alibaba's trace of 2017.

use std::time::Duration;

use omega_cell::limits::MAX_REPLICAS;

use super::{Text, rows};
use crate::Result;

const MAX_CORES: f64 = 1e6;

/// A set of identical instances.
pub struct Task {
    pub submitted: Duration,
    pub duration: Duration,
    pub cores: f64,
    /// The memory of each instance, as a fraction of a machine's.
    pub memory: f64,
    pub instances: usize,
}

pub fn tasks(text: &Text) -> Result<Vec<Task>> {
    rows::read(text, &["submit_time", "duration", "cpu", "memory", "instances_num"], |row| {
        Ok(Task {
            submitted: row.seconds("submit_time")?,
            duration: row.seconds("duration")?,
            cores: row.number("cpu", MAX_CORES)?,
            memory: row.number("memory", 1.0)?,
            instances: row.whole("instances_num", MAX_REPLICAS)? as usize,
        })
    })
}
