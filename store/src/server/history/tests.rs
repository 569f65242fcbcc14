//! Random histories, questioned with and without the index and the copies.

use std::time::Duration;

use fastrand::Rng;
use omega_cell::{Author, CellState, Draft, Group, Key, Revision, Role, Round, Space, StopReason, Transaction, Uid};
use omega_core::testing::{node, pod};
use openraft::EntryPayload;
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::Retention;
use crate::command::{Batch, Command};
use crate::database::Database;
use crate::raft::{Entry, LeaderId, LogId};

const SEEDS: u64 = 4;
const REVISIONS: u64 = 250;
/// About four entries to a segment, and a copy every sixty.
const SEGMENT_BYTES: u64 = 1000;

struct Past {
    replica: Arc<Replica>,
    /// By revision: what was live.
    states: Vec<Vec<Object>>,
    _folder: TempDir,
}

fn random_group(dice: &mut Rng, cell: &CellState) -> Group {
    let mut any = |kind| dice.choice(cell.list(kind)).map_or(Uid(0), Object::uid);
    let (a_pod, a_node, a_note) = (any("Pod"), any("Node"), any("Note"));
    let (number, namespace) = (dice.u8(..6), ["default", "shop"][dice.usize(..2)]);
    let note = |key: Key| Draft::new(key, json!({"text": number}));
    let group = Group::new();
    match dice.u8(..14) {
        0 => group.create(node(&format!("n{number} cpu=2"))),
        1..=3 => group.create(pod(&format!("{namespace}/p{number} cpu=1 @size={}", dice.u8(..2)))),
        4..=6 => group.place(a_pod, a_node),
        7 => group.set_status(a_pod, json!({"phase": "Running", "message": number})),
        8 => group.evict(a_pod, StopReason::Drained),
        9 => group.force_delete(a_pod),
        10 => group.hold(a_pod, a_node, Duration::from_secs(1)),
        11 => group.create(note(Key::new("Note", namespace, format!("p{number}")))),
        12 => match cell.object(a_note) {
            Some(old) => group.update(a_note, note(old.key().clone())).set_status(a_note, json!({"seen": number})),
            None => group,
        },
        _ => group.delete([a_note, a_note, a_node][dice.usize(..3)]),
    }
}

impl Past {
    /// Revision N is at the time N seconds. The index follows a few entries behind, as it does in a member.
    fn random(seed: u64, is_indexed: bool, retention: Retention) -> Past {
        let (folder, mut dice) = (TempDir::new().unwrap(), Rng::with_seed(seed));
        let replica = Replica::load(Database::open(folder.path(), true).unwrap(), 1, retention).unwrap();
        let mut states = vec![Vec::new()];
        for index in 1..=REVISIONS {
            let groups = (0..dice.usize(..4)).map(|_| random_group(&mut dice, &replica.machine.read().cell)).collect();
            let mut transaction = Transaction::new(Revision(0), groups);
            transaction.round = Some(Round::new(0, Timestamp(0), Duration::from_millis(dice.u64(..9))));
            let authors = [(Role::Admin, "ann"), (Role::Admin, "bo"), (Role::Scheduler, "service")];
            let (role, name) = authors[dice.usize(..3)];
            let commands = [Command { id: None, author: Author::new(role, name), transaction }].into();
            let batch = Batch { time: Timestamp(index * 1000), space: Space::UNLIMITED, commands };
            let log_id = LogId::new(LeaderId { term: 1, node_id: 1 }, index);
            replica.apply(Entry { log_id, payload: EntryPayload::Normal(batch) }).unwrap();
            states.push(replica.machine.read().cell.objects().into_iter().cloned().collect());
            while is_indexed && index % 7 == 0 && replica.extend_history(SEGMENT_BYTES).unwrap() {}
        }
        Past { replica, states, _folder: folder }
    }

    async fn revisions(&self, request: proto::JournalRequest) -> Result<Vec<u64>, Status> {
        let records = serve(self.replica.clone(), Arc::new(Grant::of_admin("admin")), request).await?;
        records.map_ok(|record| omega_wire::decode_record(record).unwrap().stamp.revision().0).try_collect().await
    }

    async fn check_state_at(&self, revision: u64, [kind, namespace, name]: [&str; 3]) {
        let scope = Scope { kind: kind.into(), namespace: namespace.into(), name: name.into() };
        let live: Vec<&Object> = self.states[revision as usize].iter().filter(|it| scope.has(it.key())).collect();
        let mut rewound = objects_at(&self.replica, scope, revision).await.unwrap();
        rewound.sort_by_key(Object::uid);
        assert_eq!(Vec::from_iter(&rewound), live, "{kind}/{namespace}/{name} at {revision}");
    }
}

#[tokio::test]
async fn the_state_at_a_revision_is_the_one_that_was_live() {
    let scopes = [["pod", "", ""], ["Pod", "shop", "p1"], ["", "shop", ""], ["", "", "p2"], ["Node", "", "n1"]];
    for seed in 0..SEEDS {
        let past = Past::random(seed, seed > 0, Retention::default());
        let copy = past.replica.database.history().copy_from(REVISIONS / 2, &Scope::default()).unwrap();
        assert_eq!(copy.is_some(), seed > 0);
        let history = past.replica.database.history();
        let forward = (0..=REVISIONS).filter(|it| history.nearer_earlier_copy(*it, REVISIONS).unwrap().is_some());
        assert!(if seed > 0 { 50..150 } else { 0..1 }.contains(&forward.count()), "seed {seed}");
        for revision in 0..=REVISIONS {
            past.check_state_at(revision, ["", "", ""]).await;
            past.check_state_at(revision, scopes[revision as usize % scopes.len()]).await;
        }
    }
}

#[tokio::test]
async fn the_index_changes_no_answer() {
    let (mut matched, mut contested) = (0, 0);
    for seed in 0..SEEDS {
        let [indexed, plain] = [true, false].map(|is_indexed| Past::random(seed, is_indexed, Retention::default()));
        let mut dice = Rng::with_seed(seed);
        for _ in 0..60 {
            let mut maybe = |words: &[&str]| if dice.u8(..4) == 0 { dice.choice(words).unwrap() } else { "" }.into();
            let object =
                proto::Key { kind: maybe(&["pod", "Note"]), namespace: maybe(&["shop"]), name: maybe(&["p1"]) };
            let request = proto::JournalRequest {
                author: maybe(&["ann", "scheduler/service", "admin/service"]),
                namespace: maybe(&["default", "shop"]),
                node: maybe(&["n1", "n2"]),
                rule: maybe(&["capacity", "bound"]),
                object: dice.bool().then_some(object),
                only_refused: dice.u8(..4) == 0,
                only_committed: dice.u8(..4) == 0,
                without_status: dice.u8(..4) == 0,
                newest_first: dice.bool(),
                first: dice.bool().then(|| dice.u64(1..100)),
                last: dice.bool().then(|| dice.u64(100..=REVISIONS)),
                ..Default::default()
            };
            let expected = plain.revisions(request.clone()).await.unwrap();
            assert_eq!(indexed.revisions(request.clone()).await.unwrap(), expected, "seed {seed}, {request:?}");
            matched += usize::from(!expected.is_empty());

            let (since, until) = (dice.u64(..100_000), Some(dice.u64(100_000..260_000)));
            let request = proto::JournalStatsRequest { since, until, steps: dice.u64(..20) };
            let expected = stats(&plain.replica, request).await.unwrap();
            contested += usize::from(expected.schedulers.values().any(|it| it.total.conflicts > 0));
            assert_eq!(stats(&indexed.replica, request).await.unwrap(), expected, "seed {seed}, {request:?}");
        }
    }
    assert!(contested > 100, "only {contested} periods had a conflict");
    assert!(matched > 100, "only {matched} questions had an answer");
}

#[test]
fn a_question_about_one_object_reads_only_its_entries() {
    let past = Past::random(0, true, Retention::default());
    let (terms, mut range) = (Scope { name: "n1".into(), ..Scope::default() }.terms(), 1..=200);
    let mut records = Vec::new();
    while !range.is_empty()
        && let Found::Part(more, rest) = past.replica.database.history().search(&terms, range, false).unwrap()
    {
        records.extend(more);
        range = rest;
    }
    let is_about_it = |record: &Record| record.outcomes.iter().flat_map(|it| it.keys()).any(|key| key.name == "n1");
    assert!(!records.is_empty() && records.iter().all(is_about_it));
}

#[tokio::test]
async fn a_trimmed_journal_answers_for_what_it_has_and_names_that_otherwise() {
    let past = Past::random(1, true, Retention { age: Duration::from_secs(100), ..Retention::default() });
    past.replica.trim_journal().unwrap();
    let (first_copy, _) = past.replica.database.history().copy_from(0, &Scope::default()).unwrap().unwrap();
    assert!(first_copy >= 150);
    past.check_state_at(149, ["", "", ""]).await;
    let by_ann = proto::JournalRequest { author: "ann".into(), ..Default::default() };
    assert!((150..160).contains(&past.revisions(by_ann).await.unwrap()[0]));

    let at = async |time| describe(&past.replica, proto::JournalSpanRequest { time: Some(time) }).await;
    assert_eq!([at(150_000).await, at(151_999).await].map(|it| it.unwrap().revision_at), [150, 151]);
    for refusal in [
        objects_at(&past.replica, Scope::default(), 148).await.unwrap_err(),
        objects_at(&past.replica, Scope::default(), REVISIONS + 1).await.unwrap_err(),
        past.revisions(proto::JournalRequest { until: Some(149_999), ..Default::default() }).await.unwrap_err(),
        stats(&past.replica, proto::JournalStatsRequest { until: Some(5), ..Default::default() }).await.unwrap_err(),
        at(149_999).await.unwrap_err(),
        at(u64::MAX).await.unwrap_err(),
    ] {
        let range = "holds revisions 150 to 250, from 1970-01-01T00:02:30Z to 1970-01-01T00:04:10Z";
        assert!(refusal.code() == tonic::Code::OutOfRange && refusal.message().ends_with(range), "{refusal:?}");
    }
}

/// Applies one transaction at each of these seconds. Where the cell's time was another just before, it is a step.
fn journal_with_steps(times: &[(Option<u64>, u64)], retention: Retention) -> (Arc<Replica>, TempDir) {
    let folder = TempDir::new().unwrap();
    let replica = Replica::load(Database::open(folder.path(), true).unwrap(), 1, retention).unwrap();
    for (index, (from, time)) in (1..).zip(times) {
        let time = Timestamp(time * 1000);
        let group = {
            let cell = &replica.machine.read().cell;
            from.map_or_else(|| cell.raise_rules(2), |from| cell.step_clock(Timestamp(from * 1000), time))
        };
        let commands = [Command::of_store(group.unwrap_or_default().into())].into();
        let payload = EntryPayload::Normal(Batch { time, space: Space::UNLIMITED, commands });
        replica.apply(Entry { log_id: LogId::new(LeaderId { term: 1, node_id: 1 }, index), payload }).unwrap();
    }
    (replica, folder)
}

#[tokio::test]
async fn times_are_found_and_entries_age_across_steps_of_the_clock() {
    for wrong in [9000, 100] {
        // The clock is wrong from the second 1020 to the second 1040.
        let times = [
            (None, 1000),
            (None, 1010),
            (Some(1020), wrong),
            (None, wrong + 10),
            (Some(wrong + 20), 1040),
            (None, 1050),
        ];
        let (replica, _folder) = journal_with_steps(&times, Retention::default());
        for (time, revision) in [(1005, 1), (1015, 2), (1045, 5), (1050, 6)] {
            let answer = describe(&replica, proto::JournalSpanRequest { time: Some(time * 1000) }).await;
            assert_eq!(answer.unwrap().revision_at, revision, "at {time}, with a step to {wrong}");
        }
        for (age, oldest) in [(50, 1), (45, 2), (25, 4), (15, 5), (0, 6)] {
            let retention = Retention { age: Duration::from_secs(age), ..Retention::default() };
            let (replica, _folder) = journal_with_steps(&times, retention);
            replica.trim_journal().unwrap();
            assert_eq!(span(&replica).await.unwrap().oldest, oldest, "{age} s, with a step to {wrong}");
        }
    }
}
