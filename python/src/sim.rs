//! The simulator, with policies that are written in Python.

use std::collections::BTreeMap;
use std::path::PathBuf;

use numpy::IntoPyArray;
use omega_sim::{Case, Figures, JobOutcome, Run, Scenario, Simulator};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::{Value, json};

use crate::convert::from_json;
use crate::flags::{self, Flag};
use crate::worker::{Caller, Worker};

/// The flags of each policy, by its name.
type Policies = BTreeMap<String, Vec<Flag>>;

fn simulator(caller: &Caller, policies: Policies) -> Simulator {
    policies.into_iter().fold(Simulator::new(), |simulator, (name, own)| {
        let (command, caller, policy) =
            (flags::add_to(clap::Command::new("policy"), &own), caller.clone(), name.clone());
        let read = move |matches: &clap::ArgMatches| Ok(flags::read(&own, matches));
        simulator.policy_with_flags(&name, command, read, move |settings| caller.scheduler(&policy, settings))
    })
}

/// What to simulate. `omega/sim.py` describes the fields.
#[derive(FromPyObject)]
pub struct Request {
    path: PathBuf,
    /// The scenario, if it is not in the file.
    text: Option<String>,
    changes: Vec<String>,
    variants: Vec<String>,
    seed: Option<u64>,
    threads: usize,
    placements: bool,
    is_one_run: bool,
}

impl Request {
    fn scenario(&self) -> omega_sim::Result<Scenario> {
        let [changes, variants] =
            [&self.changes, &self.variants].map(|it| Vec::from_iter(it.iter().map(String::as_str)));
        let mut scenario = match &self.text {
            Some(text) => Scenario::parse(&self.path, text, &changes)?,
            None => Scenario::read(&self.path, &changes)?,
        };
        if !variants.is_empty() {
            scenario = scenario.only(&variants)?;
        }
        Ok(self.seed.into_iter().fold(scenario, Scenario::only_seed))
    }
}

/// Starts a simulation, whose result is a `Report`.
#[pyfunction]
pub fn simulate(request: Request, policies: Policies) -> PyResult<Worker> {
    Worker::start(move |caller| {
        let scenario = request.scenario().map_err(|error| error.to_string())?;
        if request.is_one_run && scenario.run_count() > 1 {
            return Err(format!("the scenario has {} cases; choose one variant, and no sweep", scenario.run_count()));
        }
        let mut simulator = simulator(&caller, policies).threads(request.threads).with_jobs();
        if request.placements {
            simulator = simulator.with_placements();
        }
        simulator.on_progress(move |_| caller.check()).run(&scenario).map(Report).map_err(|error| error.to_string())
    })
}

/// Starts the command line of `omega sim`, whose result is the exit code.
#[pyfunction]
pub fn simulator_main(arguments: Vec<String>, policies: Policies) -> PyResult<Worker> {
    Worker::start(move |caller| Ok(simulator(&caller, policies).main_with(arguments)))
}

/// What a simulation found.
#[pyclass(frozen, module = "omega._native")]
pub struct Report(omega_sim::Report);

/// A row of a table, with the case and the run that it belongs to.
type Row<'a, T> = (&'a Case, &'a Run, T);

impl Report {
    fn rows<'a, T, I: Iterator<Item = T>>(&'a self, of: impl Fn(&'a Run) -> I) -> Vec<Row<'a, T>> {
        let runs = self.0.cases.iter().flat_map(|case| case.runs.iter().map(move |run| (case, run)));
        runs.flat_map(|(case, run)| of(run).map(move |row| (case, run, row))).collect()
    }
}

/// Returns the columns that say which run each row belongs to.
fn run_columns<'py, T>(py: Python<'py>, rows: &[Row<T>]) -> PyResult<Bound<'py, PyDict>> {
    let columns = PyDict::new(py);
    columns.set_item("variant", Vec::from_iter(rows.iter().map(|(case, ..)| &case.variant)))?;
    columns.set_item("value", from_json(py, &Value::from_iter(rows.iter().map(|(case, ..)| case.value.clone())))?)?;
    columns.set_item("seed", Vec::from_iter(rows.iter().map(|(_, run, _)| run.seed)).into_pyarray(py))?;
    Ok(columns)
}

#[pymethods]
impl Report {
    /// Returns the columns of a table with a row for each job of each run.
    fn jobs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let rows = self.rows(|run| run.jobs.iter());
        let (columns, jobs) = (run_columns(py, &rows)?, || rows.iter().map(|(.., job)| *job));
        let numbers = |of: fn(&JobOutcome) -> Option<f64>| {
            Vec::from_iter(jobs().map(|job| of(job).unwrap_or(f64::NAN))).into_pyarray(py)
        };
        columns.set_item("id", Vec::from_iter(jobs().map(|job| job.id.as_str())))?;
        columns.set_item("tenant", Vec::from_iter(jobs().map(|job| job.tenant.as_str())))?;
        columns.set_item("scheduler", Vec::from_iter(jobs().map(|job| job.scheduler.as_str())))?;
        columns.set_item("arrival", numbers(|job| Some(job.arrival)))?;
        columns.set_item("start", numbers(|job| job.start))?;
        columns.set_item("end", numbers(|job| job.end))?;
        columns.set_item("evictions", Vec::from_iter(jobs().map(|job| job.evictions as i64)).into_pyarray(py))?;
        columns.set_item("lost_seconds", numbers(|job| Some(job.lost_seconds)))?;
        Ok(columns)
    }

    /// Returns the columns of a table with a row for each scheduler of each run, and one for its whole cell.
    fn figures<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let rows =
            self.rows(|run| run.schedulers.iter().map(|(name, it)| (name.as_str(), it)).chain([("(cell)", &run.cell)]));
        let columns = run_columns(py, &rows)?;
        columns.set_item("scheduler", Vec::from_iter(rows.iter().map(|(.., (scheduler, _))| *scheduler)))?;
        let named = Vec::from_iter(rows.iter().map(|(.., (_, figures))| Figures::named(figures)));
        for (position, (name, _)) in named.first().into_iter().flatten().enumerate() {
            columns.set_item(name, Vec::from_iter(named.iter().map(|row| row[position].1)).into_pyarray(py))?;
        }
        Ok(columns)
    }

    /// Returns what `omega sim run -o json` prints.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        from_json(py, &json!(self.0))
    }

    /// Returns a page with the plots and the table.
    fn to_html(&self) -> String {
        self.0.to_html()
    }

    /// What was left out of the input, or is only approximate.
    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.0.warnings.clone()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}
