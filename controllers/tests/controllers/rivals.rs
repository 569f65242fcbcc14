//! Every controller twice, on mirrors that lag, with restarts, while a user edits and deletes at random.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use omega_api::workload::{self, TEMPLATE_LABEL};
use omega_core::runtime::records_of;
use omega_core::testing::{Member, TestCell};
use omega_core::{Author, Group, Key, Object, Role, Stage, Transaction, Uid};
use serde_json::{Value, json};

use crate::fixture::*;

const TURNS: usize = 150;
const KEEPERS: [(&str, &str); 4] =
    [("Deployment", "web"), ("ReplicaSet", "set"), ("ReplicationController", "rc"), ("StatefulSet", "db")];
const COMPLETIONS: usize = 6;
const DOOMED: &str = "doomed";

fn jobs() -> [String; 3] {
    let fields =
        |mode: &str| json!({"completions": COMPLETIONS, "parallelism": 2, "completionMode": mode, "backoffLimit": 999});
    [
        job_with(json!({"name": "plain"}), fields("NonIndexed")),
        job_with(json!({"name": "indexed", "annotations": {"omega/gang": "true"}}), fields("Indexed")),
        job_with(json!({"name": "last", "annotations": {"omega/after": "plain,indexed"}}), fields("NonIndexed")),
    ]
}

/// Workloads that are there to be deleted. Some of their pods wait for ever, and some run.
fn fill_namespace(cell: &mut TestCell, dice: &mut Rng) {
    let mut fields = json!({});
    if dice.bool() {
        fields["template.spec.nodeSelector.no"] = json!("node");
    }
    let with = |field: &str, value: Value| {
        let mut fields = fields.clone();
        fields[field] = value;
        fields
    };
    let claims = json!([{"metadata": {"name": "data"}, "spec": {}}]);
    let mut stateful = with("volumeClaimTemplates", claims);
    stateful["persistentVolumeClaimRetentionPolicy.whenDeleted"] = json!("Delete");
    let manifests = [
        job(with("parallelism", json!(2))),
        cron_job(json!({"schedule": "@every 20s"})).replace("tick", "tock"),
        replicated("Deployment", "front", with("replicas", json!(2))),
        replicated("StatefulSet", "store", stateful),
        replicated("DaemonSet", "logs", json!({})),
    ];
    cell.apply(&namespace(DOOMED));
    manifests.iter().for_each(|manifest| _ = cell.apply(&in_namespace(DOOMED, manifest)));
}

/// Deletes the namespace, or an owner in it: alone, or before or after its children in the same transaction.
fn delete_in_namespace(cell: &mut TestCell, dice: &mut Rng) {
    let state = cell.state();
    let Some(whole) = state.get(&Key::new("Namespace", "", DOOMED)) else { return fill_namespace(cell, dice) };
    let mut owners = state.objects();
    owners.retain(|it| it.key().namespace == DOOMED && !state.children(it.uid()).is_empty());
    let owner = dice.choice(owners).filter(|_| dice.u8(..5) > 0).unwrap_or(whole).uid();
    let children = Vec::from_iter(state.children(owner).all()).into_iter();
    let order: Vec<Uid> = match dice.u8(..3) {
        0 => vec![owner],
        1 => children.chain([owner]).collect(),
        _ => [owner].into_iter().chain(children).collect(),
    };
    let groups = order.into_iter().map(|uid| Group::new().delete(uid)).collect();
    cell.commit_as(&Author::new(Role::Admin, "admin"), &Transaction::new(cell.state().revision(), groups));
}

/// At rest, everything that was deleted has gone, with all that it owned.
fn nothing_is_left_behind(cell: &TestCell) {
    for object in cell.state().objects() {
        let has_dead_owner = object.owner().is_some_and(|owner| cell.state().object(owner.uid).is_none());
        assert!(!has_dead_owner, "{} has a dead owner", object.key());
        assert!(object.stop().is_none() && !object.is_being_emptied(), "{} stays Terminating", object.key());
    }
}

/// The runtime stops sending a pass that is refused again and again, and says so in a condition. So both are looked for.
fn no_refusal_repeats(cell: &mut TestCell) {
    let refused = cell.refusals().len();
    assert_eq!(cell.advance(seconds(600)).refusals()[refused..].first(), None);
    // The whole journal is searched, since writing that condition on a deleted pod can be what removes the pod.
    for effect in records_of(cell).iter().flat_map(|record| record.effects()) {
        let change = format!("{:?}", effect.change);
        assert!(!change.contains("Stalled"), "{}: {change}", effect.key);
    }
}

fn disturb(cell: &mut TestCell, dice: &mut Rng, copies: &mut [Member; 2]) {
    let pod = dice.choice(pods(cell)).cloned();
    let (copy, version) = (dice.usize(..2), json!(dice.u8(1..4).to_string()));
    match (dice.u8(..15), pod) {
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
            edit(cell, "Pod", &format!("{}/{}", pod.key().namespace, pod.name()), |pod| {
                pod.labels = pod.labels.without("app")
            });
        }
        (8, _) if dice.u8(..4) == 0 => match cell.state().node_named("spare") {
            Some(_) => _ = cell.delete("Node", "spare"),
            None => _ = cell.add_node("spare cpu=64"),
        },
        (9, _) => _ = cell.advance(seconds(dice.u64(..30))),
        (10 | 11, _) => delete_in_namespace(cell, dice),
        (12, Some(pod)) if pod.may_be_running() => overrun(cell, pod.uid()),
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
            assert!(
                places.insert(format!("{:?} {}", set.owner(), workload::template_at(set))),
                "two sets for one template"
            );
        }
        for revision in state.list("ControllerRevision") {
            assert!(places.insert(format!("{:?}", (revision.owner(), revision.labels()))), "a revision twice");
        }
        for pod in pods(cell).into_iter().filter(|pod| pod.is_active()) {
            let Some(owner) = pod.owner().and_then(|owner| state.object(owner.uid)) else { continue };
            let index = pod.labels().get("batch.kubernetes.io/job-completion-index");
            if let Some(place) = index.or(pod.target().map(|node| node.as_str())) {
                assert!(places.insert(format!("{} {place}", owner.uid())), "{} has two pods for {place}", owner.key());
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
    fill_namespace(&mut cell, &mut dice);
    for _ in 0..TURNS {
        disturb(&mut cell, &mut dice, &mut copies);
        cell.step();
        witness.check(&cell);
    }
    copies.iter().for_each(|copy| cell.hold_back(*copy, false));
    if cell.state().get(&Key::new("CronJob", DOOMED, "tock")).is_some() {
        cell.delete("CronJob", &format!("{DOOMED}/tock"));
    }
    witness.check(cell.apply(&cron_job(json!({"suspend": true}))).advance(seconds(3600)));
    nothing_is_left_behind(&cell);
    no_refusal_repeats(&mut cell);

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
    let mut made = names_in_journal(&cell, "create", "Job");
    made.retain(|name| name.starts_with("tick-"));
    assert_eq!(made.len(), HashSet::<_>::from_iter(&made).len(), "a time got two Jobs");
    assert!(!cell.refusals().is_empty(), "the copies never raced");

    // A new controller passes over every object.
    let settled = cell.state().revision();
    cell.add_controllers(omega_controllers::all());
    assert_eq!(cell.advance(seconds(3600)).state().revision(), settled, "another pass changed something");
    let whole = cell.state().get(&Key::new("Namespace", "", DOOMED)).map(Object::uid);
    let last = whole.into_iter().chain([cell.object("Deployment", "web").uid()]);
    cell.commit(last.fold(Group::new(), Group::delete)).unwrap();
    assert_eq!(cell.advance(seconds(60)).state().list("ReplicaSet").len(), 1);
    nothing_is_left_behind(&cell);
}

/// `CONTROLLER_SEEDS=500` tries more.
#[test]
fn no_child_is_made_twice_no_count_falls_and_all_comes_to_rest_with_nothing_left_behind() {
    for seed in 0..std::env::var("CONTROLLER_SEEDS").map_or(12, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        run(seed);
    }
}
