//! What the manifest reader, the controllers and the commands must agree on about workloads.

use std::collections::HashSet;

pub use omega_cell::allowance::EvictionAllowance;
use omega_cell::priority_limit::{PriorityLimit, PriorityRequest};
use omega_cell::{CellState, Draft, Key, Labels, Object, Stage, Uid, kind};
use omega_cell::{PREFERRED_TOPOLOGY_ANNOTATION, REQUIRED_TOPOLOGY_ANNOTATION};
pub use omega_cell::{Portion, node_named_by};
use serde_json::Value;

use crate::host_access::{HostAccess, host_access};
use crate::kinds::{CONTROLLER_REVISION, DAEMON_SET, REPLICA_SET};

/// On a Job: the Jobs of its namespace that must have succeeded before it starts, with commas between.
pub const AFTER_ANNOTATION: &str = "omega/after";
/// On a Job: `true` if its pods start together or not at all.
pub const GANG_ANNOTATION: &str = "omega/gang";
/// On a Job or a PodGroup: how long its gang may keep its other members while it is below its minimum.
pub const REPAIR_TIMEOUT_ANNOTATION: &str = "omega/repair-timeout";
/// On a Job, a pod or a template: Kueue's limit on the run time, in seconds.
pub const MAX_EXEC_TIME_LABEL: &str = "kueue.x-k8s.io/max-exec-time-seconds";
/// The reason in the status of a pod that gave up waiting for the room of a pod that cannot be killed.
pub const ROOM_NOT_FREED: &str = "RoomNotFreed";
/// On a queued Job: the fewest pods with which it may start.
pub const MIN_PARALLELISM_ANNOTATION: &str = "kueue.x-k8s.io/job-min-parallelism";
/// On a ReplicaSet or a ControllerRevision: its number in its owner's history.
pub const REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";
/// On a workload and its revisions: the reason for a change, which `omega rollout history` shows.
pub const CAUSE_ANNOTATION: &str = "kubernetes.io/change-cause";
/// The label with the template's hash, on a Deployment's ReplicaSets and their pods.
pub const TEMPLATE_LABEL: &str = "pod-template-hash";
/// On an owner of many objects, while `omega delete --cascade=orphan` releases them in several transactions.
pub const ORPHANING_ANNOTATION: &str = "omega/orphaning";

/// Whether controllers must leave the object alone, since they would adopt or replace the children that it releases.
pub fn is_orphaning(object: &Object) -> bool {
    // A pod must not escape eviction by an annotation.
    !object.is_pod() && object.annotations().get(ORPHANING_ANNOTATION).is_some()
}

/// Reads the value of a [`MAX_EXEC_TIME_LABEL`]. As in Kueue, it is a positive number of 32 bits.
pub fn parse_max_exec_seconds(text: &str) -> Option<u64> {
    text.parse::<i32>().ok().filter(|seconds| *seconds > 0).map(|seconds| seconds.unsigned_abs().into())
}

/// Returns the limit that a [`MAX_EXEC_TIME_LABEL`] among these labels sets.
pub fn max_exec_seconds(labels: &Labels) -> Option<u64> {
    parse_max_exec_seconds(labels.get(MAX_EXEC_TIME_LABEL)?)
}

/// Lowers a pod spec's `activeDeadlineSeconds`, which is the only limit that the rules and the agents read, to that of
/// a [`MAX_EXEC_TIME_LABEL`] among these labels.
pub fn apply_max_exec_time(pod_spec: &mut Value, labels: &Labels) {
    if let Some((fields, seconds)) = pod_spec.as_object_mut().zip(max_exec_seconds(labels)) {
        let stated = fields.get("activeDeadlineSeconds").and_then(Value::as_u64);
        fields.insert("activeDeadlineSeconds".into(), seconds.min(stated.unwrap_or(seconds)).into());
    }
}

/// Whether a Job with these annotations, on itself and on its template, is a gang.
pub fn is_gang_job(of_job: &Labels, of_template: &Labels) -> bool {
    let has_topology = [REQUIRED_TOPOLOGY_ANNOTATION, PREFERRED_TOPOLOGY_ANNOTATION].map(|it| of_template.get(it));
    of_job.get(GANG_ANNOTATION) == Some("true") || has_topology.iter().any(Option::is_some)
}

/// Returns the names in an [`AFTER_ANNOTATION`].
pub fn predecessor_names(annotation: &str) -> impl Iterator<Item = &str> {
    annotation.split(',').map(str::trim).filter(|name| !name.is_empty())
}

/// Returns the number of a ReplicaSet or a ControllerRevision in its owner's history.
pub fn revision_of(object: &Object) -> u64 {
    object.annotations().get(REVISION_ANNOTATION).and_then(|number| number.parse().ok()).unwrap_or(0)
}

/// Returns the ReplicaSets or ControllerRevisions of a workload, the oldest revision first.
pub fn history(cell: &CellState, owner: Uid) -> Vec<&Object> {
    let children = cell.children(owner).at(Stage::Other).filter_map(|child| cell.object(child));
    let is_revision = |it: &&Object| matches!(it.key().kind.as_str(), REPLICA_SET | CONTROLLER_REVISION);
    let mut history: Vec<&Object> = children.filter(is_revision).collect();
    history.sort_by_key(|object| revision_of(object));
    history
}

/// Returns the template that a workload had at one entry of its [`history`].
pub fn template_at(revision: &Object) -> Value {
    let body = revision.body().to_value();
    let holder = if revision.key().kind == REPLICA_SET { &body } else { &body["data"] };
    without_hash(holder["spec"]["template"].clone())
}

/// Returns the pod template without its [`TEMPLATE_LABEL`].
pub fn without_hash(mut template: Value) -> Value {
    if let Some(labels) = template.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
        labels.remove(TEMPLATE_LABEL);
    }
    // Adding the hash may have created these maps, and the template must compare equal to the one that had no hash.
    for (parent, field) in [("/metadata", "labels"), ("", "metadata")] {
        if let Some(fields) = template.pointer_mut(parent).and_then(Value::as_object_mut) {
            fields.retain(|name, value| name != field || value.as_object().is_some_and(|map| !map.is_empty()));
        }
    }
    template
}

/// Whether a workload may make more pods from an `earlier` template. The store judges only its `present` one, so an
/// author without host access could otherwise multiply pods that have it.
fn may_revive(earlier: &Value, present: &Value) -> bool {
    // An earlier release let anybody store a template that cannot be read, so one proves nothing about its author.
    host_access(earlier).is_none() || host_access(present).is_some_and(|access| access != HostAccess::Unreadable)
}

/// Whether a workload may make more pods from an `earlier` template. It must pass `may_revive`, and it must not
/// outrank both the `present` one and what any user may ask for.
pub fn may_revive_in(cell: &CellState, earlier: &Value, present: &Value) -> bool {
    let of_present = PriorityRequest::all_under(present).iter().filter_map(|request| request.value_in(cell)).max();
    let is_harmless = |request: &PriorityRequest| {
        request.value_in(cell) <= of_present || PriorityLimit::default().check(cell, request).is_ok()
    };
    may_revive(earlier, present) && PriorityRequest::all_under(earlier).iter().all(is_harmless)
}

/// Returns the pods that block the deletion of these claims: those that name one and may be running. This scans every
/// pod.
pub fn claim_users<'a>(cell: &'a CellState, claims: &HashSet<&Key>) -> Vec<&'a Object> {
    let running = cell.unordered(kind::POD).filter(|pod| pod.may_be_running());
    let mut users: Vec<&Object> =
        running.filter(|pod| pod.claims_used().any(|claim| claims.contains(&claim))).collect();
    users.sort_unstable_by_key(|pod| pod.key());
    users
}

/// Whether a DaemonSet owns the pod. A drain leaves such a pod where it is.
pub fn is_daemon(pod: &Object) -> bool {
    pod.owner().is_some_and(|owner| owner.kind == DAEMON_SET)
}

/// Returns the pods at one stage that an object owns, directly or through one other, such as a ReplicaSet.
pub fn pods_at(cell: &CellState, owner: Uid, stage: Stage) -> impl Iterator<Item = &Object> {
    owners(cell, owner).flat_map(move |owner| cell.children(owner).at(stage)).filter_map(|pod| cell.object(pod))
}

/// Counts the pods that [`pods_at`] returns.
pub fn count_at(cell: &CellState, owner: Uid, stage: Stage) -> usize {
    owners(cell, owner).map(|owner| cell.children(owner).count(stage)).sum()
}

/// Returns the pods at every stage that an object owns, directly or through one other.
pub fn pods(cell: &CellState, owner: Uid) -> impl Iterator<Item = &Object> {
    let children = owners(cell, owner).flat_map(|owner| cell.children(owner).all());
    children.filter_map(|child| cell.object(child)).filter(|child| child.is_pod())
}

fn owners(cell: &CellState, owner: Uid) -> impl Iterator<Item = Uid> {
    [owner].into_iter().chain(cell.children(owner).at(Stage::Other))
}

/// Returns the key of the object in which the node controller says what it is doing about unreachable nodes.
pub fn cell_health() -> Key {
    Key::new(kind::CELL_HEALTH, "", "default")
}

/// Returns the draft that takes from `object` the owners for which `is_released` holds.
pub fn without_owners(object: &Object, is_released: impl Fn(Uid) -> bool) -> Draft {
    let mut draft = Draft::from(object);
    draft.owner.take_if(|owner| is_released(owner.uid));
    let others = Vec::from_iter(object.other_owners().iter().filter(|other| !is_released(other.owner.uid)).cloned());
    if others.len() < object.other_owners().len() {
        draft.other_owners = Some(others);
    }
    draft
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_unreadable_template_does_not_vouch_for_an_earlier_one_with_host_access() {
        let earlier = json!({"spec": {"containers": [{"image": "a"}], "hostPID": true}});
        let present = json!({"spec": {"containers": [{"image": "a", "args": [1]}]}});
        assert!(may_revive(&earlier, &earlier) && !may_revive(&earlier, &present));
    }

    #[test]
    fn an_earlier_template_gets_no_pods_that_the_present_ones_author_may_not_have() {
        let template = |class: &str| json!({"spec": {"containers": [{"image": "a"}], "priorityClassName": class}});
        for (earlier, present, expected) in [
            ("batch", "best-effort", true),
            ("production", "production", true),
            ("production", "monitoring", true),
            ("production", "", false),
            ("monitoring", "production", false),
        ] {
            let may = may_revive_in(&CellState::default(), &template(earlier), &template(present));
            assert_eq!(may, expected, "{earlier} under {present}");
        }
    }
}
