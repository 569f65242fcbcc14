//! Merges a file into an object that others write too.
//!
//! Each object keeps a record of the fields that its file last stated. A field that leaves the file is removed, and
//! one that was never in it stays. Maps merge by key, and a list is one field.
//!
//! The record is a tree of the stated keys. It keeps numbers and flags, so that a count which somebody has changed
//! since is known to be theirs. It keeps no text, which could be long or secret.

use omega_cell::{Body, Draft, Labels, Object, kind};
use serde_json::{Map, Value, json};

use crate::autoscaling::resize::keep_resized;

/// The annotation that holds the record. Commands do not show it.
const RECORD: &str = "omega/applied";

/// The annotations that somebody wrote on purpose.
pub fn stated_annotations(annotations: &Labels) -> Labels {
    if annotations.get(RECORD).is_some() { annotations.without(RECORD) } else { annotations.clone() }
}

/// What `object` becomes under `file`. If no field changes and none has left the file, the record stays.
pub(super) fn merged(object: Option<&Object>, file: &Draft) -> Draft {
    let (stated, mut draft) = (fields_of(file), file.clone());
    draft.annotations = stated_annotations(&file.annotations);
    if let Some(object) = object {
        let record = object.annotations().get(RECORD).and_then(|record| serde_json::from_str(record).ok());
        let record: Value = record.unwrap_or_default();
        let before = fields_of(&Draft::from(object));
        let mut after = before.clone();
        merge(&mut after, &record, &stated);
        keep_resized(&before, &mut after);
        let labels = |field: &str| crate::manifest::labels(&after[field]);
        (draft.labels, draft.annotations) = (labels("labels"), labels("annotations"));
        if !object.is_pod() {
            draft.body = Body::from(after["body"].clone());
        }
        if after == before && draft.body == *object.body() && still_states(&stated, &record) {
            draft.annotations = object.annotations().clone();
            return draft;
        }
    }
    if stated != json!({}) {
        draft.annotations = draft.annotations.with(RECORD, Body::from(record_of(&stated)).json());
    }
    draft
}

/// A pod's body is left out, since nobody else writes it.
fn fields_of(draft: &Draft) -> Value {
    let body = if draft.key.kind == kind::POD { json!({}) } else { draft.body.to_value() };
    let parts = [("labels", json!(draft.labels)), ("annotations", json!(stated_annotations(&draft.annotations)))];
    parts.into_iter().chain([("body", body)]).filter(|(_, part)| *part != json!({})).collect()
}

fn record_of(stated: &Value) -> Value {
    match stated {
        Value::Object(fields) => fields.iter().map(|(key, value)| (key, record_of(value))).collect(),
        Value::Number(_) | Value::Bool(_) => stated.clone(),
        _ => json!(""),
    }
}

fn still_states(stated: &Value, record: &Value) -> bool {
    let mut recorded = record.as_object().into_iter().flatten();
    recorded.all(|(key, inner)| stated.get(key).is_some_and(|value| still_states(value, inner)))
}

fn merge(live: &mut Value, record: &Value, stated: &Value) {
    let (Value::Object(fields), Value::Object(stated)) = (&mut *live, stated) else {
        return live.clone_from(stated);
    };
    withdraw(fields, record, stated);
    for (key, value) in stated {
        merge(fields.entry(key).or_insert(Value::Null), &record[key], value);
    }
}

/// Removes what the record has and the file no longer states.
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
