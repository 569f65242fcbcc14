//! Finds room for every scheduler's waiting pods, and ends loans where that is necessary.
//!
//! Invariant: nothing is lent on a node that a waiting pod counts on. Each round works that out afresh, so room that
//! was given back stays free until its pod is placed, however slow that pod's scheduler is, and after a restart too.

use std::collections::{BTreeMap, BTreeSet};

use omega_client::{Node, Object, Plan, Pod, Resources, Uid, kind};

use crate::Crew;

/// What waiting pods will take of each node. A scheduler cannot place another's pods, even in its own plan.
type Promises = BTreeMap<Uid, Resources>;

/// Returns the nodes that waiting pods count on. The `extras` wait too, but get no room made for them.
pub fn make_room(plan: &mut Plan, extras: &[Pod]) -> BTreeSet<Uid> {
    let mut promises = Promises::new();
    for (pods, needed) in claims(plan, extras) {
        // No loan ends for a gang that could not start anyway.
        let kept = plan.attempt(|plan| {
            let mut promises = promises.clone();
            let found = pods.iter().filter_map(|pod| promise(plan, pod, &mut promises)).take(needed).count();
            (found == needed).then_some(promises)
        });
        promises = kept.unwrap_or(promises);
    }
    promises.into_keys().collect()
}

/// Returns each waiting pod or gang, with how many of its pods must find room.
fn claims(plan: &Plan, extras: &[Pod]) -> Vec<(Vec<Pod>, usize)> {
    let (cell, extras): (_, BTreeSet<Uid>) = (plan.cell(), extras.iter().map(|pod| pod.uid()).collect());
    let has_a_claim =
        |pod: &&Object| pod.is_waiting() && !extras.contains(&pod.uid()) && !cell.is_paused(pod.template().scheduler());
    let (mut claims, mut gangs) = (Vec::new(), BTreeSet::new());
    for pod in cell.list(kind::POD).into_iter().filter(has_a_claim).filter_map(|pod| cell.pod(pod.uid())) {
        match cell.gang(pod.class()).filter(|gang| gang.lacking() > 0) {
            None => claims.push((vec![pod], 1)),
            Some(gang) if gangs.insert(gang.key().clone()) => {
                claims.push((gang.waiting().filter_map(|member| cell.pod(member)).collect(), gang.lacking()));
            }
            Some(_) => {}
        }
    }
    claims
}

/// Reserves room for `pod` on the node where the fewest loans must end, which is often none.
fn promise(plan: &mut Plan, pod: &Pod, promises: &mut Promises) -> Option<()> {
    let fit = plan.cell().fit(pod.class());
    let nodes: Vec<Uid> = plan.cell().nodes().iter().filter(|node| fit.could_ever(node)).map(Node::id).collect();
    let cost_on = |node| {
        let mut cost = None;
        plan.attempt(|plan| {
            cost = clear(plan, pod, node, promises);
            None::<()>
        });
        Some((cost?, node))
    };
    let (_, node) = nodes.into_iter().filter_map(cost_on).min()?;
    clear(plan, pod, node, promises)?;
    promises.entry(node).or_default().add(pod.requests());
    Some(())
}

/// Ends loans on `node`, the newest first, until `pod` fits beside what is promised. Returns how many that took.
fn clear(plan: &mut Plan, pod: &Pod, node: Uid, promises: &Promises) -> Option<usize> {
    let mut needs = promises.get(&node).cloned().unwrap_or_default();
    needs.add(pod.requests());
    let mut pods_on_node: Vec<Object> = plan.cell().pods_on(node).filter(|it| it.is_active()).cloned().collect();
    pods_on_node.sort_by_key(Object::uid);
    let mut ended = 0;
    while !plan.cell().node(node).is_some_and(|node| needs.fits_in(node.free()) && plan.fits(pod, node)) {
        let victim = pods_on_node.pop()?;
        // Workers are alike, so while a Job is over its guarantee any of them is on loan.
        let is_on_loan = Crew::of(plan.cell(), &victim).is_some_and(|crew| crew.running > crew.guaranteed);
        ended += usize::from(is_on_loan && plan.reclaim(&victim).is_ok());
    }
    Some(ended)
}
