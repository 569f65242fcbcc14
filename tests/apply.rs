//! `omega apply`.

use std::thread;

use omega_client::{Group, Uid};
use serde_json::{Value, json};

use crate::harness::library::Library;
use crate::harness::manifests::{config_map, deployment, fake_node, file_of, idle, job, pod, with};
use crate::harness::{Cell, assert_says, eventually, name};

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
    assert_says(&cell.ok("get pvc"), &["NAME STATUS NODE VOLUME", "data Pending"]);
    cell.ok("place a n2");
    assert_eq!(cell.apply(&[claim]), "persistentvolumeclaim/data unchanged\n");
    assert_says(&cell.ok("get pvc"), &["data Bound n2"]);
    assert_says(&cell.ok("describe pvc/data"), &["Status: Bound", "Node: n2"]);
    assert_says(&cell.ok("describe pod/a"), &["Claims: data", "Init container prepare:", "Container main:"]);
    assert_says(&cell.run("place b n1").failure(1), &["volume", "is not n2, where persistentvolumeclaim/data is kept"]);
}

#[test]
fn a_file_that_was_read_before_another_change_is_a_conflict() {
    let cell = Cell::store_only();
    cell.apply(&[deployment("web", 6, idle(1))]);
    let edited = |read: &Value| [with(read.clone(), "spec.minReadySeconds", 5)];
    let stale = cell.json("get deploy/web");
    cell.ok("scale deploy/web --replicas 10");
    let conflict = cell.try_apply(&edited(&stale)).failure(1);
    assert_says(&conflict, &["<stdin>:2: metadata.resourceVersion: conflict", "admin changed", "get it again"]);

    // A status report in between is no change that the file could undo.
    let (fresh, library) = (cell.json("get deploy/web"), Library::connect(&cell));
    let uid = Uid(fresh["metadata"]["uid"].as_str().unwrap().parse().unwrap());
    library
        .runtime
        .block_on(library.client.commit_group(Group::new().set_status(uid, json!({"replicas": 1}))))
        .unwrap();
    assert_eq!(cell.apply(&edited(&fresh)), "deployment/web configured\n");
    assert_eq!(cell.apply(&edited(&fresh)), "deployment/web unchanged\n");
    let from_elsewhere = with(fresh.clone(), "metadata.resourceVersion", "123456");
    assert_says(&cell.try_apply(&[from_elsewhere]).failure(1), &["has never had the version"]);

    cell.ok("delete deploy/web");
    assert_eq!(cell.apply(std::slice::from_ref(&fresh)), "deployment/web created\n");
    assert_says(&cell.try_apply(&edited(&fresh)).failure(1), &["metadata.uid: conflict"]);
}

#[test]
fn an_autoscalers_count_stays_whatever_the_file_says() {
    let cell = Cell::store_only();
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "scaler"},
        "spec": {"scaleTargetRef": target, "maxReplicas": 8},
    });
    cell.apply(&[deployment("web", 8, idle(1))]);
    for (stated, expected, warns) in [(None, 8, false), (Some(1), 8, true), (Some(0), 0, false), (Some(2), 2, false)] {
        let outcome =
            cell.try_apply(&[with(deployment("web", 0, idle(2)), "spec.replicas", stated), autoscaler.clone()]);
        assert_eq!(outcome.stderr.contains("horizontalpodautoscaler/scaler"), warns, "{outcome:?}");
        assert_eq!(cell.json("get deploy/web")["spec"]["replicas"], expected, "{stated:?}");
    }
}

#[test]
fn a_file_gives_the_same_template_after_a_rollback() {
    let cell = Cell::without_agent();
    let old = with(with(idle(1), "nodeSelector.disk", "old"), "terminationGracePeriodSeconds", 5);
    let template_after = |spec: Value| {
        cell.apply(&[deployment("web", 0, spec)]);
        cell.ok("rollout status deploy/web");
        cell.json("get deploy/web")["spec"]["template"].take()
    };
    template_after(old);
    let first = template_after(idle(1));
    cell.ok("rollout undo deploy/web");
    assert_eq!(template_after(idle(1)), first);
}

#[test]
fn the_cells_settings_go_only_when_asked_for() {
    let cell = Cell::store_only();
    let config =
        |spec| json!({"apiVersion": "omega/v1", "kind": "CellConfig", "metadata": {"name": "default"}, "spec": spec});
    let network = json!({"podRange": "10.8.0.0/16"});
    cell.apply(&[config(json!({"network": network})), fake_node("n1", 4), pod("a", with(idle(1), "nodeName", "n1"))]);
    assert_says(
        &cell.try_apply(&[config(json!({"reclaimAfterSeconds": 10}))]).stderr,
        &["keeps spec.network.podRange"],
    );
    assert_eq!(cell.json("get cellconfig/default")["spec"], json!({"network": network, "reclaimAfterSeconds": 10}));

    assert_says(&cell.run("delete cellconfig/default").failure(1), &["spec.network", "1 running pod", "--force"]);
    let forced = cell.run("delete cellconfig/default --force");
    assert_says(&forced.stderr, &["goes back to the defaults"]);
    assert_eq!(forced.success(), "cellconfig/default deleted\n");
}

#[test]
fn kinds_that_differ_only_in_case_are_told_apart() {
    let cell = Cell::store_only();
    let thing = |kind: &str| json!({"apiVersion": "example.org/v1", "kind": kind, "metadata": {"name": "main"}});
    let awaited = cell.spawn("wait database/main --for=create");
    eventually("the command finds no such kind", || awaited.stderr().contains("knows no kind").then_some(()));
    cell.apply(&[thing("database")]);
    awaited.finish().success();
    assert_eq!(cell.json("get Databases main")["kind"], "database");

    cell.apply(&[thing("Database")]);
    assert_eq!(cell.ok("delete databases --all").lines().count(), 1);
    assert_eq!(cell.json("get database main")["kind"], "Database");
}

#[test]
fn a_claim_in_use_shows_what_keeps_it() {
    let cell = Cell::store_only();
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}});
    let spec = with(idle(1), "volumes", json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]));
    cell.apply(&[fake_node("n1", 4), claim, pod("a", with(spec.clone(), "nodeName", "n1")), pod("b", spec)]);
    let waited = cell.run("delete pvc/data --timeout 100ms");
    assert_says(&waited.stderr, &["persistentvolumeclaim/data still exists; pod/a uses it", "goes with the last pod"]);
    assert_says(&cell.ok("get pvc"), &["data Terminating n1"]);
    assert_says(&cell.ok("describe pvc/data"), &["Used by: pod/a"]);
    assert_eq!(cell.json("why b")["waiting"]["reasons"][1]["code"], "ClaimDeleted");
    cell.ok("delete pod/a pvc/data --force");
    assert_eq!(cell.ok("get pvc -o name"), "");
}

#[test]
fn a_pod_is_bound_by_the_limits_in_its_own_file_and_shows_its_gate() {
    let cell = Cell::store_only();
    let bare = json!({"containers": [{"name": "main", "image": "idle"}], "schedulingGates": [{"name": "a.io/go"}]});
    let range = json!({
        "apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "r"},
        "spec": {"limits": [{"type": "Container", "default": {"cpu": "2"}}]},
    });
    let quota = json!({
        "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"},
        "spec": {"hard": {"limits.cpu": "3", "configmaps": "1"}},
    });
    let mut objects = vec![pod("a", bare), config_map("c", ""), range, quota, config_map("d", "")];
    assert_says(&cell.try_apply(&objects).failure(1), &["configmap/d", "resourcequota/q"]);
    objects.pop();
    cell.apply(&objects);
    assert_eq!(cell.apply(&objects).matches("unchanged").count(), 4);
    assert_says(&cell.ok("get pods,quota -o wide"), &["SchedulingGated", "cpu=2", "configmaps=1/1,limits.cpu=0/3"]);
    assert_says(&cell.ok("why a"), &["it has the scheduling gate"]);
}
