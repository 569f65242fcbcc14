//! Weights in buckets that each reach 5% higher than the last, so that any `u64` needs fewer than a thousand.

use serde::{Deserialize, Serialize};

const GROWTH: f64 = 1.05;
/// The weight of a new sample, which decays to nothing after about ten half-lives.
const SAMPLE_WEIGHT: u64 = 1000;

/// Each bucket's number and weight, in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Histogram(Vec<(u16, u64)>);

impl Histogram {
    pub fn add(&mut self, amount: u64) {
        let bucket = (amount.max(1) as f64).log(GROWTH).ceil() as u16;
        match self.0.binary_search_by_key(&bucket, |(bucket, _)| *bucket) {
            Ok(at) => self.0[at].1 = self.0[at].1.saturating_add(SAMPLE_WEIGHT),
            Err(at) => self.0.insert(at, (bucket, SAMPLE_WEIGHT)),
        }
    }

    pub fn decay(&mut self, factor: f64) {
        self.0.iter_mut().for_each(|(_, weight)| *weight = (*weight as f64 * factor) as u64);
        self.0.retain(|(_, weight)| *weight > 0);
    }

    /// Returns the upper bound of the bucket in which `percent` of the total weight is reached.
    pub fn percentile(&self, percent: u8) -> Option<u64> {
        let (total, mut below) = (self.0.iter().map(|(_, weight)| u128::from(*weight)).sum::<u128>(), 0);
        let (bucket, _) = self.0.iter().find(|(_, weight)| {
            below += u128::from(*weight);
            below * 100 >= total * u128::from(percent)
        })?;
        Some(GROWTH.powi((*bucket).into()).ceil() as u64)
    }
}

#[test]
fn a_percentile_is_at_most_a_bucket_too_high_and_follows_newer_samples() {
    let mut histogram = Histogram::default();
    assert_eq!(histogram.percentile(90), None);
    (1..=1000).for_each(|amount| histogram.add(amount));
    assert!((900..=945).contains(&histogram.percentile(90).unwrap()));
    histogram.decay(0.1);
    (0..1000).for_each(|_| histogram.add(100));
    assert!((100..=105).contains(&histogram.percentile(90).unwrap()));
}
