//! What `get` and `describe` show of autoscalers and recommendations.

use omega_api::autoscaling::horizontal::{Horizontal, Metric};
use omega_api::autoscaling::recommendation::{RECOMMENDATION, Recommendation};
use omega_api::autoscaling::vertical::Vertical;
use omega_api::autoscaling::{HORIZONTAL, MEASURED, VERTICAL, autoscalers_of, target_of};
use omega_api::json::items;
use omega_api::manifest;
use omega_api::model::ObjectTemplate;
use omega_core::{CellState, Object, Timestamp};
use serde_json::{Value, json};

use super::columns::Column;
use crate::output::text::{age, amount, kind_and_name, plain};
use crate::output::{Sheet, Table};

pub const KINDS: [&str; 3] = [HORIZONTAL, VERTICAL, RECOMMENDATION];
/// The most scaling events that `describe` shows. The journal has them all.
const MAX_SCALES_SHOWN: usize = 10;

pub fn columns(object: &Object, body: &Value, status: &Value) -> Vec<Column> {
    let reference = || ("REFERENCE", kind_and_name(&target_of(object)));
    let each = |amounts: Vec<String>| amounts.join(",");
    match object.key().kind.as_str() {
        HORIZONTAL => {
            let spec = Horizontal::read(body).ok();
            let of_spec = |cell: &dyn Fn(&Horizontal) -> String| spec.as_ref().map(cell).unwrap_or_default();
            vec![
                reference(),
                ("TARGETS", of_spec(&|spec| targets(spec, status).join(", "))),
                ("MINPODS", of_spec(&|spec| spec.min.to_string())),
                ("MAXPODS", of_spec(&|spec| spec.max.to_string())),
                ("REPLICAS", plain(&status["currentReplicas"])),
            ]
        }
        VERTICAL => {
            let containers = || items(&status["recommendation"]["containerRecommendations"]);
            let target = |resource: &str| each(containers().map(|it| plain(&it["target"][resource])).collect());
            let mode = Vertical::read(body).map(|spec| spec.mode).unwrap_or_default();
            vec![reference(), ("MODE", mode), ("CPU", target("cpu")), ("MEMORY", target("memory"))]
        }
        _ => {
            let own = Recommendation::read(object);
            let containers = || own.iter().flat_map(|it| &it.requests);
            let request = |resource: &str| each(containers().filter_map(|(_, it)| it.get(resource).cloned()).collect());
            vec![
                ("CONTAINERS", each(containers().map(|(name, _)| name.clone()).collect())),
                ("CPU", request("cpu")),
                ("MEMORY", request("memory")),
                ("HISTORY", own.as_ref().map(|it| age(it.history())).unwrap_or_default()),
            ]
        }
    }
}

/// Formats each metric's current value and target, like `cpu: 40%/50%`.
fn targets(spec: &Horizontal, status: &Value) -> Vec<String> {
    let target = |metric: &Metric| {
        let level = metric.level_in(status).map_or("<unknown>".into(), |level| metric.level(level));
        format!("{metric}: {level}/{}", metric.level(metric.goal.amount()))
    };
    spec.metrics
        .iter()
        .map(target)
        .chain(spec.unsupported.iter().map(|kind| format!("{kind}: <unsupported>")))
        .collect()
}

pub fn facts(sheet: &mut Sheet, object: &Object, whole: &Value) {
    let (spec, status) = (&whole["spec"], &whole["status"]);
    let yaml_of = |value: &Value| if value.is_null() { String::new() } else { manifest::to_yaml(value) };
    match object.key().kind.as_str() {
        HORIZONTAL => {
            sheet.fact("Reference", kind_and_name(&target_of(object)));
            if let Ok(spec) = Horizontal::read(whole) {
                sheet.facts("Metrics", targets(&spec, status));
                let now = status["currentReplicas"].as_u64().map(|count| format!("{count} now, ")).unwrap_or_default();
                sheet.fact("Replicas", format!("{now}between {} and {}", spec.min, spec.max));
            }
            sheet.section("Behavior", &yaml_of(&spec["behavior"]));
            let scales = [&status["lastScale"]].into_iter().chain(items(&status["previousScales"]));
            sheet.facts("Scaled", scales.filter_map(scale).take(MAX_SCALES_SHOWN));
        }
        VERTICAL => {
            sheet.fact("Reference", kind_and_name(&target_of(object)));
            sheet.facts("Mode", Vertical::read(whole).ok().map(|spec| spec.mode));
            sheet.section("Policy", &yaml_of(&spec["resourcePolicy"]));
            let line = |it: &Value| format!("{}: {}", plain(&it["containerName"]), amounts(&it["target"]));
            sheet.facts("Recommended", items(&status["recommendation"]["containerRecommendations"]).map(line));
            sheet.facts("Resized", resize(&status["lastResize"]));
        }
        _ => match Recommendation::read(object) {
            Some(own) => {
                sheet.facts(
                    "Recommended",
                    own.requests.iter().map(|(name, it)| format!("{name}: {}", amounts(&json!(it)))),
                );
                sheet.fact("Rests on", own.basis());
            }
            None => sheet.section("Content", &yaml_of(&object.body().to_value())),
        },
    }
}

fn amounts(map: &Value) -> String {
    let each = map.as_object().into_iter().flatten().map(|(resource, it)| format!("{resource}={}", plain(it)));
    Vec::from_iter(each).join(" ")
}

fn scale(scale: &Value) -> Option<String> {
    let (time, because) = (scale["time"].as_str()?, plain(&scale["because"]));
    Some(format!("from {} to {} at {time}: {because}", scale["from"], scale["to"]))
}

fn resize(resize: &Value) -> Option<String> {
    Some(format!("{} at {}, on {}", plain(&resize["changes"]), resize["time"].as_str()?, plain(&resize["because"])))
}

/// Adds a workload's autoscalers with the last change of each, and what its containers should ask for.
pub fn workload_facts(sheet: &mut Sheet, workload: &Object, cell: &CellState, now: Timestamp) {
    let autoscalers = [HORIZONTAL, VERTICAL].into_iter().flat_map(|kind| autoscalers_of(cell, kind, workload.key()));
    let line = |autoscaler: &Object| {
        let status = autoscaler.status().to_value();
        let last = scale(&status["lastScale"]).or_else(|| resize(&status["lastResize"]));
        kind_and_name(autoscaler.key()) + &last.map(|change| format!(", last {change}")).unwrap_or_default()
    };
    sheet.facts("Autoscalers", autoscalers.map(line));

    let Some((own, object)) = Recommendation::of(cell, workload).zip(cell.get(&Recommendation::key_for(workload)))
    else {
        return;
    };
    let (mut table, spec) = (Table::default(), ObjectTemplate::of_pods(workload).unwrap_or_default().pod_spec());
    table.row(["CONTAINER", "RESOURCE", "REQUESTED", "RECOMMENDED"]);
    for container in spec.long_running_containers() {
        for resource in MEASURED {
            let Some(recommended) = own.request(&container.name, resource) else { continue };
            let requested = container.resources.request(resource).map(|it| amount(resource, it)).unwrap_or_default();
            table.row([container.name.clone(), resource.into(), requested, amount(resource, recommended)]);
        }
    }
    let written = age(now.since(object.spec_stamp().time()));
    sheet.section(
        "Recommendation",
        &format!("{}It rests on {}, and was written {written} ago.", table.take(), own.basis()),
    );
}

pub fn recommendation_json(workload: &Object, cell: &CellState) -> Option<Value> {
    let own = Recommendation::of(cell, workload)?;
    Some(json!({"requests": own.requests, "historySeconds": own.history_seconds, "samples": own.samples}))
}
