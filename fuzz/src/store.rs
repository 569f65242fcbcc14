//! What a member reads from its disk, from other members and from a backup.

use omega_store::fuzzing::{log_entry, read_log_value};

use crate::{HISTORY, cell_before, entries, golden};

/// Reads a value of the log. The first byte chooses the cell that an entry is applied to.
pub fn read_log(input: &[u8]) -> bool {
    input.split_first().is_some_and(|(step, bytes)| read_log_value(bytes, cell_before(*step)))
}

pub fn log_seeds() -> Vec<Vec<u8>> {
    let entries =
        (0..).zip(&*HISTORY).map(|(at, it)| (at, log_entry(it.author.clone(), it.transaction.clone(), it.time)));
    // The golden bytes of a transaction are those of a batch, which follows a log id and a tag in an entry.
    let values = golden("store/src/format/golden.txt").into_iter().map(|(name, bytes)| {
        let is_batch = name.starts_with("transaction") || name.starts_with("operation/");
        (0, if is_batch { [&bytes[..1], &[1, 1, 1, 1], &bytes[1..]].concat() } else { bytes })
    });
    entries.chain(values).map(|(step, bytes)| [vec![step], bytes].concat()).collect()
}

pub fn backup_seeds() -> Vec<Vec<u8>> {
    let read = |folder: &std::path::PathBuf| std::fs::read(folder.join("cell.backup")).expect("each has a backup");
    entries("store/tests/folders").iter().map(read).collect()
}
