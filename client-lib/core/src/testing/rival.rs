//! Rivals for the scheduler under test: a plain one, and the one that [`TestCell::force_conflict`] lets win.

use omega_cell::{Author, Group, Node, Operation, Pod, Role, Transaction, format_quantity, is_gpu};
use serde_json::{Value, json};

use super::{TestCell, pod};
use crate::{Plan, Scheduler};

pub(super) const RIVAL: &str = "rival";

/// The plainest scheduler, to race against or to play the others in a test. It takes the first node, or preempts.
///
/// ```
/// use omega_client::testing::{FirstFit, TestCell};
///
/// let mut cell = TestCell::new();
/// cell.add_scheduler("other", FirstFit);
/// assert_eq!(cell.add_node("n1").add_node("n2").add_pod("a").settle().node_of("a"), Some("n1"));
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct FirstFit;

impl Scheduler for FirstFit {
    fn schedule(&mut self, plan: &mut Plan) {
        for pod in plan.ready() {
            let first = plan.feasible(&pod).next().map(Node::id);
            if first.is_none_or(|node| plan.place(&pod, node).is_err()) {
                _ = plan.preempt(&pod);
            }
        }
    }
}

impl TestCell {
    /// Makes the next placement lose a race: just before it commits, the scheduler `rival` fills its node.
    ///
    /// The rival's pods stay, in the namespace `rival`. Each call forces a conflict in one more transaction. A
    /// preemption has no free room to lose, so the conflict waits for a placement that has.
    ///
    /// ```
    /// use omega_client::testing::{FirstFit, TestCell};
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_scheduler("mine", FirstFit);
    /// cell.add_node("n1 cpu=4").add_node("n2 cpu=4").add_pod("a cpu=1").force_conflict().settle();
    /// assert_eq!((cell.refusals().len(), cell.node_of("a")), (1, Some("n2")));
    /// ```
    pub fn force_conflict(&mut self) -> &mut TestCell {
        self.conflicts_to_force += 1;
        self
    }

    /// Fills the node of the transaction's first placement that would succeed, and returns whether there was one.
    pub(super) fn fill_node_first(&mut self, transaction: &Transaction) -> bool {
        let mut placements = transaction.groups.iter().flat_map(|group| &group.operations).filter_map(|it| match it {
            Operation::Place { pod, choice } => Some((self.state.pod(*pod)?, self.state.node(choice.node())?)),
            _ => None,
        });
        let first = placements.find(|(pod, node)| pod.is_waiting() && self.state.fits(pod.class(), node));
        let Some((loser, node)) = first.map(|(pod, node)| (pod, node.id())) else { return false };
        // One filler is enough, unless the pod asks for nothing but one of the node's pod slots.
        while let Some(room) =
            self.state.node(node).filter(|node| self.state.fits(loser.class(), node)).map(|node| all_free(node, &loser))
        {
            let mut filler = pod(&format!("{RIVAL}-{}", self.state.revision()));
            let spec = json!({
                "schedulerName": RIVAL,
                "priorityClassName": "system-node-critical",
                "tolerations": [{"operator": "Exists"}],
                "containers": [{"name": "main", "image": "none", "resources": {"requests": room}}],
            });
            filler.key.namespace = RIVAL.into();
            filler.body = json!({"apiVersion": "v1", "spec": spec}).into();
            let filler = self.commit(Group::new().create(filler)).expect("the rival's pod is valid").created[0].uid;
            let placed = self.judge(&Author::new(Role::Scheduler, RIVAL), &Group::new().place(filler, node).into());
            if placed.verdicts[0].is_err() {
                self.must(Group::new().delete(filler));
                return false;
            }
        }
        true
    }
}

/// Returns requests for all that `node` has free of the resources that `loser` asks for. Of GPUs it takes only as much
/// as the loser, since remainders cannot be pooled.
fn all_free(node: &Node, loser: &Pod) -> Value {
    let asked = loser.requests().iter().filter(|(resource, _)| *resource != "pods");
    asked.map(|(it, asked)| (it, format_quantity(it, if is_gpu(it) { asked } else { node.free().get(it) }))).collect()
}
