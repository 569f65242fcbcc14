//! Several processes of one scheduler, and a shadow of it.

use std::process::Command;

use rustix::process::Signal;

use crate::harness::manifests::{fake_node, idle, pod, with};
use crate::harness::{Cell, Process, assert_says, audit, eventually, skip};

fn place(cell: &Cell, name: &str) {
    cell.apply(&[pod(name, idle(1))]);
    cell.ok(&format!("wait pod/{name} --for=placed"));
}

fn with_node() -> Cell {
    let cell = Cell::store_only();
    cell.apply(&[fake_node("n1", 8)]);
    cell
}

#[test]
fn a_standby_takes_over_from_one_that_stops_dies_or_freezes() {
    let cell = with_node();
    let [mut first, second, mut third, _last]: [Process; 4] = [(); 4].map(|()| cell.serve("scheduler service"));
    place(&cell, "a");
    first.signal(Signal::TERM);
    first.finish().success();
    assert_eq!(cell.list("get leases").len(), 3, "it hands over as it goes");
    place(&cell, "b");
    second.kill();
    place(&cell, "c");
    third.signal(Signal::STOP);
    place(&cell, "d");
    third.signal(Signal::CONT);
    eventually("it takes a new lease", || (cell.list("get leases").len() == 2).then_some(()));
    place(&cell, "e");
    audit::no_overcommit(&cell);
}

#[test]
fn a_restart_does_not_wait_out_the_lease_of_the_killed_process() {
    let cell = with_node();
    cell.serve("scheduler service").kill();
    let _successor = cell.serve("scheduler service");
    assert_eq!(cell.list("get leases").len(), 1);
}

#[test]
fn an_instance_in_another_pid_namespace_leaves_a_healthy_one_alone() {
    let namespaces = ["--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"];
    if !Command::new("unshare").args(namespaces).arg("true").output().is_ok_and(|probe| probe.status.success()) {
        return skip("it needs `unshare` and the right to make namespaces");
    }
    let cell = with_node().with("scheduler service");
    let first = cell.list("get leases").remove(0);

    let (plain, mut contained) = (cell.command("scheduler service"), Command::new("unshare"));
    contained.args(namespaces).arg(plain.get_program()).args(plain.get_args()).current_dir(cell.path(""));
    contained.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut second = Process::start(contained, "");
    second.await_line("ready");
    let leases = cell.list("get leases");
    // `unshare` ignores SIGTERM.
    second.kill();
    assert!(leases.len() == 2 && leases.contains(&first), "{leases:?}");
}

#[test]
fn sharing_processes_never_want_the_same_pod() {
    let cell = with_node().with("scheduler service --share").with("scheduler service --share");
    // One pod first, so that both have seen both leases before the rest.
    place(&cell, "first");
    let tiny = |index| {
        with(pod(&format!("p{index}"), idle(0)), "spec.containers", serde_json::json!([{"name": "c", "image": "i"}]))
    };
    cell.apply(&(0..100).map(tiny).collect::<Vec<_>>());
    cell.ok("wait pods --all --for=placed");
    let rounds =
        cell.list("txn list --author service --limit 0").into_iter().filter(|entry| entry["round"].is_object());
    let sizes: Vec<_> =
        rounds.map(|entry| (entry["committed"].as_u64().unwrap(), entry["refused"].as_u64().unwrap())).collect();
    assert!(
        sizes.len() == 3 && sizes.iter().all(|(committed, refused)| *committed < 100 && *refused == 0),
        "{sizes:?}"
    );
}

#[test]
fn a_shadow_says_where_it_differs_and_writes_nothing() {
    let cell = with_node().with("scheduler service");
    cell.apply(&[fake_node("n2", 8)]);
    place(&cell, "a");
    let before = cell.revision();
    let mut shadow = cell.serve("scheduler batch --shadow service");
    place(&cell, "b");
    shadow.await_line("pod/b");
    shadow.signal(Signal::INT);
    assert_says(&shadow.finish().success(), &["the shadow would place it on", "0 the same, 1 different"]);
    assert_eq!(cell.revision(), before + 2, "one creation and one placement");
}

#[test]
fn a_shadow_of_a_misspelt_name_warns() {
    let cell = Cell::without_agent();
    let mut shadow = cell.serve("scheduler batch --shadow servce");
    shadow.signal(Signal::INT);
    assert_says(&shadow.finish().stderr, &["no scheduler named servce is running"]);
}
