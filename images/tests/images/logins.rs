//! Pull secrets, tokens and basic authentication.

use omega_images::testing::{Registry, TestImage};
use omega_images::{Login, PullPolicy};
use serde_json::json;

use crate::rig::{Rig, assert_fails, small, until, with_big_layer};

pub const RIGHT: (&str, &str) = ("ann", "open:sesame");

pub fn login(place: &str, password: &str) -> Login {
    let secret = json!({"auths": {place: {"username": RIGHT.0, "password": password}}});
    Login::read_all(secret.to_string().as_bytes()).unwrap().remove(0)
}

#[tokio::test]
async fn each_login_for_the_registry_is_tried_in_turn() {
    for registry in [Registry::start(Some(RIGHT)), Registry::start_basic(RIGHT)] {
        let Some(rig) = Rig::new() else { return };
        let reference = registry.push("team/app", "1", &small("private"));
        let (right, wrong) = (login(&registry.address(), RIGHT.1), login(&registry.address(), "guess"));
        let elsewhere = login(&format!("{}/other-team", registry.address()), RIGHT.1);

        assert_fails(rig.images.ensure(&reference, None, &[elsewhere]).await, "add a login for its registry", true);
        let refused = rig.images.ensure(&reference, None, std::slice::from_ref(&wrong)).await;
        assert!(!format!("{refused:?}").contains("guess"));
        assert_fails(refused, "refused access (401", true);
        let both = [right.clone(), wrong.clone()];
        assert_fails(rig.images.ensure(&format!("{reference}0"), None, &both).await, "not found", true);
        rig.assert_empty();

        rig.images.ensure(&reference, None, &[wrong, right]).await.unwrap();
        assert_fails(rig.images.ensure(&reference, Some(PullPolicy::Always), &[]).await, "refused", true);
    }
}

#[tokio::test]
async fn a_public_registrys_token_is_fetched_once() {
    let Some(rig) = Rig::new() else { return };
    let registry = Registry::start_public();
    rig.get(&registry.push("team/app", "1", &small("public"))).await.unwrap();
    let tokens: Vec<_> = registry.take_requests().into_iter().filter(|path| path.starts_with("/token")).collect();
    assert_eq!(tokens, ["/token?scope=repository%3Ateam%2Fapp%3Apull&service=test"]);
}

#[tokio::test]
async fn a_token_that_runs_out_during_a_pull_is_renewed() {
    let Some(rig) = Rig::new() else { return };
    let registry = Registry::start_public();
    let image = small("public");
    let (reference, config) = (registry.push("app", "1", &image), image.parts().remove(0));
    registry.stall(Some(&config));
    let expire = async {
        until("the configuration is asked for", || registry.take_requests().concat().contains(&config)).await;
        registry.expire_tokens();
        registry.stall(None);
    };
    tokio::join!(rig.get(&reference), expire).0.unwrap();
    assert!(registry.take_requests().last().unwrap().ends_with("-token-1"));
}

#[tokio::test]
async fn a_login_does_not_follow_a_redirect_and_redirects_end() {
    let Some(rig) = Rig::new() else { return };
    let (registry, image) = (Registry::start_basic(RIGHT), with_big_layer(TestImage::default()).0);
    let reference = registry.push("app", "1", &image);
    rig.registry.push("app", "1", &image);
    let logins = [login(&registry.address(), RIGHT.1)];

    registry.redirect_blobs(&registry);
    assert_fails(rig.images.ensure(&reference, None, &logins).await, "redirects more than", true);
    registry.redirect_blobs(&rig.registry);
    rig.images.ensure(&reference, None, &logins).await.unwrap();
    let without_logins: Vec<_> = image.parts().iter().map(|part| format!("/v2/app/blobs/{part}")).collect();
    assert_eq!(rig.registry.take_requests(), without_logins);
}

#[tokio::test]
async fn a_challenge_after_a_redirect_is_answered_with_that_origins_own_token() {
    let Some(rig) = Rig::new() else { return };
    let (registry, cdn, image) = (Registry::start(Some(RIGHT)), Registry::start_public(), small("a"));
    let reference = registry.push("app", "1", &image);
    cdn.push("app", "1", &image);
    registry.redirect_blobs(&cdn);
    rig.images.ensure(&reference, None, &[login(&registry.address(), RIGHT.1)]).await.unwrap();

    let token = |server: &Registry| format!("Bearer {}-token-0", server.address().rsplit(':').next().unwrap());
    let [config, layer] = [0, 1].map(|part| format!("/v2/app/blobs/{}", image.parts()[part]));
    assert_eq!(
        cdn.take_requests(),
        [
            config.clone(),
            "/token?scope=repository%3Aapp%3Apull&service=test".into(),
            format!("{config} {}", token(&cdn)),
            format!("{layer} {}", token(&cdn)),
        ]
    );
    assert!(!registry.take_requests().concat().contains(&token(&cdn)));
}

#[tokio::test]
async fn a_redirect_to_an_origin_that_wants_a_login_gets_none_and_is_named() {
    for other in [Registry::start(Some(RIGHT)), Registry::start_basic(RIGHT)] {
        let (rig, registry) = (Rig::without_unpacking(), Registry::start_basic(RIGHT));
        let reference = registry.push("app", "1", &small("a"));
        registry.redirect_blobs(&other);
        let outcome = rig.images.ensure(&reference, None, &[login(&registry.address(), RIGHT.1)]).await;
        let words = format!("redirect to http://{}, where logins are never sent; ask the registry's", other.address());
        assert_fails(outcome, &words, true);
        assert!(!other.take_requests().concat().contains("Basic"));
    }
}

#[tokio::test]
async fn a_challenge_that_names_another_scope_is_answered() {
    let Some(rig) = Rig::new() else { return };
    let registry = Registry::start_public();
    registry.scope_blobs("storage");
    rig.get(&registry.push("app", "1", &small("a"))).await.unwrap();
    let asked = "/token?scope=repository%3Astorage%3Apull&scope=repository%3Aapp%3Apull&service=test";
    assert!(registry.take_requests().iter().any(|request| request == asked));
}

#[test]
fn both_kinds_of_secret_are_read_and_never_shown() {
    let expected = [login("a.example", RIGHT.1)];
    assert!(!format!("{expected:?}").contains("sesame"));
    for secret in [
        r#"{"auths": {"a.example": {"auth": "YW5uOm9wZW46c2VzYW1l", "password": "old"}, "b.example": {}}}"#,
        r#"{"https://a.example/v1/": {"username": "ann", "password": "open:sesame", "email": "ann@a.example"}}"#,
    ] {
        assert_eq!(Login::read_all(secret.as_bytes()).unwrap(), expected);
    }
    for secret in ["sesame", r#""sesame""#, r#"{"auths": {"a": "sesame"}}"#, r#"{"a": {"auth": "sesame"}}"#] {
        let error = Login::read_all(secret.as_bytes()).unwrap_err();
        assert!(error.contains("; write") && !error.contains("sesame"), "{error}");
    }
}
