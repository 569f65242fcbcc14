//! Keeps the record of what each tenant has used lately, if the cell has a half-life for that.
//!
//! The record is one object with whole numbers, so that every scheduler orders the tenants alike.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use omega_core::policy::Shares;
use omega_core::shares::{USAGE_PARTS, usage_key};
use omega_core::{CellState, Controller, Delta, Draft, Key, Object, Pass, Uid, kind};
use serde_json::json;

use crate::workload::has_passed;

/// A half-life has this many samples, within the bounds below.
const SAMPLES: u32 = 16;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(300);
/// The record keeps this many of the largest entries, which fit one object whatever their names.
const MAX_TENANTS: usize = 3000;

/// The mean share of the cell of each tenant, in millionths.
type Means = BTreeMap<String, u64>;

pub struct UsageRecord;

fn key() -> Key {
    Key::new(kind::USAGE_RECORD, "", "default")
}

fn half_life(cell: &CellState) -> Option<Duration> {
    let config = cell.get(&Key::new(kind::CELL_CONFIG, "", "default"))?.body().to_value();
    config["spec"]["usageHalfLifeSeconds"].as_u64().filter(|seconds| *seconds > 0).map(Duration::from_secs)
}

fn draft(means: &Means) -> Draft {
    Draft::new(key(), json!({"apiVersion": "omega/v1", "spec": {"shares": means}}))
}

impl Controller for UsageRecord {
    fn name(&self) -> &str {
        "usage-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        matches!(object.key().kind.as_str(), kind::CELL_CONFIG | kind::USAGE_RECORD)
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let both = || [kind::CELL_CONFIG, kind::USAGE_RECORD].into_iter().flat_map(|kind| cell.list(kind));
        if self.handles(delta.object()) { both().map(Object::uid).collect() } else { Vec::new() }
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let (cell, object) = (pass.cell(), pass.object());
        match (half_life(cell), object.key().kind == kind::USAGE_RECORD) {
            (Some(_), false) if cell.get(&key()).is_none() => _ = pass.create(draft(&Means::new())),
            (_, false) => {}
            (None, true) => _ = pass.delete(object.uid()),
            (Some(half_life), true) => {
                let interval = (half_life / SAMPLES).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
                if !has_passed(pass, object.spec_stamp().time(), interval) {
                    return;
                }
                let old = serde_json::from_value(object.body().to_value()["spec"]["shares"].take()).unwrap_or_default();
                let new = sampled(&old, present(cell), 1.0 - 0.5_f64.powf(interval.div_duration_f64(half_life)));
                if new != old {
                    pass.update(object, draft(&new));
                }
                pass.wake_at(pass.now() + interval);
            }
        }
    }
}

fn present(cell: &CellState) -> Means {
    let (shares, namespaces) = (Shares::default(), cell.usage_by_namespace().map(|(name, it)| (name.to_string(), it)));
    let by_usage = |queue: &str| cell.cluster_queue(queue).is_some_and(|queue| queue.orders_by_usage());
    let locals = cell.local_queues().filter(|it| by_usage(it.cluster_queue())).map(|it| (usage_key(it), it.used()));
    namespaces
        .chain(locals)
        .map(|(tenant, used)| (tenant, (shares.fraction(cell, used) * USAGE_PARTS) as u64))
        .collect()
}

/// Moves each mean by the fraction `step` towards the present share. It moves by at least one part, so that a steady
/// cell reaches its means and causes no more writes.
fn sampled(old: &Means, mut present: Means, step: f64) -> Means {
    old.keys().for_each(|tenant| _ = present.entry(tenant.clone()).or_default());
    let mut new = Vec::from_iter(present.into_iter().map(|(tenant, share)| {
        let mean = old.get(&tenant).copied().unwrap_or(0);
        let change = (mean.abs_diff(share) as f64 * step).ceil() as u64;
        (tenant, if share > mean { mean + change } else { mean - change })
    }));
    new.sort_by_key(|(_, mean)| Reverse(*mean));
    new.into_iter().take(MAX_TENANTS).filter(|(_, mean)| *mean > 0).collect()
}
