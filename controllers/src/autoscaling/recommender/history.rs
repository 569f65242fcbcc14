//! What a workload's containers have used, and what they should therefore ask for.

use std::collections::BTreeMap;

use omega_core::{Use, format_quantity};
use serde::{Deserialize, Serialize};

use super::histogram::Histogram;

const HALF_LIFE_HOURS: f64 = 24.0;
const CPU_PERCENTILE: u8 = 90;
/// The percentile of the hourly memory peaks. It is high enough to take in a peak that comes once a day.
const MEMORY_PERCENTILE: u8 = 99;
const MARGIN_PERCENT: u64 = 15;
const LEAST_CPU_MILLIS: u64 = 10;
const LEAST_MEBIBYTES: u64 = 32;
/// A container that was killed needed more than it had, and nobody knows how much. These are Kubernetes' guesses.
const OOM_PERCENT: u64 = 20;
const OOM_LEAST_BYTES: u64 = 100 << 20;

/// The usage history of each of a workload's containers, by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History(BTreeMap<String, Container>);

/// One container's history. Too little CPU slows a container and too little memory kills it, so of memory only the
/// peaks count.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    cpu: Histogram,
    memory_peaks: Histogram,
    peak_this_hour: u64,
    /// The measured peak of this hour, without the guesses for OOM kills, which would otherwise compound.
    #[serde(default)]
    used_this_hour: u64,
}

impl History {
    pub fn add(&mut self, container: &str, used: Use) {
        let own = self.0.entry(container.into()).or_default();
        own.cpu.add(used.cpu_millis);
        own.peak_this_hour = own.peak_this_hour.max(used.memory_bytes);
        own.used_this_hour = own.used_this_hour.max(used.memory_bytes);
    }

    /// Raises the container's peak after an OOM kill. Its limit is ignored, since the kernel also kills when the node
    /// is short.
    pub fn add_oom_kill(&mut self, container: &str, requested_bytes: u64) {
        let own = self.0.entry(container.into()).or_default();
        let had_bytes = requested_bytes.max(own.used_this_hour);
        let needed = had_bytes.saturating_add((had_bytes / 100 * OOM_PERCENT).max(OOM_LEAST_BYTES));
        own.peak_this_hour = own.peak_this_hour.max(needed);
    }

    /// Ends an hour of measurements, and ages the history. Only measured time ages it, so a pause forgets nothing.
    pub fn end_hour(&mut self) {
        let factor = 0.5f64.powf(1.0 / HALF_LIFE_HOURS);
        for own in self.0.values_mut() {
            own.used_this_hour = 0;
            own.cpu.decay(factor);
            own.memory_peaks.decay(factor);
            if own.peak_this_hour > 0 {
                own.memory_peaks.add(std::mem::take(&mut own.peak_this_hour));
            }
        }
    }

    pub fn keep_only(&mut self, containers: &[&str]) {
        self.0.retain(|name, _| containers.contains(&name.as_str()));
    }

    /// Returns the recommended requests, as quantities by container and resource.
    pub fn requests(&self) -> BTreeMap<String, BTreeMap<String, String>> {
        self.0.iter().map(|(name, own)| (name.clone(), own.requests())).collect()
    }
}

impl Container {
    fn requests(&self) -> BTreeMap<String, String> {
        let cpu = self.cpu.percentile(CPU_PERCENTILE).map(|millis| padded(millis, 1, LEAST_CPU_MILLIS));
        let peak = self.memory_peaks.percentile(MEMORY_PERCENTILE).unwrap_or(0).max(self.peak_this_hour);
        let memory = (peak > 0).then(|| padded(peak, 1 << 20, LEAST_MEBIBYTES));
        let known = [("cpu", cpu), ("memory", memory)].into_iter();
        known.filter_map(|(resource, amount)| Some((resource.into(), format_quantity(resource, amount?)))).collect()
    }
}

/// Adds the margin to `amount`, and rounds it up to two significant digits of `unit`.
fn padded(amount: u64, unit: u64, least_units: u64) -> u64 {
    let units = amount.saturating_mul(100 + MARGIN_PERCENT).div_ceil(100 * unit).max(least_units);
    units.next_multiple_of(10u64.pow(units.ilog10() - 1)) * unit
}

#[test]
fn a_daily_peak_of_memory_counts_and_a_single_one_fades() {
    let mut history = History::default();
    let mut after_hours = |count: usize, mebibytes: u64| {
        for _ in 0..count {
            history.add("main", Use::new(0, mebibytes << 20));
            history.end_hour();
        }
        history.requests()["main"]["memory"].trim_end_matches("Mi").parse::<u64>().unwrap()
    };
    after_hours(200, 100);
    assert!((1150..=1300).contains(&after_hours(1, 1000)));
    assert!((1150..=1300).contains(&after_hours(24, 100)));
    assert!((115..=130).contains(&after_hours(48, 100)));
}
