//! A report as rows.

use std::fmt;

use omega_api::text::{counted, plain, printable};
use omega_inspect::display::Table;

use super::{Case, Figures, Report};

/// The name in the row for the whole cell. No scheduler can have it.
const CELL: &str = "(cell)";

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

/// Formats rows as CSV. A field that a spreadsheet would take for a formula is escaped as text.
pub fn csv(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let as_text = |field: String| if field.starts_with(['=', '+', '-', '@']) { format!("'{field}") } else { field };
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.iter().map(|field| as_text(printable(field)))).expect("rows of one length, in memory");
    }
    String::from_utf8_lossy(&writer.into_inner().expect("it is in memory")).into_owned()
}

fn value_of(case: &Case) -> String {
    case.value.as_ref().map(plain).unwrap_or_default()
}

impl Report {
    /// Returns the table of the main figures, with its headings as the first row.
    pub(super) fn rows(&self) -> Vec<Vec<String>> {
        let has_gpus = self.cases.iter().any(|case| !case.cell.gpu_utilisation.is_nan());
        let has_variants = self.cases.iter().any(|case| !case.variant.is_empty());
        let percent = |part: f64| if part.is_finite() { format!("{:.1}%", 100.0 * part) } else { "-".into() };
        let seconds = |time: f64| rounded(time) + if time.is_finite() { "s" } else { "" };
        let row = |case: &Case, name: &str, it: &Figures| {
            let cells = [
                ("VARIANT", has_variants.then(|| case.variant.clone())),
                ("VALUE", self.sweep.as_ref().map(|_| value_of(case))),
                ("SCHEDULER", Some(name.into())),
                ("JOBS", Some(rounded(it.jobs))),
                ("PLACED", Some(rounded(it.jobs_placed))),
                ("WAIT", Some(seconds(it.wait_mean_s))),
                ("START", Some(seconds(it.start_mean_s))),
                ("BUSYNESS", Some(rounded(it.busyness))),
                ("CONFLICTS", Some(rounded(it.conflict_fraction))),
                ("CPU", Some(percent(it.cpu_utilisation))),
                ("GPU", has_gpus.then(|| percent(it.gpu_utilisation))),
                ("PREEMPTIONS", Some(rounded(it.preemptions))),
                ("FAIRNESS", Some(rounded(it.fairness))),
            ];
            cells.into_iter().filter_map(|(heading, cell)| Some((heading.to_owned(), cell?))).unzip()
        };
        let mut rows = Vec::new();
        for case in &self.cases {
            let has_more = case.schedulers.len() != 1
                || case.schedulers.values().any(|it| it.cpu_utilisation < case.cell.cpu_utilisation);
            let named = case
                .schedulers
                .iter()
                .map(|(name, it)| (name.as_str(), it))
                .chain(has_more.then_some((CELL, &case.cell)));
            for (name, figures) in named {
                let (headings, cells) = row(case, name, figures);
                if rows.is_empty() {
                    rows.push(headings);
                }
                rows.push(cells);
            }
        }
        rows
    }

    /// Returns the table of reclamation figures, for the cases in which usage was read. It is empty if there are none.
    pub(super) fn usage_rows(&self) -> Vec<Vec<String>> {
        let has_variants = self.cases.iter().any(|case| !case.variant.is_empty());
        let percent = |part: f64| if part.is_finite() { format!("{}%", rounded(100.0 * part)) } else { "-".into() };
        let mut rows = Vec::new();
        for (case, it) in self.cases.iter().map(|case| (case, &case.cell)).filter(|(_, it)| !it.cpu_overruns.is_nan()) {
            let cells = [
                ("VARIANT", has_variants.then(|| case.variant.clone())),
                ("VALUE", self.sweep.as_ref().map(|_| value_of(case))),
                ("CPU-USED", Some(percent(it.cpu_usage))),
                ("RECLAIMED", Some(percent(it.reclaimed_work))),
                ("LOST", Some(percent(it.lost_work))),
                ("BORROWERS-EVICTED", Some(rounded(it.borrowers_evicted))),
                ("PRODUCTION-EVICTED", Some(rounded(it.production_evicted))),
                ("OVER-CPU", Some(percent(it.cpu_overruns))),
                ("OVER-MEMORY", Some(percent(it.memory_overruns))),
            ];
            let (headings, cells) = cells.into_iter().filter_map(|(name, cell)| Some((name.to_owned(), cell?))).unzip();
            if rows.is_empty() {
                rows.push(headings);
            }
            rows.push(cells);
        }
        rows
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

    /// Returns every figure as CSV, with a row for each case, seed and scheduler.
    pub fn to_csv(&self) -> String {
        let mut rows = Vec::new();
        for (case, run) in self.cases.iter().flat_map(|case| case.runs.iter().map(move |run| (case, run))) {
            for (name, figures) in
                run.schedulers.iter().map(|(name, it)| (name.as_str(), it)).chain([(CELL, &run.cell)])
            {
                let keys = [
                    ("variant", case.variant.clone()),
                    ("value", value_of(case)),
                    ("seed", run.seed.to_string()),
                    ("scheduler", name.into()),
                ];
                let figures = figures
                    .named()
                    .into_iter()
                    .map(|(name, it)| (name, if it.is_finite() { (it + 0.0).to_string() } else { String::new() }));
                let (headings, cells) =
                    keys.into_iter().chain(figures).map(|(name, cell)| (name.to_owned(), cell)).unzip();
                if rows.is_empty() {
                    rows.push(headings);
                }
                rows.push(cells);
            }
        }
        csv(rows)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut table, remarks) = (Table::default(), self.remarks());
        self.rows().into_iter().for_each(|row| table.row(row));
        write!(f, "{}", table.take())?;
        let (mut table, usage) = (Table::default(), self.usage_rows());
        if !usage.is_empty() {
            usage.into_iter().for_each(|row| table.row(row));
            write!(f, "\n{}", table.take())?;
        }
        write!(f, "{}", if remarks.is_empty() { "" } else { "\n" })?;
        remarks.iter().try_for_each(|remark| writeln!(f, "{}", printable(remark)))
    }
}
