//! What a simulation found, as values, a table, CSV, plots and a page.

/// Defines a struct of named figures.
macro_rules! figures {
    ($(#[$about:meta])* $figures:ident { $($(#[$doc:meta])* $name:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Serialize)]
        #[non_exhaustive]
        pub struct $figures {
            $($(#[$doc])* pub $name: f64,)*
        }

        impl $figures {
            /// Returns each figure with its name in JSON and CSV.
            pub fn named(&self) -> Vec<(&'static str, f64)> {
                vec![$((stringify!($name), self.$name),)*]
            }

            pub(crate) fn mean_of_each(runs: &[$figures]) -> $figures {
                $figures { $($name: mean(runs.iter().map(|run| run.$name)),)* }
            }
        }
    };
}

mod csv_files;
mod figures;
mod outcomes;
mod page;
mod plot;
mod table;

use std::collections::BTreeMap;

use omega_cell::{Key, Name};
use serde::Serialize;
use serde_json::Value;

pub(crate) use self::csv_files::csv;
pub use self::figures::Figures;
pub(crate) use self::figures::{Totals, mean};
pub(crate) use self::outcomes::Ending;
pub use self::outcomes::{JobOutcome, TenantFigures};
pub use self::plot::Plot;
pub(crate) use self::table::rounded;

/// The result of a scenario or a replay. It prints as a table, and serialises as the JSON of `omega sim run`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The scenario's name.
    pub name: String,
    /// The label of what the scenario's sweep varies.
    pub sweep: Option<String>,
    /// Each variant with each value of the sweep, in order.
    pub cases: Vec<Case>,
    /// What was left out of the input, or is only approximate.
    pub warnings: Vec<String>,
}

/// One variant at one value, over all seeds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Case {
    /// The variant's name, which is empty if there are no variants.
    pub variant: String,
    /// The value of the sweep, as it was written.
    pub value: Option<Value>,
    /// The means of the runs, by scheduler.
    pub schedulers: BTreeMap<String, Figures>,
    /// The means for all schedulers together. The busyness is their sum, and the utilisation includes pods that belong
    /// to no scheduler.
    pub cell: Figures,
    /// The means of the runs, by namespace.
    pub tenants: BTreeMap<String, TenantFigures>,
    /// The run for each seed.
    pub runs: Vec<Run>,
}

/// One case with one seed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// The seed. Seeds are counted from 1.
    pub seed: u64,
    /// How much time was simulated.
    pub seconds: f64,
    /// Each scheduler's figures, by name.
    pub schedulers: BTreeMap<String, Figures>,
    /// The figures for all schedulers together.
    pub cell: Figures,
    /// Each namespace's figures, by name.
    pub tenants: BTreeMap<String, TenantFigures>,
    /// The jobs in order of arrival, if the simulator was [asked for them](crate::Simulator::with_jobs).
    #[serde(skip)]
    pub jobs: Vec<JobOutcome>,
    /// The first ten jobs that were abandoned, or still waited at the end.
    pub unplaced: Vec<Unplaced>,
    /// The placements in order, if the simulator was [asked for them](crate::Simulator::with_placements).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placements: Option<Vec<Placement>>,
    #[serde(skip)]
    pub(crate) timeline: Vec<Sample>,
    #[serde(skip)]
    pub(crate) warnings: Vec<String>,
    /// How many jobs lost a pod while it waited.
    #[serde(skip)]
    pub(crate) withdrawn: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub seconds: f64,
    pub cpu_utilisation: f64,
    pub waiting_pods: f64,
}

/// A job with pods that got no node.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Unplaced {
    /// The first of the unplaced pods.
    pub pod: Key,
    /// The number of unplaced pods.
    pub pods: usize,
    /// The scheduler that the pods name.
    pub scheduler: String,
    /// Why the pods got no node.
    pub reason: String,
}

/// Where a pod went.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Placement {
    /// The time of the placement, from the start of the run.
    pub seconds: f64,
    /// The pod.
    pub pod: Key,
    /// Its node.
    pub node: Name,
}

fn means_by_name<'a, F: Copy + 'a>(
    figures: impl Iterator<Item = (&'a String, &'a F)>,
    mean: fn(&[F]) -> F,
) -> BTreeMap<String, F> {
    let mut by_name = BTreeMap::<&String, Vec<F>>::new();
    figures.for_each(|(name, figures)| by_name.entry(name).or_default().push(*figures));
    by_name.into_iter().map(|(name, runs)| (name.clone(), mean(&runs))).collect()
}

impl Case {
    pub(crate) fn new(variant: &str, value: Option<Value>, runs: Vec<Run>) -> Case {
        Case {
            variant: variant.into(),
            value,
            schedulers: means_by_name(runs.iter().flat_map(|run| &run.schedulers), Figures::mean),
            tenants: means_by_name(runs.iter().flat_map(|run| &run.tenants), TenantFigures::mean_of_each),
            cell: Figures::mean(&Vec::from_iter(runs.iter().map(|run| run.cell))),
            runs,
        }
    }
}

impl Report {
    pub(crate) fn new(name: &str, sweep: Option<String>, cases: Vec<Case>, mut warnings: Vec<String>) -> Report {
        for warning in cases.iter().filter_map(|case| case.runs.iter().find_map(|run| run.warnings.first())) {
            if !warnings.contains(warning) {
                warnings.push(warning.clone());
            }
        }
        Report { name: name.into(), sweep, cases, warnings }
    }
}
