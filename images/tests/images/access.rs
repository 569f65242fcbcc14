//! Who may use an image that is already on the node.

use std::fs;
use std::os::unix::fs::MetadataExt;

use omega_images::PullPolicy::{Always, IfNotPresent, Never};
use omega_images::testing::{Registry, TestImage, TestLayer};
use serde_json::json;

use crate::logins::{RIGHT, login};
use crate::rig::{Rig, assert_fails, small};

#[tokio::test]
async fn a_cached_private_image_needs_a_login_that_the_registry_has_accepted() {
    let Some(mut rig) = Rig::new() else { return };
    let (registry, image) = (Registry::start(Some(RIGHT)), small("private"));
    let by_tag = registry.push("app", "1", &image);
    let by_digest = format!("{by_tag}@{}", image.id());
    let [right, wrong] = [RIGHT.1, "guess"].map(|password| [login(&registry.address(), password)]);
    rig.images.ensure(&by_tag, None, &right).await.unwrap();

    for _ in 0..2 {
        for (policy, reason) in [(IfNotPresent, "ErrImagePull"), (Never, "ErrImageNeverPull")] {
            for reference in [&by_tag, &by_digest] {
                for logins in [&[][..], &wrong] {
                    let error = rig.images.ensure(reference, Some(policy), logins).await.unwrap_err();
                    assert_eq!(error.reason, reason);
                    assert!(error.message.contains("must confirm") && error.message.ends_with("imagePullSecrets"));
                }
                registry.take_requests();
                rig.images.ensure(reference, Some(policy), &right).await.unwrap();
                assert_eq!(registry.take_requests(), [""; 0]);
            }
        }
        rig.restart();
    }
}

#[tokio::test]
async fn an_image_that_was_pulled_with_a_login_is_confirmed_once_for_other_callers() {
    let Some(rig) = Rig::new() else { return };
    let (old, address) = (small("old"), rig.registry.address());
    let reference = rig.registry.push("app", "1", &old);
    rig.images.ensure(&reference, None, &[login(&address, "first")]).await.unwrap();
    rig.registry.push("app", "1", &small("new"));
    rig.registry.take_requests();

    let confirmation = [format!("HEAD /v2/app/manifests/{}", old.id())];
    for (logins, requests) in [
        (vec![login(&address, "second")], &confirmation[..]),
        (vec![login(&address, "second")], &[]),
        (vec![], &confirmation),
        (vec![login(&address, "third, for what is now known to be public")], &[]),
    ] {
        assert_eq!(rig.images.ensure(&reference, None, &logins).await.unwrap().id, old.id());
        assert_eq!(rig.registry.take_requests(), requests);
    }
}

#[tokio::test]
async fn a_container_restarts_with_its_image_whatever_has_become_of_its_login() {
    let Some(rig) = Rig::new() else { return };
    let registry = Registry::start(Some(RIGHT));
    let (reference, logins) = (registry.push("app", "1", &small("old")), [login(&registry.address(), RIGHT.1)]);
    let image = rig.images.ensure(&reference, None, &logins).await.unwrap();
    registry.push("app", "1", &small("new"));
    rig.images.ensure(&reference, Some(Always), &logins).await.unwrap();

    let restart = async |policy| rig.images.ensure_with_previous(&reference, Some(policy), &[], Some(&image.id)).await;
    assert_eq!(restart(IfNotPresent).await.unwrap(), image);
    assert_eq!(restart(Never).await.unwrap(), image);
    assert_fails(restart(Always).await, "refused access", true);
}

#[tokio::test]
async fn naming_a_private_images_digest_in_another_registry_does_not_give_it() {
    let Some(rig) = Rig::new() else { return };
    let (registry, image) = (Registry::start(Some(RIGHT)), small("private"));
    rig.images.ensure(&registry.push("app", "1", &image), None, &[login(&registry.address(), RIGHT.1)]).await.unwrap();

    let entry = json!({"mediaType": "application/vnd.oci.image.manifest.v1+json", "digest": image.id(), "size": 1});
    let index = json!({"schemaVersion": 2, "manifests": [entry]}).to_string();
    let reference = rig.registry.push_manifest("app", "1", index.as_bytes());
    assert_fails(rig.get(&reference).await, "not found", true);
    rig.registry.fail("HEAD", 1, 200, Some(&format!("Docker-Content-Digest: {}", image.id())));
    assert_fails(rig.get(&reference).await, "not found", true);
}

#[tokio::test]
async fn a_sign_in_page_does_not_confirm_an_image() {
    let Some(rig) = Rig::new() else { return };
    let registry = Registry::start(Some(RIGHT));
    let reference = registry.push("app", "1", &small("private"));
    rig.images.ensure(&reference, None, &[login(&registry.address(), RIGHT.1)]).await.unwrap();
    registry.fail("/v2/", usize::MAX, 200, None);
    assert_fails(rig.get(&reference).await, "must confirm", true);
}

#[tokio::test]
async fn an_image_that_the_last_release_cached_is_confirmed_and_completed_without_its_layers() {
    let Some(mut rig) = Rig::new() else { return };
    let image = TestImage::default()
        .with_layer(TestLayer::default().folder("tmp", 0o1777))
        .with_layer(TestLayer::default().file("tmp/seed", 0o644, ""))
        .with_config(json!({"Volumes": {"/data": {}}}));
    let registry = Registry::start(Some(RIGHT));
    let (reference, logins) = (registry.push("app", "1", &image), [login(&registry.address(), RIGHT.1)]);
    let layout = rig.scratch.path().join("layout");
    let in_layout = small("local").write_layout(&layout, "1");
    rig.images.ensure(&reference, None, &logins).await.unwrap();
    rig.get(&in_layout).await.unwrap();
    fs::remove_dir_all(layout).unwrap();
    registry.push("app", "1", &small("the tag has moved"));

    for policy in [IfNotPresent, Never] {
        rig.restart_with_old_cache();
        registry.take_requests();
        let restarted = rig.images.ensure_with_previous(&reference, Some(policy), &[], Some(&image.id())).await;
        assert_eq!((restarted.unwrap().layers.len(), registry.take_requests().len()), (2, 0));
        assert!(rig.images.ensure(&reference, Some(policy), &[]).await.unwrap_err().message.contains("refused"));

        let completed = rig.images.ensure(&reference, Some(policy), &logins).await.unwrap();
        assert_eq!((completed.id, completed.volumes), (image.id(), vec!["/data".to_owned()]));
        assert_eq!(fs::metadata(completed.layers[0].join("tmp")).unwrap().mode() & 0o7777, 0o1777);
        let requests = registry.take_requests().concat();
        assert!(image.parts()[1..].iter().all(|layer| !requests.contains(layer)), "{requests}");
        assert_eq!(rig.images.ensure(&in_layout, Some(policy), &[]).await.unwrap().id, small("local").id());
    }
}
