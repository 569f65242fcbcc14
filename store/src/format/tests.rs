//! `golden.txt` holds a name and hexadecimal bytes on each line, and only grows. Every line must decode to the sample
//! of its name, and what this release writes for a sample must be among its lines.

#[path = "../../../wire/tests/sample/mod.rs"]
pub mod sample;

use omega_cell::{Author, Group, Record, Revision, Role, Space, Timestamp, Transaction};

use self::sample::{hex, unhex};
use super::coverage::{encode, names_declared, names_encoded};
use super::pack::pack_batch;
use super::peer::{Answer, Append, Appended, Candidacy, Heading, Question};
use super::stored::Payload;
use super::unpack::unpack_batch;
use super::*;
use crate::command::{Batch, Command, TransactionId};

const GOLDEN: &str = include_str!("golden.txt");

#[derive(Debug, PartialEq)]
enum Value {
    Batch(Batch),
    Record(Record),
}

impl Value {
    fn bytes(&self) -> Vec<u8> {
        match self {
            Value::Batch(batch) => encode(&pack_batch(batch)),
            Value::Record(record) => encode(&pack_record(record)),
        }
    }

    /// Reads `bytes` as a value of the same type.
    fn read(&self, bytes: &[u8]) -> io::Result<Value> {
        match self {
            Value::Batch(_) => unpack_batch(decode(bytes)?).map(Value::Batch),
            Value::Record(_) => unpack_record(decode(bytes)?).map(Value::Record),
        }
    }
}

fn batch(id: Option<TransactionId>, transaction: Transaction) -> Value {
    let command = Command { id, author: Author::new(Role::Admin, "a"), transaction };
    Value::Batch(Batch { time: Timestamp(51), space: Space::UpTo(56), commands: [command].into() })
}

fn id() -> Option<TransactionId> {
    Some(TransactionId { session: 52, opened: Revision(53), sequence: 55, acknowledged: 54 })
}

fn wholes() -> [Value; 2] {
    [batch(id(), sample::whole_transaction()), Value::Record(sample::whole_record())]
}

/// Small values, so that a new variant adds a line and changes none.
fn samples() -> Vec<(String, Value)> {
    let record = |outcome| Value::Record(sample::record(vec![outcome]));
    let mut samples = vec![("transaction".into(), batch(id(), sample::planned_transaction()))];
    samples.push(("transaction-guarded".into(), batch(None, sample::guarded_transaction())));
    for (name, operation) in sample::operations() {
        samples.push((format!("operation/{name}"), batch(None, Group::new().then(operation).into())));
    }
    for (name, change) in sample::changes() {
        samples.push((format!("change/{name}"), record(sample::committed(change))));
    }
    for (name, refusal) in sample::refusals() {
        samples.push((format!("refusal/{name}"), record(sample::refused(refusal))));
    }
    samples
}

fn extended(row: &impl Serialize, extension: Option<&impl Serialize>) -> Vec<u8> {
    // This notes the names of their types.
    encode(&(row, extension));
    let mut bytes = Vec::new();
    encode_extended_into(&mut bytes, row, extension);
    bytes
}

fn head_row(object: &omega_cell::Object) -> Vec<u8> {
    let (row, extension) = Packer::head_row(object);
    extended(&row, extension.as_ref())
}

/// The stored types that are no part of a batch or a record.
fn rows() -> Vec<(String, Vec<u8>)> {
    let log_id = || stored::LogId { term: 1, leader: 2, index: 3 };
    let members = || stored::Membership { voters: vec![vec![4]], addresses: vec![(4, "h:1".into())] };
    let entry = |payload| encode(&stored::LogEntry(log_id(), payload));
    let progress = stored::Progress {
        applied: Some(log_id()),
        membership: (None, members()),
        epoch: 5,
        revision: 6,
        time: 7,
        last_uid: 8,
        last_change: 9,
        session_horizon: 10,
        journal_bytes: 11,
    };
    let rows = [
        ("log/blank", entry(Payload::Blank)),
        (
            "log/batch",
            entry(Payload::Batch(pack_batch(&Batch {
                time: Timestamp(4),
                space: Space::DiskFull,
                commands: [].into(),
            }))),
        ),
        ("log/membership", entry(Payload::Membership(members()))),
        ("log/vote", encode(&stored::Vote { term: 2, leader: 3, committed: true })),
        ("row/progress", encode(&progress)),
        ("row/session", encode(&stored::Session { last_sequence: 1, window: vec![(3, 2)] })),
        ("row/template", encode(&"{\"x\":1}")),
        ("row/part", encode(&Packer::part_row(|packer| packer.placement(sample::whole_pod().placement())))),
        (
            "row/part-admitted",
            encode(&Packer::part_row(|packer| packer.placement(Some(&sample::admitted_placement())))),
        ),
        ("row/pod", head_row(&sample::whole_pod())),
        ("row/pod-extended", head_row(&sample::numbered_pod())),
        ("row/progress-extended", extended(&progress, Some(&stored::ProgressExtension { last_modified: 12 }))),
    ];
    rows.into_iter().chain(peer_messages()).map(|(name, bytes)| (name.into(), bytes)).collect()
}

fn peer_messages() -> [(&'static str, Vec<u8>); 22] {
    let at = |index| stored::LogId { term: 1, leader: 2, index };
    let vote = || stored::Vote { term: 3, leader: 4, committed: true };
    let members = || stored::Membership { voters: vec![vec![5]], addresses: vec![(5, "h:1".into())] };
    let candidacy = || Candidacy { vote: vote(), last: Some(at(6)), is_hand_over: false };
    let entries =
        vec![stored::LogEntry(at(8), Payload::Blank), stored::LogEntry(at(9), Payload::Membership(members()))];
    [
        ("peer/append", encode(&Append { vote: vote(), previous: Some(at(7)), entries, committed: Some(at(6)) })),
        ("peer/appended/matched", encode(&Appended::Matched(Some(at(6))))),
        ("peer/appended/conflict", encode(&Appended::Conflict(at(6)))),
        ("peer/appended/higher-vote", encode(&Appended::HigherVote(vote()))),
        ("peer/heading", encode(&Heading { vote: vote(), applied: Some(at(7)), membership: (Some(at(6)), members()) })),
        ("peer/question/vote", encode(&Question::Vote(candidacy()))),
        ("peer/question/pre-vote", encode(&Question::PreVote(candidacy()))),
        ("peer/question/hand-over", encode(&Question::HandOver { vote: vote(), to: 5, last: Some(at(6)) })),
        ("peer/question/read-index", encode(&Question::ReadIndex)),
        ("peer/question/standing", encode(&Question::Standing)),
        ("peer/question/hash", encode(&Question::Hash(6))),
        ("peer/answer/vote", encode(&Answer::Vote { vote: vote(), is_granted: false, last: Some(at(6)) })),
        ("peer/answer/done", encode(&Answer::Done)),
        ("peer/answer/read-index", encode(&Answer::ReadIndex(6))),
        ("peer/answer/standing", encode(&Answer::Standing { revision: 6, is_leading: true })),
        ("peer/answer/hash", encode(&Answer::Hash { revision: 6, hash: [7; 32] })),
        ("peer/answer/installed", encode(&Answer::Installed(vote()))),
        ("peer/answer/no-member", encode(&Answer::NoMember)),
        ("peer/question/rules", encode(&Question::Rules)),
        ("peer/answer/rules", encode(&Answer::Rules(6))),
        ("peer/question/clocks", encode(&Question::Clocks)),
        ("peer/answer/clocks", encode(&Answer::Clocks(super::peer::Clocks { wall_micros: 7, cell: Some((8, 9)) }))),
    ]
}

#[test]
fn what_is_packed_unpacks_to_the_same() {
    for value in wholes() {
        assert_eq!(value.read(&value.bytes()).unwrap(), value);
    }
}

#[test]
fn this_release_writes_the_golden_bytes() {
    let written = samples().into_iter().map(|(name, value)| (name, value.bytes())).chain(rows());
    let lines = written.map(|(name, bytes)| format!("{name} {}", hex(&bytes)));
    let new: Vec<String> = lines.filter(|line| !GOLDEN.lines().any(|golden| golden == line)).collect();
    assert!(new.is_empty(), "if these bytes are meant, add them to golden.txt:\n{}\n", new.join("\n"));
}

#[test]
fn every_stored_type_and_variant_has_golden_bytes() {
    let encoded = names_encoded(|| {
        samples().iter().for_each(|(_, value)| drop(value.bytes()));
        rows();
    });
    let declared = [include_str!("stored.rs"), include_str!("peer.rs")].into_iter().flat_map(names_declared).collect();
    assert_eq!(encoded, declared, "each needs a sample");
}

#[test]
fn a_length_beyond_the_input_is_refused_before_it_is_allocated() {
    let gigabyte = [1, 0xfc, 0, 0, 0, 0x40];
    assert!(decode::<String>(&gigabyte).unwrap_err().to_string().contains("shorter than it says"));
    let densest = vec![0_u64; 100];
    assert_eq!(decode::<Vec<u64>>(&encode(&densest)).unwrap(), densest);
}

#[test]
fn all_golden_bytes_still_decode() {
    let (samples, rows) = (samples(), rows());
    for (name, hex) in GOLDEN.lines().map(|line| line.split_once(' ').unwrap()) {
        match samples.iter().find(|(known, _)| known == name) {
            Some((_, value)) => assert_eq!(value.read(&unhex(hex)).as_ref().ok(), Some(value), "{name}"),
            None => assert!(rows.contains(&(name.into(), unhex(hex))), "{name} has changed, or has lost its sample"),
        }
    }
}

#[test]
fn bytes_of_the_wrong_length_or_version_are_an_error() {
    for value in wholes() {
        let bytes = value.bytes();
        let problem = |bytes: &[u8]| value.read(bytes).unwrap_err().to_string();
        assert!(problem(&[]).contains("is empty"));
        for length in 1..bytes.len() {
            assert!(problem(&bytes[..length]).contains("does not decode"), "{length} bytes");
        }
        assert!(problem(&[&bytes[..], &[0]].concat()).contains("left over"));
        for version in [0, FORMAT_VERSION as u8 + 1] {
            assert!(problem(&[&[version], &bytes[1..]].concat()).contains(&format!("unknown format {version}")));
        }
    }
}

/// Checksums are RocksDB's job, so damage may also read as another value.
#[test]
fn a_damaged_byte_neither_panics_nor_goes_unread() {
    for (name, value) in samples() {
        let bytes = value.bytes();
        // From 0xfb on, a byte starts a wider number, which makes lengths huge.
        for (at, byte) in (0..bytes.len()).flat_map(|at| [0, 0x7f, 0xfb, 0xfc, 0xfd, 0xff].map(|byte| (at, byte))) {
            let mut damaged = bytes.clone();
            damaged[at] = byte;
            let is_same = value.read(&damaged).is_ok_and(|read| read == value);
            assert_eq!(is_same, damaged == bytes, "{name} with {byte:#x} at {at}");
        }
    }
}

#[test]
fn a_reference_to_nothing_is_an_error() {
    type Damage = fn(&mut stored::Packed<stored::Record>);
    let cases: [(Damage, &str); 5] = [
        (|packed| packed.0.bodies.clear(), "refers to what it lacks"),
        (|packed| packed.0.labels.clear(), "refers to what it lacks"),
        (|packed| packed.0.stamps.clear(), "refers to what it lacks"),
        (|packed| packed.1.stamp = 0, "refers to what it lacks"),
        (|packed| packed.0.bodies[0] = stored::Body::Template([7; 32]), "a template that is missing"),
    ];
    for (case, (damage, expected)) in cases.into_iter().enumerate() {
        let mut packed = pack_record(&sample::whole_record());
        damage(&mut packed);
        assert!(unpack_record(packed).unwrap_err().to_string().contains(expected), "case {case}");
    }
}

/// Decodes `bytes` as all that a member may be sent or find in its log, and counts the readings that succeed.
fn readings(bytes: &[u8]) -> usize {
    let readings = [
        decode(bytes).and_then(unpack_entry).is_ok(),
        decode(bytes).and_then(Append::unpack).is_ok(),
        decode(bytes).map(Appended::unpack).is_ok(),
        decode(bytes).and_then(|heading: Heading| unpack_membership(heading.membership.1)).is_ok(),
        decode::<Question>(bytes).is_ok(),
        decode::<Answer>(bytes).is_ok(),
    ];
    readings.into_iter().filter(|is_read| *is_read).count()
}

fn mutate(bytes: &mut Vec<u8>, other: &[u8], dice: &mut fastrand::Rng) {
    let at = dice.usize(..=bytes.len());
    let end = (at + dice.usize(..4)).min(bytes.len());
    match dice.u8(..5) {
        0 => bytes.truncate(at),
        1 => _ = bytes.splice(at.., other[dice.usize(..other.len())..].iter().copied()),
        // The largest number that there is, in place of a small one.
        2 => _ = bytes.splice(at..end, [0xfd].into_iter().chain([0xff; 8])),
        3 => bytes[at..end].fill_with(|| dice.u8(..8)),
        _ => _ = bytes.splice(at..end, std::iter::repeat_with(|| dice.u8(..)).take(2)),
    }
}

/// `MUTATIONS=10000000` tries more than the usual number.
#[test]
fn mutated_peer_messages_and_log_entries_never_panic() {
    let mut originals: Vec<Vec<u8>> = peer_messages().map(|(_, bytes)| bytes).into();
    for value in samples().into_iter().map(|(_, value)| value).chain(wholes()) {
        let Value::Batch(batch) = value else { continue };
        let entry =
            stored::LogEntry(stored::LogId { term: 1, leader: 2, index: 3 }, Payload::Batch(pack_batch(&batch)));
        let vote = stored::Vote { term: 1, leader: 2, committed: true };
        originals.push(encode(&entry));
        originals.push(encode(&Append { vote, previous: None, entries: vec![entry], committed: None }));
    }
    assert!(originals.iter().all(|bytes| readings(bytes) > 0));

    let count = std::env::var("MUTATIONS").map_or(50_000, |count| count.parse().expect("MUTATIONS is a number"));
    let is_read = |seed: &u64| {
        let mut dice = fastrand::Rng::with_seed(*seed);
        let [mut bytes, other] = [(); 2].map(|()| dice.choice(&originals).unwrap().clone());
        (0..dice.u8(1..4)).for_each(|_| mutate(&mut bytes, &other, &mut dice));
        std::panic::catch_unwind(|| readings(&bytes)).unwrap_or_else(|_| panic!("seed {seed}: {}", hex(&bytes))) > 0
    };
    let read = (0..count).filter(is_read).count() as u64;
    assert!((count / 50..count / 2).contains(&read), "{read} of {count} were read; both outcomes must be common");
}
