//! Questions to the journal, and its bounds.

use std::time::Duration;

use omega_client::testing::{node, pod};
use omega_client::{Author, Client, Error, Group, JournalQuery, Key, Revision, Role, Timestamp, Transaction};
use omega_store::Retention;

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
    until(async || omega_client::now() > second).await;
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
