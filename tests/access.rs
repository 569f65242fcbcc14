//! A cell whose every part, and whose user, has a credential of its own.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::manifests::{fake_node, file_of, idle, job, pod, script};
use crate::harness::{Cell, assert_says, name};

#[test]
fn parts_and_users_do_their_work_with_no_more_than_their_roles() {
    let cell = Cell::store_only();
    for line in [
        "batch --role scheduler",
        "control --role controller",
        "n1 --role agent",
        "ann --role user -n shop",
        "root --role user -n shop --allow-host",
        "eye --role viewer",
    ] {
        cell.ok(&format!("credential issue {line}"));
    }
    assert_eq!(cell.path("ann.conf").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_says(&cell.ok("credential list"), &["ann user shop no", "root user shop yes", "n1 agent n1 no"]);
    assert_says(&cell.run("--config batch.conf scheduler service").failure(1), &["may not act as"]);
    assert_says(&cell.run("--config n1.conf agent --data other --name n2").failure(1), &["the agent n1 may not"]);
    let cell = cell.with("--config batch.conf scheduler batch").with("--config control.conf controllers");
    let cell = cell.with("--config n1.conf agent --data agent --name n1");
    cell.apply(&[fake_node("fake", 4), pod("elsewhere", idle(1))]);

    let apply = |who: &str, object| cell.feed(&format!("--config {who}.conf apply -n shop -f -"), &file_of(&[object]));
    let mut on_host = script(&cell.write("greet.sh", "echo hello"), 10);
    on_host["nodeSelector"] = json!({"kubernetes.io/os": "linux"});
    assert_says(&apply("ann", job("greet", 1, 1, on_host.clone())).failure(1), &["host process", "--allow-host"]);
    apply("root", job("greet", 1, 1, on_host)).success();
    cell.ok("--config ann.conf wait -n shop job/greet --for=condition=Complete");
    let pods = cell.list("--config ann.conf get pods -A");
    assert_eq!(pods.len(), 1);
    assert_eq!(cell.ok(&format!("--config ann.conf logs -n shop {}", name(&pods[0]))), "hello\n");
    assert_says(&cell.run("--config ann.conf get pods").failure(1), &["\"default\"", "its namespaces are shop"]);
    apply("ann", pod("waits", idle(1))).success();
    for verb in ["why", "describe"] {
        let explained = cell.run(&format!("--config ann.conf {verb} -n shop pod/waits"));
        assert_says(&explained.stderr, &["other namespaces"]);
        assert_says(&explained.success(), &["waits"]);
    }

    let secret = |data| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": data});
    assert!(!apply("ann", secret(json!("password=hunter2"))).failure(1).contains("hunter2"));
    apply("ann", secret(json!({"password": "hunter2"}))).success();
    let entry = cell.ok(&format!("txn show {} -o json", cell.list("txn list --author ann --limit 1")[0]["revision"]));
    assert!(entry.contains("password") && !entry.contains("hunter2"), "{entry}");
    assert!(cell.ok("--config ann.conf get -n shop secret/db -o json").contains("hunter2"));
    assert_says(&cell.run("--config eye.conf get secrets -A").failure(1), &["the viewer eye may not read"]);
    assert_says(&cell.run("--config eye.conf delete pod/elsewhere").failure(1), &["may not write"]);
    cell.ok("--config ann.conf delete -n shop job/greet");

    assert_says(&cell.run("credential renew ann --out eye.conf").failure(1), &["is not a file of"]);
    cell.ok("credential renew ann --revoke-older");
    let mut watch = cell.spawn("--config ann.conf get pods -n shop --watch");
    watch.await_line("waits");
    cell.ok("credential revoke ann");
    assert_says(&watch.finish().stderr, &["revoked"]);
    assert_says(&cell.run("credential revoke ann").failure(1), &["there is no credential"]);
}
