//! Random histories of a small, crowded cell, in which every transaction may be planned on any earlier snapshot.

use omega_cell::{
    Author, CellState, Draft, Group, Key, Labels, Object, Owner, Record, Timestamp, Transaction, kind, node_lease,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use crate::fixture::{admin, phase, scheduler};
use crate::shorthand::{node, pod};

const CASES: u32 = 48;
const NODES: u8 = 3;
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
    let new_pod = (small(), select(&SCHEDULERS[..]), any::<bool>(), proptest::option::weighted(0.15, 0..NODES));
    prop_oneof![
        8 => new_pod.prop_map(|(size, scheduler, is_owned, node)| Intent::CreatePod { size, scheduler, is_owned, node }),
        14 => (index(), index()).prop_map(|(pod, node)| Intent::Place(pod, node)),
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
    ]
}

fn plans() -> impl Strategy<Value = Vec<Planned>> {
    let authors = select(vec![admin(), scheduler(SCHEDULERS[0]), scheduler(SCHEDULERS[1])]);
    let planned = (authors, any::<Option<Index>>(), vec(vec(intents(), 1..3), 1..4));
    vec(planned.prop_map(|(author, snapshot, groups)| Planned { author, snapshot, groups }), 1..80)
}

fn amounts((halves, memory, fpga): Size) -> String {
    format!("cpu={}m memory={memory} x.io/fpga={fpga}", u32::from(halves) * 500)
}

fn node_of_size(name: &str, size: Size) -> Draft {
    node(&format!("{name} pods=3 {}", amounts(size)))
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
    let toggle = |group: Group, key: Key| match snapshot.get(&key) {
        Some(object) => group.delete(object.uid()),
        None => group.create(Draft::new(key, Value::Null)),
    };
    Some(match intent {
        Intent::CreatePod { size, scheduler, is_owned, node } => {
            let mut draft = pod(&format!("p scheduler={scheduler} {}", amounts(*size)));
            draft.owner = snapshot.get(&owner_key()).filter(|_| *is_owned).map(|it| Owner::new(it.uid(), "Job", "job"));
            (draft.generate_name, draft.must_be_counted) = (true, draft.owner.is_some());
            draft.node = node.map(|node| format!("n{node}").into());
            group.create(draft)
        }
        Intent::Place(pod, node) => {
            let waiting: Vec<_> = pods.into_iter().filter(|pod| pod.is_waiting()).collect();
            group.place(pick(pod, &waiting)?.uid(), pick(node, &nodes)?.uid())
        }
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
