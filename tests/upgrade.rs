//! What the last release stored and ran, under this one. `scripts/last-release` builds that release.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::manifests::{config_map, deployment, fake_node, gang, idle, job, pod, script, with};
use crate::harness::members::{Members, free_address};
use crate::harness::tools::tool;
use crate::harness::writers::Writers;
use crate::harness::{Cell, LAST_RELEASE, Outcome, Process, THIS_BUILD, assert_says, audit, eventually};

const NAMESPACE: &str = "shop";
const KINDS: [&str; 16] = [
    "namespaces",
    "nodes",
    "pods",
    "deployments",
    "replicasets",
    "statefulsets",
    "jobs",
    "cronjobs",
    "podgroups",
    "persistentvolumeclaims",
    "configmaps",
    "secrets",
    "resourcequotas",
    "poddisruptionbudgets",
    "limitranges",
    "networkpolicies",
];

/// A cell whose commands are those of the last release.
fn cell_of_the_last_release() -> Option<Cell> {
    let mut cell = Cell::unstarted();
    cell.binary = tool(LAST_RELEASE)?;
    Some(cell)
}

fn object(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn in_namespace(namespace: &str, objects: impl IntoIterator<Item = Value>) -> Vec<Value> {
    objects.into_iter().map(|object| with(object, "metadata.namespace", namespace)).collect()
}

/// Starts workloads of every sort, among them what only the last release takes, and waits until their pods run.
fn fill(cell: &Cell) {
    let mut database = with(deployment("db", 2, idle(1)), "kind", "StatefulSet");
    database["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": {}}]);
    let nightly = json!({"schedule": "0 3 29 2 *", "jobTemplate": {"spec": job("nightly", 1, 1, idle(1))["spec"]}});
    let budget = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}});
    let objects = [
        deployment("web", 3, idle(1)),
        database,
        with(job("indexed", 3, 3, idle(1)), "spec.completionMode", "Indexed"),
        object("batch/v1", "CronJob", "nightly", nightly),
        pod("gated", with(idle(1), "schedulingGates", json!([{"name": "approval"}]))),
        config_map("settings", "1"),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"key": "value"}}),
        object("v1", "ResourceQuota", "quota", json!({"hard": {"cpu": 50, "nvidia.com/gpu": 1}})),
        object("v1", "LimitRange", "unreadable", json!({"limits": [{"type": "Planet"}]})),
        object("policy/v1", "PodDisruptionBudget", "web", budget),
        object("networking.k8s.io/v1", "NetworkPolicy", "closed", json!({"podSelector": {}})),
    ];
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
    cell.apply(&[namespace, fake_node("n1", 8), fake_node("n2", 8)]);
    cell.apply(&in_namespace(NAMESPACE, objects.into_iter().chain(gang("train", 2, idle(1)))));
    eventually("all pods run", || (running_pods(cell).len() == 11).then_some(()));
    cell.ok(&format!("credential issue ann --role user --namespace {NAMESPACE}"));
}

/// The uid and node of each.
fn running_pods(cell: &Cell) -> BTreeSet<(String, String)> {
    let pods = cell.list(&format!("get pods -n {NAMESPACE}"));
    let running = pods.iter().filter(|pod| pod["status"]["phase"] == "Running");
    running.map(|pod| (pod["metadata"]["uid"].to_string(), pod["spec"]["nodeName"].to_string())).collect()
}

/// Every object, the journal up to `revision`, and the pods halfway through it.
fn contents(cell: &Cell, revision: u64) -> Vec<Value> {
    let objects = KINDS.map(|kind| cell.list(&format!("get {kind} -A")));
    assert!(objects.iter().all(|list| !list.is_empty()), "the cell has something of every kind");
    let mut journal = audit::revisions_have_no_gap(cell);
    journal.retain(|entry| entry["revision"].as_u64().unwrap() <= revision);
    assert_eq!(journal.len() as u64, revision);
    [objects.concat(), journal, cell.list(&format!("get pods -A --at {}", revision / 2))].concat()
}

fn serve_this_build(cell: &Cell, line: &str) -> Process {
    let mut part = Process::start(cell.command_of(Path::new(THIS_BUILD), line), "");
    part.await_line("ready");
    part
}

fn this_build(cell: &Cell, line: &str, input: &str) -> Outcome {
    Process::start(cell.command_of(Path::new(THIS_BUILD), line), input).finish()
}

fn await_newest_rules(cell: &Cell) {
    let is_newest = |version: &Value| version["spec"]["version"] == omega_cell::RULES_VERSION;
    eventually("the rules are raised", || cell.list("get rulesversion").iter().any(is_newest).then_some(()));
}

/// Runs this build's controllers and schedulers, and returns them. They must make a new pod, and replace none of the
/// `running` ones.
fn assert_work_goes_on(cell: &Cell, running: &BTreeSet<(String, String)>) -> [Process; 3] {
    let parts = ["controllers", "scheduler batch", "scheduler service"].map(|line| serve_this_build(cell, line));
    cell.ok(&format!("--config ann.conf scale deployment/web --replicas 4 -n {NAMESPACE}"));
    this_build(cell, &format!("rollout status deployment/web -n {NAMESPACE}"), "").success();
    let now = running_pods(cell);
    assert!(now.is_superset(running) && now.len() == running.len() + 1, "{running:?} became {now:?}");
    parts
}

/// Starts an Indexed Job and a StatefulSet of two real processes each, in the namespace `name`. Each process notes its
/// host name and its index in the file `name` when it starts.
fn start_processes(cell: &Cell, name: &str) {
    let notes = cell.path(name);
    let path = cell
        .write(&format!("{name}.sh"), &format!("echo $HOSTNAME:$JOB_COMPLETION_INDEX >> {notes:?}; exec sleep 600"));
    let spec = with(script(&path, 1), "nodeSelector", json!({"kubernetes.io/hostname": "real"}));
    let set = with(deployment("set", 2, with(spec.clone(), "restartPolicy", "Always")), "kind", "StatefulSet");
    let indexed = with(job("indexed", 2, 2, spec), "spec.completionMode", "Indexed");
    cell.apply(&in_namespace(name, [set, indexed]));
    eventually("the processes start", || (started_processes(cell, name).len() == 4).then_some(()));
}

fn started_processes(cell: &Cell, name: &str) -> Vec<String> {
    let notes = std::fs::read_to_string(cell.path(name)).unwrap_or_default();
    let mut lines = Vec::from_iter(notes.lines().map(String::from));
    lines.sort();
    lines
}

#[test]
fn a_data_folder_and_a_backup_of_the_last_release_open_whole() {
    let Some(cell) = cell_of_the_last_release() else { return };
    let address = free_address();
    let up = cell.serve(&format!("up --data data --listen {address} --without agent"));
    fill(&cell);
    drop(up);
    // Alone, the store writes nothing but the ends of leases, and `kill -9` leaves the last write only in its log.
    let store = cell.serve(&format!("store --data data --listen {address}"));
    cell.apply(&[config_map("last", "1")]);
    let (revision, running) = (cell.revision(), running_pods(&cell));
    let stored = contents(&cell, revision);
    cell.ok("backup cell.backup");
    store.kill();

    let restore = cell.command_of(Path::new(THIS_BUILD), "restore cell.backup --data restored");
    Process::start(restore, "").finish().success();
    for folder in ["data", "restored"] {
        let _store = serve_this_build(&cell, &format!("store --data {folder} --listen {address}"));
        // The old command line reads both times, so that a difference can only be one of the data.
        await_newest_rules(&cell);
        assert_eq!(contents(&cell, revision), stored, "{folder}");
        assert_work_goes_on(&cell, &running);
    }
}

/// Writes what the two versions of the rules judge differently, each in a namespace of its own.
fn write_what_the_rules_differ_on(cell: &Cell, round: u64) -> [Outcome; 3] {
    let range = json!({"limits": [{"type": "Container", "max": {"cpu": "500m"}}]});
    let gated = with(with(idle(0), "schedulingGates", json!([{"name": "approval"}])), "nodeName", "n1");
    [
        ("range", object("v1", "LimitRange", "range", range), pod("large", with(idle(1), "schedulerName", "none"))),
        ("count", object("v1", "ResourceQuota", "quota", json!({"hard": {"configmaps": 0}})), config_map("more", "1")),
        ("gate", config_map("unrelated", "1"), pod("gated", gated)),
    ]
    .map(|(case, first, second)| {
        let namespace = format!("{case}-{round}");
        cell.apply(&in_namespace(&namespace, [first]));
        cell.try_apply(&in_namespace(&namespace, [second]))
    })
}

#[test]
fn three_members_of_the_last_release_upgrade_one_at_a_time_under_writes() {
    let Some(cell) = cell_of_the_last_release() else { return };
    let mut members = Members::three(&cell);
    members.launch = |cell, id| cell.command_of(Path::new(THIS_BUILD), &format!("store --data data/store-{id}"));
    let mut old_parts = ["controllers", "scheduler batch", "scheduler service"].map(|line| cell.serve(line));
    fill(&cell);
    let old_agent = cell.serve("agent --data agent --name real");
    start_processes(&cell, "before");
    // This keeps the writers' pods from filling the nodes.
    cell.apply(&[
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"pods": 2}}}),
    ]);
    let running = running_pods(&cell);

    let writers = Writers::during(&cell, |writers| {
        // The leader goes first, so that the others may be led by either release.
        let leader = members.leader();
        let order = [leader, leader % 3 + 1, (leader + 1) % 3 + 1];
        for id in order {
            for outcome in write_what_the_rules_differ_on(&cell, id) {
                outcome.success();
            }
            assert_eq!(cell.json("verify")["consistent"], true, "before member {id} is upgraded");
            members.stop(id);
            writers.await_writes(5);
            members.start(id);
            members.await_voters(&[1, 2, 3]);
            writers.await_writes(5);
        }
        await_newest_rules(&cell);
    });
    assert_eq!(writers.failures.into_inner().unwrap(), Vec::<String>::new());
    for (outcome, words) in write_what_the_rules_differ_on(&cell, 0).into_iter().zip(["limitrange", "quota", "gate"]) {
        assert_ne!(outcome.code, Some(0), "{outcome:?}");
        assert_says(&outcome.stderr, &[words]);
    }
    assert_eq!(cell.json("verify")["consistent"], true);

    // The last release's controllers and schedulers go on working, until they are replaced too.
    cell.apply(&in_namespace("later", [deployment("api", 1, idle(1))]));
    cell.ok("rollout status deployment/api -n later");
    assert!(old_parts.iter_mut().all(|part| !part.has_ended()));
    start_processes(&cell, "between");

    // The agent goes next, and takes over the processes of the old one.
    old_agent.kill();
    let agent = serve_this_build(&cell, "agent --stop-pods --data agent --name real");
    drop(old_parts);
    let _parts = assert_work_goes_on(&cell, &running);
    start_processes(&cell, "after");
    for name in ["before", "between", "after"] {
        assert_eq!(started_processes(&cell, name), ["indexed-0:0", "indexed-1:1", "set-0:", "set-1:"], "{name}");
    }
    drop(agent);
}
