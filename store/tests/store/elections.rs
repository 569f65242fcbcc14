//! Leader election for users' programs.

use std::time::Duration;

use omega_core::{Error, Group, Rule};

use crate::cluster::Cluster;
use crate::fixture::{Cell, note, soon};
use crate::proxy::Proxy;

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_is_cut_off_knows_it_and_cannot_write_past_its_successor() {
    let cell = Cell::start().await;
    let (client, (mut proxy, cut_off)) = (cell.client().await, Proxy::before(&cell).await);
    let first = cut_off.campaign("e", "same-name", Duration::from_secs(1)).await.unwrap();
    proxy.cut().await;
    let second = soon(client.campaign("e", "same-name", Duration::from_secs(60))).await.unwrap();
    tokio::time::timeout(Duration::ZERO, first.lost()).await.expect("it has known since before its successor began");
    assert!(second.fencing_number() > first.fencing_number());

    let late = client.commit_group(first.guard(Group::new().create(note("late", "")))).await;
    assert!(matches!(late, Err(Error::Refused(refusal)) if refusal.rule() == Rule::Missing));
    client.commit_group(second.guard(Group::new().create(note("current", "")))).await.unwrap();
    second.resign().await.unwrap();
    soon(client.campaign("e", "third", Duration::from_secs(1))).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lead_outlasts_a_change_of_the_stores_leader() {
    let mut cluster = Cluster::of(3).started().await;
    let client = cluster.client().await;
    let lead = client.campaign("e", "a", Duration::from_secs(2)).await.unwrap();
    cluster.stop(cluster.by_role().await[0]).await;
    // By the time that this has run out under the new leader, so would the other, if it were not renewed there.
    drop(client.campaign("clock", "a", Duration::from_secs(3)).await.unwrap());
    soon(client.campaign("clock", "b", Duration::from_secs(1))).await.unwrap();
    client.commit_group(lead.guard(Group::new())).await.unwrap();
}
