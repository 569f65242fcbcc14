//! What `get` and `describe` show of each kind of workload.

use omega_api::kinds::{DAEMON_SET, DEPLOYMENT, JOB, STATEFUL_SET};
use omega_api::model::{
    Conditions, CronJobSpec, CronJobStatus, JobSpec, JobStatus, Replicas, ReplicatedSpec, Strategy,
};
use omega_api::workload::{history, revision_of};
use omega_core::{CellState, Object, Timestamp};

use super::columns::Column;
use super::status;
use crate::output::Sheet;
use crate::output::text::{age, plain};

fn time(text: &Option<String>) -> Option<Timestamp> {
    let time: jiff::Timestamp = text.as_ref()?.parse().ok()?;
    u64::try_from(time.as_millisecond()).ok().map(Timestamp)
}

pub fn columns(workload: &Object, now: Timestamp) -> Vec<Column> {
    let kind = workload.key().kind.as_str();
    let Some(Replicas { desired, current, updated, ready, available }) = Replicas::of(workload) else {
        return if kind == JOB { job_columns(workload, now) } else { cron_job_columns(workload, now) };
    };
    let counts = vec![("DESIRED", desired.to_string()), ("CURRENT", current.to_string()), ("READY", ready.to_string())];
    let rollout = vec![("UP-TO-DATE", updated.to_string()), ("AVAILABLE", available.to_string())];
    match kind {
        DEPLOYMENT | STATEFUL_SET => [vec![("READY", format!("{ready}/{desired}"))], rollout].concat(),
        DAEMON_SET => [counts, rollout].concat(),
        _ => counts,
    }
}

fn job_columns(job: &Object, now: Timestamp) -> Vec<Column> {
    let (spec, status) = (JobSpec::of(job), JobStatus::of(job));
    let ended = status.conditions.job_ending().and_then(|ending| time(&ending.last_transition_time));
    let end = time(&status.completion_time).or(ended).unwrap_or(now);
    let wanted = match (spec.completions(), spec.parallelism()) {
        (None, width @ 2..) => format!("1 of {width}"),
        (wanted, _) => wanted.unwrap_or(1).to_string(),
    };
    vec![
        ("STATUS", status::job_word(&status)),
        ("COMPLETIONS", format!("{}/{wanted}", status.succeeded)),
        ("ACTIVE", status.active.to_string()),
        ("FAILED", status.failed.to_string()),
        ("DURATION", time(&status.start_time).map(|start| age(end.since(start))).unwrap_or_default()),
    ]
}

fn cron_job_columns(cron_job: &Object, now: Timestamp) -> Vec<Column> {
    let (spec, status) = (CronJobSpec::of(cron_job), CronJobStatus::of(cron_job));
    vec![
        ("SCHEDULE", spec.schedule.clone()),
        ("TIMEZONE", spec.time_zone().into()),
        ("SUSPEND", spec.is_suspended().to_string()),
        ("ACTIVE", status.active.len().to_string()),
        ("LAST", time(&status.last_schedule_time).map(|last| age(now.since(last))).unwrap_or_default()),
        ("NEXT", time(&status.next_schedule_time).map(|next| age(next.since(now))).unwrap_or_default()),
        ("SKIPPED", status.skipped_starts.to_string()),
    ]
}

pub fn facts(sheet: &mut Sheet, workload: &Object, cell: &CellState) {
    match Replicas::of(workload) {
        Some(replicas) => replicated_facts(sheet, workload, cell, replicas),
        None if workload.key().kind == JOB => job_facts(sheet, workload),
        None => cron_job_facts(sheet, workload),
    }
}

fn replicated_facts(sheet: &mut Sheet, workload: &Object, cell: &CellState, replicas: Replicas) {
    let Replicas { desired, current, updated, ready, available } = replicas;
    let counts = format!("{current} total, {updated} up to date, {ready} ready, {available} available");
    sheet.fact("Replicas", format!("{desired} desired, {counts}"));
    let spec = ReplicatedSpec::of(workload);
    let strategy = if workload.key().kind == DEPLOYMENT { &spec.strategy } else { &spec.update_strategy };
    sheet.fact("Strategy", stated_strategy(strategy));
    let set = |set: &Object| {
        let Replicas { desired, ready, .. } = Replicas::of(set)?;
        Some(format!("{} (revision {}, {ready} of {desired} ready)", set.name(), revision_of(set)))
    };
    sheet.facts("ReplicaSets", history(cell, workload.uid()).into_iter().rev().filter_map(set));
}

/// Returns as much of `RollingUpdate maxSurge=1 maxUnavailable=0` as the workload states.
fn stated_strategy(strategy: &Strategy) -> String {
    let mut words = Vec::from_iter(strategy.kind.map(|kind| format!("{kind:?}")));
    if let Some(bounds) = &strategy.rolling_update {
        for (name, bound) in [("maxSurge", &bounds.max_surge), ("maxUnavailable", &bounds.max_unavailable)] {
            if !bound.is_null() {
                words.push(format!("{name}={}", plain(bound)));
            }
        }
        words.extend(bounds.partition.map(|partition| format!("partition={partition}")));
    }
    words.join(" ")
}

fn job_facts(sheet: &mut Sheet, job: &Object) {
    let (spec, status) = (JobSpec::of(job), JobStatus::of(job));
    sheet.fact("Status", status::job_word(&status));
    sheet.facts("Completions", spec.completions);
    sheet.facts("Parallelism", spec.parallelism);
    sheet.facts("Backoff limit", spec.backoff_limit);
    sheet.fact("Counts", format!("{} active, {} succeeded, {} failed", status.active, status.succeeded, status.failed));
    sheet.fact("Indexes done", String::from(status.completed_indexes));
    sheet.facts("Started", status.start_time);
    sheet.facts("Completed", status.completion_time);
}

fn cron_job_facts(sheet: &mut Sheet, cron_job: &Object) {
    let (spec, status) = (CronJobSpec::of(cron_job), CronJobStatus::of(cron_job));
    sheet.fact("Schedule", format!("{} ({})", spec.schedule, spec.time_zone()));
    sheet.fact("Concurrency", format!("{:?}", spec.concurrency_policy));
    sheet.facts("Suspended", spec.suspend);
    sheet.facts("Last start", status.last_schedule_time);
    sheet.facts("Last success", status.last_successful_time);
    sheet.facts("Next start", status.next_schedule_time);
    sheet.facts("Active Jobs", status.active.iter().map(|job| &job.name));
}
