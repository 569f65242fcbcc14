//! References, policies and platforms.

use std::fs;
use std::process::Command;

use futures_util::future::join_all;
use omega_images::testing::{TestImage, digest};
use omega_images::{Image, PullPolicy};
use serde_json::json;

use crate::rig::{Rig, assert_fails, skip, small, with_big_layer};

#[tokio::test]
async fn an_image_comes_with_its_settings_and_its_layers_top_first() {
    let Some(rig) = Rig::new() else { return };
    let pushed = small("bottom").with_file("file", "top").with_config(json!({
        "Entrypoint": ["/init"], "Cmd": ["a", "b"], "Env": ["A=1=2"], "User": "7:8", "WorkingDir": "/w",
        "StopSignal": "SIGQUIT", "OnBuild": null, "ExposedPorts": {"80/tcp": {}},
        "Volumes": {"/data/logs/": {}, "data": {}, "/../x/.././data": {}, "/": {}},
    }));
    let image = rig.pull(&pushed).await.unwrap();
    let files: Vec<_> = image.layers.iter().map(|layer| fs::read_to_string(layer.join("file")).unwrap()).collect();
    assert_eq!(files, ["top", "bottom"]);
    assert!(image.layers.iter().all(|layer| layer.is_absolute()));
    let expected = Image {
        id: pushed.id(),
        layers: image.layers.clone(),
        entrypoint: vec!["/init".into()],
        cmd: vec!["a".into(), "b".into()],
        env: vec!["A=1=2".into()],
        user: "7:8".into(),
        working_dir: "/w".into(),
        stop_signal: "SIGQUIT".into(),
        volumes: vec!["/data".into(), "/data/logs".into()],
    };
    assert_eq!(image, expected);
}

#[tokio::test]
async fn busybox_runs_from_a_layout() {
    let Some(rig) = Rig::new() else { return };
    let Some(busybox) = TestImage::busybox().map_or_else(|why| skip(&why), Some) else { return };
    let layout = rig.scratch.path().join("a:layout");
    let reference = busybox.write_layout(&layout, "1");
    let other = small("other").write_layout(&layout, "2");

    let image = rig.get(&reference).await.unwrap();
    assert_eq!((&image.id, &image.env[..]), (&busybox.id(), &["PATH=/bin".to_owned()][..]));
    assert_eq!(Command::new(image.layers[0].join("bin/echo")).arg("hello").output().unwrap().stdout, b"hello\n");
    assert_eq!(rig.get(&other).await.unwrap().id, small("other").id());
}

#[tokio::test]
async fn the_policy_decides_whether_a_moved_tag_is_seen() {
    let Some(rig) = Rig::new() else { return };
    let (old, new) = (small("old"), small("new"));
    for (row, (tag, written, policy, seen)) in [
        ("1", ":1", None, false),
        ("1", ":1", Some(PullPolicy::Always), true),
        ("1", ":1", Some(PullPolicy::Never), false),
        ("latest", ":latest", None, true),
        ("latest", "", None, true),
        ("latest", "", Some(PullPolicy::IfNotPresent), false),
    ]
    .into_iter()
    .enumerate()
    {
        let name = format!("app{row}");
        rig.get(&rig.registry.push(&name, tag, &old)).await.unwrap();
        rig.registry.push(&name, tag, &new);
        rig.registry.take_requests();
        let reference = format!("{}/{name}{written}", rig.registry.address());
        let image = rig.images.ensure(&reference, policy, &[]).await.unwrap();
        assert_eq!(image.id, if seen { new.id() } else { old.id() }, "row {row}");
        assert_eq!(!rig.registry.take_requests().is_empty(), seen, "row {row}");
    }
}

#[tokio::test]
async fn a_digest_wins_over_a_tag_and_is_known_from_a_pull_by_tag() {
    let Some(rig) = Rig::new() else { return };
    let (old, new) = (small("old"), small("new"));
    rig.registry.push("app", "1", &old);
    let reference = rig.registry.push("app", "1", &new);
    assert_eq!(rig.get(&format!("{reference}@{}", old.id())).await.unwrap().id, old.id());
    assert_eq!(rig.get(&reference).await.unwrap().id, new.id());
    assert!(rig.cached(&format!("{}/app@{}", rig.registry.address(), new.id())).await.is_some());
}

#[tokio::test]
async fn an_index_gives_this_machines_image_and_a_second_pull_asks_only_by_head() {
    let Some(rig) = Rig::new() else { return };
    let (ours, theirs) = (small("ours"), small("theirs").with_architecture("s390x"));
    let reference = rig.registry.push_index("app", "latest", &[&theirs, &ours]);
    assert_eq!(rig.get(&reference).await.unwrap().id, ours.id());
    rig.registry.take_requests();
    assert_eq!(rig.get(&reference).await.unwrap().id, ours.id());
    assert_eq!(rig.registry.take_requests(), ["HEAD /v2/app/manifests/latest"]);
}

#[tokio::test]
async fn an_image_for_other_machines_says_which() {
    let rig = Rig::without_unpacking();
    let (one, other) = (small("").with_architecture("s390x"), small("").with_architecture("mips"));
    let index = rig.registry.push_index("app", "1", &[&one, &other]);
    assert_fails(rig.get(&index).await, "the image is for linux/mips, linux/s390x", false);
    assert_fails(rig.pull(&one).await, "the image is for linux/s390x", false);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_pulls_fetch_each_thing_once() {
    let Some(rig) = Rig::new() else { return };
    let (base, shared) = with_big_layer(TestImage::default());
    let references = ["a", "b"].map(|name| rig.registry.push(name, "1", &base.clone().with_file("name", name)));
    let images = join_all(references.iter().cycle().take(40).map(|reference| rig.get(reference))).await;
    assert!(images.iter().all(Result::is_ok), "{images:?}");

    let requests = rig.registry.take_requests();
    assert_eq!(requests.iter().filter(|path| path.ends_with(&shared)).count(), 1);
    assert_eq!(requests.len(), 9, "a tag, a manifest, a configuration and a layer each, and the base: {requests:?}");
    assert_eq!(rig.count("layers"), 3);
}

#[tokio::test]
async fn always_sees_a_tag_that_moved_during_an_earlier_pull() {
    let Some(rig) = Rig::new() else { return };
    let (old, layer) = with_big_layer(TestImage::default());
    let reference = rig.registry.push("app", "latest", &old);
    rig.registry.stall(Some(&layer));
    let first = rig.begin(&reference).await;
    rig.registry.push("app", "latest", &small("new"));
    let (second, ()) = tokio::join!(rig.get(&reference), async { rig.registry.stall(None) });
    assert_eq!((first.await.unwrap().unwrap().id, second.unwrap().id), (old.id(), small("new").id()));
}

#[tokio::test]
async fn names_are_read_as_docker_reads_them() {
    let rig = Rig::without_unpacking();
    let sum = digest(b"");
    for (written, meant) in [
        ("nginx", "docker.io/library/nginx:latest"),
        ("index.docker.io/nginx:1.27", "docker.io/library/nginx:1.27"),
        ("team/a__b--c.d:V_1", "docker.io/team/a__b--c.d:V_1"),
        ("localhost/app", "localhost/app:latest"),
        ("Registry.example:5000/a/b", "registry.example:5000/a/b:latest"),
        ("[::1]:5000/app:1", "[::1]:5000/app:1"),
        ("oci:5000/app", "oci:5000/app:latest"),
        (&format!("app:1@{sum}"), &format!("docker.io/library/app@{sum}")),
    ] {
        let error = rig.images.ensure(written, Some(PullPolicy::Never), &[]).await.unwrap_err();
        assert_eq!(error.reason, "ErrImageNeverPull", "{error:?}");
        assert!(error.message.starts_with(&format!("{meant} is not on this node")), "{error:?}");
    }
}

#[tokio::test]
async fn a_bad_name_is_refused_in_a_short_printable_line() {
    let rig = Rig::without_unpacking();
    let long = "a".repeat(100_000);
    let bad = ["", "Nginx", "a b", "a:", "a:-1", "a//b", "a/../b", "a..b", "a@sha256:12", "a.b:99999/c", "u@a.b/c"];
    for written in bad.into_iter().chain(["a\u{1b}[2J\n", "oci:relative:1", "oci:/no/tag", &long]) {
        let error = rig.images.ensure(written, Some(PullPolicy::Never), &[]).await.unwrap_err();
        assert_eq!((error.reason, error.may_pass), ("InvalidImageName", false), "{error:?}");
        assert!(error.message.len() < 1000 && !error.message.contains(char::is_control), "{error:?}");
    }
}
