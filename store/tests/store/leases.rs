//! A lease lasts while it is renewed, and a real node is ready while its lease lasts.

use std::time::Duration;

use omega_core::{Client, Draft, Error, Group, JournalQuery, Key, Lease, Mirror, Rule, node_lease};
use serde_json::json;

use crate::fixture::{Cell, create, revisions, soon};

/// Long enough that a busy machine does not lose a lease that is being renewed.
const TERM: Duration = Duration::from_secs(3);

async fn join(client: &Client, node: &str) -> Lease {
    create(client, Draft::new(Key::node(node), json!({}))).await;
    client.hold_lease(node_lease(node), node, TERM).await.unwrap()
}

fn is_ready(mirror: &Mirror, node: &str) -> bool {
    mirror.cell().node_named(node).unwrap().is_ready()
}

/// The renewed lease is the older one, so without its renewals it would have ended no later.
async fn check_only_the_silent_lease_ends(meanwhile: impl AsyncFn(&mut Cell)) {
    let mut cell = Cell::start().await;
    let client = cell.client().await;
    let (_renewed, silent) = (join(&client, "alive").await, join(&client, "silent").await);
    let mut mirror = client.mirror().await.unwrap();
    assert!(is_ready(&mirror, "alive") && is_ready(&mirror, "silent"));

    drop(silent);
    meanwhile(&mut cell).await;
    while is_ready(&mirror, "silent") {
        soon(mirror.changed()).await.unwrap();
    }
    assert!(is_ready(&mirror, "alive"));
    assert!(mirror.cell().get(&node_lease("silent")).is_none());
    // Two nodes, two grants, and the expiry: no renewal is a transaction.
    assert_eq!(revisions(&client, JournalQuery::default().author("store/store")).await.unwrap(), [5]);
}

#[tokio::test]
async fn a_lease_that_is_not_renewed_ends_and_its_node_becomes_unready() {
    check_only_the_silent_lease_ends(async |_| {}).await;
}

#[tokio::test]
async fn renewal_and_expiry_go_on_after_a_restart() {
    check_only_the_silent_lease_ends(Cell::restart).await;
}

#[tokio::test]
async fn a_lease_has_one_holder_at_a_time() {
    let cell = Cell::start().await;
    let client = cell.client().await;
    let key = Key::new("Lease", "", "leader");
    let hold = async |holder| client.hold_lease(key.clone(), holder, TERM).await;

    let first = hold("a").await.unwrap();
    assert!(matches!(hold("b").await, Err(Error::Refused(refusal)) if refusal.rule() == Rule::Exists));
    let taken_over = hold("a").await.unwrap();
    assert!(taken_over.uid() > first.uid());
    soon(first.lost()).await;

    taken_over.release().await.unwrap();
    let next = hold("b").await.unwrap();
    client.commit_group(Group::new().delete(next.uid())).await.unwrap();
    soon(next.lost()).await;
}
