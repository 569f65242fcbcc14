//! Makes a Job for each time in a CronJob's schedule.
//!
//! Invariant: the status says up to when the schedule has been dealt with, in the group that makes the Job. So no time
//! gets two Jobs, and an outage of any length costs one start and a report.

use std::iter::successors;

use omega_client::limits::MAX_NAME_BYTES;
use omega_client::words::status::job_ending;
use omega_client::{Controller, Draft, Invalid, Key, Object, Pass, Schedule, Stage, Timestamp, format_time};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::workload::{blocked, cannot_create, condition, name_with, parse_time, spec_of, text_map};

const TIME_ANNOTATION: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
/// Skipped starts are counted one by one, and only this far.
const MAX_COUNTED: usize = 10_000;

pub struct CronJob;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    active: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_schedule_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_successful_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_schedule_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_skipped_time: Option<String>,
    skipped_starts: u64,
    conditions: Vec<Value>,
}

impl Controller for CronJob {
    fn name(&self) -> &str {
        "cronjob-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.key().kind == "CronJob"
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let (cell, spec) = (pass.cell(), spec_of(pass.object()));
        let mut status: Status = pass.object().status().parse().unwrap_or_default();
        let jobs = pass.children().at(Stage::Other).filter_map(|job| cell.object(job));
        let jobs: Vec<(&Object, Value)> = jobs.map(|job| (job, job.status().to_value())).collect();
        let ended_as = |ending: Option<&str>| {
            let own = jobs.iter().filter(|(_, status)| job_ending(status).and_then(|it| it["type"].as_str()) == ending);
            Vec::from_iter(own.map(|(job, _)| *job))
        };
        for (ending, field, default) in
            [("Complete", "successfulJobsHistoryLimit", 3), ("Failed", "failedJobsHistoryLimit", 1)]
        {
            let kept = spec[field].as_u64().unwrap_or(default) as usize;
            ended_as(Some(ending)).iter().rev().skip(kept).all(|job| pass.delete(job.uid()));
        }
        let successes = jobs.iter().filter_map(|(_, status)| status["completionTime"].as_str().map(String::from));
        status.last_successful_time = successes.chain(status.last_successful_time.take()).max();

        let active = ended_as(None);
        status.active = active.iter().map(|job| json!({"kind": "Job", "name": job.name()})).collect();
        status.conditions.retain(|condition| condition["type"] == "StartsSkipped");
        status.next_schedule_time = None;
        if spec["suspend"] != true
            && let Err(invalid) = follow_schedule(pass, &spec, &active, &mut status)
        {
            status.conditions.push(cannot_create(&invalid.under("spec")));
        }
        pass.set_status(json!(status));
    }
}

fn follow_schedule(pass: &mut Pass, spec: &Value, active: &[&Object], status: &mut Status) -> Result<(), Invalid> {
    let schedule = Schedule::new(spec["schedule"].as_str().unwrap_or_default(), spec["timeZone"].as_str())?;
    let (now, next) = (pass.now(), schedule.after(pass.now()));
    next.into_iter().for_each(|next| pass.wake_at(next));
    status.next_schedule_time = next.map(format_time);
    if next.is_none() {
        status.conditions.push(blocked("NeverDue", "no day matches its schedule; check the day and the month"));
    }

    let marks = [&status.last_schedule_time, &status.last_skipped_time].into_iter().flatten();
    let dealt_with = marks.filter_map(|time| parse_time(time)).fold(pass.object().created().time(), Timestamp::max);
    let Some(due) = schedule.latest(now).filter(|due| *due > dealt_with) else { return Ok(()) };
    let job = job_at(pass.object(), &spec["jobTemplate"], due);
    job.check().map_err(|invalid| invalid.under("jobTemplate"))?;

    let is_late = spec["startingDeadlineSeconds"].as_u64().is_some_and(|deadline| now.since(due).as_secs() > deadline);
    let obstacle = match spec["concurrencyPolicy"].as_str() {
        _ if is_late => Some("it was past startingDeadlineSeconds"),
        _ if pass.cell().get(&job.key).is_some() => Some("another Job has its name"),
        Some("Forbid") if !active.is_empty() => {
            let message = format!("the start at {} waits for {} to end", format_time(due), active[0].key());
            status.conditions.push(condition("Waiting", true, "ConcurrencyForbidden", &message));
            return Ok(());
        }
        _ => None,
    };
    if obstacle.is_none() {
        let replaced = if spec["concurrencyPolicy"] == "Replace" { active } else { &[] };
        if !(replaced.iter().all(|job| pass.delete(job.uid())) && pass.create_child(job)) {
            return Ok(());
        }
        status.last_schedule_time = Some(format_time(due));
    } else {
        status.last_skipped_time = Some(format_time(due));
    }
    let times = successors(schedule.after(dealt_with), |time| schedule.after(*time));
    let skipped = times.take_while(|time| *time < due).take(MAX_COUNTED).chain(obstacle.map(|_| due));
    status.report(&Vec::from_iter(skipped), obstacle.unwrap_or("a later start was already due"));
    Ok(())
}

impl Status {
    /// The condition tells of the latest skip, and stays until there is another.
    fn report(&mut self, skipped: &[Timestamp], why: &str) {
        let Some(first) = skipped.first() else { return };
        let count =
            if skipped.len() >= MAX_COUNTED { format!("at least {MAX_COUNTED}") } else { skipped.len().to_string() };
        let message = format!("skipped {count} of its starts, from {} on; the last because {why}", format_time(*first));
        self.skipped_starts = self.skipped_starts.saturating_add(skipped.len() as u64);
        self.conditions = vec![condition("StartsSkipped", true, "MissedSchedule", &message)];
    }
}

fn job_at(cron_job: &Object, template: &Value, time: Timestamp) -> Draft {
    // Kubernetes counts minutes. Only @every has times between them.
    let number = if time.0.is_multiple_of(60_000) { time.0 / 60_000 } else { time.0 / 1000 };
    let name = name_with(cron_job.name(), &number.to_string(), MAX_NAME_BYTES);
    let body = json!({"apiVersion": "batch/v1", "spec": template["spec"]});
    let mut job = Draft::new(Key::new("Job", &cron_job.key().namespace, name), body);
    job.labels = text_map(&template["metadata"]["labels"]);
    job.annotations = text_map(&template["metadata"]["annotations"]).with(TIME_ANNOTATION, &format_time(time));
    job
}
