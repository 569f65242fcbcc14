//! One value of every shape that a transaction or a record can hold, for the tests of the wire and the disk.
//!
//! No two numbers in a value are equal, so that swapped fields show. The store keeps golden bytes under each name, so
//! give a new field or variant a new row, and leave the old rows as they are.

use std::sync::Arc;
use std::time::Duration;

use omega_cell::{
    Attempt, Author, Body, Change, Choice, Cleanup, Draft, Effect, Expectation, Group, Hold, Key, Labels, Marks,
    Object, ObjectParts, Operation, OtherOwner, Outcome, Owner, Placement, Priority, Record, Refusal, ResourceVersion,
    Revision, Role, Round, Rule, Shortfall, Spec, Stamp, Status, Stop, StopReason, Timestamp, Timing, Transaction, Uid,
    Winner,
};

const POD: Uid = Uid(21);
const NODE: Uid = Uid(22);
const TIMING: Timing = Timing { start: Timestamp(37), expected: Timestamp(36) };

pub fn operations() -> Vec<(&'static str, Operation)> {
    vec![
        ("create", Operation::Create(Box::new(full_draft()))),
        ("update", Operation::Update { uid: POD, draft: Box::new(Draft::new(key(), Body::default())) }),
        ("delete", Operation::Delete { uid: POD, grace: None, force: false }),
        ("force-delete", Operation::Delete { uid: POD, grace: Some(Duration::ZERO), force: true }),
        ("delete-within", Operation::Delete { uid: POD, grace: Some(Duration::from_millis(1500)), force: false }),
        ("set-status", Operation::SetStatus { uid: POD, status: body(1) }),
        ("place", Operation::Place { pod: POD, choice: NODE.into() }),
        ("place-with", Operation::Place { pod: POD, choice: full_choice() }),
        ("preempt", Operation::Evict { pod: POD, reason: StopReason::Preempted, beneficiary: Some(Uid(25)) }),
        ("hold", Operation::Hold { pod: POD, node: NODE, term: Duration::from_millis(3500), timing: None }),
        ("hold-from", Operation::Hold { pod: POD, node: NODE, term: Duration::ZERO, timing: Some(Box::new(TIMING)) }),
        ("hold-for-successor", Operation::HoldForSuccessor { pod: POD, node: NODE }),
        ("release", Operation::Release { pod: POD }),
        ("count", Operation::Count { pod: POD }),
        ("create-with-finalizers", Operation::Create(draft_with(Some(vec!["f".into()]), None))),
        ("update-with-owners", Operation::Update { uid: POD, draft: draft_with(Some(vec![]), Some(other_owners())) }),
    ]
}

pub fn changes() -> Vec<(&'static str, Change)> {
    vec![
        ("create-new", Change::Create(Object::from_parts(new_pod()))),
        ("create-whole", Change::Create(whole_pod())),
        ("remove", Change::Remove(POD)),
        ("spec", Change::Spec(POD, spec())),
        ("status", Change::Status(POD, status())),
        ("place", Change::Placement(POD, Some(placement()))),
        ("place-admitted", Change::Placement(POD, Some(admitted_placement()))),
        ("unplace", Change::Placement(POD, None)),
        ("stop", Change::Marks(POD, Marks { stop: stop(true), ..Marks::default() })),
        ("uncounted", Change::Marks(POD, Marks { uncounted: true, ..Marks::default() })),
        ("hold", Change::Marks(POD, Marks { hold: hold(Some(NODE)), ..Marks::default() })),
        ("hold-from", Change::Marks(POD, Marks { hold: timed_hold(), ..Marks::default() })),
        ("create-numbered", Change::Create(numbered_pod())),
        ("spec-numbered", Change::Spec(POD, numbered_pod().parts().spec.clone())),
    ]
}

pub fn refusals() -> Vec<(&'static str, Refusal)> {
    let lost = Refusal::new(Rule::Capacity, "full")
        .about(key())
        .on(Some("n".into()))
        .short_of(Shortfall::new("cpu".into(), 31, 32))
        .lost_to(Winner::new(stamp(6), Key::pod("d", "w")));
    vec![("bare", Refusal::new(Rule::Missing, "gone")), ("lost", lost)]
}

/// Has every operation, and every field around them.
pub fn whole_transaction() -> Transaction {
    let mut transaction = planned_transaction();
    transaction.groups.extend(guarded_transaction().groups);
    transaction.groups.push(operations().into_iter().fold(Group::new(), |group, (_, operation)| group.then(operation)));
    transaction
}

/// Has a guard by `resourceVersion`.
pub fn guarded_transaction() -> Transaction {
    Group::new().if_exists(NODE).if_modified_at(POD, ResourceVersion(66)).count(POD).into()
}

/// Has every field of version 1 of the rules but operations.
pub fn planned_transaction() -> Transaction {
    let mut group = Group::new().if_exists(NODE);
    group.expectations.push(Expectation {
        uid: POD,
        spec: Some(Revision(0)),
        status: Some(Revision(7)),
        modified: None,
    });
    let mut transaction = Transaction::new(Revision(8), vec![group, Group::new()]);
    let round = transaction.round.insert(Round::new(u64::MAX, Timestamp(41), Duration::from_micros(42)));
    round.waits = omega_cell::Waits { pods: 2, total_millis: 9, longest_millis: 7 };
    transaction
}

/// Has every change, operation and refusal.
pub fn whole_record() -> Record {
    let attempts = || operations().into_iter().map(|(_, operation)| Attempt { key: Some(key()), operation }).collect();
    let mut outcomes = vec![Outcome::Committed(Vec::new())];
    outcomes.extend(changes().into_iter().map(|(_, change)| committed(change)));
    outcomes.extend(refusals().into_iter().map(|(_, refusal)| Outcome::Refused(attempts(), refusal)));
    outcomes.extend(refusals().into_iter().map(|(_, refusal)| refused(refusal)));
    Record { round: planned_transaction().round, ..record(outcomes) }
}

pub fn record(outcomes: Vec<Outcome>) -> Record {
    Record { stamp: stamp(9), planned_on: Revision(8), round: None, outcomes }
}

pub fn committed(change: Change) -> Outcome {
    let scores = matches!(change, Change::Placement(_, Some(_))).then(|| labels("s"));
    Outcome::Committed(vec![Effect {
        key: key(),
        change,
        undo: Change::Remove(Uid(23)),
        scores,
        whereabouts: Some("n1".into()),
    }])
}

pub fn refused(refusal: Refusal) -> Outcome {
    Outcome::Refused(vec![Attempt { key: None, operation: Operation::Count { pod: POD } }], refusal)
}

/// Each of its parts was written by another transaction.
pub fn whole_pod() -> Object {
    Object::from_parts(ObjectParts {
        target: Some("t".into()),
        priority: Priority::new(-26, false),
        spec: spec(),
        status: status(),
        placement: Some(placement()),
        marks: Marks { stop: stop(false), uncounted: true, hold: hold(None), ..Marks::default() },
        ..new_pod()
    })
}

/// Has all that version 2 of the rules adds.
pub fn numbered_pod() -> Object {
    let mut parts = whole_pod().parts().clone();
    parts.submitted = Some(stamp(8));
    parts.spec.cleanup = Cleanup::new(vec!["f".into()], other_owners());
    (parts.spec.generation, parts.spec.modified) = (60, ResourceVersion(61));
    (parts.status.modified, parts.marks.modified) = (ResourceVersion(62), ResourceVersion(63));
    parts.placement.as_mut().unwrap().modified = ResourceVersion(64);
    Object::from_parts(parts)
}

fn other_owners() -> Vec<OtherOwner> {
    vec![OtherOwner::new(Owner::new(Uid(65), "Note", "o"), true)]
}

fn draft_with(finalizers: Option<Vec<omega_cell::Name>>, other_owners: Option<Vec<OtherOwner>>) -> Box<Draft> {
    let mut draft = Draft::new(key(), Body::default());
    (draft.finalizers, draft.other_owners) = (finalizers, other_owners);
    Box::new(draft)
}

fn new_pod() -> ObjectParts {
    ObjectParts::new(key(), POD, stamp(1), Spec::new(Body::default(), stamp(1)))
}

fn full_draft() -> Draft {
    let mut draft = Draft::new(key(), body(2));
    (draft.labels, draft.annotations) = (labels("l"), labels("a"));
    (draft.node, draft.target) = (Some("n".into()), Some("t".into()));
    (draft.generate_name, draft.must_be_counted) = (true, true);
    (draft.owner, draft.status) = (Some(owner()), body(3));
    draft
}

fn spec() -> Spec {
    Spec { labels: labels("l"), annotations: labels("a"), owner: Some(owner().into()), ..Spec::new(body(4), stamp(2)) }
}

fn status() -> Status {
    Status::new(body(5), stamp(3))
}

pub fn admitted_placement() -> Placement {
    let mut placement = placement();
    placement.admission = Some(omega_cell::Admission::new("lab".into(), vec![("cpu".into(), "spot".into())]).into());
    placement
}

fn placement() -> Placement {
    Placement::new(NODE, "n".into(), [27, 28].into(), stamp(4))
}

fn full_choice() -> Choice {
    Choice::new(NODE).or([Uid(26), Uid(27)]).devices([28]).if_untouched_since(Revision(29)).scores([("s", 0.5)])
}

fn hold(node: Option<Uid>) -> Option<Arc<Hold>> {
    Some(Arc::new(Hold::new(node, Timestamp(33), Revision(34), 35, stamp(7))))
}

fn timed_hold() -> Option<Arc<Hold>> {
    hold(Some(NODE)).map(|hold| Arc::new(Hold::clone(&hold).timed(Some(TIMING))))
}

fn stop(forced: bool) -> Option<Arc<Stop>> {
    Some(Arc::new(Stop::new(
        StopReason::Preempted,
        Some(Key::pod("d", "b")),
        Duration::from_millis(2500),
        forced,
        stamp(5),
    )))
}

fn key() -> Key {
    Key::pod("d", "p")
}

fn owner() -> Owner {
    Owner::new(Uid(24), "Job", "j")
}

fn labels(key: &str) -> Labels {
    [(key, "v")].into_iter().collect()
}

fn body(number: u32) -> Body {
    serde_json::json!({"x": number}).into()
}

fn stamp(revision: u64) -> Stamp {
    Stamp::new(Revision(revision), Timestamp(100 + revision), Author::new(Role::Agent, "a"))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn unhex(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}
