//! Questions to the journal, and its bounds.

use std::time::Duration;

use omega_core::testing::{node, pod};
use omega_core::{
    Author, Client, Draft, Error, Group, JournalQuery, Key, Query, Revision, Role, Rule, StopReason, Timestamp,
    Transaction,
};
use omega_store::Retention;
use serde_json::json;

use crate::fixture::{Cell, create, everything, note, revisions, soon, until, until_journal_starts_at};

fn all() -> JournalQuery {
    JournalQuery::default()
}

async fn time_of(client: &Client, revision: u64) -> Timestamp {
    client.journal(all().first(Revision(revision))).await.unwrap().next().await.unwrap().unwrap().stamp().time()
}

#[tokio::test]
async fn filters_choose_transactions() {
    let cell = Cell::start().await;
    let admin = cell.client().await;
    assert_eq!(revisions(&admin, all()).await.unwrap(), [0; 0]);
    let [controller, agent] = [Role::Controller, Role::Agent].map(|role| admin.acting_as(Author::new(role, "x")));
    create(&admin, node("n1 cpu=1")).await;
    create(&controller, pod("a cpu=1")).await;
    let second = time_of(&admin, 2).await;
    until(async || omega_core::now() > second).await;
    create(&agent, pod("shop/a cpu=1")).await;
    let b_commits_and_a_is_refused = ["b cpu=1", "a cpu=1"].map(|it| Group::new().create(pod(it)));
    controller.commit(Transaction::new(Revision(0), b_commits_and_a_is_refused.into())).await.unwrap();
    let (third, last) = (time_of(&admin, 3).await, time_of(&admin, 4).await);

    for (query, expected) in [
        (all(), &[1, 2, 3, 4][..]),
        (all().first(Revision(2)).last(Revision(3)), &[2, 3]),
        (all().first(Revision(3)).last(Revision(2)), &[]),
        (all().newest_first(), &[4, 3, 2, 1]),
        (all().newest_first().first(Revision(2)).last(Revision(3)), &[3, 2]),
        (all().since(third), &[3, 4]),
        (all().since(third).newest_first(), &[4, 3]),
        (all().since(Timestamp(last.0 + 1)), &[]),
        (all().author("x"), &[2, 3, 4]),
        (all().author("controller/x"), &[2, 4]),
        (all().author("x").limit(2), &[2, 3]),
        (all().author("nobody"), &[]),
        (all().object(&Key::pod("default", "a")), &[2, 4]),
        (all().object(&Key::new("pod", "", "a")), &[2, 3, 4]),
        (all().object(&Key::new("", "default", "n1")), &[1]),
        (all().until(second), &[1, 2]),
        (all().until(Timestamp(0)), &[]),
        (all().namespace("shop"), &[3]),
        (all().node("n1"), &[1]),
        (all().rule(Rule::Exists), &[4]),
        (all().rule(Rule::Capacity), &[]),
        (all().committed().object(&Key::pod("default", "a")), &[2]),
        (all().refused(), &[4]),
        (all().refused().object(&Key::pod("default", "a")), &[4]),
        (all().refused().object(&Key::pod("default", "b")), &[]),
    ] {
        assert_eq!(revisions(&admin, query.clone()).await.unwrap(), expected, "{query:?}");
    }
}

#[tokio::test]
async fn a_journal_of_several_pages_reads_whole_in_both_directions() {
    const ENTRIES: u64 = 2100;
    let cell = Cell::start().await;
    let client = cell.client().await;
    for _ in 1..ENTRIES {
        drop(client.submit(Transaction::default()).await);
    }
    soon(client.commit(Transaction::default())).await.unwrap();
    assert_eq!(revisions(&client, all()).await.unwrap(), Vec::from_iter(1..=ENTRIES));
    assert_eq!(revisions(&client, all().newest_first()).await.unwrap(), Vec::from_iter((1..=ENTRIES).rev()));
}

#[tokio::test]
async fn trimming_by_size_drops_the_oldest_entries_and_no_object() {
    let mut retention = Retention::default();
    retention.bytes = 25_000;
    let mut cell = Cell::keeping(retention).await;
    let client = cell.client().await;
    for name in ["a", "b", "c", "d", "e", "f"] {
        create(&client, note(name, &"x".repeat(10_000))).await;
    }
    // Two fit, beside the newest, which always stays.
    until_journal_starts_at(&client, 4).await;
    cell.options.retention = Retention::default();
    cell.restart().await;

    let client = cell.client().await;
    assert_eq!(revisions(&client, all()).await.unwrap(), [4, 5, 6]);
    assert_eq!(everything(&client).await.0.len(), 6);
    for query in [all().first(Revision(3)), all().last(Revision(3)), all().first(Revision(7))] {
        let answer = revisions(&client, query).await;
        assert!(matches!(&answer, Err(Error::OutOfRange(why)) if why.contains("revisions 4 to 6")), "{answer:?}");
    }
}

#[tokio::test]
async fn trimming_by_age_keeps_the_newest_entry() {
    let mut retention = Retention::default();
    retention.age = Duration::ZERO;
    let cell = Cell::keeping(retention).await;
    let client = cell.client().await;
    for name in ["a", "b", "c"] {
        create(&client, note(name, "")).await;
    }
    until_journal_starts_at(&client, 3).await;
    assert_eq!(revisions(&client, all().newest_first()).await.unwrap(), [3]);
}

#[tokio::test]
async fn a_nodes_history_has_all_that_befell_the_pods_on_it() {
    let cell = Cell::start().await;
    let client = cell.client().await;
    let (n1, n2) = (create(&client, node("n1 cpu=1")).await, create(&client, node("n2 cpu=1")).await);
    let (a, b) = (create(&client, pod("a cpu=1")).await, create(&client, pod("b cpu=1")).await);
    for group in [
        Group::new().place(a, n1),
        Group::new().place(b, n1),
        Group::new().hold(b, n1, Duration::from_secs(30)),
        Group::new().release(b),
        Group::new().place(b, n2),
        Group::new().set_status(a, json!({"phase": "Running"})),
        Group::new().evict(a, StopReason::Drained),
        Group::new().force_delete(a),
    ] {
        client.commit(group.into()).await.unwrap();
    }
    assert_eq!(revisions(&client, all().node("n1")).await.unwrap(), [1, 5, 6, 7, 8, 10, 11, 12]);
}

#[tokio::test]
async fn a_past_secret_shows_no_value() {
    let cell = Cell::start().await;
    let client = cell.client().await;
    create(&client, Draft::new(Key::new("Secret", "default", "key"), json!({"data": {"word": "c2VzYW1l"}}))).await;
    let (secrets, _) = client.list(Query::kind("Secret").at(Revision(1))).await.unwrap();
    assert_eq!(secrets[0].body().to_value(), json!({"data": {"word": "(hidden)"}}));
}

#[tokio::test]
async fn a_tail_gives_each_match_once_across_a_restart() {
    let mut cell = Cell::start().await;
    let client = cell.client().await;
    create(&client, note("a", "")).await;
    let mut tail = client.tail(all().refused(), Revision(1)).await.unwrap();
    for expected in [3, 5] {
        create(&client, note(&format!("n{expected}"), "")).await;
        client.commit_group(Group::new().create(note("a", ""))).await.unwrap_err();
        cell.stop().await;
        assert!(soon(tail.next()).await.unwrap_err().is_transient());
        cell.resume().await;
        until(async || client.revision().await.is_ok()).await;
        assert_eq!(soon(tail.next()).await.unwrap().stamp().revision(), Revision(expected));
    }
    assert!(matches!(client.tail(all(), Revision(6)).await, Err(Error::OutOfRange(_))));
}
