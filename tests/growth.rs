//! A store under endless writes: what it keeps levels off, and a client that loops slows only itself.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use futures_util::{Stream, StreamExt, stream};
use omega_client::testing::{node, pod};
use omega_client::{Author, Client, Group, JournalQuery, Receipt, Role, Transaction, Uid};
use serde_json::json;

use crate::harness::library::Library;
use crate::harness::{Cell, setting};

const PODS: usize = 100;
const IN_FLIGHT: usize = 64;
const SAMPLES: u64 = 20;
const MIB: u64 = 1 << 20;
// The columns of a sample.
const LOG: usize = 0;
const STATE: usize = 1;
const MEMORY: usize = 2;

/// Sends each group as a transaction of its own, without waiting for those before it.
fn send<'a>(client: &'a Client, groups: impl Iterator<Item = Group> + 'a) -> impl Stream<Item = Receipt> + 'a {
    let sent = stream::iter(groups).then(|group| client.submit(Transaction::from(group)));
    sent.buffered(IN_FLIGHT).map(Result::unwrap)
}

fn bytes_in(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).unwrap().filter_map(|entry| entry.ok()?.metadata().ok());
    files.map(|file| file.blocks() * 512).sum()
}

fn resident_bytes(pid: u32) -> u64 {
    let pages = fs::read_to_string(format!("/proc/{pid}/statm")).unwrap();
    pages.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * rustix::param::page_size() as u64
}

/// With `OMEGA_UPDATES` it makes that many small updates under default settings, where the journal has room for all.
/// Without, a few large ones overrun small bounds many times.
#[test]
fn disk_and_memory_level_off_under_status_updates() {
    let long_run = setting("OMEGA_UPDATES");
    let (updates, message_bytes, flags) = match long_run {
        Some(updates) => (updates, 100, ""),
        None => (6000, 32 << 10, "--journal-size 4Mi --entries-between-flushes 20"),
    };
    let cell = &Cell::unstarted();
    let store = cell.serve(&format!("store --data data --listen 127.0.0.1:0 {flags}"));
    let Library { client, runtime, .. } = &Library::connect(cell);
    let pods = (0..PODS).map(|number| pod(&format!("p{number} node=n1")));
    let created = runtime.block_on(client.commit_group(pods.fold(Group::new().create(node("n1")), Group::create)));
    let pods: Vec<Uid> = created.unwrap().created[1..].iter().map(|it| it.uid).collect();

    // Random, so that compression hides nothing.
    let mut dice = fastrand::Rng::with_seed(1);
    let noise: String = std::iter::repeat_with(|| dice.alphanumeric()).take(1 << 21).collect();
    let mut groups = pods.iter().cycle().map(|pod| {
        let message = &noise[dice.usize(..noise.len() - message_bytes)..][..message_bytes];
        Group::new().set_status(*pod, json!({"phase": "Running", "message": message}))
    });
    let sample = |number| {
        let receipts = send(client, groups.by_ref().take((updates / SAMPLES) as usize));
        runtime.block_on(receipts.for_each(async |receipt| assert!(receipt.verdicts[0].is_ok(), "{receipt:?}")));
        let [log, state] = ["data/raft", "data/state"].map(|folder| bytes_in(&cell.path(folder)) / MIB);
        let memory = resident_bytes(store.id()) / MIB;
        let done = number * updates / SAMPLES;
        println!("{done} updates: log {log} MiB, state and journal {state} MiB, memory {memory} MiB");
        [log, state, memory]
    };
    let samples: Vec<[u64; 3]> = (1..=SAMPLES).map(sample).collect();

    let (early, late) = samples.split_at(samples.len() / 2);
    let peak = |samples: &[[u64; 3]], column: usize| samples.iter().map(|sample| sample[column]).max().unwrap();
    let low = |samples: &[[u64; 3]], column: usize| samples.iter().map(|sample| sample[column]).min().unwrap();
    // Files pile up until a compaction. If they were kept, the second half would never fall below the first.
    assert!(low(late, LOG) < peak(early, LOG), "the log grows");
    assert!(long_run.is_some() || low(late, STATE) < peak(early, STATE), "the state grows");
    assert!(low(&late[late.len() / 2..], MEMORY) <= peak(early, MEMORY) * 5 / 4, "the memory grows");
    let oldest = runtime.block_on(async { client.journal(JournalQuery::default().limit(1)).await?.next().await });
    let oldest = oldest.unwrap().unwrap().stamp().revision().0;
    assert!(long_run.is_some() || oldest > updates / 2, "the journal still starts at {oldest}");
}

#[test]
fn a_looping_client_is_throttled_and_another_is_not() {
    const REFUSALS_AT_ONCE: u64 = 2000;
    const REFUSALS_PER_SECOND: f64 = 50.0;
    const WRITES: u64 = 2000;
    let cell = &Cell::store_only();
    let Library { client, runtime, .. } = &Library::connect(cell);
    let [looping, other] = ["looping", "other"].map(|name| client.acting_as(Author::new(Role::Controller, name)));
    let (refused, start) = (AtomicU64::new(0), Instant::now());
    let refusals = |count| {
        let receipts = send(&looping, std::iter::repeat_with(|| Group::new().delete(Uid(u64::MAX))).take(count));
        receipts.for_each(async |receipt| _ = refused.fetch_add(receipt.verdicts[0].is_err().into(), Ordering::Relaxed))
    };
    runtime.block_on(async {
        refusals(REFUSALS_AT_ONCE as usize).await;
        let creates = send(&other, (0..WRITES).map(|number| Group::new().create(pod(&format!("p{number}")))));
        tokio::select! {
            () = refusals(usize::MAX) => unreachable!(),
            () = creates.for_each(async |receipt| assert!(receipt.verdicts[0].is_ok())) => {}
        }
    });
    let beyond = refused.into_inner().checked_sub(REFUSALS_AT_ONCE).unwrap();
    let earned = (start.elapsed().as_secs_f64() * REFUSALS_PER_SECOND) as u64 + IN_FLIGHT as u64;
    assert!(beyond <= earned, "it got {beyond} answers, and had earned {earned}");
    assert!(beyond < WRITES * 3 / 4, "the other client was hardly faster: {WRITES} against {beyond}");
}
