//! Merges a file into an object that others write too.
//!
//! Each object keeps a record of the fields that its file last stated. A field that leaves the file is removed, and
//! one that was never in it stays. Maps merge by key, and a list is one field.
//!
//! The record is a tree of the stated keys. It keeps numbers and booleans, so that a value which another writer has
//! changed since can be recognised and left alone. It keeps no text, which could be long or secret.
//!
//! A file never fully owns the replica count of a workload that has an autoscaler, or the settings of the cell.

use omega_cell::{Body, Draft, Labels, Name, Object, QUEUE_LABEL, kind};
use serde_json::{Map, Value, json};

use crate::autoscaling::resize::{STATED_ANNOTATION, keep_resized};
use crate::hostname::without_given_hostname;
use crate::kinds::JOB;
use crate::manifest;

/// The annotation that holds the record. Commands do not show it.
const RECORD: &str = "omega/applied";

/// Returns the annotations without the record of applied fields.
pub fn stated_annotations(annotations: &Labels) -> Labels {
    if annotations.get(RECORD).is_some() { annotations.without(RECORD) } else { annotations.clone() }
}

fn record_in(annotations: &Labels) -> Option<Value> {
    serde_json::from_str(annotations.get(RECORD)?).ok()
}

fn write_record(draft: &mut Draft, record: Value) {
    draft.annotations = draft.annotations.with(RECORD, Body::from(record).json());
}

/// Returns what `object` becomes when `file` is applied. If no field changes and none has left the file, the old record
/// is kept.
pub(super) fn merged(object: Option<&Object>, file: &Draft, keeps_replicas: bool) -> Draft {
    let (mut stated, mut draft) = (fields_of(file), file.clone());
    draft.annotations = stated_annotations(&file.annotations);
    draft.finalizers.take_if(|finalizers| finalizers.is_empty());
    if let Some(object) = object {
        draft.owner = object.owner().cloned();
        let mut record = record_in(object.annotations()).unwrap_or_default();
        if keeps_replicas {
            remove_field(&mut stated, "/body/spec", "replicas");
            remove_field(&mut record, "/body/spec", "replicas");
        }
        // A queued Job is written suspended and then resumed, so the same file must not suspend it again.
        let is_queued_job = file.key.kind == JOB && file.labels.get(QUEUE_LABEL).is_some();
        let keeps_suspend = is_queued_job && [&stated, &record].iter().all(|it| it["body"]["spec"]["suspend"] == true);
        // A cell has only one CellConfig, so several files may each set a part of it.
        if file.key.kind == kind::CELL_CONFIG {
            remove_field(&mut record, "/body", "spec");
        }
        let mut live = Draft::from(object);
        live.finalizers = Some(object.finalizers().to_vec());
        let before = fields_of(&live);
        let mut after = before.clone();
        merge(&mut after, &record, &stated);
        keep_resized(&before, &mut after);
        if keeps_suspend {
            after["body"]["spec"]["suspend"] = before["body"]["spec"]["suspend"].clone();
        }
        draft.finalizers = changed_finalizers(object, file, &after["finalizers"]);
        let labels = |field: &str| manifest::labels(&after[field]);
        (draft.labels, draft.annotations) = (labels("labels"), labels("annotations"));
        draft.body = match object.is_pod() {
            true => object.keep_default_resources(&without_given_hostname(object, &file.body)),
            false => Body::from(after["body"].clone()),
        };
        if after == before && draft.body == *object.body() && still_states(&stated, &record) {
            draft.annotations = object.annotations().clone();
            return draft;
        }
    }
    if stated != json!({}) {
        write_record(&mut draft, record_of(&stated));
    }
    draft
}

/// Returns the object's new finalizers, if they change. A file with an empty list removes those of others too, which is
/// the way to release an object whose controller has gone.
fn changed_finalizers(object: &Object, file: &Draft, merged: &Value) -> Option<Vec<Name>> {
    let mut finalizers = Vec::new();
    if !file.finalizers.as_ref().is_some_and(Vec::is_empty) {
        let kept = object.finalizers().iter().filter(|name| merged.get(name.as_str()).is_some());
        let added = file.finalizers.iter().flatten().filter(|name| !object.finalizers().contains(name));
        finalizers.extend(kept.chain(added).cloned());
    }
    (finalizers != object.finalizers()).then_some(finalizers)
}

fn remove_field(tree: &mut Value, parent: &str, field: &str) {
    if let Some(Value::Object(fields)) = tree.pointer_mut(parent) {
        fields.remove(field);
    }
}

/// Makes the fields that a rollback has brought back count as the file's, so that the next file replaces them.
pub fn record_rollback(before: &Draft, after: &mut Draft) {
    // This annotation would make the next file keep the earlier template's requests, as if an autoscaler had chosen
    // them.
    after.annotations = after.annotations.without(STATED_ANNOTATION);
    if let Some(mut record) = record_in(&before.annotations) {
        record_additions(&mut record, &fields_of(before), &fields_of(after));
        write_record(after, record);
    }
}

/// Adds to `record` the fields that are new in `after`, and updates the recorded fields that have changed.
fn record_additions(record: &mut Value, before: &Value, after: &Value) {
    if before == after {
        return;
    }
    match after {
        Value::Object(fields) if before.is_object() => {
            for (key, value) in fields {
                let mut inner = record[key].clone();
                record_additions(&mut inner, &before[key], value);
                if !inner.is_null() {
                    if !record.is_object() {
                        *record = json!({});
                    }
                    record[key] = inner;
                }
            }
        }
        // An existing field that is not in the record belongs to another writer, like the time of a `rollout restart`.
        _ if before.is_null() || !record.is_null() => *record = record_of(after),
        _ => {}
    }
}

/// Returns the mergeable parts of a draft as one tree. A pod's body is left out, since nobody else writes it.
fn fields_of(draft: &Draft) -> Value {
    let body = if draft.key.kind == kind::POD { json!({}) } else { draft.body.to_value() };
    let parts = [("labels", json!(draft.labels)), ("annotations", json!(stated_annotations(&draft.annotations)))];
    // As the keys of a map, finalizers merge like labels.
    let finalizers: Value = draft.finalizers.iter().flatten().map(|name| (name.as_str(), "")).collect();
    parts
        .into_iter()
        .chain([("body", body), ("finalizers", finalizers)])
        .filter(|(_, part)| *part != json!({}))
        .collect()
}

fn record_of(stated: &Value) -> Value {
    match stated {
        Value::Object(fields) => fields.iter().map(|(key, value)| (key, record_of(value))).collect(),
        Value::Number(_) | Value::Bool(_) => stated.clone(),
        _ => json!(""),
    }
}

/// Whether the file still states every field in `record`.
fn still_states(stated: &Value, record: &Value) -> bool {
    let mut recorded = record.as_object().into_iter().flatten();
    recorded.all(|(key, inner)| stated.get(key).is_some_and(|value| still_states(value, inner)))
}

fn merge(live: &mut Value, record: &Value, stated: &Value) {
    let (Value::Object(fields), Value::Object(stated)) = (&mut *live, stated) else {
        live.clone_from(stated);
        return;
    };
    withdraw(fields, record, stated);
    for (key, value) in stated {
        merge(fields.entry(key).or_insert(Value::Null), &record[key], value);
    }
}

/// Removes the recorded fields that the file no longer states.
fn withdraw(live: &mut Map<String, Value>, record: &Value, stated: &Map<String, Value>) {
    live.retain(|key, value| match (record.get(key).filter(|_| !stated.contains_key(key)), value) {
        (None, _) => true,
        (Some(record @ Value::Object(_)), Value::Object(inner)) => {
            withdraw(inner, record, &Map::new());
            !inner.is_empty()
        }
        (Some(Value::String(_)), _) => false,
        (Some(applied), value) => applied != value,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_replaces_what_a_rollback_brought_back() {
        for (case, file, live, rolled_back, expected) in [
            ("a field", json!({"a": 1}), json!({"a": 1}), json!({"a": 2, "old": {"b": "x"}}), json!({"a": 1})),
            ("a number", json!({"t": {}}), json!({"t": {}}), json!({"t": {"n": 5}}), json!({"t": {}})),
            (
                "beside another's",
                json!({}),
                json!({"m": {"restarted": "now"}}),
                json!({"m": {"restarted": "then", "old": "x"}}),
                json!({"m": {"restarted": "then"}}),
            ),
        ] {
            let (mut record, mut merged) = (record_of(&file), rolled_back);
            record_additions(&mut record, &live, &merged);
            merge(&mut merged, &record, &file);
            assert_eq!(merged, expected, "{case}");
        }
    }

    #[test]
    fn removes_what_left_the_file_and_keeps_what_others_wrote() {
        for (case, applied, live, file, expected) in [
            ("removed", json!({"a": 1, "b": "x"}), json!({"a": 1, "b": "x"}), json!({}), json!({})),
            ("never stated", json!({"a": 1}), json!({"a": 1, "n": 7}), json!({"a": 2}), json!({"a": 2, "n": 7})),
            ("taken over", json!({"n": 3}), json!({"n": 7}), json!({}), json!({"n": 7})),
            ("stated again", json!({"n": 3}), json!({"n": 7}), json!({"n": 3}), json!({"n": 3})),
            (
                "a shared map",
                json!({"m": {"a": "x"}}),
                json!({"m": {"a": "x", "b": "y"}}),
                json!({}),
                json!({"m": {"b": "y"}}),
            ),
            ("an emptied map", json!({"m": {"a": {}}}), json!({"m": {"a": {}}}), json!({}), json!({})),
            ("a list", json!({"l": [1, 2]}), json!({"l": [1, 2, 3]}), json!({"l": [2]}), json!({"l": [2]})),
            ("another type", json!({"v": {"a": 1}}), json!({"v": {"a": 1}}), json!({"v": "x"}), json!({"v": "x"})),
        ] {
            let mut merged = live;
            merge(&mut merged, &record_of(&applied), &file);
            assert_eq!(merged, expected, "{case}");
        }
    }
}
