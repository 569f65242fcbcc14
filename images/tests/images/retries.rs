//! Registries that limit, fail for a while, or cut their answers.

use std::time::{Duration, Instant};

use omega_images::testing::{Registry, TestImage};

use crate::logins::{RIGHT, login};
use crate::rig::{Rig, assert_fails, small, with_big_layer};

const EVERY_TIME: usize = usize::MAX;

#[tokio::test]
async fn always_asks_by_head_and_so_is_not_held_up_by_a_limit_on_gets() {
    let Some(rig) = Rig::new() else { return };
    let reference = rig.registry.push("app", "latest", &small("a"));
    let image = rig.get(&reference).await.unwrap();
    rig.registry.fail("GET", EVERY_TIME, 429, Some("Retry-After: 600"));
    assert_fails(rig.get(&rig.registry.push("other", "1", &small("b"))).await, "rate limit", true);
    rig.registry.take_requests();
    assert_eq!(rig.get(&reference).await.unwrap(), image);
    assert_eq!(rig.registry.take_requests(), ["HEAD /v2/app/manifests/latest"]);
}

#[tokio::test]
async fn a_registry_without_head_or_without_digests_is_asked_by_get() {
    for status in [405, 200] {
        let Some(rig) = Rig::new() else { return };
        rig.registry.fail("HEAD", EVERY_TIME, status, None);
        for image in [small("old"), small("new")] {
            assert_eq!(rig.pull(&image).await.unwrap().id, image.id());
        }
    }
}

#[tokio::test]
async fn a_short_retry_after_is_waited_for() {
    let Some(rig) = Rig::new() else { return };
    rig.registry.fail("/manifests/", 1, 429, Some("Retry-After: 1"));
    let start = Instant::now();
    rig.pull(&small("a")).await.unwrap();
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_long_retry_after_is_reported_and_nothing_is_asked_until_it_has_passed() {
    let as_date = "Date: Sun, 06 Nov 1994 08:00:00 GMT\r\nRetry-After: Sun, 06 Nov 1994 08:10:00 GMT";
    for header in ["Retry-After: 600", as_date] {
        let Some(rig) = Rig::new() else { return };
        rig.registry.fail("/manifests/", 1, 429, Some(header));
        let words = format!(
            "the rate limit of http://{} is reached (429 Too Many Requests), and it is not asked again for 600 s; \
             wait, add a login",
            rig.registry.address()
        );
        assert_fails(rig.pull(&small("a")).await, &words, true);
        assert_fails(rig.pull(&small("a")).await, "rate limit", true);
        assert_eq!(rig.registry.take_requests().len(), 1);
        let with_login = [login(&rig.registry.address(), "has a limit of its own")];
        rig.images.ensure(&rig.registry.push("app", "1", &small("a")), None, &with_login).await.unwrap();

        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(600)).await;
        tokio::time::resume();
        rig.pull(&small("a")).await.unwrap();
    }
}

#[tokio::test]
async fn a_rate_limit_lets_a_container_restart_and_gives_the_image_to_nobody_else() {
    let Some(rig) = Rig::new() else { return };
    let registry = Registry::start(Some(RIGHT));
    let (reference, logins) = (registry.push("app", "latest", &small("a")), [login(&registry.address(), RIGHT.1)]);
    let image = rig.images.ensure(&reference, None, &logins).await.unwrap();
    registry.fail("/v2/", EVERY_TIME, 429, Some("Retry-After: 600"));

    assert_eq!(rig.images.ensure_with_previous(&reference, None, &logins, Some(&image.id)).await.unwrap(), image);
    assert_fails(rig.images.ensure(&reference, None, &logins).await, "rate limit", true);
    assert_fails(rig.get(&reference).await, "rate limit", true);
    assert_eq!(rig.cached(&reference).await, None);
}

#[tokio::test]
async fn passing_failures_are_retried_at_every_step() {
    let Some(rig) = Rig::new() else { return };
    let registry = Registry::start_public();
    for (request, status) in [
        ("HEAD", 408),
        ("/token", 503),
        ("GET /v2/app/manifests/", 429),
        ("GET /v2/app/manifests/", 0),
        ("/blobs/", 500),
        ("/blobs/", 502),
        ("/blobs/", 504),
    ] {
        registry.fail(request, 1, status, None);
    }
    rig.get(&registry.push("app", "1", &small("a"))).await.unwrap();
}

#[tokio::test]
async fn retries_are_bounded_and_other_statuses_get_none() {
    for (status, words, attempts) in [(503, "answered 503", 5), (501, "answered 501", 1), (404, "not found", 1)] {
        let rig = Rig::without_unpacking();
        rig.registry.fail("/blobs/", EVERY_TIME, status, None);
        assert_fails(rig.pull(&small("a")).await, words, true);
        assert_eq!(rig.registry.take_requests().iter().filter(|path| path.contains("/blobs/")).count(), attempts);
    }
}

#[tokio::test]
async fn a_layer_that_a_cdn_keeps_cutting_is_resumed_by_range() {
    let Some(rig) = Rig::new() else { return };
    let (cdn, (image, layer)) = (Registry::start(None), with_big_layer(TestImage::default()));
    cdn.push("app", "1", &image);
    cdn.cut_after(Some(400_000));
    rig.registry.redirect_blobs(&cdn);
    rig.pull(&image).await.unwrap();
    let expected = ["", " bytes=400000-", " bytes=800000-"].map(|range| format!("/v2/app/blobs/{layer}{range}"));
    assert_eq!(cdn.take_requests()[1..], expected);
}

#[tokio::test]
async fn a_server_that_ignores_range_is_read_from_the_start() {
    let Some(rig) = Rig::new() else { return };
    let (image, layer) = with_big_layer(TestImage::default());
    rig.registry.ignore_ranges();
    rig.registry.cut_after(Some(600_000));
    rig.registry.stall(Some(&layer));
    let pull = rig.begin(&rig.registry.push("app", "1", &image)).await;
    rig.registry.cut_after(None);
    rig.registry.stall(None);
    pull.await.unwrap().unwrap();
    assert!(rig.registry.take_requests().last().unwrap().ends_with("bytes=600000-"));
}

#[tokio::test]
async fn a_transfer_that_cannot_be_resumed_says_where_it_was_cut() {
    let Some(rig) = Rig::new() else { return };
    let (image, layer) = with_big_layer(TestImage::default());
    rig.registry.ignore_ranges();
    rig.registry.cut_after(Some(400_000));
    let outcome = rig.pull(&image).await;
    assert_fails(outcome.clone(), &format!("from http://{} was cut after 400000 bytes", rig.registry.address()), true);
    assert_fails(outcome, "Range did not help; check the registry, and any proxy or CDN", true);
    assert_eq!(rig.registry.take_requests().iter().filter(|path| path.contains(&layer)).count(), 4);
    rig.assert_empty();
}
