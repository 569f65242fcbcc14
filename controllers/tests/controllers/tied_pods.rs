//! A pod that is tied to its node keeps its room while it is replaced.

use omega_core::testing::TestCell;
use omega_core::{Group, kind};
use serde_json::{Value, json};

use crate::fixture::*;

const CLAIM: &str = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {}}";

fn db(kind: &str, version: &str, mut fields: Value) -> String {
    fields["template.metadata.labels.version"] = json!(version);
    fields["template.spec.volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    replicated(kind, "db", fields)
}

/// A node that `db` fills, and a pod of another scheduler that waits for it.
fn full_cell(manifest: &str) -> TestCell {
    let mut cell = bare_cell("cpu=1");
    cell.add_controllers(omega_controllers::all());
    cell.apply(CLAIM).apply(manifest).settle().add_pod("queued cpu=1 scheduler=batch").settle();
    cell
}

fn running(cell: &TestCell) -> String {
    let pods = cell.state().list(kind::POD).into_iter().filter(|pod| pod.is_ready() && pod.is_active());
    pods.map(|pod| pod.labels().get("version").unwrap_or(pod.name())).collect()
}

#[test]
fn through_a_rollout() {
    let no_surge = json!({"strategy.rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    for (kind, fields) in [
        ("StatefulSet", json!({})),
        ("DaemonSet", json!({})),
        ("Deployment", json!({"strategy.type": "Recreate"})),
        ("Deployment", no_surge),
    ] {
        let mut cell = full_cell(&db(kind, "1", fields.clone()));
        assert_eq!(running(cell.apply(&db(kind, "2", fields.clone())).advance(seconds(5))), "2", "{kind} {fields}");
        assert!(cell.state().list(kind::SUCCESSOR_HOLD).is_empty(), "{kind} {fields}");
    }
}

#[test]
fn through_a_restart_by_hand() {
    let mut cell = full_cell(&db("StatefulSet", "1", json!({})));
    cell.commit(Group::new().delete(cell.pod("db-0").uid())).unwrap();
    assert_eq!(running(cell.advance(seconds(5))), "1");
}

#[test]
fn but_not_when_it_is_scaled_down() {
    for kind in ["StatefulSet", "Deployment"] {
        let mut cell = full_cell(&db(kind, "1", json!({})));
        assert_eq!(running(cell.apply(&db(kind, "1", json!({"replicas": 0}))).settle()), "queued", "{kind}");
    }
}
