//! The runtimes with the built-in controllers, or in a live cell: limits, panics and throttling.

use futures_util::future::join_all;
use omega_client::testing::TestCell;
use omega_client::{Author, Body, Controller, Draft, Group, Key, Object, Pass, Role, Transaction};
use serde_json::{Value, json};

use crate::harness::library::Library;
use crate::harness::manifests::{deployment, idle, job, with};
use crate::harness::tools::http;
use crate::harness::{Cell, eventually};

fn widget(namespace: &str, name: &str) -> Draft {
    Draft::new(Key::new("Widget", namespace, name), Body::default())
}

#[test]
fn a_namespace_goes_in_parts_if_deleting_its_workloads_takes_too_many_steps_and_otherwise_at_once() {
    // A Deployment that goes takes no step for the budgets of the others, so 2,000 steps are enough.
    for (steps, is_split) in [(100, true), (2000, false)] {
        let mut cell = TestCell::new();
        cell.add_controllers(omega_controllers::all());
        cell.apply("{apiVersion: v1, kind: Namespace, metadata: {name: large}}");
        for name in (0..150).map(|index| format!("web{index}")) {
            let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": name}}});
            let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}});
            for object in [deployment(&name, 1, idle(1)), with(budget, "spec", spec)] {
                cell.apply(&with(object, "metadata.namespace", "large").to_string());
            }
        }
        assert_eq!(cell.settle().state().list("Pod").len(), 150);

        let namespace = cell.object("Namespace", "large").uid();
        cell.limit_steps(steps).commit(Group::new().delete(namespace)).unwrap();
        assert!(cell.settle().state().object(namespace).is_none() && cell.state().list("Pod").is_empty());
        assert_eq!(cell.refusals().iter().any(|refusal| refusal.is_out_of_steps()), is_split);
    }
}

#[test]
fn a_controller_that_panics_on_one_object_goes_on_with_the_others() {
    struct Fragile;

    impl Controller for Fragile {
        fn name(&self) -> &str {
            "fragile"
        }

        fn handles(&self, object: &Object) -> bool {
            object.key().kind == "Widget"
        }

        fn reconcile(&mut self, pass: &mut Pass) {
            assert!(pass.object().name() != "bad", "a bad widget");
            pass.set_status(json!({"seen": true}));
        }
    }
    let cell = Cell::store_only();
    let Library { client, runtime, .. } = &Library::connect(&cell);
    let _running = runtime.block_on(client.start_controllers(vec![Box::new(Fragile)])).unwrap();
    let create = |name| runtime.block_on(client.commit_group(Group::new().create(widget("default", name)))).unwrap();
    let status = |name: &str| cell.json(&format!("get widget {name}"))["status"].clone();

    create("bad");
    eventually("the panic shows", || (status("bad")["conditions"][0]["reason"] == "Panicked").then_some(()));
    create("good");
    eventually("the next is reconciled", || (status("good")["seen"] == true).then_some(()));
}

#[test]
fn a_namespace_that_has_used_up_its_allowance_holds_up_no_other() {
    let cell = Cell::unstarted();
    let store = cell.serve("store --data data --listen 127.0.0.1:0 --metrics 127.0.0.1:0 --log-format json");
    let _controllers = cell.serve("controllers");
    let Library { client, runtime, .. } = &Library::connect(&cell);

    cell.apply(&[json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "greedy"}})]);
    // Refusals use up an allowance far more cheaply than 512 MiB of pods. These go on until the test ends.
    let shared = client.acting_as(Author::new(Role::Controller, "job-controller"));
    let refused = Transaction::from(Group::new().create(widget("greedy", "twice")).create(widget("greedy", "twice")));
    runtime.spawn(async move {
        loop {
            join_all((0..32).map(|_| shared.commit(refused.clone()))).await;
        }
    });
    let first_line: Value = serde_json::from_str(store.stderr().lines().next().unwrap()).unwrap();
    let series = r#"omega_store_throttled_seconds_total{author="job-controller",namespace="greedy"} "#;
    eventually("the namespace is seconds in debt", || {
        let (_, _, metrics) = http(first_line["address"].as_str().unwrap(), "GET /metrics", "");
        metrics.lines().find_map(|line| line.strip_prefix(series)?.parse::<f64>().ok()).filter(|debt| *debt > 3.0)
    });

    let job_in = |namespace: &str, pods| with(job("j", pods, pods, idle(1)), "metadata.namespace", namespace);
    let status = |namespace: &str| cell.json(&format!("get job j -n {namespace}"))["status"].clone();
    cell.apply(&[job_in("greedy", 1500)]);
    eventually("its Job says so", || (status("greedy")["conditions"][0]["type"] == "Throttled").then_some(()));
    cell.apply(&[job_in("modest", 2)]);
    eventually("the other Job has its pods", || (status("modest")["active"] == 2).then_some(()));
    assert_eq!(status("modest")["conditions"], json!([]));
}
