//! What becomes of data: an admin's volumes, the folders of claims, and the logs of evicted pods.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use omega_images::testing::Registry;
use serde_json::{Value, json};

use super::{cell_with, object, once, pod};
use crate::harness::manifests::file_of;
use crate::harness::{Cell, assert_says, eventually};

fn claim_volume(name: &str) -> Value {
    json!({"name": name, "persistentVolumeClaim": {"claimName": name}})
}

fn local_volume(name: &str, path: &Path, mode: &str) -> Value {
    let on_n1 = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]});
    let spec = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": [mode],
        "storageClassName": "datasets",
        "local": {"path": path},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [on_n1]}},
    });
    object("PersistentVolume", name, json!({"spec": spec}))
}

fn await_words(cell: &Cell, line: &str, words: &str) -> String {
    eventually(words, || Some(cell.run(line).stdout).filter(|printed| printed.contains(words)))
}

#[test]
fn a_plain_user_reads_an_admins_volume_and_cannot_write_to_it() {
    let Some((cell, _agent, image)) = cell_with("") else { return };
    let (registry, dataset) = (Registry::start(None), cell.path("dataset"));
    let image = registry.push("tools", "1", &image);
    cell.ok("credential issue ann --role user -n default");
    let as_ann = |objects: &[Value]| cell.feed("--config ann.conf apply -f -", &file_of(objects));
    let spec = json!({"storageClassName": "datasets", "accessModes": ["ReadOnlyMany"]});
    let claim = object("PersistentVolumeClaim", "data", json!({"spec": spec}));
    let mut reader = once(&image, "cat /data/faces; touch /data/new 2>&1", json!([claim_volume("data")]));
    reader["securityContext"] = json!({"fsGroup": 9});
    let mut maker = reader.clone();
    maker["containers"][0]["volumeMounts"][0]["subPath"] = "made".into();

    let volume = local_volume("faces", &dataset, "ReadOnlyMany");
    assert_says(&as_ann(std::slice::from_ref(&volume)).failure(1), &["may not write"]);
    cell.apply(&[local_volume("of-another-team", &cell.path("other"), "ReadWriteOnce")]);
    as_ann(&[claim, pod("reader", reader)]).success();
    let why = cell.ok("--config ann.conf why pod/reader");
    assert!(why.contains("waits for an available") && !why.contains("another-team"), "{why}");

    cell.apply(&[volume]);
    assert_says(&cell.ok("get pv"), &["faces 1Gi ROX Bound default/data datasets"]);
    assert_says(&cell.ok("--config ann.conf describe pvc data"), &["Status: Bound", "Volume: faces", "read-only"]);
    await_words(&cell, "get pod reader -o json", "does not exist on this node; an admin must");
    assert!(!dataset.exists());

    // It appears whole, since the pod is tried again at any moment.
    fs::rename(Path::new(&cell.write("staging/faces", "many\n")).parent().unwrap(), &dataset).unwrap();
    let before = dataset.metadata().unwrap();
    assert_says(&cell.ok("--config ann.conf logs -f reader"), &["many", "Read-only file system"]);
    as_ann(&[pod("maker", maker)]).success();
    await_words(&cell, "get pod maker -o json", "does not exist, and the claim is read-only");
    let after = dataset.metadata().unwrap();
    assert_eq!((after.gid(), after.mode(), dataset.read_dir().unwrap().count()), (before.gid(), before.mode(), 1));
}

#[test]
fn a_deleted_claim_loses_its_folder_and_one_that_a_restore_has_lost_keeps_it() {
    let Some((mut cell, agent, image)) = cell_with("") else { return };
    let (image, address) = (image.write_layout(&cell.path("layout"), "1"), cell.address());
    cell.ok("backup cell.backup");
    let claim = |name: &str, spec: Value| object("PersistentVolumeClaim", name, json!({"spec": spec}));
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "keep"},
        "provisioner": "any", "reclaimPolicy": "Retain",
    });
    let names = ["deleted", "retained", "lost"];
    let script = "for name in deleted retained lost; do echo $name >/$name/file; done; echo written; sleep 600";
    cell.apply(&[class, claim("deleted", json!({})), claim("lost", json!({}))]);
    cell.apply(&[claim("retained", json!({"storageClassName": "keep"}))]);
    cell.apply(&[pod("writer", once(&image, script, json!(names.map(claim_volume))))]);
    await_words(&cell, "logs writer", "written");
    let claims = cell.path("agent/claims");
    let contents = || {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let folders = entries(&claims).flat_map(|of_cell| entries(&of_cell));
        let mut files = Vec::from_iter(folders.filter_map(|folder| fs::read_to_string(folder.join("file")).ok()));
        files.sort();
        files.concat()
    };
    cell.ok("delete pvc deleted retained --wait=false");
    assert_eq!(contents(), "deleted\nlost\nretained\n");
    cell.ok("delete pod writer");
    await_words(&cell, "describe node n1", "outlasted their claims: 1");
    assert_eq!(contents(), "lost\nretained\n");

    cell.apply(&[pod("late", once(&image, "echo started; sleep 600", json!([claim_volume("lost")])))]);
    await_words(&cell, "logs late", "started");
    cell.stop();
    cell.ok("restore cell.backup --data restored");
    let _store = eventually("the port is free", || {
        let mut store = cell.spawn(&format!("store --data restored --listen {address}"));
        store.prints_line("ready").then_some(store)
    });
    await_words(&cell, "describe node n1", "outlasted their claims: 2");
    await_words(&cell, "txn list --object node/n1 -o json", "which were stopped");
    assert_says(&agent.stderr(), &["restored from a backup", "stopping default/late"]);

    let list = cell.read("agent/claims/kept.txt");
    let folder = list.lines().find_map(|line| line.strip_prefix("default/lost\t")?.split('\t').next()).unwrap();
    let mut reader = once(&image, "cat /adopted/file", json!([claim_volume("adopted")]));
    reader["nodeName"] = "n1".into();
    cell.apply(&[local_volume("found", Path::new(folder), "ReadWriteOnce")]);
    cell.apply(&[claim("adopted", json!({"volumeName": "found"})), pod("reader", reader)]);
    assert_eq!(cell.ok("logs -f reader"), "lost\n");
    // The agent goes first, so that it need not wait for the store.
    drop(agent);
}

#[test]
fn the_logs_of_an_evicted_pod_can_be_read_after_it_has_gone_by_those_who_could_before() {
    let Some((cell, _agent, image)) = cell_with("") else { return };
    let image = image.write_layout(&cell.path("layout"), "1");
    for name in ["deleted", "evicted"] {
        cell.apply(&[pod(name, once(&image, "echo last words; sleep 600", json!([])))]);
        await_words(&cell, &format!("logs {name}"), "last words");
    }
    cell.ok("delete pod deleted");
    cell.ok("drain n1 --force");
    assert_eq!(cell.ok("get pods -o name"), "");
    cell.ok("credential issue ann --role user -n default");
    cell.ok("credential issue bob --role user -n shop");
    assert_eq!(cell.ok("--config ann.conf logs evicted"), "last words\n");
    assert!(!cell.run("--config bob.conf logs evicted").failure(1).contains("last words"));
    assert_says(&cell.run("logs deleted").failure(1), &["not found"]);
}
