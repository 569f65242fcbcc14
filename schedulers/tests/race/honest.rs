//! Schedulers that mean well, on the real runtime.

use omega_client::policy::admit;
use omega_client::testing::{Member, TestCell};
use omega_client::{Choice, Plan, Pod, Scheduler};
use omega_schedulers::{Batch, Service};

use crate::dice::Dice;

/// Knows nothing of gangs, preemption or holds.
struct FirstFit;

impl Scheduler for FirstFit {
    fn schedule(&mut self, plan: &mut Plan) {
        for pod in plan.ready() {
            let first = plan.feasible(&pod).next().map(|node| node.id());
            if let Some(node) = first {
                plan.place(&pod, node).expect("a feasible node");
            }
        }
    }
}

type Choose = fn(&Plan, &Pod) -> Option<Choice>;

struct Admitting(Choose);

impl Scheduler for Admitting {
    fn schedule(&mut self, plan: &mut Plan) {
        while let Some(pods) = plan.next_ready(|cell, namespace| cell.used_by(namespace).cpu as f64) {
            _ = admit(plan, &pods, self.0);
        }
    }
}

fn fullest(plan: &Plan, pod: &Pod) -> Option<Choice> {
    plan.feasible(pod).min_by_key(|node| node.free().cpu).map(|node| node.id().into())
}

fn any_with_fallbacks(plan: &Plan, pod: &Pod) -> Option<Choice> {
    let mut nodes = plan.sample(pod).map(|node| node.id());
    Some(Choice::new(nodes.next()?).or(nodes))
}

fn any_untouched(plan: &Plan, pod: &Pod) -> Option<Choice> {
    plan.sample(pod).next().map(|node| Choice::new(node.id()).if_untouched_since(plan.cell().revision()))
}

/// Adds one to seven, and gives their names. Those that share a name race for the same pods.
pub fn add_some(dice: &Dice, cell: &mut TestCell) -> (Vec<&'static str>, Vec<Member>) {
    let add = |_| {
        let name = dice.word(&["service", "batch", "third", "fourth"]);
        let scheduler: Box<dyn Scheduler> = match dice.below(6) {
            0 => Box::new(FirstFit),
            1 => Box::new(Admitting(fullest)),
            2 => Box::new(Admitting(any_with_fallbacks)),
            3 => Box::new(Admitting(any_untouched)),
            4 => Box::new(Batch::default()),
            _ => Box::new(Service::default()),
        };
        (name, cell.add_scheduler(name, scheduler))
    };
    (0..=dice.below(7)).map(add).unzip()
}
