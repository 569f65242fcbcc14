//! Makes and stops a Job's pods.

use std::collections::HashSet;
use std::iter::repeat_n;

use omega_api::hostname::set_hostname;
use omega_api::job::Retry;
use omega_api::model::JobStatus;
use omega_api::workload::apply_max_exec_time;
use omega_core::limits::MAX_LABEL_BYTES;
use omega_core::{Draft, ESTIMATE_ANNOTATION, Object, Pass, Selector};
use serde_json::{Value, json};

use super::status::Spec;
use super::wave::Wave;
use crate::shrink::{MAX_RANKED, deletion_order};
use crate::workload::{
    active, append, cannot_create, create_pods, entry, has_come, name_with, pod_from, remove_hostname,
};

/// The key of both the annotation and the label that hold a pod's index.
const INDEX_KEY: &str = "batch.kubernetes.io/job-completion-index";
const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
const FAILURES_ANNOTATION: &str = "batch.kubernetes.io/job-index-failure-count";
const IGNORED_FAILURES_ANNOTATION: &str = "batch.kubernetes.io/job-index-ignored-failure-count";
/// No later index starts while this many wait for a retry. That bounds the status of a Job in which all of them fail.
const MAX_DELAYED_INDEXES: usize = 10_000;
/// The longest prefix of a generated name, to which the cell adds five characters.
const MAX_PREFIX_BYTES: usize = MAX_LABEL_BYTES - 5;

pub fn index_of(pod: &Object) -> Option<u32> {
    pod.annotations().get(INDEX_KEY)?.parse().ok()
}

/// Creates or stops pods until the Job has as many as it wants, and returns how many that is. The `stopping` pods may
/// yet succeed, so they are not replaced.
pub fn keep(pass: &mut Pass, spec: &Spec, stopping: &[&Object], status: &mut JobStatus) -> u64 {
    let wanted = match spec.job.completions() {
        Some(completions) => spec.job.parallelism().min(completions.saturating_sub(status.finished())),
        // Without `completions`, the first success means that the work is done, so no further pod starts.
        None if status.succeeded > 0 => status.active.min(spec.job.parallelism()),
        None => spec.job.parallelism(),
    };
    if status.active > wanted {
        stop(pass, status.active - wanted, status);
        return wanted;
    }
    let wave = spec.makes_gang(status).then(|| Wave::current(pass, spec, status.finished(), wanted));
    let wanted = wave.as_ref().map_or(wanted, |wave| wave.wanted);
    if let Some(wave) = &wave {
        wave.enrol_waiting(pass);
    } else if spec.is_queued {
        Wave::release_waiting(pass);
    }
    let missing = wanted.saturating_sub(status.active + stopping.len() as u64) as usize;
    if missing == 0 || status.backoff.is_some_and(|backoff| !has_come(pass, backoff.until_unix_ms)) {
        return wanted;
    }
    let (job, any) = (pass.object(), &Selector::default());
    let created = if spec.job.is_indexed() {
        let indexes = next_indexes(pass, spec, stopping, status, missing);
        indexes.iter().for_each(|index| status.index_retries.end_delay(*index));
        let shared = pod_of(job, spec, wave.as_ref());
        let pod_for = |index: u32| {
            let mut pod = with_index(shared.clone(), job, index);
            if spec.policies.backoff_limit_per_index.is_some() {
                tell_failures(&mut pod, status.index_retries.get(index));
            }
            pod
        };
        create_pods(pass, any, indexes.into_iter().map(pod_for))
    } else {
        create_pods(pass, any, repeat_n(pod_of(job, spec, wave.as_ref()), missing))
    };
    match created {
        Ok(created) => status.active += created,
        Err(invalid) => status.conditions.push(cannot_create(&invalid)),
    }
    wanted
}

/// Returns the lowest indexes that need a pod and do not wait for a retry, at most `most` of them.
fn next_indexes(pass: &mut Pass, spec: &Spec, stopping: &[&Object], status: &JobStatus, most: usize) -> Vec<u32> {
    let cell = pass.cell();
    let live = active(pass.children()).filter_map(|pod| cell.object(pod)).chain(stopping.iter().copied());
    let taken: HashSet<u32> = live.filter_map(index_of).collect();
    let finished = status.completed_indexes.union(&status.failed_indexes);
    let end = spec.job.completions().and_then(|it| it.try_into().ok()).unwrap_or(0);
    let (mut indexes, mut delayed) = (Vec::new(), 0);
    for index in finished.gaps(end).filter(|index| !taken.contains(index)) {
        if has_come(pass, status.index_retries.get(index).until_unix_ms) {
            indexes.push(index);
        } else {
            delayed += 1;
        }
        if indexes.len() == most || delayed == MAX_DELAYED_INDEXES {
            break;
        }
    }
    indexes
}

fn tell_failures(pod: &mut Draft, retry: Retry) {
    pod.annotations = pod.annotations.with(FAILURES_ANNOTATION, &retry.failures.to_string());
    if retry.ignored > 0 {
        pod.annotations = pod.annotations.with(IGNORED_FAILURES_ANNOTATION, &retry.ignored.to_string());
    }
}

/// Deletes `count` of the Job's active pods. A pod that the Job itself gives up is neither a success nor a failure.
pub fn stop(pass: &mut Pass, count: u64, status: &mut JobStatus) {
    let cell = pass.cell();
    let pods = active(pass.children()).take(MAX_RANKED).filter_map(|pod| cell.object(pod));
    let pods: Box<dyn Iterator<Item = &Object>> = if count < status.active {
        // A full pass may have counted a pod and not deleted it. That one goes first, since its success would be lost.
        let mut tiers = Vec::from_iter(pods.map(|pod| ((pod.is_uncounted(), !pod.is_waiting(), pod.is_ready()), pod)));
        tiers.sort_by_key(|(tier, _)| *tier);
        Box::new(deletion_order(cell, tiers))
    } else {
        Box::new(pods)
    };
    for pod in pods.take(count as usize) {
        // The pod is marked as counted without entering any tally, and then deleted. If either does not fit in the
        // pass, the rest is left for the next.
        if !((!pod.is_uncounted() || pass.count(pod.uid())) && pass.delete(pod.uid())) {
            return;
        }
        // The pod may have succeeded since it was read, and that work must not be done again.
        pass.rely_on_status(pod);
        status.active -= 1;
    }
}

/// Returns what all of the Job's pods have in common.
fn pod_of(job: &Object, spec: &Spec, wave: Option<&Wave>) -> Draft {
    let mut template = spec.job.template.clone();
    if let Some(spec) = template.json.get_mut("spec").and_then(Value::as_object_mut)
        && spec.get("schedulerName").is_none_or(|name| name.is_null() || name == "" || name == "default-scheduler")
    {
        spec.insert("schedulerName".into(), json!("batch"));
    }
    if spec.job.is_indexed() {
        remove_hostname(&mut template);
        add_index_variable(&mut template.json);
    }
    template.json.get_mut("spec").into_iter().for_each(|spec| apply_max_exec_time(spec, job.labels()));
    let mut pod = pod_from(job, &template);
    if let Some(estimate) = estimate_of(job, spec).filter(|_| pod.annotations.get(ESTIMATE_ANNOTATION).is_none()) {
        pod.annotations = pod.annotations.with(ESTIMATE_ANNOTATION, &estimate);
    }
    if let Some(wave) = wave {
        wave.enrol(&mut pod);
    }
    pod.must_be_counted = true;
    if job.name().len() <= MAX_LABEL_BYTES {
        pod.labels = pod.labels.with("job-name", job.name()).with("batch.kubernetes.io/job-name", job.name());
    }
    pod
}

/// Returns the Job's estimate, or else its deadline, which none of its pods can outlive.
fn estimate_of(job: &Object, spec: &Spec) -> Option<String> {
    let deadline = || spec.job.active_deadline_seconds.map(|seconds| format!("{seconds}s"));
    job.annotations().get(ESTIMATE_ANNOTATION).map(String::from).or_else(deadline)
}

/// Makes a pod the one for `index`. Its body stays as it is, so that all indexes share one.
fn with_index(mut pod: Draft, job: &Object, index: u32) -> Draft {
    let index = index.to_string();
    pod.key.name = name_with(job.name(), &format!("{index}-"), MAX_PREFIX_BYTES).into();
    pod.labels = pod.labels.with(INDEX_KEY, &index);
    pod.annotations = pod.annotations.with(INDEX_KEY, &index);
    set_hostname(&mut pod, &name_with(job.name(), &index, MAX_LABEL_BYTES));
    pod
}

/// Gives each container a variable that reads the index from the pod's annotation, as Kubernetes does.
fn add_index_variable(template: &mut Value) {
    let source = json!({"fieldRef": {"fieldPath": format!("metadata.annotations['{INDEX_KEY}']")}});
    for list in ["initContainers", "containers"] {
        for container in template["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            let variables = entry(container, &["env"]);
            if !variables.as_array().is_some_and(|all| all.iter().any(|it| it["name"] == INDEX_VARIABLE)) {
                append(variables, json!({"name": INDEX_VARIABLE, "valueFrom": source}));
            }
        }
    }
}
