//! Kueue's kinds in manifests.

use omega_api::manifest::validate;
use serde_json::{Value, json};

fn cpus(quota: Value) -> Value {
    json!([{"coveredResources": ["cpu"], "flavors": [{"name": "any", "resources": [quota]}]}])
}

#[test]
fn what_is_wrong_or_not_enforced_is_named() {
    let quota = json!({"name": "cpu", "nominalQuota": 4});
    let limited = cpus(json!({"name": "cpu", "nominalQuota": 4, "borrowingLimit": 1}));
    for (mut spec, expected) in [
        (json!({"cohort": "all", "resourceGroups": limited}), ""),
        (json!({"cohortName": "all", "resourceGroups": limited}), ""),
        (json!({"resourceGroups": limited}), "error spec.resourceGroups[0].flavors[0].resources[0].borrowingLimit"),
        (
            json!({"resourceGroups": cpus(json!({"name": "memory", "nominalQuota": 4}))}),
            "does not match coveredResources",
        ),
        (json!({"resourceGroups": cpus(json!({"name": "cpu", "nominalQuota": -1}))}), "nominalQuota"),
        (json!({"resourceGroups": [cpus(quota.clone())[0], cpus(quota)[0]]}), "cpu is listed twice"),
        (json!({"queueingStrategy": "FIFO"}), "StrictFIFO"),
        (json!({"preemption": {"borrowWithinCohort": {"policy": "LowerPriority"}}}), "reclaimWithinCohort: Never"),
        (json!({"admissionChecks": ["provisioning"]}), "error spec.admissionChecks"),
        (
            json!({"flavorFungibility": {"whenCanPreempt": "MayStopSearch"}}),
            "warning spec.flavorFungibility.whenCanPreempt",
        ),
        (json!({"namespaceSelector": null}), "warning spec.namespaceSelector"),
    ] {
        spec.as_object_mut().unwrap().entry("namespaceSelector").or_insert(json!({}));
        for version in ["kueue.x-k8s.io/v1beta1", "kueue.x-k8s.io/v1beta2"] {
            let queue = json!({"apiVersion": version, "kind": "ClusterQueue", "metadata": {"name": "a"}, "spec": spec});
            let checked = validate(&queue, "default");
            let errors = checked.outcome.err().into_iter().flatten().map(|it| format!("error {it}"));
            let found = String::from_iter(errors.chain(checked.warnings.iter().map(|it| format!("warning {it}"))));
            assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{expected}: {found}");
        }
    }
}

#[test]
fn a_quota_is_read_as_its_resource_is() {
    let spec = json!({
        "resourceGroups": cpus(json!({"nominalQuota": 0.5, "name": "cpu"})),
        "fairSharing": {"weight": 0.25},
    });
    let cohort =
        json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Cohort", "metadata": {"name": "a"}, "spec": spec});
    let spec = &validate(&cohort, "default").outcome.unwrap().body.to_value()["spec"];
    assert_eq!(spec["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"], "500m");
    assert_eq!(spec["fairSharing"]["weight"], "250m");
}
