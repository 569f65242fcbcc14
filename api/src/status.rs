//! Reads the lists and conditions in an object's status.

use serde_json::Value;

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The condition of this type, in any case.
pub fn condition<'a>(status: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&status["conditions"]).find(|it| it["type"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(kind)))
}

/// ` (reason: message)`, or as much of that as there is.
pub fn because(details: &Value) -> String {
    let parts: Vec<&str> = ["reason", "message"].iter().filter_map(|field| details[field].as_str()).collect();
    if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(": ")) }
}

/// Whether the condition of this type is true.
pub fn holds(status: &Value, kind: &str) -> bool {
    condition(status, kind).is_some_and(|condition| condition["status"] == "True")
}

/// What a pod's status says of this container, or init container, of its spec.
pub fn container_status<'a>(status: &'a Value, container: &Value) -> Option<&'a Value> {
    let mut all = items(&status["containerStatuses"]).chain(items(&status["initContainerStatuses"]));
    all.find(|it| it["name"] == container["name"])
}

/// The condition that ended a Job, if it has ended.
pub fn job_ending(status: &Value) -> Option<&Value> {
    ["Failed", "Complete"].into_iter().find(|kind| holds(status, kind)).and_then(|kind| condition(status, kind))
}
