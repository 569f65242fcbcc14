//! Bounds from below the moves that a domain needs, so that most domains need no trial.

use std::cmp::Reverse;

use omega_core::{Plan, Resources};

use super::ByNode;
use super::subsets::fewest_to_free;
use crate::policy::gang::{Domain, Members};

/// Returns the domains where moves could be enough, each with a lower bound on their number. The narrowest level comes
/// first, and within a level the lowest bound.
pub(super) fn promising_domains<'m>(plan: &Plan, members: &'m Members, movable: &ByNode) -> Vec<(usize, Domain<'m>)> {
    let bounds = members.domains().filter_map(|it| Some((fewest_moves(plan, members, it, movable)?, it)));
    let mut bounds = Vec::from_iter(bounds);
    bounds.sort_by_key(|(fewest, domain)| (Reverse(domain.depth), *fewest));
    bounds
}

/// Returns a lower bound on the moves that the gang's largest class needs in `domain`, or `None` if none are enough.
fn fewest_moves(plan: &Plan, members: &Members, domain: Domain, movable: &ByNode) -> Option<usize> {
    let largest = &members.classes[0];
    let others: usize = members.classes[1..].iter().map(|alike| alike.pods.len()).sum();
    let (wanted, pod) = (members.needed.saturating_sub(others), largest.pods[0]);
    let (cell, fit) = (plan.cell(), plan.cell().fit(pod.class()));
    // For each member that a node could take: how many more moves it needs than the one before it on that node.
    let mut costs = Vec::new();
    for index in members.domain_of(0, domain).nodes.iter().filter(|index| fit.could_ever(&cell.nodes()[**index])) {
        let pods = Vec::from_iter(movable.get(index).into_iter().flatten());
        let (room, mut asked, mut before) = (fit.room_on(&cell.nodes()[*index]), Resources::default(), 0);
        for _ in 0..wanted {
            asked.add(pod.requests());
            let mut lacking = asked.clone();
            lacking.subtract(&room);
            let Some(fewest) = fewest_to_free(&lacking, &pods) else { break };
            costs.push(fewest - std::mem::replace(&mut before, fewest));
        }
    }
    costs.sort_unstable();
    Some(costs.get(..wanted)?.iter().sum())
}
