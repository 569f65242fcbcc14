//! What controllers that keep pods have in common.

use std::time::Duration;

use omega_api::model::{Condition, Conditions, ObjectTemplate, PodStatus, ReplicatedSpec};
use omega_api::workload::apply_max_exec_time;
use omega_core::{
    Children, Draft, Invalid, Key, Labels, Object, Pass, QUEUE_LABEL, Selector, Stage, Timestamp, Uid,
    WORKLOAD_PRIORITY_LABEL, format_time, parse_time,
};
use serde_json::{Value, json};

/// The stages of pods that are meant to run, the cheapest to give up first.
const ACTIVE: [Stage; 3] = [Stage::Waiting, Stage::Starting, Stage::Ready];

/// Nothing wakes a workload when its priority class is created.
const MISSING_CLASS_RETRY: Duration = Duration::from_secs(1);
/// How often an eviction that a disruption budget forbids is considered again. It is the interval of `kubectl drain`.
pub const BUDGET_RETRY: Duration = Duration::from_secs(5);
/// A status states whole seconds, so the true time may be this much later.
pub const ROUNDING: Duration = Duration::from_millis(999);

pub fn active_count(children: &Children) -> u64 {
    ACTIVE.iter().map(|stage| children.count(*stage) as u64).sum()
}

/// Returns the active pods in the order in which to give them up: the least advanced first, and among those the newest.
pub fn active(children: &Children) -> impl Iterator<Item = Uid> {
    ACTIVE.into_iter().flat_map(|stage| children.at(stage).rev())
}

/// Whether the workload has been deleted and only a finalizer keeps it. It then makes and adopts nothing more.
pub fn is_deleted(workload: &Object) -> bool {
    workload.stop().is_some()
}

/// Removes the host name from a template whose pods each get their own.
pub fn remove_hostname(template: &mut ObjectTemplate) {
    if let Some(spec) = template.json.get_mut("spec").and_then(serde_json::Value::as_object_mut) {
        spec.remove("hostname");
    }
}

/// Makes a pod of `workload` from its template. The spec is copied as JSON, with every field that it has.
pub fn pod_from(workload: &Object, template: &ObjectTemplate) -> Draft {
    let mut spec = template.spec_json().clone();
    // `nodeName` becomes a target, so the pod waits for that node. As a placement, a full node would have the whole
    // pass refused.
    if let Some(fields) = spec.as_object_mut() {
        fields.remove("nodeName");
    }
    let labels = template.labels();
    apply_max_exec_time(&mut spec, &labels);
    let key = Key::pod(&workload.key().namespace, format!("{}-", workload.name()));
    let mut draft = Draft::new(key, json!({"apiVersion": "v1", "spec": spec}));
    draft.generate_name = true;
    draft.target = template.node_name().map(Into::into);
    draft.labels = with_queue_of(workload, labels);
    draft.annotations = template.annotations();
    draft
}

/// Adds to a child's labels those with which `workload` names its queue and its priority there, as Kueue reads them.
pub fn with_queue_of(workload: &Object, labels: Labels) -> Labels {
    let stated = [QUEUE_LABEL, WORKLOAD_PRIORITY_LABEL].map(|key| Some((key, workload.labels().get(key)?)));
    stated.into_iter().flatten().fold(labels, |labels, (key, value)| labels.with(key, value))
}

/// Creates as many pods as fit in the pass, and returns how many, or what is wrong with them.
pub fn create_pods(
    pass: &mut Pass,
    selector: &Selector,
    pods: impl IntoIterator<Item = Draft>,
) -> Result<u64, Invalid> {
    let mut created = 0;
    for pod in pods {
        check_child(selector, &pod).map_err(|invalid| invalid.under("spec.template"))?;
        if let Err(invalid) = pass.cell().priority_for(&pod) {
            pass.wake_at(pass.now() + MISSING_CLASS_RETRY);
            return Err(invalid.under("spec.template"));
        }
        check_creation(pass)?;
        if !pass.create_child(pod) {
            break;
        }
        created += 1;
    }
    Ok(created)
}

/// Fails if the cell would refuse the next creation, as for a quota. The caller then leaves it out, since the refusal
/// would take the rest of the pass with it.
pub fn check_creation(pass: &Pass) -> Result<(), Invalid> {
    let remedy = "change the workload, or ask an admin to change the limit";
    pass.next_creation_refusal().map_or(Ok(()), |refusal| Err(Invalid::new(refusal.message(), remedy)))
}

/// Checks that a child is valid and matches its owner's selector. Otherwise it would be released and made again without
/// end.
pub fn check_child(selector: &Selector, child: &Draft) -> Result<(), Invalid> {
    if !selector.matches(&child.labels) {
        return Err(Invalid::new("spec.selector does not match them", "make the two agree").under("metadata.labels"));
    }
    child.check()
}

/// Whether the pod has been ready for the `minReadySeconds` of this `spec`. If it only needs time, a pass follows then.
pub fn is_available(pass: &mut Pass, spec: &ReplicatedSpec, pod: &Object) -> bool {
    if !(pod.is_active() && pod.is_ready()) {
        return false;
    }
    let patience = spec.min_ready();
    if patience.is_zero() {
        return true;
    }
    // The pod has been ready at least since its status was written, so most pods' statuses need not be read.
    let written = pass.happened_at(pod.status_stamp().time());
    if written + patience <= pass.now() {
        return true;
    }
    let stated = stated_ready_time(pod).map_or(written, |time| pass.happened_at(time) + ROUNDING);
    // The stated time comes from the node's clock, which may be behind.
    let placed = pod.placement().map_or(written, |placement| pass.happened_at(placement.stamp.time()));
    has_come(pass, stated.max(placed).min(written) + patience)
}

/// Returns when the last of the conditions that make a pod ready became true, if they all say so.
fn stated_ready_time(pod: &Object) -> Option<Timestamp> {
    let status = PodStatus::of(pod);
    let gates = pod.template().readiness_gates().iter().map(|gate| gate.as_str());
    let time_of = |kind| parse_time(status.conditions.of_type(kind)?.last_transition_time.as_deref()?);
    gates.chain(["Ready"]).try_fold(Timestamp(0), |latest, kind| Some(latest.max(time_of(kind)?)))
}

/// Whether `duration` has passed since the stored time of an event. If not, a pass follows when it has.
pub fn has_passed(pass: &mut Pass, event: Timestamp, duration: Duration) -> bool {
    let since = pass.happened_at(event);
    has_come(pass, since + duration)
}

/// Returns the end of a wait that began at a time in a status. It allows for that time's rounding, so that nothing
/// comes early.
pub fn after_stated(time: Timestamp, duration: Duration) -> Timestamp {
    if duration.is_zero() { time } else { time + duration + ROUNDING }
}

/// Rewrites the time of an event in a status as now, if it lies in the future. Returns whether it did.
pub fn correct_time(text: &mut String, now: Timestamp) -> bool {
    let is_ahead = parse_time(text) > Some(now);
    if is_ahead {
        *text = format_time(now);
    }
    is_ahead
}

/// Whether `time` has come. If it has not, this schedules a pass for then.
pub fn has_come(pass: &mut Pass, time: Timestamp) -> bool {
    if time > pass.now() {
        pass.wake_at(time);
    }
    time <= pass.now()
}

/// Returns the field at `path`, which is made if it is missing. Unlike indexing, it does not panic on a body of the
/// wrong shape.
pub fn entry<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |parent, key| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[key]
    })
}

pub fn append(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

/// Returns `stem-suffix`, with as much of the stem as fits in `max_bytes`.
pub fn name_with(stem: &str, suffix: &str, max_bytes: usize) -> String {
    let stem = &stem[..stem.floor_char_boundary(max_bytes.saturating_sub(suffix.len() + 1))];
    format!("{}-{suffix}", stem.trim_end_matches('.'))
}

/// Returns the condition that says why a workload gets no pods.
pub fn cannot_create(invalid: &Invalid) -> Condition {
    Condition::new("ReplicaFailure", true, "FailedCreate", &invalid.to_string())
}

/// Returns the condition that says that a workload cannot go on until somebody acts.
pub fn blocked(reason: &str, message: &str) -> Condition {
    Condition::new("Blocked", true, reason, message)
}
