//! A store that has lost acknowledged writes refuses to start.

use std::fs;
use std::path::{Path, PathBuf};

use omega_store::{Store, StoreError};

use crate::cluster::write_notes;
use crate::fixture::{ANY_PORT, Cell, everything, files, soon};

/// The largest file in `database` whose name has `part` in it.
fn file(folder: &Path, database: &str, part: &str) -> PathBuf {
    let named = files(&folder.join(database)).into_iter().filter(|(name, _)| name.to_string_lossy().contains(part));
    folder.join(database).join(named.max_by_key(|(_, bytes)| bytes.len()).unwrap().0)
}

fn rewrite_log(folder: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let path = file(folder, "raft", ".log");
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn every_loss_after_a_crash_stops_the_start_with_a_remedy() {
    let mut cell = Cell::start().await;
    write_notes(&cell.client().await, "flushed", 1).await;
    cell.restart().await;
    let client = cell.client().await;
    write_notes(&client, "logged", 20).await;
    let before_the_last = fs::read(file(&cell.options.folder, "raft", ".log")).unwrap().len();
    write_notes(&client, "last", 1).await;

    type Damage = Box<dyn Fn(&Path)>;
    let lose = |database: &'static str, part: &'static str| -> Damage {
        Box::new(move |folder| fs::remove_file(file(folder, database, part)).unwrap())
    };
    let mut cases: Vec<(&str, Damage)> = vec![
        ("no log file", lose("raft", ".log")),
        ("an empty log file", Box::new(|folder| rewrite_log(folder, Vec::clear))),
        ("a log cut between records", Box::new(move |it| rewrite_log(it, |log| log.truncate(before_the_last)))),
        ("a log cut inside a record", Box::new(move |it| rewrite_log(it, |log| log.truncate(before_the_last + 9)))),
        ("a zeroed record", Box::new(move |it| rewrite_log(it, |log| log[before_the_last..].fill(0)))),
        ("a zeroed end of a record", Box::new(move |it| rewrite_log(it, |log| log[before_the_last + 9..].fill(0)))),
    ];
    for database in ["raft", "state"] {
        cases.extend([".sst", "MANIFEST", "CURRENT"].map(|part| (part, lose(database, part))));
        cases.push(("no folder", Box::new(move |folder| fs::remove_dir_all(folder.join(database)).unwrap())));
        let empty = move |folder: &Path| {
            fs::remove_dir_all(folder.join(database)).and_then(|()| fs::create_dir(folder.join(database))).unwrap();
        };
        cases.push(("an empty folder", Box::new(empty)));
    }
    let mut options = cell.options.clone();
    options.listen = Some(ANY_PORT);
    for (case, damage) in cases {
        options.folder = cell.copy_as_after_a_crash();
        damage(&options.folder);
        // A start that was refused must not make the next one succeed.
        for _ in 0..2 {
            let error = soon(Store::start(options.clone())).await.err().unwrap_or_else(|| panic!("{case}: it started"));
            assert!(matches!(error, StoreError::Damaged { .. }), "{case}: {error}");
            assert!(error.to_string().contains("member 1 has lost its data"), "{case}: {error}");
        }
        fs::remove_dir_all(&options.folder).unwrap();
    }

    let whole = everything(&client).await;
    cell.crash().await;
    assert_eq!(everything(&client).await, whole);
}
