//! Handles gangs, preemption and holds for a policy that only has to choose nodes.

use std::collections::BTreeMap;

use omega_core::{Choice, Fit, Plan, Pod, Rule, WhyNot};

use super::defragment::Defragmenter;
use super::gang::{Choose, Members, gang_domains, lacking, place, size};
use super::index_of;

/// Schedules a pod or a gang as the built-in schedulers do, except that `choose` picks the nodes. If no pod was placed,
/// it says why not.
///
/// Each pod is placed where `choose` says, and a pod that gets no node preempts others. If a gang stays below its
/// minimum, all its placements and evictions are undone. Pods that cannot be placed hold room if they are starving.
///
/// A gang that asks for a topology gets the tightest domain that is enough, at the narrowest level, and `choose` is
/// called with the plan [confined](Plan::within) to a part of it. A gang's largest members go first. If `choose` cannot
/// fit them all, other arrangements are searched before any pod is evicted. So `choose` may be called more than once
/// for a pod, and its choice may be undone.
///
/// ```
/// use omega_client::policy;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// cell.add_node("n1 cpu=4").add_pod("low cpu=4 node=n1").add_pod("high cpu=4 priority=9");
/// cell.round("mine", |plan| {
///     while let Some(pods) = plan.next_ready(|_, _| 0.0) {
///         policy::admit(plan, &pods, |plan, pod| plan.sample(pod).next().map(|node| node.id().into())).unwrap();
///     }
/// });
/// assert_eq!(cell.node_of("high"), Some("n1"));
/// ```
pub fn admit(plan: &mut Plan, pods: &[Pod], choose: impl FnMut(&Plan, &Pod) -> Option<Choice>) -> Result<(), WhyNot> {
    start(plan, pods, choose, None).inspect_err(|_| _ = hold(plan, pods))
}

/// Places a pod or a gang in free room, or else by moving pods if there is a `defragmenter`, or else by preempting.
/// It succeeds if any pod was placed.
pub(super) fn start(
    plan: &mut Plan,
    pods: &[Pod],
    mut choose: impl FnMut(&Plan, &Pod) -> Option<Choice>,
    mut defragmenter: Option<&mut Defragmenter>,
) -> Result<(), WhyNot> {
    let lacking = pods.first().map(|pod| lacking(plan, pod)).filter(|lacking| pods.len() >= *lacking);
    if lacking.ok_or(WhyNot::TooFewMembers)? > 0 {
        return start_together(plan, pods, &mut choose, defragmenter);
    }
    // No gang has a minimum to reach, so each pod stands alone, and all are tried.
    let outcomes = pods.iter().map(|pod| start_alone(plan, pod, &mut choose, defragmenter.as_deref_mut()));
    outcomes.reduce(Result::or).unwrap_or(Ok(()))
}

/// Holds room for a pod or a gang if it is starving, all in one domain if it requires that. Returns whether it did.
pub(super) fn hold(plan: &mut Plan, pods: &[Pod]) -> bool {
    match gang_domains(plan, pods) {
        None => plan.hold_room(pods).is_ok(),
        Some(domains) => domains.iter().any(|nodes| plan.within(nodes, |plan| plan.hold_room(pods).is_ok())),
    }
}

fn start_alone(
    plan: &mut Plan,
    pod: &Pod,
    choose: &mut Choose,
    defragmenter: Option<&mut Defragmenter>,
) -> Result<(), WhyNot> {
    let pods = std::slice::from_ref(pod);
    // A successor that went elsewhere could take the room that another successor counts on.
    let kept = plan.cell().successor_hold_for(pod.class()).and_then(|hold| plan.cell().node(hold.node));
    if let Some(node) = kept.map(|node| index_of(plan.cell(), node))
        && plan.within(&[node], |plan| place(plan, pod, choose))
    {
        return Ok(());
    }
    if pod.class().gang().is_some() && Members::of(plan, pods).has_topology() {
        return start_together(plan, pods, choose, defragmenter);
    }
    if !lacks_queue_quota(plan, pod) && place(plan, pod, choose) {
        return Ok(());
    }
    move_or_preempt(plan, pods, defragmenter, |plan| plan.preempt(pod))
}

fn lacks_queue_quota(plan: &Plan, pod: &Pod) -> bool {
    plan.cell().has_queues() && plan.cell().fit(pod.class()).quota_shortage().is_some()
}

fn start_together(
    plan: &mut Plan,
    pods: &[Pod],
    choose: &mut Choose,
    defragmenter: Option<&mut Defragmenter>,
) -> Result<(), WhyNot> {
    let (lacks_quota, by_flavor) = (lacks_queue_quota(plan, &pods[0]), nodes_by_flavor(plan, pods));
    if lacks_quota && !plan.cell().outranks_any(&pods[0]) {
        return Err(WhyNot::Barred(Rule::Queue));
    }
    let mut members = Members::of(plan, pods);
    members.probe(plan);
    // Like members share a flavor, which the first of them fixes. If that leads nowhere, each flavor is tried by itself.
    let in_any_flavor = |plan: &mut Plan, place: &mut dyn FnMut(&Members, &mut Plan) -> bool| {
        place(&members, plan) || by_flavor.iter().any(|nodes| plan.within(nodes, |plan| place(&members, plan)))
    };
    if !lacks_quota && in_any_flavor(plan, &mut |members, plan| members.place_in_free_room(plan, choose)) {
        return Ok(());
    }
    move_or_preempt(plan, pods, defragmenter, |plan| {
        let is_placed = in_any_flavor(plan, &mut |members, plan| members.place_by_preempting(plan, choose));
        is_placed.then_some(()).ok_or(WhyNot::GangDoesNotFit)
    })
}

/// Returns the indexes of the nodes of each flavor that a gang's largest member could take, in the queue's order. Each
/// list also has the nodes that only the other members could use.
fn nodes_by_flavor(plan: &Plan, pods: &[Pod]) -> Vec<Vec<usize>> {
    let largest = plan.cell().has_queues().then(|| pods.iter().max_by_key(|pod| size(pod))).flatten();
    let Some(fit) = largest.map(|pod| plan.cell().fit(pod.class())).filter(Fit::has_choice_of_flavors) else {
        return Vec::new();
    };
    let (mut by_flavor, mut others) = (BTreeMap::<u64, Vec<usize>>::new(), Vec::new());
    for (index, node) in plan.cell().nodes().iter().enumerate() {
        if fit.could_ever(node) { by_flavor.entry(fit.flavor_class(node)).or_default() } else { &mut others }
            .push(index);
    }
    by_flavor.into_values().map(|nodes| [nodes, others.clone()].concat()).collect()
}

fn move_or_preempt(
    plan: &mut Plan,
    pods: &[Pod],
    defragmenter: Option<&mut Defragmenter>,
    preempt: impl FnOnce(&mut Plan) -> Result<(), WhyNot>,
) -> Result<(), WhyNot> {
    let Some(defragmenter) = defragmenter else { return preempt(plan) };
    if defragmenter.make_room(plan, pods) {
        Ok(())
    } else if defragmenter.is_postponing() {
        Err(WhyNot::Paused)
    } else {
        preempt(plan)
    }
}
