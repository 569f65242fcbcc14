//! What keeps a store from starting, and a client from getting in.

use std::fs;

use omega_core::Error;
use omega_store::{Store, StoreError, StoreOptions};
use omega_wire::Config;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::{ANY_PORT, Cell, create, everything, files, note, soon};

async fn refusal(options: StoreOptions) -> StoreError {
    soon(Store::start(options)).await.err().expect("the store started")
}

#[tokio::test]
async fn a_folder_in_use_is_refused_and_its_store_goes_on() {
    let cell = Cell::start().await;
    let error = refusal(StoreOptions::new(&cell.options.folder, ANY_PORT)).await;
    assert!(matches!(&error, StoreError::FolderInUse(folder) if *folder == cell.options.folder), "{error}");
    create(&cell.client().await, note("a", "")).await;
}

#[tokio::test]
async fn a_port_in_use_is_refused_and_leaves_the_folder_usable() {
    let (cell, folder) = (Cell::start().await, TempDir::new().unwrap());
    let error = refusal(StoreOptions::new(folder.path(), cell.options.listen)).await;
    assert!(matches!(error, StoreError::AddressInUse(address) if Some(address) == cell.options.listen), "{error}");
    Store::start(StoreOptions::new(folder.path(), ANY_PORT)).await.unwrap().stop().await.unwrap();
}

#[tokio::test]
async fn a_dropped_store_has_released_its_folder() {
    let folder = TempDir::new().unwrap();
    let options = StoreOptions::new(folder.path(), ANY_PORT);
    drop(Store::start(options.clone()).await.unwrap());
    assert!(Store::start(options).await.is_ok());
}

#[tokio::test]
async fn a_folder_of_a_newer_format_is_refused_untouched() {
    let mut cell = Cell::start().await;
    create(&cell.client().await, note("a", "")).await;
    cell.stop().await;
    let path = cell.options.folder.join("cell.json");
    let newer = serde_json::from_slice::<Value>(&fs::read(&path).unwrap()).unwrap()["format"].as_u64().unwrap() + 1;
    // A later release may give the other fields any shape.
    fs::write(path, json!({"format": newer, "id": {"cell": 1}}).to_string()).unwrap();
    let before = files(&cell.options.folder);

    let error = refusal(cell.options.clone()).await;
    assert!(matches!(error, StoreError::NewerFormat { found, .. } if u64::from(found) == newer), "{error}");
    assert!(files(&cell.options.folder) == before);
}

#[tokio::test]
async fn a_folder_that_lacks_a_part_is_refused_and_works_once_it_is_back() {
    let mut cell = Cell::start().await;
    create(&cell.client().await, note("a", "")).await;
    let before = everything(&cell.client().await).await;
    cell.stop().await;
    for part in ["cell.json", "credentials.json", "raft", "state"] {
        let (path, aside) = (cell.options.folder.join(part), cell.options.folder.with_file_name(part));
        fs::rename(&path, &aside).unwrap();
        let error = refusal(cell.options.clone()).await;
        assert!(matches!(&error, StoreError::Damaged { problem, .. } if problem.contains(part)), "{error}");
        fs::rename(aside, path).unwrap();
    }
    cell.resume().await;
    assert_eq!(everything(&cell.client().await).await, before);
}

#[tokio::test]
async fn another_cells_certificate_is_refused_by_both_sides() {
    let (cell, other) = (Cell::start().await, Cell::start().await);
    let (ours, theirs) = (cell.credentials(), other.credentials());

    let foreign_client = Config { certificate: theirs.certificate, key: theirs.key, ..ours.clone() };
    let error = cell.connect_with(&foreign_client).await.err();
    assert!(matches!(error, Some(Error::Unreachable { .. })), "{error:?}");

    let foreign_store = Config { addresses: theirs.addresses, ..ours.clone() };
    let error = cell.connect_with(&foreign_store).await.err().unwrap();
    assert!(error.to_string().contains("it may be another cell's"), "{error}");
    assert!(cell.connect_with(&ours).await.is_ok());
}
