//! Creates pods from several threads while a test injects faults, and then checks what was acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::json;

use super::manifests::{idle, pod, with};
use super::{Cell, audit, eventually, name};

const THREADS: usize = 4;

#[derive(Default)]
pub struct Writers {
    /// What `apply` printed, by the label of the write.
    acknowledged: Mutex<BTreeMap<String, String>>,
    /// The errors of the writes that were not acknowledged.
    pub failures: Mutex<Vec<String>>,
    is_done: AtomicBool,
}

/// Tells the writers to stop, even if the test fails first.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Writers {
    /// Writes for as long as `faults` runs. Fails unless each acknowledged write is then in the cell exactly once.
    pub fn during(cell: &Cell, faults: impl FnOnce(&Writers)) -> Writers {
        let writers = Writers::default();
        thread::scope(|scope| {
            let (writers, _stop) = (&writers, StopOnDrop(&writers.is_done));
            (0..THREADS).for_each(|thread| _ = scope.spawn(move || writers.write(cell, thread)));
            writers.await_writes(3);
            faults(writers);
            writers.await_writes(3);
        });
        writers.each_write_is_there_once(cell);
        writers
    }

    pub fn await_writes(&self, count: usize) {
        let goal = self.acknowledged.lock().unwrap().len() + count;
        eventually("the writers make progress", || (self.acknowledged.lock().unwrap().len() >= goal).then_some(()));
    }

    fn write(&self, cell: &Cell, thread: usize) {
        for turn in (0..).take_while(|_| !self.is_done.load(Ordering::Relaxed)) {
            // With a generated name, a transaction that applied twice would leave two pods.
            let id = format!("{thread}-{turn}");
            let metadata = json!({"generateName": "p-", "labels": {"id": id}});
            let outcome = cell.try_apply(&[with(pod("", idle(1)), "metadata", metadata)]);
            match outcome.code {
                Some(0) => drop(self.acknowledged.lock().unwrap().insert(id, outcome.stdout)),
                _ => self.failures.lock().unwrap().push(outcome.stderr),
            }
        }
    }

    fn each_write_is_there_once(&self, cell: &Cell) {
        let (pods, mut stored) = (cell.list("get pods"), BTreeMap::new());
        for pod in &pods {
            let id = pod["metadata"]["labels"]["id"].as_str().unwrap();
            assert_eq!(stored.insert(id, format!("pod/{} created\n", name(pod))), None, "write {id} applied twice");
        }
        for (id, printed) in self.acknowledged.lock().unwrap().iter() {
            assert_eq!(stored.get(id.as_str()), Some(printed), "write {id} was acknowledged");
        }
        let journal = audit::revisions_have_no_gap(cell);
        let steps = journal.iter().map(|entry| &entry["groups"][0]["steps"][0]);
        let created = steps.filter(|step| step["action"] == "create" && step["object"]["kind"] == "Pod");
        let created = created.filter(|step| step["object"]["namespace"] == "default");
        let mut journalled: Vec<&str> = created.map(|step| step["object"]["name"].as_str().unwrap()).collect();
        journalled.sort_unstable();
        assert!(journalled.into_iter().eq(pods.iter().map(name).collect::<BTreeSet<_>>()), "journal and state agree");
    }
}
