//! The life of a credential: issued, renewed, expired and revoked.

use std::time::Duration;

use omega_core::credentials;
use omega_core::credentials::Permissions;
use omega_core::{Error, Group, Role, now};
use omega_wire::proto;
use omega_wire::proto::store_client::StoreClient;
use tonic::Code;

use crate::cluster::Cluster;
use crate::fixture::{Cell, create, soon, until};
use crate::holders::{A_DAY, Holder, secret};

/// Long enough to connect in on a busy machine.
const BRIEFLY: Duration = Duration::from_secs(4);

#[tokio::test]
async fn revoking_ends_open_streams_on_every_member_and_outlasts_a_restart() {
    let mut cluster = Cluster::of(3).started().await;
    let admin = cluster.client().await;
    let (ann, bob) = (
        Holder::issued(&admin, "ann", Role::User, A_DAY).await,
        Holder::issued(&admin, "bob", Role::User, A_DAY).await,
    );
    let (client, mut watches) = (ann.client().await, Vec::new());
    create(&client, secret("shop", "before")).await;
    for address in cluster.addresses.values() {
        let watch = StoreClient::new(ann.channel(address)).watch(proto::WatchRequest::default()).await;
        watches.push(watch.unwrap().into_inner());
    }

    credentials::revoke(&admin, "ann", false, false).await.unwrap();
    let after = admin.commit(Group::new().create(secret("shop", "after")).into()).await.unwrap().revision;
    let write = client.commit_group(Group::new().create(secret("shop", "late"))).await;
    assert!(matches!(&write, Err(Error::Rejected(why)) if why.contains("revoked")), "{write:?}");
    for mut watch in watches {
        let status = loop {
            match soon(watch.message()).await {
                Ok(reply) => assert!(reply.unwrap().revision < after.0),
                Err(status) => break status,
            }
        };
        assert_eq!(status.code(), Code::Unauthenticated);
    }

    for id in 1..=3 {
        cluster.stop(id).await;
    }
    let cluster = cluster.started().await;
    for address in cluster.addresses.values() {
        let list = async |holder: &Holder| {
            let listed = StoreClient::new(holder.channel(address)).list(proto::ListRequest::default()).await;
            listed.err().map(|status| status.code())
        };
        until(async || list(&bob).await.is_none() && list(&ann).await == Some(Code::Unauthenticated)).await;
    }
}

#[tokio::test]
async fn a_running_client_takes_up_its_renewed_file_and_one_without_is_stopped() {
    let cell = Cell::start().await;
    let admin = cell.client().await;
    let ann = Holder::issued(&admin, "ann", Role::User, BRIEFLY).await;
    let bob = Holder::issued(&admin, "bob", Role::User, BRIEFLY).await;
    let (client, mut unrenewed) = (ann.client().await, bob.client().await.mirror().await.unwrap());
    let (mut mirror, mut written) = (client.mirror().await.unwrap(), 0);
    ann.save(&credentials::renew(&admin, "ann", false, A_DAY).await.unwrap().0);

    let expiry = now() + BRIEFLY + Duration::from_secs(2);
    until(async || {
        written += 1;
        create(&client, secret("shop", &format!("s{written}"))).await;
        now() > expiry
    })
    .await;
    soon(mirror.reach(admin.revision().await.unwrap())).await.unwrap();
    assert_eq!(mirror.cell().list("Secret").len(), written);
    let stopped = soon(unrenewed.reach(mirror.cell().revision())).await.unwrap_err();
    assert!(stopped.to_string().contains("omega credential renew bob"), "{stopped}");

    let newest = Holder::of(&credentials::renew(&admin, "ann", true, A_DAY).await.unwrap().0);
    assert!(client.revision().await.unwrap_err().to_string().contains("revoked"));
    newest.client().await.revision().await.unwrap();
}

#[tokio::test]
async fn a_credential_that_makes_no_sense_is_not_issued() {
    let cell = Cell::start().await;
    let admin = cell.client().await;
    Holder::issued(&admin, "taken", Role::Viewer, A_DAY).await;
    for (name, role, namespaces, acts_as, allow_host, validity, expected) in [
        ("taken", Role::Viewer, "", "", false, A_DAY, "exists"),
        ("admin", Role::Admin, "", "", false, A_DAY, "admin.conf"),
        ("A b", Role::Viewer, "", "", false, A_DAY, "name"),
        ("a", Role::Store, "", "", false, A_DAY, "the role must be"),
        ("a", Role::User, "", "", false, A_DAY, "needs namespaces"),
        ("a", Role::User, "*", "", false, A_DAY, "not a valid namespace"),
        ("a", Role::User, "shop", "bob", false, A_DAY, "--as"),
        ("a", Role::Viewer, "shop", "", false, A_DAY, "only a user"),
        ("a", Role::Agent, "", "n1 n2", false, A_DAY, "one name"),
        ("a", Role::Scheduler, "", "", true, A_DAY, "--allow-host"),
        ("a", Role::Viewer, "", "", false, Duration::ZERO, "valid for"),
        ("a", Role::Viewer, "", "", false, Duration::MAX, "valid for"),
    ] {
        let [namespaces, acts_as] =
            [namespaces, acts_as].map(|it| Vec::from_iter(it.split_whitespace().map(String::from)));
        let permissions = Permissions { role, namespaces, acts_as, allow_host, max_priority: None };
        let error = credentials::issue(&admin, name, permissions, validity).await.unwrap_err();
        assert!(error.to_string().contains(expected), "{expected}: {error}");
    }
}
