//! The fields that the agent cannot honour. A pod that has one waits, rather than run differently from what was asked.
//!
//! This reads the JSON of the spec, since it looks for exactly what the typed model leaves out.

use omega_api::json::items;
use serde_json::Value;

use super::WaitingReason;

const POD_FIELDS: [&str; 2] = ["resourceClaims", "runtimeClassName"];
const CONTAINER_FIELDS: [&str; 2] = ["volumeDevices", "restartPolicyRules"];
const FILE_SOURCES: [&str; 3] = ["configMap", "secret", "downwardAPI"];
const OTHER_VOLUME_FIELDS: [&str; 5] = ["name", "emptyDir", "hostPath", "persistentVolumeClaim", "projected"];
/// The only security settings that describe a plain host process.
const UNRESTRICTED: [(&str, bool); 5] = [
    ("privileged", true),
    ("privileged", false),
    ("allowPrivilegeEscalation", true),
    ("readOnlyRootFilesystem", false),
    ("runAsNonRoot", false),
];

pub fn find(spec: &Value) -> Option<WaitingReason> {
    let in_list = |list: &str| {
        let mut containers = items(&spec[list]).enumerate();
        containers.find_map(|(index, container)| in_container(spec, container, &format!("{list}[{index}]")))
    };
    let problem = (first_set(spec, &POD_FIELDS).map(|field| format!("{field} is not supported")))
        .or_else(|| in_pod_resources(&spec["resources"]))
        .or_else(|| (spec["hostUsers"] == false).then(|| "hostUsers: false is not supported".into()))
        .or_else(|| {
            is_other_than(&spec["os"]["name"], "linux").then(|| "os is not supported unless it is linux".into())
        })
        .or_else(|| in_list("initContainers"))
        .or_else(|| in_list("containers"))?;
    Some(WaitingReason::new("FieldNotSupported", format!("spec.{problem}; the pod would run wrongly without it")))
}

/// Finds a pod-level resource besides CPU and memory. Any other, such as a GPU, would be set aside for the pod and
/// reach none of its containers.
fn in_pod_resources(resources: &Value) -> Option<String> {
    let other_in = |section: &str| {
        let other = names(&resources[section]).find(|name| !["cpu", "memory"].contains(name))?;
        Some(format!("resources.{section}.{other} is supported only in a container"))
    };
    let claims = is_set(&resources["claims"]).then(|| "resources.claims is not supported".into());
    claims.or_else(|| other_in("requests")).or_else(|| other_in("limits"))
}

fn in_container(spec: &Value, container: &Value, path: &str) -> Option<String> {
    let contexts = [(&spec["securityContext"], String::new()), (&container["securityContext"], format!("{path}."))];
    if let Some(field) = first_set(container, &CONTAINER_FIELDS) {
        return Some(format!("{path}.{field} is not supported"));
    }
    if !is_set(&container["image"]) {
        let mounts = is_set(&container["volumeMounts"]).then(|| format!("{path}.volumeMounts"));
        let restricted =
            |(context, at): &(&Value, String)| Some(format!("{at}securityContext.{}", restriction(context)?));
        let field = mounts.or_else(|| contexts.iter().find_map(restricted))?;
        return Some(format!("{field} is not supported for a host process, which has no image"));
    }
    if let Some(field) =
        contexts.iter().find_map(|(context, at)| Some(format!("{at}securityContext.{}", confinement(context)?)))
    {
        return Some(format!("{field} is not supported"));
    }
    if items(&container["volumeMounts"]).any(|mount| mount["recursiveReadOnly"] == "Enabled") {
        return Some(format!("{path}.volumeMounts: recursiveReadOnly is not supported"));
    }
    let is_mounted = |volume: &Value| items(&container["volumeMounts"]).any(|mount| mount["name"] == volume["name"]);
    items(&spec["volumes"]).enumerate().filter(|(_, volume)| is_mounted(volume)).find_map(|(index, volume)| {
        if is_other_than(&volume["emptyDir"]["medium"], "Memory") {
            return Some(format!("volumes[{index}].emptyDir.medium is not supported unless it is Memory"));
        }
        let sources = items(&volume["projected"]["sources"]).flat_map(names);
        let mut sorts = names(volume).filter(|name| !OTHER_VOLUME_FIELDS.contains(name)).chain(sources);
        sorts.find(|sort| !FILE_SOURCES.contains(sort)).map(|sort| format!("volumes[{index}]: {sort} is not supported"))
    })
}

/// Returns the first setting of a security context that would confine a container in a way that the agent cannot.
fn confinement(context: &Value) -> Option<&'static str> {
    if context["seccompProfile"]["type"] == "Localhost" {
        Some("seccompProfile of the type Localhost")
    } else if is_other_than(&context["appArmorProfile"]["type"], "Unconfined") {
        Some("appArmorProfile")
    } else if is_other_than(&context["supplementalGroupsPolicy"], "Merge") {
        Some("supplementalGroupsPolicy: Strict")
    } else {
        first_set(context, &["seLinuxOptions", "sysctls"])
    }
}

fn is_other_than(value: &Value, harmless: &str) -> bool {
    is_set(value) && value != harmless
}

fn first_set<'a>(object: &Value, fields: &[&'a str]) -> Option<&'a str> {
    fields.iter().copied().find(|field| is_set(&object[*field]))
}

fn restriction(context: &Value) -> Option<&str> {
    let is_harmless = |name: &str| UNRESTRICTED.iter().any(|(field, value)| *field == name && context[name] == *value);
    names(context).find(|name| is_set(&context[*name]) && !is_harmless(name))
}

fn names(object: &Value) -> impl Iterator<Item = &str> {
    object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()).map(|(name, _)| name.as_str())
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
