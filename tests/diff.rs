//! `omega diff`.

use serde_json::json;

use crate::harness::manifests::{config_map, deployment, file_of, idle, job, with};
use crate::harness::{Cell, assert_says};

#[test]
fn shows_what_apply_would_change_and_exits_as_diff_does() {
    let cell = Cell::store_only();
    let labelled = with(deployment("web", 2, idle(1)), "metadata.labels", json!({"tier": "front"}));
    cell.apply(&[labelled.clone(), job("j", 1, 1, idle(1))]);
    assert_eq!(cell.feed("diff -f -", &file_of(&[labelled])).success(), "");

    let file = file_of(&[deployment("web", 3, idle(1)), config_map("new", "text")]);
    let differs = cell.feed("diff -f -", &file);
    assert_eq!(differs.code, Some(1));
    assert_says(&differs.stdout, &["~ deployment/web", "tier", "spec.replicas", "+ configmap/new", "text"]);
    assert!(!differs.stdout.contains("template") && !differs.stdout.contains("omega/applied"), "{}", differs.stdout);
    let items: serde_json::Value = serde_json::from_str(&cell.feed("diff -f - -o json", &file).stdout).unwrap();
    assert_eq!([&items["items"][0]["result"], &items["items"][1]["result"]], ["configured", "created"]);

    assert_says(&cell.feed("diff -f -", &file_of(&[job("j", 1, 1, idle(2))])).failure(2), &["immutable"]);
    assert_says(&cell.feed("diff -f -", "kind: [").failure(2), &["<stdin>:"]);
    assert_eq!(cell.revision(), 1);
}

#[test]
fn says_that_a_secret_differs_and_not_how() {
    let cell = Cell::store_only();
    let secret =
        |word: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"key": word}});
    cell.apply(&[secret("b2xk")]);
    for line in ["diff -f -", "diff -f - -o json"] {
        let printed = cell.feed(line, &file_of(&[secret("bmV3")])).stdout;
        assert!(printed.contains("data.key") && !printed.contains("b2xk") && !printed.contains("bmV3"), "{printed}");
    }
}
