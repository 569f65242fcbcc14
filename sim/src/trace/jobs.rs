//! A plain table with one row for each job.

use std::time::Duration;

use omega_cell::limits::MAX_REPLICAS;
use omega_cell::{Key, Labels, Name, parse_duration, parse_quantity, quoted};
use serde_json::{Value, json};

use super::Text;
use super::rows::{self, Row};
use crate::objects::{self, GPU};
use crate::scenario::MAX_SECONDS;
use crate::{Error, Result};

const REQUIRED: [&str; 2] = ["arrival", "duration"];
const OPTIONAL: [&str; 10] =
    ["id", "tenant", "size", "cpu", "memory", "gpus", "limit", "estimate", "priority", "labels"];

pub struct Job {
    pub id: Option<Name>,
    pub tenant: Option<Name>,
    pub arrival: Duration,
    /// How long each pod runs, or `None` if it never ends.
    pub duration: Option<Duration>,
    pub pods: usize,
    /// The requests of each pod.
    pub requests: Value,
    pub limit: Option<Duration>,
    pub estimate: Option<Duration>,
    pub priority: Option<i32>,
    pub labels: Labels,
}

/// Reads the jobs, and warns of the columns that mean nothing here.
pub fn read(text: &Text, warnings: &mut Vec<String>) -> Result<Vec<Job>> {
    let mut unknown = None;
    let jobs = rows::read(text, &REQUIRED, |row| {
        let is_unknown = |name: &String| !REQUIRED.iter().chain(&OPTIONAL).any(|known| name == known);
        unknown.get_or_insert_with(|| Vec::from_iter(row.columns().filter(is_unknown).map(|name| quoted(&name))));
        job(row)
    })?;
    let known = format!("those are {}, {}", REQUIRED.join(", "), OPTIONAL.join(", "));
    if jobs.iter().all(|job| job.requests == json!({})) {
        return Err(Error::at(&text.file, 0, "", "no job asks for anything", "give a column cpu, memory or gpus"));
    }
    let unknown = unknown.filter(|names| !names.is_empty()).map(|names| names.join(", "));
    warnings
        .extend(unknown.map(|names| format!("{}: {names} is no column of a job, and is ignored; {known}", text.file)));
    Ok(jobs)
}

fn job(row: &Row) -> Result<Job> {
    let given = |column| Some(row.text(column)).filter(|text| !text.is_empty());
    if ["total", "sum"].iter().any(|word| row.text("id").eq_ignore_ascii_case(word)) {
        return Err(row.error("id", "this looks like a row of totals", "remove it, or give the job another id"));
    }
    let priority = given("priority").map(|text| {
        text.parse()
            .map_err(|_| row.error("priority", format!("{} is no priority", quoted(text)), "write a whole number"))
    });
    let job = Job {
        id: given("id").map(Name::from),
        tenant: given("tenant").map(Name::from),
        arrival: time(row, "arrival")?
            .ok_or_else(|| row.error("arrival", "this is empty", "write 0 or more seconds"))?,
        duration: time(row, "duration")?,
        pods: given("size").map_or(Ok(1), |_| row.whole("size", MAX_REPLICAS))? as usize,
        requests: requests(row)?,
        limit: time(row, "limit")?,
        estimate: time(row, "estimate")?,
        priority: priority.transpose()?,
        labels: labels(row)?,
    };
    let mut pod =
        objects::pod(Key::pod(job.tenant.as_deref().unwrap_or("default"), "job"), json!({}), job.requests.clone());
    pod.labels = job.labels.clone();
    pod.check().map_err(|invalid| {
        let columns = [("namespace", "tenant"), ("labels", "labels"), ("annotations", "labels")];
        let column = columns.iter().find(|(field, _)| invalid.field.contains(field)).map_or("gpus", |(_, it)| it);
        row.error(column, invalid.problem, invalid.remedy)
    })?;
    if job.pods == 0 { Err(row.error("size", "a job needs a pod", "write 1 or more")) } else { Ok(job) }
}

/// Reads seconds, or a duration such as `1h30m`.
fn time(row: &Row, column: &str) -> Result<Option<Duration>> {
    let text = row.decimal(column)?;
    if text.is_empty() || text.parse::<f64>().is_ok() {
        return row.optional_seconds(column);
    }
    let time = parse_duration(&text).filter(|time| time.as_secs_f64() <= MAX_SECONDS).map(Some);
    let problem = || format!("{} is no length of time", quoted(&text));
    time.ok_or_else(|| row.error(column, problem(), "write seconds, or a duration like 1h30m"))
}

fn requests(row: &Row) -> Result<Value> {
    let mut requests = json!({});
    for (column, resource) in [("cpu", "cpu"), ("memory", "memory"), ("gpus", GPU)] {
        let text = row.decimal(column)?;
        let amount = (!text.is_empty()).then(|| parse_quantity(resource, &text)).transpose();
        match amount.map_err(|invalid| row.error(column, invalid.problem, invalid.remedy))? {
            None | Some(0) => {}
            // No job needs less than a mebibyte, so such a number has lost its unit.
            Some(..1_048_576) if column == "memory" => {
                return Err(row.error(
                    column,
                    format!("{} is in bytes", quoted(&text)),
                    "give a unit, like 512Mi or 4Gi",
                ));
            }
            Some(_) => requests[resource] = json!(text),
        }
    }
    Ok(requests)
}

fn labels(row: &Row) -> Result<Labels> {
    let pairs = row.text("labels").split([' ', ',', ';', '|']).filter(|pair| !pair.is_empty());
    let problem = |pair| row.error("labels", format!("{} is no label", quoted(pair)), "write them like a=1 b=2");
    pairs.map(|pair| pair.split_once('=').ok_or_else(|| problem(pair))).collect()
}
