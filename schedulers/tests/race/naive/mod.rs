//! A second, slow statement of `docs/rules.md`, which scans plain JSON and keeps no index.
//!
//! Invariant: nothing in this folder imports from Omega, so a fault in the rules cannot hide itself here.

mod affinity;
mod eviction;
mod holds;
mod model;
mod placement;
mod queue;
mod quota;
mod rank;
mod successors;
mod topology;
mod values;

use std::collections::BTreeSet;

pub use self::model::{Admission, Cell, Claim, Item, Seat, Stop, Written};

/// Every rule but `queue`, as `rule/clause`.
pub const CLAUSES: &[&str] = &[
    "bound/waiting",
    "bound/victim runs",
    "ownership/own pod",
    "ownership/not paused",
    "ownership/reason",
    "ownership/only moved",
    "ownership/writes",
    "node/exists",
    "node/ready",
    "node/not cordoned",
    "node/taints",
    "node/maintenance",
    "selector/labels",
    "selector/affinity",
    "selector/target",
    "capacity/requests",
    "capacity/reservations",
    "capacity/beside borrowers",
    "capacity/devices",
    "capacity/holds",
    "capacity/holds at their start",
    "capacity/successors",
    "capacity/given back",
    "topology/labels",
    "topology/placed",
    "topology/held",
    "port/free",
    "volume/exists",
    "volume/same node",
    "volume/not deleted",
    "gate/none",
    "affinity/attraction",
    "affinity/own repulsion",
    "affinity/others' repulsion",
    "affinity/spread",
    "gang/exists",
    "gang/start",
    "gang/eviction",
    "gang/holds",
    "quota/placed",
    "quota/held",
    "quota/stated",
    "priority/beneficiary",
    "priority/need",
    "priority/rank",
    "priority/policy",
    "priority/production",
    "priority/no bystander",
    "budget/available",
    "hold/could fit",
    "hold/term",
    "hold/in a row",
    "hold/predecessor stopped",
    "hold/one successor",
    "version/untouched",
];

pub const QUEUE_CLAUSES: &[&str] = &[
    "queue/exists",
    "queue/active",
    "queue/namespace",
    "queue/covered",
    "queue/flavor",
    "queue/placed",
    "queue/held",
    "queue/least run time",
    "queue/preempts inside",
    "queue/preempts to borrow",
    "queue/no more borrowing",
    "queue/guarantee",
];

/// An operation. Numbers are uids.
#[derive(Clone, Debug)]
pub enum Act {
    Place(Wish),
    Evict {
        pod: u64,
        reason: String,
        beneficiary: Option<u64>,
    },
    Hold(HoldWish),
    HoldForSuccessor {
        pod: u64,
        node: u64,
    },
    Release {
        pod: u64,
    },
    /// Any other change, with what the object becomes.
    Write {
        uid: u64,
        after: Option<Box<Item>>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub pod: u64,
    /// The first choice, and the fallbacks.
    pub nodes: Vec<u64>,
    pub devices: Vec<u16>,
    pub untouched_since: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct HoldWish {
    pub pod: u64,
    pub node: u64,
    pub term_ms: u64,
    pub start_ms: Option<u64>,
}

/// The clauses that had something to say about a group.
#[derive(Debug, Default)]
pub struct Findings {
    pub kept: BTreeSet<&'static str>,
    pub broken: BTreeSet<&'static str>,
}

impl Findings {
    fn require(&mut self, clause: &'static str, holds: bool) -> bool {
        if holds { &mut self.kept } else { &mut self.broken }.insert(clause);
        holds
    }

    fn add(&mut self, other: Findings) {
        self.kept.extend(other.kept);
        self.broken.extend(other.broken);
    }
}

/// What a group has done so far, for the rules that judge it whole.
#[derive(Default)]
struct Deeds {
    placed: Vec<u64>,
    held: Vec<u64>,
    rebalanced: Vec<u64>,
    /// Each victim with its beneficiary.
    preempted: Vec<(u64, u64)>,
}

/// Judges a group, and gives the cell that it would leave.
pub fn judge(before: &Cell, by: &Written, acts: &[Act]) -> (Findings, Cell) {
    let (mut cell, mut found, mut deeds) = (before.clone(), Findings::default(), Deeds::default());
    cell.now = by.time_ms;
    for act in acts {
        match act {
            Act::Place(wish) => {
                if let Some(seat) = placement::place(&cell, by, wish, &mut found) {
                    placement::bind(&mut cell, wish.pod, &seat.node_name);
                    successors::take_over(&mut cell, wish.pod, seat.node);
                    cell.edit(wish.pod).seat = Some(seat);
                    deeds.placed.push(wish.pod);
                }
            }
            Act::Evict { pod, reason, beneficiary } => {
                let waiting = beneficiary.and_then(|it| placement::bound(&cell, it, &mut found));
                waiting.into_iter().for_each(|it| placement::ownership(&cell, by, it, &mut found));
                if let Some(recorded) = eviction::evict(&cell, by, *pod, reason, waiting, &mut found) {
                    let is_gone = beneficiary.is_some();
                    cell.edit(*pod).stop =
                        Some(Stop { reason: recorded.into(), is_gone, has_beneficiary: is_gone, by: by.clone() });
                    eviction::remember_evicted(&mut cell, *pod);
                    deeds.preempted.extend(beneficiary.map(|beneficiary| (*pod, beneficiary)));
                    deeds.rebalanced.extend((reason == "rebalanced").then_some(*pod));
                }
            }
            Act::Hold(wish) => {
                if let Some(claim) = holds::hold(&cell, by, wish, &mut found) {
                    cell.edit(wish.pod).claim = Some(claim);
                    deeds.held.push(wish.pod);
                }
            }
            Act::HoldForSuccessor { pod, node } => successors::hold(&mut cell, by, *pod, *node, &mut found),
            Act::Release { pod } => holds::release(&mut cell, by, *pod, &mut found),
            Act::Write { uid, after } => {
                placement::no_side_door(&cell, by, *uid, after.as_deref(), &mut found);
                let is_new = cell.get(*uid).is_none();
                cell.put(*uid, after.as_deref().cloned());
                if is_new && after.as_ref().is_some_and(|new| new.kind == "Pod") {
                    eviction::remember_evicted(&mut cell, *uid);
                }
            }
        }
    }
    if !deeds.preempted.is_empty() {
        found.require("invalid/preemption", acts.iter().all(|act| matches!(act, Act::Place(_) | Act::Evict { .. })));
    }
    if acts.iter().any(|act| matches!(act, Act::Place(wish) if wish.nodes.len() > 1)) {
        found.require("invalid/fallbacks", acts.len() == 1);
    }
    eviction::moves(&cell, by, &deeds, &mut found);
    eviction::gang(&cell, &deeds, &mut found);
    eviction::priority(&cell, &deeds, &mut found);
    (found, cell)
}
