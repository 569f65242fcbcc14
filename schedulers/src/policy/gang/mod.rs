//! Places a gang: chooses a domain, and then arranges the members in it.
//!
//! Each domain's room is counted first, which is cheap and never too low. The domains that may be enough are then
//! tried in order with the real rules: greedily, and by a bounded search if that fails.
//!
//! Invariant: a try that leaves the gang short is undone, with all its evictions.

mod fill;
mod preemption;
mod probe;
mod room;
mod search;
mod topology;

use std::cmp::Reverse;

use omega_core::collections::HashMap;
use omega_core::policy::preference;
use omega_core::{Choice, Plan, Pod};

pub(super) use self::fill::{Filling, first_fit, place};
pub(super) use self::room::total_free;
use self::room::{Counter, copies, rough_slots};
use self::search::{Accepts, Budget, Means};
pub(super) use self::topology::Domain;
use self::topology::Topology;

/// A gang stops comparing domains once those that suit it fully have this many nodes, unless none of them takes it.
const NODES_COMPARED: usize = 512;
/// How often first fit is tried, each time beginning with the class that the last try left out.
const FIRST_FIT_TRIES: usize = 3;
/// The budget of a search that is one of many.
const SHORT_SEARCH: usize = 40_000;

/// Picks a node for a pod, among those in the plan's reach.
pub(super) type Choose<'a> = dyn FnMut(&Plan, &Pod) -> Option<Choice> + 'a;

/// The waiting members of a gang, or one pod by itself.
pub(super) struct Members<'p> {
    /// The members by class: those that are confined first, and the largest first.
    pub(super) classes: Vec<Alike<'p>>,
    /// How many must be placed together.
    pub(super) needed: usize,
    count: usize,
    topology: Topology,
}

/// The members of one class.
pub(super) struct Alike<'p> {
    pub(super) pods: Vec<&'p Pod>,
    /// Whether they must stay in the gang's domain. A launcher that asks for no topology need not.
    pub(super) is_confined: bool,
    /// Whether they keep each other off a node.
    is_one_per_node: bool,
}

/// How many members a try must place, and how many it may.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    at_least: usize,
    at_most: usize,
}

impl Goal {
    pub(super) fn exactly(count: usize) -> Goal {
        Goal { at_least: count, at_most: count }
    }
}

/// Returns the domains in which a gang may start, each as indexes of [`CellState::nodes`](omega_core::CellState::nodes)
/// for [`Plan::within`], or `None` if it requires no topology.
///
/// A gang with placed members has only their domain. Otherwise the domain where it holds room comes first, and then
/// those with room for the most members. For members that ask for no topology, each domain also has the nodes that the
/// others could never use.
///
/// ```
/// use omega_client::policy;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=1 @rack=a").add_node("n2 cpu=1 @rack=b").add_node("n3 cpu=1 @rack=b").add_gang("g", 2);
/// cell.add_pod("x cpu=1 gang=g require=rack").add_pod("y cpu=1 gang=g require=rack");
/// let domains = cell.round("mine", |plan| policy::gang_domains(plan, &plan.ready()));
/// assert_eq!(domains.unwrap(), [vec![1, 2], vec![0]]);
/// ```
pub fn gang_domains(plan: &Plan, pods: &[Pod]) -> Option<Vec<Vec<usize>>> {
    pods.first()?.class().gang()?;
    let (cell, members) = (plan.cell(), Members::of(plan, pods));
    let depth = members.topology.required_depth()?;
    let (counters, goal) = (members.counters(plan), Goal::exactly(members.needed));
    let held = pods.iter().find_map(|pod| cell.index_of(cell.node(pod.held_node()?)?));
    let mut domains = members.topology.domains(depth);
    domains.sort_by_cached_key(|domain| {
        let room = members.room_in(plan, &counters, domain.nodes, goal);
        let is_held = held.is_some_and(|held| domain.nodes.binary_search(&held).is_ok());
        Reverse((is_held, room.members, room.preference))
    });
    let mut others = Vec::new();
    if members.classes.iter().any(|alike| !alike.is_confined) {
        let is_of_use = |index: &usize| counters.iter().any(|it| it.fit.could_ever(&cell.nodes()[*index]));
        others.extend(plan.reach().indexes().filter(|index| !is_of_use(index)));
    }
    Some(domains.into_iter().map(|domain| [domain.nodes, &others].concat()).collect())
}

impl<'p> Members<'p> {
    /// Takes the waiting members of one gang. There must be at least one.
    pub(super) fn of(plan: &Plan, pods: &'p [Pod]) -> Members<'p> {
        let (mut classes, mut positions) = (Vec::<Alike>::new(), HashMap::default());
        for pod in pods {
            let position = *positions.entry(pod.class().id()).or_insert(classes.len());
            if position == classes.len() {
                classes.push(Alike { pods: Vec::new(), is_confined: true, is_one_per_node: false });
            }
            classes[position].pods.push(pod);
        }
        let topology = Topology::of(plan, &mut classes);
        classes.sort_by_key(|alike| Reverse((alike.is_confined, size(alike.pods[0]))));
        Members { classes, needed: lacking(plan, &pods[0]).max(1), count: pods.len(), topology }
    }

    pub(super) fn has_topology(&self) -> bool {
        self.topology.is_asked_for()
    }

    /// Returns every domain that the gang may use, those of the narrowest level first.
    pub(super) fn domains(&self) -> impl Iterator<Item = Domain<'_>> {
        self.topology.depths().flat_map(|depth| self.topology.domains(depth))
    }

    /// Places the gang without evicting anybody, and returns whether that was possible.
    pub(super) fn place_in_free_room(&self, plan: &mut Plan, choose: &mut Choose) -> bool {
        let (all, enough) = (Goal::exactly(self.count), Goal { at_least: self.needed, at_most: self.count });
        let mut budget = Budget::default();
        if !self.has_topology() {
            // There is no domain to choose, so the cell's room is counted only if the policy's own choices fail.
            let (cell, may_fit_otherwise) = (self.topology.whole_cell(), self.may_fit_otherwise(plan));
            let mut goals = (may_fit_otherwise && self.needed < self.count).then_some(all).into_iter().chain([enough]);
            return goals.any(|goal| {
                self.try_greedily(plan, cell, goal, choose).is_ok()
                    || (may_fit_otherwise
                        && self.may_reach(plan, cell, goal)
                        && self.rearrange(plan, cell, goal, &mut budget))
            });
        }
        // A preference must not leave a member waiting, so the gang settles for its minimum only at the widest level.
        self.topology.depths().any(|depth| self.place_at(plan, depth, all, choose, &mut budget))
            || (self.needed < self.count
                && self.topology.widest_depths().any(|depth| self.place_at(plan, depth, enough, choose, &mut budget)))
    }

    /// Places the gang in the best domain of one level that takes it.
    fn place_at(&self, plan: &mut Plan, depth: usize, goal: Goal, choose: &mut Choose, budget: &mut Budget) -> bool {
        let mut domains = self.topology.domains(depth);
        if plan.cell().nodes().len() > NODES_COMPARED {
            domains.sort_by_cached_key(|domain| rough_slots(plan, self.classes[0].pods[0], domain.nodes));
        }
        let mut domains = domains.into_iter();
        while domains.len() > 0 {
            for domain in self.best_of_next(plan, &mut domains, goal) {
                match self.try_greedily(plan, domain, goal, choose) {
                    Ok(()) => return true,
                    Err(shortfall) if shortfall.is_everywhere => return false,
                    Err(_) if self.may_fit_otherwise(plan) && self.rearrange(plan, domain, goal, budget) => {
                        return true;
                    }
                    Err(_) => {}
                }
            }
        }
        false
    }

    /// Takes the next of `domains`, and returns those that may be enough: with room for the most members first, then
    /// the most preferred, and then the tightest.
    fn best_of_next<'d>(&self, plan: &Plan, domains: impl Iterator<Item = Domain<'d>>, goal: Goal) -> Vec<Domain<'d>> {
        let (counters, has_preferences) = (self.counters(plan), self.classes[0].pods[0].template().has_preferences());
        let (mut rooms, mut suitable_nodes) = (Vec::new(), 0);
        for domain in domains {
            let room = self.room_in(plan, &counters, domain.nodes, goal);
            rooms.extend((room.members >= goal.at_least).then_some((room, domain)));
            if room.members == self.count && room.preference == 0 && !has_preferences {
                suitable_nodes += domain.nodes.len();
            }
            if suitable_nodes >= NODES_COMPARED && rooms.len() > 1 {
                break;
            }
        }
        rooms.sort_by_key(|(room, _)| (Reverse((room.members, room.preference)), room.slots));
        rooms.into_iter().map(|(_, domain)| domain).collect()
    }

    /// Places exactly the members that are needed in `domain`, in an arrangement that `accepts` takes. Adds its work to
    /// `spent`, in looks at a node.
    pub(super) fn fit_into(&self, plan: &mut Plan, domain: Domain, accepts: &Accepts, spent: &mut usize) -> bool {
        let (goal, mut budget) = (Goal::exactly(self.needed), Budget(SHORT_SEARCH));
        let is_placed = self.may_reach(plan, domain, goal)
            && self.search(plan, domain, &mut Filling::new(self, goal), Means::FreeRoom(accepts), &mut budget);
        *spent += domain.nodes.len() + SHORT_SEARCH - budget.0;
        is_placed
    }

    fn may_reach(&self, plan: &Plan, domain: Domain, goal: Goal) -> bool {
        self.room_in(plan, &self.counters(plan), domain.nodes, goal).members >= goal.at_least
    }

    /// Whether it matters which nodes the members take. Equal members that ignore their neighbours fit in any order.
    fn may_fit_otherwise(&self, plan: &Plan) -> bool {
        let first = self.classes[0].pods[0];
        self.classes.len() > 1 || (self.count > 1 && plan.cell().fit(first.class()).has_neighbours())
    }

    /// Tries the arrangements that a policy's own choices miss: first fit among the nodes that each member prefers
    /// most, first fit among all nodes, and then a search.
    fn rearrange(&self, plan: &mut Plan, domain: Domain, goal: Goal, budget: &mut Budget) -> bool {
        let mut order = self.order_for(goal);
        if self.try_in_order(plan, domain, goal, &order, &mut first_most_preferred).is_ok() {
            return true;
        }
        for _ in 0..FIRST_FIT_TRIES {
            let Err(shortfall) = self.try_in_order(plan, domain, goal, &order, &mut first_fit) else { return true };
            if shortfall.is_everywhere {
                return false;
            }
            match order.iter().position(|class| Some(*class) == shortfall.class) {
                Some(position @ 1..) => order[..=position].rotate_right(1),
                _ => break,
            }
        }
        plan.attempt(|plan| {
            let mut filling = Filling::new(self, goal);
            self.search(plan, domain, &mut filling, Means::FreeRoom(&|_| true), budget).then_some(())?;
            filling.fill_all(plan, domain, &order, &mut first_fit);
            Some(())
        })
        .is_some()
    }

    /// Returns the positions of the classes in the order that is most likely to reach `goal`: the largest first if all
    /// members are needed, and otherwise the smallest first.
    pub(super) fn order_for(&self, goal: Goal) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.classes.len());
        if goal.at_least < self.count {
            order.reverse();
        }
        order
    }
}

/// Returns how many more members the pod's gang needs to reach its minimum, or 0 if the pod is in no gang.
pub(super) fn lacking(plan: &Plan, pod: &Pod) -> usize {
    plan.cell().gang(pod.class()).map_or(0, |gang| gang.lacking())
}

/// Returns a key that is higher for a pod that is harder to fit in.
pub(super) fn size(pod: &Pod) -> (u64, u64, u64) {
    let gpus = pod.template().gpu().map_or(0, |gpu| pod.requests().get(&gpu.resource));
    (gpus, pod.requests().cpu, pod.requests().memory)
}

/// Chooses the first of the feasible nodes that `pod` prefers most.
fn first_most_preferred(plan: &Plan, pod: &Pod) -> Option<Choice> {
    let (fit, mut best) = (plan.cell().fit(pod.class()), None);
    for node in plan.feasible(pod) {
        let preference_score = preference(&fit, node);
        if best.is_none_or(|(most, _)| preference_score > most) {
            best = Some((preference_score, node.id()));
        }
        // Without preferences of its own, the pod can only be put off by taints, so no node scores above zero.
        if preference_score == 0.0 && !pod.template().has_preferences() {
            break;
        }
    }
    best.map(|(_, node)| node.into())
}
