//! Schedulers as `get` and `describe` show them.

use omega_core::{Instance, Report, Standing, Timestamp, format_time, kind};
use omega_inspect::display::health::{self, breakdown};
use serde_json::{Value, json};

use crate::output::text::age;
use crate::output::{Sheet, Table};

pub fn to_json(standing: &Standing) -> Value {
    let instance = |instance: &Instance| {
        let mut fields = json!(instance);
        fields["state"] = json!(health::instance_word(instance));
        fields["since"] = json!(format_time(instance.since));
        fields
    };
    let mut status = json!(standing.tally);
    status["state"] = json!(health::word(standing));
    status["live"] = json!(!standing.instances.is_empty());
    status["lag"] = json!(health::lag(standing));
    status["queue"] = json!(standing.waiting);
    status["conflictFraction"] = json!(standing.tally.conflict_fraction());
    status["countedSince"] = json!(format_time(standing.counted_since));
    status["problems"] = json!(health::problems(standing));
    status["instances"] = standing.instances.iter().map(instance).collect();
    json!({
        "apiVersion": "omega/v1",
        "kind": kind::SCHEDULER,
        "metadata": {"name": standing.name},
        "spec": {"paused": standing.is_paused},
        "status": status,
    })
}

pub fn table(standings: &[Standing], has_headers: bool) -> String {
    let mut table = Table::default();
    if has_headers && !standings.is_empty() {
        let headers = "NAME STATUS INSTANCES STANDBY LAG QUEUE COMMITS CONFLICTS BY-RULE BY-RIVAL";
        table.row(headers.split(' '));
    }
    for standing in standings {
        let (tally, instances) = (&standing.tally, &standing.instances);
        table.row([
            standing.name.to_string(),
            health::word(standing).into(),
            instances.len().to_string(),
            instances.iter().filter(|it| health::instance_word(it) == "Standby").count().to_string(),
            health::lag(standing).map(|lag| lag.to_string()).unwrap_or_default(),
            standing.waiting.to_string(),
            tally.commits.to_string(),
            tally.conflicts.to_string(),
            breakdown(&tally.by_rule, false),
            breakdown(&tally.by_rival, false),
        ]);
    }
    table.take()
}

/// Returns one line for each problem, starting with the scheduler's name.
pub fn problem_lines(standings: &[Standing]) -> String {
    let mut sheet = Sheet::default();
    for standing in standings {
        health::problems(standing).iter().for_each(|problem| sheet.line(format!("{} {problem}", standing.name)));
    }
    sheet.finish()
}

pub fn instance_table(standings: &[Standing], has_headers: bool, now: Timestamp) -> String {
    let mut table = Table::default();
    if has_headers && standings.iter().any(|standing| !standing.instances.is_empty()) {
        let headers =
            "SCHEDULER INSTANCE STATUS HOLDER AGE LAG QUEUE COMMITS CONFLICTS RETRIES FALLBACKS BY-RULE BY-RIVAL";
        table.row(headers.split(' '));
    }
    for (standing, instance) in standings.iter().flat_map(|it| it.instances.iter().map(move |instance| (it, instance)))
    {
        let reported = |cell: &dyn Fn(&Report) -> String| instance.report.as_ref().map(cell).unwrap_or_default();
        table.row([
            standing.name.to_string(),
            instance.id.to_string(),
            format!("{}{}", health::instance_word(instance), if instance.shares { ",Sharing" } else { "" }),
            instance.holder.clone(),
            age(now.since(instance.since)),
            reported(&|_| instance.lag.to_string()),
            reported(&|report| report.waiting.to_string()),
            reported(&|report| report.store.commits.to_string()),
            reported(&|report| report.store.conflicts.to_string()),
            reported(&|report| report.retries.to_string()),
            reported(&|report| report.fallbacks.to_string()),
            reported(&|report| breakdown(&report.store.by_rule, true)),
            reported(&|report| breakdown(&report.store.by_rival, false)),
        ]);
    }
    table.take()
}

pub fn page(standing: &Standing, now: Timestamp) -> String {
    let (mut sheet, tally) = (Sheet::default(), &standing.tally);
    sheet.fact("Name", &standing.name);
    sheet.fact("Kind", kind::SCHEDULER);
    sheet.fact("Status", health::word(standing));
    sheet.facts("Problems", health::problems(standing).iter().map(|problem| format!("it {problem}")));
    sheet.fact("Queue", standing.waiting);
    sheet.facts("Lag", health::lag(standing));
    sheet.fact("Counted since", format!("{}, when the store started", format_time(standing.counted_since)));
    sheet.fact("Commits", tally.commits);
    sheet.fact("Conflicts", format!("{} ({:.2} for each commit)", tally.conflicts, tally.conflict_fraction()));
    for (label, counts) in [("By rule", &tally.by_rule), ("By rival", &tally.by_rival), ("By node", &tally.by_node)] {
        sheet.fact(label, breakdown(counts, true));
    }
    sheet.facts("Last refusal", &tally.last_refusal);
    sheet.section("Instances", &instance_table(std::slice::from_ref(standing), true, now));
    sheet.finish()
}
