//! The keys and values of Secrets and ConfigMaps.

use serde_json::json;

use crate::fixture::{DEPLOYMENT, body, pod, refusal, v1};

#[test]
fn a_mistake_in_a_secret_is_reported_without_its_values() {
    for rest in [
        "stringData: password=hunter2",
        "stringData: {password:hunter2}",
        "stringData: {password=hunter2}",
        "stringData: {password: !hunter2 }",
        "stringData: {password: *hunter2 }",
        "stringData: {password: [hunter2]}",
        "stringData: {password: \"hunter2}",
        "stringdata: {password: hunter2}",
        "immutable: hunter2",
        "data: {password: hunter2}",
        "  annotations: '{\"password\": \"hunter2\"}'",
    ] {
        let text = format!("apiVersion: v1\nkind: Secret\nmetadata:\n  name: s\n{rest}\n");
        let error = omega_api::manifest::read("f", text.as_bytes(), "default").unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_secret_keeps_all_its_values_in_base64_under_data() {
    let secret = v1("Secret", r#"data: {a: b2xk, b: "aGVs\nbG9=\n"}, stringData: {a: new, c: ""}"#);
    assert_eq!(body(&secret), json!({"apiVersion": "v1", "data": {"a": "bmV3", "b": "aGVsbG8=", "c": ""}}));
    assert_eq!(body(&v1("Secret", "stringData: {.a: new}"))["data"], json!({".a": "bmV3"}));
}

#[test]
fn refuses_keys_and_values_that_kubernetes_would() {
    let set = |templates: &str| {
        DEPLOYMENT.replace("Deployment", "StatefulSet") + &format!("  volumeClaimTemplates: [{templates}]")
    };
    for (text, expected) in [
        (v1("ConfigMap", "data: {a/b: x}"), "data.a/b: this is not a valid key"),
        (v1("ConfigMap", "data: {..data: x}"), "this is not a valid key"),
        (v1("ConfigMap", &format!("data: {{{}: x}}", "k".repeat(254))), "this is not a valid key"),
        (v1("Secret", "stringData: {.: x}"), "this is not a valid key"),
        (v1("ConfigMap", "data: {a: x}, binaryData: {a: eA==}"), "binaryData.a: this key is in data too"),
        (v1("ConfigMap", "binaryData: {a: eA}"), "binaryData.a: this value is not base64"),
        (v1("Secret", "data: {a: 'no!!'}"), "data.a: this value is not base64"),
        (pod("", "volumes: [{name: v, persistentVolumeClaim: {claimName: A}}]"), "claimName: \"A\" is not a valid"),
        (set("{spec: {}}"), "spec.volumeClaimTemplates[0].metadata.name: \"\" is not a valid name"),
        (set("{metadata: {name: a}}, {metadata: {name: a}}"), "[1].metadata.name: two templates are named"),
    ] {
        assert!(refusal(&text).contains(expected), "{text}: {}", refusal(&text));
    }
}
