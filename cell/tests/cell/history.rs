//! Random histories of a small, crowded cell, in which every transaction may be planned on any earlier snapshot.

use std::time::Duration;

use omega_cell::{
    Author, CellState, Draft, Group, Key, Labels, Object, Owner, Record, StopReason, Timestamp, Transaction, kind,
    node_lease,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use crate::fixture::{ZONE, admin, apart, near, phase, pod_group, scheduler, setting, spread, term, with_spec};
use crate::shorthand::{node, pod};

const CASES: u32 = 32;
const NODES: u8 = 3;
const APPS: &[&str] = &["web", "db"];
const SCHEDULERS: [&str; 2] = ["batch", "service"];

/// Amounts of `cpu` in halves, of `memory`, and of `x.io/fpga`.
type Size = (u8, u8, u8);

/// An operation whose objects are picked from the snapshot that it is planned on.
#[derive(Clone, Debug)]
enum Intent {
    CreatePod {
        size: Size,
        scheduler: &'static str,
        is_owned: bool,
        node: Option<u8>,
        flavour: Index,
        app: &'static str,
    },
    Place(Index, Index),
    Resize(Index, Size),
    Report(Index, &'static str),
    Delete(Index, bool),
    Count(Index),
    CreateNode(u8, Size),
    ResizeNode(Index, Size),
    /// Makes the node real, so that it needs its lease, or fake again.
    EditNode(Index, bool),
    DeleteNode(Index),
    ToggleLease(u8),
    ToggleOwner,
    Relabel(Index, &'static str),
    Rezone(Index, &'static str),
    Ready(Index),
    Preempt(Index, Index),
    Drain(Index),
    Hold(Index, Index),
    Release(Index),
    /// Creates or updates one of [`tuning`], or deletes it.
    Tune(Index, u8, bool),
}

#[derive(Clone, Debug)]
struct Planned {
    author: Author,
    /// `None` is the newest.
    snapshot: Option<Index>,
    groups: Vec<Vec<Intent>>,
}

fn intents() -> impl Strategy<Value = Intent> {
    let (index, small, large) = (any::<Index>, || (0..5u8, 0..4u8, 0..2u8), || (2..10u8, 2..8u8, 0..4u8));
    let phases = select(&["Pending", "Running", "Succeeded", "Failed"][..]);
    let new_pod = (
        small(),
        select(&SCHEDULERS[..]),
        any::<bool>(),
        proptest::option::weighted(0.15, 0..NODES),
        index(),
        select(APPS),
    );
    prop_oneof![
        14 => new_pod.prop_map(|(size, scheduler, is_owned, node, flavour, app)| {
            Intent::CreatePod { size, scheduler, is_owned, node, flavour, app }
        }),
        22 => (index(), index()).prop_map(|(pod, node)| Intent::Place(pod, node)),
        2 => (index(), small()).prop_map(|(pod, size)| Intent::Resize(pod, size)),
        4 => (index(), phases).prop_map(|(pod, phase)| Intent::Report(pod, phase)),
        3 => (index(), any::<bool>()).prop_map(|(pod, force)| Intent::Delete(pod, force)),
        1 => index().prop_map(Intent::Count),
        3 => (0..NODES, large()).prop_map(|(name, size)| Intent::CreateNode(name, size)),
        2 => (index(), large()).prop_map(|(node, size)| Intent::ResizeNode(node, size)),
        1 => (index(), any::<bool>()).prop_map(|(node, is_real)| Intent::EditNode(node, is_real)),
        1 => index().prop_map(Intent::DeleteNode),
        1 => (0..NODES).prop_map(Intent::ToggleLease),
        1 => Just(Intent::ToggleOwner),
        2 => (index(), select(APPS)).prop_map(|(pod, app)| Intent::Relabel(pod, app)),
        2 => (index(), select(&["a", "b", "c"][..])).prop_map(|(node, zone)| Intent::Rezone(node, zone)),
        4 => index().prop_map(Intent::Ready),
        3 => (index(), index()).prop_map(|(victim, pod)| Intent::Preempt(victim, pod)),
        2 => index().prop_map(Intent::Drain),
        4 => (index(), index()).prop_map(|(pod, node)| Intent::Hold(pod, node)),
        1 => index().prop_map(Intent::Release),
        6 => (index(), 1..4u8, proptest::bool::weighted(0.2)).prop_map(|(it, number, ends)| Intent::Tune(it, number, ends)),
    ]
}

fn plans() -> impl Strategy<Value = Vec<Planned>> {
    let authors = select(vec![
        admin(),
        admin(),
        admin(),
        admin(),
        admin(),
        admin(),
        scheduler(SCHEDULERS[0]),
        scheduler(SCHEDULERS[1]),
    ]);
    let planned = (authors, any::<Option<Index>>(), vec(vec(intents(), 1..3), 1..4));
    vec(planned.prop_map(|(author, snapshot, groups)| Planned { author, snapshot, groups }), 20..100)
}

fn amounts((halves, memory, fpga): Size) -> String {
    format!("cpu={}m memory={memory} x.io/fpga={fpga}", u32::from(halves) * 500)
}

fn node_of_size(name: &str, size: Size) -> Draft {
    node(&format!("{name} pods=3 x.io/gpu={} zone={} {}", 1 + size.2 / 2, size.1 % 2, amounts(size)))
}

/// A pod's further shorthand and spec. Between them they reach every index.
fn flavours() -> Vec<(&'static str, Value)> {
    let gold = json!({"namespaceSelector": {"matchLabels": {"tier": "1"}}});
    let preferred = json!([{"weight": 7, "podAffinityTerm": term(json!({"labelSelector": {}}))}]);
    vec![
        ("", json!({})),
        ("priority=5", json!({})),
        ("priority=9 port=80", json!({})),
        ("x.io/gpu=600m", json!({})),
        ("x.io/gpu=501m", json!({})),
        ("x.io/gpu=1", json!({})),
        ("gang=g", json!({})),
        ("", near(json!({}))),
        ("priority=5", apart(json!({}))),
        ("", apart(gold)),
        ("", spread(json!({"matchLabelKeys": ["app"], "labelSelector": {}}))),
        ("", spread(json!({"whenUnsatisfiable": "ScheduleAnyway"}))),
        ("", json!({"affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}})),
    ]
}

fn tuning(number: u8) -> Vec<Draft> {
    let mut namespace = setting(kind::NAMESPACE, "default", json!({}));
    namespace.labels = [("tier", (number % 2).to_string())].into_iter().collect();
    let web = json!({"matchLabels": {"app": "web"}});
    vec![
        namespace,
        pod_group("g", number.div_ceil(2).into()),
        setting(kind::RESOURCE_QUOTA, "q", json!({"hard": {"cpu": 2 * number}})),
        setting(kind::DISRUPTION_BUDGET, "web", json!({"selector": web, "maxUnavailable": number})),
        setting(kind::DISRUPTION_BUDGET, "all", json!({"selector": {}, "minAvailable": format!("{number}0%")})),
        setting(kind::SCHEDULER, SCHEDULERS[0], json!({"paused": number == 1})),
        setting(kind::CELL_CONFIG, "default", json!({"productionPriority": 3 * number})),
        setting("Job", "job", json!({"replicas": number})),
    ]
}

fn owner_key() -> Key {
    Key::new("Job", "default", "job")
}

fn pick<'a>(index: &Index, objects: &[&'a Object]) -> Option<&'a Object> {
    (!objects.is_empty()).then(|| *index.get(objects))
}

/// `None` if the snapshot has nothing to apply the intent to.
fn extend(group: Group, intent: &Intent, snapshot: &CellState) -> Option<Group> {
    let (pods, nodes) = (snapshot.list(kind::POD), snapshot.list(kind::NODE));
    let (waiting, placed): (Vec<_>, Vec<_>) =
        pods.iter().filter(|pod| pod.is_active()).partition(|pod| pod.is_waiting());
    let label = |group: Group, object: &Object, key, value| {
        let mut draft = Draft::from(object);
        draft.labels = draft.labels.with(key, value);
        group.update(object.uid(), draft)
    };
    let toggle = |group: Group, key: Key| match snapshot.get(&key) {
        Some(object) => group.delete(object.uid()),
        None => group.create(Draft::new(key, Value::Null)),
    };
    Some(match intent {
        Intent::CreatePod { size, scheduler, is_owned, node, flavour, app } => {
            let (settings, spec) = flavour.get(&flavours()).clone();
            let mut draft =
                with_spec(pod(&format!("p scheduler={scheduler} @app={app} {settings} {}", amounts(*size))), &spec);
            draft.owner = snapshot.get(&owner_key()).filter(|_| *is_owned).map(|it| Owner::new(it.uid(), "Job", "job"));
            (draft.generate_name, draft.must_be_counted) = (true, draft.owner.is_some());
            draft.node = node.map(|node| format!("n{node}").into());
            group.create(draft)
        }
        Intent::Place(pod, node) => group.place(pick(pod, &waiting)?.uid(), pick(node, &nodes)?.uid()),
        Intent::Resize(index, size) => {
            let old = pick(index, &pods)?;
            group.update(old.uid(), pod(&format!("{} {}", old.name(), amounts(*size))))
        }
        Intent::Report(pod, word) => group.set_status(pick(pod, &pods)?.uid(), phase(word)),
        Intent::Delete(pod, false) => group.delete(pick(pod, &pods)?.uid()),
        Intent::Delete(pod, true) => group.force_delete(pick(pod, &pods)?.uid()),
        Intent::Count(pod) => group.count(pick(pod, &pods)?.uid()),
        Intent::CreateNode(name, size) => group.create(node_of_size(&format!("n{name}"), *size)),
        Intent::ResizeNode(node, size) => group.set_status(pick(node, &nodes)?.uid(), node_of_size("n", *size).status),
        Intent::EditNode(index, is_real) => {
            let old = pick(index, &nodes)?;
            let mut draft = node(old.name());
            if *is_real {
                draft.annotations = Labels::default();
            }
            group.if_spec_unchanged(old).update(old.uid(), draft)
        }
        Intent::DeleteNode(node) => group.delete(pick(node, &nodes)?.uid()),
        Intent::ToggleLease(node) => toggle(group, node_lease(&format!("n{node}"))),
        Intent::ToggleOwner => toggle(group, owner_key()),
        Intent::Relabel(pod, app) => label(group, pick(pod, &pods)?, "app", *app),
        Intent::Rezone(node, zone) => label(group, pick(node, &nodes)?, ZONE, *zone),
        Intent::Ready(pod) => {
            let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            group.set_status(pick(pod, &placed)?.uid(), ready)
        }
        Intent::Preempt(victim, pod) => {
            let victim = pick(victim, &placed)?;
            let above: Vec<_> = waiting.into_iter().filter(|pod| snapshot.outranks(pod, victim)).collect();
            let pod = pick(pod, &above)?.uid();
            group.preempt(victim.uid(), pod).place(pod, victim.placement()?.node)
        }
        Intent::Drain(pod) => group.evict(pick(pod, &placed)?.uid(), StopReason::Drained),
        Intent::Hold(pod, node) => {
            group.hold(pick(pod, &waiting)?.uid(), pick(node, &nodes)?.uid(), Duration::from_secs(9))
        }
        Intent::Release(pod) => group.release(pick(pod, &Vec::from_iter(snapshot.holders()))?.uid()),
        Intent::Tune(which, number, ends) => {
            let draft = which.get(&tuning(*number)).clone();
            match snapshot.get(&draft.key) {
                Some(old) if *ends => group.delete(old.uid()),
                Some(old) => group.update(old.uid(), draft),
                None => group.create(draft),
            }
        }
    })
}

pub struct History {
    pub log: Vec<(Transaction, Author, Timestamp)>,
    pub records: Vec<Record>,
    /// The cell at each revision, from the empty one at zero.
    pub snapshots: Vec<CellState>,
}

impl History {
    fn play(plans: &[Planned]) -> History {
        let mut history = History { log: Vec::new(), records: Vec::new(), snapshots: vec![CellState::default()] };
        let start = (0..NODES).fold(Group::new(), |group, n| group.create(node_of_size(&format!("n{n}"), (6, 5, 2))));
        history.append(start.create(Draft::new(owner_key(), json!({}))).into(), admin());
        for Planned { author, snapshot, groups } in plans {
            let snapshot = snapshot.map_or(history.last(), |index| index.get(&history.snapshots));
            let add = |group: Group, intent| extend(group.clone(), intent, snapshot).unwrap_or(group);
            let groups = groups.iter().map(|intents| intents.iter().fold(Group::new(), add));
            let transaction = Transaction::new(snapshot.revision(), groups.filter(|it| !it.is_empty()).collect());
            history.append(transaction, author.clone());
        }
        history
    }

    fn append(&mut self, transaction: Transaction, author: Author) {
        let (mut cell, time) = (self.last().clone(), Timestamp(1000 * self.log.len() as u64));
        self.records.push(cell.apply(&transaction, &author, time));
        self.log.push((transaction, author, time));
        self.snapshots.push(cell);
    }

    pub fn last(&self) -> &CellState {
        self.snapshots.last().expect("the empty cell at least")
    }
}

/// Runs `check` on the same histories every time, and shrinks one on which it panics.
pub fn for_each_history(check: impl Fn(&History)) {
    let config = Config { cases: CASES, failure_persistence: None, max_shrink_iters: 2000, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let result = runner.run(&plans(), |plans| {
        check(&History::play(&plans));
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}
