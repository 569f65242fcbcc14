//! Reads one metric from a workload's pods.

use std::collections::HashMap;
use std::time::Duration;

use omega_api::autoscaling::horizontal::{Goal, Metric};
use omega_api::model::{Conditions, PodSpec, PodStatus};
use omega_api::usage_curve::FAKE_USAGE_ANNOTATION;
use omega_api::workload::pods_at;
use omega_core::{Object, Pass, Phase, Stage, parse_time};

use super::formula::{Pod, Reading};

/// As in Kubernetes: a pod this young may still be spending CPU on its start.
const START_UP: Duration = Duration::from_secs(300);
/// As in Kubernetes: a pod that turned unready this soon after its start has never been ready.
const READINESS_DELAY: Duration = Duration::from_secs(30);
/// A CPU sample is a mean over about this long.
const SAMPLE_SPAN: Duration = Duration::from_secs(10);

/// Returns each pod's request and reading for `metric`. Stopping and finished pods are left out.
pub fn read(pass: &mut Pass, workload: &Object, metric: &Metric) -> Result<Vec<Pod>, String> {
    let (cell, mut requests, mut pods) = (pass.cell(), HashMap::new(), Vec::new());
    let mut containers = HashMap::new();
    let stages = [Stage::Waiting, Stage::Starting, Stage::Ready];
    for pod in stages.into_iter().flat_map(|stage| pods_at(cell, workload.uid(), stage)) {
        let request = requests.entry(pod.body().digest()).or_insert_with(|| request_for(pod, metric)).clone()?;
        let used = match &metric.container {
            Some(container) => pass.container_usage(pod, container),
            None => {
                let names = containers.entry(pod.body().digest()).or_insert_with(|| container_names(pod));
                // As in Kubernetes, a sidecar's usage alone does not count for a pod whose main container is
                // restarting.
                let is_fake = pod.annotations().get(FAKE_USAGE_ANNOTATION).is_some();
                let is_whole = is_fake || names.iter().all(|name| pass.container_usage(pod, name).is_some());
                pass.usage(pod).filter(|_| is_whole)
            }
        };
        let reading = match used {
            _ if pod.phase() == Phase::Pending => Reading::Unready,
            None => Reading::Missing,
            Some(_) if metric.resource == "cpu" && is_starting(pass, pod) => Reading::Unready,
            Some(used) => Reading::Measured(used.get(metric.resource)),
        };
        // During a rollout that adds or renames the container, the pods without it do not count.
        pods.extend(request.map(|request| Pod { request, reading }));
    }
    Ok(pods)
}

fn container_names(pod: &Object) -> Vec<String> {
    PodSpec::of(pod).long_running_containers().map(|container| container.name.clone()).collect()
}

/// Returns the pod's request for the metric's resource, or `None` if the pod lacks the metric's container.
fn request_for(pod: &Object, metric: &Metric) -> Result<Option<u64>, String> {
    let (spec, resource) = (PodSpec::of(pod), metric.resource);
    let is_meant = |name: &str| metric.container.as_ref().is_none_or(|meant| meant == name);
    let containers = Vec::from_iter(spec.long_running_containers().filter(|container| is_meant(&container.name)));
    if containers.is_empty() {
        return Ok(None);
    }
    let of_whole_pod = spec.resources.request(resource).filter(|request| *request > 0 && metric.container.is_none());
    if matches!(metric.goal, Goal::AverageValue(_)) || of_whole_pod.is_some() {
        return Ok(Some(of_whole_pod.unwrap_or(0)));
    }
    let lack = |name: &str| format!("the container {name} has no {resource} request; add one, or use AverageValue");
    let mut sum = 0u64;
    for container in &containers {
        sum = sum.saturating_add(container.resources.request(resource).ok_or_else(|| lack(&container.name))?);
    }
    if sum == 0 { Err(lack(&containers[0].name)) } else { Ok(Some(sum)) }
}

/// Whether the pod's CPU use says more about its start than about the load.
fn is_starting(pass: &mut Pass, pod: &Object) -> bool {
    let now = pass.now();
    let placed = pod.placement().map_or(now, |placement| pass.happened_at(placement.stamp.time()));
    let is_young = now.since(placed) < START_UP;
    let mut changed = || {
        let status = PodStatus::of(pod);
        let stated =
            status.conditions.of_type("Ready").and_then(|ready| parse_time(ready.last_transition_time.as_deref()?));
        pass.happened_at(stated.unwrap_or(pod.status_stamp().time()))
    };
    if pod.is_ready() {
        is_young && now.since(changed()) < SAMPLE_SPAN
    } else {
        is_young || changed().since(placed) < READINESS_DELAY
    }
}
