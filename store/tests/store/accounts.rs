//! Service accounts, and the certificates of their pods.

use omega_core::credentials;
use omega_core::credentials::Permissions;
use omega_core::testing::node;
use omega_core::{Client, Group, Result, Role, Uid};
use omega_wire::proto;
use omega_wire::proto::store_client::StoreClient;
use serde_json::{Value, json};
use tonic::Code;

use crate::cluster::Cluster;
use crate::fixture::{Cell, create, soon};
use crate::holders::{A_DAY, Holder, object, secret};

async fn give(admin: &Client, name: &str, role: Role, account: &str) -> Result<()> {
    let namespaces = Vec::from_iter((role == Role::User).then(|| "shop".to_owned()));
    credentials::issue_to_account(admin, name, Permissions { namespaces, ..Permissions::of(role) }, account).await
}

async fn pod_on_n1(admin: &Client, namespace: &str, name: &str, mut spec: Value) -> Uid {
    spec["containers"] = json!([{"image": "a"}]);
    let mut draft = object("Pod", namespace, name, json!({"spec": spec}));
    draft.node = Some("n1".into());
    create(admin, draft).await
}

async fn robot(admin: &Client, name: &str) -> (Uid, Holder) {
    let pod = pod_on_n1(admin, "shop", name, json!({"serviceAccountName": "robot"})).await;
    (pod, Holder::of(&credentials::for_pod(admin, pod).await.unwrap().unwrap()))
}

#[tokio::test]
async fn only_the_pods_of_an_account_get_its_role_and_that_writes_nothing() {
    let cell = Cell::start().await;
    let admin = cell.client().await;
    create(&admin, node("n1")).await;
    give(&admin, "helper", Role::User, "shop/robot").await.unwrap();
    let agent = Holder::issued(&admin, "n1", Role::Agent, A_DAY).await.client().await;
    for (namespace, name, spec, gets_one) in [
        ("shop", "named", json!({"serviceAccountName": "robot"}), true),
        ("shop", "old-field", json!({"serviceAccount": "robot"}), true),
        ("shop", "declines", json!({"serviceAccountName": "robot", "automountServiceAccountToken": false}), false),
        ("shop", "shorter", json!({"serviceAccountName": "robo"}), false),
        ("shop", "plain", json!({}), false),
        ("bank", "elsewhere", json!({"serviceAccountName": "robot"}), false),
    ] {
        let pod = pod_on_n1(&admin, namespace, name, spec).await;
        let (before, config) = (admin.revision().await.unwrap(), credentials::for_pod(&agent, pod).await.unwrap());
        assert_eq!((config.is_some(), admin.revision().await.unwrap()), (gets_one, before), "{name}");
        let Some(config) = config else { continue };
        let client = Holder::of(&config).client().await;
        create(&client, secret("shop", name)).await;
        let denied = client.commit_group(Group::new().create(secret("bank", name))).await.unwrap_err();
        assert!(denied.to_string().contains("the user helper may not"), "{denied}");
    }
}

#[tokio::test]
async fn a_pods_certificate_ends_on_every_member_with_the_pod_or_the_credential() {
    let cluster = Cluster::of(3).started().await;
    let admin = cluster.client().await;
    create(&admin, node("n1")).await;
    give(&admin, "helper", Role::Viewer, "shop/robot").await.unwrap();
    let [(finished, a), (removed, b), (stopping, c)] =
        [robot(&admin, "a").await, robot(&admin, "b").await, robot(&admin, "c").await];
    assert_eq!(a.file.addresses.len(), 3);
    // A pod needs its role until it has stopped.
    admin.commit_group(Group::new().delete(stopping)).await.unwrap();

    for (holder, ending, expected) in [
        (&a, Some(Group::new().set_status(finished, json!({"phase": "Succeeded"}))), "has ended"),
        (&b, Some(Group::new().force_delete(removed)), "has ended"),
        (&c, None, "revoked"),
    ] {
        let (client, mut watches) = (holder.client().await, Vec::new());
        for address in cluster.addresses.values() {
            let watch = StoreClient::new(holder.channel(address)).watch(proto::WatchRequest::default()).await;
            watches.push(watch.unwrap().into_inner());
        }
        match ending {
            Some(group) => drop(admin.commit_group(group).await.unwrap()),
            None => {
                credentials::revoke(&admin, "helper", false, false).await.unwrap();
                // The name alone must not bring the certificate back.
                give(&admin, "helper", Role::Admin, "shop/robot").await.unwrap();
            }
        }
        assert!(client.revision().await.unwrap_err().to_string().contains(expected), "{expected}");
        for mut watch in watches {
            let status = loop {
                match soon(watch.message()).await {
                    Ok(reply) => assert!(reply.is_some()),
                    Err(status) => break status,
                }
            };
            assert_eq!(status.code(), Code::Unauthenticated, "{status}");
        }
    }
    assert!(credentials::for_pod(&admin, finished).await.unwrap_err().to_string().contains("does not run"));
}

#[tokio::test]
async fn an_account_has_one_credential_which_gets_no_file_and_is_never_the_last_admin() {
    let cell = Cell::start().await;
    let admin = cell.client().await;
    give(&admin, "helper", Role::Admin, "shop/robot").await.unwrap();
    let before = admin.revision().await.unwrap();
    for (outcome, expected) in [
        (give(&admin, "other", Role::Viewer, "shop/robot").await, "already has the credential helper"),
        (give(&admin, "other", Role::Viewer, "shop/default").await, "serviceAccountName"),
        (give(&admin, "other", Role::Viewer, "robot").await, "NAMESPACE/ACCOUNT"),
        (give(&admin, "other", Role::Viewer, "/robot").await, "account's namespace"),
        (give(&admin, "other", Role::Viewer, "shop/a/b").await, "account's name:"),
        (credentials::renew(&admin, "helper", false, A_DAY).await.map(drop), "replace a pod"),
        (credentials::revoke(&admin, "helper", true, false).await, "replace a pod"),
        (credentials::revoke(&admin, "admin", false, false).await, "last admin"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(expected), "{expected}: {error}");
    }
    assert_eq!(admin.revision().await.unwrap(), before);
}
