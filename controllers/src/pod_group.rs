//! Keeps the gang of a PodGroup whole, whoever owns its pods, and says so in the PodGroup's conditions.

use std::collections::{BTreeSet, HashMap};

use omega_api::model::CommonStatus;
use omega_core::{CellState, Controller, Delta, Key, Object, Pass, Uid, kind};
use serde_json::json;

use crate::gang_repair::{is_about_repair, review};
use crate::workload::entry;

#[derive(Default)]
pub struct PodGroup {
    /// The gang of each active member. The cell cannot tell that of a pod which has gone.
    gang_of: HashMap<Uid, Key>,
    members: HashMap<Key, BTreeSet<Uid>>,
}

impl Controller for PodGroup {
    fn name(&self) -> &str {
        "podgroup-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == kind::POD_GROUP
    }

    fn affected_by(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        if !delta.object().is_pod() || (self.gang_of.is_empty() && !cell.has_gangs()) {
            return Vec::new();
        }
        let uid = delta.object().uid();
        let left = self.gang_of.remove(&uid);
        if let Some(gang) = &left
            && self.members.get_mut(gang).is_some_and(|members| members.remove(&uid) && members.is_empty())
        {
            self.members.remove(gang);
        }
        let joined = cell.pod(uid).filter(|pod| pod.is_active()).and_then(|pod| pod.class().gang().cloned());
        if let Some(gang) = &joined {
            self.gang_of.insert(uid, gang.clone());
            self.members.entry(gang.clone()).or_default().insert(uid);
        }
        left.iter().chain(&joined).filter_map(|gang| cell.get(gang)).map(Object::uid).collect()
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let (group, cell) = (pass.object(), pass.cell());
        let member = self.members.get(group.key()).and_then(|members| cell.pod(*members.first()?));
        let gang = member.as_ref().and_then(|member| cell.gang(member.class()));
        // A waiting member shows that an owner replaces pods. Without one, the gang may just have been made smaller.
        let awaits_members = gang.is_some_and(|gang| gang.waiting().len() > 0);
        let before = CommonStatus::of(group).conditions;
        let condition = review(pass, gang.filter(|gang| gang.placed().len() > 0), awaits_members, &before);
        let after = Vec::from_iter(before.iter().filter(|it| !is_about_repair(it)).cloned().chain(condition));
        if after != before {
            let mut status = group.status().to_value();
            *entry(&mut status, &["conditions"]) = json!(after);
            pass.set_status(status);
        }
    }
}
