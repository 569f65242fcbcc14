//! Keeps each scheduler's counts of commits and conflicts, and the latest status report of each of its instances.
//!
//! None of this is replicated or stored: it starts empty, and no decision reads it.

use std::collections::BTreeMap;

use foldhash::HashMap;
use omega_cell::{CellState, Name, Outcome, Record, Revision, Role, Tally, Timestamp, Uid};
use omega_wire::proto;

use crate::metrics::METRICS;

/// Beyond this many, a new scheduler replaces the one that has been silent longest.
const MAX_SCHEDULERS: usize = 1024;
pub const MAX_REPORT_BYTES: usize = 64 << 10;

pub struct SchedulerStats {
    /// When this member started. It moves with each step of the cell's time.
    pub since: Timestamp,
    tallies: BTreeMap<Name, (Revision, Tally)>,
    reports: HashMap<Uid, proto::schedulers_reply::Report>,
}

impl SchedulerStats {
    pub fn new(since: Timestamp) -> SchedulerStats {
        SchedulerStats { since, tallies: BTreeMap::new(), reports: HashMap::default() }
    }

    pub fn count(&mut self, record: &Record) {
        // A record from before this member started is being replayed from the log.
        if record.stamp.time() < self.since {
            return;
        }
        METRICS.count(record);
        let author = record.stamp.author();
        if author.role != Role::Scheduler {
            return;
        }
        if self.tallies.len() >= MAX_SCHEDULERS && !self.tallies.contains_key(&author.name) {
            let quietest = self.tallies.iter().min_by_key(|(_, (revision, _))| *revision).map(|(name, _)| name.clone());
            if let Some(name) = quietest {
                self.tallies.remove(&name);
            }
        }
        let (revision, tally) = self.tallies.entry(author.name.clone()).or_default();
        *revision = record.stamp.revision();
        tally.count(record.decisions().map(Outcome::refusal));
    }

    /// Records the status report that came with the renewal of a scheduler's lease.
    pub fn record_report(&mut self, cell: &CellState, lease: Uid, json: String) {
        let report =
            proto::schedulers_reply::Report { lease: lease.0, json, last_change: cell.counters().last_change.0 };
        self.reports.insert(lease, report);
    }

    pub fn forget_ended_leases(&mut self, cell: &CellState) {
        self.reports.retain(|lease, _| cell.object(*lease).is_some());
    }

    pub fn reply(&self) -> proto::SchedulersReply {
        let tally =
            |(name, (_, tally)): (&Name, &(Revision, Tally))| (name.to_string(), serde_json::json!(tally).to_string());
        proto::SchedulersReply {
            since: self.since.0,
            tallies: self.tallies.iter().map(tally).collect(),
            reports: self.reports.values().cloned().collect(),
        }
    }
}
