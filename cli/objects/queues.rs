//! The columns of Kueue's kinds, and what `describe` says of a pod's queue.

use omega_core::{CellState, Object, kind};
use serde_json::Value;

use super::columns::Column;
use crate::output::text::{amount, plain};

pub const KINDS: [&str; 5] =
    [kind::CLUSTER_QUEUE, kind::LOCAL_QUEUE, kind::COHORT, kind::RESOURCE_FLAVOR, kind::WORKLOAD_PRIORITY_CLASS];

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Returns the usual columns and those of `-o wide`.
pub fn columns(object: &Object, body: &Value, status: &Value, cell: &CellState) -> (Vec<Column>, Vec<Column>) {
    let spec = &body["spec"];
    let or = |value: &Value, default: &str| if value.is_null() { default.into() } else { plain(value) };
    let counts = [
        ("STATUS", or(&status["conditions"][0]["reason"], "")),
        ("PENDING", or(&status["pendingWorkloads"], "0")),
        ("ADMITTED", or(&status["admittedWorkloads"], "0")),
    ];
    match object.key().kind.as_str() {
        kind::CLUSTER_QUEUE => {
            let [used, borrowed] = usage(object, cell);
            let cohort = ("COHORT", or(&spec["cohortName"], &or(&spec["cohort"], "")));
            let wide = vec![
                ("STRATEGY", or(&spec["queueingStrategy"], "BestEffortFIFO")),
                ("RECLAIM", or(&spec["preemption"]["reclaimWithinCohort"], "Never")),
                ("WEIGHT", or(&spec["fairSharing"]["weight"], "1")),
            ];
            ([&[cohort][..], &counts, &[("USED/NOMINAL", used), ("BORROWED", borrowed)]].concat(), wide)
        }
        kind::LOCAL_QUEUE => ([&[("CLUSTERQUEUE", plain(&spec["clusterQueue"]))][..], &counts].concat(), Vec::new()),
        kind::COHORT => {
            let flavors = items(&spec["resourceGroups"]).flat_map(|group| items(&group["flavors"]));
            let quotas = flavors.flat_map(|flavor| items(&flavor["resources"]));
            let quotas =
                Vec::from_iter(quotas.map(|it| format!("{}={}", plain(&it["name"]), plain(&it["nominalQuota"]))));
            (vec![("PARENT", or(&spec["parentName"], "")), ("NOMINAL", quotas.join(","))], Vec::new())
        }
        kind::RESOURCE_FLAVOR => {
            let labels = spec["nodeLabels"].as_object().into_iter().flatten();
            let labels = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", plain(value))));
            (vec![("NODE-LABELS", labels.join(","))], Vec::new())
        }
        _ => (vec![("VALUE", or(&body["value"], "0"))], Vec::new()),
    }
}

/// Returns what a ClusterQueue uses beside its nominal quotas, and what it borrows. A resource is given with its flavor
/// if it has several.
fn usage(object: &Object, cell: &CellState) -> [String; 2] {
    let all = Vec::from_iter(cell.cluster_queue(object.name()).into_iter().flat_map(|queue| queue.usage()));
    let (mut used, mut borrowed) = (Vec::new(), Vec::new());
    for it in &all {
        let has_several = all.iter().any(|other| other.resource == it.resource && other.flavor != it.flavor);
        let name = if has_several { format!("{}:{}", it.flavor, it.resource) } else { it.resource.to_string() };
        used.push(format!("{name}={}/{}", amount(it.resource, it.used), amount(it.resource, it.nominal)));
        borrowed.extend((it.borrowed > 0).then(|| format!("{name}={}", amount(it.resource, it.borrowed))));
    }
    [used.join(","), borrowed.join(",")]
}

/// Names the ClusterQueue of a pod, with the flavors that it took if it is placed.
pub fn of_pod(pod: &Object, cell: &CellState) -> Option<String> {
    let Some(admission) = pod.placement().and_then(|placement| placement.admission.as_ref()) else {
        return cell.queue_of(pod).map(|queue| queue.name().to_string());
    };
    let flavors =
        Vec::from_iter(admission.flavors.iter().map(|(resource, flavor)| format!("{resource} from {flavor}")));
    Some(match flavors.is_empty() {
        true => admission.cluster_queue.to_string(),
        false => format!("{} ({})", admission.cluster_queue, flavors.join(", ")),
    })
}
