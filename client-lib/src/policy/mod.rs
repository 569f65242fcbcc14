//! The parts that the built-in schedulers are made of, as plain functions for yours to call.

use crate::{Choice, Plan, Pod};

/// Does all that the built-in schedulers do for a pod or a gang, but for choosing nodes. Says whether it placed any.
///
/// It places each pod where `choose` says, and preempts for those that get no node. A gang that stays below its
/// minimum is taken back whole, evictions and all. What cannot be placed holds room if it is starving.
pub fn admit(plan: &mut Plan, pods: &[Pod], mut choose: impl FnMut(&Plan, &Pod) -> Option<Choice>) -> bool {
    let mut place =
        |plan: &mut Plan, pod: &Pod| choose(plan, pod).is_some_and(|choice| plan.place(pod, choice).is_ok());
    let lacking =
        |plan: &Plan| pods.first().and_then(|pod| plan.cell().gang(pod.class())).map_or(0, |gang| gang.lacking());
    let is_placed = if lacking(plan) == 0 {
        pods.iter().filter(|pod| place(plan, pod) || plan.preempt(pod)).count() > 0
    } else {
        let whole = |plan: &mut Plan| {
            let mut left: Vec<&Pod> = pods.iter().filter(|pod| !place(plan, pod)).collect();
            left.retain(|pod| !(place(plan, pod) || plan.preempt(pod)));
            (lacking(plan) == 0).then_some(())
        };
        pods.len() >= lacking(plan) && plan.attempt(whole).is_some()
    };
    if !is_placed {
        plan.hold_room(pods);
    }
    is_placed
}
