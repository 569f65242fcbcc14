//! A faulty scheduler breaks no rule, stalls nobody, and shows in `omega get schedulers`.

use std::sync::mpsc::{Receiver, channel};

use omega_client::{Group, Plan, Rule, Scheduler};
use serde_json::{Value, json};

use crate::harness::library::Library;
use crate::harness::manifests::{deployment, fake_node, idle, pod, with};
use crate::harness::{Cell, assert_says, audit, eventually, name};

struct Faulty<F>(F);

impl<F: FnMut(&mut Plan) + Send + 'static> Scheduler for Faulty<F> {
    fn schedule(&mut self, plan: &mut Plan) {
        self.0(plan);
    }
}

/// `n1` is full and `n2` is empty. The pod `stray` waits for the scheduler `faulty`.
fn cell_with_a_full_node() -> (Cell, Library) {
    let cell = Cell::without_agent();
    let roomy = with(fake_node("n2", 104), "status.allocatable.memory", "128Gi");
    let stray = pod("stray", with(idle(1), "schedulerName", "faulty"));
    cell.apply(&[fake_node("n1", 4), roomy, pod("hog", with(idle(4), "nodeName", "n1")), stray]);
    let library = Library::connect(&cell);
    (cell, library)
}

fn others_get_on(cell: &Cell) {
    cell.apply(&[deployment("web", 100, idle(1))]);
    cell.ok("wait deploy/web --for=condition=Available --timeout=55s");
    assert_eq!(audit::no_overcommit(cell), 4000);
    let service = cell.json("get scheduler service")["status"].take();
    assert_eq!((&service["state"], &service["problems"]), (&json!("Active"), &json!([])));
}

fn status_once(cell: &Cell, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(what, || Some(cell.json("get scheduler faulty")["status"].take()).filter(&holds))
}

#[test]
fn one_that_always_picks_a_full_node_is_named_with_the_node_and_can_be_paused() {
    let (cell, mut library) = cell_with_a_full_node();
    let n1 = library.node("n1");
    library.start("faulty", Faulty(move |plan: &mut Plan| plan.ready().iter().for_each(|pod| _ = plan.place(pod, n1))));
    others_get_on(&cell);

    let status = status_once(&cell, "it reports its refusals", |status| status["problems"] != json!([]));
    let report = &status["instances"][0]["report"];
    assert_eq!(report["planning"]["byNode"]["n1"], report["planning"]["conflicts"]);
    assert!(report["rounds"].as_u64().unwrap() < 100, "retries back off: {report}");
    let why = ["faulty was refused", "times on n1 in its own plan", "rule capacity: pod/stray cannot go on n1"];
    assert_says(&cell.ok("get schedulers"), &why);
    assert_says(&cell.ok("why stray"), &why);

    cell.ok("scheduler pause faulty");
    assert_says(&cell.ok("get schedulers"), &["faulty Paused 1", "service Active 1", "faulty is paused, with 1 pod"]);
    cell.ok("delete pod hog");
    cell.ok("run later --image idle");
    cell.ok("wait pod/later --for=placed");
    assert!(cell.json("get pod stray")["spec"]["nodeName"].is_null());
    cell.ok("scheduler resume faulty");
    cell.ok("wait pod/stray --for=jsonpath={.spec.nodeName}=n1");
}

#[test]
fn one_that_panics_shows_its_last_words() {
    let (cell, mut library) = cell_with_a_full_node();
    let n2 = library.node("n2");
    library.start(
        "faulty",
        Faulty(move |plan: &mut Plan| {
            plan.ready().iter().for_each(|pod| plan.place(pod, n2).unwrap());
            panic!("no rack\u{1b}[2J for it");
        }),
    );
    others_get_on(&cell);
    status_once(&cell, "it reports the panic", |status| status["state"] == "Panicking");
    assert_says(&cell.ok("get schedulers"), &["faulty Panicking", "last with: no rack\\u{1b}[2J for it"]);
}

#[test]
fn one_that_hangs_shows_as_stuck_until_it_returns() {
    let (cell, mut library) = cell_with_a_full_node();
    let (release, released): (_, Receiver<()>) = channel();
    library.start("faulty", Faulty(move |_: &mut Plan| _ = released.recv()));
    others_get_on(&cell);
    status_once(&cell, "it counts as stuck", |status| status["state"] == "Stuck");
    assert_says(&cell.ok("get schedulers"), &["faulty Stuck", "faulty is stuck: one round has run for"]);
    drop(release);
    status_once(&cell, "it is well again", |status| status["state"] == "Active");
}

#[test]
fn one_that_says_that_it_is_slow_is_not_stuck() {
    struct Solver(Receiver<()>);
    impl Scheduler for Solver {
        fn schedule(&mut self, _: &mut Plan) {
            _ = self.0.recv();
        }

        fn round_time(&self) -> std::time::Duration {
            std::time::Duration::from_secs(3600)
        }
    }
    let (cell, mut library) = cell_with_a_full_node();
    let ((_solve, solved), (_release, released)) = (channel(), channel::<()>());
    library.start("solver", Solver(solved));
    library.start("faulty", Faulty(move |_: &mut Plan| _ = released.recv()));
    // The solver began its round first, so by now it has been in it for longer.
    status_once(&cell, "it counts as stuck", |status| status["state"] == "Stuck");
    assert_says(&cell.ok("get schedulers"), &["solver Active"]);
}

#[test]
fn one_that_leaves_a_pod_waiting_tells_only_those_who_may_see_the_pod() {
    let (cell, mut library) = cell_with_a_full_node();
    let wait = |plan: &mut Plan| plan.ready().iter().for_each(|pod| plan.leave_waiting(pod, "it's \u{1b}[2Jday", None));
    library.start("faulty", Faulty(wait));
    let says = "its scheduler leaves it waiting: it's \\u{1b}[2Jday";
    eventually("why has the words", || cell.ok("why stray").contains(says).then_some(()));
    cell.ok("credential issue own --role user -n default");
    cell.ok("credential issue other --role user -n shop");
    assert_says(&cell.ok("--config own.conf why stray"), &[says]);
    assert_says(&cell.run("--config own.conf delete schedulernotes faulty").failure(1), &["denied"]);
    assert!(!cell.run("--config other.conf get schedulernotes -A -o json").stdout.contains("day"));
}

#[test]
fn one_that_goes_round_its_plan_is_refused_by_the_store() {
    let (cell, library) = cell_with_a_full_node();
    let place = |node| Group::new().place(library.pod("stray"), library.node(node));
    for _ in 0..5 {
        assert_eq!(library.decide("thief", place("n2")).unwrap_err().rule(), Rule::Ownership);
        assert_eq!(library.decide("faulty", place("n1")).unwrap_err().rule(), Rule::Capacity);
    }
    others_get_on(&cell);
    let admin = cell.json("get pod hog")["status"]["placement"]["author"].as_str().unwrap().to_owned();
    assert_says(
        &cell.ok("get schedulers"),
        &[
            &format!("faulty NotRunning 0 0 <none> 1 0 5 capacity=5 {admin}=5"),
            "faulty is not running, with 1 pod waiting",
            "faulty was refused 5 times on n1 by the store; last by rule capacity",
            "thief was refused 5 times on n2 by the store; last by rule ownership",
        ],
    );
    assert_eq!(cell.json("why stray")["refused"], 10);
}

#[test]
fn each_instance_is_shown_on_request() {
    let cell = Cell::without_agent().with("scheduler service");
    cell.apply(&[fake_node("n1", 4), deployment("web", 3, idle(1))]);
    let instances = eventually("both instances report, and one has placed the pods", || {
        let instances = cell.json("get scheduler service")["status"]["instances"].take();
        (instances[0]["report"]["store"]["commits"] == 3 && instances[1]["report"].is_object()).then_some(instances)
    });
    let rows =
        [(0, "Active"), (1, "Standby")].map(|(at, word)| format!("{} {word}", instances[at]["id"].as_str().unwrap()));
    for line in ["get schedulers -o wide", "describe scheduler service"] {
        assert_says(&cell.ok(line), &["COMMITS CONFLICTS RETRIES FALLBACKS BY-RULE", &rows[0], &rows[1]]);
    }
    assert_says(&cell.ok("get schedulers"), &["batch Active 1 0", "service Active 2 1"]);
    assert_eq!(cell.list("get schedulers").iter().map(name).collect::<Vec<_>>(), ["batch", "service"]);
    assert_eq!(cell.ok("get scheduler/batch -o name"), "scheduler/batch\n");
    assert_says(&cell.run("get scheduler nosuch").failure(1), &["scheduler/nosuch not found"]);
    assert_says(&cell.run("get schedulers,nodes").failure(2), &["by themselves"]);
}
