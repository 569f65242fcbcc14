//! Limits, estimates and topologies in manifests.

use omega_api::manifest::validate;
use serde_json::{Value, json};

const LIMIT: &str = "kueue.x-k8s.io/max-exec-time-seconds";
const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
const PREFERRED: &str = "kueue.x-k8s.io/podset-preferred-topology";

fn pod_spec() -> Value {
    json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "b"}]})
}

fn fault(object: &Value) -> String {
    validate(object, "default").outcome.err().map_or(String::new(), |faults| faults[0].to_string())
}

#[test]
fn a_jobs_metadata_is_checked_on_itself_and_on_its_template() {
    let annotated = |annotations: Value| json!({"annotations": annotations});
    for (mut of_job, of_template, expected) in [
        (
            json!({"labels": {LIMIT: "60"}}),
            annotated(json!({REQUIRED: "example.com/rack", "omega/movable": "true"})),
            "",
        ),
        (json!({"labels": {LIMIT: "1h"}}), json!({}), "is not a number of seconds"),
        (json!({}), json!({"labels": {LIMIT: "0"}}), "is not a number of seconds"),
        (annotated(json!({"omega/estimate": "soon"})), json!({}), "is not a duration"),
        (annotated(json!({"omega/repair-timeout": "-1"})), json!({}), "is not a duration"),
        (annotated(json!({REQUIRED: "rack"})), json!({}), "move it to the pods' template"),
        (annotated(json!({"omega/gang": "false"})), annotated(json!({PREFERRED: "rack"})), "are a gang"),
        (json!({}), annotated(json!({REQUIRED: "rack", PREFERRED: "zone"})), "keep one"),
        (json!({}), annotated(json!({REQUIRED: "a rack"})), "label"),
        (json!({}), annotated(json!({"omega/movable": "yes"})), "neither true nor false"),
        (json!({}), annotated(json!({"kueue.x-k8s.io/podset-slice-size": "4"})), "podset-slice-size: Omega cannot"),
        (json!({}), annotated(json!({"kueue.x-k8s.io/podset-group-name": "a"})), "podset-group-name: Omega cannot"),
    ] {
        of_job["name"] = "a".into();
        let spec = json!({"template": {"metadata": of_template, "spec": pod_spec()}});
        let found = fault(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": of_job, "spec": spec}));
        assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{expected}: {found}");
    }
}

#[test]
fn a_pods_label_becomes_its_deadline() {
    let metadata = json!({"name": "a", "labels": {LIMIT: "60"}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec()});
    assert_eq!(validate(&pod, "default").outcome.unwrap().body.to_value()["spec"]["activeDeadlineSeconds"], 60);
}

#[test]
fn a_topology_has_distinct_levels_with_the_host_name_last() {
    let many = Vec::from_iter((0..17).map(|level| format!("level-{level}")));
    for (levels, expected) in [
        (vec!["zone", "rack", "kubernetes.io/hostname"], ""),
        (vec![], "levels"),
        (many.iter().map(String::as_str).collect(), "has 17 levels"),
        (vec!["rack", "rack"], "lists rack twice"),
        (vec!["kubernetes.io/hostname", "rack"], "levels[0].nodeLabel: no level is narrower"),
    ] {
        for version in ["kueue.x-k8s.io/v1beta1", "kueue.x-k8s.io/v1beta2"] {
            let spec = json!({"levels": Vec::from_iter(levels.iter().map(|level| json!({"nodeLabel": level})))});
            let found =
                fault(&json!({"apiVersion": version, "kind": "Topology", "metadata": {"name": "a"}, "spec": spec}));
            assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{levels:?}: {found}");
        }
    }
}

#[test]
fn only_the_topology_of_kueue_is_read_and_another_project_s_keeps_its_key() {
    for (version, expected) in
        [("kueue.x-k8s.io/v1beta1", ("Topology.kueue.x-k8s.io", "")), ("networkop.co.uk/v1beta1", ("Topology", "lab"))]
    {
        let spec = json!({"levels": [{"nodeLabel": "rack"}]});
        let text = json!({"apiVersion": version, "kind": "Topology", "metadata": {"name": "a"}, "spec": spec});
        let manifest = omega_api::manifest::read("file", text.to_string().as_bytes(), "lab").unwrap();
        let key = &manifest.documents[0].draft.key;
        assert_eq!((key.kind.as_str(), key.namespace.as_str()), expected);
    }
}
