//! What a Job asks for, and how its pods are counted into its status.

use omega_api::job::{Action, DISRUPTION_TARGET, Policies, retry_delay};
use omega_api::model::{Backoff, Condition, Conditions, JobSpec, JobStatus, PodStatus};
use omega_api::workload::{MIN_PARALLELISM_ANNOTATION, ROOM_NOT_FREED, is_gang_job, max_exec_seconds};
use omega_core::{CellState, Invalid, Object, Phase, Timestamp, names_a_gang, parse_time};

use super::ending::Ending;
use super::pods::index_of;
use crate::failure::is_disrupted;
use crate::workload::{correct_time, with_queue_of};

/// A Job's spec, with what the controller works out from it once in a pass.
pub struct Spec {
    pub job: JobSpec,
    pub is_gang: bool,
    /// Whether its pods go through a queue.
    pub is_queued: bool,
    /// The fewest pods with which a queued Job may start, if that is not all of them.
    pub min_parallelism: Option<u64>,
    /// Kueue's limit on the time for which the Job may have pods on nodes.
    pub max_exec_seconds: Option<u64>,
    pub policies: Policies,
    /// Why the Job's policies are invalid, which is possible only if it did not come through the manifest reader. Such
    /// a Job gets no new pods.
    pub policy_fault: Option<Invalid>,
}

impl Spec {
    pub fn of(cell: &CellState, job: &Object) -> Spec {
        let spec = JobSpec::of(job);
        let (policies, policy_fault) = match Policies::read(&spec) {
            Ok(policies) => (policies, None),
            Err(invalid) => (Policies::default(), Some(invalid.under("spec"))),
        };
        let is_gang = is_gang_job(job.annotations(), &spec.template.annotations());
        let is_queued =
            cell.has_queues() && cell.is_queued(&job.key().namespace, &with_queue_of(job, spec.template.labels()));
        let min_parallelism =
            job.annotations().get(MIN_PARALLELISM_ANNOTATION).and_then(|it| it.parse().ok()).filter(|_| is_queued);
        Spec {
            job: spec,
            is_gang,
            is_queued,
            min_parallelism,
            max_exec_seconds: max_exec_seconds(job.labels()),
            policies,
            policy_fault,
        }
    }

    /// Whether the pods that it makes now are a gang. A queued Job starts whole, and its later pods go one by one.
    pub fn makes_gang(&self, status: &JobStatus) -> bool {
        let width = self.job.parallelism().min(self.job.completions().unwrap_or(u64::MAX));
        let has_own_gang = || names_a_gang(&self.job.template.labels(), &self.job.template.annotations());
        self.is_gang || (self.is_queued && status.finished() == 0 && width > 1 && !has_own_gang())
    }

    fn index_of(&self, pod: &Object) -> Option<u32> {
        index_of(pod).filter(|index| self.job.is_indexed() && self.job.completions() > Some(u64::from(*index)))
    }
}

/// Returns when the Job ended, if it has.
pub fn ended_at(status: &JobStatus) -> Option<Timestamp> {
    parse_time(status.conditions.job_ending()?.last_transition_time.as_deref()?)
}

/// Changes the times in the status that lie in the future to now, and shortens the delays to match.
pub fn correct_times(status: &mut JobStatus, now: Timestamp) {
    let transitions = status.conditions.iter_mut().filter_map(|condition| condition.last_transition_time.as_mut());
    for time in transitions.chain(&mut status.start_time).chain(&mut status.completion_time) {
        correct_time(time, now);
    }
    if let Some(backoff) = &mut status.backoff {
        backoff.until_unix_ms = backoff.until_unix_ms.min(now + retry_delay(backoff.failures));
    }
    status.index_retries.correct_times(now);
}

/// Counts the pods that end in one pass into a Job's status.
pub struct Counter<'a> {
    spec: &'a Spec,
    now: Timestamp,
    /// The ending that the first pod has brought about which matched a `FailJob` rule, or exceeded Kueue's limit.
    pub fatal_failure: Option<Ending>,
}

impl<'a> Counter<'a> {
    pub fn new(spec: &'a Spec, now: Timestamp) -> Counter<'a> {
        Counter { spec, now, fatal_failure: None }
    }

    pub fn count(&mut self, status: &mut JobStatus, pod: &Object) {
        if pod.phase() != Phase::Succeeded {
            // `is_lost` is false, because the pod's node has reported its end.
            return self.count_failure(status, pod, false);
        }
        let index = self.spec.index_of(pod);
        // An index counts as one success, however many of its pods succeed.
        let is_new = !self.spec.job.is_indexed() || index.is_some_and(|index| status.completed_indexes.insert(index));
        status.succeeded = status.succeeded.saturating_add(is_new.into());
        status.backoff = None;
        if let Some(index) = index {
            status.index_retries.remove(index);
        }
    }

    /// Counts a failed pod. The first rule of the `podFailurePolicy` that matches decides how. If none matches, the
    /// failure counts unless the pod was disrupted. `is_lost` means that its node is lost or did not confirm its stop.
    pub fn count_failure(&mut self, status: &mut JobStatus, pod: &Object, is_lost: bool) {
        let (spec, now) = (self.spec, self.now);
        let mut pod_status = PodStatus::of(pod);
        let is_disrupted = is_lost || is_disrupted(pod, &pod_status);
        if is_disrupted {
            // The cell records an eviction outside the pod's status. Failure rules match on the condition
            // `DisruptionTarget`, so it is added to this copy of the status.
            pod_status.conditions.push(Condition::new(DISRUPTION_TARGET, true, "", ""));
        }
        // A pod that has a shorter deadline of its own fails in the ordinary way.
        let limit = pod.template().limit().map(|limit| limit.as_secs());
        let is_kueues = |limit: &u64| [spec.max_exec_seconds, max_exec_seconds(pod.labels())].contains(&Some(*limit));
        if let Some(limit) =
            limit.filter(is_kueues).filter(|_| pod_status.reason.as_deref() == Some("DeadlineExceeded"))
        {
            self.fatal_failure.get_or_insert(Ending::overrun(pod.key(), limit));
        }
        let mut rules = spec.policies.failure_rules.iter().enumerate();
        let action = match rules.find_map(|(number, rule)| Some((number, rule.action, rule.find_match(&pod_status)?))) {
            Some((number, Action::FailJob, what)) => {
                let message = format!("{} {what}, which matches rule {number} of the podFailurePolicy", pod.key());
                self.fatal_failure.get_or_insert(Ending::failure("PodFailurePolicy", message));
                Action::FailJob
            }
            Some((_, action, _)) => action,
            None if is_disrupted => Action::Ignore,
            None => Action::Count,
        };
        let is_ignored = action == Action::Ignore;
        // Only an ignored disruption has no effect. A pod that failed by itself delays its replacement even if a rule
        // ignores the failure, or the Job would create failing pods in a tight loop. So does a pod that found its
        // node blocked, since its replacement may tolerate that node's taint.
        if is_ignored && is_disrupted && pod_status.reason.as_deref() != Some(ROOM_NOT_FREED) {
            return;
        }
        status.failed = status.failed.saturating_add(u64::from(!is_ignored));
        match spec.policies.backoff_limit_per_index.zip(spec.index_of(pod)) {
            Some((_, index)) if status.completed_indexes.contains(index) => {}
            Some((limit, index)) => {
                let failures = status.index_retries.note_failure(index, is_ignored, now);
                if u64::from(failures) > limit || action == Action::FailIndex {
                    status.failed_indexes.insert(index);
                    status.index_retries.remove(index);
                }
            }
            None => {
                let failures = status.backoff.map_or(0, |backoff| backoff.failures).saturating_add(1);
                status.backoff = Some(Backoff { failures, until_unix_ms: now + retry_delay(failures) });
            }
        }
    }
}
