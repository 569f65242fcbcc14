//! Pods that a scheduler has put off for a reason that the cell does not show, and how it tells others of them.
//!
//! A scheduler may write nothing but its own lease, so it reports them in that lease's status, where `omega why` finds
//! them. Every user can read leases, so the report has uids, counts and hashes, and no names.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use omega_cell::limits::{MAX_EFFORT, MAX_OPERATIONS, MAX_TRANSACTION_BYTES};
use omega_cell::{Body, CellState, Group, Name, Object, Pod, Timestamp, Uid};
use serde::{Deserialize, Serialize};

use super::queue::Queue;
use super::roster::{hash_name, leases};
use crate::retry::Backoff;

const PAUSE: Backoff = Backoff { first: Duration::from_secs(5), longest: Duration::from_secs(300) };
/// A pause is at least this many times as long as the round that was wasted, so that other pods get most of the time.
const PAUSE_PER_ROUND: u32 = 5;
const MAX_REPORTED: usize = 1024;
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// A busy namespace is throttled again after each transaction. It stays in the report over the gaps.
const THROTTLING_SHOWN_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Cause {
    TooManyOperations(usize),
    TooManyBytes(usize),
    TooManySteps,
    /// The store keeps giving one refusal, under the rule of this name, which the plan does not foresee.
    Refused(String),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let remedy = "make the gang smaller, or free some room first";
        match self {
            Cause::TooManyOperations(operations) => write!(
                f,
                "starting it takes {operations} operations (evictions and placements) in one transaction, and the \
                 limit is {MAX_OPERATIONS}; {remedy}"
            ),
            Cause::TooManyBytes(bytes) => write!(
                f,
                "starting it takes up to {bytes} bytes in one transaction, and the limit is {MAX_TRANSACTION_BYTES}; \
                 make the gang smaller, or have its scheduler attach fewer scores"
            ),
            Cause::TooManySteps => {
                write!(f, "starting it takes more than one transaction's limit of {MAX_EFFORT} steps of work; {remedy}")
            }
            Cause::Refused(rule) => write!(
                f,
                "the store keeps refusing its scheduler's choice under the rule {rule}; see `omega txn list --refused`"
            ),
        }
    }
}

/// A decision that could not be committed, and would fail in the same way if it were made again at once.
pub(super) struct Failure {
    /// The pods that it was for.
    pub(super) pods: Vec<Uid>,
    pub(super) cause: Cause,
    /// Whether [`Plan::preempt`](super::Plan::preempt) chose its victims. The pods can then be offered as usual, and
    /// only that search has to pause.
    pub(super) is_from_search: bool,
}

/// The last failure of a class of pods.
#[derive(Clone)]
pub(super) struct Stall {
    pub(super) cause: Cause,
    /// One of the pods.
    pub(super) pod: Uid,
    /// The minimum size of the pods' gang at the time. If it changes, the decision may change too.
    pub(super) min_member: Option<usize>,
    /// No new attempt is made before this time.
    pub(super) until: Timestamp,
    pub(super) failures: u32,
}

impl Stall {
    /// Returns how long to pause. `round` is how long the failed decision took.
    pub(super) fn pause(earlier_failures: u32, round: Duration) -> Duration {
        PAUSE.delay(earlier_failures).max(round * PAUSE_PER_ROUND)
    }
}

pub(super) fn min_member(cell: &CellState, pod: &Pod) -> Option<usize> {
    cell.gang(pod.class())?.min_member()
}

/// The status of a scheduler's lease.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct LeaseStatus {
    /// One pod of each stalled class.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stalled: Vec<(u64, Cause)>,
    /// Hashes of the names of namespaces.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    throttled: Vec<u32>,
}

/// Until when each namespace is over its allowance of this scheduler's writes.
pub(super) type Throttled = BTreeMap<Name, Timestamp>;

/// Keeps the status of an instance's lease up to date, looking at it at most once a second.
#[derive(Default)]
pub(super) struct Reporter {
    next_write: Timestamp,
    /// When the status may have to change even if nothing else does.
    pub(super) wake_at: Option<Timestamp>,
}

impl Reporter {
    /// Returns the write that is due, if any. It forgets the namespaces whose throttling is long over.
    pub(super) fn write(
        &mut self,
        lease: &Object,
        queue: &Queue,
        throttled: &mut Throttled,
        now: Timestamp,
    ) -> Option<Group> {
        throttled.retain(|_, until| now < *until + THROTTLING_SHOWN_FOR);
        self.wake_at = throttled.values().map(|until| *until + THROTTLING_SHOWN_FOR).min();
        if queue.stall_count() == 0 && throttled.is_empty() && lease.status().is_empty() {
            return None;
        }
        if now < self.next_write {
            self.wake_at = Some(self.next_write);
            return None;
        }
        self.next_write = now + REPORT_INTERVAL;
        let mut stalled = Vec::from_iter(queue.stalls().map(|(pod, cause)| (pod.0, cause.clone())));
        stalled.sort_unstable_by_key(|(pod, _)| *pod);
        stalled.truncate(MAX_REPORTED);
        let throttled = throttled.keys().take(MAX_REPORTED).map(|namespace| hash_name(namespace) as u32).collect();
        let status = Body::from(serde_json::json!(LeaseStatus { stalled, throttled }));
        if status == *lease.status() {
            return None;
        }
        Some(Group::new().set_status(lease.uid(), status))
    }
}

/// Returns a reason code and a message if the pod's scheduler reports that it has postponed the pod.
pub fn reported_stall(cell: &CellState, pod: &Pod) -> Option<(&'static str, String)> {
    let is_alike = |other: u64| cell.pod(Uid(other)).is_some_and(|other| other.class().id() == pod.class().id());
    leases(cell, pod.template().scheduler()).into_iter().find_map(|lease| {
        let status: LeaseStatus = lease.status().parse().ok()?;
        if let Some((_, cause)) = status.stalled.iter().find(|(other, _)| is_alike(*other)) {
            let code = if matches!(cause, Cause::Refused(_)) { "RefusedRepeatedly" } else { "GroupTooLarge" };
            return Some((code, cause.to_string()));
        }
        let is_throttled = status.throttled.contains(&(hash_name(&pod.key().namespace) as u32));
        let words = "its namespace has used up its allowance of its scheduler's writes, so its pods are placed slowly";
        is_throttled.then(|| ("Throttled", words.into()))
    })
}
