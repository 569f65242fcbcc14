//! Changes what the containers of a workload's template ask for, and keeps `apply` from undoing that.

use std::fmt;

use omega_cell::{CellState, Draft, Key, Node, Object, Resources, format_quantity};
use serde_json::{Map, Value, json};

use super::MEASURED;
use crate::model::{PodSpec, ResourceRequirements};
use crate::text::amount;
use crate::workload::pods;

/// On a workload under a VerticalPodAutoscaler: each resized container's `resources` as its file stated them.
pub const STATED_ANNOTATION: &str = "omega/stated-resources";
const POD_SPEC: &str = "/spec/template/spec";
const MEBIBYTE: u64 = 1 << 20;

/// A new request for one resource of one container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resize {
    pub container: String,
    pub resource: &'static str,
    pub from: Option<u64>,
    pub to: u64,
    /// Whether the limit keeps its proportion to the request. If not, the request must be within the limit.
    pub moves_limit: bool,
}

/// Displays as `main cpu 1 -> 460m`.
impl fmt::Display for Resize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let from = self.from.map_or("none".into(), |from| amount(self.resource, from));
        write!(f, "{} {} {from} -> {}", self.container, self.resource, amount(self.resource, self.to))
    }
}

/// Returns the pod spec in the body of a workload that has rollouts.
fn pod_spec_in(body: &Value) -> &Value {
    body.pointer(POD_SPEC).unwrap_or(&Value::Null)
}

fn name_of(container: &Value) -> &str {
    container["name"].as_str().unwrap_or_default()
}

fn containers_mut(body: &mut Value) -> impl Iterator<Item = &mut Value> {
    let fields = body.pointer_mut(POD_SPEC).and_then(Value::as_object_mut).into_iter().flatten();
    let lists = fields.filter(|(field, _)| matches!(field.as_str(), "containers" | "initContainers"));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten().filter(|container| container.is_object())
}

/// Edits the template of a workload that has rollouts, unless its pods would then be invalid, fit no node or
/// break a LimitRange or a quota.
pub fn resize(cell: &CellState, workload: &mut Draft, resizes: &[Resize]) -> Result<(), String> {
    let mut body = workload.body.to_value();
    // Editing relies on the shape that this checks.
    requests_of(&body)?;
    for container in containers_mut(&mut body) {
        let name = name_of(container).to_owned();
        resizes.iter().filter(|resize| resize.container == name).for_each(|resize| set_request(container, resize));
    }
    let after = requests_of(&body)?;
    let (cpu, memory) = (after.cpu, after.memory);
    let is_large = |node: &Node| cpu <= node.allocatable().cpu && memory <= node.allocatable().memory;
    // Selectors, taints and claims keep a pod to some of the nodes.
    let outgrows = |pod: &Object| {
        let Some(fit) = cell.pod_parts(pod.uid()).map(|(_, class)| cell.fit(class)) else { return false };
        let mut open = cell.nodes().iter().filter(|node| fit.could_ever(node)).peekable();
        open.peek().is_some() && !open.any(is_large)
    };
    let own = cell.get(&workload.key).into_iter().flat_map(|workload| pods(cell, workload.uid()));
    let own = Vec::from_iter(own.filter(|pod| pod.is_active()));
    if !cell.nodes().iter().any(is_large) || own.iter().copied().any(outgrows) {
        let (cpu, memory) = (amount("cpu", cpu), amount("memory", memory));
        return Err(format!("no node is large enough for a pod with cpu={cpu} memory={memory}, of those it may use"));
    }
    // Without this check, the rollout could replace running pods with pods that are refused or wait for ever.
    cell.check_replacement(&own, &pod_of(&workload.key.namespace, &body))?;
    workload.body = body.into();
    Ok(())
}

fn pod_of(namespace: &str, body: &Value) -> Draft {
    let mut spec = pod_spec_in(body).as_object().cloned().unwrap_or_default();
    spec.remove("nodeName");
    Draft::new(Key::pod(namespace, "resized"), json!({"spec": spec}))
}

fn requests_of(body: &Value) -> Result<Resources, String> {
    let pod = pod_of("default", body);
    let template = pod.template().map_err(|invalid| format!("its pods would not be valid: {invalid}"))?;
    Ok(template.requests().clone())
}

fn set_request(container: &mut Value, &Resize { resource, to, moves_limit, .. }: &Resize) {
    let stated = ResourceRequirements::from_json(container["resources"].clone());
    let request = stated.request(resource).unwrap_or(0);
    if let Some(limit) = stated.limit(resource).filter(|limit| moves_limit && *limit > 0) {
        container["resources"]["limits"][resource] =
            format_quantity(resource, moved_limit(resource, request, limit, to)).into();
    }
    container["resources"]["requests"][resource] = format_quantity(resource, to).into();
}

fn moved_limit(resource: &str, request: u64, limit: u64, to: u64) -> u64 {
    if request == 0 {
        return limit.max(to);
    }
    let unit = if resource == "memory" && limit != request { MEBIBYTE } else { 1 };
    let exact = (u128::from(limit) * u128::from(to)).div_ceil(request.into());
    exact.next_multiple_of(unit.into()).try_into().unwrap_or(u64::MAX)
}

/// Records in an annotation what a workload's containers ask for before their first resize.
pub fn remember_stated(workload: &mut Draft) {
    let mut stated = read_stated(workload.annotations.get(STATED_ANNOTATION));
    for container in PodSpec::from_json(pod_spec_in(&workload.body.to_value())).long_running_containers() {
        stated.entry(&container.name).or_insert_with(|| container.resources.json().clone());
    }
    workload.annotations = workload.annotations.with(STATED_ANNOTATION, &Value::from(stated).to_string());
}

fn read_stated(annotation: Option<&str>) -> Map<String, Value> {
    annotation.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// Keeps `apply`, which replaces a list as a whole, from undoing a resize. Each resource of a container stays resized
/// for as long as the file states the same request and limit as before.
///
/// Both arguments have the fields `annotations` and `body`.
pub(crate) fn keep_resized(live: &Value, merged: &mut Value) {
    const BOUNDS: [&str; 2] = ["requests", "limits"];
    let Some(annotation) = merged["annotations"][STATED_ANNOTATION].as_str() else { return };
    let mut stated = read_stated(Some(annotation));
    let live_spec = PodSpec::from_json(pod_spec_in(&live["body"]));
    for container in merged.get_mut("body").into_iter().flat_map(containers_mut) {
        let name = name_of(container).to_owned();
        let own = live_spec.long_running_containers().find(|it| it.name == name).map(|it| it.resources.json());
        let Some(resized) = own.filter(|it| !it.is_null() && **it != container["resources"]) else {
            continue;
        };
        let Some(stated_before) = stated.get_mut(&name) else { continue };
        let in_file = container["resources"].clone();
        for resource in MEASURED {
            if BOUNDS.iter().all(|bound| stated_before[bound][resource] == in_file[bound][resource]) {
                for bound in BOUNDS.into_iter().filter(|bound| !resized[bound][resource].is_null()) {
                    container["resources"][bound][resource] = resized[bound][resource].clone();
                }
            }
        }
        *stated_before = in_file;
    }
    merged["annotations"][STATED_ANNOTATION] = Value::from(stated).to_string().into();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_undoes_the_resize_of_only_the_resources_that_it_changes() {
        let workload = |stated: &Value, requests: &Value| {
            let containers = json!([{"name": "main", "resources": {"requests": requests}}]);
            json!({
                "annotations": {STATED_ANNOTATION: json!({"main": {"requests": stated}}).to_string()},
                "body": {"spec": {"template": {"spec": {"containers": containers}}}},
            })
        };
        let (stated, resized) = (json!({"cpu": "1", "memory": "1Gi"}), json!({"cpu": "300m", "memory": "200Mi"}));
        for (file, expected) in [
            (stated.clone(), resized.clone()),
            (json!({"cpu": "1", "memory": "2Gi"}), json!({"cpu": "300m", "memory": "2Gi"})),
            (json!({"cpu": "1", "memory": "1Gi", "a/b": "1"}), json!({"cpu": "300m", "memory": "200Mi", "a/b": "1"})),
        ] {
            let mut merged = workload(&stated, &file);
            keep_resized(&workload(&stated, &resized), &mut merged);
            assert_eq!(merged, workload(&file, &expected), "{file}");
        }
    }

    #[test]
    fn a_limit_keeps_its_proportion() {
        for (resources, moves_limit, expected) in [
            (json!({"requests": {"cpu": "1"}, "limits": {"cpu": "3"}}), true, json!("600m")),
            (json!({"requests": {"cpu": "1"}, "limits": {"cpu": "3"}}), false, json!("3")),
            (json!({"requests": {"cpu": "0"}, "limits": {"cpu": "100m"}}), true, json!("200m")),
            (json!({"limits": {"cpu": "1"}}), true, json!("200m")),
            (Value::Null, true, Value::Null),
        ] {
            let mut container = json!({"resources": resources});
            set_request(
                &mut container,
                &Resize { container: String::new(), resource: "cpu", from: None, to: 200, moves_limit },
            );
            assert_eq!(container["resources"]["requests"]["cpu"], "200m");
            assert_eq!(container["resources"]["limits"]["cpu"], expected, "{resources}");
        }
    }
}
