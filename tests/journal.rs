//! `omega txn list`, `show`, `tail`, `stats` and `export`.

use serde_json::{Value, json};

use crate::harness::library::Library;
use crate::harness::manifests::{config_map, contest, deployment, fake_node, idle, pod, with};
use crate::harness::members::Members;
use crate::harness::{Cell, assert_says, eventually};

fn revisions(entries: &[Value]) -> Vec<u64> {
    entries.iter().map(|entry| entry["revision"].as_u64().unwrap()).collect()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.split_inclusive('\n').filter(|it| it.ends_with('\n')).map(|it| serde_json::from_str(it).unwrap()).collect()
}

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
        assert_eq!(revisions(&cell.list(&format!("txn list {flags}"))), expected, "{flags}");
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

#[test]
fn list_and_export_take_every_filter_and_a_bad_one_names_the_valid() {
    let cell = Cell::store_only();
    cell.apply(&contest());
    Library::connect(&cell).lose_race("first", "second", "n1");
    cell.apply(&[with(config_map("c", "1"), "metadata.namespace", "shop")]);
    cell.apply(&[fake_node("n2", 4)]);

    for (flags, expected) in [
        ("--author scheduler/batch", &[3][..]),
        ("--author user/batch", &[]),
        ("--object pods", &[1, 2, 3]),
        ("--object pod/second --committed", &[1]),
        ("--node n1", &[1, 2, 3]),
        ("--node n2", &[5]),
        ("-n shop", &[4]),
        ("--rule capacity", &[3]),
        ("--rule port", &[]),
        ("--since 2 --until 4", &[2, 3, 4]),
        ("--since 10m --until now --node n1 --refused", &[3]),
    ] {
        assert_eq!(revisions(&cell.list(&format!("txn list {flags}"))), expected, "{flags}");
        assert_eq!(revisions(&json_lines(&cell.ok(&format!("txn export {flags}")))), expected, "{flags}");
    }
    let edits = &json_lines(&cell.ok("txn export --author service"))[0]["groups"][0]["steps"][0]["edits"];
    assert_eq!(*edits, json!([{"field": "spec.nodeName", "before": null, "after": "n1"}]));

    let page = cell.json("txn list --limit 3");
    assert_eq!(revisions(&cell.list(&format!("txn list --limit 3 --until {}", page["earlier"]))), [1, 2]);

    for (line, code, pieces) in [
        ("txn list --rule room", 2, &["capacity", "affinity"][..]),
        ("txn list --author boss/ann", 2, &["scheduler", "admin"]),
        ("txn list --since noon", 2, &["10m", "14:05", "RFC 3339"]),
        ("txn list --object pod/", 2, &["KIND/NAME"]),
        ("txn list --author=", 2, &["empty"]),
        ("txn list --until 99", 1, &["99", "1 to 5"]),
        ("txn diff 1 99", 1, &["99", "to 5"]),
        ("get pods --at 99", 1, &["99", "to 5"]),
    ] {
        assert_says(&cell.run(line).failure(code), pieces);
    }
}

#[test]
fn stats_say_who_loses_to_whom_and_where() {
    let cell = Cell::store_only();
    assert_says(&cell.ok("txn stats"), &["empty", "it keeps 7d or 4Gi", "No scheduler"]);
    cell.apply(&contest());
    Library::connect(&cell).lose_race("first", "second", "n1");
    let stats = cell.json("txn stats");
    let (batch, service) = (&stats["schedulers"][0], &stats["schedulers"][1]);
    assert_eq!((&batch["conflicts"], &batch["lostTo"]), (&json!(1), &json!({"service": 1})));
    assert_eq!((&service["commits"], &service["conflictFraction"]), (&json!(1), &json!(0.0)));
    assert_eq!((&stats["byNode"], &stats["byRule"]), (&json!({"n1": 1}), &json!({"capacity": 1})));
    assert_says(&cell.ok("txn stats"), &["revisions 1 to 3", "CONFLICTS batch service 1", "n1 1", "capacity 1"]);
}

#[test]
fn a_live_cell_has_busyness_waits_and_status_reports_to_leave_out() {
    let cell = Cell::up("--without agent --journal-age 2d --journal-size 1Gi");
    cell.apply(&[fake_node("n1", 4), pod("web", idle(1))]);
    cell.ok("wait pod/web --for=placed");
    cell.ok("wait pod/web --for=condition=Ready");
    let authors = |flags| {
        Vec::from_iter(
            cell.list(&format!("txn list --object pod/web {flags}")).iter().map(|it| it["author"].to_string()),
        )
    };
    assert_eq!((authors("").len(), authors("--no-status").join(" ")), (3, r#""admin" "service""#.into()));
    let stats = cell.json("txn stats");
    let service = &stats["schedulers"][0];
    assert!(service["busyness"].as_f64().unwrap() > 0.0 && service["meanWaitSeconds"].is_f64(), "{stats}");
    assert_eq!((&stats["journal"]["maxAgeSeconds"], &stats["journal"]["maxBytes"]), (&json!(172_800), &json!(1 << 30)));
}

#[test]
fn a_tail_gives_each_match_once_across_the_death_of_every_member() {
    let cell = Cell::unstarted();
    let mut members = Members::three(&cell);
    cell.apply(&[config_map("watched", "0")]);
    let tail = cell.spawn("txn tail --object cm/watched -o json");
    let printed =
        |count| eventually("the tail prints it", || Some(json_lines(&tail.stdout())).filter(|it| it.len() >= count));
    printed(1);
    for id in 1..=3 {
        members.kill(id);
        cell.apply(&[config_map("other", &id.to_string())]);
        cell.apply(&[config_map("watched", &id.to_string())]);
        members.start(id);
    }
    assert_eq!(Vec::from_iter(printed(4).iter().skip(1).map(|entry| &entry["edits"][0]["after"])), ["1", "2", "3"]);
}
