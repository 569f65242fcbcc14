//! Faults that users of other schedulers have reported, played end to end with real processes.

use crate::harness::audit::quantity;
use crate::harness::manifests::{job, pod, script, with};
use crate::harness::{Cell, eventually, name};

fn millicores(cell: &Cell) -> u64 {
    quantity(&cell.real_node()["status"]["allocatable"]["cpu"])
}

#[test]
fn many_short_pods_on_a_full_node_all_succeed() {
    let cell = Cell::with_agent();
    let log = cell.path("log").display().to_string();
    let path = cell.write("work.sh", &format!("echo start >> {log}; sleep 0.03; echo end >> {log}"));
    cell.apply(&[job("short", 50, 10, script(&path, millicores(&cell) / 2))]);
    cell.ok("wait job/short --for=condition=Complete --timeout=55s");

    let status = &cell.json("get job short")["status"];
    assert_eq!((status["succeeded"].as_u64(), status["failed"].as_u64().unwrap_or(0)), (Some(50), 0));
    let (log, mut running) = (cell.read("log"), 0);
    for line in log.lines() {
        running += if line == "start" { 1 } else { -1 };
        assert!(running <= 2, "the node has room for two");
    }
    assert_eq!(log.lines().count(), 100);
}

#[test]
fn a_newcomer_waits_for_room_that_the_store_has_freed_and_the_node_has_not() {
    let cell = Cell::with_agent();
    let (log, go, whole_node) = (cell.path("log"), cell.path("go"), millicores(&cell));
    let (log, go) = (log.display(), go.display());
    let slow = format!("trap '' TERM; echo old >> {log}; until [ -e {go} ]; do sleep 0.02; done; echo gone >> {log}");
    cell.apply(&[pod("old", script(&cell.write("old.sh", &slow), whole_node))]);
    eventually("the first pod runs", || (cell.read("log") == "old\n").then_some(()));
    cell.apply(&[job("new", 1, 1, script(&cell.write("new.sh", &format!("echo new >> {log}")), whole_node))]);
    cell.ok("delete pod old --wait=false");

    cell.ok("wait pods -l app=new --for=create");
    cell.ok("wait pods -l app=new --for=jsonpath={.status.containerStatuses[0].state}");
    cell.write("go", "");
    cell.ok("wait job/new --for=condition=Complete");
    assert_eq!(cell.read("log"), "old\ngone\nnew\n");
}

/// Deletes every pod in this phase, and returns how many had not been deleted before.
fn delete_finished(cell: &Cell, phase: &str) -> usize {
    let mut pods = cell.list("get pods");
    pods.retain(|pod| pod["status"]["phase"] == phase && pod["metadata"]["deletionTimestamp"].is_null());
    pods.iter().for_each(|pod| _ = cell.ok(&format!("delete pod {} --wait=false", name(pod))));
    pods.len()
}

#[test]
fn a_job_remembers_finished_work_through_deletions_and_a_killed_controller() {
    let cell = Cell::up("--without controllers");
    let mut controllers = Some(cell.serve("controllers"));
    let path = cell.write("work.sh", &format!("echo ran >> {}; sleep 0.2", cell.path("log").display()));
    cell.apply(&[job("six", 6, 2, script(&path, 10))]);

    let (mut deleted, mut counted, mut successor) = (0, 0, None);
    eventually("six pods have succeeded and been deleted", || {
        deleted += delete_finished(&cell, "Succeeded");
        if let Some(first) = controllers.take_if(|_| deleted >= 3) {
            first.kill();
            deleted += delete_finished(&cell, "Succeeded");
            successor = Some(cell.serve("controllers"));
        }
        let succeeded = cell.json("get job six")["status"]["succeeded"].as_u64().unwrap_or(0);
        assert!(succeeded >= counted, "the count fell from {counted} to {succeeded}");
        counted = succeeded;
        (deleted >= 6).then_some(())
    });
    cell.ok("wait job/six --for=condition=Complete");
    cell.ok("wait pods --all --for=delete");
    assert_eq!(
        (cell.json("get job six")["status"]["succeeded"].as_u64(), cell.read("log").lines().count()),
        (Some(6), 6)
    );
}

#[test]
fn deleted_failures_still_count_towards_the_backoff_limit() {
    let cell = Cell::with_agent();
    let path = cell.write("fail.sh", &format!("echo ran >> {}; exit 1", cell.path("log").display()));
    cell.apply(&[with(job("flaky", 1, 1, script(&path, 10)), "spec.backoffLimit", 1)]);
    eventually("the first failure is deleted", || (delete_finished(&cell, "Failed") > 0).then_some(()));
    cell.ok("wait job/flaky --for=condition=Failed");
    assert_eq!(
        (cell.json("get job flaky")["status"]["failed"].as_u64(), cell.read("log").lines().count()),
        (Some(2), 2)
    );
}
