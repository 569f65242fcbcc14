//! Members that are added, removed, wiped and damaged.

use std::fs;

use omega_core::members;
use omega_store::{Store, StoreError};

use crate::cluster::{Cluster, assert_agreed, members_once, write_notes};
use crate::fixture::{everything, files, soon};

async fn failure_of(cluster: &mut Cluster, id: u64) -> StoreError {
    soon(cluster.stores.remove(&id).unwrap().failed()).await
}

fn put_back(folder: &std::path::Path, saved: Vec<(std::path::PathBuf, Vec<u8>)>) {
    fs::remove_dir_all(folder).unwrap();
    for (path, bytes) in saved {
        fs::create_dir_all(folder.join(&path).parent().unwrap()).unwrap();
        fs::write(folder.join(path), bytes).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_member_grows_to_three_and_can_then_leave() {
    let mut cluster = Cluster::of(1).started().await;
    let client = cluster.client().await;
    write_notes(&client, "alone", 20).await;
    for expected in [2, 3] {
        assert_eq!(cluster.add(&client).await, expected);
        // It has no vote yet, so its absence stops nothing.
        write_notes(&client, &format!("before-{expected}-"), 5).await;
        cluster.start(expected).await;
        assert_agreed(&client, expected as usize).await;
    }
    members::remove(&client, 1).await.unwrap();
    assert!(failure_of(&mut cluster, 1).await.to_string().contains("member 1 has been removed"));
    write_notes(&client, "after", 5).await;
    assert_eq!(everything(&client).await.0.len(), 35);
    assert_agreed(&client, 2).await;
    assert_eq!(cluster.add(&client).await, 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mirror_that_only_listens_outlives_the_one_member_that_it_knew() {
    let mut cluster = Cluster::of(1).started().await;
    let (client, listener) = (cluster.client().await, cluster.client().await);
    let mut mirror = listener.mirror().await.unwrap();
    for expected in [2, 3] {
        cluster.add(&client).await;
        cluster.start(expected).await;
        assert_agreed(&client, expected as usize).await;
    }
    members::remove(&client, 1).await.unwrap();
    failure_of(&mut cluster, 1).await;
    write_notes(&client, "after", 1).await;
    soon(mirror.reach(client.revision().await.unwrap())).await.unwrap();
    assert_eq!(mirror.cell().list("Note").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_would_cost_the_majority_or_makes_no_sense_is_refused() {
    let mut cluster = Cluster::of(3).started().await;
    let (client, roles) = (cluster.client().await, cluster.by_role().await);
    cluster.stop(roles[2]).await;
    for (outcome, expected) in [
        (members::remove(&client, roles[1]).await, "which is no majority"),
        (members::remove(&client, 9).await, "there is no member 9"),
        (members::add(&client, &cluster.addresses[&1]).await.map(drop), "cannot both be at"),
        (members::add(&client, "nowhere").await.map(drop), "is not an address"),
    ] {
        assert!(outcome.clone().unwrap_err().to_string().contains(expected), "{outcome:?}");
    }
    members::remove(&client, roles[2]).await.unwrap();
    assert_agreed(&client, 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_starts_over_under_its_old_id_is_refused_by_name() {
    let cluster = Cluster::of(3);
    let unused = files(&cluster.data(3));
    let mut cluster = cluster.started().await;
    let client = cluster.client().await;
    write_notes(&client, "n", 3).await;
    assert_agreed(&client, 3).await;
    cluster.stop(3).await;

    fs::remove_dir_all(cluster.data(3).join("raft")).unwrap();
    let error = Store::start(cluster.options(3)).await.err().unwrap();
    assert!(error.to_string().contains("member 3 has lost its data"), "{error}");

    put_back(&cluster.data(3), unused);
    cluster.start(3).await;
    assert!(failure_of(&mut cluster, 3).await.to_string().contains("member 3 has lost the data that it ran with"));

    // An empty folder becomes a cell of its own.
    put_back(&cluster.data(3), Vec::new());
    let mut options = cluster.options(3);
    options.listen = cluster.addresses[&3].parse().ok();
    let _stranger = Store::start(options).await.unwrap();
    members_once(&client, |all| all[2].problem.as_ref().is_some_and(|problem| problem.contains("another cell"))).await;
    write_notes(&client, "after", 3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_on_an_old_copy_of_its_folder_does_not_stop_the_leader() {
    let mut cluster = Cluster::of(3).started().await;
    let (client, follower) = (cluster.client().await, cluster.by_role().await[1]);
    assert_agreed(&client, 3).await;
    cluster.stop(follower).await;
    let old = files(&cluster.data(follower));
    cluster.start(follower).await;
    write_notes(&client, "n", 10).await;
    assert_agreed(&client, 3).await;
    cluster.stop(follower).await;

    put_back(&cluster.data(follower), old);
    cluster.start(follower).await;
    members_once(&client, |all| all.iter().any(|it| it.problem.as_ref().is_some_and(|it| it.contains("old copy"))))
        .await;
    write_notes(&client, "after", 3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_tells_a_member_whose_object_was_altered() {
    let mut cluster = Cluster::of(3).started().await;
    let client = cluster.client().await;
    crate::fixture::create(&client, crate::fixture::note("n", "right")).await;
    assert_agreed(&client, 3).await;
    cluster.stop(2).await;
    {
        let state =
            rocksdb::DB::open_cf(&Default::default(), cluster.data(2).join("state"), ["journal", "history"]).unwrap();
        let has_text = |value: &[u8]| value.windows(5).position(|window| window == b"right");
        let mut rows = state.iterator(rocksdb::IteratorMode::Start).map(Result::unwrap);
        let (key, at, mut value) = rows.find_map(|(key, value)| Some((key, has_text(&value)?, value))).unwrap();
        value[at..at + 5].copy_from_slice(b"wrong");
        state.put(key, value).unwrap();
    }
    cluster.start(2).await;
    let hashes: Vec<_> =
        members::verify(&client).await.unwrap().into_iter().map(|member| member.hash.unwrap()).collect();
    assert!(hashes[0] == hashes[2] && hashes[0] != hashes[1], "{hashes:?}");
}
