//! The members' own certificates.

use std::time::Duration;

use omega_core::members;
use omega_core::{Error, Role, now};
use omega_store::Store;
use omega_wire::peer::peer_client::PeerClient;
use omega_wire::peer::{Envelope, Introduction};
use tonic::Status;

use crate::cluster::{Cluster, assert_agreed, members_once, write_notes};
use crate::fixture::{Cell, soon, until};
use crate::holders::{Holder, channel, member_identity};

/// Asks the member `to` how it stands, with the certificate of `holder` and in the name of `from`.
async fn ask(cluster: &Cluster, holder: u64, from: u64, to: u64) -> Result<(), Status> {
    const STANDING: &[u8] = &[1, 4];
    let config: omega_wire::Config =
        serde_json::from_slice(&std::fs::read(cluster.data(to).join("admin.conf")).unwrap()).unwrap();
    let channel = channel(&cluster.addresses[&to], &config.authority, Some(member_identity(&cluster.data(holder))));
    let cell = cluster.client_of(&[to]).await.cell_id().into();
    let introduction = Some(Introduction { cell, epoch: 1, from, to, ..Default::default() });
    PeerClient::new(channel).ask(Envelope { introduction, content: STANDING.into() }).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn members_renew_their_certificates_while_they_serve() {
    let mut cluster = Cluster::of(3);
    for id in 1..=3 {
        let mut options = cluster.options(id);
        options.certificate_validity = Duration::from_secs(4);
        cluster.stores.insert(id, soon(Store::start(options)).await.unwrap());
    }
    let (client, mut round) = (cluster.client().await, 0);
    let first = members_once(&client, |all| all.iter().all(|it| it.certificate_expires.is_some())).await;
    let all_expired =
        first.iter().filter_map(|member| member.certificate_expires).max().unwrap() + Duration::from_secs(1);
    until(async || {
        round += 1;
        write_notes(&client, &format!("n{round}-"), 1).await;
        now() > all_expired
    })
    .await;

    // Its return makes the leader connect again, and be connected to.
    let follower = cluster.by_role().await[1];
    cluster.stop(follower).await;
    cluster.start(follower).await;
    write_notes(&client, "after", 1).await;
    assert_agreed(&cluster.client().await, 3).await;
    members_once(&client, |all| all.iter().all(|it| it.certificate_expires > Some(all_expired))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_removed_members_certificate_is_refused_by_every_member() {
    let mut cluster = Cluster::of(3).started().await;
    let client = cluster.client().await;
    // It never runs.
    let newcomer = cluster.add(&client).await;
    for removed in [newcomer, 3] {
        ask(&cluster, removed, removed, 1).await.unwrap();
        members::remove(&client, removed).await.unwrap();
        let is_refused = |status: Status| status.message().contains("has been removed");
        for to in [1, 2] {
            until(async || ask(&cluster, removed, removed, to).await.is_err_and(is_refused)).await;
        }
        assert!(ask(&cluster, removed, 2, 1).await.unwrap_err().message().contains("another member's"));
    }
    assert_eq!(cluster.add(&client).await, newcomer + 1);

    // Alone, it has no leader to ask.
    cluster.stop(2).await;
    cluster.stop(1).await;
    cluster.start(1).await;
    assert!(ask(&cluster, newcomer, newcomer, 1).await.unwrap_err().message().contains("has been removed"));
}

#[tokio::test]
async fn a_client_whose_certificate_has_expired_is_told_to_renew_it() {
    let cell = Cell::start().await;
    let ann = Holder::issued(&cell.client().await, "ann", Role::User, Duration::from_secs(1)).await;
    // TLS counts in whole seconds, so for a moment it is the store that turns the certificate away.
    until(async || matches!(cell.connect_with(&ann.file).await, Err(Error::Unreachable { .. }))).await;
    // The connection can end in several ways.
    for _ in 0..20 {
        let error = cell.connect_with(&ann.file).await.err().unwrap().to_string();
        assert!(error.contains("your certificate has expired") && error.contains("omega credential renew"), "{error}");
    }
}
