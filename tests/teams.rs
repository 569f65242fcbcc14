//! What one team can see of another, and do to it.

use std::time::Duration;

use omega_client::{Group, Key};
use serde_json::{Value, json};

use crate::harness::library::Library;
use crate::harness::manifests::{deployment, fake_node, file_of, gpu_node, idle, job, pod, with, with_gpus};
use crate::harness::{Cell, Outcome, assert_says, eventually, name};

/// The closed namespace, and a part of the name of everything in it.
const CLOSED: &str = "covert";

/// Adds the user `ann`, whose namespace is `shop`.
fn with_user(cell: Cell) -> Cell {
    cell.ok("credential issue ann --role user -n shop");
    cell
}

fn apply_as(cell: &Cell, user: &str, objects: &[Value]) -> Outcome {
    cell.feed(&format!("--config {user}.conf apply -n shop -f -"), &file_of(objects))
}

fn apply_in(cell: &Cell, namespace: &str, objects: &[Value]) {
    cell.feed(&format!("apply -n {namespace} -f -"), &file_of(objects)).success();
}

fn priority_class(name: &str, value: i32) -> Value {
    json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value})
}

fn of_class(class: &str) -> Value {
    with(idle(1), "priorityClassName", class)
}

#[test]
fn a_user_asks_only_for_the_priorities_that_it_was_given() {
    let cell = with_user(Cell::store_only());
    cell.apply(&[priority_class("high", 1000)]);
    cell.ok("credential issue ops --role user -n shop --max-priority production");
    assert_says(&cell.ok("credential list"), &["ok production"]);
    assert_says(&cell.run("credential issue a --role user -n shop --max-priority nosuch").failure(1), &["nosuch"]);
    assert_says(&cell.run("credential issue a --role viewer --max-priority high").failure(1), &["only a user"]);

    for (case, (spec, allowed)) in [
        (idle(1), "ann ops"),
        (of_class("high"), "ann ops"),
        (with(of_class("high"), "priority", 1000), "ann ops"),
        (with(idle(1), "priority", 0), "ann ops"),
        (with(idle(1), "priority", 999), "ops"),
        (of_class("production"), "ops"),
        (of_class("system-node-critical"), ""),
        (with(idle(1), "priority", 2_100_000_000), ""),
        (with(of_class("later"), "priority", 5), ""),
    ]
    .into_iter()
    .enumerate()
    {
        for user in ["ann", "ops"] {
            let name = format!("{user}-{case}");
            let tasks = json!({"tasks": [{"template": {"spec": spec}}]});
            let custom = json!({"apiVersion": "a.io/v1", "kind": "Run", "metadata": {"name": name}, "spec": tasks});
            for object in [pod(&name, spec.clone()), job(&name, 1, 1, spec.clone()), custom] {
                let outcome = apply_as(&cell, user, &[object]);
                assert_eq!(outcome.code == Some(0), allowed.contains(user), "{user} {spec}: {outcome:?}");
                assert_eq!(outcome.stderr.contains("denied"), !allowed.contains(user), "{outcome:?}");
            }
        }
    }
}

#[test]
fn a_user_gets_no_more_pods_from_an_admins_production_workload() {
    let cell = with_user(Cell::without_agent());
    apply_in(&cell, "shop", &[fake_node("n1", 8), deployment("db", 1, of_class("production"))]);
    cell.ok("rollout status -n shop deploy/db");
    let denied =
        |line: &str| assert_says(&cell.run(&format!("--config ann.conf {line}")).failure(1), &["--max-priority"]);
    denied("scale -n shop deploy/db --replicas 8");
    denied("label -n shop pods --all app-");

    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "db"});
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "more"},
        "spec": {"scaleTargetRef": target, "minReplicas": 8, "maxReplicas": 8},
    });
    apply_as(&cell, "ann", &[autoscaler]).success();
    cell.ok("wait -n shop hpa/more --for=condition=AbleToScale=False");
    assert_eq!(cell.json("get -n shop deploy/db")["spec"]["replicas"], 1);

    apply_as(&cell, "ann", &[deployment("db", 1, idle(1))]).success();
    cell.ok("rollout status -n shop deploy/db");
    denied("rollout undo -n shop deploy/db");
}

#[test]
fn no_change_of_the_classes_lifts_a_users_template_above_its_limit() {
    let cell = with_user(Cell::store_only());
    cell.apply(&[priority_class("high", 1000), priority_class("monitoring", 5)]);
    let specs = [("a", of_class("high")), ("b", idle(1)), ("c", of_class("monitoring"))];
    apply_as(&cell, "ann", &specs.map(|(name, spec)| deployment(name, 1, spec))).success();

    let default = with(priority_class("all", 2_000_000_000), "globalDefault", true);
    let threshold = json!({
        "apiVersion": "omega/v1", "kind": "CellConfig", "metadata": {"name": "default"},
        "spec": {"productionPriority": 500},
    });
    for (change, lifted) in [(priority_class("high", 2_000_000_000), "a"), (default.clone(), "b"), (threshold, "a")] {
        assert_says(&cell.try_apply(&[change]).failure(1), &[&format!("deployment/shop/{lifted}"), "--max-priority"]);
    }
    // The built-in class of that name would come back.
    assert_says(&cell.run("delete pc monitoring").failure(1), &["deployment/shop/c"]);
    cell.apply(&[priority_class("high", 2000)]);
    cell.ok("delete pc high");
    assert_says(&cell.try_apply(&[priority_class("high", 2_000_000_000)]).failure(1), &["deployment/shop/a"]);

    cell.ok("delete -n shop deploy/b");
    cell.apply(&[default]);
    assert_says(
        &apply_as(&cell, "ann", &[pod("plain", idle(1))]).failure(1),
        &["2000000000", "lower priorityClassName"],
    );
}

/// The output of one of `ann`'s commands, which must name nothing of the closed namespace.
#[track_caller]
fn told(outcome: Outcome) -> String {
    let text = outcome.stdout + &outcome.stderr;
    assert!(!text.contains(CLOSED), "{text}");
    text
}

#[test]
fn a_user_is_told_that_a_full_cell_is_full() {
    let cell = with_user(Cell::without_agent());
    let ask = |line: &str| told(cell.run(&format!("--config ann.conf {line}")));
    apply_in(&cell, CLOSED, &[gpu_node("n1", 8)]);
    let mut watch = cell.spawn("--config ann.conf get nodes --watch");
    watch.await_line("n1");
    apply_in(&cell, CLOSED, &[deployment(CLOSED, 8, with_gpus(1))]);
    cell.ok(&format!("rollout status -n {CLOSED} deploy/{CLOSED}"));
    let full_at = cell.revision();
    eventually("the watch shows the full node", || watch.stdout().contains("8/8").then_some(()));

    let dry_run = |spec| {
        told(cell.feed("--config ann.conf apply -n shop --dry-run -f -", &file_of(&[deployment("web", 1, spec)])))
    };
    assert_says(&dry_run(with_gpus(1)), &["Would leave 1 pod waiting", "0 of 1 nodes fit"]);
    cell.apply(&[priority_class("high", 1000)]);
    let urgent = with(with_gpus(1), "priorityClassName", "high");
    assert_says(&dry_run(urgent), &["Would place 1 pod", "up to 8 pods of other namespaces"]);
    assert_says(&dry_run(of_class("production")), &["may not write deployment/shop/web"]);

    apply_as(&cell, "ann", &[pod("mine", with_gpus(1))]).success();
    for line in ["why", "describe", "wait --for=placed --timeout 0s"] {
        assert_says(&ask(&format!("{line} -n shop pod/mine")), &["0 of 1 nodes fit", "less than 1 nvidia.com/gpu"]);
    }
    assert_says(&ask("why -n shop pod/mine --all-nodes"), &["with a pod of another namespace in the way"]);
    assert_says(&ask("get nodes"), &["8/110 8/8"]);
    assert_says(&ask(&format!("get nodes --at {full_at}")), &["8/110 8/8"]);
    assert_says(&ask("wait node/n1 --for=jsonpath={.status.used.pods}=8"), &["condition met"]);
    assert_says(&ask("describe node n1"), &["8 pods of other namespaces"]);
    assert_eq!(
        ask("get nodes,pods,pdb -A -o name"),
        "node/n1
pod/mine
"
    );
    assert_eq!(
        cell.json("--config ann.conf get node n1")["status"]["used"],
        cell.json("get node n1")["status"]["used"]
    );
}

#[test]
fn a_user_does_not_learn_who_took_its_room() {
    let cell = with_user(Cell::store_only());
    let ask = |line: &str| told(cell.run(&format!("--config ann.conf {line}")));
    apply_in(&cell, CLOSED, &[fake_node("n1", 2), pod(CLOSED, with(idle(2), "priority", 5))]);
    apply_as(&cell, "ann", &[pod("runs", idle(1)), pod("waits", idle(1))]).success();
    cell.ok("place -n shop runs n1");
    let mut watch = cell.spawn("--config ann.conf get pods -n shop --watch -o json");
    watch.await_line("{");

    let library = Library::connect(&cell);
    let uid = |namespace, name| {
        library.runtime.block_on(library.client.get(&Key::pod(namespace, name))).unwrap().unwrap().uid()
    };
    let (theirs, runs, waits, n1) =
        (uid(CLOSED, CLOSED), uid("shop", "runs"), uid("shop", "waits"), library.node("n1"));
    library.decide("service", Group::new().hold(theirs, n1, Duration::from_secs(60))).unwrap();
    assert_says(&ask("why -n shop waits"), &["room on n1 is held for a pod of another namespace"]);
    assert!(library.decide("service", Group::new().place(waits, n1)).unwrap_err().message().contains(CLOSED));
    library.decide("service", Group::new().preempt(runs, theirs).place(theirs, n1)).unwrap();
    library.decide("service", Group::new().preempt(theirs, waits).place(waits, n1)).unwrap_err();
    let campaign = library.client.campaign("covert.leader", "a", Duration::from_secs(60));
    let _leadership = library.runtime.block_on(campaign).unwrap();

    assert_says(&ask("why -n shop waits"), &["holds room for a pod of another namespace,", "cannot preempt a pod of"]);
    assert_says(&ask("why -n shop runs"), &["preempted for a pod of another namespace"]);
    for line in ["get pods,leases -A -o json", "describe pods -n shop", "txn list", "txn export"] {
        assert_says(&ask(line), &["runs"]);
    }
    eventually("the watch shows the preemption", || watch.stdout().contains("beneficiary").then_some(()));
    assert!(!watch.stdout().contains(CLOSED), "{}", watch.stdout());
    assert_eq!(cell.json("get pod -n shop runs")["status"]["stop"]["beneficiary"]["name"], CLOSED);
    assert_eq!(name(&cell.list("get leases")[0]), "election.covert.leader");
}
