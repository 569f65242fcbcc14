//! Packs pods tightly, and decides fast.
//!
//! Invariant: a decision looks at a bounded number of nodes, unless the pod fits almost nowhere.

use std::collections::VecDeque;

use omega_client::{ClassId, Node, Plan, Pod, Resources, Scheduler, Uid};

/// How many partly filled nodes one decision looks at, and how many of the nodes that it filled last.
const STARTED_SAMPLE: usize = 256;
const RECENT_NODES: usize = 16;
/// How many nodes are compared when a new one must be opened.
const FRESH_SAMPLE: usize = 16;

/// Fills the nodes that are in use before it opens another, so that whole nodes stay free for large pods.
#[derive(Default)]
#[non_exhaustive]
pub struct Batch;

impl Scheduler for Batch {
    fn schedule(&mut self, plan: &mut Plan) {
        let pods = plan.ready();
        let mut packer = Packer::new(plan, &pods);
        for pod in &pods {
            packer.place(plan, pod);
        }
    }
}

/// What one round remembers between pods.
struct Packer {
    /// Positions in the cell's nodes of those that have pods, and room for this round's smallest.
    started: Vec<usize>,
    recent: VecDeque<Uid>,
    last: Option<(ClassId, Uid)>,
}

impl Packer {
    fn new(plan: &Plan, pods: &[Pod]) -> Packer {
        let least = |amount: fn(&Resources) -> u64| pods.iter().map(|pod| amount(pod.requests())).min().unwrap_or(0);
        let (cpu, memory) = (least(|it| it.cpu), least(|it| it.memory));
        let is_started = |node: &Node| {
            let free = node.free();
            node.used().pods > 0 && free.pods > 0 && free.cpu >= cpu && free.memory >= memory
        };
        let nodes = plan.cell().nodes().iter().enumerate();
        let started = nodes.filter(|(_, node)| is_started(node)).map(|(position, _)| position).collect();
        Packer { started, recent: VecDeque::new(), last: None }
    }

    fn place(&mut self, plan: &mut Plan, pod: &Pod) {
        let Some(node) = self.same_as_last(plan, pod).or_else(|| self.choose(plan, pod)) else { return };
        if plan.place(pod, node).is_err() {
            return;
        }
        self.last = Some((pod.class().id(), node));
        let nodes = plan.cell().nodes();
        let position = nodes.binary_search_by_key(&node, Node::id).ok();
        self.started.extend(position.filter(|position| nodes[*position].used().pods == 1));
        if !self.recent.contains(&node) {
            self.recent.push_front(node);
            self.recent.truncate(RECENT_NODES);
        }
    }

    /// The node that suited a pod best is only fuller now, so it suits the next of that class too, while it fits.
    fn same_as_last(&self, plan: &Plan, pod: &Pod) -> Option<Uid> {
        let (_, node) = self.last.filter(|(class, _)| *class == pod.class().id())?;
        plan.fits(pod, plan.cell().node(node)?).then_some(node)
    }

    fn choose(&self, plan: &Plan, pod: &Pod) -> Option<Uid> {
        let (before, after) = self.started.split_at(plan.random(self.started.len()));
        let started = after.iter().chain(before).take(STARTED_SAMPLE).map(|position| &plan.cell().nodes()[*position]);
        let recent = self.recent.iter().filter_map(|node| plan.cell().node(*node));
        tightest(pod, recent.chain(started).filter(|node| plan.fits(pod, node)))
            .or_else(|| tightest(pod, plan.sample(pod).take(FRESH_SAMPLE)))
    }
}

fn tightest<'a>(pod: &Pod, nodes: impl Iterator<Item = &'a Node>) -> Option<Uid> {
    nodes.map(|node| (slack(pod, node), node.id())).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, node)| node)
}

/// The larger share of CPU or memory that the pod would leave free. Either one is useless without the other, so this
/// is small only when both are nearly used up.
fn slack(pod: &Pod, node: &Node) -> f64 {
    let left = |amount: fn(&Resources) -> u64| {
        amount(node.free()).saturating_sub(amount(pod.requests())) as f64 / amount(node.allocatable()).max(1) as f64
    };
    left(|it| it.cpu).max(left(|it| it.memory))
}
