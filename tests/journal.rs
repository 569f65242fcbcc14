//! `omega txn list` and `omega txn show`.

use serde_json::json;

use crate::harness::manifests::{config_map, deployment, fake_node, idle, pod, with};
use crate::harness::{Cell, assert_says};

#[test]
fn the_journal_explains_a_change_and_a_refusal() {
    let cell = Cell::store_only();
    let pinned = |name| pod(name, with(idle(3), "nodeName", "n1"));
    cell.apply(&[fake_node("n1", 4), deployment("web", 1, idle(1))]);
    cell.apply(&[pinned("first")]);
    cell.try_apply(&[pinned("second")]).failure(1);
    cell.apply(&[deployment("web", 5, idle(1))]);

    let author = cell.json("txn show 1")["author"].as_str().unwrap().to_owned();
    for (flags, expected) in [
        ("", &[1, 2, 3, 4][..]),
        ("--limit 2", &[3, 4]),
        ("--refused", &[3]),
        ("--object deploy/web", &[1, 4]),
        ("--object pod/second", &[3]),
        (&format!("--author {author} --since 1h"), &[1, 2, 3, 4]),
        ("--author batch", &[]),
        ("--since 2999-01-01T00:00:00Z", &[]),
    ] {
        let entries = cell.list(&format!("txn list {flags}"));
        assert_eq!(entries.iter().map(|it| it["revision"].as_u64().unwrap()).collect::<Vec<_>>(), expected, "{flags}");
    }
    assert_says(&cell.run("txn list --limit 3").stderr, &["there are more"]);
    assert_eq!(cell.run("txn list --limit 4").stderr, "");
    let lost = format!("refused: create pod/second on n1 (capacity, lost to {author} at 2)");
    assert_says(&cell.ok("txn list"), &["committed create pod/first, place pod/first on n1", &lost]);

    let winner = format!("Lost to: {author} with pod/first; see `omega txn show 2`");
    assert_says(
        &cell.ok("txn show 3"),
        &["Planned on: revision 2", "Rule: capacity", "cpu: 3 needed, 1 free", &winner],
    );
    assert_says(&cell.ok("txn show 4"), &["update deployment/web", "spec.replicas: 1 -> 5"]);
    let edits = &cell.json("txn show 4")["groups"][0]["steps"][0]["edits"];
    assert_eq!(*edits, json!([{"field": "spec.replicas", "before": 1, "after": 5}]));
    assert_says(&cell.run("txn show 99").failure(1), &["99", "4"]);
}

#[test]
fn a_long_transaction_is_summarised_unless_asked() {
    let cell = Cell::store_only();
    cell.apply(&(10..40).map(|index| config_map(&format!("c{index}"), "")).collect::<Vec<_>>());
    cell.ok("delete cm --all");
    for (revision, summary) in [(1, "create 30 configmaps"), (2, "delete 30 configmaps")] {
        let brief = cell.ok(&format!("txn show {revision}"));
        assert_says(&brief, &[summary, "--all shows them"]);
        assert!(!brief.contains("c39") && cell.ok(&format!("txn show {revision} --all")).contains("c39"));
    }
}
