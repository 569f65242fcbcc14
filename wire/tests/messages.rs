//! What is encoded decodes to the same, and a message that makes no sense is an error.

mod golden;
mod sample;

use omega_cell::{Change, Group, Outcome, Revision, Rule, Transaction, Uid};
use omega_wire::proto::change::Change as ChangeKind;
use omega_wire::proto::operation::Operation as OperationKind;
use omega_wire::{
    Malformed, decode_frame, decode_record, decode_transaction, decode_verdict, encode_frame, encode_record,
    encode_transaction, encode_verdict, proto,
};
use prost::Message;
use serde_json::json;

/// A case's name, what is done to a good message, and the error that follows.
type Damage<M> = (&'static str, fn(&mut M), Malformed);

fn sent<M: Message + Default>(message: M) -> M {
    M::decode(&*message.encode_to_vec()).unwrap()
}

#[track_caller]
fn check_damage<M: Clone, T>(good: &M, decode: fn(M) -> Result<T, Malformed>, cases: &[Damage<M>]) {
    for (case, damage, expected) in cases {
        let mut message = good.clone();
        damage(&mut message);
        assert_eq!(decode(message).err().as_ref(), Some(expected), "{case}");
    }
}

#[test]
fn a_transaction_survives_the_wire() {
    for transaction in [sample::whole_transaction(), Transaction::default()] {
        assert_eq!(decode_transaction(sent(encode_transaction(&transaction))), Ok(transaction));
    }
}

#[test]
fn a_frame_survives_the_wire() {
    let changes: Vec<Change> = sample::changes().into_iter().map(|(_, change)| change).collect();
    let frame = sent(encode_frame(Revision(9), &changes));
    assert_eq!((frame.revision, decode_frame(frame)), (9, Ok(changes)));
}

#[test]
fn a_record_survives_the_wire() {
    let record = sample::whole_record();
    assert_eq!(decode_record(sent(encode_record(&record))), Ok(record));
}

#[test]
fn a_verdict_survives_the_wire() {
    for verdict in sample::whole_record().outcomes.iter().map(Outcome::verdict) {
        assert_eq!(decode_verdict(sent(encode_verdict(&verdict))), Ok(verdict));
    }
}

#[test]
fn a_repeated_body_is_sent_once() {
    let group = (0..100).fold(Group::new(), |group, uid| group.set_status(Uid(uid), json!({"x": uid % 10})));
    let transaction = Transaction::from(group);
    let message = encode_transaction(&transaction);
    assert_eq!(message.shared.as_ref().unwrap().bodies.len(), 10);
    assert_eq!(decode_transaction(message), Ok(transaction));
}

#[test]
fn a_clients_body_is_made_canonical_or_refused() {
    let expected = Transaction::from(Group::new().set_status(Uid(1), json!({"a": 1, "b": 2})));
    let with_body = |json: &str| {
        let shared = Some(proto::Shared { bodies: vec![json.into()], ..Default::default() });
        decode_transaction(proto::Transaction { shared, ..encode_transaction(&expected) })
    };
    assert_eq!(with_body(r#"{ "b": 2, "a": 1 }"#), Ok(expected.clone()));
    for json in ["", "{", "[1]", "null"] {
        assert!(matches!(with_body(json), Err(Malformed::Body(_))), "{json}");
    }
}

#[test]
fn a_rule_from_a_later_release_is_still_a_refusal() {
    let refusal = proto::Refusal { rule: "weather".into(), message: "it rains".into(), ..Default::default() };
    let verdict = decode_verdict(proto::Verdict { refusal: Some(refusal.into()), ..Default::default() });
    let refusal = verdict.unwrap().unwrap_err();
    assert_eq!((refusal.rule(), refusal.message()), (Rule::Unknown, "it rains"));
}

#[test]
fn a_malformed_transaction_is_an_error() {
    fn draft(message: &mut proto::Transaction) -> &mut proto::Draft {
        let Some(OperationKind::Create(draft)) = &mut message.groups[0].operations[0].operation else { unreachable!() };
        draft
    }
    let (_, create) = sample::operations().remove(0);
    let cases: &[Damage<proto::Transaction>] = &[
        ("no shared values", |it| it.shared = None, Malformed::Index(1)),
        ("body", |it| draft(it).body_index = 3, Malformed::Index(3)),
        ("status", |it| draft(it).status_index = u32::MAX, Malformed::Index(u32::MAX)),
        ("labels", |it| draft(it).labels_index = 3, Malformed::Index(3)),
        ("no key", |it| draft(it).key = None, Malformed::Lacks("key")),
        ("no operation", |it| it.groups[0].operations[0].operation = None, Malformed::Lacks("operation")),
    ];
    check_damage(&encode_transaction(&Group::new().then(create).into()), decode_transaction, cases);
}

#[test]
fn a_malformed_frame_is_an_error() {
    fn object(frame: &mut proto::Frame) -> &mut proto::Object {
        let Some(ChangeKind::Create(object)) = &mut frame.changes[0].change else { unreachable!() };
        object
    }
    let cases: &[Damage<proto::Frame>] = &[
        ("a stamp is never optional", |it| object(it).created_index = 0, Malformed::Index(0)),
        ("stamp", |it| object(it).placement.as_mut().unwrap().stamp_index = 7, Malformed::Index(7)),
        ("no key", |it| object(it).key = None, Malformed::Lacks("key")),
        ("no spec", |it| object(it).spec = None, Malformed::Lacks("spec")),
        ("no status", |it| object(it).status = None, Malformed::Lacks("status")),
        ("no change", |it| it.changes[0].change = None, Malformed::Lacks("change")),
        ("no author", |it| it.shared.as_mut().unwrap().stamps[0].author = None, Malformed::Lacks("author")),
    ];
    check_damage(&encode_frame(Revision(9), &[Change::Create(sample::whole_pod())]), decode_frame, cases);
}

#[test]
fn a_malformed_record_is_an_error() {
    fn winner(record: &mut proto::Record) -> &mut proto::refusal::Winner {
        record.outcomes[1].refusal.as_mut().unwrap().winner.as_mut().unwrap()
    }
    let (_, lost) = sample::refusals().remove(1);
    let record = sample::record(vec![sample::committed(Change::Remove(Uid(1))), sample::refused(lost)]);
    let cases: &[Damage<proto::Record>] = &[
        ("no stamp", |it| it.stamp = None, Malformed::Lacks("stamp")),
        ("no key", |it| it.outcomes[0].effects[0].key = None, Malformed::Lacks("key")),
        ("no change", |it| it.outcomes[0].effects[0].change = None, Malformed::Lacks("change")),
        ("no undo", |it| it.outcomes[0].effects[0].undo = None, Malformed::Lacks("undo")),
        ("no operation", |it| it.outcomes[1].attempts[0].operation = None, Malformed::Lacks("operation")),
        ("no winning stamp", |it| winner(it).stamp = None, Malformed::Lacks("stamp")),
        ("no winning object", |it| winner(it).object = None, Malformed::Lacks("winner")),
    ];
    check_damage(&encode_record(&record), decode_record, cases);
}
