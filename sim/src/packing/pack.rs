//! The experiment of Weng and others (USENIX ATC 2023): pods arrive one at a time until they have asked for 130% of the GPUs.

use serde::Serialize;

use super::{Packer, PackingInput};
use crate::objects::GPU;
use crate::report::{Plot, csv, mean};
use crate::simulator::Policy;
use crate::{Error, Result, Simulator};

const LAST_PERCENT: usize = 130;
const MAX_ARRIVALS: usize = 2_000_000;
/// The plot starts at this percentage, below which every policy places nearly all pods.
const FIRST_PERCENT_PLOTTED: usize = 70;

/// How much of the GPUs a policy allocated. It serialises as the JSON of `omega sim pack`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Packing {
    /// The policy's name.
    pub policy: String,
    /// The percentage of GPUs allocated when pods have asked for 130% of them, as a mean over the seeds.
    pub gpu_allocation_percent: f64,
    /// The standard deviation of that percentage between seeds.
    pub standard_deviation: f64,
    /// That percentage for each seed.
    pub by_seed: Vec<f64>,
    /// The mean percentage allocated when pods have asked for 0%, 1% and so on.
    pub by_arrived_percent: Vec<f64>,
}

impl Simulator {
    /// Measures how much of the GPUs `policy` allocates. It shuffles the nodes and the pods, and adds pods drawn from
    /// the list. Each pod is offered once, to a policy that sees no later pod, and is dropped if it fits nowhere.
    pub fn pack(&self, input: &PackingInput, policy: &str, seeds: u64) -> Result<Packing> {
        let made = self.policy_named(policy)?;
        let curves =
            self.in_parallel(&[()], seeds, |(), seed, progress| curve(input, &made, seed, progress))?.remove(0);
        let by_arrived_percent =
            Vec::from_iter((0..=LAST_PERCENT).map(|at| mean(curves.iter().map(|curve| curve[at]))));
        let (by_seed, average) =
            (Vec::from_iter(curves.iter().map(|it| it[LAST_PERCENT])), by_arrived_percent[LAST_PERCENT]);
        let squares: f64 = by_seed.iter().map(|figure| (figure - average).powi(2)).sum();
        let standard_deviation = (squares / (seeds as f64 - 1.0).max(1.0)).sqrt();
        Ok(Packing {
            policy: policy.into(),
            gpu_allocation_percent: average,
            standard_deviation,
            by_seed,
            by_arrived_percent,
        })
    }
}

/// Returns the indexes of the tasks in their order of arrival. A list that asks for too much by itself is cut short.
fn arrivals(input: &PackingInput, capacity: u64, rng: &mut fastrand::Rng) -> Result<Vec<usize>> {
    let (tasks, mut asked) = (&input.tasks, 0);
    if capacity == 0 || tasks.iter().all(|task| task.gpus == 0) {
        return Err(Error("the nodes have no GPU, or no pod asks for one; `compact` measures such lists".into()));
    }
    let mut listed = Vec::from_iter(0..tasks.len());
    rng.shuffle(&mut listed);
    let has_room = |task: &usize| {
        let has_room = (asked + tasks[*task].gpu_share) * 100 <= capacity * LAST_PERCENT as u64;
        asked += tasks[*task].gpus;
        has_room
    };
    let drawn = std::iter::repeat_with(|| rng.usize(..tasks.len()));
    let arrivals = Vec::from_iter(listed.into_iter().chain(drawn).take_while(has_room).take(MAX_ARRIVALS + 1));
    match arrivals.len() {
        ..=MAX_ARRIVALS => Ok(arrivals),
        _ => Err(Error(format!("it takes more than {MAX_ARRIVALS} of these pods to fill the nodes; use fewer nodes"))),
    }
}

/// Returns, for each whole percent, the mean allocation over the steps at which the demand so far rounds to that
/// percent.
fn curve(input: &PackingInput, policy: &Policy, seed: u64, progress: &mut dyn FnMut(f64)) -> Result<Vec<f64>> {
    let (mut rng, mut nodes) = (fastrand::Rng::with_seed(seed), input.nodes.clone());
    rng.shuffle(&mut nodes);
    let mut packer = Packer::new(input, nodes, policy, rng.u64(..))?;
    let capacity: u64 = packer.cell.nodes().iter().map(|node| node.allocatable().get(GPU)).sum();
    let (arrivals, percent) =
        (arrivals(input, capacity, &mut rng)?, |amount: u64| 100.0 * amount as f64 / capacity as f64);
    let (mut arrived, mut allocated, mut steps) = (0, 0, vec![Vec::new(); LAST_PERCENT + 1]);
    for (number, task) in arrivals.iter().enumerate() {
        let mut pod = input.pods[*task].clone();
        pod.key.name = format!("pod-{number}").into();
        arrived += input.tasks[*task].gpus;
        allocated += if packer.offer([pod])?.is_empty() { input.tasks[*task].gpus } else { 0 };
        steps[(percent(arrived).round() as usize).min(LAST_PERCENT)].push(percent(allocated));
        progress(number as f64 / arrivals.len() as f64);
    }
    // In a small cell one pod can be several percent.
    let mut last = 0.0;
    let figure = |steps: &Vec<f64>| {
        let figure = if steps.is_empty() { last } else { mean(steps.iter().copied()) };
        last = steps.last().copied().unwrap_or(last);
        figure
    };
    Ok(steps.iter().map(figure).collect())
}

impl Packing {
    /// Plots for each policy the percentage of GPUs that was asked for, capped at 100, and not allocated.
    pub fn plot(packings: &[Packing]) -> Plot {
        let line = |packing: &Packing| {
            let points = packing.by_arrived_percent.iter().enumerate().skip(FIRST_PERCENT_PLOTTED);
            (
                packing.policy.clone(),
                points.map(|(at, allocated)| (at as f64, (at.min(100) as f64 - allocated).max(0.0))).collect(),
            )
        };
        Plot::new(
            "Percent of GPUs wanted and not allocated",
            "percent of GPUs asked for",
            packings.iter().map(line).collect(),
            false,
        )
    }

    /// Returns CSV with a row for each policy and whole percent.
    pub fn to_csv(packings: &[Packing]) -> String {
        let rows = packings.iter().flat_map(|packing| {
            let row = |(at, figure): (usize, &f64)| vec![packing.policy.clone(), at.to_string(), figure.to_string()];
            packing.by_arrived_percent.iter().enumerate().map(row)
        });
        csv([["policy", "arrived_percent", "gpu_allocation_percent"].map(String::from).into()].into_iter().chain(rows))
    }
}
