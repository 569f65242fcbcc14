//! Runs a Job's pods until enough have succeeded or too many have failed.
//!
//! Invariant: each pod is counted once, into the Job's status, and cannot be removed before that. So the counts never
//! fall, whoever deletes finished pods.

use std::time::Duration;

use omega_client::{Controller, Draft, Object, Pass, Phase, Stage, StopReason, Timestamp, format_time};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::workload::{active, active_count, cannot_create, condition, create_pods, pod_from};

// As in Kubernetes.
const DEFAULT_BACKOFF_LIMIT: u64 = 6;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(10);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(360);

pub struct Job;

struct Spec {
    /// Without it, the pods share a queue, and the first success means that it is empty.
    completions: Option<u64>,
    parallelism: u64,
    backoff_limit: u64,
    suspend: bool,
    template: Value,
}

impl Spec {
    fn of(job: &Object) -> Spec {
        let body = job.body().to_value();
        let spec = &body["spec"];
        let parallelism = spec["parallelism"].as_u64();
        Spec {
            completions: spec["completions"].as_u64().or(parallelism.is_none().then_some(1)),
            parallelism: parallelism.unwrap_or(1),
            backoff_limit: spec["backoffLimit"].as_u64().unwrap_or(DEFAULT_BACKOFF_LIMIT),
            suspend: spec["suspend"] == true,
            template: spec["template"].clone(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    active: u64,
    succeeded: u64,
    failed: u64,
    conditions: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    start_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    completion_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backoff: Option<Backoff>,
}

/// Since the last success.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Backoff {
    failures: u32,
    until_unix_ms: Timestamp,
}

impl Status {
    fn is_over(&self) -> bool {
        self.conditions.iter().any(|condition| condition["type"] == "Complete" || condition["type"] == "Failed")
    }

    fn count(&mut self, pod: &Object, now: Timestamp) {
        if pod.phase() == Phase::Succeeded {
            self.succeeded += 1;
            self.backoff = None;
            return;
        }
        // An eviction is not the pod's fault.
        if pod.stop().is_some_and(|stop| stop.reason != StopReason::Deleted) {
            return;
        }
        self.failed += 1;
        let earlier = self.backoff.map_or(0, |backoff| backoff.failures);
        let delay = FIRST_RETRY_DELAY.saturating_mul(2u32.saturating_pow(earlier)).min(LONGEST_RETRY_DELAY);
        self.backoff = Some(Backoff { failures: earlier.saturating_add(1), until_unix_ms: now + delay });
    }
}

impl Controller for Job {
    fn name(&self) -> &str {
        "job-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == "Job"
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let spec = Spec::of(pass.object());
        let mut status: Status = pass.object().status().parse().unwrap_or_default();
        let cell = pass.cell();
        for pod in pass.children().at(Stage::Uncounted).filter_map(|pod| cell.object(pod)) {
            if !pass.count(pod.uid()) {
                break;
            }
            status.count(pod, pass.now());
        }
        status.active = active_count(pass.children());
        if !status.is_over() {
            judge(pass, &spec, &mut status);
        }
        if status.is_over() || spec.suspend {
            stop_pods(pass, status.active, &mut status);
        } else {
            status.start_time.get_or_insert_with(|| format_time(pass.now()));
            keep_pods(pass, &spec, &mut status);
        }
        pass.set_status(json!(status));
    }
}

fn judge(pass: &Pass, spec: &Spec, status: &mut Status) {
    let is_idle = status.active == 0 && pass.children().count(Stage::Stopping) == 0 && !pass.is_full();
    let has_enough = spec.completions.map_or(status.succeeded > 0 && is_idle, |wanted| status.succeeded >= wanted);
    status.conditions = if status.failed > spec.backoff_limit || restarted_too_often(pass, spec) {
        let message = format!("its pods failed more often than the backoffLimit of {} allows", spec.backoff_limit);
        vec![condition("Failed", true, "BackoffLimitExceeded", &message)]
    } else if has_enough {
        status.completion_time = Some(format_time(pass.now()));
        vec![condition("Complete", true, "CompletionsReached", "enough pods have succeeded")]
    } else if spec.suspend {
        vec![condition("Suspended", true, "JobSuspended", "spec.suspend is true")]
    } else {
        Vec::new()
    };
}

/// With `OnFailure` the agent restarts a container in place, and the pod never fails.
fn restarted_too_often(pass: &Pass, spec: &Spec) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Restarts {
        container_statuses: Vec<Restarts>,
        restart_count: u64,
    }
    if spec.template["spec"]["restartPolicy"] != "OnFailure" {
        return false;
    }
    let placed = pass.children().at(Stage::Starting).chain(pass.children().at(Stage::Ready));
    let statuses = placed.filter_map(|pod| pass.cell().object(pod)?.status().parse::<Restarts>().ok());
    let restarts = statuses.flat_map(|pod| pod.container_statuses).map(|container| container.restart_count);
    restarts.fold(0, u64::saturating_add) >= spec.backoff_limit.max(1)
}

fn keep_pods(pass: &mut Pass, spec: &Spec, status: &mut Status) {
    let wanted = match spec.completions {
        Some(completions) => spec.parallelism.min(completions.saturating_sub(status.succeeded)),
        None if status.succeeded > 0 => status.active.min(spec.parallelism),
        None => spec.parallelism,
    };
    stop_pods(pass, status.active.saturating_sub(wanted), status);
    // A pod that is stopping may yet succeed, so it is not replaced before it has ended.
    let missing = wanted.saturating_sub(status.active + pass.children().count(Stage::Stopping) as u64);
    match status.backoff.map(|backoff| backoff.until_unix_ms).filter(|until| *until > pass.now()) {
        Some(until) => pass.wake_at(until),
        None => {
            let job = pass.object();
            match create_pods(pass, missing, || pod_of(job, spec)) {
                Ok(created) => status.active += created,
                Err(invalid) => status.conditions.push(cannot_create(&invalid)),
            }
        }
    }
}

/// A pod that the Job itself gives up is neither a success nor a failure.
fn stop_pods(pass: &mut Pass, count: u64, status: &mut Status) {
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

fn pod_of(job: &Object, spec: &Spec) -> Draft {
    let mut template = spec.template.clone();
    if let Some(spec) = template.get_mut("spec").and_then(Value::as_object_mut)
        && spec.get("schedulerName").is_none_or(|name| name.is_null() || name == "" || name == "default-scheduler")
    {
        spec.insert("schedulerName".into(), json!("batch"));
    }
    let mut pod = pod_from(job, &template);
    pod.must_be_counted = true;
    if job.name().len() <= omega_client::limits::MAX_LABEL_BYTES {
        pod.labels = pod.labels.with("job-name", job.name()).with("batch.kubernetes.io/job-name", job.name());
    }
    pod
}
