//! Amounts that rise and fall, and their means over time.

use std::time::Duration;

use omega_cell::{Resources, is_gpu};

use crate::Sample;

const MAX_SAMPLES: usize = 400;

/// `N` amounts, each with its current level and its integral over time.
#[derive(Clone)]
pub struct Gauge<const N: usize> {
    pub levels: [f64; N],
    areas: [f64; N],
    since: Duration,
}

impl<const N: usize> Default for Gauge<N> {
    fn default() -> Gauge<N> {
        Gauge { levels: [0.0; N], areas: [0.0; N], since: Duration::ZERO }
    }
}

impl<const N: usize> Gauge<N> {
    /// Adds `amounts` to the levels if `sign` is 1, or subtracts them if it is -1.
    pub fn shift(&mut self, now: Duration, amounts: [f64; N], sign: f64) {
        if now > self.since {
            (self.areas, self.since) = (self.areas(now), now);
        }
        self.levels.iter_mut().zip(amounts).for_each(|(level, amount)| *level += sign * amount);
    }

    /// Returns each amount's integral up to `now`: the sum of its levels, each times the seconds that it lasted.
    pub fn areas(&self, now: Duration) -> [f64; N] {
        let seconds = now.saturating_sub(self.since).as_secs_f64();
        std::array::from_fn(|index| self.areas[index] + self.levels[index] * seconds)
    }
}

/// Returns the amounts of CPU, memory and GPUs.
pub fn amounts(resources: &Resources) -> [f64; 3] {
    let gpus: u64 = resources.iter().filter(|(name, _)| is_gpu(name)).map(|(_, amount)| amount).sum();
    [resources.cpu, resources.memory, gpus].map(|amount| amount as f64)
}

/// Samples at even intervals. The interval doubles whenever there are too many samples.
pub struct Timeline {
    step: f64,
    pub samples: Vec<Sample>,
}

impl Default for Timeline {
    fn default() -> Timeline {
        Timeline { step: 1.0 / 1024.0, samples: Vec::new() }
    }
}

impl Timeline {
    /// Adds the samples that are due before `now`. `sample` returns the one for a time in seconds.
    pub fn extend(&mut self, now: Duration, sample: impl Fn(f64) -> Sample) {
        while self.step * (self.samples.len() as f64) < now.as_secs_f64() {
            self.samples.push(sample(self.step * self.samples.len() as f64));
            if self.samples.len() == MAX_SAMPLES {
                (self.samples, self.step) = (self.samples.iter().step_by(2).copied().collect(), 2.0 * self.step);
            }
        }
    }
}
