//! Packs pods tightly. When a pod fits nowhere although enough is free in pieces, it empties the node that takes the
//! fewest moves. It moves the pods of any scheduler, as long as they have the annotation `omega/movable: "true"`.
//!
//! To try it: `cargo run -p defragmenter -- --most-moves 4`.

use omega_client::{Counter, MOVABLE_ANNOTATION, Node, Plan, Pod, Scheduler, Uid, clap};

#[derive(clap::Args)]
struct Settings {
    /// The most pods to move for one that waits
    #[arg(long, default_value_t = 4)]
    most_moves: usize,
}

struct Defragmenter {
    settings: Settings,
    moves: Counter,
}

impl Defragmenter {
    fn new(settings: Settings) -> Defragmenter {
        let moves = Counter::new("defragmenter_moves_total", "The moves that it has planned.").expect("a valid name");
        Defragmenter { settings, moves }
    }
}

impl Scheduler for Defragmenter {
    fn schedule(&mut self, plan: &mut Plan) {
        for pod in plan.ready() {
            if let Some(node) = fullest(plan, &pod, None) {
                plan.place(&pod, node).expect("a feasible node");
                continue;
            }
            let nodes = Vec::from_iter(plan.cell().nodes().iter().map(Node::id));
            let trial = |node| Some((plan.what_if([], |plan| make_room(plan, &pod, node))?, node));
            let best = nodes.into_iter().filter_map(trial).min().filter(|it| it.0 <= self.settings.most_moves);
            match best.and_then(|(_, node)| plan.attempt(|plan| make_room(plan, &pod, node))) {
                Some(moves) => self.moves.add(moves as f64),
                None => plan.leave_waiting(&pod, "no node can be emptied with few enough moves", None),
            }
        }
    }
}

fn fullest(plan: &Plan, pod: &Pod, except: Option<Uid>) -> Option<Uid> {
    let others = plan.feasible(pod).filter(|node| Some(node.id()) != except);
    others.min_by_key(|node| (node.free().get("nvidia.com/gpu"), node.free().cpu)).map(Node::id)
}

/// Moves pods off `node`, the largest first, and places `pod` there. Returns how many moves that took.
fn make_room(plan: &mut Plan, pod: &Pod, node: Uid) -> Option<usize> {
    let running = plan.cell().pods_on(node).filter(|it| it.is_active()).filter_map(|it| plan.cell().pod(it.uid()));
    let mut movable = Vec::from_iter(running.filter(|it| it.annotations().get(MOVABLE_ANNOTATION) == Some("true")));
    movable.sort_by_key(|it| (it.requests().get("nvidia.com/gpu"), it.requests().cpu));
    let mut moves = 0;
    while !plan.fits(pod, plan.cell().node(node)?) {
        let other = movable.pop()?;
        let fits = Vec::from_iter(plan.feasible(&other).map(Node::id).filter(|it| *it != node));
        let mut destinations = fullest(plan, &other, Some(node)).into_iter().chain(fits);
        moves += usize::from(destinations.any(|destination| plan.move_to(&other, destination).is_ok()));
    }
    plan.place(pod, node).ok().map(|()| moves)
}

fn main() -> omega_client::Result<()> {
    omega_client::run_scheduler_with("defragmenter", Defragmenter::new)
}

#[cfg(test)]
mod tests;
