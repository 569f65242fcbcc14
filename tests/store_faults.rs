//! Wrong clocks, lost files and restores, seen from outside.

use std::fs;

use serde_json::{Value, json};

use crate::harness::clock::{self, FakeClock};
use crate::harness::manifests::{config_map, idle, job};
use crate::harness::members::free_address;
use crate::harness::{Cell, Process, assert_says, eventually};

const DAY_SECONDS: i64 = 24 * 3600;

fn serve_with(cell: &Cell, clock: &FakeClock, line: &str) -> Process {
    let mut part = Process::start(clock.drive(cell.command(line)), "");
    part.await_line("ready");
    part
}

fn await_log(part: &Process, words: &str, count: usize) {
    eventually(&format!("it logs {words:?}"), || (part.stderr().matches(words).count() >= count).then_some(()));
}

/// By how many whole days the object's creation is ahead of this machine's clock.
fn days_ahead(object: &Value) -> i64 {
    let created: jiff::Timestamp = object["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap();
    (created.as_second() - jiff::Timestamp::now().as_second() + DAY_SECONDS / 2).div_euclid(DAY_SECONDS)
}

/// Writes an object, and returns by how many days the cell's time is ahead.
fn write(cell: &Cell, name: &str) -> i64 {
    cell.apply(&[config_map(name, "")]);
    days_ahead(&cell.json(&format!("get configmap {name}")))
}

/// The store then knows as little about the length of its stop as after a reboot.
fn forget_the_boot(cell: &Cell) {
    fs::remove_file(cell.path("data/clock.json")).unwrap();
}

fn cron_job_of_every_second() -> Value {
    let spec = json!({"schedule": "@every 1s", "jobTemplate": {"spec": job("tick", 1, 1, idle(1))["spec"]}});
    json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "tick"}, "spec": spec})
}

#[test]
fn a_brief_jump_of_the_clock_is_logged_and_moves_nothing() {
    if !clock::can_be_faked() {
        return;
    }
    let cell = Cell::unstarted();
    let clock = FakeClock::named(&cell, "store");
    let store = serve_with(&cell, &clock, "store --data data --listen 127.0.0.1:0");
    clock.shift(30);
    await_log(&store, "2592000 s ahead of the cell's time", 1);
    clock.shift(0);
    assert_eq!(write(&cell, "meanwhile"), 0);
    await_log(&store, "agrees with the cell's time again", 1);
    assert_eq!(cell.revision(), 1, "the time was stepped");
}

#[test]
fn a_store_that_starts_with_its_clock_ahead_for_a_moment_never_uses_that_time() {
    if !clock::can_be_faked() {
        return;
    }
    let (cell, line) = (Cell::unstarted(), "store --data data --listen 127.0.0.1:0");
    let clock = FakeClock::named(&cell, "store");
    let store = serve_with(&cell, &clock, line);
    write(&cell, "before");
    drop(store);

    clock.shift(30);
    let store = serve_with(&cell, &clock, line);
    assert_eq!(write(&cell, "restarted"), 0);
    drop(store);

    forget_the_boot(&cell);
    let mut store = Process::start(clock.drive(cell.command(line)), "");
    await_log(&store, "for the clocks to settle", 1);
    assert_eq!(store.stdout(), "", "it serves already");
    clock.shift(0);
    store.await_line("ready");
    assert_eq!((write(&cell, "rebooted"), cell.revision()), (0, 3));
}

#[test]
fn a_cell_that_ran_with_a_wrong_clock_steps_back_and_keeps_its_history() {
    if !clock::can_be_faked() {
        return;
    }
    let (cell, line) = (Cell::unstarted(), format!("store --data data --listen {}", free_address()));
    let clock = FakeClock::named(&cell, "store");
    let store = serve_with(&cell, &clock, &line);
    write(&cell, "before");
    drop(store);

    // To a store that has not measured it, this is a stop of 30 days.
    forget_the_boot(&cell);
    clock.shift(30);
    let store = serve_with(&cell, &clock, &line);
    let _controllers = cell.serve("controllers");
    assert_eq!(write(&cell, "meanwhile"), 30);
    cell.apply(&[cron_job_of_every_second()]);
    let await_job = |days| {
        eventually("the CronJob fires", || {
            cell.list("get jobs").iter().any(|job| days_ahead(job) == days).then_some(())
        });
    };
    await_job(30);

    clock.shift(0);
    await_log(&store, "the cell's time steps", 2);
    assert_eq!(write(&cell, "after"), 0);
    await_job(0);
    assert_says(&cell.ok("txn show 1"), &["before"]);
    assert_says(&cell.ok("txn list --since 1h --limit 1000"), &["before", "meanwhile", "after"]);
}

#[test]
fn controllers_on_a_machine_with_a_wrong_clock_go_by_the_cells_time() {
    if !clock::can_be_faked() {
        return;
    }
    let cell = Cell::store_only();
    let clock = FakeClock::named(&cell, "controllers");
    clock.shift(30);
    let _controllers = serve_with(&cell, &clock, "controllers");
    cell.apply(&[job("once", 1, 1, idle(1))]);
    let started = eventually("the Job starts", || {
        cell.json("get job once")["status"]["startTime"].as_str().map(|time| json!({"creationTimestamp": time}))
    });
    assert_eq!(days_ahead(&json!({"metadata": started})), 0);
}

#[test]
fn a_store_whose_log_is_gone_refuses_to_start_and_names_the_remedy() {
    let (cell, line) = (Cell::unstarted(), "store --data data --listen 127.0.0.1:0");
    let store = cell.serve(line);
    write(&cell, "acknowledged");
    store.kill();
    let files = fs::read_dir(cell.path("data/raft")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "log")).for_each(|log| fs::remove_file(log).unwrap());
    assert_says(&cell.run(line).failure(1), &["member 1 has lost its data", "`omega member`", "`omega restore`"]);
}

#[test]
fn restore_lists_the_credentials_that_it_makes_valid_again() {
    let cell = Cell::store_only();
    for name in ["ann", "bob"] {
        cell.ok(&format!("credential issue {name} --role viewer --out {name}.conf"));
    }
    cell.ok("credential revoke bob");
    cell.ok("backup cell.backup");
    cell.ok("credential revoke ann");

    let text = cell.ok("restore cell.backup --data first");
    assert_says(&text, &["valid again", "admin (admin, 1 certificate)", "ann (viewer, 1 certificate)"]);
    assert!(!text.contains("bob"), "{text}");
    assert_eq!(cell.json("restore cell.backup --data second")["credentials"][1]["name"], "ann");
}
