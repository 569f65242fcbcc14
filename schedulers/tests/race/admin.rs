//! An admin who never leaves the cell alone, and speaks for its agents and controllers too.

use omega_cell::node_lease;
use omega_client::{CellState, Draft, Group, Key, MOVABLE_ANNOTATION, Object, Owner, kind};
use serde_json::{Value, json};

use crate::dice::Dice;
use crate::objects::{self, NODES};

/// Keeps the naive checker's scans short.
const MAX_PODS: usize = 30;

pub struct Admin<'a> {
    pub dice: &'a Dice,
    pub schedulers: Vec<&'static str>,
}

impl Admin<'_> {
    pub fn found(&self) -> Vec<Group> {
        let nodes = NODES.iter().map(|name| objects::node(self.dice, name));
        let settings = (0..10).map(|_| objects::setting(self.dice, &self.schedulers));
        let gangs = (0..8).map(|_| objects::pod_group(self.dice));
        let threshold = (!self.dice.one_in(3)).then(|| objects::cell_config(self.dice));
        let claims = (0..10).map(|_| objects::volume_claim(self.dice));
        let drafts = nodes.chain(threshold).chain(gangs).chain(claims).chain(settings);
        drafts.map(|draft| Group::new().create(draft)).collect()
    }

    pub fn churn(&self, cell: &CellState) -> Vec<Group> {
        (0..6).filter_map(|_| self.change(cell)).collect()
    }

    fn change(&self, cell: &CellState) -> Option<Group> {
        let (dice, group, pods) = (self.dice, Group::new(), cell.list(kind::POD));
        let pod = |is_wanted: fn(&Object) -> bool| dice.any(pods.iter().copied().filter(|pod| is_wanted(pod)));
        let node = || dice.any(cell.nodes()).map(|node| node.id());
        Some(match dice.below(28) {
            0..6 if pods.len() < MAX_PODS => self.new_pods(cell),
            0..6 => group.force_delete(pod(|pod| pod.held_node().is_none())?.uid()),
            6..11 => {
                let ready = json!({"type": "Ready", "status": dice.word(&["True", "True", "True", "False"])});
                let pod = pod(|pod| pod.may_be_running() && !pod.is_ready())?;
                group.set_status(pod.uid(), json!({"phase": "Running", "conditions": [ready]}))
            }
            11 => group.set_status(dice.any(&pods)?.uid(), json!({"phase": dice.word(&["Succeeded", "Failed"])})),
            12 | 13 => group.set_status(pod(|pod| pod.stop().is_some())?.uid(), json!({"phase": "Failed"})),
            14 => group.delete(dice.any(&pods)?.uid()),
            15 => {
                let pod = dice.any(&pods)?;
                let mut draft = Draft::from(*pod);
                if dice.one_in(3) {
                    let mut body = draft.body.to_value();
                    body["spec"]["overhead"] = json!({"cpu": dice.word(&["0", "1"])});
                    draft.body = body.into();
                } else {
                    let borrows = (pod.borrows() != dice.one_in(4)).then_some(("omega/borrow", "true"));
                    draft.labels = objects::pod_labels(dice).into_iter().chain(borrows).collect();
                }
                group.update(pod.uid(), draft)
            }
            16 | 17 => put(cell, objects::node(dice, dice.word(NODES))),
            18 if dice.one_in(4) => group.delete(node()?),
            18 => group.set_status(node()?, objects::node_status(dice)),
            19 => toggle(cell, Draft::new(node_lease(dice.word(NODES)), Value::Null)),
            20 => toggle(cell, objects::setting(dice, &self.schedulers)),
            21 | 22 => put(cell, objects::setting(dice, &self.schedulers)),
            23 => toggle(cell, objects::volume_claim(dice)),
            24..27 => {
                let node = cell.object(node()?)?;
                let mut status = node.status().to_value();
                status["lending"] = objects::lending(dice, cell.revision().0);
                group.set_status(node.uid(), status)
            }
            _ => group.delete(dice.any(cell.list(dice.word(&[kind::SCHEDULER, kind::RESOURCE_QUOTA])))?.uid()),
        })
    }

    fn new_pods(&self, cell: &CellState) -> Group {
        let drafts = objects::pods(self.dice, self.dice.word(&self.schedulers));
        let owner =
            cell.get(&Key::new("Deployment", &drafts[0].key.namespace, "owner")).filter(|_| self.dice.one_in(2));
        drafts.into_iter().fold(Group::new(), |group, mut draft| {
            draft.owner = owner.map(|owner| Owner::new(owner.uid(), "Deployment", "owner"));
            if self.dice.one_in(3) {
                draft.annotations = draft.annotations.with(MOVABLE_ANNOTATION, "true");
            }
            group.create(draft)
        })
    }
}

pub fn put(cell: &CellState, draft: Draft) -> Group {
    match cell.get(&draft.key) {
        Some(object) => Group::new().update(object.uid(), draft),
        None => Group::new().create(draft),
    }
}

pub fn toggle(cell: &CellState, draft: Draft) -> Group {
    match cell.get(&draft.key) {
        Some(object) => Group::new().delete(object.uid()),
        None => Group::new().create(draft),
    }
}
