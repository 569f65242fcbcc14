//! `tests/folders/N` holds a data folder and a backup of format N, and their contents in words. None of it ever changes.
//!
//! The keys in them are blank, so each test gives its copy new ones. No certificate is there to expire.

#[path = "../../../../wire/tests/sample/history.rs"]
#[expect(dead_code, reason = "only the fuzzers use the cell before each step")]
mod history;
mod write;

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use omega_cell::{Change, Record, Revision};
use omega_wire::{encode_frame, encode_record};
use openraft::RaftLogReader;
use openraft::storage::RaftLogStorage;
use prost::Message;
use tempfile::TempDir;

use super::FORMAT_VERSION;
use crate::access::Credential;
use crate::credentials::Credentials;
use crate::folder::{CREDENTIALS_FILE, Contents, Folder};
use crate::replica::Replica;
use crate::{Store, StoreOptions};

/// The folder as it is found, and once the rest of its log has been applied. The backup is of the latter.
const FOUND: &str = "found.txt";
const APPLIED: &str = "applied.txt";
const BACKUP: &str = "cell.backup";
const SESSIONS: [u64; 2] = [11, 12];

fn committed(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/folders/{format}"))
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap_or_else(|_| panic!("{} is missing", from.display())).map(Result::unwrap) {
        match entry.path() {
            folder if folder.is_dir() => copy(&folder, &to.join(entry.file_name())),
            file => drop(fs::copy(file, to.join(entry.file_name())).unwrap()),
        }
    }
}

/// Stands for every field. The API's bytes for a value never change, whatever becomes of the types in memory.
fn digest(message: &impl Message) -> String {
    blake3::hash(&message.encode_to_vec()).to_string()[..16].into()
}

fn describe_record(record: &Record) -> String {
    let outcomes = record.outcomes.iter().map(|it| it.refusal().map_or("committed", |refusal| refusal.rule().as_str()));
    let (stamp, outcomes) = (&record.stamp, Vec::from_iter(outcomes).join(","));
    format!("journal {} {} {outcomes} {}", stamp.revision(), stamp.author().role, digest(&encode_record(record)))
}

/// The objects, sessions and journal.
fn describe_state(replica: &Replica) -> Vec<String> {
    let machine = replica.machine.read();
    let counters = machine.cell.counters();
    let (revision, time, last_change) = (counters.revision.0, counters.time.0, counters.last_change.0);
    let mut lines = vec![format!("revision {revision} at {time}, last change {last_change}")];
    for object in machine.cell.objects() {
        let whole = digest(&encode_frame(Revision(0), &[Change::Create(object.clone())]));
        let facts = [
            object.placement().map(|it| format!(" on {} {:?}", it.node_name, it.devices)),
            object.held_node().map(|node| format!(" holds {node}")),
            object.stop().map(|stop| format!(" {}", stop.reason)),
            Credential::read(object).map(|it| format!(" {} with {} certificate", it.grant.role, it.certificates.len())),
        ];
        let facts = String::from_iter(facts.into_iter().flatten());
        lines.push(format!("object {} {}{facts} {whole}", object.uid(), object.key()));
    }
    for node in machine.cell.nodes() {
        lines.push(format!("node {} has {} millicores free", node.name(), node.free().cpu));
    }
    for (number, session) in SESSIONS.map(|number| (number, machine.sessions.get(number).unwrap())) {
        let window = Vec::from_iter(session.window.iter().map(|it| (it.revision.0, it.last_change.0)));
        lines.push(format!("session {number} at {} {window:?}", session.last_sequence));
    }
    lines.extend(replica.database.journal().page(1..=revision, false).unwrap().iter().map(describe_record));
    lines
}

/// What [`FOUND`] and [`APPLIED`] hold. It applies the log, so `path` must be a copy.
async fn describe_folder(path: &Path) -> ([Vec<String>; 2], std::sync::Arc<Replica>) {
    let Contents { identity, incarnations, mut log, database, .. } = Folder::lock(path).unwrap().open().unwrap();
    let replica = Replica::load(database, identity.epoch, Default::default()).unwrap();
    let (applied, vote) = (replica.applied(), log.read_vote().await.unwrap().unwrap());
    let (applied_index, members) = (applied.log_id.unwrap().index, applied.membership.membership());
    let mut found = vec![
        format!("member {} of {} in epoch {}, knowing {incarnations:?}", identity.member, identity.id, identity.epoch),
        format!("voters {:?}", members.get_joint_config()),
        format!("vote for {} in term {}", vote.leader_id.node_id, vote.leader_id.term),
        format!("purged {}", log.get_log_state().await.unwrap().last_purged_log_id.unwrap().index),
        format!("applied {applied_index}, last uid {}", replica.machine.read().cell.counters().last_uid),
    ];
    found.extend(describe_state(&replica));
    for entry in log.try_get_log_entries(..).await.unwrap() {
        found.push(format!("entry {} of term {}", entry.log_id.index, entry.log_id.leader_id.term));
        if entry.log_id.index > applied_index {
            replica.apply(entry).unwrap();
        }
    }
    ([found, describe_state(&replica)], replica)
}

fn expected(format: u32, name: &str) -> Vec<String> {
    fs::read_to_string(committed(format).join(name)).unwrap().lines().map(String::from).collect()
}

fn state_in(path: &Path) -> Vec<String> {
    describe_state(&Replica::load(Folder::lock(path).unwrap().open().unwrap().database, 1, Default::default()).unwrap())
}

#[tokio::test]
async fn every_committed_data_folder_opens_whole() {
    for format in 1..=FORMAT_VERSION {
        let scratch = TempDir::new().unwrap();
        copy(&committed(format).join("data"), scratch.path());
        let ([found, applied], _) = describe_folder(scratch.path()).await;
        assert_eq!(found, expected(format, FOUND));
        assert_eq!(applied, expected(format, APPLIED));
    }
}

#[tokio::test]
async fn a_store_starts_on_every_committed_data_folder_and_applies_its_log() {
    for format in 1..=FORMAT_VERSION {
        let scratch = TempDir::new().unwrap();
        copy(&committed(format).join("data"), scratch.path());
        let keys = serde_json::to_vec(&Credentials::generate("sample").unwrap()).unwrap();
        fs::write(scratch.path().join(CREDENTIALS_FILE), keys).unwrap();
        let mut options = StoreOptions::new(scratch.path(), Some((Ipv4Addr::LOCALHOST, 0).into()));
        options.retention.age = Duration::MAX;
        Store::start(options).await.unwrap().stop().await.unwrap();

        // The lone member has raised the rules, so the release before must no longer open the folder.
        assert_eq!(Folder::lock(scratch.path()).unwrap().identity().unwrap().unwrap().format, FORMAT_VERSION);
        // The store may have gone on to end the hold, whose time is long past.
        let journal = |lines: Vec<String>| Vec::from_iter(lines.into_iter().filter(|line| line.starts_with("journal")));
        let (served, expected) = (journal(state_in(scratch.path())), journal(expected(format, APPLIED)));
        assert_eq!(served.get(..expected.len()), Some(&expected[..]));
    }
}

#[test]
fn every_committed_backup_is_restored_whole() {
    for format in 1..=FORMAT_VERSION {
        let scratch = TempDir::new().unwrap();
        let path = scratch.path().join("restored");
        crate::restore(&committed(format).join(BACKUP), &path).unwrap();
        let (mut restored, mut expected) = (state_in(&path), expected(format, APPLIED));
        if format > 1 {
            // These backups hide a Secret's values in the journal, and the sample's third transaction writes one.
            let third = expected.iter().position(|line| line.starts_with("journal 3 ")).unwrap();
            assert_ne!(restored.remove(third), expected.remove(third));
        }
        assert_eq!(restored, expected);
    }
}

#[test]
fn no_two_restores_of_a_backup_number_their_changes_alike() {
    let scratch = TempDir::new().unwrap();
    let first_number = |name: &str| {
        let path = scratch.path().join(name);
        crate::restore(&committed(FORMAT_VERSION).join(BACKUP), &path).unwrap();
        let (machine, ..) = Folder::lock(&path).unwrap().open().unwrap().database.load().unwrap();
        let newest = machine.cell.objects().into_iter().map(|object| object.modified()).max().unwrap();
        assert!(machine.cell.counters().last_modified.0 > newest.0 + 1_000_000_000);
        machine.cell.counters().last_modified
    };
    assert!(first_number("one") < first_number("two"));
}
