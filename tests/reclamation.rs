//! Borrowers run in the room that production pods leave unused, and give it back.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::machine::{cgroups_made_for, is_running};
use crate::harness::manifests::{deployment, fake_node, idle, pod, script, with};
use crate::harness::{Cell, assert_says, audit, eventually, skip};

fn short_delay() -> Value {
    json!({"apiVersion": "omega/v1", "kind": "CellConfig", "metadata": {"name": "default"}, "spec": {"reclaimAfterSeconds": 1}})
}

fn borrower(pod: Value) -> Value {
    with(pod, "metadata.labels.omega/borrow", "true")
}

fn production(pod: Value) -> Value {
    with(pod, "spec.priorityClassName", "production")
}

/// A host process that writes its id into `NAME.pid`, and then runs `commands`.
fn process(cell: &Cell, name: &str, memory: &str, commands: &str) -> Value {
    let text = format!("echo $$ > {}\n{commands}", cell.path(&format!("{name}.pid")).display());
    let mut spec = script(&cell.write(&format!("{name}.sh"), &text), 500);
    spec["containers"][0]["resources"]["requests"]["memory"] = json!(memory);
    pod(name, spec)
}

fn pid_of(cell: &Cell, name: &str) -> u32 {
    eventually(&format!("{name} runs"), || cell.read(&format!("{name}.pid")).strip_suffix('\n')?.parse().ok())
}

fn oom_score(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap().trim().into()
}

/// Whether it or its pod has the least that v1 or v2 allows.
fn has_least_weight(pid: u32) -> bool {
    let is_set = |path, least: &str| fs::read_to_string(path).is_ok_and(|weight| weight.trim() == least);
    cgroups_made_for(pid).iter().any(|it| is_set(it.join("cpu.shares"), "2") || is_set(it.join("cpu.weight"), "1"))
}

#[test]
fn a_production_pod_that_grows_back_evicts_a_borrower_and_is_untouched() {
    const AGENT: &str = "agent --stop-pods --data agent --name n1 --allocatable cpu=2,memory=256Mi";
    let cell = Cell::without_agent();
    let mut agent = cell.serve(AGENT);
    if cell.run("wait node/n1 --for=condition=LimitsEnforced --timeout=0").code != Some(0) {
        return skip("the agent may not write cgroups here; run the tests as root");
    }
    // `tail` keeps a line in memory until it ends.
    let (grow, grown) = (cell.path("grow"), cell.path("grown"));
    let growing = format!(
        "until [ -e {} ]; do sleep 0.1; done\n{{ head -c 150m /dev/zero; touch {}; sleep 600; }} | tail",
        grow.display(),
        grown.display()
    );
    cell.apply(&[short_delay(), production(process(&cell, "web", "176Mi", &growing))]);
    let web = pid_of(&cell, "web");

    cell.apply(&[borrower(process(&cell, "filler", "160Mi", "exec sleep 600"))]);
    let filler = pid_of(&cell, "filler");
    audit::was_lent_its_room(&cell, "filler");
    assert_says(&cell.ok("describe node n1"), &["RECLAIMED BORROWED LENDABLE", "160Mi"]);
    assert_eq!((oom_score(filler), has_least_weight(filler)), ("1000".into(), true));
    assert!(oom_score(web).parse::<i32>().unwrap() < 1000 && !has_least_weight(web));

    // The next borrower would preempt this one if the node did not yet lend enough for both.
    eventually("web reserves at most 32Mi", || {
        let reserved = cell.json("get node n1")["status"]["lending"]["reserved"]["memory"].take();
        let mebibytes: u64 = reserved.as_str()?.strip_suffix("Mi")?.parse().ok()?;
        (mebibytes <= 32).then_some(())
    });

    // A new agent has to measure before it can start another borrower, and evicts none meanwhile.
    agent.signal(Signal::KILL);
    drop(agent);
    let _agent = cell.serve(AGENT);
    cell.apply(&[with(borrower(process(&cell, "small", "64Mi", "exec sleep 600")), "spec.priority", 5)]);
    let small = pid_of(&cell, "small");
    assert!(is_running(filler) && cell.json("get pod filler")["status"]["phase"] == "Running");

    cell.write("grow", "");
    cell.ok("wait pod/filler --for=delete");
    assert!(!is_running(filler));
    assert_says(&cell.ok("why pod/filler"), &["pressure"]);
    eventually("web has grown", || grown.exists().then_some(()));

    // A borrower may keep room that nobody has asked for, but a production pod does not wait for that either.
    assert!(is_running(small));
    let newcomer = "{ head -c 60m /dev/zero; sleep 600; } | tail";
    cell.apply(&[production(process(&cell, "api", "80Mi", newcomer))]);
    pid_of(&cell, "api");
    cell.ok("wait pod/small --for=delete");

    for name in ["web", "api"] {
        let status = &cell.json(&format!("get pod {name}"))["status"];
        assert_eq!((&status["phase"], &status["containerStatuses"][0]["restartCount"]), (&json!("Running"), &json!(0)));
    }
    assert!(is_running(web) && pid_of(&cell, "web") == web);
}

#[test]
fn a_fake_node_lends_by_its_pods_curves_and_the_commands_explain_it() {
    let cell = Cell::without_agent();
    let web = with(production(pod("web", idle(4))), "metadata.annotations.omega/fake-usage", "cpu=1 memory=100Mi");
    cell.apply(&[short_delay(), fake_node("n1", 4), web]);
    cell.ok("wait pod/web --for=condition=Ready");
    cell.apply(&[borrower(pod("first", idle(2)))]);
    cell.ok("wait pod/first --for=condition=Ready");
    audit::was_lent_its_room(&cell, "first");
    cell.apply(&[borrower(pod("second", idle(2)))]);
    assert_says(&cell.ok("why pod/second"), &["it borrows", "cpu to lend of the 2 needed"]);
    assert_says(&cell.run("place second n1").failure(1), &["capacity", "cpu to lend of the 2 needed"]);
    assert_eq!(audit::no_overcommit(&cell), 0);

    assert_says(&cell.run("label pod first omega/borrow-").failure(1), &["cannot start or stop borrowing"]);
    let refused = cell.try_apply(&[borrower(production(pod("both", idle(1))))]);
    assert_says(&refused.failure(1), &["omega/borrow", "never borrows"]);
    let replicas = deployment("both", 1, with(idle(1), "priorityClassName", "production"));
    cell.apply(&[with(replicas, "spec.template.metadata.labels.omega/borrow", "true")]);
    eventually("the Deployment says why", || {
        cell.ok("describe deployment both").contains("never borrows").then_some(())
    });
}
