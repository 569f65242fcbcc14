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
const JOB_NUMBER: usize = 0;
const SUBMIT_TIME: usize = 1;
const RUN_TIME: usize = 3;
const PROCESSORS_ALLOCATED: usize = 4;
const PROCESSORS_REQUESTED: usize = 7;
const TIME_REQUESTED: usize = 8;
const USER: usize = 11;

const UNKNOWN: f64 = -1.0;

pub struct Job {
    pub number: f64,
    pub submitted: Duration,
    pub duration: Duration,
    /// The time that the user requested.
    pub limit: Option<Duration>,
    pub processors: u64,
    pub user: Option<u64>,
}

pub struct Log {
    /// The jobs by submit time and then by number. The order of the rows is not kept, since it may be that of the jobs'
    /// ends, which no policy may learn.
    pub jobs: Vec<Job>,
    pub warnings: Vec<String>,
}

pub fn read(text: &Text) -> Result<Log> {
    let (mut jobs, mut skipped, mut overrunning) = (Vec::new(), Vec::new(), Vec::new());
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
        let limit = known(TIME_REQUESTED, MAX_SECONDS)?.filter(|seconds| *seconds > 0.0);
        let (Some(submitted), Some(duration), Some(processors)) =
            (known(SUBMIT_TIME, MAX_SECONDS)?, known(RUN_TIME, MAX_SECONDS)?, processors)
        else {
            skipped.push(line);
            continue;
        };
        if limit.is_some_and(|limit| duration > limit.ceil()) {
            overrunning.push(line);
        }
        jobs.push(Job {
            number: numbers[JOB_NUMBER],
            submitted: Duration::from_secs_f64(submitted),
            duration: Duration::from_secs_f64(duration),
            limit: limit.map(Duration::from_secs_f64),
            processors: processors.ceil() as u64,
            user: known(USER, u32::MAX.into())?.map(|user| user as u64),
        });
    }
    jobs.sort_by(|a, b| a.submitted.cmp(&b.submitted).then(a.number.total_cmp(&b.number)));
    let warning = |(lines, problem): (Vec<usize>, &str)| {
        let problem = format!("{problem}: {}, from this one on", lines.len());
        Some(Error::at(&text.file, *lines.first()?, "", problem, "").to_string())
    };
    let oddities = [
        (skipped, "jobs with no run time or no processors are left out"),
        (overrunning, "jobs that ran for longer than their requested time end at that limit"),
    ];
    Ok(Log { jobs: text.unless_empty(jobs)?, warnings: oddities.into_iter().filter_map(warning).collect() })
}
