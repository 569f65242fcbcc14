//! Makes room for a pod or a gang by moving pods that have opted in.
//!
//! Each member that finds no free room gets the node where the fewest moves suffice. Where a domain has few
//! movable pods, all smaller sets of them are then tried too, including those where one makes room for another.
//!
//! Invariant: a group that moves pods also places the newcomer, and holds free room for each moved pod's successor. So
//! it leaves fewer pods without room than there were, and moves cannot go in circles.

mod bound;
mod destinations;
mod subsets;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use omega_core::collections::HashMap;
use omega_core::{CellState, Choice, ClassId, Object, Plan, Pod, Resources};

use self::bound::promising_domains;
use self::destinations::destinations;
use self::subsets::{any_subset, fewest_to_free};
use super::gang::{Domain, Filling, Goal, Members, first_fit, size, total_free};
use super::index_of_pod;

/// The kinds of owner that replace an evicted pod.
const REPLACING_OWNERS: [&str; 3] = ["Job", "ReplicaSet", "StatefulSet"];
/// The most pods that are moved for one pod or gang.
const MAX_MOVES: usize = 512;
/// How much work a round spends on moves, in looks at a pod or a node. It takes about a tenth of a second.
const ROUND_BUDGET: usize = 4_000_000;
/// How much of that one pod or gang may spend on finding fewer moves than its first try.
const IMPROVEMENT_BUDGET: usize = ROUND_BUDGET / 8;
/// Every set of pods is tried only in a domain with at most this many that are movable.
const MAX_COMBINED: usize = 24;
/// What a trial with the real rules costs for each pod that it evicts or places, in the same unit.
const LOOKS_PER_DECISION: usize = 64;
/// What it costs to work out how many pods must leave a node, or whether a pod may move.
const LOOKS_PER_CHECK: usize = 16;

/// The movable pods on each node, by the node's index, with the smallest first.
type ByNode = BTreeMap<usize, Vec<Pod>>;

/// What one round keeps between its searches for moves.
#[derive(Default)]
pub(super) struct Defragmenter {
    /// What was free in the whole cell when the round first looked.
    free: Option<Resources>,
    /// Whether the pods of a class fitted any node when the round first looked.
    has_destination: HashMap<ClassId, bool>,
    /// The pods that were last found movable, with the priority of the newcomer. Some may have been moved since.
    movable: Option<(i32, Rc<ByNode>)>,
    spent: usize,
    has_moved: bool,
}

impl Defragmenter {
    /// Places a pod, or a gang's waiting members, by moving other pods. Returns whether that was possible.
    pub(super) fn make_room(&mut self, plan: &mut Plan, pods: &[Pod]) -> bool {
        let is_placed = self.search(plan, pods);
        self.has_moved |= is_placed;
        is_placed
    }

    /// Whether the round has no budget left for moves, and the room that its moves have freed will bring another round.
    /// A pod should then wait for that round, and not preempt.
    pub(super) fn is_postponing(&self) -> bool {
        self.has_moved && self.spent >= ROUND_BUDGET
    }

    fn search(&mut self, plan: &mut Plan, pods: &[Pod]) -> bool {
        let cell = plan.cell();
        if cell.movable_pods(pods[0].template().scheduler()).next().is_none() || self.spent >= ROUND_BUDGET {
            return false;
        }
        let is_barred = |pod: &Pod| cell.fit(pod.class()).barrier().is_some();
        let mut members = Members::of(plan, pods);
        if pods.iter().all(is_barred) || !self.is_enough_free(cell, &members) {
            return false;
        }
        let movable = self.movable_for(cell, pods);
        if movable.is_empty() {
            return false;
        }
        members.probe(plan);

        // Narrow domains come first, so a preferred level is kept unless a wider one needs fewer moves.
        let (mut best, mut limit) = (None, MAX_MOVES);
        let domains = promising_domains(plan, &members, &movable);
        self.spent += LOOKS_PER_CHECK * members.domains().map(|domain| domain.nodes.len()).sum::<usize>();
        for (fewest, domain) in domains.iter().copied() {
            if fewest.max(1) > limit || self.spent >= ROUND_BUDGET {
                continue;
            }
            plan.attempt(|plan| {
                limit = self.move_greedily(plan, &members, domain, &movable, limit)? - 1;
                best = Some(domain);
                None::<()>
            });
        }
        if self.move_fewer(plan, &members, &domains, &movable, limit) {
            return true;
        }
        // The best try is repeated even if the budget ran out after it.
        let spent = std::mem::take(&mut self.spent);
        let moved =
            best.and_then(|it| plan.attempt(|plan| self.move_greedily(plan, &members, it, &movable, MAX_MOVES)));
        self.spent += spent;
        moved.is_some()
    }

    /// Whether the cell's free room, taken together, could be enough. Moves do not add to it.
    fn is_enough_free(&mut self, cell: &CellState, members: &Members) -> bool {
        let free = self.free.get_or_insert_with(|| total_free(cell.nodes().iter()));
        members.most_in(free) >= members.needed
    }

    fn movable_for(&mut self, cell: &CellState, pods: &[Pod]) -> Rc<ByNode> {
        let lowest = pods.iter().map(|pod| pod.priority().value).fold(i32::MAX, i32::min);
        if let Some((_, by_node)) = self.movable.as_ref().filter(|(priority, _)| *priority == lowest) {
            return by_node.clone();
        }
        let is_replaced = |pod: &Object| {
            let owner = pod.owner().filter(|owner| REPLACING_OWNERS.contains(&owner.kind.as_str()));
            owner.and_then(|owner| cell.object(owner.uid)).is_some_and(|owner| owner.stop().is_none())
        };
        let breaks_no_gang = |pod: &Pod| cell.gang(pod.class()).is_none_or(|gang| gang.spare() > 0);
        let mut by_node = ByNode::new();
        for pod in cell.movable_pods(pods[0].template().scheduler()) {
            self.spent += LOOKS_PER_CHECK;
            let may_move = pod.priority().value <= lowest
                && is_replaced(pod)
                && !cell.is_tied_to_a_node(pod)
                && cell.check_budgets(pod).is_ok();
            let pod = may_move.then(|| cell.pod(pod.uid())).flatten().filter(breaks_no_gang);
            if let Some((node, pod)) = pod.and_then(|pod| Some((index_of_pod(cell, pod.uid())?, pod))) {
                by_node.entry(node).or_default().push(pod);
            }
        }
        // Among equals the newest comes first, since it loses the least work.
        by_node.values_mut().for_each(|pods| pods.sort_by_key(|pod| (size(pod), Reverse(pod.uid()))));
        self.movable.insert((lowest, Rc::new(by_node))).1.clone()
    }

    /// Places the members one at a time, each with the fewest moves, and returns how many moves that took in all.
    fn move_greedily(
        &mut self,
        plan: &mut Plan,
        members: &Members,
        domain: Domain,
        movable: &ByNode,
        limit: usize,
    ) -> Option<usize> {
        let goal = Goal::exactly(members.needed);
        let (mut filling, mut moved) = (Filling::new(members, goal), Vec::new());
        for class in members.order_for(goal) {
            let domain = members.domain_of(class, domain);
            filling.fill(plan, domain, class, &mut first_fit);
            let Some(first) = filling.next(class) else { continue };
            let sources = self.sources(plan, first, domain, movable);
            while let Some(pod) = filling.next(class)
                && let Some(node) = self.move_for(plan, pod, &sources, &mut moved, limit)
            {
                filling.advance(class);
                plan.within(&[node], |plan| filling.fill_reach(plan, class, &mut first_fit));
            }
        }
        (filling.lacking() == 0 && !moved.is_empty() && hold_destinations(plan, &moved)).then_some(moved.len())
    }

    /// Returns the nodes of `domain` where moves could make room for `pod`, with those that need the fewest first.
    fn sources<'m>(&mut self, plan: &Plan, pod: &Pod, domain: Domain, movable: &'m ByNode) -> Vec<Source<'m>> {
        let (cell, fit) = (plan.cell(), plan.cell().fit(pod.class()));
        let mut sources = Vec::new();
        self.spent += LOOKS_PER_CHECK * domain.nodes.len();
        for (node, pods) in domain.nodes.iter().filter_map(|node| Some((*node, movable.get(node)?))) {
            if plan.reach().contains(node) && fit.could_ever(&cell.nodes()[node]) {
                let pods = Vec::from_iter(pods.iter().filter(|pod| self.has_destination(cell, pod)));
                let fewest = fewest_to_free(&lacking_on(plan, pod, node), &pods);
                sources.extend(fewest.map(|fewest| Source { node, pods, fewest }));
            }
        }
        sources.sort_by_key(|source| source.fewest);
        sources
    }

    fn has_destination(&mut self, cell: &CellState, pod: &Pod) -> bool {
        *self.has_destination.entry(pod.class().id()).or_insert_with(|| {
            let fit = cell.fit(pod.class());
            cell.nodes().iter().any(|node| fit.on(node))
        })
    }

    /// Evicts the fewest pods that make room for `pod` on one node, such that they and those already `moved` all have
    /// somewhere to go. Places `pod` there, and returns the node's index.
    fn move_for<'m>(
        &mut self,
        plan: &mut Plan,
        pod: &Pod,
        sources: &[Source<'m>],
        moved: &mut Vec<&'m Pod>,
        limit: usize,
    ) -> Option<usize> {
        let most = sources.iter().map(|source| source.pods.len()).max()?.min(limit - moved.len());
        for count in 1..=most {
            for source in sources.iter().take_while(|source| source.fewest <= count) {
                let is_there = |pod: &&Pod| plan.cell().object(pod.uid()).is_some_and(Object::is_active);
                let pods = Vec::from_iter(source.pods.iter().copied().filter(is_there));
                let (lacking, node) = (lacking_on(plan, pod, source.node), plan.cell().nodes()[source.node].id());
                let is_done =
                    any_subset(&pods, count, &lacking, &mut self.spent, ROUND_BUDGET, &mut |subset, spent| {
                        let all = [moved.as_slice(), subset].concat();
                        *spent += LOOKS_PER_DECISION * (count + 1) + all.len();
                        let placed = plan.attempt(|plan| {
                            evict(plan, subset)?;
                            plan.fits(pod, plan.cell().node(node)?).then_some(())?;
                            plan.place(pod, Choice::new(node).scores([("moved", count as f64)])).ok()?;
                            *spent += plan.cell().nodes().len() / 4;
                            destinations(plan.cell(), &all)
                        });
                        placed.map(|_| *moved = all).is_some()
                    });
                if is_done {
                    return Some(source.node);
                }
            }
        }
        None
    }

    /// Tries every set of up to `limit` pods in each domain, the smallest sets first, and commits the first that works.
    fn move_fewer(
        &mut self,
        plan: &mut Plan,
        members: &Members,
        domains: &[(usize, Domain)],
        movable: &ByNode,
        limit: usize,
    ) -> bool {
        let (budget, nothing) = (ROUND_BUDGET.min(self.spent + IMPROVEMENT_BUDGET), Resources::default());
        let pods_in = |domain: Domain| Vec::from_iter(domain.nodes.iter().filter_map(|it| movable.get(it)).flatten());
        let domains = domains.iter().filter(|(fewest, _)| *fewest.max(&1) <= limit).map(|it| (it, pods_in(it.1)));
        let domains = Vec::from_iter(domains.filter(|(_, pods)| (1..=MAX_COMBINED).contains(&pods.len())));
        let most = domains.iter().map(|(_, pods)| pods.len()).max().unwrap_or(0).min(limit);
        (1..=most).any(|count| {
            domains.iter().filter(|((fewest, _), _)| *fewest <= count).any(|((_, domain), pods)| {
                any_subset(pods, count, &nothing, &mut self.spent, budget, &mut |subset, spent| {
                    *spent += LOOKS_PER_DECISION * count;
                    let have_room = |plan: &Plan| destinations(plan.cell(), subset).is_some();
                    let moved = plan.attempt(|plan| {
                        evict(plan, subset)?;
                        (members.fit_into(plan, *domain, &have_room, spent) && hold_destinations(plan, subset))
                            .then_some(())
                    });
                    moved.is_some()
                })
            })
        })
    }
}

/// A node where moves could make room for a pod.
struct Source<'m> {
    node: usize,
    pods: Vec<&'m Pod>,
    /// At least this many of the pods would have to move.
    fewest: usize,
}

fn lacking_on(plan: &Plan, pod: &Pod, node: usize) -> Resources {
    let mut lacking = pod.requests().clone();
    lacking.subtract(&plan.cell().fit(pod.class()).room_on(&plan.cell().nodes()[node]));
    lacking
}

/// Evicts the pods, unless that would break a disruption budget or a gang.
fn evict(plan: &mut Plan, pods: &[&Pod]) -> Option<()> {
    pods.iter().try_for_each(|pod| {
        plan.cell().gang(pod.class()).is_none_or(|gang| gang.spare() > 0).then_some(())?;
        plan.reclaim(pod).ok()
    })
}

/// Holds free room for the successor of each evicted pod, and returns whether there was room for all.
fn hold_destinations(plan: &mut Plan, moved: &[&Pod]) -> bool {
    let Some(nodes) = destinations(plan.cell(), moved) else { return false };
    moved.iter().zip(nodes).all(|(pod, node)| plan.hold_for_successor(pod, node).is_ok())
}
