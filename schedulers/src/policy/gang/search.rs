//! A backtracking search for an arrangement of a gang's members.
//!
//! Each step takes the class with the least room to spare, and puts a member on its best spot. If that leads nowhere,
//! no member of that class can be there, so the spot is banned for the class and the step is repeated. A branch ends as
//! soon as counting shows that too few members can fit.
//!
//! An early mistake can cost more steps than there are, so a search that runs out begins again in another order.
//!
//! Invariant: the work is bounded by a [`Budget`], which counts steps and not time, so a round can be replayed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use omega_core::collections::HashSet;
use omega_core::policy::preference;
use omega_core::{Choice, Node, Plan, Pod, WHOLE_DEVICE};

use super::room::{most_in_total, total_free};
use super::{Alike, Counter, Domain, Filling, Members};
use crate::policy::slack;

/// The search recurses once for each member, so larger gangs are left to the greedy tries.
const MAX_MEMBERS: usize = 128;
/// What placing a pod and undoing that costs, in looks at a node.
const LOOKS_PER_STEP: usize = 32;

/// How many more looks at a node the searches for one gang may take.
pub(super) struct Budget(pub(super) usize);

impl Default for Budget {
    /// Allows some tens of milliseconds.
    fn default() -> Budget {
        Budget(600_000)
    }
}

/// Judges an arrangement of all the members that are needed.
pub(in crate::policy) type Accepts<'a> = dyn Fn(&Plan) -> bool + 'a;

/// Where a search gets its room.
#[derive(Clone, Copy)]
pub(super) enum Means<'a> {
    FreeRoom(&'a Accepts<'a>),
    Preemption,
}

/// How a search picks its next step.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    /// The class with the least room to spare, on the fullest node.
    Tightest,
    /// The same class, on the emptiest node.
    Emptiest,
    /// The node that the fewest members fit, with the class that has the least room to spare.
    ByNode,
}

const ORDERS: [Order; 3] = [Order::Tightest, Order::ByNode, Order::Emptiest];

/// A node's index, with one of its GPUs if the pod needs a part of one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Spot {
    node: usize,
    device: Option<u16>,
}

/// Where the members of one class could still go.
struct Options {
    class: usize,
    /// At most this many of them fit.
    slots: usize,
    /// The spots that take one now.
    spots: Vec<Spot>,
}

struct Search<'a, 'm, 'p> {
    members: &'m Members<'p>,
    filling: &'a mut Filling<'m, 'p>,
    /// For each class, the nodes that had room for it at the start.
    nodes: Vec<Vec<usize>>,
    banned: HashSet<(usize, Spot)>,
    may_preempt: bool,
    accepts: &'a Accepts<'a>,
    order: Order,
    looks_left: usize,
}

impl<'p> Members<'p> {
    /// Places members in `domain` until `filling` has reached its goal, or else changes nothing.
    pub(super) fn search<'m>(
        &'m self,
        plan: &mut Plan,
        domain: Domain,
        filling: &mut Filling<'m, 'p>,
        means: Means,
        budget: &mut Budget,
    ) -> bool {
        let (may_preempt, accepts): (bool, &Accepts) = match means {
            Means::FreeRoom(accepts) => (false, accepts),
            Means::Preemption => (true, &|_| true),
        };
        // Half of the budget is kept for other domains.
        let allowed = budget.0 / 2;
        let first_looks: usize = (0..self.classes.len()).map(|class| self.domain_of(class, domain).nodes.len()).sum();
        if filling.lacking() > MAX_MEMBERS || first_looks > allowed {
            return false;
        }
        let nodes = Vec::from_iter(self.classes.iter().enumerate().map(|(class, alike)| {
            let (counter, nodes) = (Counter::new(plan, alike), self.domain_of(class, domain).nodes.iter().copied());
            Vec::from_iter(nodes.filter(|it| plan.reach().contains(*it) && slots(plan, &counter, *it, may_preempt) > 0))
        }));
        let (banned, order) = (HashSet::default(), ORDERS[0]);
        let mut search = Search { members: self, filling, nodes, banned, may_preempt, accepts, order, looks_left: 0 };
        budget.0 -= first_looks;
        for order in ORDERS {
            let share = (allowed - first_looks) / ORDERS.len();
            (search.order, search.looks_left) = (order, share);
            let is_found = search.run(plan);
            budget.0 -= share - search.looks_left;
            if is_found || search.looks_left > 0 {
                return is_found;
            }
        }
        false
    }
}

fn slots<'a>(plan: &'a Plan, counter: &Counter<'a>, node: usize, may_preempt: bool) -> usize {
    let node = &plan.cell().nodes()[node];
    if may_preempt { counter.slots_by_preempting(plan.cell(), node) } else { counter.slots_on(node) }
}

impl Search<'_, '_, '_> {
    fn run(&mut self, plan: &mut Plan) -> bool {
        if self.filling.lacking() == 0 {
            return (self.accepts)(plan);
        }
        let mut bans = Vec::new();
        while let Some((class, spots)) = self.next_step(plan)
            && let Some(pod) = self.filling.next(class)
        {
            self.filling.advance(class);
            if plan.attempt(|plan| (self.put(plan, pod, spots[0]) && self.run(plan)).then_some(())).is_some() {
                return true;
            }
            self.filling.retreat(class);
            let twins = Vec::from_iter(spots.iter().filter(|spot| self.are_twins(plan, pod, spots[0], **spot)));
            bans.extend(twins.into_iter().map(|spot| (class, *spot)).inspect(|ban| _ = self.banned.insert(*ban)));
        }
        bans.iter().for_each(|ban| _ = self.banned.remove(ban));
        false
    }

    fn put(&self, plan: &mut Plan, pod: &Pod, spot: Spot) -> bool {
        let node = &plan.cell().nodes()[spot.node];
        if plan.fits(pod, node) {
            let choice = spot.device.into_iter().fold(Choice::new(node.id()), |it, device| it.devices([device]));
            return plan.place(pod, choice).is_ok();
        }
        self.may_preempt && plan.within(&[spot.node], |plan| plan.preempt(pod).is_ok())
    }

    /// Returns the class to place a member of, and its spots with the best first. Returns `None` if the goal is out of
    /// reach or the budget is spent.
    fn next_step(&mut self, plan: &Plan) -> Option<(usize, Vec<Spot>)> {
        let looks = self.nodes.iter().map(Vec::len).sum::<usize>() + LOOKS_PER_STEP;
        // A look that considers evictions reads the node's pods, and so does a step.
        self.looks_left = self.looks_left.saturating_sub(if self.may_preempt { 8 * looks } else { looks });
        if self.looks_left == 0 {
            return None;
        }
        let mut slots_by_node = BTreeMap::new();
        let waiting = (0..self.members.classes.len()).filter(|class| self.filling.left(*class) > 0);
        let options = Vec::from_iter(waiting.map(|class| self.options(plan, class, &mut slots_by_node)));
        let demand = |it: &Options| (self.members.classes[it.class].pods[0], it.slots.min(self.filling.left(it.class)));
        let (demands, lacking) = (Vec::from_iter(options.iter().map(demand)), self.filling.lacking());
        let possible: usize = demands.iter().map(|(_, count)| count).sum();
        // What is free on a node that no member fits any more is lost.
        let usable = || total_free(slots_by_node.keys().map(|node| &plan.cell().nodes()[*node]));
        if possible < lacking || (!self.may_preempt && most_in_total(&demands, &usable()) < lacking) {
            return None;
        }

        let fewest_slots = |spot: &Spot| (self.order == Order::ByNode).then(|| (slots_by_node[&spot.node], spot.node));
        // While members can be left out, the class that fits most easily is the best start.
        let sign = if possible > lacking { -1 } else { 1 };
        let Options { class, mut spots, .. } =
            options.into_iter().filter(|it| !it.spots.is_empty()).min_by_key(|it| {
                let to_spare = it.slots as isize - self.filling.left(it.class) as isize;
                (it.spots.iter().filter_map(fewest_slots).min(), sign * to_spare)
            })?;
        let pod = self.members.classes[class].pods[0];
        let fit = plan.cell().fit(pod.class());
        spots.sort_by_cached_key(|spot| {
            let node = &plan.cell().nodes()[spot.node];
            let room_left = (slack(pod, node) * if self.order == Order::Emptiest { -1e6 } else { 1e6 }) as i64;
            let liking = Reverse(preference(&fit, node) as i64);
            (!fit.on(node), liking, fewest_slots(spot), room_left, free_on(node, pod, *spot))
        });
        Some((class, spots))
    }

    /// Returns where the members of `class` could still go, and adds their slots to `slots_by_node`.
    fn options(&self, plan: &Plan, class: usize, slots_by_node: &mut BTreeMap<usize, usize>) -> Options {
        let counter = Counter::new(plan, &self.members.classes[class]);
        let mut options = Options { class, slots: 0, spots: Vec::new() };
        for index in self.nodes[class].iter().copied() {
            let (here, node) = (slots(plan, &counter, index, self.may_preempt), &plan.cell().nodes()[index]);
            let mut spots =
                self.spots_on(plan, counter.pod, index).filter(|it| !self.banned.contains(&(class, *it))).peekable();
            if here == 0 || spots.peek().is_none() {
                continue;
            }
            options.slots += here;
            *slots_by_node.entry(index).or_default() += here;
            // An eviction cannot meet an affinity, so such a class waits until the pods that it needs are placed.
            let is_open = if self.may_preempt { !counter.lacks_affinity(node) } else { counter.fit.on(node) };
            if is_open {
                options.spots.extend(spots);
            }
        }
        options
    }

    /// Returns a spot for each GPU with room if `pod` needs a part of one, and otherwise one for the node.
    fn spots_on(&self, plan: &Plan, pod: &Pod, node: usize) -> impl Iterator<Item = Spot> {
        let part = pod.template().gpu().filter(|gpu| gpu.share < WHOLE_DEVICE && !self.may_preempt);
        let devices = part.into_iter().flat_map(move |gpu| {
            let free = plan.cell().nodes()[node].free_devices(&gpu.resource);
            free.zip(0..).filter(|(free, _)| *free >= gpu.share).map(|(_, device)| Some(device))
        });
        devices.chain(part.is_none().then_some(None)).map(move |device| Spot { node, device })
    }

    /// Whether two spots for `pod` are interchangeable for all members, so that what fails on one fails on the other.
    fn are_twins(&self, plan: &Plan, pod: &Pod, a: Spot, b: Spot) -> bool {
        let [first, second] = [a, b].map(|spot| &plan.cell().nodes()[spot.node]);
        let is_same_for = |(class, alike): (usize, &Alike)| {
            let is_banned = |spot: Spot| self.banned.contains(&(class, spot));
            let is_plain = || {
                let (counter, gpu) = (Counter::new(plan, alike), alike.pods[0].template().gpu());
                let is_listed = |spot: Spot| self.nodes[class].binary_search(&spot.node).is_ok();
                !counter.fit.has_neighbours()
                    && gpu.is_none_or(|gpu| gpu.share == WHOLE_DEVICE)
                    && is_listed(a) == is_listed(b)
                    && counter.slots_on(first) == counter.slots_on(second)
            };
            is_banned(a) == is_banned(b) && (a.node == b.node || is_plain())
        };
        let has_same_room = first.free() == second.free() && free_on(first, pod, a) == free_on(second, pod, b);
        let has_holds = first.holders().len() + second.holders().len() > 0;
        a == b
            || (has_same_room
                && !self.may_preempt
                && !has_holds
                && self.members.classes.iter().enumerate().all(is_same_for))
    }
}

/// Returns what is free of the spot's GPU, if it names one.
fn free_on(node: &Node, pod: &Pod, spot: Spot) -> Option<u64> {
    node.free_devices(&pod.template().gpu()?.resource).nth(spot.device?.into())
}
