//! Restarts and collection.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use crate::rig::{Rig, small, with_big_layer};

#[tokio::test]
async fn a_restart_keeps_images_and_removes_what_was_half_made() {
    let Some(mut rig) = Rig::new() else { return };
    let [whole, damaged] = ["a", "b"].map(|name| rig.registry.push(name, "1", &small(name)));
    let image = rig.get(&whole).await.unwrap();
    fs::remove_dir_all(&rig.get(&damaged).await.unwrap().layers[0]).unwrap();
    fs::create_dir_all(rig.cache.join("tmp/half/made")).unwrap();

    rig.restart();
    assert_eq!(rig.count("tmp"), 0);
    assert_eq!(fs::metadata(&rig.cache).unwrap().mode() & 0o777, 0o700);
    assert_eq!(rig.cached(&whole).await, Some(image));
    assert_eq!(rig.cached(&damaged).await, None);
    assert!(rig.get(&damaged).await.unwrap().layers[0].join("file").exists());
}

#[tokio::test]
async fn a_cached_image_is_given_at_once() {
    let Some(rig) = Rig::new() else { return };
    let reference = rig.registry.push("app", "1", &small("a"));
    rig.get(&reference).await.unwrap();
    let time = |_| {
        let start = Instant::now();
        rig.get(&reference).now_or_never().expect("nothing to wait for").unwrap();
        start.elapsed()
    };
    let best = (0..20).map(time).min().unwrap();
    assert!(best < Duration::from_millis(1), "{best:?}");
}

#[tokio::test]
async fn collecting_spares_what_is_used_recent_or_shared() {
    let Some(rig) = Rig::new() else { return };
    let used = rig.registry.push("used", "1", &small("base").with_file("top", ""));
    let unused = rig.registry.push("unused", "1", &with_big_layer(small("base")).0);
    let image = rig.get(&used).await.unwrap();
    rig.get(&unused).await.unwrap();

    assert_eq!(rig.images.collect(&BTreeSet::new(), Duration::from_secs(3600)).unwrap(), 0);
    let freed = rig.images.collect(&BTreeSet::from([image.id.clone()]), Duration::ZERO).unwrap();
    assert!((1 << 20..2 << 20).contains(&freed), "{freed}");
    assert_eq!(rig.cached(&unused).await, None);
    assert_eq!(rig.count("layers"), 2);
    assert!(image.layers.iter().all(|layer| layer.is_dir()));
    assert_eq!(rig.cached(&used).await, Some(image));

    rig.images.collect(&BTreeSet::new(), Duration::ZERO).unwrap();
    rig.assert_empty();
}

#[tokio::test]
async fn collecting_spares_the_layers_that_a_pull_counts_on() {
    let Some(rig) = Rig::new() else { return };
    rig.pull(&small("base")).await.unwrap();
    let (image, layer) = with_big_layer(small("base"));
    rig.registry.stall(Some(&layer));
    let pull = rig.begin(&rig.registry.push("app", "2", &image)).await;

    rig.images.collect(&BTreeSet::new(), Duration::ZERO).unwrap();
    assert_eq!(["images", "layers"].map(|part| rig.count(part)), [0, 1]);
    rig.registry.stall(None);
    let layers = pull.await.unwrap().unwrap().layers;
    assert!(layers[0].join("big").exists() && layers[1].join("file").exists());
}
