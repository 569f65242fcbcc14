//! `golden.txt` holds a name and hexadecimal bytes on each line, and only grows. Every line must decode to the sample
//! of its name, and what this release writes for a sample must be among its lines.

#[path = "../../../wire/tests/sample/mod.rs"]
mod sample;

use omega_cell::{Author, Group, Record, Revision, Role, Space, Timestamp, Transaction};

use super::pack::pack_batch;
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
        ("row/pod", encode(&Packer::head_row(&sample::whole_pod()))),
    ];
    rows.map(|(name, bytes)| (name.into(), bytes)).into()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unhex(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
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
