//! The store's decoders, for the fuzz targets. Each function says whether its input was accepted, and must not panic.

use std::collections::BTreeMap;
use std::io::Result;

use omega_cell::{Author, CellState, Revision, Space, Timestamp, Transaction};
use openraft::EntryPayload;

use crate::archive::{self, Section};
use crate::command::{Batch, Command, TransactionId};
use crate::credentials::Credentials;
use crate::database::Loader;
use crate::folder::Identity;
use crate::format::peer::{Answer, Append, Appended, Heading, Question};
use crate::format::{self, decode, encode, stored};
use crate::journal;
use crate::machine::Machine;
use crate::raft::{Entry, LeaderId, LogId};
use crate::sessions::Sessions;

/// Returns an encoded log entry with one transaction, for use as a seed.
pub fn log_entry(author: Author, transaction: Transaction, time: Timestamp) -> Vec<u8> {
    let id = Some(TransactionId { session: 1, opened: Revision(0), sequence: 1, acknowledged: 0 });
    let batch = Batch { time, space: Space::UpTo(1 << 20), commands: [Command { id, author, transaction }].into() };
    let log_id = LogId::new(LeaderId { term: 1, node_id: 1 }, 1);
    encode(&format::pack_entry(&Entry { log_id, payload: EntryPayload::Normal(batch) }))
}

/// Decodes `bytes` as every type that a member may be sent or find in its log. A log entry is also applied to a copy of
/// `cell`.
pub fn read_log_value(bytes: &[u8], cell: &CellState) -> bool {
    let apply = |entry: Entry| {
        let again = decode(&encode(&format::pack_entry(&entry))).and_then(format::unpack_entry);
        assert_eq!(again.expect("what was read can be stored").payload, entry.payload);
        let EntryPayload::Normal(batch) = entry.payload else { return };
        let mut machine = Machine { cell: cell.clone(), sessions: Sessions::new(Revision(0), []), epoch: 1 };
        for executed in batch.commands.iter().filter_map(|it| machine.execute(it, batch.time, batch.space).1) {
            let journaled = decode(&encode(&format::pack_record(&executed.record))).and_then(format::unpack_record);
            assert_eq!(journaled.expect("the journal reads back").outcomes.len(), executed.record.outcomes.len());
        }
    };
    let readings = [
        decode(bytes).and_then(format::unpack_entry).map(apply),
        decode(bytes).and_then(format::unpack_record).map(drop),
        decode(bytes).map(format::unpack_vote).map(drop),
        decode(bytes).map(format::unpack_session).map(drop),
        format::decode_extended::<stored::Progress, stored::ProgressExtension>(bytes).map(drop),
        format::decode_extended::<stored::Packed<stored::Head>, stored::HeadExtension>(bytes).map(drop),
        decode::<stored::Packed<stored::Part>>(bytes).map(drop),
        decode::<String>(bytes).map(drop),
        decode(bytes).and_then(Append::unpack).map(drop),
        decode(bytes).map(Appended::unpack).map(drop),
        decode(bytes).and_then(|heading: Heading| format::unpack_membership(heading.membership.1)).map(drop),
        decode::<Question>(bytes).map(drop),
        decode::<Answer>(bytes).map(drop),
    ];
    readings.iter().any(Result::is_ok)
}

/// Reads a backup or a snapshot with all its contents, as a restore and the restored store do. The checksum is
/// corrected first, since no mutated input would get past it.
pub fn read_backup(bytes: &[u8]) -> bool {
    let contents = &bytes[..bytes.len().saturating_sub(blake3::OUT_LEN)];
    let sealed = [contents, blake3::hash(contents).as_bytes()].concat();
    assert!(sealed == bytes || archive::check(bytes).is_err(), "a wrong checksum passed");
    load(&sealed).is_ok()
}

fn load(backup: &[u8]) -> Result<()> {
    // The rows are sorted by key, as the database would return them.
    let mut rows = BTreeMap::new();
    archive::read(backup, |section, key, value| {
        match section {
            Section::File => {
                drop((serde_json::from_slice::<Identity>(value), serde_json::from_slice::<Credentials>(value)))
            }
            Section::Row => drop(rows.insert(key.to_vec(), value.to_vec())),
            Section::Journal => drop(journal::decode_entry(value)?),
        }
        Ok(())
    })?;
    let mut loader = Loader::default();
    rows.iter().try_for_each(|(key, value)| loader.read(key, value))?;
    loader.finish().map(drop)
}
