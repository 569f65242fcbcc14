//! What the store has acknowledged survives `kill -9`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::json;

use crate::harness::manifests::{fake_node, idle, pod, with};
use crate::harness::{Cell, audit, eventually, name};

const WRITERS: usize = 4;
const KILLS: usize = 4;
const WRITES_BETWEEN_KILLS: usize = 20;

/// Tells the writers to stop, even if the test fails first.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn every_acknowledged_write_is_there_once_after_kills() {
    let cell = &Cell::unstarted();
    let mut up = cell.serve("up --data data --listen 127.0.0.1:0 --without agent");
    // The same address each time, so that a writer that was cut off sends its transaction again.
    let restart = format!("up --data data --listen {} --without agent", cell.address());
    cell.apply(&[fake_node("n1", 16), fake_node("n2", 16)]);

    let (acknowledged, stop) = (&Mutex::new(BTreeMap::new()), &AtomicBool::new(false));
    let write = move |writer: usize| {
        for turn in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
            // With a generated name, a transaction that applied twice would leave two pods.
            let id = format!("{writer}-{turn}");
            let outcome = cell.try_apply(&[with(
                pod("", idle(1)),
                "metadata",
                json!({"generateName": "p-", "labels": {"id": id}}),
            )]);
            if outcome.code == Some(0) {
                acknowledged.lock().unwrap().insert(id, outcome.stdout);
            }
        }
    };
    let await_writes = || {
        let goal = acknowledged.lock().unwrap().len() + WRITES_BETWEEN_KILLS;
        eventually("the writers make progress", || (acknowledged.lock().unwrap().len() >= goal).then_some(()));
    };
    let _up = thread::scope(|scope| {
        let _stop = StopOnDrop(stop);
        (0..WRITERS).for_each(|writer| _ = scope.spawn(move || write(writer)));
        for _ in 0..KILLS {
            await_writes();
            up.kill();
            // Another test's connection may hold the port for a moment.
            up = eventually("the cell restarts", || {
                let mut up = cell.spawn(&restart);
                up.prints_line("ready").then_some(up)
            });
        }
        await_writes();
        up
    });

    let (pods, mut stored) = (cell.list("get pods"), BTreeMap::new());
    for pod in &pods {
        let id = pod["metadata"]["labels"]["id"].as_str().unwrap();
        assert_eq!(stored.insert(id, format!("pod/{} created\n", name(pod))), None, "write {id} applied twice");
    }
    for (id, printed) in acknowledged.lock().unwrap().iter() {
        assert_eq!(stored.get(id.as_str()), Some(printed), "write {id} was acknowledged");
    }
    let journal = audit::revisions_have_no_gap(cell);
    let steps = journal.iter().map(|entry| &entry["groups"][0]["steps"][0]);
    let created = steps.filter(|step| step["action"] == "create" && step["object"]["kind"] == "Pod");
    let mut journalled: Vec<&str> = created.map(|step| step["object"]["name"].as_str().unwrap()).collect();
    journalled.sort_unstable();
    assert!(journalled.into_iter().eq(pods.iter().map(name).collect::<BTreeSet<_>>()), "journal and state agree");
    eventually("the schedulers fill the cell", || (audit::no_overcommit(cell) == 0).then_some(()));
}
