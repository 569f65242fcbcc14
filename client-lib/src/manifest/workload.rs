//! The rules for pods and workloads that span several fields. Every object here has passed its schema.

use foldhash::HashSet;
use omega_cell::limits::MAX_LABEL_BYTES;
use omega_cell::{Draft, Invalid, Key, Selector, check_pod_spec};
use serde_json::{Value, json};

use super::message::quoted;
use super::object::{labels, non_empty};

/// A ReplicationController, and a workload of a removed API version, selects its template's labels by default.
pub(super) fn default_selector(kind: &str, is_removed_version: bool, object: &mut Value) {
    let spec = &object["spec"];
    let template_labels = &spec["template"]["metadata"]["labels"];
    if spec["selector"].as_object().is_some_and(|selector| !selector.is_empty()) || template_labels.is_null() {
        return;
    }
    object["spec"]["selector"] = match kind {
        "ReplicationController" => template_labels.clone(),
        _ if is_removed_version => json!({"matchLabels": template_labels}),
        _ => return,
    };
}

/// Every fault found, with paths from the object's root.
pub(super) fn check(kind: &str, object: &Value) -> Vec<Invalid> {
    let spec = &object["spec"];
    let faults = match kind {
        // `Draft::check` does the rest for a pod.
        "Pod" => containers(spec),
        "Job" => job(spec),
        "CronJob" => under("jobTemplate.spec", job(&spec["jobTemplate"]["spec"])),
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" => replicated(spec, Selector::from_value),
        "ReplicationController" => replicated(spec, Selector::from_map),
        _ => Vec::new(),
    };
    under("spec", faults)
}

fn job(spec: &Value) -> Vec<Invalid> {
    let mut faults = template(&spec["template"]);
    if !matches!(spec["template"]["spec"]["restartPolicy"].as_str(), Some("Never" | "OnFailure")) {
        let problem = "a Job's pods must be able to finish, and the default is Always";
        faults.push(Invalid::new(problem, "set it to Never or OnFailure").under("spec.restartPolicy"));
    }
    under("template", faults)
}

fn replicated(spec: &Value, read_selector: fn(&Value) -> Result<Selector, Invalid>) -> Vec<Invalid> {
    let mut faults = under("template", template(&spec["template"]));
    if spec["template"]["spec"]["restartPolicy"].as_str().is_some_and(|policy| policy != "Always") {
        let remedy = "set it to Always, or use a Job for work that ends";
        faults.push(Invalid::new("this kind keeps its pods running", remedy).under("template.spec.restartPolicy"));
    }
    let selector_fault = match read_selector(&spec["selector"]) {
        Err(invalid) => invalid,
        Ok(selector) if selector.is_empty() => {
            Invalid::new("this field is missing or empty", "give the template labels, and select them here")
        }
        Ok(selector) if !selector.matches(&labels(&spec["template"]["metadata"]["labels"])) => Invalid::new(
            "it does not match the template's labels",
            "put the same labels here and in spec.template.metadata.labels",
        ),
        Ok(_) => return faults,
    };
    faults.push(selector_fault.under("selector"));
    faults
}

/// Finds now what the store would otherwise tell only the controller, when it makes the first pod.
fn template(template: &Value) -> Vec<Invalid> {
    let mut faults = under("spec", containers(&template["spec"]));
    faults.extend(check_pod_spec(&template["spec"]).err().map(|invalid| invalid.under("spec")));

    let mut envelope = Draft::new(Key::new("PodTemplate", "default", "template"), Value::Null);
    envelope.labels = labels(&template["metadata"]["labels"]);
    envelope.annotations = labels(&template["metadata"]["annotations"]);
    faults.extend(envelope.check().err());

    if let Some(node) = non_empty(&template["spec"]["nodeName"]) {
        let name_fault = Draft::new(Key::node(node), Value::Null).check().err();
        faults.extend(name_fault.map(|invalid| Invalid::new(invalid.problem, invalid.remedy).under("spec.nodeName")));
    }
    faults
}

fn containers(pod_spec: &Value) -> Vec<Invalid> {
    let mut names = HashSet::default();
    let mut faults = Vec::new();
    for list in ["initContainers", "containers"] {
        for (index, each) in items(&pod_spec[list]) {
            let name = each["name"].as_str().unwrap_or_default();
            let fault = if names.insert(name) {
                container(name, each).err()
            } else {
                Some(Invalid::new(format!("two containers are named {}", quoted(name)), "rename one").under("name"))
            };
            faults.extend(fault.map(|invalid| invalid.under(&format!("{list}[{index}]"))));
        }
    }
    faults
}

fn container(name: &str, container: &Value) -> Result<(), Invalid> {
    if !is_container_name(name) {
        let remedy = "use up to 63 lower-case letters, digits and '-', with a letter or digit at each end";
        return Err(Invalid::new(format!("{} is not a valid name", quoted(name)), remedy).under("name"));
    }
    if non_empty(&container["image"]).is_none() && non_empty(&container["command"][0]).is_none() {
        let remedy = "add an image, or a command to run as a host process";
        return Err(Invalid::new("this container has neither image nor command", remedy));
    }
    items(&container["env"])
        .try_for_each(|(index, each)| variable(each).map_err(|invalid| invalid.under(&format!("env[{index}]"))))
}

fn variable(variable: &Value) -> Result<(), Invalid> {
    let name = variable["name"].as_str().unwrap_or_default();
    if name.is_empty() || name.contains(|character: char| character == '=' || character.is_control()) {
        let problem = format!("{} is not a variable's name", quoted(name));
        return Err(Invalid::new(problem, "give the name here and the value under value:").under("name"));
    }
    if non_empty(&variable["value"]).is_some() && !variable["valueFrom"].is_null() {
        return Err(Invalid::new("this variable has a value already", "keep value or valueFrom").under("valueFrom"));
    }
    Ok(())
}

fn is_container_name(name: &str) -> bool {
    (1..=MAX_LABEL_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && name.trim_matches('-') == name
}

fn items(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().enumerate()
}

fn under(parent: &str, faults: Vec<Invalid>) -> Vec<Invalid> {
    faults.into_iter().map(|invalid| invalid.under(parent)).collect()
}
