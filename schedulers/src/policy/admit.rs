//! Handles gangs, preemption and holds for a policy that only has to choose nodes.

use std::cmp::Reverse;

use omega_core::policy::preference;
use omega_core::{Choice, Node, Plan, Pod};

/// Schedules a pod or a gang as the built-in schedulers do, except that `choose` picks the nodes. Returns whether any
/// pod was placed.
///
/// Each pod is placed where `choose` says, and a pod that gets no node preempts others. If a gang stays below its
/// minimum, all its placements and evictions are undone. Pods that cannot be placed hold room if they are starving.
///
/// A gang's largest members go first. If the members differ in size and `choose` cannot fit them all, first fit is
/// tried before any pod is evicted: among the nodes that each member prefers most, and then among all nodes.
///
/// ```
/// use omega_client::policy;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=4").add_pod("low cpu=4 node=n1").add_pod("high cpu=4 priority=9");
/// cell.round("mine", |plan| {
///     while let Some(pods) = plan.next_ready(|_, _| 0.0) {
///         policy::admit(plan, &pods, |plan, pod| plan.sample(pod).next().map(|node| node.id().into()));
///     }
/// });
/// assert_eq!(cell.node_of("high"), Some("n1"));
/// ```
pub fn admit(plan: &mut Plan, pods: &[Pod], mut choose: impl FnMut(&Plan, &Pod) -> Option<Choice>) -> bool {
    let is_placed = match pods.first().map(|pod| lacking(plan, pod)) {
        None => return false,
        // No gang has a minimum to reach, so each pod stands alone. Unlike `any`, `count` tries them all.
        Some(0) => pods.iter().filter(|pod| place(plan, pod, &mut choose) || plan.preempt(pod)).count() > 0,
        Some(lacking) => pods.len() >= lacking && start_gang(plan, pods, &mut choose),
    };
    if !is_placed {
        plan.hold_room(pods);
    }
    is_placed
}

/// Returns how many more members the pod's gang needs to reach its minimum, or 0 if the pod is in no gang.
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
    // Members of different sizes may fit in another arrangement, so such a gang is first tried without preemption
    // (`false`), in two ways.
    (is_mixed && (try_gang(plan, &members, choose, false) || try_first_fit(plan, &members)))
        || try_gang(plan, &members, choose, true)
}

/// Places a gang by first fit. A preference must never make a gang wait, so if following the preferences leaves a
/// member out, this tries again without them.
fn try_first_fit(plan: &mut Plan, members: &[&Pod]) -> bool {
    let mut has_passed_over = false;
    let mut first_preferred = |plan: &Plan, pod: &Pod| {
        let (index, node) = first_most_preferred(plan, pod)?;
        has_passed_over |= index > 0;
        Some(node.id().into())
    };
    let mut first = |plan: &Plan, pod: &Pod| plan.feasible(pod).next().map(|node| node.id().into());
    // Neither try may preempt (`false`). The second can differ only if a preference made the first skip a node.
    try_gang(plan, members, &mut first_preferred, false)
        || (has_passed_over && try_gang(plan, members, &mut first, false))
}

/// Returns the first of the feasible nodes that `pod` prefers most, and how many feasible nodes came before it.
fn first_most_preferred<'p>(plan: &'p Plan, pod: &'p Pod) -> Option<(usize, &'p Node)> {
    let (fit, mut best) = (plan.cell().fit(pod.class()), None);
    for (index, node) in plan.feasible(pod).enumerate() {
        let preference_score = preference(&fit, node);
        if best.is_none_or(|(most, _)| preference_score > most) {
            best = Some((preference_score, (index, node)));
        }
        // Without preferences of its own, the pod can only be put off by taints, so no node scores above zero.
        if preference_score == 0.0 && !pod.template().has_preferences() {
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
        // A member may fit now that the pods which it has an affinity for are placed.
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
