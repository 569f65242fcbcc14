//! Checks the labels and annotations with which pods ask for time and topology, and Kueue's kinds.

use std::num::NonZeroU32;

use omega_cell::{
    Draft, ESTIMATE_ANNOTATION, Invalid, Key, Labels, MOVABLE_ANNOTATION, PREFERRED_TOPOLOGY_ANNOTATION,
    REQUIRED_TOPOLOGY_ANNOTATION, kind, parse_duration,
};
use serde_json::Value;

use super::message::quoted;
use super::restrictions::cannot_enforce;
use crate::workload::{
    MAX_EXEC_TIME_LABEL, MIN_PARALLELISM_ANNOTATION, REPAIR_TIMEOUT_ANNOTATION, parse_max_exec_seconds,
};

const UNCONSTRAINED_ANNOTATION: &str = "kueue.x-k8s.io/podset-unconstrained-topology";
/// A pod may have one of these.
const TOPOLOGY_ANNOTATIONS: [&str; 3] =
    [REQUIRED_TOPOLOGY_ANNOTATION, PREFERRED_TOPOLOGY_ANNOTATION, UNCONSTRAINED_ANNOTATION];
const WHOLE_GANGS: &str = "it keeps a whole gang in one domain, and has no slices";
/// Kueue's annotations that restrict where pods go, each with what Omega does instead.
const UNENFORCED_ANNOTATIONS: [(&str, &str); 4] = [
    ("kueue.x-k8s.io/podset-slice-required-topology", WHOLE_GANGS),
    ("kueue.x-k8s.io/podset-slice-required-topology-constraints", WHOLE_GANGS),
    ("kueue.x-k8s.io/podset-slice-size", WHOLE_GANGS),
    ("kueue.x-k8s.io/podset-group-name", "pods share a domain if they are in one gang, such as a PodGroup"),
];
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

fn at(annotation: &str, invalid: Invalid) -> Result<(), Invalid> {
    Err(invalid.under(annotation).under("metadata.annotations"))
}

/// Checks the metadata of a pod, or of a template for pods.
pub(super) fn check_pod(labels: &Labels, annotations: &Labels) -> Result<(), Invalid> {
    check_times(labels, annotations)?;
    for name in [MOVABLE_ANNOTATION, UNCONSTRAINED_ANNOTATION] {
        if let Some(other) = annotations.get(name).filter(|value| !["true", "false"].contains(value)) {
            return at(name, Invalid::new(format!("{} is neither true nor false", quoted(other)), "write \"true\""));
        }
    }
    let mut stated = TOPOLOGY_ANNOTATIONS.into_iter().filter(|name| annotations.get(name).is_some());
    if let (Some(first), Some(second)) = (stated.next(), stated.next()) {
        return at(second, Invalid::new(format!("this cannot go with {first}"), "keep one of the two"));
    }
    for name in [REQUIRED_TOPOLOGY_ANNOTATION, PREFERRED_TOPOLOGY_ANNOTATION] {
        annotations.get(name).map_or(Ok(()), check_level).or_else(|invalid| at(name, invalid))?;
    }
    check_enforced(annotations)
}

/// Checks the metadata of a Job itself.
pub(super) fn check_job(labels: &Labels, annotations: &Labels) -> Result<(), Invalid> {
    check_enforced(annotations)?;
    let mut of_pods = TOPOLOGY_ANNOTATIONS.into_iter().chain([MOVABLE_ANNOTATION]);
    if let Some(name) = of_pods.find(|name| annotations.get(name).is_some()) {
        let remedy = "move it to the pods' template, under spec.template.metadata.annotations";
        return at(name, Invalid::new("this has no effect on the Job itself", remedy));
    }
    if let Some(text) = annotations.get(MIN_PARALLELISM_ANNOTATION).filter(|it| it.parse::<NonZeroU32>().is_err()) {
        let problem = format!("{} is not a number of pods", quoted(text));
        return at(MIN_PARALLELISM_ANNOTATION, Invalid::new(problem, "write a whole number from 1 up, like \"4\""));
    }
    check_times(labels, annotations).and(check_repair_timeout(annotations))
}

pub(super) fn check_repair_timeout(annotations: &Labels) -> Result<(), Invalid> {
    check_duration(annotations, REPAIR_TIMEOUT_ANNOTATION)
}

fn check_times(labels: &Labels, annotations: &Labels) -> Result<(), Invalid> {
    if let Some(text) = labels.get(MAX_EXEC_TIME_LABEL).filter(|text| parse_max_exec_seconds(text).is_none()) {
        let remedy = format!("write whole seconds from 1 to {}, like \"3600\"", i32::MAX);
        let invalid = Invalid::new(format!("{} is not a number of seconds", quoted(text)), remedy);
        return Err(invalid.under(MAX_EXEC_TIME_LABEL).under("metadata.labels"));
    }
    check_duration(annotations, ESTIMATE_ANNOTATION)
}

fn check_duration(annotations: &Labels, name: &str) -> Result<(), Invalid> {
    match annotations.get(name).filter(|text| parse_duration(text).is_none_or(|time| time.is_zero())) {
        Some(text) => {
            let problem = format!("{} is not a duration above zero", quoted(text));
            at(name, Invalid::new(problem, "write it like 90s, 10m or 1h30m"))
        }
        None => Ok(()),
    }
}

fn check_enforced(annotations: &Labels) -> Result<(), Invalid> {
    let found = UNENFORCED_ANNOTATIONS.into_iter().find(|(name, _)| annotations.get(name).is_some());
    found.map_or(Ok(()), |(name, instead)| at(name, cannot_enforce(instead)))
}

/// Checks that a level of a topology is the key of a label.
fn check_level(level: &str) -> Result<(), Invalid> {
    let mut node = Draft::new(Key::node("any"), Value::Null);
    node.labels = node.labels.with(level, "");
    let problem = format!("{} is not the key of a label", quoted(level));
    node.check().map_err(|_| Invalid::new(problem, "name a label of the nodes, like topology.kubernetes.io/zone"))
}

/// Checks that a `Topology` has the host name only as its last level, as Kueue does. `Draft::check` does the rest.
pub(super) fn check_topology(spec: &Value) -> Result<(), Invalid> {
    let levels = spec["levels"].as_array().and_then(|levels| levels.split_last()).map_or(&[][..], |(_, wider)| wider);
    let Some(index) = levels.iter().position(|level| level["nodeLabel"] == HOSTNAME_LABEL) else { return Ok(()) };
    let invalid = Invalid::new("no level is narrower than one node", "make this the last level");
    Err(invalid.under(&format!("levels[{index}].nodeLabel")))
}

/// Returns what is valid in one of Kueue's kinds, and will not do what its author expects.
pub(super) fn warnings(kind: &str, spec: &Value) -> Option<Invalid> {
    let is_no_execute = |toleration: &Value| toleration["effect"] == "NoExecute";
    let (field, problem, remedy) = match kind {
        kind::CLUSTER_QUEUE if spec["namespaceSelector"].is_null() => {
            ("namespaceSelector", "without this field the queue admits no namespace", "write {} to admit all")
        }
        kind::RESOURCE_FLAVOR if spec["tolerations"].as_array().is_some_and(|all| all.iter().any(is_no_execute)) => {
            ("tolerations", "a flavor lifts no NoExecute taint", "give the pods that toleration themselves")
        }
        _ => return None,
    };
    Some(Invalid::new(problem, remedy).under(field).under("spec"))
}
