//! The rival that [`TestCell::force_conflict`] lets win.

use omega_cell::{Author, Group, Node, Operation, Pod, Role, Transaction, format_quantity, is_gpu};
use serde_json::{Value, json};

use super::{TestCell, pod};

const RIVAL: &str = "rival";

impl TestCell {
    /// Fills the node of the transaction's first placement, and says whether there was one.
    pub(super) fn get_there_first(&mut self, transaction: &Transaction) -> bool {
        let first =
            transaction.groups.iter().flat_map(|group| &group.operations).find_map(|operation| match operation {
                Operation::Place { pod, choice } => Some((self.state.pod(*pod)?, choice.node())),
                _ => None,
            });
        let Some((loser, node)) = first else { return false };
        // One filler is enough, unless the pod asks for nothing but one of the node's places.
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
                break;
            }
        }
        true
    }
}

/// Of the resources that `loser` asks for. Of GPUs it takes as much as the loser, since remainders cannot be pooled.
fn all_free(node: &Node, loser: &Pod) -> Value {
    let asked = loser.requests().iter().filter(|(resource, _)| *resource != "pods");
    asked.map(|(it, asked)| (it, format_quantity(it, if is_gpu(it) { asked } else { node.free().get(it) }))).collect()
}
