//! Logs in the Standard Workload Format: 18 numbers on a line, with -1 for what is unknown.

use std::time::Duration;

use omega_cell::limits::MAX_REPLICAS;
use omega_cell::quoted;

use super::Text;
use crate::scenario::MAX_SECONDS;
use crate::{Error, Result};

const FIELDS: [&str; 18] = [
    "job number",
    "submit time",
    "wait time",
    "run time",
    "processors allocated",
    "CPU time",
    "memory used",
    "processors requested",
    "time requested",
    "memory requested",
    "status",
    "user",
    "group",
    "executable",
    "queue",
    "partition",
    "preceding job",
    "think time",
];
// These are indexes into `FIELDS`.
const SUBMIT_TIME: usize = 1;
const RUN_TIME: usize = 3;
const PROCESSORS_ALLOCATED: usize = 4;
const PROCESSORS_REQUESTED: usize = 7;
const USER: usize = 11;

const UNKNOWN: f64 = -1.0;

pub struct Job {
    pub submitted: Duration,
    pub duration: Duration,
    pub processors: u64,
    pub user: Option<u64>,
}

pub struct Log {
    pub jobs: Vec<Job>,
    /// Says how many rows have no run time or no processors, as those of cancelled jobs do.
    pub warning: Option<String>,
}

pub fn read(text: &Text) -> Result<Log> {
    let (mut jobs, mut skipped) = (Vec::new(), Vec::new());
    for (line, row) in text.lines().filter(|(_, row)| !row.starts_with(';')) {
        let error = |field: usize, problem: String, remedy: &str| {
            Error::at(&text.file, line, FIELDS.get(field).unwrap_or(&""), problem, remedy)
        };
        let words: Vec<&str> = row.split_whitespace().collect();
        if words.len() != FIELDS.len() {
            return Err(error(
                words.len(),
                format!("the row has {} fields", words.len()),
                "give 18, with -1 for unknown",
            ));
        }
        let mut numbers = [0.0; FIELDS.len()];
        for (field, word) in words.into_iter().enumerate() {
            let number = word.parse().ok().filter(|number: &f64| number.is_finite());
            numbers[field] =
                number.ok_or_else(|| error(field, format!("{} is no number", quoted(word)), "write one, or -1"))?;
        }
        let known = |field: usize, most: f64| match numbers[field] {
            UNKNOWN if field != SUBMIT_TIME => Ok(None),
            number if (0.0..=most).contains(&number) => Ok(Some(number)),
            number => Err(error(field, format!("{number} is out of range"), &format!("write one from 0 to {most}"))),
        };
        let processors = known(PROCESSORS_ALLOCATED, MAX_REPLICAS as f64)?
            .or(known(PROCESSORS_REQUESTED, MAX_REPLICAS as f64)?)
            .filter(|count| *count > 0.0);
        match (known(SUBMIT_TIME, MAX_SECONDS)?, known(RUN_TIME, MAX_SECONDS)?, processors) {
            (Some(submitted), Some(duration), Some(processors)) => jobs.push(Job {
                submitted: Duration::from_secs_f64(submitted),
                duration: Duration::from_secs_f64(duration),
                processors: processors.ceil() as u64,
                user: known(USER, u32::MAX.into())?.map(|user| user as u64),
            }),
            _ => skipped.push(line),
        }
    }
    let warning = skipped.first().map(|line| {
        let problem =
            format!("jobs with no run time or no processors are left out: {}, from this one on", skipped.len());
        Error::at(&text.file, *line, "", problem, "").to_string()
    });
    Ok(Log { jobs: text.unless_empty(jobs)?, warning })
}
