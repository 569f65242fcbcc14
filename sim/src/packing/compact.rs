//! Borg's cell compaction: the fewest machines on which a policy can place a workload from scratch.

use omega_cell::Draft;
use serde::Serialize;

use super::{Packer, PackingInput};
use crate::objects;
use crate::report::{csv, mean};
use crate::simulator::Policy;
use crate::{Error, Result, Simulator};

/// As in Borg, this fraction of the pods may stay unplaced.
const MAY_WAIT: f64 = 0.002;
/// A cell that is too small is cloned, up to this many times.
const MAX_COPIES: usize = 8;

/// How many machines a policy needs. It serialises as the JSON of `omega sim compact`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Compaction {
    /// The policy's name.
    pub policy: String,
    /// The number of machines needed, as the 90th percentile over the seeds.
    pub machines: usize,
    /// The mean number of machines needed.
    pub mean_machines: f64,
    /// The number of machines needed with each seed.
    pub by_seed: Vec<usize>,
}

impl Simulator {
    /// Measures how many machines `policy` needs. Each seed puts the machines and the pods in a random order, the same
    /// for every policy. All pods wait at once, and a bisection finds how many of the machines hold all but 0.2% of
    /// them.
    pub fn compact(&self, input: &PackingInput, policy: &str, seeds: u64) -> Result<Compaction> {
        let made = self.policy_named(policy)?;
        let by_seed = self
            .in_parallel(&[()], seeds, |(), seed, progress| fewest(input, policy, &made, seed, progress))?
            .remove(0);
        let mut sorted = by_seed.clone();
        sorted.sort_unstable();
        let (machines, mean_machines) =
            (sorted[(9 * sorted.len()).div_ceil(10) - 1], mean(sorted.iter().map(|it| *it as f64)));
        Ok(Compaction { policy: policy.into(), machines, mean_machines, by_seed })
    }
}

fn fewest(
    input: &PackingInput,
    name: &str,
    policy: &Policy,
    seed: u64,
    progress: &mut dyn FnMut(f64),
) -> Result<usize> {
    let (mut rng, mut pods, mut nodes) = (fastrand::Rng::with_seed(seed), input.pods.clone(), Vec::<Draft>::new());
    rng.shuffle(&mut pods);
    for _ in 0..MAX_COPIES {
        let mut copy = input.nodes.clone();
        rng.shuffle(&mut copy);
        let first = nodes.len();
        nodes.extend(
            copy.into_iter().zip(first..).map(|(node, number)| objects::named(node, &format!("node-{number}"))),
        );
    }
    let (policy_seed, allowed) = (rng.u64(..), (MAY_WAIT * pods.len() as f64) as usize);
    let left_on = |count: usize| {
        Packer::new(input, nodes[..count].iter().cloned(), policy, policy_seed)?.offer(pods.iter().cloned())
    };
    // From the end of this loop on, `low` machines are too few and `high` are enough.
    let (mut low, mut high) = (0, input.nodes.len());
    while let left = left_on(high)?
        && left.len() > allowed
    {
        if high == nodes.len() {
            let (count, first) = (left.len(), &left[0]);
            return Err(Error(format!(
                "under the policy {name}, {count} pods get no node even on {MAX_COPIES} copies of the cell, such as \
                 {first}; add nodes that they fit, or leave the policy out if it gives their nodes to other pods"
            )));
        }
        // The first step is an eighth of the cell, and each is twice the last.
        let step = if low == 0 { high.div_ceil(8) } else { 2 * (high - low) };
        (low, high) = (high, nodes.len().min(high + step));
    }
    let steps = f64::from((high - low).ilog2() + 1);
    for step in 0.. {
        if high - low <= 1 {
            break;
        }
        let middle = low.midpoint(high);
        if left_on(middle)?.len() > allowed {
            low = middle;
        } else {
            high = middle;
        }
        progress(f64::from(step + 1) / steps);
    }
    Ok(high)
}

impl Compaction {
    /// Returns CSV with a row for each policy and seed.
    pub fn to_csv(compactions: &[Compaction]) -> String {
        let rows = compactions.iter().flat_map(|it| {
            it.by_seed
                .iter()
                .zip(1..)
                .map(|(machines, seed)| vec![it.policy.clone(), seed.to_string(), machines.to_string()])
        });
        csv([["policy", "seed", "machines"].map(String::from).into()].into_iter().chain(rows))
    }
}
