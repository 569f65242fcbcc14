//! What a scheduler's author tests with: the test cell and the ready check.

mod cell;
mod ready;

use omega_client::{Node, Plan, Pod, Scheduler};

/// A scheduler made of a function.
struct Policy<F>(F);

impl<F: FnMut(&mut Plan) + Send + 'static> Scheduler for Policy<F> {
    fn schedule(&mut self, plan: &mut Plan) {
        (self.0)(plan);
    }
}

fn place_first(plan: &mut Plan, pod: &Pod) -> bool {
    let first = plan.feasible(pod).next().map(Node::id);
    first.is_some_and(|node| plan.place(pod, node).is_ok())
}

fn first_fit(plan: &mut Plan) {
    plan.ready().iter().for_each(|pod| _ = place_first(plan, pod));
}

fn preempting(plan: &mut Plan) {
    plan.ready().iter().for_each(|pod| _ = place_first(plan, pod) || plan.preempt(pod).is_ok());
}
