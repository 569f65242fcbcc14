//! Room that pods have asked for and do not use, and the pods that borrow it.
//!
//! Invariant: a stale figure never lends the same room twice. A node states what its pods reserve as of one revision.
//! A pod that was placed later counts with its whole request, and one that has ended frees only what the requests of
//! the others prove to be free.

use std::time::Duration;

use serde_json::Value;

use crate::fields::{Checked, Invalid, count, field, quoted};
use crate::limits::MAX_RECLAIM_SECONDS;
use crate::resources::amounts;
use crate::{Labels, Object, Resources, Revision};

/// A pod with `"true"` under this label may be placed in reclaimed room, and is evicted when that is needed back.
pub const BORROW_LABEL: &str = "omega/borrow";
/// The resources that can be lent. No other can be measured and taken back.
pub const LENDABLE: [&str; 2] = ["cpu", "memory"];
/// How long a new pod reserves its whole request by default. It is the time that Borg allows a task for starting up.
pub(crate) const DEFAULT_DELAY: Duration = Duration::from_secs(300);

/// An amount of each of [`LENDABLE`].
pub(crate) type Pair = [u64; 2];

pub(crate) fn pair(resources: &Resources) -> Pair {
    [resources.cpu, resources.memory]
}

pub(crate) fn with_pair(mut resources: Resources, amounts: Pair) -> Resources {
    [resources.cpu, resources.memory] = amounts;
    resources
}

pub(crate) fn borrows(labels: &Labels) -> bool {
    labels.get(BORROW_LABEL) == Some("true")
}

fn about_label(problem: String, remedy: &str) -> Invalid {
    Invalid::new(problem, remedy).under(BORROW_LABEL).under("metadata.labels")
}

pub(crate) fn check_label(labels: &Labels) -> Checked<()> {
    match labels.get(BORROW_LABEL) {
        None | Some("true" | "false") => Ok(()),
        Some(other) => Err(about_label(format!("{} is not known", quoted(other)), r#"write "true" or "false""#)),
    }
}

/// Checks the borrow label, which a production pod may not set.
pub(crate) fn check_borrow_priority(labels: &Labels, priority: i32, production: i32) -> Checked<()> {
    check_label(labels)?;
    if borrows(labels) && priority >= production {
        let problem = format!("a pod of priority {priority} is production, which never borrows room");
        return Err(about_label(problem, &format!("drop the label, or give it a priority below {production}")));
    }
    Ok(())
}

pub(crate) fn read_delay(seconds: &Value) -> Checked<Option<Duration>> {
    match count(seconds)? {
        Some(seconds) if !(1..=MAX_RECLAIM_SECONDS).contains(&seconds) => {
            Err(Invalid::new("is out of range", format!("write 1 to {MAX_RECLAIM_SECONDS} seconds")))
        }
        seconds => Ok(seconds.map(Duration::from_secs)),
    }
}

/// A node's `status.lending`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct LendingReport {
    delay: Duration,
    revision: Revision,
    /// The reservations of the pods that had been placed at that revision, and do not borrow.
    reserved: Pair,
}

/// What one node can lend, and has lent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Loans {
    report: Option<LendingReport>,
    /// The requests of the pods that `reserved` accounts for and that still take room.
    covered: Pair,
    pub(crate) borrowed: Pair,
}

impl Loans {
    pub(crate) fn read(lending: &Value) -> Checked<Loans> {
        if lending.is_null() {
            return Ok(Loans::default());
        }
        let stated = field(lending, "reserved", amounts)?;
        if let Some((other, _)) = stated.iter().find(|(resource, _)| !LENDABLE.contains(resource)) {
            return Err(Invalid::new("cannot be lent", "state only cpu and memory").under(other).under("reserved"));
        }
        let reserved = |resource| stated.iter().find(|(it, _)| *it == resource).map_or(u64::MAX, |(_, amount)| *amount);
        let report = LendingReport {
            delay: field(lending, "afterSeconds", read_delay)?.unwrap_or(DEFAULT_DELAY),
            revision: Revision(field(lending, "revision", count)?.unwrap_or(0)),
            reserved: LENDABLE.map(reserved),
        };
        Ok(Loans { report: Some(report), ..Loans::default() })
    }

    /// Returns `None` for empty loans, so that the nodes of a cell without borrowers stay small, and equal nodes are
    /// equal values.
    pub(crate) fn unless_empty(self) -> Option<Box<Loans>> {
        (self != Loans::default()).then(|| Box::new(self))
    }

    pub(crate) fn without_pods(&self) -> Loans {
        Loans { report: self.report, ..Loans::default() }
    }

    pub(crate) fn delay(&self) -> Option<Duration> {
        self.report.map(|report| report.delay)
    }

    /// Adds a pod that takes room to the totals, or removes it.
    pub(crate) fn count(&mut self, pod: &Object, borrows: bool, is_there: bool) {
        let placed_at = pod.placement().map(|placement| placement.stamp.revision());
        let total = match self.report {
            _ if borrows => &mut self.borrowed,
            Some(report) if placed_at <= Some(report.revision) => &mut self.covered,
            _ => return,
        };
        for (total, asked) in total.iter_mut().zip(pair(pod.requests())) {
            *total = if is_there { total.wrapping_add(asked) } else { total.wrapping_sub(asked) };
        }
    }

    pub(crate) fn reclaimed(&self) -> Pair {
        self.report.map_or([0; 2], |report| [0, 1].map(|it| self.covered[it].saturating_sub(report.reserved[it])))
    }

    /// Returns what is left beside the reservations and the borrowers. `used` is the requests of the pods that do not
    /// borrow.
    pub(crate) fn spare(&self, allocatable: &Resources, used: &Resources) -> Pair {
        let (all, used, reclaimed) = (pair(allocatable), pair(used), self.reclaimed());
        [0, 1]
            .map(|it| all[it].saturating_sub(used[it].saturating_sub(reclaimed[it])).saturating_sub(self.borrowed[it]))
    }
}

/// Decides what counts against a pod on a node's CPU and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CapacityTier {
    /// Only the requests of the pods that do not borrow count.
    Production,
    /// Whichever of the other two ways leaves less room counts. Otherwise the pod could push out borrowers that it has
    /// no right to preempt.
    Ordinary,
    /// The reservations of the pods that do not borrow count, and the requests of the borrowers.
    Borrower,
}

impl CapacityTier {
    pub(crate) fn room(self, free: u64, spare: u64) -> u64 {
        match self {
            CapacityTier::Production => free,
            CapacityTier::Ordinary => free.min(spare),
            CapacityTier::Borrower => spare,
        }
    }

    pub(crate) fn all_room(self, free: Resources, spare: Pair) -> Resources {
        let room = [0, 1].map(|it| self.room(pair(&free)[it], spare[it]));
        with_pair(free, room)
    }
}
