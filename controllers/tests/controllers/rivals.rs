//! Every controller twice, on mirrors that lag, with restarts, while a user edits and deletes at random.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use omega_client::testing::{Member, TestCell};
use omega_client::workload::{self, TEMPLATE_LABEL};
use omega_client::{Group, Object, Stage, Uid};
use serde_json::json;

use crate::fixture::*;

const TURNS: usize = 150;
const KEEPERS: [(&str, &str); 4] =
    [("Deployment", "web"), ("ReplicaSet", "set"), ("ReplicationController", "rc"), ("StatefulSet", "db")];
const COMPLETIONS: usize = 6;

fn jobs() -> [String; 3] {
    let fields =
        |mode: &str| json!({"completions": COMPLETIONS, "parallelism": 2, "completionMode": mode, "backoffLimit": 999});
    [
        job_with(json!({"name": "plain"}), fields("NonIndexed")),
        job_with(json!({"name": "indexed", "annotations": {"omega/gang": "true"}}), fields("Indexed")),
        job_with(json!({"name": "last", "annotations": {"omega/after": "plain,indexed"}}), fields("NonIndexed")),
    ]
}

fn disturb(cell: &mut TestCell, dice: &mut Rng, copies: &mut [Member; 2]) {
    let pod = dice.choice(pods(cell)).cloned();
    let (copy, version) = (dice.usize(..2), json!(dice.u8(1..4).to_string()));
    match (dice.u8(..12), pod) {
        (0, _) => {
            let (kind, name) = dice.choice(KEEPERS).unwrap();
            cell.apply(&replicated(
                kind,
                name,
                json!({"replicas": dice.u8(..5), "template.metadata.labels.version": version}),
            ));
        }
        (1, _) => {
            _ = cell.apply(&replicated("DaemonSet", "agent", json!({"template.metadata.labels.version": version})))
        }
        (2, _) => copies[copy] = cell.stop(copies[copy]).add_controllers(omega_controllers::all()),
        (3 | 4, _) => cell.hold_back(copies[copy], dice.bool()),
        (5, Some(pod)) => delete(cell, pod.uid()),
        (6, Some(pod)) if pod.may_be_running() => fail(cell, pod.uid()),
        (7, Some(pod)) if pod.owner().is_some_and(|owner| owner.kind.starts_with("Replica")) => {
            edit(cell, "Pod", pod.name(), |pod| pod.labels = pod.labels.without("app"));
        }
        (8, _) if dice.u8(..4) == 0 => match cell.state().node_named("spare") {
            Some(_) => _ = cell.delete("Node", "spare"),
            None => _ = cell.add_node("spare cpu=64"),
        },
        (9, _) => _ = cell.advance(seconds(dice.u64(..30))),
        _ => {}
    }
}

/// What must hold at every step.
#[derive(Default)]
struct Witness {
    counts: HashMap<Uid, [u64; 2]>,
    seen: HashSet<Uid>,
}

impl Witness {
    fn check(&mut self, cell: &TestCell) {
        let (state, mut places) = (cell.state(), HashSet::new());
        for job in state.list("Job") {
            let counts = ["succeeded", "failed"].map(|field| job.status().to_value()[field].as_u64().unwrap_or(0));
            let before = self.counts.insert(job.uid(), counts).unwrap_or_default();
            assert!(counts[0] >= before[0] && counts[1] >= before[1], "the counts of {} fell", job.key());
            let live = workload::pods(state, job.uid()).filter(|pod| pod.is_active()).count();
            assert!(live <= 2 && live + counts[0] as usize <= COMPLETIONS, "{} has too many pods", job.key());
        }
        for set in state.list("ReplicaSet").into_iter().filter(|set| set.owner().is_some()) {
            assert!(places.insert(workload::template_at(set).to_string()), "two sets for one template");
        }
        for revision in state.list("ControllerRevision") {
            assert!(places.insert(format!("{:?}", (revision.owner(), revision.labels()))), "a revision twice");
        }
        for pod in pods(cell).into_iter().filter(|pod| pod.is_active()) {
            let Some(owner) = pod.owner().and_then(|owner| state.object(owner.uid)) else { continue };
            let index = pod.labels().get("batch.kubernetes.io/job-completion-index");
            if let Some(place) = index.or(pod.target().map(|node| node.as_str())) {
                assert!(places.insert(format!("{} {place}", owner.key())), "{} has two pods for {place}", owner.key());
            }
            // A set that has not been edited since it made a pod has no more than it wants.
            let wanted =
                owner.body().to_value()["spec"]["replicas"].as_u64().filter(|_| owner.key().kind != "StatefulSet");
            if self.seen.insert(pod.uid()) && owner.spec_stamp().revision() < pod.created().revision() {
                assert!(wanted.is_none_or(|wanted| active_under(cell, owner) <= wanted), "{} overshot", owner.key());
            }
        }
    }
}

fn active_under(cell: &TestCell, owner: &Object) -> u64 {
    workload::pods(cell.state(), owner.uid()).filter(|pod| pod.is_active()).count() as u64
}

fn run(seed: u64) {
    let (mut cell, mut dice, mut witness) = (bare_cell("cpu=999 pods=999"), Rng::with_seed(seed), Witness::default());
    let mut copies = [(); 2].map(|()| cell.add_controllers(omega_controllers::all()));
    let keepers = KEEPERS.map(|(kind, name)| replicated(kind, name, json!({"replicas": 3})));
    let others = [cron_job(json!({})), replicated("DaemonSet", "agent", json!({}))];
    keepers.iter().chain(&jobs()).chain(&others).for_each(|manifest| _ = cell.apply(manifest));
    for _ in 0..TURNS {
        disturb(&mut cell, &mut dice, &mut copies);
        cell.step();
        witness.check(&cell);
    }
    copies.iter().for_each(|copy| cell.hold_back(*copy, false));
    witness.check(cell.apply(&cron_job(json!({"suspend": true}))).advance(seconds(3600)));

    for (kind, name) in KEEPERS {
        let (keeper, state) = (cell.object(kind, name), cell.state());
        let ready = Vec::from_iter(workload::pods_at(state, keeper.uid(), Stage::Ready));
        assert_eq!(json!(ready.len()), keeper.body().to_value()["spec"]["replicas"], "{kind}");
        assert_eq!(ready.len(), workload::pods(state, keeper.uid()).count(), "{kind}");
        assert!(HashSet::<_>::from_iter(ready.iter().map(|pod| pod.labels().get(TEMPLATE_LABEL))).len() <= 1);
    }
    assert_eq!(active_under(&cell, cell.object("DaemonSet", "agent")), cell.state().nodes().len() as u64);
    for job in ["plain", "indexed", "last"] {
        assert_eq!(status_of(&cell, "Job", job)["succeeded"], COMPLETIONS, "{job}");
    }
    let made = names_in_journal(&cell, "create", "Job");
    assert_eq!(made.len(), HashSet::<_>::from_iter(&made).len(), "a time got two Jobs");
    assert!(!cell.refusals().is_empty(), "the copies never raced");

    // A new controller passes over every object.
    let settled = cell.state().revision();
    cell.add_controllers(omega_controllers::all());
    assert_eq!(cell.advance(seconds(3600)).state().revision(), settled, "another pass changed something");
    cell.commit(Group::new().delete(cell.object("Deployment", "web").uid())).unwrap();
    assert_eq!(cell.advance(seconds(60)).state().list("ReplicaSet").len(), 1);
}

/// `CONTROLLER_SEEDS=500` tries more.
#[test]
fn no_child_is_made_twice_no_count_falls_and_all_comes_to_rest() {
    for seed in 0..std::env::var("CONTROLLER_SEEDS").map_or(12, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        run(seed);
    }
}
