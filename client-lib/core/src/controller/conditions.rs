//! The conditions that the runtime itself keeps in an object's status, to say why its controller makes no progress.
//!
//! Invariant: only the runtime of the controller that reported such a condition changes it. Whatever status a pass
//! sets, the conditions of other controllers stay, so two controllers of one object never undo each other's reports.

use omega_api::workload::ORPHANING_ANNOTATION;
use omega_cell::{Body, Object, Refusal};
use serde_json::{Value, json};

/// The field of a condition that names the controller.
const REPORTED_BY: &str = "reportedBy";
/// The field that holds the object's uid. It distinguishes a report from a copy, such as a Deployment makes of its
/// ReplicaSet's conditions.
const REPORTED_FOR: &str = "reportedFor";
const THROTTLED: &str = "Throttled";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Condition {
    kind: &'static str,
    pub(super) reason: &'static str,
    pub(super) message: String,
}

impl Condition {
    pub(super) fn refused(why: impl std::fmt::Display) -> Condition {
        Condition { kind: "Stalled", reason: "Refused", message: format!("its controller's writes are refused: {why}") }
    }

    pub(super) fn cannot_create(refusal: &Refusal) -> Condition {
        Condition { kind: "ReplicaFailure", reason: "FailedCreate", message: refusal.message().into() }
    }

    pub(super) fn panicked(message: &str) -> Condition {
        Condition { kind: "Stalled", reason: "Panicked", message: format!("its controller panicked: {message}") }
    }

    pub(super) fn orphaning() -> Condition {
        let message = format!(
            "its controller leaves it alone while `omega delete --cascade=orphan` releases its children; run that \
             again, or remove the annotation {ORPHANING_ANNOTATION}"
        );
        Condition { kind: "Stalled", reason: "Orphaning", message }
    }

    pub(super) fn throttled() -> Condition {
        let message = "its namespace has used up its allowance of writes, so its controller works on it slowly";
        Condition { kind: THROTTLED, reason: "WriteAllowanceUsed", message: message.into() }
    }
}

/// Returns the controller whose runtime reported this condition for `object`, if one did.
fn reporter<'a>(condition: &'a Value, object: &Object) -> Option<&'a str> {
    let is_for_object = condition[REPORTED_FOR].as_str()? == object.uid().to_string();
    condition[REPORTED_BY].as_str().filter(|_| is_for_object)
}

/// Returns the conditions that runtimes have reported for `object`. A status without any is not parsed.
fn reported(object: &Object) -> Vec<Value> {
    if !object.status().json().contains(REPORTED_BY) {
        return Vec::new();
    }
    let Some(Value::Array(mut all)) = object.status().to_value().get_mut("conditions").map(Value::take) else {
        return Vec::new();
    };
    all.retain(|condition| reporter(condition, object).is_some());
    all
}

/// Returns the names of the controllers that have a report on `object`.
pub(super) fn reporters(object: &Object) -> Vec<String> {
    reported(object).iter().filter_map(|condition| reporter(condition, object).map(String::from)).collect()
}

pub(super) fn shows_throttling(object: &Object, controller: &str) -> bool {
    reported(object).iter().any(|condition| condition[REPORTED_BY] == controller && condition["type"] == THROTTLED)
}

/// Returns `status` with the reports that `object` has from other controllers, and with `own` as that of `controller`.
///
/// A status whose `conditions` are not a list belongs to its controller alone, and is returned as it is.
pub(super) fn with_reports(status: Body, object: &Object, controller: &str, own: Option<&Condition>) -> Body {
    let mut reports = reported(object);
    // A Namespace counts as deleted only while its status is exactly what the cell wrote.
    if (reports.is_empty() && own.is_none()) || object.is_being_emptied() {
        return status;
    }
    reports.retain(|condition| condition[REPORTED_BY] != controller);
    reports.extend(own.map(|own| {
        json!({
            "type": own.kind,
            "status": "True",
            "reason": own.reason,
            "message": own.message,
            REPORTED_BY: controller,
            REPORTED_FOR: object.uid().to_string(),
        })
    }));
    reports.sort_by(|a, b| a[REPORTED_BY].as_str().cmp(&b[REPORTED_BY].as_str()));

    let Value::Object(mut fields) = status.to_value() else { return status };
    let mut conditions = match fields.remove("conditions") {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(conditions)) => conditions,
        Some(_) => return status,
    };
    if conditions.is_empty() && reports.is_empty() {
        return status;
    }
    conditions.retain(|condition| reporter(condition, object).is_none());
    conditions.extend(reports);
    if !conditions.is_empty() {
        fields.insert("conditions".into(), conditions.into());
    }
    Value::Object(fields).into()
}
