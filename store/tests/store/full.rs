//! A store at its size limit, or short of disk.

use omega_core::{Client, Draft, Error, Group, Key, Rule, Uid};
use serde_json::json;

use crate::fixture::{Cell, create, everything, note};

const LIMIT: u64 = 64 << 10;
const OVERHEAD: usize = 256;

fn kibibyte(name: &str) -> Draft {
    note_of_size(name, 1024)
}

/// With the overhead, the rest of its body and its empty status.
fn note_of_size(name: &str, bytes: usize) -> Draft {
    note(name, &"x".repeat(bytes - OVERHEAD - r#"{"text":""}{}"#.len()))
}

async fn refusal(client: &Client, group: Group) -> String {
    match client.commit_group(group).await {
        Err(Error::Refused(refusal)) if refusal.rule() == Rule::Full => refusal.message().into(),
        other => panic!("{other:?}"),
    }
}

async fn filled() -> (Cell, Client, Vec<Uid>) {
    let mut cell = Cell::start().await;
    cell.options.size_limit = LIMIT;
    cell.restart().await;
    let (client, mut notes) = (cell.client().await, Vec::new());
    let rules = client.get(&Key::new("RulesVersion", "", "default")).await.unwrap().unwrap();
    for number in 0..64 {
        // One note leaves room for the object that every cell has.
        let bytes = if number == 3 { 1024 - OVERHEAD - rules.bytes() } else { 1024 };
        notes.push(create(&client, note_of_size(&format!("n{number}"), bytes)).await);
    }
    (cell, client, notes)
}

#[tokio::test]
async fn at_the_size_limit_only_growth_is_refused_and_deleting_makes_room() {
    let (mut cell, client, notes) = filled().await;
    assert_eq!(
        refusal(&client, Group::new().create(note("more", ""))).await,
        "note/more cannot be written: the cell would outgrow its size limit of 64Ki; delete objects, or raise the \
         store's --size-limit"
    );
    refusal(&client, Group::new().update(notes[0], note("n0", &"x".repeat(2000)))).await;
    assert_eq!(everything(&client).await.0.len(), 64);

    let lease = Draft::new(Key::new("Lease", "", "mine"), json!({"spec": {"leaseDurationSeconds": 600}}));
    for group in [
        Group::new().create(lease),
        Group::new().set_status(notes[0], json!({"seen": true})),
        Group::new().update(notes[1], note("n1", "shorter")),
        Group::new().delete(notes[2]).create(kibibyte("swapped")),
    ] {
        client.commit_group(group).await.unwrap();
    }

    // The size is counted again from the rows.
    cell.restart().await;
    refusal(&client, Group::new().create(kibibyte("more"))).await;
    client.commit_group(notes[32..].iter().fold(Group::new(), |group, uid| group.delete(*uid))).await.unwrap();
    for number in 0..32 {
        create(&client, kibibyte(&format!("m{number}"))).await;
    }
    refusal(&client, Group::new().create(kibibyte("more"))).await;
}

#[tokio::test]
async fn a_replay_under_another_limit_gives_the_same_verdicts() {
    let (mut cell, client, _) = filled().await;
    refusal(&client, Group::new().create(note("more", ""))).await;
    let before = everything(&client).await;
    cell.options.size_limit = 2 * LIMIT;
    cell.crash().await;
    assert_eq!(everything(&client).await, before);
    create(&client, note("more", "")).await;
}

#[tokio::test]
async fn on_a_full_disk_creates_fail_and_deletes_go_on() {
    let mut cell = Cell::start().await;
    let client = cell.client().await;
    let old = create(&client, note("old", "")).await;
    cell.options.disk_reserve = u64::MAX;
    cell.restart().await;
    let problem = refusal(&client, Group::new().create(note("new", ""))).await;
    assert_eq!(problem, "note/new cannot be written: the store's disk is nearly full; free some of it");
    client.commit_group(Group::new().delete(old)).await.unwrap();
    assert_eq!(everything(&client).await.0, []);
}
