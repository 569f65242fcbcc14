//! Least attained service, after Tiresias (Gu and others, NSDI 2019): the jobs that have run the least go first, and
//! take the room of those that have run longer. So short jobs end soon although nobody knows which they are.
//!
//! It suits jobs that save their progress. To try it: `cargo run -p least-attained -- --quantum 600`.

use std::cmp::Reverse;
use std::time::Duration;

use omega_client::{Job, Node, Plan, Pod, Scheduler, clap};

#[derive(Clone, clap::Args)]
struct LeastAttained {
    /// The seconds that a job's pods run in all before newer jobs may replace it. Each later level is twice as long
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..))]
    quantum: u64,
}

impl LeastAttained {
    /// Jobs of one level do not replace each other, which bounds how often a job is evicted.
    fn rank(&self, job: &Job) -> (Reverse<i32>, u32) {
        (Reverse(job.priority), (job.attained.as_secs() / self.quantum + 1).ilog2())
    }
}

impl Scheduler for LeastAttained {
    fn schedule(&mut self, plan: &mut Plan) {
        let mut jobs = plan.jobs();
        jobs.sort_by_key(|job| self.rank(job));
        for job in jobs.iter().filter(|job| !job.waiting.is_empty()) {
            let longer = &jobs[jobs.partition_point(|other| self.rank(other) <= self.rank(job))..];
            if plan.attempt(|plan| job.waiting.iter().try_for_each(|pod| start(plan, pod, longer))).is_none() {
                let next_look = plan.now() + Duration::from_secs(self.quantum);
                for pod in &job.waiting {
                    plan.leave_waiting(pod, "the jobs in its way have run no longer than its own", Some(next_look));
                }
            }
        }
    }
}

/// Places a pod in free room, or else in that of the `longer` jobs, the longest first.
fn start(plan: &mut Plan, pod: &Pod, longer: &[Job]) -> Option<()> {
    let free = plan.feasible(pod).min_by_key(|node| node.free().cpu).map(Node::id);
    if let Some(node) = free {
        return plan.place(pod, node).ok();
    }
    let node_of = |other: &Pod| other.placement().map(|placement| placement.node);
    let candidates = Vec::from_iter(longer.iter().rev().flat_map(|job| &job.running));
    candidates.iter().filter_map(|other| node_of(other)).find_map(|node| {
        let mut victims = Vec::<Pod>::new();
        candidates.iter().filter(|other| node_of(other) == Some(node)).find_map(|other| {
            // A gang goes whole, and a pod that has gone for an earlier one is left out.
            let gang = plan.cell().gang(other.class());
            let all = gang.map_or(vec![other.uid()], |gang| gang.placed().collect());
            let is_new = |it: &Pod| it.is_active() && victims.iter().all(|victim| victim.uid() != it.uid());
            victims.extend(Vec::from_iter(all.into_iter().filter_map(|it| plan.cell().pod(it)).filter(is_new)));
            plan.replace(&victims, pod, node).ok()
        })
    })
}

fn main() -> omega_client::Result<()> {
    omega_client::run_scheduler_with("least-attained", |settings: LeastAttained| settings)
}

#[cfg(test)]
mod tests;
