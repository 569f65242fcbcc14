//! A real store on a folder whose time lies in the future. The simulation tests cells of several members.

use std::net::Ipv4Addr;

use omega_cell::{Counters, Draft, Group, Key};
use omega_core::{Client, Config};
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::folder::Folder;
use crate::{Store, StoreOptions};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Under the first rules, this is what a clock that was ahead for a moment has left behind.
fn make_stuck_cell(path: &std::path::Path) {
    let folder = Folder::lock(path).unwrap();
    folder.found_if_empty(1).unwrap();
    let database = folder.open().unwrap().database;
    let (mut machine, applied, mut templates) = database.load().unwrap();
    machine.cell.set_counters(Counters { time: wall_time() + 30 * DAY, ..machine.cell.counters() });
    database.begin(&mut templates).commit(&machine, &applied).unwrap();
    database.flush().unwrap();
}

#[tokio::test]
async fn a_cell_of_the_first_rules_that_is_stuck_in_the_future_comes_back() {
    let folder = TempDir::new().unwrap();
    make_stuck_cell(folder.path());
    let store = Store::start(StoreOptions::new(folder.path(), Some((Ipv4Addr::LOCALHOST, 0).into()))).await.unwrap();
    let client = Client::connect(&Config::load(Some(store.admin_config())).unwrap()).await.unwrap();
    let is_ahead = |time: Timestamp| time > wall_time() + DAY;
    let writes_ahead = async |name: &str| {
        let key = Key::new("Note", "default", name);
        client.commit_group(Group::new().create(Draft::new(key.clone(), json!({})))).await.unwrap();
        is_ahead(client.get(&key).await.unwrap().unwrap().created().time())
    };
    assert!(writes_ahead("before").await);
    assert!(!is_ahead(omega_core::now()), "a client was told the wrong time");

    let mut mirror = client.mirror().await.unwrap();
    let step = async {
        while mirror.cell().last_clock_step().is_none() {
            mirror.changed().await.unwrap();
        }
    };
    tokio::time::timeout(Duration::from_secs(30), step).await.unwrap();
    assert!(!writes_ahead("after").await);
}
