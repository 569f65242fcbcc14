//! Lends idle room to running Jobs and gives it back, after the MapReduce scheduler in section 6 of the Omega paper.
//!
//! A Job's `parallelism` is the most workers that it can use, and its annotation `example.com/guaranteed-workers` the
//! number that it needs. The others run on loan. Without a number there, all its workers are guaranteed.
//!
//! To try it: `omega apply -f examples/opportunistic/try.yaml`, `cargo run -p opportunistic`, and then
//! `omega apply -f examples/opportunistic/urgent.yaml`. It reads every pod at every change, which suits a small cell.

mod give_back;

use std::collections::{BTreeMap, BTreeSet};

use omega_client::{CellState, Node, Object, Plan, Pod, Scheduler, Stage, Uid};

const GUARANTEE_ANNOTATION: &str = "example.com/guaranteed-workers";
/// The first of the paper's two caps: no loan takes the cell's CPU or memory past this share.
const MAX_UTILISATION: f64 = 0.6;
/// The second cap: no Job gets more than this many times its guarantee.
const MAX_GROWTH: usize = 4;

struct Opportunistic;

impl Scheduler for Opportunistic {
    fn schedule(&mut self, plan: &mut Plan) {
        // Other schedulers' pods matter too, and by default they would not start a round.
        plan.wake_on_change();
        let is_a_worker = |pod: &Pod| Crew::of(plan.cell(), pod).is_some();
        let workers: Vec<Pod> = plan.waiting().into_iter().filter(is_a_worker).collect();
        let others: Vec<Pod> = plan.ready().into_iter().filter(|pod| !is_a_worker(pod)).collect();
        let (guaranteed, extras) = split(plan.cell(), workers);
        for pod in others.iter().chain(&guaranteed) {
            place(plan, pod, &BTreeSet::new());
        }
        let promised = give_back::make_room(plan, &extras);
        for pod in &extras {
            if may_borrow(plan.cell(), pod) {
                place(plan, pod, &promised);
            }
        }
    }
}

/// The workers of one Job.
struct Crew {
    job: Uid,
    guaranteed: usize,
    running: usize,
}

impl Crew {
    fn of(cell: &CellState, worker: &Object) -> Option<Crew> {
        let job = cell.object(worker.owner()?.uid)?;
        let guaranteed = job.annotations().get(GUARANTEE_ANNOTATION)?.parse().ok().filter(|count| *count > 0)?;
        let children = cell.children(job.uid());
        Some(Crew {
            job: job.uid(),
            guaranteed,
            running: children.count(Stage::Starting) + children.count(Stage::Ready),
        })
    }
}

/// Splits the waiting workers into those within their Job's guarantee and the extras. The extras are in an order that
/// grows all Jobs evenly.
fn split(cell: &CellState, workers: Vec<Pod>) -> (Vec<Pod>, Vec<Pod>) {
    let (mut queued, mut growths) = (BTreeMap::<Uid, usize>::new(), Vec::new());
    for worker in workers {
        let Some(crew) = Crew::of(cell, &worker) else { continue };
        let queued = queued.entry(crew.job).or_default();
        *queued += 1;
        growths.push(((crew.running + *queued) as f64 / crew.guaranteed as f64, worker));
    }
    growths.sort_by(|(a, _), (b, _)| a.max(1.0).total_cmp(&b.max(1.0)));
    let guaranteed = growths.partition_point(|(growth, _)| *growth <= 1.0);
    let mut workers: Vec<Pod> = growths.into_iter().map(|(_, worker)| worker).collect();
    let extras = workers.split_off(guaranteed);
    (workers, extras)
}

fn may_borrow(cell: &CellState, extra: &Pod) -> bool {
    let stays_under_the_cap = |resource| {
        let used: f64 = cell.nodes().iter().map(|node| node.used().get(resource) as f64).sum();
        let all: f64 = cell.nodes().iter().map(|node| node.allocatable().get(resource) as f64).sum();
        used + extra.requests().get(resource) as f64 <= all * MAX_UTILISATION
    };
    let may_grow = |crew: Crew| (crew.guaranteed..crew.guaranteed.saturating_mul(MAX_GROWTH)).contains(&crew.running);
    Crew::of(cell, extra).is_some_and(may_grow) && ["cpu", "memory"].into_iter().all(stays_under_the_cap)
}

fn place(plan: &mut Plan, pod: &Pod, promised: &BTreeSet<Uid>) {
    let node = plan.feasible(pod).map(Node::id).find(|node| !promised.contains(node));
    if let Some(node) = node {
        plan.place(pod, node).expect("a feasible node");
    }
}

fn main() -> omega_client::Result<()> {
    omega_client::run_scheduler("opportunistic", Opportunistic)
}

#[cfg(test)]
mod tests;
