//! `omega why` and `omega place`.

use std::time::Duration;

use omega_client::{Choice, Group};
use serde_json::{Value, json};

use crate::harness::library::Library;
use crate::harness::manifests::{fake_node, gang, gpu_node, idle, pod, with, with_gpus};
use crate::harness::{Cell, assert_says, items};

fn asking(cpu: &str) -> Value {
    json!({"containers": [{"name": "main", "image": "idle", "resources": {"requests": {"cpu": cpu, "memory": "1Gi"}}}]})
}

fn ssd(node: Value) -> Value {
    with(node, "metadata.labels.disk", "ssd")
}

#[test]
fn a_pending_pod_gets_every_cause_and_a_placed_one_its_scores() {
    let cell = Cell::without_agent();
    let tainted = with(ssd(fake_node("n3", 4)), "spec.taints", json!([{"key": "team", "effect": "NoSchedule"}]));
    cell.apply(&[ssd(fake_node("n1", 4)), fake_node("n2", 4), with(tainted, "status.allocatable.memory", "512Mi")]);
    cell.apply(&[pod("hog", with(asking("2500m"), "nodeName", "n1"))]);
    cell.apply(&[pod("p", with(asking("2"), "nodeSelector.disk", "ssd"))]);

    let nearest = "Nearest node: n1 has 1500m cpu free of the 2 needed: 500m short, with pod/hog in the way";
    let summary = ["0 of 3 nodes fit", "1 does not match the node selector disk=ssd", nearest, "position 1 of 1"];
    for line in ["why pod/p", "why p", "why po p", "describe pod p"] {
        assert_says(&cell.ok(line), &summary);
    }
    assert_says(&cell.run("wait pod/p --for=placed --timeout=0s").failure(1), &summary[..2]);
    assert_says(
        &cell.ok("why p --all-nodes"),
        &["n2 selector does not match", "n3 node has the untolerated taint team", "n3 capacity has 512Mi memory free"],
    );
    let answer = cell.json("why p --all-nodes");
    let causes = |node: usize| answer["nodes"][node]["causes"].as_array().unwrap();
    assert_eq!([0, 1, 2].map(|node| causes(node).len()), [1, 1, 2]);
    assert_eq!((&causes(0)[0]["short"], &causes(0)[0]["inTheWay"]["name"]), (&json!("500m"), &json!("hog")));

    cell.apply(&[ssd(fake_node("n4", 4)), ssd(fake_node("n5", 4))]);
    let added = cell.list("txn list --object node/n4")[0]["revision"].as_u64().unwrap();
    cell.ok("wait pod/p --for=placed");
    let placement = &cell.json("why p")["placement"];
    let (planned_on, revision) = (placement["plannedOn"].as_u64().unwrap(), placement["revision"].as_u64().unwrap());
    assert!((added..revision).contains(&planned_on) && placement["scores"] != json!({}), "{placement}");
    let lines = [format!("by service at revision {revision}"), format!("Planned on: revision {planned_on} Scores:")];
    assert_says(&cell.ok("why p"), &[&lines[0], &lines[1]]);
}

#[test]
fn a_queued_pod_knows_its_place_and_what_ails_its_scheduler() {
    let cell = Cell::store_only();
    let mine = |name| pod(name, with(idle(1), "schedulerName", "mine"));
    cell.apply(&[fake_node("n1", 4), mine("old"), mine("p")]);
    cell.ok("run urgent --image idle --scheduler mine --priority-class production");
    let queue = "position 3 of 3 at mine, behind pod/urgent, pod/old";
    assert_says(&cell.ok("why p"), &["no scheduler named mine is running", "1 of 1 nodes fit", queue]);
    cell.ok("scheduler pause mine");
    assert_says(&cell.ok("why p"), &["paused until `omega scheduler resume mine`"]);
    assert_says(&cell.run("run x --image idle --priority-class nosuch").failure(1), &["no PriorityClass", "nosuch"]);
    assert_says(&cell.run("why nosuch").failure(1), &["pod/nosuch not found", "nor in the journal"]);
    assert_says(&cell.run("why node/n1").failure(2), &["ask about a pod"]);
}

#[test]
fn a_gang_that_is_too_large_says_so_and_keeps_nobody_out() {
    let cell = Cell::without_agent();
    cell.apply(&gang("huge", 17, with_gpus(1)));
    cell.ok("wait job/huge --for=jsonpath={.status.active}=17");
    cell.apply(&[gpu_node("n1", 8), gpu_node("n2", 8)]);
    for name in ["first", "second"] {
        cell.apply(&gang(name, 10, with_gpus(1)));
        cell.ok(&format!("wait job/{name} --for=jsonpath={{.status.active}}=10"));
    }
    cell.ok("wait pods -l app=first --for=placed");

    let reason = "it needs 17 nvidia.com/gpu where the cell has 16";
    assert_says(&cell.ok("why job/huge"), &["job/huge has 17 pods waiting and 0 placed", "first of 17", reason]);
    assert_says(items(&cell.json("why huge"))[0]["summary"].as_str().unwrap(), &[reason]);
    assert_says(
        &cell.ok("describe pods -l app=huge"),
        &["Gang: podgroup/huge (needs 17; 0 placed, 17 waiting)", reason],
    );
    assert!(cell.list("get pods -l app=huge").iter().all(|pod| pod["status"]["hold"].is_null()));
    assert_says(&cell.ok("why job/second"), &["must start 10 members together, and 6 fit now"]);
    assert_says(&cell.ok("why job/first"), &["0 pods waiting and 10 placed"]);
    assert_says(&cell.ok("get pg"), &["first Scheduled 10 10 0", "huge Pending 17 0 17"]);
}

#[test]
fn an_evicted_or_deleted_pod_is_explained_after_it_has_gone() {
    let cell = Cell::without_agent();
    cell.apply(&[fake_node("n1", 4), pod("low", idle(4)), pod("unwanted", idle(9))]);
    cell.ok("wait pod/low --for=condition=Ready");
    cell.apply(&[pod("high", with(idle(4), "priority", 100))]);
    cell.ok("wait pod/low --for=delete");

    let revision = &cell.json("get pod high")["status"]["placement"]["revision"];
    let evicted = format!("Evicted: by service at revision {revision}");
    assert_says(&cell.ok("why pod/low"), &["was evicted on n1 (preempted for pod/high), and is gone", &evicted]);
    let stop = &cell.json("why low")["stop"];
    assert_eq!((&stop["revision"], &stop["beneficiary"]["name"]), (revision, &json!("high")));
    assert_says(&cell.ok("why high"), &["Preempted: pod/low"]);
    assert_says(&cell.ok("txn list"), &["evict pod/low on n1 (preempted for pod/high), place pod/high on n1"]);

    cell.ok("delete pod unwanted");
    let deletion = &cell.list("txn list --object pod/unwanted --limit 1")[0];
    let deleted = format!("Deleted: by {} at revision {}", deletion["author"].as_str().unwrap(), deletion["revision"]);
    assert_says(&cell.ok("why unwanted"), &["was deleted, and is gone", &deleted]);
}

#[test]
fn a_placement_by_hand_is_judged_by_the_store_and_journalled() {
    let cell = Cell::store_only();
    cell.apply(&[fake_node("small", 1), gpu_node("large", 4), pod("p", with_gpus(2))]);
    for (words, expected) in [
        ("p small", "refused by rule capacity: pod/p cannot go on small"),
        ("pod/p node/nowhere", "refused by rule node: node/nowhere not found"),
        ("nobody small", "refused by rule bound: pod/nobody not found"),
    ] {
        let before = cell.revision();
        assert_says(&cell.run(&format!("place {words}")).failure(1), &[expected, &format!("txn show {}", before + 1)]);
        assert_eq!(cell.json(&format!("txn show {}", before + 1))["refused"], 1);
    }
    assert_says(&cell.ok("why p"), &["at revision 2, by rule capacity", "at revision 3, by rule node"]);
    assert_eq!(cell.ok("place p large"), "pod/p placed on large with GPUs 0,1 at revision 5\n");
    assert_says(&cell.ok("why p"), &["Devices: GPUs 0,1", "Planned on: revision 4", "at revision 2, by rule capacity"]);
    assert_says(&cell.ok("txn show 5"), &["place pod/p on large with GPUs 0,1"]);
    assert_says(&cell.ok("describe pod p"), &["Devices: GPUs 0,1", "Priority: 0"]);
    assert_says(&cell.ok("get nodes"), &["PODS GPU", "1/110 2/4", "0/110 0/0"]);

    let again = cell.run("place p large -o json");
    let verdict: Value = serde_json::from_str(&again.stdout).unwrap();
    assert_eq!((again.code, &verdict["refusal"]["rule"]), (Some(1), &json!("bound")));
    assert_says(&cell.run("place job/p large").failure(2), &["is not a pod"]);
}

#[test]
fn holds_fallbacks_and_beneficiaries_show_wherever_they_matter() {
    let cell = Cell::store_only();
    let mine = |name, cpu| pod(name, with(idle(cpu), "schedulerName", "mine"));
    cell.apply(&[fake_node("n1", 4), mine("a", 2), mine("big", 4), mine("small", 1)]);
    let library = Library::connect(&cell);
    let (n1, [a, big, small]) = (library.node("n1"), ["a", "big", "small"].map(|name| library.pod(name)));
    library.decide("mine", Group::new().place(a, Choice::new(n1).scores([("warmth", 0.5)]))).unwrap();
    library.decide("mine", Group::new().hold(big, n1, Duration::from_secs(600))).unwrap();

    assert_says(&cell.ok("txn show 2"), &["scores: warmth=0.5"]);
    assert_says(&cell.ok("txn list"), &["hold pod/big on n1 until 2"]);
    assert_says(&cell.ok("why small"), &["room on n1 is held for pod/big until 2"]);
    assert_says(&cell.ok("why big"), &["it holds room on n1 until 2", "no pod in its way has a priority below"]);
    assert_says(&cell.ok("describe pod/big node/n1"), &["Hold: on n1 until 2", "Holds: cpu=4 memory=1Gi for pod/big"]);

    cell.apply(&[fake_node("n2", 1), with(mine("urgent", 4), "spec.priority", 7)]);
    library.decide("mine", Group::new().place(small, Choice::new(n1).or([library.node("n2")]))).unwrap();
    assert_says(&cell.ok("why small"), &["Placed: on n2 by mine", "fallback=1 (its first choice was refused"]);
    let urgent = library.pod("urgent");
    library.decide("mine", Group::new().preempt(a, urgent).place(urgent, n1)).unwrap();
    assert_says(&cell.ok("describe pod a"), &["Stopping: preempted by mine", "Beneficiary: pod/urgent"]);
    assert_says(&cell.ok("why a"), &["(preempted for pod/urgent), and has yet to go"]);

    // What `get` prints of a waiting, a holding and a placed pod can be applied again.
    for (name, form) in [("big", "yaml"), ("small", "yaml"), ("urgent", "yaml"), ("urgent", "json")] {
        let printed = cell.ok(&format!("get pod {name} -o {form}"));
        assert_eq!(cell.feed("apply -f -", &printed).success(), format!("pod/{name} unchanged\n"));
    }
}
