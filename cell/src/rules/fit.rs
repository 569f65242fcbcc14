//! Whether a class of pods may go on a node.

use std::ops::ControlFlow;

use super::neighbours::Check;
use super::queue::Offers;
use super::quota::Holds;
use super::topology::RequiredDomain;
use super::volume::ClaimDemands;
use crate::loans::{CapacityTier, pair, with_pair};
use crate::taint::CORDON;
use crate::{CellState, Class, Event, Events, LENDABLE, Misfit, Node, Object, Resources};

/// The rules, ready to judge one class of pods against many nodes.
///
/// ```
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=4").add_pod("first cpu=3 @app=db node=n1").add_pod("a cpu=2 @app=db apart=node");
/// let (a, first, n1) = (cell.pod("a"), cell.pod("first"), &cell.state().nodes()[0]);
/// let fit = cell.state().fit(a.class());
/// assert!(!fit.on(n1) && fit.could_ever(n1) && fit.barrier().is_none());
/// assert_eq!((fit.room_on(n1).cpu, fit.misfits(n1).len(), fit.preferences(n1).soft_taints), (1000, 2, 0));
/// assert_eq!(fit.pod_in_the_way(n1, fit.first_misfit(n1).unwrap()).unwrap().name(), "first");
/// assert_eq!(fit.neighbours_in_the_way(n1).next(), Some(first.uid()));
/// ```
#[derive(Debug)]
pub struct Fit<'a> {
    pub(super) cell: &'a CellState,
    pub(super) class: &'a Class,
    pub(super) tier: CapacityTier,
    barrier: Option<Misfit<'a>>,
    claims: Option<Box<ClaimDemands<'a>>>,
    domain: Option<RequiredDomain<'a>>,
    pub(super) offers: Option<Box<Offers<'a>>>,
    pub(super) checks: Vec<Check<'a>>,
}

impl CellState {
    /// Prepares the rules for waiting pods of `class`, which must come from this copy of the cell.
    #[inline]
    pub fn fit<'a>(&'a self, class: &'a Class) -> Fit<'a> {
        let missing_gang = self.gang(class).filter(|gang| gang.min_member().is_none());
        let claims = self.claim_demands(class.namespace(), class.template());
        let gate = class.template().scheduling_gates.first().filter(|_| !self.has_first_rules());
        let offers = self.offers(class);
        let barrier = (gate.map(|gate| Misfit::Gated(gate)))
            .or(missing_gang.map(|gang| Misfit::NoGang(gang.key())))
            .or(claims.as_ref().err().copied())
            .or(offers.as_ref().err().copied().map(Misfit::Queue))
            .or_else(|| self.over_quota(class, Holds::Ignored));
        let tier = match class.priority().value >= self.settings.production() {
            _ if class.borrows() => CapacityTier::Borrower,
            true => CapacityTier::Production,
            false => CapacityTier::Ordinary,
        };
        let (claims, domain) = (claims.unwrap_or_default(), self.required_domain(class));
        Fit {
            cell: self,
            class,
            tier,
            barrier,
            claims,
            domain,
            offers: offers.unwrap_or_default(),
            checks: self.checks(class),
        }
    }

    /// Whether a waiting pod of `class` may go on `node`.
    #[inline]
    pub fn fits(&self, class: &Class, node: &Node) -> bool {
        self.fit(class).on(node)
    }

    /// Returns every reason why a waiting pod of `class` may not go on `node`.
    pub fn misfits<'a>(&'a self, class: &'a Class, node: &'a Node) -> Vec<Misfit<'a>> {
        self.fit(class).misfits(node)
    }
}

impl<'a> Fit<'a> {
    /// Whether the pods may go on `node`.
    #[inline]
    pub fn on(&self, node: &'a Node) -> bool {
        self.may_have_room(node) && self.first_misfit(node).is_none()
    }

    /// Returns the changes of which one must come before the pods may go on `node`, or `None` if they may now.
    #[doc(hidden)]
    #[inline]
    pub fn waits_for(&self, node: &'a Node) -> Option<Events> {
        if !self.may_have_room(node) {
            return Some(Events::of([Event::NodeChanged, Event::RoomFreed]));
        }
        self.first_misfit(node).map(|misfit| misfit.cleared_by())
    }

    /// A quick test of the node's free room. Most nodes of a full cell fail it, and it takes no more than four
    /// comparisons.
    #[inline]
    fn may_have_room(&self, node: &Node) -> bool {
        self.class.template().requests().fits_in(node.free())
            || (self.tier == CapacityTier::Borrower && self.fits_spare(node))
    }

    fn fits_spare(&self, node: &Node) -> bool {
        pair(self.class.template().requests()).into_iter().zip(node.spare()).all(|(needed, spare)| needed <= spare)
    }

    /// Returns a reason that keeps the pods off every node, if there is one.
    pub fn barrier(&self) -> Option<Misfit<'a>> {
        self.barrier.or_else(|| self.offers.as_ref()?.shortage_everywhere())
    }

    /// Returns the reason that a refusal would give.
    #[inline]
    pub fn first_misfit(&self, node: &'a Node) -> Option<Misfit<'a>> {
        self.judge(node, ControlFlow::Break).break_value()
    }

    /// Returns every reason why the pods may not go on `node`.
    pub fn misfits(&self, node: &'a Node) -> Vec<Misfit<'a>> {
        let mut misfits = Vec::new();
        let _: ControlFlow<()> = self.judge(node, |misfit| {
            misfits.push(misfit);
            ControlFlow::Continue(())
        });
        misfits
    }

    /// Whether `node` would take such a pod if no other pod were in the cell, but for those that have fixed its
    /// gang's domain.
    pub fn could_ever(&self, node: &'a Node) -> bool {
        self.class.template().requests().fits_in(node.allocatable())
            && self.judge_node(node, &mut ControlFlow::Break).is_continue()
    }

    /// Calls `found` with each reason why the pods cannot go on `node`, until it returns `Break`.
    #[inline]
    fn judge<B>(&self, node: &'a Node, mut found: impl FnMut(Misfit<'a>) -> ControlFlow<B>) -> ControlFlow<B> {
        self.judge_node(node, &mut found)?;
        self.judge_room(node, &mut found)?;
        for port in self.class.template().host_ports() {
            if let Some(user) = node.user_of(port) {
                found(Misfit::Port(port, user))?;
            }
        }
        self.checks.iter().filter_map(|check| check.misfit(node)).try_for_each(&mut found)?;
        self.barrier.into_iter().try_for_each(&mut found)?;
        self.offers.as_ref().and_then(|offers| offers.shortage_on(node)).map_or(ControlFlow::Continue(()), found)
    }

    /// Checks the rules `node`, `selector` and `topology`, and `volume` and `queue` as far as they are about the node.
    #[inline]
    pub(super) fn judge_node<B>(
        &self,
        node: &'a Node,
        found: &mut impl FnMut(Misfit<'a>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let node_constraints = &self.class.template().nodes;
        if !node.is_ready() {
            found(Misfit::Unready)?;
        }
        if node.is_cordoned() && !node_constraints.tolerates(&CORDON) {
            found(Misfit::Cordoned)?;
        }
        if let Some(window) = node.maintenance().filter(|_| !self.cell.has_first_rules())
            && !self.class.template().ends_by(self.cell.counters.time, window.at)
            && !node_constraints.tolerates(&CORDON)
        {
            found(Misfit::Maintenance(window.at))?;
        }
        node.taints()
            .iter()
            .filter(|taint| node_constraints.is_barred_by(taint))
            .filter(|taint| !self.offers.as_ref().is_some_and(|offers| offers.lifts(taint, node)))
            .try_for_each(|taint| found(Misfit::Taint(taint)))?;
        if let Some(target) = self.class.target().filter(|target| *target != node.name()) {
            found(Misfit::Target(target))?;
        }
        if !node_constraints.selector.matches(node.labels()) {
            found(Misfit::NodeSelector(&node_constraints.selector))?;
        }
        if !node_constraints.affinity_admits(node) {
            found(Misfit::NodeAffinity)?;
        }
        if let Some(misfit) = self.claims.as_ref().and_then(|claims| claims.misfit(node)) {
            found(misfit)?;
        }
        if let Some(misfit) = self.offers.as_ref().and_then(|offers| offers.misfit(node)) {
            found(misfit)?;
        }
        self.domain.as_ref().and_then(|domain| domain.misfit(node)).map_or(ControlFlow::Continue(()), found)
    }

    /// Checks the rule `capacity`.
    #[inline]
    pub(super) fn judge_room<B>(
        &self,
        node: &'a Node,
        found: &mut impl FnMut(Misfit<'a>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let template = self.class.template();
        // The usual case needs no closer look: the requests fit, and the node has neither holds nor loans.
        if !(template.requests().fits_in(node.free()) && !self.cell.has_holds_on(node) && !node.has_loans()) {
            let holds = self.holds_on(node);
            for (resource, needed) in template.requests().iter() {
                // `unasked` is what no pod requests, and `spare` is what the node can lend. The pod's tier decides how
                // much of those is `free` for it.
                let unasked = node.free().get(resource);
                let spare = LENDABLE.iter().position(|lendable| *lendable == resource).map(|it| node.spare()[it]);
                let free = spare.map_or(unasked, |spare| self.tier.room(unasked, spare));
                let beside_holds = holds.leave(resource, free);
                if needed > free {
                    found(match self.tier {
                        CapacityTier::Borrower if spare.is_some() => Misfit::ShortToLend { resource, needed, free },
                        _ if needed > unasked => Misfit::Short { resource, needed, free: unasked },
                        _ => Misfit::Lent { resource, needed, free },
                    })?;
                } else if needed > beside_holds
                    && let Some((holder, claimant)) = holds.first_of(resource)
                {
                    found(Misfit::Held { resource, needed, free: beside_holds, claimant, holder })?;
                }
            }
        }
        // A shortage of the total has been reported above.
        let has_enough =
            |gpu: &crate::GpuRequest| template.requests().get(&gpu.resource) <= node.free().get(&gpu.resource);
        let scattered = template.gpu().filter(|gpu| has_enough(gpu) && !node.devices.have_room(gpu));
        scattered.map_or(ControlFlow::Continue(()), |gpu| found(Misfit::Devices(gpu)))
    }

    /// Returns what is free on `node` for these pods, beside the holds that count against them.
    pub fn room_on(&self, node: &Node) -> Resources {
        let mut room = self.tier.all_room(node.free().clone(), node.spare());
        if self.cell.has_holds_on(node) {
            let holds = self.holds_on(node);
            room = room.iter().map(|(resource, free)| (resource, holds.leave(resource, free))).collect();
        }
        room
    }

    /// Returns the room that `node` would have for these pods with no holds, and with only the pods for which `stay` is
    /// true.
    #[doc(hidden)]
    pub fn room_beside(&self, node: &Node, stay: impl Fn(&Object) -> bool) -> Resources {
        let (mut used, mut loans) = (Resources::default(), node.loans().without_pods());
        for pod in self.cell.pods_on(node.id()).filter(|pod| pod.is_active() && stay(pod)) {
            let borrows = node.has_loans() && pod.borrows();
            // `true` adds the pod to the sums. A borrower's CPU and memory count only there, so they are zeroed in
            // `used`.
            loans.count(pod, borrows, true);
            if borrows {
                used.add(&with_pair(pod.requests().clone(), [0; 2]));
            } else {
                used.add(pod.requests());
            }
        }
        let mut free = node.allocatable().clone();
        free.subtract(&used);
        self.tier.all_room(free, loans.spare(node.allocatable(), &used))
    }
}
