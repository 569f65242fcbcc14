//! The scheduler runtime, driven by the in-memory cell.

mod groups;
mod races;
mod waking;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use omega_client::{Plan, Scheduler};

fn first_fit(plan: &mut Plan) {
    for pod in plan.ready() {
        let first = plan.feasible(&pod).next().map(|node| node.id());
        if let Some(node) = first {
            plan.place(&pod, node).expect("a feasible node");
        }
    }
}

/// A scheduler made of a function.
struct Policy<F>(F);

impl<F: FnMut(&mut Plan) + Send + 'static> Scheduler for Policy<F> {
    fn schedule(&mut self, plan: &mut Plan) {
        (self.0)(plan);
    }
}

/// The scheduler, and a function that says how many rounds it has had.
fn counting(policy: fn(&mut Plan)) -> (impl Scheduler, impl Fn() -> usize) {
    let rounds = Arc::new(AtomicUsize::new(0));
    let counter = rounds.clone();
    let counted = Policy(move |plan: &mut Plan| {
        counter.fetch_add(1, Ordering::Relaxed);
        policy(plan);
    });
    (counted, move || rounds.load(Ordering::Relaxed))
}
