//! What controllers that keep pods have in common.

use std::time::Duration;

use omega_client::{Children, Draft, Invalid, Key, Labels, Object, Pass, Stage, Uid};
use serde_json::{Value, json};

/// The stages of pods that are meant to run, the cheapest to give up first.
const ACTIVE: [Stage; 3] = [Stage::Waiting, Stage::Starting, Stage::Ready];

/// Nothing wakes a workload when its priority class is created.
const MISSING_CLASS_RETRY: Duration = Duration::from_secs(1);

pub fn active_count(children: &Children) -> u64 {
    ACTIVE.iter().map(|stage| children.count(*stage) as u64).sum()
}

/// In the order in which to give them up: the least advanced, and among those the newest, first.
pub fn active(children: &Children) -> impl Iterator<Item = Uid> {
    ACTIVE.into_iter().flat_map(|stage| children.at(stage).rev())
}

fn text_map(map: &Value) -> Labels {
    let entries = map.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key, value.as_str()?))).collect()
}

/// A pod of `workload`, made from a `template` with its `metadata` and `spec`.
pub fn pod_from(workload: &Object, template: &Value) -> Draft {
    let mut spec = template["spec"].clone();
    // As a target, the node is waited for. As a placement, its being full would refuse the whole pass.
    let node = spec.as_object_mut().and_then(|spec| spec.remove("nodeName"));
    let key = Key::pod(&workload.key().namespace, format!("{}-", workload.name()));
    let mut draft = Draft::new(key, json!({"apiVersion": "v1", "spec": spec}));
    draft.generate_name = true;
    draft.target = node.as_ref().and_then(Value::as_str).filter(|node| !node.is_empty()).map(Into::into);
    draft.labels = text_map(&template["metadata"]["labels"]);
    draft.annotations = text_map(&template["metadata"]["annotations"]);
    draft
}

/// Creates as many of `count` pods as the pass has room for, and says how many, or what is wrong with them.
pub fn create_pods(pass: &mut Pass, count: u64, draft: impl FnOnce() -> Draft) -> Result<u64, Invalid> {
    if count == 0 {
        return Ok(0);
    }
    let draft = draft();
    draft.check().map_err(|invalid| invalid.under("spec.template"))?;
    if let Err(invalid) = pass.cell().priority_for(&draft) {
        pass.wake_at(pass.now() + MISSING_CLASS_RETRY);
        return Err(invalid.under("spec.template"));
    }
    Ok((0..count).take_while(|_| pass.create_child(draft.clone())).count() as u64)
}

pub fn condition(kind: &str, holds: bool, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message})
}

/// Says on the workload why it gets no pods.
pub fn cannot_create(invalid: &Invalid) -> Value {
    condition("ReplicaFailure", true, "FailedCreate", &invalid.to_string())
}
