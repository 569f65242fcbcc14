//! What `get` and `describe` show of each kind of workload.

use omega_api::status::{items, job_ending};
use omega_api::workload::{Replicas, completions, history, revision_of};
use omega_core::{CellState, Object, Timestamp};
use serde_json::Value;

use super::columns::Column;
use super::status;
use crate::output::Sheet;
use crate::output::text::{age, plain};

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn time(value: &Value) -> Option<Timestamp> {
    let time: jiff::Timestamp = value.as_str()?.parse().ok()?;
    u64::try_from(time.as_millisecond()).ok().map(Timestamp)
}

pub fn columns(workload: &Object, spec: &Value, status: &Value, now: Timestamp) -> Vec<Column> {
    let kind = workload.key().kind.as_str();
    let Some(Replicas { desired, current, updated, ready, available }) = Replicas::of(workload) else {
        return if kind == "Job" { job(spec, status, now) } else { cron_job(spec, status, now) };
    };
    let numbers = |columns: &[(&'static str, u64)]| Vec::from_iter(columns.iter().map(|it| (it.0, it.1.to_string())));
    let own = match kind {
        "Deployment" | "StatefulSet" => vec![("READY", format!("{ready}/{desired}"))],
        _ => numbers(&[("DESIRED", desired), ("CURRENT", current), ("READY", ready)]),
    };
    let rollout = numbers(&[("UP-TO-DATE", updated), ("AVAILABLE", available)]);
    if kind.starts_with("Replica") { own } else { [own, rollout].concat() }
}

fn job(spec: &Value, status: &Value, now: Timestamp) -> Vec<Column> {
    let ended = job_ending(status).and_then(|ending| time(&ending["lastTransitionTime"]));
    let end = time(&status["completionTime"]).or(ended).unwrap_or(now);
    let wanted = match (completions(spec), count(&spec["parallelism"])) {
        (None, width @ 2..) => format!("1 of {width}"),
        (wanted, _) => wanted.unwrap_or(1).to_string(),
    };
    vec![
        ("STATUS", status::job_word(status)),
        ("COMPLETIONS", format!("{}/{wanted}", count(&status["succeeded"]))),
        ("ACTIVE", count(&status["active"]).to_string()),
        ("FAILED", count(&status["failed"]).to_string()),
        ("DURATION", time(&status["startTime"]).map(|start| age(end.since(start))).unwrap_or_default()),
    ]
}

fn cron_job(spec: &Value, status: &Value, now: Timestamp) -> Vec<Column> {
    vec![
        ("SCHEDULE", plain(&spec["schedule"])),
        ("TIMEZONE", spec["timeZone"].as_str().unwrap_or("UTC").into()),
        ("SUSPEND", (spec["suspend"] == true).to_string()),
        ("ACTIVE", items(&status["active"]).count().to_string()),
        ("LAST", time(&status["lastScheduleTime"]).map(|last| age(now.since(last))).unwrap_or_default()),
        ("NEXT", time(&status["nextScheduleTime"]).map(|next| age(next.since(now))).unwrap_or_default()),
        ("SKIPPED", count(&status["skippedStarts"]).to_string()),
    ]
}

pub fn facts(sheet: &mut Sheet, workload: &Object, cell: &CellState, spec: &Value, status: &Value) {
    if let Some(Replicas { desired, current, updated, ready, available }) = Replicas::of(workload) {
        let counts = format!("{current} total, {updated} up to date, {ready} ready, {available} available");
        sheet.fact("Replicas", format!("{desired} desired, {counts}"));
        let strategy = spec.get("strategy").unwrap_or(&spec["updateStrategy"]);
        let bounds = strategy["rollingUpdate"].as_object().into_iter().flatten();
        let bounds = String::from_iter(bounds.map(|(name, bound)| format!(" {name}={}", plain(bound))));
        sheet.fact("Strategy", (plain(&strategy["type"]) + &bounds).trim());
        let set = |set: &Object| {
            let Replicas { desired, ready, .. } = Replicas::of(set)?;
            Some(format!("{} (revision {}, {ready} of {desired} ready)", set.name(), revision_of(set)))
        };
        sheet.facts("ReplicaSets", history(cell, workload.uid()).into_iter().rev().filter_map(set));
    } else if workload.key().kind == "Job" {
        sheet.fact("Status", status::job_word(status));
        sheet.fact("Completions", plain(&spec["completions"]));
        sheet.fact("Parallelism", plain(&spec["parallelism"]));
        sheet.fact("Backoff limit", plain(&spec["backoffLimit"]));
        let counts = ["active", "succeeded", "failed"].map(|field| format!("{} {field}", count(&status[field])));
        sheet.fact("Counts", counts.join(", "));
        sheet.fact("Indexes done", plain(&status["completedIndexes"]));
        sheet.fact("Started", plain(&status["startTime"]));
        sheet.fact("Completed", plain(&status["completionTime"]));
    } else {
        sheet
            .fact("Schedule", format!("{} ({})", plain(&spec["schedule"]), spec["timeZone"].as_str().unwrap_or("UTC")));
        sheet.fact("Concurrency", spec["concurrencyPolicy"].as_str().unwrap_or("Allow"));
        sheet.fact("Suspended", plain(&spec["suspend"]));
        sheet.fact("Last start", plain(&status["lastScheduleTime"]));
        sheet.fact("Last success", plain(&status["lastSuccessfulTime"]));
        sheet.fact("Next start", plain(&status["nextScheduleTime"]));
        sheet.facts("Active Jobs", items(&status["active"]).map(|job| plain(&job["name"])));
    }
}
