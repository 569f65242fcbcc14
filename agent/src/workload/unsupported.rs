//! The fields that the agent cannot honour. A pod that has one waits, rather than run differently from what was asked.

use serde_json::Value;

use super::Blocker;

const POD_FIELDS: [&str; 3] = ["initContainers", "activeDeadlineSeconds", "resources"];
const CONTAINER_FIELDS: [&str; 5] = ["envFrom", "volumeMounts", "volumeDevices", "lifecycle", "restartPolicy"];
/// The only security settings that describe a plain host process.
const UNRESTRICTED: [(&str, bool); 5] = [
    ("privileged", true),
    ("privileged", false),
    ("allowPrivilegeEscalation", true),
    ("readOnlyRootFilesystem", false),
    ("runAsNonRoot", false),
];

pub fn find(spec: &Value) -> Option<Blocker> {
    let mut containers = items(&spec["containers"]).chain(items(&spec["initContainers"]));
    if let Some(image) = containers.find_map(|container| Some(&container["image"]).filter(|image| is_set(image))) {
        let message = format!(
            "images are not supported yet, so {image} cannot run on a real node; a container with a command and no \
             image runs as a host process"
        );
        return Some(Blocker::new("ImagesNotSupported", &message));
    }
    let in_container = |(index, container): (usize, &Value)| {
        let value_from = items(&container["env"]).any(|variable| is_set(&variable["valueFrom"]));
        let field = first_set(container, &CONTAINER_FIELDS).or(value_from.then(|| "env[].valueFrom".into()))?;
        Some(format!("containers[{index}].{field}"))
    };
    let field =
        first_set(spec, &POD_FIELDS).or_else(|| items(&spec["containers"]).enumerate().find_map(in_container))?;
    let message = format!("spec.{field} is not supported yet for host processes; the pod would run wrongly without it");
    Some(Blocker::new("FieldNotSupported", &message))
}

/// The first of `fields` that `object` sets, or else the first restriction in its security context.
fn first_set(object: &Value, fields: &[&str]) -> Option<String> {
    if let Some(field) = fields.iter().find(|field| is_set(&object[**field])) {
        return Some(field.to_string());
    }
    let restricts = |(name, value): &(&String, &Value)| {
        is_set(value) && !UNRESTRICTED.iter().any(|(field, harmless)| field == name && **value == *harmless)
    };
    object["securityContext"].as_object()?.iter().find(restricts).map(|(name, _)| format!("securityContext.{name}"))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => true,
    }
}
