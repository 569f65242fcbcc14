//! Which pods `batch` moves to make room, with the real controllers to replace them.

use std::time::Duration;

use fastrand::Rng;
use omega_client::testing::TestCell;
use omega_client::{Group, Object, StopReason};
use serde_json::{Value, json};

use crate::fixture::*;

const MINUTE: Duration = Duration::from_secs(60);
const MOVABLE: &str = "scheduler=batch #omega/movable=true";

fn cell_with(nodes: &[&str]) -> TestCell {
    let mut cell = cell_of(0, &Vec::from_iter(nodes.iter().map(|settings| (1, *settings))));
    cell.add_controllers(omega_controllers::all());
    cell
}

/// Adds a Job or a ReplicaSet whose pods have these settings, and gets one pod of it onto each of `nodes`.
fn add_workload(cell: &mut TestCell, kind: &str, name: &str, settings: &str, nodes: &[usize]) {
    let pod = omega_client::testing::pod(&format!("{name} @app={name} {settings}"));
    let as_map = |labels: &omega_client::Labels| Value::from_iter(labels.iter());
    let metadata = json!({"labels": as_map(&pod.labels), "annotations": as_map(&pod.annotations)});
    let (mut spec, count) = (pod.body.to_value()["spec"].take(), nodes.len());
    spec["restartPolicy"] = json!(if kind == "Job" { "Never" } else { "Always" });
    let (version, mut spec) = match (kind, json!({"metadata": metadata, "spec": spec})) {
        ("Job", template) => ("batch/v1", json!({"parallelism": count, "backoffLimit": 0, "template": template})),
        (_, template) => ("apps/v1", json!({"replicas": count, "template": template})),
    };
    if kind != "Job" {
        spec["selector"] = json!({"matchLabels": {"app": name}});
    }
    pause_schedulers(cell, true);
    cell.apply(&json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string());
    let waiting = Vec::from_iter(pods_of(cell.settle(), name).iter().map(|pod| pod.uid()));
    let places = waiting.into_iter().zip(nodes.iter().map(|node| cell.state().nodes()[*node].id()));
    cell.commit(places.fold(Group::new(), |group, (pod, node)| group.place(pod, node))).unwrap();
    pause_schedulers(cell, false);
    cell.advance(Duration::from_secs(5));
}

fn pause_schedulers(cell: &mut TestCell, is_paused: bool) {
    for name in BOTH {
        let (metadata, spec) = (json!({"name": name}), json!({"paused": is_paused}));
        cell.apply(&format!("{{apiVersion: omega/v1, kind: Scheduler, metadata: {metadata}, spec: {spec}}}"));
    }
}

fn pods_of<'a>(cell: &'a TestCell, app: &str) -> Vec<&'a Object> {
    cell.state().list("Pod").into_iter().filter(|pod| pod.is_active() && pod.labels().get("app") == Some(app)).collect()
}

/// Returns the nodes of an app's pods, sorted, with `-` for a pod that waits.
fn nodes_of(cell: &TestCell, app: &str) -> String {
    let mut nodes =
        Vec::from_iter(pods_of(cell, app).iter().map(|pod| pod.placement().map_or("-", |it| &it.node_name)));
    nodes.sort_unstable();
    nodes.join(" ")
}

/// Returns how many pods have ever been evicted for this reason.
fn evictions(cell: &TestCell, reason: StopReason) -> usize {
    let entries = cell.journal();
    let groups = entries.iter().flat_map(|entry| entry.groups()).filter(|group| group.refusal().is_none());
    let steps = groups.flat_map(|group| group.steps());
    steps.filter(|step| step.stop().is_some_and(|it| it.reason == reason)).count()
}

fn moves(cell: &TestCell) -> usize {
    evictions(cell, StopReason::Rebalanced)
}

#[test]
fn a_moved_pod_is_replaced_on_the_node_that_was_held_for_it() {
    for kind in ["Job", "ReplicaSet"] {
        let mut cell = cell_with(&["cpu=4", "cpu=4"]);
        add_workload(&mut cell, kind, "small", &format!("cpu=1 {MOVABLE}"), &[0, 1, 1]);
        cell.add_pod("large cpu=4 scheduler=batch").advance(10 * MINUTE);
        let found = (cell.node_of("large"), &*nodes_of(&cell, "small"), moves(&cell));
        assert_eq!(found, (Some("n0"), "n1 n1 n1", 1), "{kind}");
        assert!(cell.state().list("SuccessorHold").is_empty(), "{kind}");
    }
}

#[test]
fn nothing_moves_unless_it_may_and_has_a_place_to_go() {
    const BUDGET: &str = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, \
                          spec: {maxUnavailable: 0, selector: {matchLabels: {app: small}}}}";
    type Prepare = fn(&mut TestCell);
    let cases: [(&str, &str, &str, Prepare); 8] = [
        ("not opted in", "scheduler=batch", "scheduler=batch", |_| ()),
        ("another scheduler's", "scheduler=service #omega/movable=true", "scheduler=batch", |_| ()),
        ("service moves nothing", "scheduler=service #omega/movable=true", "scheduler=service", |_| ()),
        ("a higher priority", &format!("{MOVABLE} priority=1"), "scheduler=batch", |_| ()),
        ("a budget", MOVABLE, "scheduler=batch", |cell| _ = cell.apply(BUDGET)),
        ("a gang at its minimum", &format!("{MOVABLE} gang=g"), "scheduler=batch", |cell| add_gang(cell, "g", 2)),
        ("anti-affinity", &format!("{MOVABLE} apart=node"), "scheduler=batch", |_| ()),
        ("a host port", &format!("{MOVABLE} port=80"), "scheduler=batch", |_| ()),
    ];
    for (case, small, large, prepare) in cases {
        let mut cell = cell_with(&["cpu=4", "cpu=4"]);
        prepare(&mut cell);
        add_workload(&mut cell, "ReplicaSet", "small", &format!("cpu=1 {small}"), &[0, 1]);
        cell.add_pod(&format!("large cpu=4 {large}")).advance(MINUTE);
        assert_eq!((cell.node_of("large"), moves(&cell)), (None, 0), "{case}");
    }
    let mut cell = cell_with(&["cpu=4", "cpu=4"]);
    cell.add_pod(&format!("a cpu=1 {MOVABLE} node=n0")).add_pod(&format!("b cpu=1 {MOVABLE} node=n1"));
    assert_eq!(moves(cell.add_pod("large cpu=4 scheduler=batch").advance(MINUTE)), 0, "no owner");
}

#[test]
fn replicas_that_shun_each_other_need_a_node_each() {
    for (spare, expected) in [(&["cpu=2"][..], (0, "n0 n1")), (&["cpu=2", "cpu=1"], (2, "n2 n3"))] {
        let mut cell = cell_with(&[&["cpu=4", "cpu=4"], spare].concat());
        add_workload(&mut cell, "ReplicaSet", "small", &format!("cpu=1 apart=node {MOVABLE}"), &[0, 1]);
        add_gang(&mut cell, "g", 2);
        add_replicas(&mut cell, "g", 2, "cpu=4 gang=g scheduler=batch");
        assert_eq!((placed(cell.advance(MINUTE), "g"), &*nodes_of(&cell, "small")), expected);
    }
}

#[test]
fn parts_of_gpus_are_gathered_to_free_a_whole_one() {
    let mut cell = cell_with(&["nvidia.com/gpu=1", "nvidia.com/gpu=1"]);
    add_workload(&mut cell, "Job", "small", &format!("nvidia.com/gpu=400m {MOVABLE}"), &[0, 1]);
    cell.add_pod("large nvidia.com/gpu=1 scheduler=batch").advance(MINUTE);
    assert_eq!((cell.node_of("large").is_some(), waiting(&cell), moves(&cell)), (true, 0, 1));
}

#[test]
fn moving_comes_before_preempting() {
    let mut cell = cell_with(&["cpu=4", "cpu=4", "cpu=4"]);
    add_workload(&mut cell, "Job", "small", &format!("cpu=1 {MOVABLE}"), &[0, 0]);
    cell.add_pod("x cpu=2 node=n1").add_pod("y cpu=2 node=n2");
    cell.add_pod("large cpu=4 priority=9 scheduler=batch").advance(MINUTE);
    let found = (cell.node_of("large"), waiting(&cell), moves(&cell), evictions(&cell, StopReason::Preempted));
    assert_eq!(found, (Some("n0"), 0, 2, 0));
}

#[test]
fn a_gang_gets_the_rack_that_needs_the_fewest_moves() {
    let mut cell = cell_with(&["cpu=4 @rack=a", "cpu=4 @rack=a", "cpu=4 @rack=b", "cpu=4 @rack=b"]);
    add_workload(&mut cell, "Job", "small", &format!("cpu=1 {MOVABLE}"), &[0, 0, 1, 2, 3]);
    add_gang(&mut cell, "g", 2);
    add_replicas(&mut cell, "g", 2, "cpu=4 gang=g scheduler=batch require=rack");
    assert_eq!((placed_on(cell.advance(MINUTE), "g", "rack", "b"), waiting(&cell), moves(&cell)), (2, 0, 2));
}

#[test]
fn it_is_tried_again_when_a_destination_comes_free() {
    let mut cell = cell_with(&["cpu=4", "cpu=2"]);
    add_workload(&mut cell, "ReplicaSet", "small", &format!("cpu=2 {MOVABLE}"), &[0]);
    cell.add_pod("blocker cpu=2 node=n1").add_pod("large cpu=4 scheduler=batch").advance(MINUTE);
    assert_eq!((cell.node_of("large"), moves(&cell)), (None, 0));
    cell.finish("blocker").advance(MINUTE);
    assert_eq!((cell.node_of("large"), &*nodes_of(&cell, "small")), (Some("n0"), "n1"));
}

#[test]
fn a_rival_gets_neither_the_freed_room_nor_the_destination() {
    let mut cell = cell_with(&["cpu=4", "cpu=2"]);
    add_workload(&mut cell, "Job", "small", &format!("cpu=2 {MOVABLE}"), &[0]);
    cell.add_pod("large cpu=4 scheduler=batch");
    while moves(&cell) == 0 {
        assert!(cell.step());
    }
    add_replicas(&mut cell, "rival", 2, "cpu=1 scheduler=service");
    cell.advance(10 * MINUTE);
    assert_eq!((cell.node_of("large"), &*nodes_of(&cell, "small"), placed(&cell, "rival")), (Some("n0"), "n1", 0));
}

#[test]
fn nothing_moves_if_a_rival_takes_the_destination_first() {
    let mut cell = TestCell::new();
    cell.add_controllers(omega_controllers::all());
    let batch = cell.add_scheduler("batch", omega_schedulers::Batch::default());
    cell.add_node("n0 cpu=4").add_node("n1 cpu=2");
    add_workload(&mut cell, "Job", "small", &format!("cpu=2 {MOVABLE}"), &[0]);
    cell.add_pod("large cpu=4 scheduler=batch").hold_back(batch, true);
    cell.add_pod("rival cpu=1 node=n1").settle().hold_back(batch, false);
    cell.advance(MINUTE);
    assert_eq!((cell.refusals().len(), cell.node_of("large"), moves(&cell)), (1, None, 0));
}

/// Whether the pods, given by their CPUs, fit the nodes, given by their free CPUs.
fn packs(pods: &[u64], free: &mut [u64]) -> bool {
    let Some((pod, rest)) = pods.split_first() else { return true };
    (0..free.len()).any(|node| {
        free[node] >= *pod && {
            free[node] -= pod;
            let is_packed = packs(rest, free);
            free[node] += pod;
            is_packed
        }
    })
}

/// Returns the fewest of `residents` that must move for `newcomers` to fit, where each goes straight into room that is
/// free or that a pod has left for a newcomer. A resident is its CPUs and its node.
fn fewest_moves(free: &[u64], residents: &[(u64, usize)], newcomers: &[u64]) -> Option<usize> {
    let works = |set: &u32| {
        let (mut free, mut pods) = (free.to_vec(), newcomers.to_vec());
        for (_, (cpu, node)) in residents.iter().enumerate().filter(|(index, _)| set & 1 << index != 0) {
            free[*node] += cpu;
            pods.push(*cpu);
        }
        packs(&pods, &mut free)
    };
    let mut sets = Vec::from_iter(0..1u32 << residents.len());
    sets.sort_by_key(|set| set.count_ones());
    sets.into_iter().find(works).map(|set| set.count_ones() as usize)
}

/// `MOVE_SEEDS=0..5000` runs other seeds, and `--nocapture` shows the counts.
#[test]
fn the_moves_are_the_fewest_and_come_to_an_end() {
    let (mut cases, mut missed) = (0, Vec::new());
    for seed in seeds("MOVE_SEEDS", 0..400) {
        let mut rng = Rng::with_seed(seed);
        let sizes = Vec::from_iter((0..rng.usize(2..=4)).map(|_| rng.u64(6..=10)));
        let (mut free, mut residents) = (sizes.clone(), Vec::new());
        for _ in 0..rng.usize(3..=8) {
            let (cpu, node) = (rng.u64(1..=4), rng.usize(..free.len()));
            if let Some(left) = free[node].checked_sub(cpu) {
                free[node] = left;
                residents.push((cpu, node));
            }
        }
        let newcomers = Vec::from_iter((0..rng.usize(1..=3)).map(|_| rng.u64(4..=8)));
        let fewest = fewest_moves(&free, &residents, &newcomers);
        if fewest == Some(0) || free.iter().sum::<u64>() < newcomers.iter().sum() {
            continue;
        }
        let nodes = Vec::from_iter(sizes.iter().map(|cpu| format!("cpu={cpu}")));
        let mut cell = cell_with(&Vec::from_iter(nodes.iter().map(String::as_str)));
        for (index, (cpu, node)) in residents.iter().enumerate() {
            add_workload(&mut cell, "ReplicaSet", &format!("r{index}"), &format!("cpu={cpu} {MOVABLE}"), &[*node]);
        }
        add_gang(&mut cell, "g", newcomers.len());
        newcomers.iter().for_each(|cpu| add_replicas(&mut cell, "g", 1, &format!("cpu={cpu} gang=g scheduler=batch")));
        let is_placed = placed(cell.advance(3 * MINUTE), "g") > 0;
        assert_eq!(waiting(&cell), if is_placed { 0 } else { newcomers.len() }, "seed {seed}");
        assert!(is_placed || moves(&cell) == 0, "seed {seed}");
        cases += usize::from(fewest.is_some());
        missed.extend((is_placed.then(|| moves(&cell)) != fewest).then_some((seed, newcomers.len(), is_placed)));
    }
    println!("of {cases} cases where moves help, missed {missed:?}");
    assert!(cases >= 40 && missed.len() <= cases / 100, "of {cases} cases, missed {missed:?}");
}
