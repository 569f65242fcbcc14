//! Members that know different versions of the rules.

use std::time::Duration;

use omega_cell::{RULES_VERSION, kind};
use omega_core::{Client, Draft, Group, Key, Object, Rule};
use omega_store::{Store, StoreError, StoreOptions};
use serde_json::json;

use crate::cluster::{Cluster, assert_agreed, write_notes};
use crate::fixture::{Cell, soon, until};

const NEXT: u32 = RULES_VERSION + 1;
/// The leader asks the members several times in this time. That it then does nothing cannot be waited for.
const SEVERAL_ROUNDS: Duration = Duration::from_millis(1500);

fn key() -> Key {
    Key::new(kind::RULES_VERSION, "", "default")
}

async fn in_force(client: &Client) -> u64 {
    let version = |object: Object| object.body().to_value()["spec"]["version"].as_u64().unwrap();
    client.get(&key()).await.unwrap().map_or(1, version)
}

async fn start_knowing(cluster: &mut Cluster, member: u64, version: u32) {
    let mut options = cluster.options(member);
    options.rules_version = version;
    cluster.stores.insert(member, soon(Store::start(options)).await.unwrap());
}

/// It may find out as it starts, or from the log.
async fn failure(options: StoreOptions) -> String {
    match soon(Store::start(options)).await {
        Ok(mut store) => soon(store.failed()).await.to_string(),
        Err(error) => error.to_string(),
    }
}

#[tokio::test]
async fn a_new_cell_begins_with_the_newest_rules_although_a_member_is_away() {
    let mut cluster = Cluster::of(3);
    for member in [1, 2] {
        cluster.start(member).await;
    }
    assert_eq!(in_force(&cluster.client_of(&[1, 2]).await).await, u64::from(RULES_VERSION));
    let mut older = cluster.options(3);
    older.rules_version = RULES_VERSION - 1;
    assert!(failure(older).await.contains("run a newer omega"));
}

#[tokio::test]
async fn a_lone_member_raises_the_rules_before_it_serves() {
    let mut cell = Cell::start().await;
    assert_eq!(in_force(&cell.client().await).await, u64::from(RULES_VERSION));
    cell.options.folder.set_extension("older");
    for version in [1, RULES_VERSION] {
        cell.options.rules_version = version;
        cell.restart().await;
        assert_eq!(in_force(&cell.client().await).await, u64::from(version));
    }
}

#[tokio::test]
async fn the_rules_are_raised_only_once_every_member_knows_them() {
    let mut cluster = Cluster::of(3);
    start_knowing(&mut cluster, 1, NEXT + 1).await;
    start_knowing(&mut cluster, 2, NEXT + 1).await;
    let client = cluster.client_of(&[1, 2]).await;
    write_notes(&client, "a", 1).await;
    tokio::time::sleep(SEVERAL_ROUNDS).await;
    assert!(in_force(&client).await < NEXT.into(), "a member is away");

    for version in [NEXT, NEXT + 1] {
        start_knowing(&mut cluster, 3, version).await;
        until(async || in_force(&client).await >= version.into()).await;
        assert_agreed(&client, 3).await;
        assert_eq!(in_force(&client).await, u64::from(version));
        cluster.stop(3).await;
    }
}

#[tokio::test]
async fn a_member_that_meets_unknown_rules_stops_and_goes_on_once_upgraded() {
    let mut cluster = Cluster::of(1);
    start_knowing(&mut cluster, 1, NEXT).await;
    let client = cluster.client().await;
    until(async || in_force(&client).await == u64::from(NEXT)).await;
    let late = cluster.add(&client).await;
    // First from a snapshot, and then from its own folder.
    for _ in 0..2 {
        let failure = failure(cluster.options(late)).await;
        assert!(failure.contains(&format!("version {NEXT} of the rules")), "{failure}");
    }
    start_knowing(&mut cluster, late, NEXT).await;
    write_notes(&client, "a", 1).await;
    assert_agreed(&client, 2).await;
}

#[tokio::test]
async fn an_older_release_applies_nothing_past_the_raise_in_its_log() {
    let mut cell = Cell::start().await;
    cell.options.rules_version = NEXT;
    cell.restart().await;
    let client = cell.client().await;
    until(async || in_force(&client).await == u64::from(NEXT)).await;
    write_notes(&client, "a", 1).await;
    let mut older = cell.options.clone();
    older.rules_version = RULES_VERSION;
    // In a copy of the running store's files, the raise is only in the log.
    older.folder = cell.copy_as_after_a_crash();
    cell.stop().await;
    let error = soon(Store::start(older.clone())).await.err().expect("the store started");
    assert!(matches!(&error, StoreError::Failed(why) if why.contains("run a newer omega")), "{error}");

    cell.options.folder = older.folder;
    cell.resume().await;
    assert!(cell.client().await.get(&Key::new("Note", "default", "a0")).await.unwrap().is_some());
}

#[tokio::test]
async fn not_even_an_admin_writes_the_version() {
    let mut cell = Cell::start().await;
    let draft = || Draft::new(key(), json!({"spec": {"version": 99}}));
    let rule = async |client: &Client, group: Group| {
        client.commit(group.into()).await.unwrap().verdicts.remove(0).unwrap_err().rule()
    };
    assert_eq!(rule(&cell.client().await, Group::new().create(draft())).await, Rule::Ownership);

    cell.options.rules_version = NEXT;
    cell.restart().await;
    let client = cell.client().await;
    until(async || in_force(&client).await == u64::from(NEXT)).await;
    let uid = client.get(&key()).await.unwrap().unwrap().uid();
    for group in [Group::new().update(uid, draft()), Group::new().force_delete(uid)] {
        assert_eq!(rule(&client, group).await, Rule::Ownership);
    }
}

#[tokio::test]
async fn what_format_1_cannot_hold_stays_out_of_the_log_until_the_rules_are_raised() {
    let mut cell = Cell::start().await;
    cell.options.folder.set_extension("older");
    let mut draft = Draft::new(Key::new("Note", "default", "a"), json!({}));
    draft.finalizers = Some(vec!["example.com/keep".into()]);
    for version in [1, RULES_VERSION] {
        cell.options.rules_version = version;
        cell.restart().await;
        let outcome = cell.client().await.commit(Group::new().create(draft.clone()).into()).await;
        match outcome {
            Ok(_) => assert_eq!(version, RULES_VERSION),
            Err(error) => assert!(version == 1 && error.to_string().contains("upgrade every member"), "{error}"),
        }
    }
}
