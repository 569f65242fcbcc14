//! Three members, of which some go and come back.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use omega_core::members;
use omega_core::testing::{node, pod};
use omega_core::{Client, Group, Key, Plan, Scheduler};
use tokio::task::JoinHandle;

use crate::cluster::{Cluster, assert_agreed, write_notes};
use crate::fixture::{create, everything, note, shown_by, soon, until};

/// Writes until it is told to stop, and says how many were acknowledged. No write may fail.
fn writer(client: &Client) -> (Arc<AtomicBool>, JoinHandle<usize>) {
    let (client, stop) = (client.clone(), Arc::new(AtomicBool::new(false)));
    let is_stopped = stop.clone();
    let write = async move {
        let mut written = 0;
        while !is_stopped.load(Relaxed) {
            create(&client, note(&format!("w{written}"), "")).await;
            written += 1;
        }
        written
    };
    (stop, tokio::spawn(write))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_under_writes_loses_nothing_repeats_nothing_and_leaves_no_gap() {
    let mut cluster = Cluster::of(3).started().await;
    let client = cluster.client().await;
    let (mut mirror, (stop, writing)) = (client.mirror().await.unwrap(), writer(&client));
    for _ in 0..4 {
        let (leader, before) = (cluster.by_role().await[0], client.revision().await.unwrap());
        cluster.stop(leader).await;
        until(async || client.revision().await.unwrap().0 > before.0 + 5).await;
        cluster.start(leader).await;
        cluster.client_of(&[leader]).await.revision().await.unwrap();
    }
    stop.store(true, Relaxed);
    let (written, (objects, revision)) = (writing.await.unwrap(), everything(&client).await);
    assert_eq!((objects.len(), revision.0), (written, written as u64));
    soon(mirror.reach(revision)).await.unwrap();
    assert_eq!(shown_by(&mirror), (objects, revision));
    assert_agreed(&client, 3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_from_a_follower_shows_the_write_before_it() {
    let cluster = Cluster::of(3).started().await;
    let (writer, reader) = (cluster.client().await, cluster.client_of(&cluster.by_role().await[1..]).await);
    for index in 0..50 {
        let draft = note(&format!("n{index}"), "");
        let (key, uid) = (draft.key.clone(), create(&writer, draft).await);
        assert_eq!(reader.get(&key).await.unwrap().map(|object| object.uid()), Some(uid));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_behind_the_purged_log_catches_up_with_and_without_writes() {
    for keeps_writing in [false, true] {
        let mut cluster = Cluster::of(3);
        cluster.is_forgetful = true;
        let mut cluster = cluster.started().await;
        let (client, roles) = (cluster.client().await, cluster.by_role().await);
        cluster.stop(roles[2]).await;
        // A new leader has never heard from the absent member, so it keeps no log for it.
        cluster.stop(roles[0]).await;
        cluster.start(roles[0]).await;
        write_notes(&client, "n", 300).await;
        let writing = keeps_writing.then(|| writer(&client));
        cluster.start(roles[2]).await;
        let returned = cluster.client_of(&[roles[2]]).await;
        assert!(returned.get(&Key::new("Note", "default", "n299")).await.unwrap().is_some());
        if let Some((stop, writing)) = writing {
            stop.store(true, Relaxed);
            writing.await.unwrap();
        }
        assert_agreed(&client, 3).await;

        let before = everything(&client).await;
        for id in &roles {
            cluster.stop(*id).await;
        }
        let cluster = cluster.started().await;
        assert_eq!(everything(&cluster.client().await).await, before);
        assert_agreed(&client, 3).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_majority_nothing_is_read_and_the_members_can_still_be_listed() {
    let mut cluster = Cluster::of(3).started().await;
    let (client, roles) = (cluster.client().await, cluster.by_role().await);
    cluster.stop(roles[1]).await;
    cluster.stop(roles[2]).await;
    assert!(client.revision().await.unwrap_err().to_string().contains("a majority of the members"));
    let members = members::list(&client).await.unwrap();
    assert_eq!(members.iter().filter(|it| it.problem.as_deref() == Some("nothing listens there")).count(), 2);
    assert!(members.iter().all(|member| !member.is_leader));
    cluster.start(roles[1]).await;
    create(&client, note("back", "")).await;
}

struct FirstFit;

impl Scheduler for FirstFit {
    fn schedule(&mut self, plan: &mut Plan) {
        for pod in plan.ready() {
            let first = plan.feasible(&pod).next().map(|node| node.id());
            first.into_iter().for_each(|node| plan.place(&pod, node).unwrap());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scheduler_that_missed_a_deletion_beyond_the_journal_needs_no_restart() {
    let mut cell = crate::fixture::Cell::keeping(crate::fixture::no_history()).await;
    let (admin, (mut proxy, cut_off)) = (cell.client().await, crate::proxy::Proxy::before(&cell).await);
    let _running = cut_off.start_scheduler("service", FirstFit).await.unwrap();
    let (mut mirror, mut own_view) = (admin.mirror().await.unwrap(), cut_off.mirror().await.unwrap());
    let a =
        admin.commit_group(Group::new().create(node("n1 cpu=1")).create(pod("a cpu=1"))).await.unwrap().created[1].uid;
    let mut until_placed = async |pod| {
        while mirror.cell().object(pod).is_none_or(|pod| pod.is_waiting()) {
            soon(mirror.changed()).await.unwrap();
        }
    };
    until_placed(a).await;

    proxy.cut().await;
    admin.commit_group(Group::new().force_delete(a)).await.unwrap();
    let b = create(&admin, pod("b cpu=1")).await;
    cell.restart().await;
    let last = admin.commit(Group::new().create(note("last", "")).into()).await.unwrap().revision;
    until(async || crate::fixture::revisions(&admin, Default::default()).await.is_ok_and(|kept| kept[0] >= last.0))
        .await;
    proxy.mend();
    until_placed(b).await;
    until(async || {
        let stored = everything(&admin).await;
        own_view.reach(stored.1).await.unwrap();
        shown_by(&own_view) == stored
    })
    .await;
}
