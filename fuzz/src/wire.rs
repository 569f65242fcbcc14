//! What a store reads from its clients, and they from it. The first byte of an input chooses the message.

use omega_cell::{Author, CellState, Revision, Selector, Timestamp, Transaction};
use omega_wire::{
    Malformed, check_lists, decode_author, decode_frame, decode_record, decode_transaction, decode_verdict,
    encode_author, encode_frame, encode_record, encode_transaction, encode_verdict, peer, proto,
};
use prost::Message;

use crate::{HISTORY, cell_before, golden};

const FRAME: u8 = 255;
const RECORD: u8 = 254;
const VERDICT: u8 = 253;
const LIST: u8 = 252;
const ENVELOPE: u8 = 251;
const CREDENTIAL: u8 = 250;

pub fn read(input: &[u8]) -> bool {
    let read = match input {
        [] => None,
        [FRAME, bytes @ ..] => convert(bytes, decode_frame, |changes| encode_frame(Revision(1), changes)),
        [RECORD, bytes @ ..] => convert(bytes, decode_record, encode_record),
        [VERDICT, bytes @ ..] => convert(bytes, decode_verdict, encode_verdict),
        [LIST, bytes @ ..] => {
            receive(bytes).and_then(|it: proto::ListRequest| it.selector.parse::<Selector>().ok()).map(drop)
        }
        [ENVELOPE, bytes @ ..] => receive::<peer::Envelope>(bytes).map(drop),
        [CREDENTIAL, bytes @ ..] => receive::<proto::IssueCredentialRequest>(bytes).map(drop),
        // Any other byte chooses the cell that a transaction is applied to.
        [step, bytes @ ..] => commit(bytes, cell_before(*step)),
    };
    read.is_some()
}

fn receive<M: Message + Default + 'static>(bytes: &[u8]) -> Option<M> {
    check_lists::<M>(bytes).ok().and_then(|()| M::decode(bytes).ok())
}

/// Decodes a message, and checks that the result can be encoded and decoded again.
fn convert<M: Message + Default + 'static, T>(
    bytes: &[u8],
    decode: fn(M) -> Result<T, Malformed>,
    encode: fn(&T) -> M,
) -> Option<()> {
    let value = decode(receive(bytes)?).ok()?;
    assert!(decode(encode(&value)).is_ok());
    Some(())
}

fn commit(bytes: &[u8], before: &CellState) -> Option<()> {
    let request: proto::CommitRequest = receive(bytes)?;
    let (author, transaction) = (decode_author(request.author?), decode_transaction(request.transaction?).ok()?);
    author.check().and(transaction.check()).ok()?;
    assert_eq!(decode_transaction(encode_transaction(&transaction)).as_ref(), Ok(&transaction));

    let mut cell = before.clone();
    let record = cell.apply(&transaction, &author, Timestamp(0));
    assert_eq!(decode_record(encode_record(&record)).as_ref(), Ok(&record));
    cell.undo(&mut record.effects().cloned().collect(), 0);
    assert_eq!(cell.objects(), before.objects(), "the record tells all that has changed");
    Some(())
}

fn request(author: &Author, transaction: &Transaction) -> Vec<u8> {
    let (author, transaction) = (Some(encode_author(author)), Some(encode_transaction(transaction)));
    proto::CommitRequest { author, transaction, ..Default::default() }.encode_to_vec()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds =
        Vec::from_iter((0..).zip(&*HISTORY).map(|(at, step)| (at, request(&step.author, &step.transaction))));
    for (name, bytes) in golden("wire/tests/golden/bytes.txt") {
        seeds.push(match name.split('/').next() {
            Some("frame") => (FRAME, bytes),
            Some("record") => (RECORD, bytes),
            Some("verdict") => (VERDICT, bytes),
            _ => {
                let transaction = receive(&bytes).and_then(|it| decode_transaction(it).ok()).expect("it is golden");
                (HISTORY.len() as u8 - 1, request(&HISTORY[0].author, &transaction))
            }
        });
    }
    let list = proto::ListRequest { selector: "app=web,tier!=cache,zone in (a,b),!old".into(), ..Default::default() };
    let introduction = Some(peer::Introduction { incarnations: [(1, 2)].into(), ..Default::default() });
    let credential = proto::IssueCredentialRequest { namespaces: vec!["shop".into()], ..Default::default() };
    seeds.push((LIST, list.encode_to_vec()));
    seeds.push((ENVELOPE, peer::Envelope { introduction, content: vec![1, 3].into() }.encode_to_vec()));
    seeds.push((CREDENTIAL, credential.encode_to_vec()));
    seeds.into_iter().map(|(choice, bytes)| [vec![choice], bytes].concat()).collect()
}
