//! The admin that a cell is made with, the last admin, and the way back in.

use std::fs;

use omega_core::credentials;
use omega_core::members;
use omega_core::{Client, Error, Role};
use omega_store::recover;

use crate::cluster::{Cluster, assert_agreed};
use crate::fixture::{Cell, create, note, soon};
use crate::holders::{A_DAY, Holder};

fn assert_rejected<T>(outcome: Result<T, Error>, expected: &str) {
    let error = outcome.err();
    assert!(matches!(&error, Some(Error::Rejected(why)) if why.contains(expected)), "{error:?}");
}

async fn founder_of(cell: &Cell) -> (Holder, Client) {
    let holder = Holder::of(&serde_json::to_string(&cell.credentials()).unwrap());
    let client = holder.client().await;
    (holder, client)
}

#[tokio::test]
async fn admin_conf_is_renewed_under_a_running_client_and_the_first_one_then_ends() {
    let mut cell = Cell::start().await;
    // Not even a full cell may stand in the way.
    cell.options.size_limit = 1;
    cell.restart().await;
    let ((file, client), (_copy, left_behind)) = (founder_of(&cell).await, founder_of(&cell).await);
    let (mut mirror, mut old_mirror) = (client.mirror().await.unwrap(), left_behind.mirror().await.unwrap());
    let (renewed, _) = credentials::renew(&client, "admin", false, A_DAY).await.unwrap();
    left_behind.revision().await.unwrap();

    file.save(&renewed);
    fs::write(cell.options.folder.join("admin.conf"), &renewed).unwrap();
    credentials::revoke(&client, "admin", true, false).await.unwrap();
    let revision = client.revision().await.unwrap();
    soon(mirror.reach(revision)).await.unwrap();
    assert_rejected(soon(old_mirror.reach(revision)).await, "revoked");

    cell.restart().await;
    cell.client().await.revision().await.unwrap();
    assert_rejected(left_behind.revision().await, "revoked");
}

#[tokio::test]
async fn the_last_admin_goes_only_by_force_and_a_members_folder_lets_one_back_in() {
    let cell = Cell::start().await;
    let founder = cell.client().await;
    Holder::issued(&founder, "eye", Role::Viewer, A_DAY).await;
    assert_rejected(credentials::revoke(&founder, "admin", false, false).await, "last admin");
    let boss = Holder::issued(&founder, "boss", Role::Admin, A_DAY).await.client().await;
    credentials::revoke(&boss, "admin", false, false).await.unwrap();
    assert_rejected(founder.revision().await, "revoked");
    assert_rejected(credentials::revoke(&boss, "boss", false, false).await, "last admin");
    credentials::revoke(&boss, "boss", false, true).await.unwrap();
    assert_rejected(boss.revision().await, "revoked");

    let rescuer = Holder::of(&recover(&cell.options.folder).unwrap().0).client().await;
    let admin = Holder::of(&credentials::renew(&rescuer, "admin", false, A_DAY).await.unwrap().0).client().await;
    create(&admin, note("back", "")).await;
    assert_rejected(founder.revision().await, "revoked");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_lets_in_without_a_leader_but_not_once_its_member_is_removed() {
    let mut cluster = Cluster::of(3).started().await;
    let admin = cluster.client().await;
    assert_agreed(&admin, 3).await;
    let [first, third] = [1, 3].map(|id| Holder::of(&recover(&cluster.data(id)).unwrap().0));
    let removed = third.client().await;
    cluster.stop(3).await;
    members::remove(&admin, 3).await.unwrap();
    assert_rejected(removed.revision().await, "member 3, which has been removed");

    cluster.stop(2).await;
    members::backup(&first.client().await, true, tokio::io::sink()).await.unwrap();
}
