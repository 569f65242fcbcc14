//! Backups, and the cells that are restored from them.

use std::fs;

use omega_core::members;
use omega_core::{Draft, Group, JournalQuery, Key, Query, Revision};
use omega_store::{StoreError, restore};
use serde_json::json;
use tempfile::TempDir;

use crate::cluster::{Cluster, assert_agreed, members_once, write_notes};
use crate::fixture::{Cell, create, everything, files, note, revisions, shown_by, soon};

async fn back_up(client: &omega_core::Client, may_be_stale: bool, folder: &TempDir) -> std::path::PathBuf {
    let path = folder.path().join("backup");
    members::backup(client, may_be_stale, tokio::fs::File::create(&path).await.unwrap()).await.unwrap();
    path
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restored_cell_has_the_backups_state_and_its_clients_start_over() {
    let (mut cell, folder) = (Cell::start().await, TempDir::new().unwrap());
    let client = cell.client().await;
    write_notes(&client, "kept", 3).await;
    let (saved, backup) = (everything(&client).await, back_up(&client, false, &folder).await);
    let (lost, mut mirror) = (create(&client, note("lost", "")).await, client.mirror().await.unwrap());
    cell.stop().await;

    cell.options.folder = folder.path().join("restored");
    let restored = restore(&backup, &cell.options.folder).unwrap();
    assert_eq!((restored.revision.0, restored.objects), (3, 3));
    cell.resume().await;
    assert_eq!(everything(&client).await, saved);
    assert_eq!(revisions(&client, JournalQuery::default()).await.unwrap(), [1, 2, 3]);
    let stale = client.commit_group(Group::new().create(note("stale", ""))).await;
    assert!(stale.unwrap_err().to_string().contains("epoch"), "it was decided on a history that is gone");

    // The new history passes the mirror's revision, and must not be taken for its continuation.
    assert!(create(&client, note("new", "")).await > lost);
    create(&client, note("newer", "")).await;
    let now = everything(&client).await;
    soon(mirror.reach(now.1)).await.unwrap();
    assert_eq!(shown_by(&mirror), now);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_that_is_cut_or_altered_is_refused_before_anything_is_written() {
    let (cell, folder) = (Cell::start().await, TempDir::new().unwrap());
    let backup = back_up(&cell.client().await, false, &folder).await;
    let whole = fs::read(&backup).unwrap();
    assert!(matches!(restore(&backup, &cell.options.folder), Err(StoreError::NotEmpty(_))));
    let mut altered = whole.clone();
    altered[whole.len() / 2] ^= 1;
    for bytes in [&whole[..whole.len() - 1], &altered, b"", b"apiVersion: v1"] {
        fs::write(&backup, bytes).unwrap();
        let error = restore(&backup, &folder.path().join("deep/restored")).unwrap_err();
        assert!(matches!(error, StoreError::BadBackup { .. }), "{error}");
        assert_eq!((fs::read_dir(folder.path()).unwrap().count(), files(folder.path()).len()), (1, 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cell_that_lost_its_majority_is_rebuilt_from_its_last_member() {
    let mut cluster = Cluster::of(3).started().await;
    let client = cluster.client().await;
    write_notes(&client, "n", 5).await;
    assert_agreed(&client, 3).await;
    cluster.stop(2).await;
    cluster.stop(3).await;
    let backup = back_up(&client, true, &cluster.folder).await;
    cluster.stop(1).await;
    fs::remove_dir_all(cluster.data(1)).unwrap();
    restore(&backup, &cluster.data(1)).unwrap();
    let mut options = cluster.options(1);
    options.listen = cluster.addresses[&1].parse().ok();
    let _restored = omega_store::Store::start(options).await.unwrap();

    // An old member comes back where a new one is expected.
    let client = cluster.client_of(&[1]).await;
    let (id, _) = members::add(&client, &cluster.addresses[&2]).await.unwrap();
    cluster.start(2).await;
    members_once(&client, |all| all[1].problem.as_ref().is_some_and(|it| it.contains("from before a restore"))).await;
    members::remove(&client, id).await.unwrap();
    assert_eq!(everything(&client).await.0.len(), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_has_seen_the_restored_cell_never_goes_back_to_the_old_members() {
    let mut cluster = Cluster::of(1).started().await;
    let old = cluster.client().await;
    write_notes(&old, "kept", 1).await;
    restore(&back_up(&old, false, &cluster.folder).await, &cluster.data(2)).unwrap();
    write_notes(&old, "lost", 2).await;
    let address = cluster.new_address();
    let mut options = cluster.options(2);
    options.listen = address.parse().ok();
    cluster.addresses.insert(2, address);
    let restored = omega_store::Store::start(options.clone()).await.unwrap();
    let client = cluster.client_of(&[2, 1]).await;
    let mut mirror = client.mirror().await.unwrap();

    restored.stop().await.unwrap();
    let error = client.list(Default::default()).await.unwrap_err().to_string();
    assert!(error.contains(&format!("{} (it is a member from before a restore", cluster.addresses[&1])), "{error}");
    let write = client.submit(omega_core::Transaction::from(Group::new().create(note("new", "")))).await;

    let _restored = omega_store::Store::start(options).await.unwrap();
    soon(mirror.reach(write.await.unwrap().revision)).await.unwrap();
    assert_eq!((shown_by(&mirror).0.len(), everything(&old).await.0.len()), (2, 3));
    assert_eq!(shown_by(&mirror), everything(&client).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_has_only_the_present_values_of_secrets() {
    let secret = |name: &str, value: &str, applied: &str| {
        let mut draft = Draft::new(Key::new("Secret", "default", name), json!({"stringData": {"password": value}}));
        draft.annotations = draft.annotations.with("kubectl.kubernetes.io/last-applied-configuration", applied);
        draft
    };
    let (mut cell, folder) = (Cell::start().await, TempDir::new().unwrap());
    let client = cell.client().await;
    let kept = create(&client, secret("kept", "gone-replaced", "gone-replaced")).await;
    let deleted = create(&client, secret("deleted", "gone-deleted", "gone-deleted")).await;
    let commit = async |group| client.commit_group(group).await;
    commit(Group::new().update(kept, secret("kept", "still-valid", "gone-replaced")).delete(deleted)).await.unwrap();
    commit(Group::new().create(secret("kept", "gone-refused", ""))).await.unwrap_err();
    commit(Group::new().update(deleted, secret("deleted", "gone-too-late", ""))).await.unwrap_err();
    create(&client, note("beside", "not a Secret")).await;

    let backup = back_up(&client, false, &folder).await;
    let text = String::from_utf8_lossy(&fs::read(&backup).unwrap()).into_owned();
    assert!(text.contains("still-valid") && !text.contains("gone-"));

    let history = async || {
        let (mut journal, mut entries) = (client.journal(JournalQuery::default()).await.unwrap(), Vec::new());
        while let Some(entry) = journal.next().await.unwrap() {
            entries.push(entry.to_json(true));
        }
        (entries, client.list(Query::kind("Secret").at(Revision(2))).await.unwrap())
    };
    let before = history().await;
    cell.stop().await;
    cell.options.folder = folder.path().join("restored");
    restore(&backup, &cell.options.folder).unwrap();
    cell.resume().await;
    assert_eq!(history().await, before);
    assert!(client.get(&secret("kept", "", "").key).await.unwrap().unwrap().body().json().contains("still-valid"));
}
