//! Runs a Python scheduler in a live cell.

use std::io::Write;

use clap::{CommandFactory, FromArgMatches};
use omega_core::{Config, SchedulerFlags};
use pyo3::exceptions::{PySystemExit, PyValueError};
use pyo3::prelude::*;
use serde_json::Value;

use crate::convert::{duration, from_json};
use crate::errors::error;
use crate::flags::{self, Flag, Settings};
use crate::worker::Worker;

type CommandLine = omega_core::Program<SchedulerFlags>;

/// A scheduler's command line. Bad usage and `--help` print, and raise `SystemExit`.
#[pyclass(module = "omega._native")]
pub struct Program {
    command_line: Option<CommandLine>,
    settings: Settings,
}

#[pymethods]
impl Program {
    #[new]
    fn new(arguments: Vec<String>, own_flags: Vec<Flag>) -> PyResult<Program> {
        let command = CommandLine::command().about("A scheduler for an Omega cell");
        let is_taken =
            |flag: &&Flag| flag.name == "help" || command.get_arguments().any(|it| it.get_long() == Some(&flag.long()));
        if let Some(flag) = own_flags.iter().find(is_taken) {
            return Err(PyValueError::new_err(format!("every scheduler has --{}; rename that parameter", flag.long())));
        }
        let matches = flags::add_to(command, &own_flags).try_get_matches_from(arguments);
        let read = |matches| Ok((CommandLine::from_arg_matches(&matches)?, flags::read(&own_flags, &matches)));
        let (command_line, settings) = matches.and_then(read).map_err(|problem| {
            drop(problem.print().and_then(|()| std::io::stdout().flush()));
            PySystemExit::new_err(problem.exit_code())
        })?;
        Ok(Program { command_line: Some(command_line), settings })
    }

    /// The values of the scheduler's own flags that were given.
    #[getter]
    fn settings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        from_json(py, &Value::Object(self.settings.clone()))
    }

    /// Connects to the cell and starts the runtime.
    fn start(&mut self, name: String, round_time: f64, usage_period: Option<f64>) -> PyResult<Worker> {
        let (round_time, usage_period) = (duration(round_time)?, usage_period.map(duration).transpose()?);
        let CommandLine { config, flags } = self.command_line.take().ok_or_else(|| error("it has started already"))?;
        let config = Config::load(config.as_deref()).map_err(error)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Worker::start(move |caller| {
            let mut scheduler = caller.scheduler(&name, Settings::new());
            (scheduler.round_time, scheduler.usage_period) = (round_time, usage_period);
            let served = flags.serve_until(caller.stop.cancelled(), &config, &name, scheduler);
            runtime.block_on(served).map_err(|error| error.to_string())
        })
    }
}
