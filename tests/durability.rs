//! What the store has acknowledged survives `kill -9`.

use crate::harness::manifests::fake_node;
use crate::harness::writers::Writers;
use crate::harness::{Cell, audit, eventually};

const KILLS: usize = 4;
const WRITES_BETWEEN_KILLS: usize = 20;

#[test]
fn every_acknowledged_write_is_there_once_after_kills() {
    let cell = &Cell::unstarted();
    let mut up = Some(cell.serve("up --data data --listen 127.0.0.1:0 --without agent"));
    // The same address each time, so that a writer that was cut off sends its transaction again.
    let restart = format!("up --data data --listen {} --without agent", cell.address());
    cell.apply(&[fake_node("n1", 16), fake_node("n2", 16)]);

    Writers::during(cell, |writers| {
        for _ in 0..KILLS {
            writers.await_writes(WRITES_BETWEEN_KILLS);
            up.take().unwrap().kill();
            // Another test's connection may hold the port for a moment.
            up = Some(eventually("the cell restarts", || {
                let mut up = cell.spawn(&restart);
                up.prints_line("ready").then_some(up)
            }));
        }
    });
    eventually("the schedulers fill the cell", || (audit::no_overcommit(cell) == 0).then_some(()));
}
