//! A report as CSV.

use omega_api::text::printable;

use super::table::{CELL, Row, value_of, with_headings};
use super::{Case, JobOutcome, Report, Run};

const JOB_COLUMNS: [&str; 11] =
    ["id", "tenant", "arrival", "start", "end", "evictions", "lost_seconds", "scheduler", "variant", "value", "seed"];

/// Formats rows as CSV. A field that a spreadsheet would take for a formula is escaped as text.
pub fn csv(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let as_text = |field: String| if field.starts_with(['=', '+', '-', '@']) { format!("'{field}") } else { field };
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.iter().map(|field| as_text(printable(field)))).expect("rows of one length, in memory");
    }
    String::from_utf8_lossy(&writer.into_inner().expect("it is in memory")).into_owned()
}

fn number(value: f64) -> String {
    // Adding zero turns -0.0 into 0.0.
    if value.is_nan() { String::new() } else { (value + 0.0).to_string() }
}

impl Report {
    fn runs(&self) -> impl Iterator<Item = (&Case, &Run)> {
        self.cases.iter().flat_map(|case| case.runs.iter().map(move |run| (case, run)))
    }

    /// Returns every figure as CSV, with a row for each case, seed and scheduler.
    pub fn to_csv(&self) -> String {
        let mut rows = Vec::<Row>::new();
        for (case, run) in self.runs() {
            let schedulers = run.schedulers.iter().map(|(name, it)| (name.as_str(), it));
            for (name, figures) in schedulers.chain([(CELL, &run.cell)]) {
                let keys = [
                    ("variant", case.variant.clone()),
                    ("value", value_of(case)),
                    ("seed", run.seed.to_string()),
                    ("scheduler", name.into()),
                ];
                let figures = figures.named().into_iter().map(|(name, it)| (name, number(it)));
                rows.push(keys.into_iter().chain(figures).collect());
            }
        }
        csv(with_headings(rows))
    }

    /// Returns CSV with a row for each [`JobOutcome`] of each run. A job that did not start or end has an empty field
    /// there.
    pub fn jobs_to_csv(&self) -> String {
        let row = |case: &Case, run: &Run, job: &JobOutcome| {
            vec![
                job.id.to_string(),
                job.tenant.to_string(),
                number(job.arrival),
                job.start.map(number).unwrap_or_default(),
                job.end.map(number).unwrap_or_default(),
                job.evictions.to_string(),
                number(job.lost_seconds),
                job.scheduler.to_string(),
                case.variant.clone(),
                value_of(case),
                run.seed.to_string(),
            ]
        };
        let rows = self.runs().flat_map(|(case, run)| run.jobs.iter().map(move |job| row(case, run, job)));
        csv([JOB_COLUMNS.map(String::from).into()].into_iter().chain(rows))
    }
}
