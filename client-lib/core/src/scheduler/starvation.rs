//! Keeps a stream of small pods from starving a large one, by holding room for it.
//!
//! Invariant: a hold is made or renewed only when room has come free, so a cell at rest sees no writes but the end of
//! a hold.

use std::collections::BTreeSet;
use std::time::Duration;

use omega_cell::limits::MAX_HOLD_TERM;
use omega_cell::{CellState, Hold, Node, Object, Pod, Resources, Rule, Timestamp, Uid};

use super::preempt::millionths;
use super::{Plan, WhyNot};
use crate::Delta;
use crate::policy::{is_endless, preference};

/// How long a pod waits before it may hold room. Most pods find room sooner than this, and held room stands idle.
pub(super) const WAIT_BEFORE_HOLD: Duration = Duration::from_secs(5);
const SHORTEST_TERM: Duration = Duration::from_secs(120);
/// How many pods and gangs of one scheduler hold room at once, which bounds the room that stands idle.
const MAX_CLAIMANTS: usize = 4;

/// A period in which no further pod starts to hold room. Without it, a queue of large pods keeps the cell draining for
/// ever.
#[derive(Default)]
pub(super) struct HoldCooldown {
    until: Timestamp,
    /// The priority of the last holder. Pods with a higher priority ignore the cooldown.
    priority: i32,
    /// The cooldown for the earlier parts of holds that have been renewed and still last.
    owed: Duration,
}

impl HoldCooldown {
    /// Extends the cooldown for each hold that ends or is renewed, by the hold's duration times its share of the cell.
    pub(super) fn extend<'a>(&mut self, cell: &CellState, deltas: impl Iterator<Item = &'a Delta>) {
        let mut whole = None;
        for Delta { before, after } in deltas {
            let Some((before, after)) = before.as_ref().filter(|it| it.held_node().is_some()).zip(after.as_ref())
            else {
                continue;
            };
            let (Some(old), Some(new)) = (before.hold(), after.hold()) else { continue };
            // The old hold ended when the pod was placed, when a new hold replaced it, or else when it was released.
            let end = match after.placement() {
                Some(placement) => placement.stamp.time(),
                None if new == old => continue,
                None if new.node.is_some() => new.stamp.time(),
                None => new.until,
            };
            let whole = whole.get_or_insert_with(|| {
                cell.nodes().iter().fold(Resources::default(), |mut sum, node| {
                    sum.add(node.allocatable());
                    sum
                })
            });
            // The hold's share of the cell is the largest fraction that the pod requests of any resource.
            let parts = before
                .requests()
                .iter()
                .map(|(name, amount)| amount as f64 / whole.get(name).max(amount).max(1) as f64);
            let pause = end.since(old.stamp.time()).mul_f64(parts.fold(0.0, f64::max));
            if after.held_node().is_some() {
                self.owed += pause;
                self.until = self.until.max(end + pause);
            } else {
                self.until = self.until.max(end + std::mem::take(&mut self.owed)) + pause;
            }
            self.priority = before.priority().value;
        }
    }

    /// Whether `pod` may start to hold room. A pod that has held room before may, since it only continues an earlier
    /// attempt.
    pub(super) fn allows_hold(&self, pod: &Pod, now: Timestamp) -> bool {
        self.end_for(pod).is_none_or(|end| now >= end)
    }

    /// Returns the end of the cooldown, unless `pod` may ignore it.
    pub(super) fn end_for(&self, pod: &Pod) -> Option<Timestamp> {
        (pod.priority().value <= self.priority && pod.hold().is_none()).then_some(self.until)
    }
}

pub(super) fn is_broken(cell: &CellState, pod: &Pod) -> bool {
    cell.gang(pod.class()).is_some_and(|gang| gang.is_broken())
}

/// A hold is renewed once half of its term has passed.
pub(super) fn renewal_time(hold: &Hold) -> Timestamp {
    hold.stamp.time() + hold.until.since(hold.stamp.time()) / 2
}

pub(super) fn waited(cell: &CellState, pod: &Pod, now: Timestamp) -> Duration {
    now.since(cell.not_in_future(pod.created().time(), now))
}

/// Returns the term of a hold, which is twice the time that the pod has waited. So a hold soon outlasts the pods that
/// it waits for, however long those run.
pub(super) fn term_for(cell: &CellState, pod: &Pod, now: Timestamp) -> Duration {
    waited(cell, pod, now).saturating_mul(2).clamp(SHORTEST_TERM, MAX_HOLD_TERM)
}

/// Returns the room that `node` will have for `pod` once the pods that end by themselves or have a lower priority are
/// gone.
fn eventual_room(cell: &CellState, pod: &Pod, node: &Node) -> Resources {
    let gang = pod.class().gang();
    let is_fellow =
        |other: &Object| gang.is_some() && cell.pod_parts(other.uid()).is_some_and(|it| it.1.gang() == gang);
    let stays =
        |other: &Object| (is_endless(other) && other.priority().value >= pod.priority().value) || is_fellow(other);
    cell.fit(pod.class()).room_beside(node, stays)
}

/// Whether a pod that is blocked should hold room, or renew its hold, now that some has come free on `freed`.
pub(super) fn is_starving<'n>(
    cell: &CellState,
    pod: &Pod,
    now: Timestamp,
    mut freed: impl Iterator<Item = &'n Node>,
) -> bool {
    let fit = cell.fit(pod.class());
    let is_due = match pod.hold().filter(|_| pod.held_node().is_some()) {
        Some(hold) => renewal_time(hold) < now,
        // Something other than room keeps the pod waiting.
        None if fit.barrier().is_some() => false,
        None => waited(cell, pod, now) >= WAIT_BEFORE_HOLD || is_broken(cell, pod),
    };
    is_due && freed.any(|node| fit.could_ever(node) && pod.requests().fits_in(&eventual_room(cell, pod, node)))
}

/// Returns how many more pods or gangs of `scheduler` should start to hold room.
pub(super) fn holders_left(cell: &CellState, scheduler: &str) -> usize {
    let holders = cell.holders().filter(|holder| holder.template().scheduler() == scheduler);
    let claimants =
        holders.filter_map(|holder| cell.pod_parts(holder.uid())).map(|(pod, class)| class.gang().unwrap_or(pod.key()));
    MAX_CLAIMANTS.saturating_sub(claimants.collect::<BTreeSet<_>>().len())
}

impl Plan<'_> {
    /// Holds room for a pod, or a gang's waiting members, that cannot be placed now, or says why not.
    ///
    /// It does nothing until they have waited five seconds and room has come free that was too little or that another
    /// pod took. It then picks the nodes that they prefer most and, among those, that lack the least. It picks none
    /// where pods that never end are in the way. A gang that has fallen below its minimum holds room at once.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::testing::TestCell;
    /// use omega_client::{Plan, Scheduler};
    ///
    /// struct Patient;
    ///
    /// impl Scheduler for Patient {
    ///     fn schedule(&mut self, plan: &mut Plan) {
    ///         for pod in plan.ready() {
    ///             let node = plan.feasible(&pod).next().map(|node| node.id());
    ///             match node {
    ///                 Some(node) => plan.place(&pod, node).expect("a feasible node"),
    ///                 None => _ = plan.hold_room(&[pod]),
    ///             }
    ///         }
    ///     }
    /// }
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_scheduler("patient", Patient);
    /// cell.add_node("n1 cpu=2").add_pod("a cpu=1 duration=1m").add_pod("b cpu=1 duration=1m").add_pod("large cpu=2");
    /// cell.advance(Duration::from_secs(10)).finish("a").settle();
    /// assert!(cell.pod("large").held_node().is_some());
    /// ```
    pub fn hold_room(&mut self, pods: &[Pod]) -> Result<(), WhyNot> {
        let needs_repair =
            pods.iter().all(|pod| pod.hold().is_none()) && pods.iter().any(|it| is_broken(self.cell, it));
        let starving = pods.iter().find(|pod| needs_repair || self.queue.is_starving(pod.uid()));
        let starving = starving.ok_or(WhyNot::NotStarving)?;
        let needed = self.cell.gang(starving.class()).map_or(1, |gang| gang.lacking().max(1));
        let term = term_for(self.cell, starving, self.now());
        let mut held: Vec<(&Pod, Uid)> = pods.iter().filter_map(|pod| Some((pod, pod.held_node()?))).collect();
        let is_claimant = !held.is_empty();
        // A hold on a node that would evict the pod again is renewed only if that node is still the best.
        held.retain(|(pod, node)| {
            let is_lasting = |node| self.cell.fit(pod.class()).preferences(node).expiring_taints == 0;
            self.cell.node(*node).is_none_or(|node| self.reaches(node) && is_lasting(node))
        });
        if held.len() >= needed {
            return Ok(self.group(|plan| held.into_iter().try_for_each(|(pod, node)| plan.hold(pod, node, term)))?);
        }
        if !is_claimant && !needs_repair && holders_left(self.cell, starving.template().scheduler()) == 0 {
            return Err(WhyNot::TooManyHolders);
        }
        // Each class holds room for as many of the needed members as it can. Unless that covers all, nothing is held.
        self.group(|plan| {
            // The rules keep a gang's holds in one domain, so those in another must go first.
            for pod in pods {
                if pod.held_node().and_then(|node| plan.cell.node(node)).is_some_and(|node| !plan.reaches(node)) {
                    plan.release(pod)?;
                }
            }
            let alike = pods.chunk_by(|a, b| a.class().id() == b.class().id());
            let lacking = alike.fold(needed, |needed, pods| needed - plan.hold_alike(pods, needed, term));
            if lacking == 0 { Ok(()) } else { Err(WhyNot::NoRoomToHold) }
        })
    }

    /// Holds room for up to `needed` pods of one class, and returns for how many.
    fn hold_alike(&mut self, pods: &[Pod], needed: usize, term: Duration) -> usize {
        let (pods, mut held) = (&pods[..needed.min(pods.len())], 0);
        let Some(first) = pods.first() else { return 0 };
        let fit = self.cell.fit(first.class());
        let may_share_a_node = first.template().host_ports().is_empty() && !fit.has_neighbours();
        let lacks_only_room =
            |node| fit.could_ever(node) && fit.misfits(node).iter().all(|misfit| misfit.rule() == Rule::Capacity);
        let mut nodes: Vec<(f64, u64, Uid)> = (self.nodes_in_reach().filter(|node| lacks_only_room(node)))
            .map(|node| {
                (preference(&fit, node), u64::MAX - millionths(&fit.room_on(node), first.requests()), node.id())
            })
            .collect();
        // The most preferred node comes first, then the one that lacks the least of the pod's requests, then the
        // oldest.
        nodes.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then((a.1, a.2).cmp(&(b.1, b.2))));
        for (_, _, node) in nodes {
            let Some(mut room) = self.cell.node(node).map(|node| eventual_room(self.cell, first, node)) else {
                continue;
            };
            while held < pods.len() && first.requests().fits_in(&room) && self.hold(&pods[held], node, term).is_ok() {
                held += 1;
                room.subtract(first.requests());
                if !may_share_a_node {
                    break;
                }
            }
            if held == pods.len() {
                break;
            }
        }
        held
    }
}
