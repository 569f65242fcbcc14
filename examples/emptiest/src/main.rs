//! Places each pod on the node with the most free memory.
use omega_client::{Plan, Scheduler};

struct Emptiest;

impl Scheduler for Emptiest {
    fn schedule(&mut self, plan: &mut Plan) {
        for pod in plan.ready() {
            let Some(best) = plan.feasible(&pod).max_by_key(|node| node.free().memory) else { continue };
            plan.place(&pod, best.id()).expect("a feasible node");
        }
    }
}

fn main() -> omega_client::Result<()> {
    omega_client::run_scheduler("emptiest", Emptiest)
}

#[cfg(test)]
mod tests;
