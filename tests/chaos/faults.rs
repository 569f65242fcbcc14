//! Each fault is made, held while the rest of the cell must go on working, and undone.

use std::fs;

use rustix::process::Signal;

use super::network::{self, CLIENTS, MEMBERS};
use super::{Progress, Run};
use crate::harness::in_time;

/// Somewhat more than the log that a leader keeps for a member that lags.
const WRITES_TO_OUTRUN_THE_LOG: u64 = 200;

pub type Fault = fn(&mut Run, u64) -> Progress;

pub const FAULTS: [(&str, Fault); 13] = [
    ("kill", kill),
    ("kill of all members", kill_all),
    ("kill during an apply", |run, victim| kill_during(run, victim, "apply")),
    ("kill during a snapshot", |run, victim| kill_during(run, victim, "snapshot")),
    ("kill during a purge", |run, victim| kill_during(run, victim, "purge")),
    ("kill during an install", kill_during_install),
    ("pause", pause),
    ("partition from the members", |run, victim| partition(run, victim, false)),
    ("partition from everyone", |run, victim| partition(run, victim, true)),
    ("one-way loss of packets", |run, victim| one_way(run, victim, network::drop_packets)),
    ("one-way loss of calls", |run, victim| one_way(run, victim, network::drop_calls)),
    ("full disk", full_disk),
    ("disk that is kept full", disk_kept_full),
];

fn others(victim: u64) -> impl Iterator<Item = u64> {
    MEMBERS.into_iter().filter(move |id| *id != victim)
}

fn hold(run: &mut Run) -> Progress {
    let writes = run.dice.u64(10..60);
    run.await_writes(writes)
}

fn kill(run: &mut Run, victim: u64) -> Progress {
    run.members.kill(victim);
    // Otherwise it is back before the others have missed it.
    let progress = if run.dice.bool() { hold(run) } else { Ok(()) };
    run.members.start(victim);
    progress
}

fn kill_all(run: &mut Run, _: u64) -> Progress {
    run.restart_all(|| ());
    Ok(())
}

fn kill_during(run: &mut Run, victim: u64, step: &str) -> Progress {
    run.cell.write(&network::kill_orders(victim), step);
    let died = in_time(|| run.members.process(victim).has_ended().then_some(()));
    revive(run, victim, died)
}

fn revive(run: &mut Run, victim: u64, died: Option<()>) -> Progress {
    fs::remove_file(run.cell.path(&network::kill_orders(victim))).unwrap();
    died.ok_or("the step in which a member was to die")?;
    let outcome = run.members.finish(victim);
    assert_eq!(outcome.code, None, "it was not killed: {}", outcome.stderr);
    run.members.start(victim);
    Ok(())
}

/// Keeps the member down, for longer each time, until it comes back to a log that has been purged.
fn kill_during_install(run: &mut Run, victim: u64) -> Progress {
    for attempt in 1..=5 {
        run.members.kill(victim);
        let progress = run.await_writes(attempt * WRITES_TO_OUTRUN_THE_LOG);
        let missed = run.cell.revision();
        run.cell.write(&network::kill_orders(victim), "install");
        run.members.spawn(victim);
        let has_died = in_time(|| {
            let has_died = run.members.process(victim).has_ended();
            (has_died || run.revision_of(victim) >= missed).then_some(has_died)
        });
        if has_died != Some(false) {
            return revive(run, victim, has_died.map(drop)).and(progress);
        }
    }
    revive(run, victim, None)
}

fn pause(run: &mut Run, victim: u64) -> Progress {
    run.members.signal(victim, Signal::STOP);
    let progress = hold(run);
    run.members.signal(victim, Signal::CONT);
    progress
}

fn partition(run: &mut Run, victim: u64, is_from_clients: bool) -> Progress {
    for other in others(victim) {
        network::drop_packets(victim, other);
        network::drop_packets(other, victim);
    }
    if is_from_clients {
        network::drop_packets(CLIENTS, victim);
    }
    let progress = hold(run);
    network::heal();
    progress
}

/// To or from the victim, and between it and one member or both.
fn one_way(run: &mut Run, victim: u64, cut: fn(u64, u64)) -> Progress {
    let is_outgoing = run.dice.bool();
    for other in others(victim).take(run.dice.usize(1..=2)) {
        if is_outgoing { cut(victim, other) } else { cut(other, victim) }
    }
    let progress = hold(run);
    network::heal();
    progress
}

fn full_disk(run: &mut Run, victim: u64) -> Progress {
    run.disk(victim).fill();
    let progress = hold(run);
    run.disk(victim).free();
    progress
}

/// Takes every byte that the member frees, until one of its writes fails and it has no room to start again in.
fn disk_kept_full(run: &mut Run, victim: u64) -> Progress {
    let failures = |run: &mut Run| run.members.process(victim).stderr().matches("once its disk has room").count();
    run.disk(victim).await_ballast(true);
    run.disk(victim).fill();
    run.disk(victim).await_ballast(false);
    let before = failures(run);
    let failed = in_time(|| {
        run.disk(victim).fill();
        (failures(run) > before).then_some(())
    });
    run.disk(victim).fill();
    let progress = hold(run);
    run.disk(victim).free();
    failed.ok_or("running out of room").and(progress)
}
