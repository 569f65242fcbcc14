//! Operating a store of several processes: failures, restarts, changes of members, backups.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::manifests::{config_map, fake_node, idle, pod, with};
use crate::harness::members::{Members, free_address};
use crate::harness::writers::Writers;
use crate::harness::{Cell, assert_says, audit, eventually, items, name, setting};

fn assert_agreed(cell: &Cell, members: usize) {
    let report = cell.json("verify");
    let all = items(&report);
    assert_eq!((all.len(), &report["consistent"]), (members, &Value::Bool(true)));
    assert!(all.iter().all(|it| it["hash"].is_string() && it["hash"] == all[0]["hash"]), "{report}");
}

fn assert_none_failed(writers: Writers) {
    assert_eq!(writers.failures.into_inner().unwrap(), Vec::<String>::new());
}

fn copy_folder(cell: &Cell, from: &str, to: &str) {
    drop(fs::remove_dir_all(cell.path(to)));
    assert!(Command::new("cp").arg("-a").args([from, to].map(|name| cell.path(name))).status().unwrap().success());
}

fn config_maps(cell: &Cell, flags: &str) -> Vec<String> {
    cell.list(&format!("get configmaps {flags}")).iter().map(|it| name(it).into()).collect()
}

#[test]
fn three_members_start_from_one_init_and_each_serves() {
    let cell = &Cell::unstarted();
    let _members = Members::three(cell);
    assert_says(&cell.ok("member list"), &["ID ADDRESS ROLE REVISION CERT-EXPIRES STATUS", "leader", "follower"]);
    cell.apply(&[config_map("a", "1")]);
    for id in 1..=3 {
        assert_eq!(config_maps(cell, &format!("--config data/store-{id}/admin.conf")), ["a"]);
    }
    assert_agreed(cell, 3);
}

#[test]
fn mistakes_are_refused_with_a_remedy_and_change_nothing() {
    let cell = &Cell::store_only();
    let (own, other) = (cell.address(), free_address());
    for (line, expected) in [
        (format!("init --members {other},{other} --out new"), "two members cannot both be at"),
        ("init --members 127.0.0.1 --out new".into(), "write it like"),
        (format!("init --members {other} --out data"), "holds something already"),
        (format!("member add {own} --out new"), "two members cannot both be at"),
        (format!("member add {other} --out data"), "holds something already"),
        ("member remove 7".into(), "see `omega member list`"),
        ("member remove 1".into(), "no majority"),
        ("backup missing/cell.backup".into(), "cannot write missing/cell.backup"),
        ("backup data".into(), "cannot write data"),
        ("restore missing.backup --data new".into(), "missing.backup"),
        ("store --data new --listen 127.0.0.1:0 --advertise nonsense".into(), "write it like"),
    ] {
        assert_says(&cell.run(&line).failure(1), &[expected]);
        assert!(!cell.path("new").exists(), "{line}");
    }
    assert_eq!(cell.list("member list").len(), 1);
}

#[test]
fn the_folder_that_init_made_is_not_taken_for_a_members() {
    let cell = &Cell::unstarted();
    Members::init(cell);
    let before = cell.read("data/admin.conf");
    assert_says(&cell.run("store --data data --listen 127.0.0.1:0").failure(1), &["data/store-1"]);
    assert_eq!(cell.read("data/admin.conf"), before);
    let error = cell.run(&format!("store --data data/store-1 --advertise {}", free_address())).failure(1);
    assert_says(&error, &["member 1 is known to the others as"]);
}

#[test]
fn killing_the_leader_while_schedulers_place_loses_nothing_and_overcommits_nothing() {
    let cell = &Cell::unstarted();
    let mut members = Members::three(cell);
    let mut parts = ["scheduler batch", "scheduler service", "controllers"].map(|line| cell.serve(line));
    let rivals: Vec<Value> = (0..40).map(|index| pod(&format!("rival-{index}"), idle(1))).collect();
    let rivals = rivals.into_iter().map(|it| with(with(it, "spec.schedulerName", "batch"), "metadata.namespace", "b"));
    let rivals: Vec<Value> = rivals.collect();
    Writers::during(cell, |writers| {
        for (round, rivals) in rivals.chunks(10).enumerate() {
            let leader = members.leader();
            cell.apply(&[rivals, &[fake_node(&format!("n{round}"), 12)]].concat());
            members.kill(leader);
            writers.await_writes(10);
            members.start(leader);
        }
    });
    eventually("the schedulers fill the cell", || (audit::no_overcommit(cell) == 0).then_some(()));
    assert!(parts.iter_mut().all(|part| !part.has_ended()));
    assert_agreed(cell, 3);
}

#[test]
fn a_rolling_restart_fails_no_write() {
    let cell = &Cell::unstarted();
    let mut members = Members::three(cell);
    assert_none_failed(Writers::during(cell, |writers| {
        for id in [1, 2, 3, members.leader()] {
            members.stop(id);
            writers.await_writes(5);
            members.start(id);
            members.await_voters(&[1, 2, 3]);
        }
    }));
    assert_agreed(cell, 3);
}

#[test]
fn members_agree_after_kills_and_freezes_at_random_points() {
    let cell = &Cell::unstarted();
    let (mut members, mut dice) = (Members::three(cell), fastrand::Rng::with_seed(1));
    let faults = setting("OMEGA_FAULTS").unwrap_or(8);
    Writers::during(cell, |writers| {
        for fault in 0..faults {
            let victim = if dice.bool() { members.leader() } else { dice.u64(1..=3) };
            if fault % 4 == 3 {
                members.signal(victim, Signal::STOP);
                writers.await_writes(10);
                members.signal(victim, Signal::CONT);
            } else {
                members.kill(victim);
                writers.await_writes(dice.usize(..10));
                members.start(victim);
            }
            writers.await_writes(dice.usize(1..10));
        }
    });
    assert_agreed(cell, 3);
}

#[test]
fn a_frozen_leader_is_replaced_and_wakes_up_to_serve_nothing_stale() {
    let cell = &Cell::unstarted();
    let mut members = Members::three(cell);
    let leader = members.leader();
    let ask_it_first = format!("--config data/store-{leader}/admin.conf");
    members.signal(leader, Signal::STOP);
    cell.write("a.json", &config_map("a", "1").to_string());
    cell.ok(&format!("apply -f a.json {ask_it_first}"));
    members.signal(leader, Signal::CONT);
    assert_eq!(config_maps(cell, &ask_it_first), ["a"]);
    assert_agreed(cell, 3);
}

#[test]
fn a_cell_of_one_grows_to_three_while_it_serves() {
    let cell = &Cell::unstarted();
    let up = cell.serve(&format!("up --data data --listen {} --without agent", free_address()));
    let mut members = Members::none(cell);
    cell.apply(&[fake_node("n1", 8)]);
    assert_none_failed(Writers::during(cell, |writers| {
        assert_eq!([members.add(), members.add()], [2, 3]);
        members.await_voters(&[1, 2, 3]);
        writers.await_writes(8);
    }));
    eventually("the schedulers fill the cell", || (audit::no_overcommit(cell) == 0).then_some(()));

    up.kill();
    cell.apply(&[config_map("without-the-first", "1")]);
    let _up = cell.serve("up --data data --without agent");
    assert_agreed(cell, 3);
}

#[test]
fn others_reach_a_store_at_the_address_that_it_advertises() {
    let cell = &Cell::unstarted();
    let store = cell.serve("store --data data --listen 127.0.0.1:0");
    let listening = cell.address();
    drop(store);
    let advertised = listening.replace("127.0.0.1", "localhost");
    let _store = eventually("the port is free", || {
        let mut store = cell.spawn(&format!("store --data data --listen {listening} --advertise {advertised}"));
        store.prints_line("ready").then_some(store)
    });
    assert_eq!(cell.address(), advertised);
    let mut members = Members::none(cell);
    members.add();
    members.await_voters(&[1, 2]);
    assert_eq!(cell.list("member list --config data/store-2/admin.conf")[0]["address"], advertised.as_str());
}

#[test]
fn a_store_starts_though_it_cannot_reach_the_address_that_it_advertises() {
    let advertised = free_address();
    let cell = Cell::unstarted().with(&format!("store --data data --listen 127.0.0.1:0 --advertise {advertised}"));
    assert_eq!(cell.address(), advertised);
}

#[test]
fn a_dead_member_and_then_the_leader_are_replaced_under_writes() {
    let cell = &Cell::unstarted();
    let mut members = Members::three(cell);
    Writers::during(cell, |_| {
        members.kill(2);
        assert_says(&cell.ok("member list"), &["nothing listens there"]);
        assert_says(&cell.run("member remove 1").failure(1), &["no majority"]);
        assert_eq!(cell.ok("member remove 2"), "member 2 removed\n");
        assert_eq!(members.add(), 4);
        members.await_voters(&[1, 3, 4]);

        let leader = members.leader();
        assert_eq!(members.add(), 5);
        members.await_voters(&[1, 3, 4, 5]);
        cell.ok(&format!("member remove {leader}"));
        members.await_voters(&Vec::from_iter([1, 3, 4, 5].into_iter().filter(|id| *id != leader)));
        assert_says(&members.finish(leader).stderr, &[&format!("member {leader} has been removed")]);
    });
    assert_agreed(cell, 3);
}

#[test]
fn a_wiped_member_is_refused_by_name() {
    let cell = &Cell::unstarted();
    let members = Members::init(cell);
    copy_folder(cell, "data/store-3", "unused");
    let mut members = members.started();
    let address = cell.list("member list")[2]["address"].as_str().unwrap().to_owned();
    cell.apply(&[config_map("a", "1")]);
    assert_agreed(cell, 3);
    members.stop(3);

    fs::remove_dir_all(cell.path("data/store-3/raft")).unwrap();
    assert_says(&cell.run("store --data data/store-3").failure(1), &["member 3 has lost its data"]);

    copy_folder(cell, "unused", "data/store-3");
    let outcome = cell.run("store --data data/store-3");
    assert_eq!(outcome.code, Some(1));
    assert_says(&outcome.stderr, &["member 3 has lost the data that it ran with", "omega member remove 3"]);

    let stranger = cell.serve(&format!("store --data empty --listen {address}"));
    members.once("the stranger is named", |all| all[2]["problem"].as_str()?.contains("another cell").then_some(()));
    cell.apply(&[config_map("b", "1")]);
    drop(stranger);

    cell.ok(&format!("member remove {address}"));
    cell.ok(&format!("member add {address} --out data/store-4"));
    members.start(4);
    members.await_voters(&[1, 2, 4]);
    assert_agreed(cell, 3);
}

#[test]
fn verify_names_a_member_that_it_cannot_compare() {
    let cell = &Cell::unstarted();
    let mut members = Members::three(cell);
    members.stop(3);
    let outcome = cell.run("verify");
    assert_eq!(outcome.code, Some(1));
    assert_says(&outcome.stdout, &["HASH", "nothing listens there"]);
    assert_says(&outcome.stderr, &["member 3 could not be compared"]);
}

#[test]
fn a_restore_has_what_the_backup_had_and_takes_the_old_credentials() {
    let mut cell = Cell::store_only();
    let address = cell.address();
    cell.apply(&[config_map("before", "1")]);
    let (objects, journal) = (cell.list("get configmaps"), cell.list("txn list"));
    assert_says(&cell.ok("backup cell.backup"), &["wrote cell.backup"]);
    assert_eq!(fs::metadata(cell.path("cell.backup")).unwrap().permissions().mode() & 0o777, 0o600);
    cell.apply(&[config_map("after", "1")]);
    assert_says(&cell.run("restore cell.backup --data data").failure(1), &["holds something already"]);
    cell.stop();

    assert_says(&cell.ok("restore cell.backup --data restored"), &["restored revision 1 ", "1 object"]);
    let _store = eventually("the port is free", || {
        let mut store = cell.spawn(&format!("store --data restored --listen {address}"));
        store.prints_line("ready").then_some(store)
    });
    assert_eq!((cell.list("get configmaps"), cell.list("txn list")), (objects, journal));
    cell.apply(&[config_map("after", "2")]);
}

#[test]
fn a_truncated_or_altered_backup_is_refused_before_anything_is_written() {
    let cell = &Cell::store_only();
    cell.apply(&[config_map("a", "1")]);
    cell.ok("backup cell.backup");
    let whole = fs::read(cell.path("cell.backup")).unwrap();
    let altered = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    let (middle, last) = (whole.len() / 2, whole.len() - 1);
    let cut = [0, middle, last].map(|length| whole[..length].to_vec());
    for bytes in cut.into_iter().chain([0, middle, last].map(altered)).chain([[&whole[..], b"x"].concat()]) {
        fs::write(cell.path("bad.backup"), bytes).unwrap();
        let error = cell.run("restore bad.backup --data below/restored").failure(1);
        assert_says(&error, &["cannot use the backup bad.backup", "nothing was written"]);
        assert!(!cell.path("below").exists());
    }
}

#[test]
fn a_cell_that_lost_its_majority_is_rebuilt_from_the_survivor() {
    let cell = &Cell::unstarted();
    let mut members = Members::three(cell);
    let address = cell.address();
    cell.apply(&[config_map("a", "1")]);
    assert_agreed(cell, 3);
    [2, 3].into_iter().for_each(|id| members.kill(id));
    eventually("the survivor gives up", || cell.run("member list").stderr.contains("no member leads").then_some(()));
    assert_says(&cell.run("backup cell.backup").failure(1), &["a majority", "--without-leader"]);
    cell.ok("backup cell.backup --without-leader");
    members.stop(1);

    fs::rename(cell.path("data/store-1"), cell.path("old")).unwrap();
    cell.ok("restore cell.backup --data data/store-1");
    let _first = cell.serve(&format!("store --data data/store-1 --listen {address}"));
    [2, 3].into_iter().for_each(|id| fs::remove_dir_all(cell.path(&format!("data/store-{id}"))).unwrap());
    let voters = [1, members.add(), members.add()];
    members.await_voters(&voters);
    assert_eq!(config_maps(cell, ""), ["a"]);
    assert_agreed(cell, 3);
}
