//! A queue in one line.

use serde_json::json;

use super::shorthand::{resource, words};

/// Returns the manifest for [`TestCell::add_queue`](super::TestCell::add_queue).
#[track_caller]
pub(super) fn queue(shorthand: &str) -> String {
    let (name, settings) = words(shorthand);
    let (mut spec, mut annotations, mut limits) = (json!({"namespaceSelector": {}}), json!({}), json!({}));
    let mut quotas = Vec::new();
    for (key, value) in settings {
        match (key.strip_prefix('#'), key) {
            (Some(annotation), _) => annotations[annotation] = json!(value),
            (_, "cohort") => spec["cohortName"] = json!(value),
            (_, "strategy") => spec["queueingStrategy"] = json!(value),
            (_, "stop") => spec["stopPolicy"] = json!(value),
            (_, "weight") => spec["fairSharing"]["weight"] = json!(value),
            (_, "reclaim") => spec["preemption"]["reclaimWithinCohort"] = json!(value),
            (_, "within") => spec["preemption"]["withinClusterQueue"] = json!(value),
            (_, "borrow") => limits["borrowingLimit"] = json!(value),
            (_, "lend") => limits["lendingLimit"] = json!(value),
            _ => quotas.push((resource(key), value)),
        }
    }
    let resources = Vec::from_iter(quotas.iter().map(|(resource, nominal)| {
        let mut quota = limits.clone();
        (quota["name"], quota["nominalQuota"]) = (json!(resource), json!(nominal));
        quota
    }));
    let covered = Vec::from_iter(quotas.iter().map(|(resource, _)| resource));
    spec["resourceGroups"] =
        json!([{"coveredResources": covered, "flavors": [{"name": "any", "resources": resources}]}]);
    let objects = [
        ("ResourceFlavor", json!({"name": "any"}), json!({})),
        ("ClusterQueue", json!({"name": name, "annotations": annotations}), spec),
        ("LocalQueue", json!({"name": "default", "namespace": name}), json!({"clusterQueue": name})),
    ];
    let document = |(kind, metadata, spec)| {
        json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, "spec": spec}).to_string()
    };
    objects.map(document).join("\n---\n")
}
