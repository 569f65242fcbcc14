//! How text becomes objects: the types of scalars, encodings, lists and the envelope.

use omega_api::manifest::{self, Manifest};
use serde_json::json;

use crate::fixture::{DEPLOYMENT, accepted, body, keys, pod, warnings, widget};

#[test]
fn the_field_decides_a_scalars_type() {
    for (written, pointer, expected) in [
        ("args: [yes, 010, 1.10, true, 0x1F]", "/args", json!(["yes", "010", "1.10", "true", "0x1F"])),
        ("env: [{name: PORT, value: 8080}]", "/env/0/value", json!("8080")),
        ("env: [{name: EMPTY, value: }]", "/env/0", json!({"name": "EMPTY"})),
        ("resources: {limits: {cpu: .5, memory: 1e9}}", "/resources/limits", json!({"cpu": "500m", "memory": "1G"})),
        ("resources: {limits: {cpu: 1, memory: ~}}", "/resources/limits", json!({"cpu": "1"})),
        ("tty: yes", "/tty", json!(true)),
        ("ports: [{containerPort: 0755, protocol: ''}]", "/ports/0", json!({"containerPort": 493})),
        ("ports: [{containerPort: 80.0}]", "/ports/0/containerPort", json!(80)),
        ("livenessProbe: {tcpSocket: {port: 80}}", "/livenessProbe/tcpSocket/port", json!(80)),
        ("livenessProbe: {tcpSocket: {port: http}}", "/livenessProbe/tcpSocket/port", json!("http")),
        ("workingDir: !!str null", "/workingDir", json!("null")),
        ("workingDir: null", "", json!({"name": "c", "image": "i"})),
    ] {
        assert_eq!(body(&pod(written, ""))["spec"]["containers"][0].pointer(pointer), Some(&expected), "{written}");
    }
    assert_eq!(body(&pod("", "nodeSelector: {role: , gone: null}"))["spec"]["nodeSelector"], json!({"role": ""}));
}

#[test]
fn reads_yaml_where_there_is_no_schema() {
    for (written, expected) in [
        ("[yes, true, 0755, 089, 1.5, '1', ~, .inf]", json!(["yes", true, 493, "089", 1.5, "1", null, ".inf"])),
        ("[123456789012345678901234567890]", json!(["123456789012345678901234567890"])),
        ("{a: &x [1], b: *x}", json!({"a": [1], "b": [1]})),
        ("[&x {a: 1, b: 1}, {b: 2, <<: *x}]", json!([{"a": 1, "b": 1}, {"a": 1, "b": 2}])),
        ("{<<: [{a: 1}, {a: 2, b: 2}], '<<': 3}", json!({"a": 1, "b": 2, "<<": 3})),
        ("|\n  echo $(HOME)\n  # kept", json!("echo $(HOME)\n# kept\n")),
    ] {
        assert_eq!(body(&widget(written))["spec"], expected, "{written}");
    }
}

#[test]
fn every_encoding_and_syntax_gives_the_same_draft() {
    let draft = |bytes: &[u8]| manifest::read("f", bytes, "default").map(|mut read| read.documents.remove(0).draft);
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let marked = format!("\u{feff}{DEPLOYMENT}");
    let mut value = body(DEPLOYMENT);
    value["kind"] = json!("Deployment");
    value["metadata"] = json!({"name": "web"});
    for (case, bytes) in [
        ("byte-order mark", marked.clone().into_bytes()),
        ("mark from a joined file", format!("# first\n---\n{marked}").into_bytes()),
        ("CRLF", DEPLOYMENT.replace('\n', "\r\n").into_bytes()),
        ("UTF-16LE", utf16(&marked, u16::to_le_bytes)),
        ("UTF-16BE", utf16(&marked, u16::to_be_bytes)),
        ("empty documents", format!("# c\n---\n---\n{DEPLOYMENT}...\n---\n# c\n").into_bytes()),
        ("compact JSON", value.to_string().into_bytes()),
        ("JSON with tabs", format!("\t{value:#}").replace("  ", "\t").replace(": ", ":\t").into_bytes()),
        ("own YAML", manifest::to_yaml(&value).into_bytes()),
    ] {
        assert_eq!(draft(&bytes), draft(DEPLOYMENT.as_bytes()), "{case}");
    }
}

#[test]
fn finds_every_object_and_its_line() {
    let namespace = |name: &str| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let (a, b) = (namespace("a"), namespace("b"));
    let generated = "{apiVersion: v1, kind: Secret, metadata: {generateName: s-}}";
    for (text, expected) in [
        (format!("{a}\n---\n{b}"), "namespace/a@1 namespace/b@3"),
        (format!("\n{a}\n\n{b}\n"), "namespace/a@2 namespace/b@4"),
        (format!("apiVersion: v1\nitems:\n- {a}\n- {b}\nkind: List"), "namespace/a@3 namespace/b@4"),
        (json!({"items": [a]}).to_string(), "namespace/a@1"),
        (json!({"items": []}).to_string(), ""),
        ("{apiVersion: v1, kind: SecretList, items: [{metadata: {name: s, namespace: x}}]}".into(), "secret/x/s@1"),
        (format!("{generated}\n---\n{generated}"), "secret/s-@1 secret/s-@3"),
        ("{apiVersion: a.io/v1, kind: AllowList, metadata: {name: l}, items: [1]}".into(), "allowlist/l@1"),
        ("{apiVersion: batch.volcano.sh/v1alpha1, kind: Job, metadata: {name: j}}".into(), "volcanojob/j@1"),
    ] {
        assert_eq!(keys(&text), expected, "{text}");
    }
}

#[test]
fn takes_the_envelope_apart() {
    let text = "\
apiVersion: v1
kind: Pod
metadata: {name: p, namespace: shop, uid: 7, resourceVersion: '9', ownerReferences: [{}], labels: {v: 1}}
spec: {nodeName: n1, containers: [{name: c, command: [date]}]}
status: {phase: Running}
---
apiVersion: v1
kind: Node
metadata: {name: n1, namespace: shop, annotations: {omega/fake: true}}
status: {allocatable: {cpu: 4}}
";
    let Manifest { documents, warnings, .. } = accepted(text);
    let [pod, node] = &documents[..] else { panic!("{documents:?}") };
    assert_eq!(pod.draft.body.json(), r#"{"apiVersion":"v1","spec":{"containers":[{"command":["date"],"name":"c"}]}}"#);
    assert_eq!((pod.draft.node.as_deref(), pod.draft.labels.get("v")), (Some("n1"), Some("1")));
    assert!(pod.namespace_given && pod.draft.status.is_empty());
    assert_eq!(node.draft.status.json(), r#"{"allocatable":{"cpu":"4"}}"#);
    assert_eq!(node.draft.annotations.get("omega/fake"), Some("true"));
    assert!(!node.namespace_given && node.draft.key.namespace.is_empty());
    assert_eq!(warnings, []);
}

#[test]
fn a_removed_version_is_read_as_the_current_one() {
    let old =
        DEPLOYMENT.replace("apps/v1", "extensions/v1beta1").replace("  selector:\n    matchLabels: {app: web}\n", "");
    assert_eq!(body(&old), body(DEPLOYMENT));
    assert!(warnings(&old)[0].starts_with("f:1: apiVersion: Kubernetes has removed extensions/v1beta1"));
}
