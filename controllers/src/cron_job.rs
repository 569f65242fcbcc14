//! Makes a Job for each time in a CronJob's schedule.
//!
//! Invariant: the status says up to when the schedule has been dealt with, in the group that makes the Job. So no time
//! gets two Jobs, and an outage of any length costs one start and a report.

use std::iter::successors;
use std::time::Duration;

use omega_api::Schedule;
use omega_api::kinds::{CRON_JOB, JOB};
use omega_api::model::{
    ConcurrencyPolicy, Condition, Conditions, CronJobSpec, CronJobStatus, JobStatus, ObjectReference, ObjectTemplate,
    ObservedSchedule,
};
use omega_core::limits::MAX_NAME_BYTES;
use omega_core::{Controller, Draft, Invalid, Key, Object, Pass, Stage, Timestamp, format_time, parse_time};
use serde_json::json;

use crate::workload::{blocked, cannot_create, check_creation, is_deleted, name_with};

const TIME_ANNOTATION: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
/// Skipped starts are counted one by one, and only this far.
const MAX_COUNTED: usize = 10_000;
/// A start that is dated up to this far ahead is believed, so that a small step of the clock repeats none.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(20);
/// A Job that was made more than this before its time, by a clock that was ahead, does not stand for that start.
const MAX_EARLINESS: Duration = Duration::from_secs(3600);

pub struct CronJob;

impl Controller for CronJob {
    fn name(&self) -> &str {
        "cronjob-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == CRON_JOB
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        if is_deleted(pass.object()) {
            return;
        }
        let (cron_job, cell, now) = (pass.object(), pass.cell(), pass.now());
        let spec = CronJobSpec::of(cron_job);
        let mut status = CronJobStatus::of(cron_job);
        let mut observed = observe_schedule(cron_job, &spec, status.observed_schedule.take(), now);
        for mark in [&mut status.last_schedule_time, &mut status.last_skipped_time].into_iter().flatten() {
            if is_far_ahead(mark, now) {
                (*mark, observed.since_unix_ms) = (format_time(now), now);
            }
        }
        let jobs = pass.children().at(Stage::Other).filter_map(|job| cell.object(job));
        // A Job that only a finalizer keeps neither runs nor can be deleted again.
        let jobs = jobs.filter(|job| !is_deleted(job));
        let jobs: Vec<(&Object, JobStatus)> = jobs.map(|job| (job, JobStatus::of(job))).collect();
        let ended_as = |ending: Option<&str>| {
            let own =
                jobs.iter().filter(|(_, status)| status.conditions.job_ending().map(|it| it.kind.as_str()) == ending);
            Vec::from_iter(own.map(|(job, _)| *job))
        };
        let mut surplus = Vec::new();
        for (ending, kept) in
            [("Complete", spec.successful_jobs_history_limit()), ("Failed", spec.failed_jobs_history_limit())]
        {
            surplus.extend(ended_as(Some(ending)).into_iter().rev().skip(kept as usize));
        }
        let successes = jobs.iter().filter_map(|(_, status)| status.completion_time.clone());
        let successes = successes.chain(status.last_successful_time.take());
        status.last_successful_time = successes.filter(|time| !is_far_ahead(time, now)).max();

        let active = ended_as(None);
        status.active =
            active.iter().map(|job| ObjectReference { kind: JOB.into(), name: job.name().to_string() }).collect();
        // The schedule is left for the next pass, so that no pass deletes a Job twice.
        if !surplus.is_empty() {
            // `all` stops when the pass is full.
            surplus.iter().all(|job| pass.delete(job.uid()));
            status.observed_schedule = Some(observed);
            return pass.set_status(json!(status));
        }
        status.conditions.retain(|condition| condition.kind == "StartsSkipped");
        status.next_schedule_time = None;
        if !spec.is_suspended()
            && let Err(invalid) = follow_schedule(pass, &spec, &observed, &active, &mut status)
        {
            status.conditions.push(cannot_create(&invalid));
        }
        // A controller of the previous release drops the observed schedule. A write only to put that back would start
        // an endless exchange.
        if is_edited(cron_job) || cron_job.status().to_value() != json!(status) {
            status.observed_schedule = Some(observed);
        }
        pass.set_status(json!(status));
    }
}

fn is_far_ahead(time: &str, now: Timestamp) -> bool {
    parse_time(time) > Some(now + CLOCK_TOLERANCE)
}

/// Whether the spec has been written since the status was.
fn is_edited(cron_job: &Object) -> bool {
    cron_job.spec_stamp().revision() > cron_job.status_stamp().revision()
}

/// Returns the present schedule, with the time since which it has been in force.
fn observe_schedule(
    cron_job: &Object,
    spec: &CronJobSpec,
    before: Option<ObservedSchedule>,
    now: Timestamp,
) -> ObservedSchedule {
    let schedule = spec.schedule.clone();
    let time_zone = spec.time_zone.clone();
    let since = match before {
        Some(before) if (&before.schedule, &before.time_zone) == (&schedule, &time_zone) => before.since_unix_ms,
        None if !is_edited(cron_job) => cron_job.created().time(),
        _ => cron_job.spec_stamp().time(),
    };
    ObservedSchedule { schedule, time_zone, since_unix_ms: since.min(now) }
}

fn follow_schedule(
    pass: &mut Pass,
    spec: &CronJobSpec,
    observed: &ObservedSchedule,
    active: &[&Object],
    status: &mut CronJobStatus,
) -> Result<(), Invalid> {
    let schedule =
        Schedule::stored(&observed.schedule, observed.time_zone.as_deref()).map_err(|it| it.under("spec"))?;
    let (now, next) = (pass.now(), schedule.after(pass.now()));
    if let Some(next) = next {
        pass.wake_at(next);
    }
    status.next_schedule_time = next.map(format_time);
    if next.is_none() {
        status.conditions.push(blocked("NeverDue", "no day matches its schedule; check the day and the month"));
    }

    let marks = [&status.last_schedule_time, &status.last_skipped_time].into_iter().flatten();
    let dealt_with = marks.filter_map(|time| parse_time(time)).fold(observed.since_unix_ms, Timestamp::max);
    let Some(due) = schedule.latest(now).filter(|due| *due > dealt_with) else { return Ok(()) };
    let job = job_at(pass.object(), &spec.job_template, due);
    job.check().map_err(|invalid| invalid.under("spec.jobTemplate"))?;
    let namesake = pass.cell().get(&job.key);
    // This time has not been dealt with, so a Job of this CronJob with its name was made before the clock was set back.
    let premature = namesake.filter(|job| {
        let is_own = job.owner().is_some_and(|owner| owner.uid == pass.object().uid());
        is_own && due.since(observed.since_unix_ms) > MAX_EARLINESS && !active.contains(job)
    });

    let is_late = spec.starting_deadline_seconds.is_some_and(|deadline| now.since(due).as_secs() > deadline);
    let obstacle = match spec.concurrency_policy {
        _ if is_late => Some("it was past startingDeadlineSeconds"),
        _ if namesake.is_some() && premature.is_none() => Some("another Job has its name"),
        ConcurrencyPolicy::Forbid if !active.is_empty() => {
            let message = format!("the start at {} waits for {} to end", format_time(due), active[0].key());
            status.conditions.push(Condition::new("Waiting", true, "ConcurrencyForbidden", &message));
            return Ok(());
        }
        _ => None,
    };
    if obstacle.is_none() {
        // This frees the name. The next pass creates the Job.
        if let Some(premature) = premature {
            pass.delete(premature.uid());
            return Ok(());
        }
        check_creation(pass)?;
        let replaced = if spec.concurrency_policy == ConcurrencyPolicy::Replace { active } else { &[] };
        // If the pass is full, the start is not recorded, so a later pass tries it again.
        if !(replaced.iter().all(|job| pass.delete(job.uid())) && pass.create_child(job)) {
            return Ok(());
        }
        status.last_schedule_time = Some(format_time(due));
    } else {
        status.last_skipped_time = Some(format_time(due));
    }
    let times = successors(schedule.after(dealt_with), |time| schedule.after(*time));
    let skipped = times.take_while(|time| *time < due).take(MAX_COUNTED).chain(obstacle.map(|_| due));
    report_skipped(status, &Vec::from_iter(skipped), obstacle.unwrap_or("a later start was already due"));
    Ok(())
}

/// Counts skipped starts. The condition describes the latest skip, and stays until there is another.
fn report_skipped(status: &mut CronJobStatus, skipped: &[Timestamp], why: &str) {
    let Some(first) = skipped.first() else { return };
    let count =
        if skipped.len() >= MAX_COUNTED { format!("at least {MAX_COUNTED}") } else { skipped.len().to_string() };
    let message = format!("skipped {count} of its starts, from {} on; the last because {why}", format_time(*first));
    status.skipped_starts = status.skipped_starts.saturating_add(skipped.len() as u64);
    status.conditions = vec![Condition::new("StartsSkipped", true, "MissedSchedule", &message)];
}

fn job_at(cron_job: &Object, template: &ObjectTemplate, time: Timestamp) -> Draft {
    // Kubernetes counts minutes. Only @every has times between them.
    let number = if time.0.is_multiple_of(60_000) { time.0 / 60_000 } else { time.0 / 1000 };
    let name = name_with(cron_job.name(), &number.to_string(), MAX_NAME_BYTES);
    let body = json!({"apiVersion": "batch/v1", "spec": template.spec_json()});
    let mut job = Draft::new(Key::new(JOB, &cron_job.key().namespace, name), body);
    job.labels = template.labels();
    job.annotations = template.annotations().with(TIME_ANNOTATION, &format_time(time));
    job
}
