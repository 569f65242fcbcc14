//! The cell as it was: `--at`, `omega txn diff`, and the end of the journal.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::library::Library;
use crate::harness::manifests::{config_map, contest, deployment, fake_node, file_of, idle, with};
use crate::harness::members::Members;
use crate::harness::tools::tool;
use crate::harness::{Cell, Process, assert_says, eventually, name};

/// `omega` with these words, in a world that is two hours on. The `faketime` program itself passes no signals on.
fn later(cell: &Cell, line: &str) -> Command {
    let library = Command::new("faketime").args(["-m", "now", "printenv", "LD_PRELOAD"]).output().unwrap().stdout;
    let mut command = cell.command(line);
    command.env("LD_PRELOAD", String::from_utf8(library).unwrap().trim());
    command.envs([("FAKETIME", "+2h"), ("DONT_FAKE_MONOTONIC", "1")]);
    command
}

#[test]
fn who_changed_this_and_what_was_it_before() {
    let Some(_) = tool("faketime") else { return };
    let cell = Cell::unstarted();
    let mut members = Members::three(&cell);
    ["ann", "ben", "cy"]
        .iter()
        .for_each(|user| drop(cell.ok(&format!("credential issue {user} --role user -n default"))));
    cell.apply(&contest());
    cell.apply(&[deployment("web", 3, idle(1))]);
    cell.ok("--config ann.conf scale deployment/web --replicas 5");
    Library::connect(&cell).lose_race("first", "second", "n1");
    let mut renewed = deployment("web", 5, idle(1));
    renewed["spec"]["template"]["spec"]["containers"][0]["image"] = json!("idle:2");
    cell.feed("--config ben.conf apply -f -", &file_of(&[renewed])).success();
    cell.ok("--config cy.conf delete deployment/web");

    let leader = members.leader();
    members.kill(leader);
    members.once("another leads", |all| all.iter().find(|it| it["role"] == "leader" && it["id"] != leader).map(drop));
    (1..=3).filter(|id| *id != leader).for_each(|id| members.stop(id));
    members.launch = |cell, id| later(cell, &format!("store --data data/store-{id}"));
    let mut members = members.started();
    let run = |line: &str| Process::start(later(&cell, line), "").finish();
    let json = |line: &str| serde_json::from_str::<Value>(&run(&format!("{line} -o json")).success()).unwrap();

    eventually("the cell's time steps", || (run("get cellclock/default").code == Some(0)).then_some(()));
    assert_eq!(json("txn list --object deployment/web --since 1h")["items"], json!([]), "two hours have passed");
    let changes = json("txn list --object deployment/web --since 3h");
    let [created, scaled, edited, deleted] = &changes["items"].as_array().unwrap()[..] else { panic!("{changes}") };
    assert_eq!([scaled, edited, deleted].map(|entry| &entry["author"]), ["ann", "ben", "cy"]);
    assert_eq!(scaled["edits"], json!([{"field": "spec.replicas", "before": 3, "after": 5}]));
    let image = "spec.template.spec.containers[0].image";
    assert_eq!(edited["edits"], json!([{"field": image, "before": "idle", "after": "idle:2"}]));
    for (entry, replicas, image) in [(created, 3, "idle"), (scaled, 5, "idle"), (edited, 5, "idle:2")] {
        assert!(entry["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
        let spec = &json(&format!("get deployment/web --at {}", entry["revision"]))["spec"];
        assert!(spec["replicas"] == replicas && spec["template"]["spec"]["containers"][0]["image"] == image, "{spec}");
    }
    assert_says(&run(&format!("get deployment/web --at {}", deleted["revision"])).failure(1), &["web"]);

    let refused = &json("txn list --refused")["items"][0];
    let winner = json(&format!("txn show {}", refused["groups"][0]["refusal"]["winner"]["revision"]));
    assert_eq!((&winner["author"], &winner["summary"]), (&json!("service"), &json!("place pod/first on n1")));

    Process::start(later(&cell, "apply -f -"), &file_of(&[config_map("recent", "")])).finish().success();
    let oldest = json("txn list --object cm/recent")["items"][0]["revision"].clone();
    (1..=3).for_each(|id| members.stop(id));
    // The two hours were a step of the time, which ages no entry. The newest entry always stays.
    members.launch = |cell, id| later(cell, &format!("store --data data/store-{id} --journal-age 1s"));
    let _members = members.started();
    let answer = eventually("the journal is cut", || {
        Some(json("txn list --object deployment/web --since 3h")).filter(|answer| answer["oldestKept"] == oldest)
    });
    assert_eq!(answer["items"], json!([]));
    assert_says(&run("txn list --object deployment/web").stderr, &[&format!("only to revision {oldest}")]);
    for line in [format!("txn show {}", scaled["revision"]), "get deployment/web --at 90m".into()] {
        assert_says(&run(&line).failure(1), &[&oldest.to_string()]);
    }
}

#[test]
fn any_list_or_object_is_shown_as_it_was_and_two_moments_are_compared() {
    let cell = Cell::store_only();
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}});
    cell.apply(&[&contest()[..], &[config_map("c", "old"), widget]].concat());
    Library::connect(&cell).lose_race("first", "second", "n1");
    cell.apply(&[with(config_map("c", "new"), "metadata.labels.tier", "db"), fake_node("n2", 4)]);
    cell.ok("delete widget/w pod/second");

    let names = |line: &str| Vec::from_iter(cell.list(line).iter().map(name).map(String::from));
    assert_eq!(names("get pods --at 1"), ["first", "second"]);
    assert_eq!(names("get pods --at now"), ["first"]);
    assert_eq!(names("get widgets --at 3"), ["w"]);
    assert!(names("get cm -l tier=db --at 3").is_empty());
    assert_eq!(cell.json("get node/n1 --at 2")["status"]["used"]["cpu"], "3");
    assert_says(&cell.ok("describe pod/second --at 3"), &["second", "History", "lost to service at 2"]);
    assert!(!cell.ok("describe node/n1 --at 1").contains("first"));
    assert_says(&cell.ok("describe cm/c"), &["History", r#"data.value: "old" -> "new""#]);
    assert_says(&cell.run("get pods --at 1 --watch").failure(2), &["--at", "--watch"]);

    let changes = ["+ node/n2", "- pod/second", "- widget/w", "~ pod/first on n1", r#"data.value: "old" -> "new""#];
    assert_says(&cell.ok("txn diff 1 now"), &changes);
    assert_eq!(cell.list("txn diff 1 5 --object cm/c")[0]["change"], "changed");
    assert!(cell.list("txn diff 2 3").is_empty(), "a refusal changes nothing");
}
