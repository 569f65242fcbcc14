//! Gangs, preemption and holds, for any way of choosing nodes.

use std::cmp::Reverse;

use omega_core::policy::preference;
use omega_core::{Choice, Node, Plan, Pod};

/// Does all that the built-in schedulers do for a pod or a gang, but for choosing nodes. Says whether it placed any.
///
/// It places each pod where `choose` says, and preempts for those that get no node. A gang that stays below its
/// minimum is taken back whole, evictions and all. What cannot be placed holds room if it is starving.
///
/// A gang's largest members go first. If its members differ and `choose` cannot fit them in, first fit is tried before
/// anybody is evicted: among the nodes that each prefers most, and then among all.
///
/// ```
/// use omega_client::{Plan, policy};
///
/// fn schedule(plan: &mut Plan) {
///     while let Some(pods) = plan.next_ready(|_, _| 0.0) {
///         policy::admit(plan, &pods, |plan, pod| plan.sample(pod).next().map(|node| node.id().into()));
///     }
/// }
/// ```
pub fn admit(plan: &mut Plan, pods: &[Pod], mut choose: impl FnMut(&Plan, &Pod) -> Option<Choice>) -> bool {
    let is_placed = match pods.first().map(|pod| lacking(plan, pod)) {
        None => return false,
        Some(0) => pods.iter().filter(|pod| place(plan, pod, &mut choose) || plan.preempt(pod)).count() > 0,
        Some(lacking) => pods.len() >= lacking && start_gang(plan, pods, &mut choose),
    };
    if !is_placed {
        plan.hold_room(pods);
    }
    is_placed
}

fn lacking(plan: &Plan, pod: &Pod) -> usize {
    plan.cell().gang(pod.class()).map_or(0, |gang| gang.lacking())
}

fn place(plan: &mut Plan, pod: &Pod, choose: &mut impl FnMut(&Plan, &Pod) -> Option<Choice>) -> bool {
    choose(plan, pod).is_some_and(|choice| plan.place(pod, choice).is_ok())
}

fn start_gang(plan: &mut Plan, pods: &[Pod], choose: &mut impl FnMut(&Plan, &Pod) -> Option<Choice>) -> bool {
    let mut members: Vec<&Pod> = pods.iter().collect();
    members.sort_by_key(|pod| Reverse((pod.requests().cpu, pod.requests().memory)));
    let is_mixed = pods.iter().any(|pod| pod.requests() != pods[0].requests());
    (is_mixed && (try_gang(plan, &members, choose, false) || try_first_fit(plan, &members)))
        || try_gang(plan, &members, choose, true)
}

/// A preference never makes a gang wait, so if heeding them leaves a member out, it tries again without.
fn try_first_fit(plan: &mut Plan, members: &[&Pod]) -> bool {
    let mut has_passed_over = false;
    let mut first_preferred = |plan: &Plan, pod: &Pod| {
        let (index, node) = first_most_preferred(plan, pod)?;
        has_passed_over |= index > 0;
        Some(node.id().into())
    };
    let mut first = |plan: &Plan, pod: &Pod| plan.feasible(pod).next().map(|node| node.id().into());
    try_gang(plan, members, &mut first_preferred, false)
        || (has_passed_over && try_gang(plan, members, &mut first, false))
}

/// Returns the first of the feasible nodes that `pod` prefers most, and how many feasible nodes came before it.
fn first_most_preferred<'p>(plan: &'p Plan, pod: &'p Pod) -> Option<(usize, &'p Node)> {
    let (fit, mut best) = (plan.cell().fit(pod.class()), None);
    for (index, node) in plan.feasible(pod).enumerate() {
        let liking = preference(&fit, node);
        if best.is_none_or(|(most, _)| liking > most) {
            best = Some((liking, (index, node)));
        }
        // Without preferences of its own, the pod can only dislike taints.
        if liking == 0.0 && !pod.template().has_preferences() {
            break;
        }
    }
    best.map(|(_, found)| found)
}

fn try_gang(
    plan: &mut Plan,
    members: &[&Pod],
    choose: &mut impl FnMut(&Plan, &Pod) -> Option<Choice>,
    may_preempt: bool,
) -> bool {
    let whole = |plan: &mut Plan| {
        let left: Vec<&&Pod> = members.iter().filter(|pod| !place(plan, pod, choose)).collect();
        // A member may fit now that those which it wants to be near are placed.
        for pod in left {
            // Members beyond the minimum preempt in a later round, so that the group is no larger than it must be.
            if !place(plan, pod, choose) && may_preempt && lacking(plan, pod) > 0 {
                plan.preempt(pod);
            }
        }
        (lacking(plan, members[0]) == 0).then_some(())
    };
    plan.attempt(whole).is_some()
}
