//! Makes and stops a Job's pods.

use std::collections::HashSet;
use std::iter::repeat_n;

use omega_client::limits::MAX_LABEL_BYTES;
use omega_client::{Draft, Object, Pass, Selector};
use serde_json::{Value, json};

use super::status::{Spec, Status};
use super::wave::Wave;
use crate::workload::{active, append, cannot_create, create_pods, entry, has_come, name_with, pod_from};

/// An annotation and a label.
const INDEX_KEY: &str = "batch.kubernetes.io/job-completion-index";
const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
/// What the cell leaves of a generated name for its prefix.
const MAX_PREFIX_BYTES: usize = MAX_LABEL_BYTES - 5;

pub fn index_of(pod: &Object) -> Option<u32> {
    pod.annotations().get(INDEX_KEY)?.parse().ok()
}

/// The `stopping` pods may yet succeed, so they are not replaced.
pub fn keep(pass: &mut Pass, spec: &Spec, stopping: &[&Object], status: &mut Status) {
    let wanted = match spec.completions {
        Some(completions) => spec.parallelism.min(completions.saturating_sub(status.succeeded)),
        None if status.succeeded > 0 => status.active.min(spec.parallelism),
        None => spec.parallelism,
    };
    if status.active > wanted {
        return stop(pass, status.active - wanted, status);
    }
    let wave = spec.is_gang.then(|| Wave::current(pass, spec, status.succeeded, wanted));
    let wanted = wave.as_ref().map_or(wanted, |wave| wave.wanted);
    wave.iter().for_each(|wave| wave.enrol_waiting(pass));
    let missing = wanted.saturating_sub(status.active + stopping.len() as u64) as usize;
    if missing == 0 || status.backoff.is_some_and(|backoff| !has_come(pass, backoff.until_unix_ms)) {
        return;
    }
    let (job, cell, any) = (pass.object(), pass.cell(), &Selector::default());
    let created = if spec.is_indexed {
        let live = active(pass.children()).filter_map(|pod| cell.object(pod)).chain(stopping.iter().copied());
        let taken: HashSet<u32> = live.filter_map(index_of).collect();
        let gaps = status.completed_indexes.gaps(spec.completions.and_then(|it| it.try_into().ok()).unwrap_or(0));
        let indexes = gaps.filter(|index| !taken.contains(index)).take(missing);
        create_pods(pass, any, indexes.map(|index| pod_of(job, spec, wave.as_ref(), Some(index))))
    } else {
        create_pods(pass, any, repeat_n(pod_of(job, spec, wave.as_ref(), None), missing))
    };
    match created {
        Ok(created) => status.active += created,
        Err(invalid) => status.conditions.push(cannot_create(&invalid)),
    }
}

/// A pod that the Job itself gives up is neither a success nor a failure.
pub fn stop(pass: &mut Pass, count: u64, status: &mut Status) {
    let cell = pass.cell();
    for pod in active(pass.children()).take(count as usize).filter_map(|pod| cell.object(pod)) {
        if !((!pod.is_uncounted() || pass.count(pod.uid())) && pass.delete(pod.uid())) {
            return;
        }
        // It may have succeeded since it was read, and that work must not be done again.
        pass.rely_on_status(pod);
        status.active -= 1;
    }
}

fn pod_of(job: &Object, spec: &Spec, wave: Option<&Wave>, index: Option<u32>) -> Draft {
    let mut template = spec.template.clone();
    if let Some(spec) = template.get_mut("spec").and_then(Value::as_object_mut)
        && spec.get("schedulerName").is_none_or(|name| name.is_null() || name == "" || name == "default-scheduler")
    {
        spec.insert("schedulerName".into(), json!("batch"));
    }
    if let Some(index) = index {
        tell_index(&mut template, job, &index.to_string());
    }
    let mut pod = pod_from(job, &template);
    if let Some(index) = index {
        pod.key.name = name_with(job.name(), &format!("{index}-"), MAX_PREFIX_BYTES).into();
    }
    wave.into_iter().for_each(|wave| wave.enrol(&mut pod));
    pod.must_be_counted = true;
    if job.name().len() <= MAX_LABEL_BYTES {
        pod.labels = pod.labels.with("job-name", job.name()).with("batch.kubernetes.io/job-name", job.name());
    }
    pod
}

fn tell_index(template: &mut Value, job: &Object, index: &str) {
    *entry(template, &["metadata", "labels", INDEX_KEY]) = json!(index);
    *entry(template, &["metadata", "annotations", INDEX_KEY]) = json!(index);
    *entry(template, &["spec", "hostname"]) = json!(name_with(job.name(), index, MAX_LABEL_BYTES));
    for list in ["initContainers", "containers"] {
        for container in template["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            let variables = entry(container, &["env"]);
            if !variables.as_array().is_some_and(|all| all.iter().any(|it| it["name"] == INDEX_VARIABLE)) {
                append(variables, json!({"name": INDEX_VARIABLE, "value": index}));
            }
        }
    }
}
