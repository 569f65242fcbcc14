//! Pods outlast their agent, whether that is restarted or upgraded.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{AGENT, cell_with, object, once, pod};
use crate::harness::machine::{cgroups_made_for, descendants, is_running};
use crate::harness::tools::tool;
use crate::harness::{Cell, LAST_RELEASE, Process, assert_says, eventually};

/// Returns a cell without an agent, and an image that has a shell.
fn cell_and_image() -> Option<(Cell, String)> {
    let (cell, agent, image) = cell_with("")?;
    drop(agent);
    let image = image.write_layout(&cell.path("layout"), "1");
    Some((cell, image))
}

fn restart_count(cell: &Cell, pod: &str) -> Value {
    cell.json(&format!("get pod {pod}"))["status"]["containerStatuses"][0]["restartCount"].take()
}

#[test]
fn a_job_runs_once_although_its_agent_is_told_to_end() {
    let Some((cell, image)) = cell_and_image() else { return };
    let mut agent = cell.serve("agent --data agent --name n1");
    let folder = json!([{"name": "out", "hostPath": {"path": cell.path("out")}}]);
    let spec = once(&image, "echo ran >>/out/tally; until [ -e /out/end ]; do sleep 0.1; done", folder);
    cell.apply(&[object("Job", "once", json!({"spec": {"backoffLimit": 0, "template": {"spec": spec}}}))]);
    eventually("it runs", || (!cell.read("out/tally").is_empty()).then_some(()));
    let (processes, lease) = (descendants(agent.id()), cell.json("get lease node.n1"));

    agent.signal(Signal::TERM);
    agent.finish().success();
    assert_eq!(cell.json("get lease node.n1"), lease, "the node stays ready");
    assert!(processes.into_iter().any(is_running));
    let _agent = cell.serve(AGENT);
    cell.write("out/end", "");
    cell.ok("wait job/once --for=condition=Complete");
    assert_eq!((cell.read("out/tally").as_str(), cell.list("get pods").len()), ("ran\n", 1));
}

#[test]
fn the_pods_of_the_last_releases_agent_go_on_with_their_data() {
    let Some(last_release) = tool(LAST_RELEASE) else { return };
    let Some((cell, image)) = cell_and_image() else { return };
    std::fs::remove_dir_all(cell.path("agent")).unwrap();
    let mut old = Process::start(cell.command_of(&last_release, "agent --data agent --name n1"), "");
    old.await_line("ready");
    let secret = |value: &str| object("Secret", "key", json!({"stringData": {"value": value}}));
    let volumes = json!([
        {"name": "claim", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "disk", "emptyDir": {}},
        {"name": "memory", "emptyDir": {"medium": "Memory"}},
        {"name": "key", "secret": {"secretName": "key"}},
    ]);
    let script = "for at in /claim /disk /memory /dev/shm; do echo run >>$at/runs; done; touch /ready
                  until [ -e /end ]; do sleep 0.1; done";
    let mut boxed = once(&image, script, volumes.clone());
    boxed["restartPolicy"] = "Always".into();
    boxed["containers"][0]["resources"] = json!({"limits": {"memory": "64Mi"}});
    boxed["containers"][0]["readinessProbe"] = json!({"exec": {"command": ["ls", "/ready"]}, "periodSeconds": 1});
    let claim = object("PersistentVolumeClaim", "data", json!({"spec": {}}));
    cell.apply(&[claim, secret("old"), pod("boxed", boxed), pod("host", once("", "exec sleep 600", json!([])))]);
    cell.ok("wait pod/boxed pod/host --for=condition=Ready");
    let cgroups = Vec::from_iter(descendants(old.id()).into_iter().flat_map(cgroups_made_for));

    old.kill();
    let agent = cell.serve(AGENT);
    let runs = || cell.ok("exec boxed -- cat /claim/runs /disk/runs /memory/runs /dev/shm/runs");
    cell.apply(&[secret("new")]);
    eventually("its Secret follows", || (cell.run("exec boxed -- cat /key/value").stdout == "new").then_some(()));
    assert_eq!(runs(), "run\n".repeat(4));
    assert_eq!(["boxed", "host"].map(|pod| restart_count(&cell, pod)), [0, 0]);
    cell.ok("wait pod/boxed pod/host --for=condition=Ready");

    cell.run("exec boxed -- touch /end");
    cell.ok("wait pod/boxed --for=jsonpath={.status.containerStatuses[0].restartCount}=1");
    cell.ok("wait pod/boxed --for=condition=Ready");
    assert_eq!(runs(), "run\n".repeat(8), "its next run finds all that the first has written");
    cell.ok("delete pods boxed host");
    cell.apply(&[pod("next", once(&image, "cat /claim/runs", volumes))]);
    cell.ok("wait pod/next --for=jsonpath={.status.phase}=Succeeded");
    assert_says(&cell.ok("logs next"), &["run run"]);
    drop(agent);
    assert!(!cgroups.is_empty() && !cgroups.iter().any(|cgroup| cgroup.exists()));
}
