//! Each failure says what happened, and leaves nothing half-made.

use std::fs;
use std::time::Duration;

use omega_images::testing::{TestImage, TestLayer, digest};
use serde_json::json;

use crate::layers::gzip;
use crate::rig::{Mount, Rig, assert_fails, small, until, with_big_layer};

#[tokio::test]
async fn a_missing_image_is_reported() {
    let rig = Rig::without_unpacking();
    let layout = rig.scratch.path().join("layout");
    let in_layout = small("").write_layout(&layout, "1");
    assert_fails(rig.get(&format!("{}/app:1", rig.registry.address())).await, "not found in the registry", true);
    assert_fails(rig.get(&format!("{in_layout}0")).await, "not found in the layout", true);
    fs::remove_file(layout.join("index.json")).unwrap();
    assert_fails(rig.get(&in_layout).await, "index.json was not found", true);
    fs::create_dir(layout.join("index.json")).unwrap();
    assert_fails(rig.get(&in_layout).await, "not a regular file", false);
    rig.assert_empty();
}

#[tokio::test]
async fn every_digest_is_checked_and_a_mended_image_is_pulled() {
    let Some(rig) = Rig::new() else { return };
    let tar = TestLayer::default().file("file", 0o644, "x".repeat(5000)).tar();
    let changes: [fn(&mut Vec<u8>); 3] = [|it| it[40] ^= 1, |it| it.truncate(50), |it| it.push(b' ')];
    let mut reference = String::new();
    for blob in [tar.clone(), gzip(&tar)] {
        let image = TestImage::default().with_blob(&blob, &tar);
        for part in image.parts().into_iter().chain([image.id()]) {
            for change in changes {
                reference = rig.registry.push_index("app", "1", &[&image]);
                rig.registry.damage(&part, change);
                assert_fails(rig.get(&reference).await, "is corrupt", true);
                rig.assert_empty();
            }
        }
        assert_fails(rig.get(&format!("{reference}@{}", image.id())).await, "the manifest is corrupt", true);
        rig.registry.push_index("app", "1", &[&image]);
    }
    let lying = TestImage::default().with_blob(&tar, b"another archive");
    assert_fails(rig.pull(&lying).await, "the archive in a layer is corrupt", true);
    rig.assert_empty();
    rig.get(&reference).await.unwrap();
}

#[tokio::test]
async fn a_document_that_is_no_images_is_refused() {
    let rig = Rig::without_unpacking();
    let part = |kind: &str, size: u64| json!({"mediaType": kind, "digest": digest(b""), "size": size});
    let manifest = |layers| json!({"schemaVersion": 2, "config": part("config", 2), "layers": layers}).to_string();
    let layer = "application/vnd.docker.image.rootfs.diff.tar.gzip";
    for (text, words) in [
        ("<html>".to_owned(), "is not an image's"),
        (" ".repeat(5 << 20), "over the limit"),
        (r#"{"schemaVersion": 1}"#.to_owned(), "schema 1"),
        (manifest(vec![part(layer, 1 << 50)]), "over the limit"),
        (manifest(vec![part(layer, 1); 129]), "more than 128 layers"),
        (manifest(vec![part("application/wasm", 1)]), "holds application/wasm"),
        (manifest(vec![]).replace(&digest(b""), "sha256:../../x"), "is not an image's"),
    ] {
        assert_fails(rig.get(&rig.registry.push_manifest("app", "1", text.as_bytes())).await, words, false);
    }
    assert_fails(rig.pull(&small("").with_config(json!({"Env": ["BARE"]}))).await, "not NAME=VALUE", false);
    rig.assert_empty();
}

#[tokio::test]
async fn a_full_disk_is_reported_and_can_be_collected() {
    let Some(mut rig) = Rig::new() else { return };
    let Some(disk) = Mount::new("tmpfs", "size=1536k", &rig.scratch.path().join("disk")) else { return };
    rig.cache = disk.path.join("cache");
    rig.restart();
    let [first, second] = ["a", "b"].map(|name| rig.registry.push(name, "1", &small(&name.repeat(1 << 20))));
    rig.get(&first).await.unwrap();

    assert_fails(rig.get(&second).await, "the node's disk is full", true);
    assert_eq!(["tmp", "layers", "images"].map(|part| rig.count(part)), [0, 1, 1]);

    fs::write(disk.path.join("filler"), vec![0; 1 << 20]).expect_err("no room");
    rig.images.collect(&Default::default(), Duration::ZERO).unwrap();
    rig.assert_empty();
    fs::remove_file(disk.path.join("filler")).unwrap();
    rig.get(&second).await.unwrap();
}

#[tokio::test]
async fn a_stalled_download_times_out() {
    let Some(rig) = Rig::new() else { return };
    let (image, layer) = with_big_layer(TestImage::default());
    rig.registry.stall(Some(&layer));
    let pull = rig.begin(&rig.registry.push("app", "1", &image)).await;
    tokio::time::pause();
    while !pull.is_finished() {
        tokio::time::advance(Duration::from_secs(1)).await;
    }
    assert_fails(pull.await.unwrap(), "stalled for 60 s", true);
    rig.assert_empty();
}

#[tokio::test]
async fn a_cancelled_pull_tidies_up_and_does_not_hinder_the_next() {
    let Some(rig) = Rig::new() else { return };
    let (image, layer) = with_big_layer(TestImage::default());
    let reference = rig.registry.push("app", "1", &image);
    rig.registry.stall(Some(&layer));
    rig.begin(&reference).await.abort();
    until("the half-made layer is gone", || rig.count("tmp") == 0).await;
    rig.assert_empty();

    // A pull outlives the caller who began it, if another is waiting.
    let first = rig.begin(&reference).await;
    rig.registry.take_requests();
    let cancel = async {
        first.abort();
        assert!(first.await.unwrap_err().is_cancelled());
        rig.registry.stall(None);
    };
    assert_eq!(tokio::join!(rig.get(&reference), cancel).0.unwrap().id, image.id());
    assert_eq!(rig.registry.take_requests(), [""; 0]);
}
