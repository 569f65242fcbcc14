//! A store comes back with all that it acknowledged.

use omega_core::testing::{node, pod};
use omega_core::{Client, Group, JournalQuery, Owner, Rule, Uid};
use serde_json::{Value, json};

use crate::fixture::{Cell, create, everything, note};

/// Writes every part of an object, and makes templates come, go and be shared. Returns the last uid, which is gone.
async fn fill(client: &Client) -> Uid {
    let commit = async |group| client.commit_group(group).await.unwrap();
    let n1 = create(client, node("n1 cpu=4 zone=a")).await;
    let owner = create(client, note("owner", "first")).await;
    commit(Group::new().update(owner, note("owner", "second")).set_status(owner, json!({"seen": 1}))).await;

    let mut owned = pod("owned cpu=1 @app=web");
    (owned.owner, owned.target) = (Some(Owner::new(owner, "Note", "owner")), Some("n1".into()));
    owned.must_be_counted = true;
    let owned = create(client, owned).await;
    commit(Group::new().place(owned, n1).set_status(owned, json!({"phase": "Running"}))).await;
    let stopping = create(client, pod("stopping cpu=2 node=n1")).await;
    commit(Group::new().delete(stopping)).await;

    let resized = create(client, pod("resized cpu=3")).await;
    commit(Group::new().update(resized, pod("resized cpu=5")).update(resized, pod("resized cpu=6"))).await;
    create(client, pod("heir cpu=3")).await;
    let twin = create(client, pod("twin cpu=1")).await;
    commit(Group::new().delete(twin)).await;
    client.commit_group(Group::new().place(resized, n1)).await.unwrap_err();
    twin
}

async fn history(client: &Client) -> Vec<Value> {
    let (mut journal, mut entries) = (client.journal(JournalQuery::default()).await.unwrap(), Vec::new());
    while let Some(entry) = journal.next().await.unwrap() {
        entries.push(entry.to_json(true));
    }
    entries
}

async fn check_comes_back_the_same(go_away: impl AsyncFn(&mut Cell)) {
    let mut cell = Cell::start().await;
    let client = cell.client().await;
    let last_uid = fill(&client).await;
    let before = (client.cell_id().to_owned(), everything(&client).await, history(&client).await);

    go_away(&mut cell).await;
    let client = cell.client().await;
    assert_eq!((client.cell_id().to_owned(), everything(&client).await, history(&client).await), before);

    let too_large = client.commit(Group::new().create(pod("large cpu=4 node=n1")).into()).await.unwrap();
    let refusal = too_large.verdicts[0].as_ref().unwrap_err();
    assert_eq!((refusal.rule(), refusal.shortfall().map(|short| short.free)), (Rule::Capacity, Some(3000)));
    assert_eq!(too_large.revision, before.1.1.next());
    assert_eq!(create(&client, note("new", "")).await, Uid(last_uid.0 + 1));
}

#[tokio::test]
async fn a_restart_changes_nothing() {
    check_comes_back_the_same(Cell::restart).await;
}

#[tokio::test]
async fn a_crash_loses_nothing() {
    check_comes_back_the_same(Cell::crash).await;
}

#[tokio::test]
async fn a_crash_after_a_restart_replays_only_what_the_state_lacks() {
    let mut cell = Cell::start().await;
    fill(&cell.client().await).await;
    cell.restart().await;
    let client = cell.client().await;
    create(&client, pod("later cpu=3")).await;
    let before = (everything(&client).await, history(&client).await);

    cell.crash().await;
    let client = cell.client().await;
    assert_eq!((everything(&client).await, history(&client).await), before);
}
