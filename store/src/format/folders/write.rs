//! Writes the folder that is committed for a new format.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use omega_cell::{Revision, Space};
use openraft::EntryPayload;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use serde_json::Value;
use tempfile::TempDir;

use super::history::history;
use super::{APPLIED, BACKUP, FORMAT_VERSION, FOUND, SESSIONS, committed, copy, describe_folder};
use crate::command::{Batch, Command, TransactionId};
use crate::credentials::Credentials;
use crate::export;
use crate::folder::{Contents, Folder, Identity};
use crate::raft::{Entry, LeaderId, LogId, Vote};
use crate::replica::Replica;

const UNAPPLIED_ENTRIES: usize = 3;
const LEADER: LeaderId = LeaderId { term: 1, node_id: 1 };

fn blank(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(blank),
        _ => *value = "".into(),
    }
}

fn batches() -> impl Iterator<Item = Batch> {
    (0..).zip(history()).map(|(number, step): (u64, _)| {
        let (session, sequence) = (SESSIONS[number as usize % 2], number / 2 + 1);
        let id =
            Some(TransactionId { session, opened: Revision(0), sequence, acknowledged: sequence.saturating_sub(2) });
        let commands = [Command { id, author: step.author, transaction: step.transaction }].into();
        Batch { time: step.time, space: Space::UpTo(1 << 30), commands }
    })
}

async fn write_data(path: &Path) {
    let mut keys = serde_json::to_value(Credentials::generate("sample").unwrap()).unwrap();
    blank(&mut keys);
    let folder = Folder::lock(path).unwrap();
    let identity = Identity {
        id: "sample".into(),
        first_rules: omega_cell::RULES_VERSION,
        ..Identity::of_new_cell(BTreeMap::new())
    };
    folder.found(&identity, &serde_json::from_value(keys).unwrap()).unwrap();
    folder.save_incarnations(&[(2, 22)].into()).unwrap();
    let Contents { mut log, database, .. } = folder.open().unwrap();
    let replica = Replica::load(database, identity.epoch, Default::default()).unwrap();

    let mut payloads = Vec::from_iter(batches().map(EntryPayload::Normal));
    let members = EntryPayload::Membership(replica.applied().membership.membership().clone());
    let flushed = payloads.len() - UNAPPLIED_ENTRIES;
    payloads.splice(flushed..flushed, [EntryPayload::Blank, members]);
    let entries =
        Vec::from_iter((1..).zip(payloads).map(|(at, payload)| Entry { log_id: LogId::new(LEADER, at), payload }));
    log.save_vote(&Vote { leader_id: LEADER, committed: true }).await.unwrap();
    log.blocking_append(entries.clone()).await.unwrap();
    entries[..flushed].iter().for_each(|entry| drop(replica.apply(entry.clone()).unwrap()));
    replica.flush().unwrap();
    log.purge(entries[flushed / 2].log_id).await.unwrap();
}

/// Locks, and RocksDB's notes on the machine that it ran on. It reads none of them again.
fn remove_incidentals(folder: &Path) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            remove_incidentals(&entry.path());
        } else if ["LOG", "LOCK", "OPTIONS", "store.lock"].iter().any(|start| name.starts_with(start)) {
            fs::remove_file(entry.path()).unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "it writes into the repository, once for each format"]
async fn write_the_folder_of_this_format() {
    let (out, scratch) = (committed(FORMAT_VERSION), TempDir::new().unwrap());
    assert!(!out.exists(), "{} is there already, and later releases must read it as it is", out.display());
    write_data(&out.join("data")).await;
    remove_incidentals(&out);

    copy(&out.join("data"), scratch.path());
    let (descriptions, replica) = describe_folder(scratch.path()).await;
    for (name, lines) in [FOUND, APPLIED].into_iter().zip(descriptions) {
        fs::write(out.join(name), lines.join("\n") + "\n").unwrap();
    }
    let files = Folder::lock(scratch.path()).unwrap().files().unwrap();
    let (mut backup, mut pieces) = (Vec::new(), export::backup(&replica, files).await.unwrap());
    while let Some(piece) = pieces.recv().await {
        backup.extend(piece.unwrap());
    }
    fs::write(out.join(BACKUP), backup).unwrap();
}
