//! Both schedulers at work on one cell.

use serde_json::Value;

use crate::harness::manifests::{deployment, fake_node, idle, job};
use crate::harness::{Cell, Process, audit, eventually, in_repository, skip};

fn placed(cell: &Cell) -> Vec<Value> {
    cell.list("get pods").into_iter().filter(|pod| pod["spec"]["nodeName"].is_string()).collect()
}

#[test]
fn published_manifests_run_unchanged_on_fake_nodes() {
    let folder = in_repository("../shared/manifests");
    if !folder.exists() {
        return skip("../shared/manifests is not there");
    }
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 4), fake_node("n2", 4)]);
    for file in ["kubernetes-examples/web/guestbook/all-in-one/guestbook-all-in-one.yaml", "kueue/jobs/sample-job.yaml"]
    {
        let mut apply = cell.command("apply -f");
        apply.arg(folder.join(file));
        Process::start(apply, "").finish().success();
    }
    let pods = eventually("nine pods are placed", || Some(placed(&cell)).filter(|pods| pods.len() == 9));
    let count = |owner: &str, scheduler: &str| {
        let is_theirs = |pod: &&Value| {
            pod["metadata"]["ownerReferences"][0]["kind"] == owner && pod["status"]["placement"]["author"] == scheduler
        };
        pods.iter().filter(is_theirs).count()
    };
    assert_eq!((count("ReplicaSet", "service"), count("Job", "batch"), cell.list("get pods").len()), (6, 3, 9));
    cell.ok("wait pods --all --for=condition=Ready");
    audit::no_overcommit(&cell);
}

#[test]
fn separate_processes_fill_a_cell_exactly() {
    let parts = ["controllers", "scheduler batch", "scheduler service", "agent --stop-pods --data agent --name real"];
    let cell = parts.into_iter().fold(Cell::store_only(), Cell::with);
    // Each scheduler has enough pods to fill the cell, and the nodes come all at once, so they race for every slot.
    cell.apply(&[deployment("web", 400, idle(1)), job("crunch", 400, 400, idle(1))]);
    let counts = ["deploy/web --for=jsonpath={.status.replicas}=400", "job/crunch --for=jsonpath={.status.active}=400"];
    counts.iter().for_each(|words| _ = cell.ok(&format!("wait {words}")));
    cell.apply(&(0..100).map(|index| fake_node(&format!("n{index}"), 4)).collect::<Vec<_>>());
    eventually("the cell is full", || (audit::no_overcommit(&cell) == 0).then_some(()));

    assert_eq!(cell.ok("run hello --attach --rm -- echo from the agent"), "from the agent\n");
    cell.ok("wait pod/hello --for=delete");
    assert_eq!((audit::no_overcommit(&cell), placed(&cell).len(), cell.list("get pods").len()), (0, 400, 800));
    assert!(cell.json("get job crunch")["status"]["failed"].as_u64().unwrap_or(0) == 0, "losing a race fails no pod");
    audit::revisions_have_no_gap(&cell);
}
