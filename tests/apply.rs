//! `omega apply`.

use std::thread;

use serde_json::json;

use crate::harness::manifests::{config_map, deployment, fake_node, file_of, idle, job, pod, with};
use crate::harness::{Cell, assert_says, name};

#[test]
fn writes_once_and_only_what_differs() {
    let cell = Cell::store_only();
    let objects = [deployment("web", 2, idle(1)), fake_node("n1", 4)];
    assert_eq!(cell.apply(&objects), "deployment/web created\nnode/n1 created\n");
    assert_eq!(cell.revision(), 1, "one command is one transaction");
    assert_eq!(cell.apply(&objects), "deployment/web unchanged\nnode/n1 unchanged\n");
    assert_eq!(cell.revision(), 1);

    let changed = [deployment("web", 3, idle(1)), fake_node("n1", 8)];
    assert_eq!(cell.apply(&changed), "deployment/web configured\nnode/n1 configured\n");
    assert_eq!(cell.json("get deploy web")["spec"]["replicas"], 3);
    assert_eq!(cell.json("get node n1")["status"]["allocatable"]["cpu"], "8");
}

#[test]
fn removes_what_left_the_file_and_keeps_what_others_wrote() {
    let cell = Cell::store_only();
    let first = with(deployment("web", 2, idle(1)), "spec.minReadySeconds", 5);
    cell.apply(&[with(first, "metadata.labels", json!({"mine": "x"}))]);
    cell.ok("scale deploy web --replicas 7");
    cell.ok("label deploy web theirs=y");

    let mut second = deployment("web", 2, idle(1));
    second["spec"].as_object_mut().unwrap().remove("replicas");
    for result in ["configured", "unchanged"] {
        assert_eq!(cell.apply(std::slice::from_ref(&second)), format!("deployment/web {result}\n"));
    }
    let web = cell.json("get deploy web");
    assert_eq!((&web["spec"]["replicas"], &web["spec"]["minReadySeconds"]), (&json!(7), &json!(null)));
    assert_eq!((&web["metadata"]["labels"], &web["metadata"]["annotations"]), (&json!({"theirs": "y"}), &json!(null)));
}

#[test]
fn reads_folders_inside_folders_and_warns_once_for_each_kind() {
    let cell = Cell::store_only();
    let ingress = |name| json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name}});
    cell.write("tree/a/one.yaml", &file_of(&[ingress("one")]));
    cell.write("tree/b/c/two.yaml", &file_of(&[ingress("two"), ingress("three")]));
    std::os::unix::fs::symlink(cell.path("tree"), cell.path("tree/b/circle")).unwrap();
    assert_says(&cell.run("apply -f tree").failure(1), &["add -R"]);
    let applied = cell.run("apply -R -f tree");
    assert!(applied.stderr.lines().count() == 1 && applied.stderr.contains("Ingress"), "{}", applied.stderr);
    assert_eq!(applied.success().matches("created").count(), 3);
    assert_eq!(cell.ok("delete -R -f tree").matches("deleted").count(), 3);
}

#[test]
fn what_controllers_have_made_applies_unchanged() {
    let cell = Cell::without_agent();
    cell.apply(&[
        fake_node("n1", 4),
        deployment("web", 1, idle(1)),
        with(deployment("db", 1, idle(1)), "kind", "StatefulSet"),
    ]);
    cell.ok("rollout status deploy/web sts/db");
    let applied = cell.feed("apply -f -", &cell.ok("get deploy,rs,sts,pods -o yaml")).success();
    assert_eq!(applied.matches(" unchanged\n").count(), 5, "{applied}");
}

#[test]
fn what_get_prints_applies_unchanged() {
    let cell = Cell::store_only();
    cell.apply(&[fake_node("n1", 4), pod("p", with(idle(1), "nodeName", "n1")), job("j", 1, 1, idle(1))]);
    for format in ["yaml", "json"] {
        let printed = cell.ok(&format!("get nodes,pods,jobs -o {format}"));
        assert_eq!(
            cell.feed("apply -f -", &printed).success(),
            "node/n1 unchanged\npod/p unchanged\njob/j unchanged\n"
        );
    }
}

#[test]
fn reads_folders_and_files_into_a_namespace() {
    let cell = Cell::store_only();
    cell.write("folder/b.yml", &file_of(&[config_map("b", "")]));
    cell.write("folder/a.json", &config_map("a", "").to_string());
    cell.write("folder/notes.txt", "not a manifest");
    cell.write("c.yaml", &file_of(&[with(config_map("c", ""), "metadata.namespace", "shop")]));

    assert_says(&cell.run("apply -f c.yaml -n other").failure(1), &["c.yaml:2: metadata.namespace", "shop", "other"]);
    assert_says(&cell.run("apply -f folder -f folder/a.json").failure(1), &["configmap/a is also defined at"]);
    let results = cell.list("apply -f folder -f c.yaml -n shop");
    assert_eq!(results.iter().map(name).collect::<Vec<_>>(), ["a", "b", "c"]);
    assert_eq!(
        results[0],
        json!({"kind": "ConfigMap", "metadata": {"name": "a", "namespace": "shop"}, "result": "created"})
    );
    assert_eq!(cell.list("get cm -n shop").len(), 3);
}

#[test]
fn a_generated_name_is_new_each_time() {
    let cell = Cell::store_only();
    let objects = [with(job("j", 1, 1, idle(1)), "metadata", json!({"generateName": "nightly-"}))];
    let printed = [cell.apply(&objects), cell.apply(&objects)];
    let jobs = cell.list("get jobs");
    assert_eq!(jobs.len(), 2);
    assert!(jobs.iter().all(|job| printed.contains(&format!("job/{} created\n", name(job)))), "{printed:?}");
}

#[test]
fn a_refused_placement_names_the_winner_and_applies_nothing() {
    let cell = Cell::store_only();
    let pinned = |name| pod(name, with(idle(3), "nodeName", "n1"));
    cell.apply(&[pinned("first"), fake_node("n1", 4)]);
    for line in ["apply -f - --dry-run", "apply -f -"] {
        let error = cell.feed(line, &file_of(&[config_map("beside", ""), pinned("second")])).failure(1);
        assert_says(&error, &["<stdin>:4", "capacity", "pod/second", "at revision 1 (pod/first)"]);
    }
    assert_eq!(cell.ok("get pods,cm -o name"), "pod/first\n");
}

#[test]
fn a_dry_run_writes_nothing() {
    let cell = Cell::store_only();
    let printed = cell.feed("apply -f - --dry-run", &file_of(&[fake_node("n1", 1)])).success();
    assert_eq!((printed.as_str(), cell.revision()), ("node/n1 created (dry run)\n", 0));
}

#[test]
fn a_jobs_template_is_immutable() {
    let cell = Cell::store_only();
    cell.apply(&[job("j", 4, 1, idle(1))]);
    assert_eq!(cell.apply(&[job("j", 4, 2, idle(1))]), "job/j configured\n");
    assert_says(&cell.try_apply(&[job("j", 4, 2, idle(2))]).failure(1), &["<stdin>:2: spec.template", "immutable"]);
}

#[test]
fn rivals_that_apply_one_object_all_succeed() {
    let cell = &Cell::store_only();
    let printed: String = thread::scope(|scope| {
        let rival = |rival: u32| {
            move || (0..3).map(|turn| cell.apply(&[config_map("c", &format!("{rival}-{turn}"))])).collect()
        };
        let rivals: Vec<thread::ScopedJoinHandle<String>> = (0..6).map(|index| scope.spawn(rival(index))).collect();
        rivals.into_iter().map(|rival| rival.join().unwrap()).collect()
    });
    assert_eq!((printed.matches("created").count(), printed.matches("configured").count()), (1, 17));
}

#[test]
fn more_than_a_transaction_goes_in_parts_after_every_check() {
    let cell = Cell::store_only();
    let large = |index: u32| config_map(&format!("c{index}"), &format!("{index}{}", "x".repeat(1_000_000)));
    let mut objects: Vec<_> = (0..17).map(large).chain([pod("lost", with(idle(1), "nodeName", "nowhere"))]).collect();
    assert_says(&cell.try_apply(&objects).failure(1), &["nowhere"]);
    assert_eq!(cell.revision(), 0);
    objects.pop();
    assert_eq!(cell.apply(&objects).matches("created").count(), 17);
    assert_eq!(cell.revision(), 2);
}

#[test]
fn a_claim_shows_the_node_that_its_first_pod_bound_it_to() {
    let cell = Cell::store_only();
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}});
    let spec = with(idle(1), "volumes", json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]));
    let spec = with(spec, "initContainers", json!([{"name": "prepare", "image": "idle"}]));
    cell.apply(&[fake_node("n1", 4), fake_node("n2", 4), pod("a", spec.clone()), pod("b", spec)]);
    assert_says(&cell.ok("why pod/a"), &["its PersistentVolumeClaim data does not exist"]);
    cell.apply(std::slice::from_ref(&claim));
    assert_says(&cell.ok("get pvc"), &["NAME STATUS NODE AGE", "data Pending"]);
    cell.ok("place a n2");
    assert_eq!(cell.apply(&[claim]), "persistentvolumeclaim/data unchanged\n");
    assert_says(&cell.ok("get pvc"), &["data Bound n2"]);
    assert_says(&cell.ok("describe pvc/data"), &["Status: Bound", "Node: n2"]);
    assert_says(&cell.ok("describe pod/a"), &["Claims: data", "Init container prepare:", "Container main:"]);
    assert_says(&cell.run("place b n1").failure(1), &["volume", "is not n2, where persistentvolumeclaim/data is kept"]);
}
