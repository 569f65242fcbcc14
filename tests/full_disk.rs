//! Somebody else's file fills a member's file system to the last byte.

use crate::harness::manifests::config_map;
use crate::harness::members::Members;
use crate::harness::namespaces::{Disk, isolated};
use crate::harness::{Cell, assert_says, eventually, name};

const STORE: &str = "store --data data --listen 127.0.0.1:7411";
const WAITS: &str = "starts again once its disk has room";

fn names(cell: &Cell) -> Vec<String> {
    cell.list("get configmaps").iter().map(|it| name(it).into()).collect()
}

fn only_creates_fail(cell: &Cell, existing: &str) {
    let refused = cell.try_apply(&[config_map("refused", "1")]).failure(1);
    assert_says(&refused, &["configmap/refused", "disk is nearly full", "free some"]);
    assert!(names(cell).contains(&existing.into()));
    cell.ok(&format!("delete configmap {existing}"));
    assert!(!names(cell).contains(&existing.into()));
}

fn creates_resume(cell: &Cell, name: &str) {
    eventually("creates resume", || (cell.try_apply(&[config_map(name, "1")]).code == Some(0)).then_some(()));
}

#[test]
fn a_lone_member_on_a_full_disk_reads_and_deletes_and_resumes_by_itself() {
    isolated(|| {
        let cell = &Cell::unstarted();
        let (disk, mut store) = (Disk::under(cell, "data"), cell.serve(STORE));
        for round in ["first", "second"] {
            creates_resume(cell, round);
            disk.fill();
            disk.await_ballast(false);
            only_creates_fail(cell, round);
            disk.free();
            disk.await_ballast(true);
        }
        creates_resume(cell, "last");
        assert!(!store.has_ended());
    });
}

#[test]
fn a_member_starts_on_a_disk_that_filled_while_it_was_down() {
    isolated(|| {
        let cell = &Cell::unstarted();
        let (disk, store) = (Disk::under(cell, "data"), cell.serve(STORE));
        cell.apply(&[config_map("a", "1"), config_map("b", "1")]);
        store.kill();
        disk.fill();
        let store = cell.serve(STORE);
        only_creates_fail(cell, "a");

        store.kill();
        disk.fill();
        assert_says(&cell.run(STORE).failure(1), &["No space left on device"]);
        disk.free();
        let _store = cell.serve(STORE);
        assert_eq!(names(cell), ["b"]);
    });
}

#[test]
fn a_member_with_no_room_at_all_waits_for_some_and_loses_nothing() {
    isolated(|| {
        let cell = &Cell::unstarted();
        let disk = Disk::under(cell, "data");
        let mut store = cell.serve(&format!("{STORE} --entries-between-flushes 3"));
        let all = ["a", "b", "c"].map(|name| config_map(name, "001"));
        cell.apply(&all);
        disk.fill();
        disk.await_ballast(false);

        // Each write is an entry, and a flush is due after every three.
        let (has_failed, mut acknowledged) = (|| store.stderr().contains(WAITS), 1);
        for value in (2..1000).take_while(|_| !has_failed()) {
            disk.fill();
            cell.write("a.json", &config_map("a", &format!("{value:03}")).to_string());
            let mut apply = cell.spawn("apply -f a.json");
            eventually("it ends", || (apply.has_ended() || has_failed()).then_some(()));
            if apply.has_ended() && apply.finish().code == Some(0) {
                acknowledged = value;
            }
        }
        assert!(has_failed());

        disk.free();
        creates_resume(cell, "d");
        assert_eq!(names(cell), ["a", "b", "c", "d"]);
        let value: u32 = cell.list("get configmaps")[0]["data"]["value"].as_str().unwrap().parse().unwrap();
        assert!(value >= acknowledged && !store.has_ended());
    });
}

#[test]
fn a_followers_full_disk_stops_nothing_and_a_leaders_only_creates() {
    isolated(|| {
        let cell = &Cell::unstarted();
        let members = Members::init(cell);
        let disks = [1, 2, 3].map(|id| Disk::under(cell, &format!("data/store-{id}")));
        let members = members.started();
        let follower = &disks[members.leader() as usize % 3];
        follower.fill();
        follower.await_ballast(false);
        creates_resume(cell, "a");
        follower.free();
        follower.await_ballast(true);

        // All of them, so that it does not matter if a busy machine brings an election.
        disks.iter().for_each(Disk::fill);
        disks.iter().for_each(|disk| disk.await_ballast(false));
        only_creates_fail(cell, "a");
        disks.iter().for_each(Disk::free);
        creates_resume(cell, "b");
        cell.ok("verify");
    });
}
