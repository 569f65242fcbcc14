//! Measures each step of committing placements separately, by replaying the log that a benchmark has left.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use openraft::storage::RaftLogStorage;
use openraft::{EntryPayload, RaftLogReader};
use rocksdb::DB;

use crate::database::{self, Database};
use crate::folder::Folder;
use crate::raft::Entry;
use crate::{StoreError, format, hub};

/// The time that each step took, by its name.
pub type Costs = BTreeMap<&'static str, Duration>;

/// Runs the log of the stopped store in `folder` again, on one thread, into new databases in `scratch`. Only entries
/// with a scheduler's round count.
pub async fn costs_of_placements(folder: &Path, scratch: &Path) -> Result<Costs, StoreError> {
    let folder = Folder::lock(folder)?;
    let (mut log, _) = folder.open_databases(false)?;
    // The first entry holds only the membership.
    if log.get_log_state().await.map_err(StoreError::failed)?.last_purged_log_id.is_some_and(|id| id.index > 0) {
        return Err(StoreError::failed("the start of its log has been purged; place fewer pods"));
    }
    let entries = log.try_get_log_entries(..).await.map_err(StoreError::failed)?;
    replay(&entries, scratch).map_err(StoreError::failed)
}

fn timed<T>(costs: &mut Costs, step: &'static str, work: impl FnOnce() -> T) -> T {
    let (start, result) = (Instant::now(), work());
    *costs.entry(step).or_default() += start.elapsed();
    result
}

fn replay(entries: &[Entry], scratch: &Path) -> io::Result<Costs> {
    let log = DB::open(&database::options(true), scratch.join("log")).map_err(io::Error::other)?;
    let state = Database::open(&scratch.join("state"), true)?;
    let (mut machine, mut applied, mut templates) = state.load()?;
    let (mut counted, mut uncounted) = (Costs::new(), Costs::new());
    for entry in entries {
        let EntryPayload::Normal(batch) = &entry.payload else { continue };
        let is_round = batch.commands.iter().any(|command| command.transaction.round.is_some());
        let costs = if is_round { &mut counted } else { &mut uncounted };
        let bytes = timed(costs, "encoding", || format::encode(&format::pack_entry(entry)));
        let append = || log.put(entry.log_id.index.to_be_bytes(), bytes).and_then(|()| log.flush_wal(true));
        timed(costs, "rocksdb", append).map_err(io::Error::other)?;
        let mut writer = state.begin(&mut templates);
        for command in batch.commands.iter() {
            let (_, executed) = timed(costs, "apply", || machine.execute(command, batch.time, batch.space));
            let Some(executed) = executed else { continue };
            timed(costs, "encoding", || {
                writer.add(&executed, &mut applied);
                std::hint::black_box(hub::frame_of(&executed.record));
            });
        }
        timed(costs, "rocksdb", || writer.commit(&machine, &applied))?;
    }
    Ok(counted)
}
