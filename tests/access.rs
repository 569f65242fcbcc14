//! A cell whose every part, and whose user, has a credential of its own.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::manifests::{fake_node, file_of, idle, job, pod, script};
use crate::harness::{Cell, assert_says, eventually, name};

#[test]
fn parts_and_users_do_their_work_with_no_more_than_their_roles() {
    let cell = Cell::store_only();
    for line in [
        "batch --role scheduler",
        "control --role controller --allow-host",
        "n1 --role agent",
        "ann --role user -n shop",
        "root --role user -n shop --allow-host",
        "eye --role viewer",
    ] {
        cell.ok(&format!("credential issue {line}"));
    }
    assert_says(&cell.run("credential issue other --role controller").failure(1), &["--allow-host", "--as"]);
    assert_eq!(cell.path("ann.conf").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_says(&cell.ok("credential list"), &["ann user shop no", "root user shop yes", "n1 agent n1 no"]);
    assert_says(&cell.run("--config batch.conf scheduler service").failure(1), &["may not act as"]);
    assert_says(&cell.run("--config n1.conf agent --data other --name n2").failure(1), &["the agent n1 may not"]);
    let cell = cell.with("--config batch.conf scheduler batch").with("--config control.conf controllers");
    let cell = cell.with("--config n1.conf agent --stop-pods --data agent --name n1");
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
        assert_says(&explained.success(), &["waits", "position 2 of 2"]);
    }

    let metadata = json!({"name": "db", "annotations": {"last-applied": "hunter2"}});
    let secret = |data| json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
    assert!(!apply("ann", secret(json!("password=hunter2"))).failure(1).contains("hunter2"));
    apply("ann", secret(json!({"password": "hunter2"}))).success();
    let entry = cell.ok(&format!("txn show {} -o json", cell.list("txn list --author ann --limit 1")[0]["revision"]));
    assert!(entry.contains("password") && !shows_password(&entry), "{entry}");
    assert!(!shows_password(&cell.ok("describe -n shop secret/db")));
    assert_eq!(cell.json("--config ann.conf get -n shop secret/db")["data"]["password"], "aHVudGVyMg==");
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

#[test]
fn an_operator_who_revokes_the_last_admin_is_warned_and_gets_back_in() {
    let cell = Cell::store_only();
    cell.ok("credential issue brief --role viewer --valid-for 2d");
    let listed = cell.run("credential list");
    assert_says(&listed.stderr, &["brief expires at", "omega credential renew brief"]);
    assert_says(&listed.success(), &["admin admin - yes never ok", "expiring"]);
    assert_says(&cell.run("credential revoke admin").failure(1), &["last admin", "--force"]);
    cell.ok("credential revoke admin --force");
    assert_says(&cell.run("get pods").failure(1), &["revoked", "omega credential recover"]);

    assert_says(&cell.run("credential recover --data .").failure(1), &["is not a member's data folder"]);
    cell.ok("credential recover --data data");
    cell.ok("--config recovery.conf credential renew admin --out data/admin.conf");
    assert_eq!(cell.list("credential list")[0]["status"], "ok");
}

#[test]
fn no_level_of_logging_shows_a_secret() {
    let cell = Cell::unstarted();
    let log = std::fs::File::create(cell.path("log")).unwrap();
    let mut store = cell.command("store --data data --listen 127.0.0.1:0");
    let mut store = store.env("OMEGA_LOG", "trace").stdout(std::process::Stdio::null()).stderr(log).spawn().unwrap();
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"a": "hunter2"}});
    let apply = || cell.try_apply(std::slice::from_ref(&secret)).stdout.contains("created").then_some(());
    let applied = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| eventually("the Secret is stored", apply)));
    store.kill().and_then(|()| store.wait()).unwrap();
    let log = cell.read("log");
    assert!(applied.is_ok() && log.contains("TRACE") && !shows_password(&log));
}

/// As it was written, or in base64, as a Secret keeps it.
fn shows_password(text: &str) -> bool {
    text.contains("hunter2") || text.contains("aHVudGVyMg")
}
