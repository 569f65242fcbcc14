//! Validation of an object that is JSON already, as a server would call it.

use omega_api::manifest::{self, validate};
use serde_json::{Value, json};

fn pod_with(container: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [container]}})
}

#[test]
fn a_value_gets_the_same_verdict_as_its_file() {
    let template = json!({"spec": {"containers": [{"name": "c", "image": "i"}]}});
    for object in [
        pod_with(json!({"name": "c", "image": "i", "args": null, "resources": {"limits": {"cpu": 0.5}}})),
        pod_with(json!({"name": "c", "image": "i", "ports": [{"containerPort": "80"}]})),
        pod_with(json!({"name": "C", "image": "i"})),
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": {"template": template}}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": "null"}}),
        json!({"apiVersion": "a.b/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": [1, -2.5, 1e30, true, "1"]}),
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "n"}}),
        json!({"apiVersion": "v1", "metadata": {"name": "p"}}),
    ] {
        let of_value = validate(&object, "shop").outcome.map_err(|faults| {
            Vec::from_iter(faults.into_iter().map(|fault| (fault.field, fault.problem, fault.remedy)))
        });
        let of_file = match manifest::read("f", object.to_string().as_bytes(), "shop") {
            Ok(mut manifest) => Ok(manifest.documents.remove(0).draft),
            Err(error) => Err(error.problems().iter().cloned().map(|it| (it.field, it.problem, it.remedy)).collect()),
        };
        assert_eq!(of_value, of_file, "{object}");
    }
}

#[test]
fn each_warning_has_the_path_of_its_field() {
    let container = json!({"name": "c", "image": "i", "tty": true, "resources": {"limits": {"memory": "100m"}}});
    let validation = validate(&pod_with(container), "default");
    assert!(validation.outcome.is_ok());
    let fields = Vec::from_iter(validation.warnings.iter().map(|warning| warning.field.as_str()));
    assert_eq!(fields, ["spec.containers[0].resources.limits.memory", "spec.containers[0].tty"]);
}

#[test]
fn what_is_not_an_object_or_nests_too_deep_is_refused() {
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    for (value, expected) in [
        (json!(null), "expected an object"),
        (json!([]), "expected an object"),
        (json!({"kind": "Widget", "metadata": {"name": "w"}, "spec": deep}), "deeper than the limit"),
    ] {
        let faults = validate(&value, "default").outcome.unwrap_err();
        assert!(faults[0].problem.contains(expected), "{faults:?}");
    }
}
