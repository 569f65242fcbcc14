//! The API as it has been published. Both files only grow.
//!
//! `schema.txt` has all that decides the bytes of every message. `bytes.txt` has those of the cell's types, so it also
//! fixes which field each of their parts goes into.

use std::collections::BTreeSet;
use std::fmt::Debug;

use omega_cell::{Group, Revision, Transaction};
use omega_wire::{
    Malformed, decode_frame, decode_record, decode_transaction, decode_verdict, encode_frame, encode_record,
    encode_transaction, encode_verdict,
};
use prost::Message;

use crate::sample;

const SCHEMA: &str = include_str!("schema.txt");
const BYTES: &str = include_str!("bytes.txt");

#[test]
fn every_message_field_and_call_is_as_published() {
    let built: BTreeSet<&str> = include_str!(concat!(env!("OUT_DIR"), "/schema.txt")).lines().collect();
    let published: BTreeSet<&str> = SCHEMA.lines().collect();
    let [lost, new] = [&published - &built, &built - &published].map(|lines| Vec::from_iter(lines).join("\n"));
    assert!(lost.is_empty(), "clients rely on these, which have changed or gone:\n{lost}\n");
    assert!(new.is_empty(), "if these are meant, add them to golden/schema.txt:\n{new}\n");
}

/// The line for a sample, having checked that every published line of its name decodes to it.
fn line<T: PartialEq + Debug, M: Message + Default>(
    name: String,
    value: T,
    encode: impl Fn(&T) -> M,
    decode: fn(M) -> Result<T, Malformed>,
) -> String {
    for hex in BYTES.lines().filter_map(|line| line.strip_prefix(&format!("{name} "))) {
        let bytes = sample::unhex(hex);
        assert_eq!(decode(M::decode(&*bytes).unwrap()).as_ref(), Ok(&value), "{name}");
    }
    format!("{name} {}", sample::hex(&encode(&value).encode_to_vec()))
}

#[test]
fn the_cells_types_have_their_golden_bytes() {
    let transaction = |name, value: Transaction| line(name, value, encode_transaction, decode_transaction);
    let mut lines = vec![transaction("transaction".into(), sample::planned_transaction())];
    lines.push(transaction("transaction-guarded".into(), sample::guarded_transaction()));
    for (name, operation) in sample::operations() {
        lines.push(transaction(format!("operation/{name}"), Group::new().then(operation).into()));
    }
    let mut outcomes = Vec::from_iter(sample::refusals().into_iter().map(|(name, it)| (name, sample::refused(it))));
    for (name, change) in sample::changes() {
        lines.push(line(
            format!("frame/{name}"),
            vec![change.clone()],
            |it| encode_frame(Revision(9), it),
            decode_frame,
        ));
        outcomes.push((name, sample::committed(change)));
    }
    for (name, outcome) in outcomes {
        lines.push(line(format!("verdict/{name}"), outcome.verdict(), encode_verdict, decode_verdict));
        lines.push(line(format!("record/{name}"), sample::record(vec![outcome]), encode_record, decode_record));
    }
    let name = |line: &str| line.split(' ').next().map(str::to_owned);
    let orphan = BYTES.lines().find(|golden| !lines.iter().any(|line| name(line) == name(golden)));
    assert_eq!(orphan, None, "it has lost its sample");
    // The verdict on most changes has no bytes.
    lines.retain(|line| !line.ends_with(' ') && !BYTES.lines().any(|golden| golden == line));
    assert!(lines.is_empty(), "if these bytes are meant, add them to golden/bytes.txt:\n{}\n", lines.join("\n"));
}

/// A list that `check_lists` does not count would let a small request take gigabytes.
#[test]
fn the_lists_in_requests_are_those_that_are_counted() {
    let requests = SCHEMA.lines().filter(|line| line.starts_with("omega.v1.Store/"));
    let mut types: Vec<&str> = requests.filter_map(|line| line.split(" -> ").next()?.rsplit(" .").next()).collect();
    let mut lists = BTreeSet::new();
    while let Some(message) = types.pop() {
        for line in SCHEMA.lines() {
            let [field, _, _, label, kind] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
            if field.rsplit_once('.').is_some_and(|(parent, _)| parent == message) {
                lists.extend((label == "LABEL_REPEATED").then(|| field.trim_start_matches("omega.v1.")));
                types.extend(kind.strip_prefix('.'));
            }
        }
    }
    let counted = "ClaimsRequest.uids ExecRequest.command Group.expectations Group.operations \
        Finalizers.names OtherOwners.references \
        IssueCredentialRequest.acts_as IssueCredentialRequest.namespaces Labels.pairs NodeUsage.containers \
        Operation.Place.devices Operation.Place.fallbacks Shared.bodies Shared.labels Shared.stamps Transaction.groups";
    assert_eq!(lists, counted.split(' ').collect());
}

#[test]
fn the_lists_in_requests_that_only_read_are_counted_too() {
    use omega_wire::{MAX_CLAIMS_ASKED, check_lists, proto};

    let claims = |count| proto::ClaimsRequest { node: "n1".into(), uids: vec![1; count] }.encode_to_vec();
    assert!(check_lists::<proto::ClaimsRequest>(&claims(MAX_CLAIMS_ASKED)).is_ok());
    assert!(check_lists::<proto::ClaimsRequest>(&claims(MAX_CLAIMS_ASKED + 1)).is_err());
    let planned = proto::Transaction { groups: vec![Default::default(); 50_001], ..Default::default() };
    let list = proto::ListRequest { planned: Some(planned), ..Default::default() };
    assert!(check_lists::<proto::ListRequest>(&list.encode_to_vec()).is_err());
}
