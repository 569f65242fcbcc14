//! A report as tables.

use std::fmt;

use omega_api::text::{counted, plain, printable};
use omega_inspect::display::Table;

use super::{Case, Figures, Report, TenantFigures};

/// The name in the row for the whole cell. No scheduler can have it.
pub const CELL: &str = "(cell)";
/// How many tenants of each case a terminal shows. A log can have hundreds.
const TENANTS_PRINTED: usize = 5;

/// The fields of a row, each with its column's heading.
pub type Row = Vec<(&'static str, String)>;

/// Formats a number with about three significant digits, but keeps all digits before the point.
pub fn rounded(value: f64) -> String {
    match value.abs() {
        _ if !value.is_finite() => "-".into(),
        size if size >= 100.0 || value.fract() == 0.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        1.0.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

fn seconds(time: f64) -> String {
    if time.is_infinite() { "never".into() } else { rounded(time) + if time.is_nan() { "" } else { "s" } }
}

fn percent(part: f64) -> String {
    if part.is_finite() { format!("{}%", rounded(100.0 * part)) } else { "-".into() }
}

pub fn value_of(case: &Case) -> String {
    case.value.as_ref().map(plain).unwrap_or_default()
}

/// Returns the rows below a row of headings, or nothing if there are none.
pub fn with_headings(rows: Vec<Row>) -> Vec<Vec<String>> {
    let headings = rows.first().map(|row| row.iter().map(|(heading, _)| (*heading).into()).collect());
    headings.into_iter().chain(rows.into_iter().map(|row| row.into_iter().map(|(_, field)| field).collect())).collect()
}

/// Returns each scheduler's figures, and then the cell's if they say more.
fn schedulers_of(case: &Case) -> impl Iterator<Item = (&str, &Figures)> {
    let has_more =
        case.schedulers.len() != 1 || case.schedulers.values().any(|it| it.cpu_utilisation < case.cell.cpu_utilisation);
    case.schedulers.iter().map(|(name, it)| (name.as_str(), it)).chain(has_more.then_some((CELL, &case.cell)))
}

impl Report {
    /// Returns the tables that have any rows, each with its headings first.
    pub(super) fn tables(&self, most_tenants: usize) -> Vec<Vec<Vec<String>>> {
        let has_gpus = self.cases.iter().any(|case| !case.cell.gpu_utilisation.is_nan());
        let has_ends = self.cases.iter().any(|case| !case.cell.completion_mean_s.is_nan() || case.cell.evictions > 0.0);
        let tables = [
            self.table(|case| schedulers_of(case).map(|(name, it)| placement_row(name, it, has_gpus)).collect()),
            self.table(|case| schedulers_of(case).filter(|_| has_ends).map(completion_row).collect()),
            self.table(|case| tenant_rows(case, most_tenants)),
            self.table(|case| Vec::from_iter(usage_row(&case.cell))),
        ];
        tables.into_iter().filter(|rows| !rows.is_empty()).collect()
    }

    /// Returns the rows of every case, with columns that say which case each is from.
    fn table(&self, rows_of: impl Fn(&Case) -> Vec<Row>) -> Vec<Vec<String>> {
        let (mut rows, has_variants) = (Vec::new(), self.cases.iter().any(|case| !case.variant.is_empty()));
        for case in &self.cases {
            let variant = has_variants.then(|| ("VARIANT", case.variant.clone()));
            let keys =
                Row::from_iter(variant.into_iter().chain(self.sweep.as_ref().map(|_| ("VALUE", value_of(case)))));
            rows.extend(rows_of(case).into_iter().map(|row| [keys.clone(), row].concat()));
        }
        with_headings(rows)
    }

    /// Describes one unplaced job of each case, from the first seed that has any.
    pub(super) fn remarks(&self) -> Vec<String> {
        let remark = |case: &Case| {
            let (run, first) = case.runs.iter().find_map(|run| Some((run, run.unplaced.first()?)))?;
            let label = [case.variant.clone(), value_of(case), format!("seed {}", run.seed)];
            let label = Vec::from_iter(label.into_iter().filter(|part| !part.is_empty())).join(", ");
            let jobs = counted((run.cell.jobs - run.cell.jobs_placed).max(1.0) as usize, "job");
            Some(format!(
                "{label}: {jobs} not placed. The first is {} of {}: {}",
                first.pod, first.scheduler, first.reason
            ))
        };
        self.cases.iter().filter_map(remark).collect()
    }
}

fn placement_row(name: &str, it: &Figures, has_gpus: bool) -> Row {
    let utilisation = |part: f64| if part.is_finite() { format!("{:.1}%", 100.0 * part) } else { "-".into() };
    let mut row = vec![
        ("SCHEDULER", name.into()),
        ("JOBS", rounded(it.jobs)),
        ("PLACED", rounded(it.jobs_placed)),
        ("WAIT", seconds(it.wait_mean_s)),
        ("START", seconds(it.start_mean_s)),
        ("BUSYNESS", rounded(it.busyness)),
        ("CONFLICTS", rounded(it.conflict_fraction)),
        ("CPU", utilisation(it.cpu_utilisation)),
    ];
    row.extend(has_gpus.then(|| ("GPU", utilisation(it.gpu_utilisation))));
    row.extend([("PREEMPTIONS", rounded(it.preemptions)), ("FAIRNESS", rounded(it.fairness))]);
    row
}

fn completion_row((name, it): (&str, &Figures)) -> Row {
    vec![
        ("SCHEDULER", name.into()),
        ("FINISHED", rounded(it.jobs_finished)),
        ("LATEST-START", seconds(it.start_max_s)),
        ("COMPLETION", seconds(it.completion_mean_s)),
        ("SLOWDOWN", rounded(it.slowdown_mean)),
        ("MAKESPAN", seconds(it.makespan_s)),
        ("EVICTIONS", rounded(it.evictions)),
        ("LOST", percent(it.lost_work)),
    ]
}

/// Returns a row for each of up to `most` tenants, the highest slowdown first. A lone tenant needs none.
fn tenant_rows(case: &Case, most: usize) -> Vec<Row> {
    let mut tenants = Vec::from_iter(case.tenants.iter().filter(|_| case.tenants.len() > 1));
    // `max` turns NaN into zero, so that tenants without a slowdown come last.
    tenants.sort_by(|a, b| b.1.slowdown_mean.max(0.0).total_cmp(&a.1.slowdown_mean.max(0.0)));
    let row = |(name, it): (&String, &TenantFigures)| {
        vec![
            ("TENANT", name.clone()),
            ("JOBS", rounded(it.jobs)),
            ("FINISHED", rounded(it.jobs_finished)),
            ("CPU-HOURS", rounded(it.cpu_hours)),
            ("START", seconds(it.start_mean_s)),
            ("COMPLETION", seconds(it.completion_mean_s)),
            ("SLOWDOWN", rounded(it.slowdown_mean)),
            ("EVICTIONS", rounded(it.evictions)),
            ("LOST", percent(it.lost_work)),
        ]
    };
    tenants.into_iter().take(most).map(row).collect()
}

/// Returns the figures of overcommit, if usage was read.
fn usage_row(it: &Figures) -> Option<Row> {
    (!it.cpu_overruns.is_nan()).then(|| {
        vec![
            ("CPU-USED", percent(it.cpu_usage)),
            ("RECLAIMED", percent(it.reclaimed_work)),
            ("BORROWERS-EVICTED", rounded(it.borrowers_evicted)),
            ("PRODUCTION-EVICTED", rounded(it.production_evicted)),
            ("OVER-CPU", percent(it.cpu_overruns)),
            ("OVER-MEMORY", percent(it.memory_overruns)),
        ]
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |rows: Vec<Vec<String>>| {
            let mut table = Table::default();
            rows.into_iter().for_each(|row| table.row(row));
            table.take()
        };
        write!(f, "{}", Vec::from_iter(self.tables(TENANTS_PRINTED).into_iter().map(text)).join("\n"))?;
        let mut remarks = self.remarks();
        if self.cases.iter().any(|case| case.tenants.len() > TENANTS_PRINTED) {
            let shown = format!("These are the {TENANTS_PRINTED} tenants with the highest slowdown");
            remarks.insert(0, format!("{shown}. JSON and the HTML page have them all."));
        }
        write!(f, "{}", if remarks.is_empty() { "" } else { "\n" })?;
        remarks.iter().try_for_each(|remark| writeln!(f, "{}", printable(remark)))
    }
}
