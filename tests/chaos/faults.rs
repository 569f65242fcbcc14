//! Each fault is made, held while the rest of the cell must go on working, and undone.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::network::{self, CLIENTS, MEMBERS};
use super::{Progress, Run};
use crate::harness::{in_time, namespaces};

/// Somewhat more than the log that a leader keeps for a member that lags.
const WRITES_TO_OUTRUN_THE_LOG: u64 = 200;
/// Once the clocks are right, the time is right again within this long.
const CLOCK_RECOVERY: Duration = Duration::from_secs(30);
const PAGE_BYTES: usize = 4096;

pub type Fault = fn(&mut Run, u64) -> Progress;

pub const FAULTS: [(&str, Fault); 19] = [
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
    ("clock of one member that jumps", one_clock_jumps),
    ("clocks that all jump briefly", |run, _| all_clocks_jump(run, "clock skew")),
    ("clocks that all jump until the time steps", |run, _| all_clocks_jump(run, "the cell's time steps")),
    ("lost log file", |run, victim| damage(run, victim, lose_log)),
    ("lost file of the state", |run, victim| damage(run, victim, lose_tables)),
    ("zeroed tail of the log", |run, victim| damage(run, victim, zero_tail)),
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

/// Shifts the clocks of `members` by 30 days, forwards or back, and waits until one of them logs `words`.
fn shift_clocks_until(run: &mut Run, members: &[u64], words: &str) -> Progress {
    let (days, before) = (if run.dice.bool() { 30 } else { -30 }, run.members.logs().matches(words).count());
    members.iter().for_each(|id| network::clock(run.cell, *id).shift(days));
    in_time(|| (run.members.logs().matches(words).count() > before).then_some(())).ok_or("noticing a wrong clock")
}

/// The member is also killed half of the time, so that it starts with its wrong clock.
fn one_clock_jumps(run: &mut Run, victim: u64) -> Progress {
    shift_clocks_until(run, &[victim], "clock skew")?;
    if run.dice.bool() { kill(run, victim) } else { hold(run) }?;
    if !run.has_the_true_time()? {
        run.traffic.seen().history.wrong_times.push(format!("the clock of member {victim} moved the cell's"));
    }
    network::clock(run.cell, victim).shift(0);
    await_no_skew(run)
}

fn all_clocks_jump(run: &mut Run, until: &str) -> Progress {
    shift_clocks_until(run, &MEMBERS, until)?;
    run.await_writes(5)?;
    MEMBERS.into_iter().for_each(|id| network::clock(run.cell, id).shift(0));
    let start = Instant::now();
    while !run.has_the_true_time()? {
        if start.elapsed() > CLOCK_RECOVERY {
            return Err("the return of the true time");
        }
    }
    await_no_skew(run)
}

/// Otherwise the next jump might not be logged.
fn await_no_skew(run: &mut Run) -> Progress {
    let is_skewed = |log: String| log.rfind("clock skew") > log.rfind("agrees with the cell's time again");
    in_time(|| (!MEMBERS.iter().any(|id| is_skewed(run.members.process(*id).stderr()))).then_some(()))
        .ok_or("the end of the skew")
}

/// The files in `folder` with this extension, oldest first.
fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<PathBuf> = all.filter(|path| path.extension().is_some_and(|it| it == extension)).collect();
    files.sort();
    files
}

fn newest_log(data: &Path) -> PathBuf {
    let mut logs = files_in(&data.join("raft"), "log").into_iter();
    logs.rfind(|log| log.metadata().unwrap().len() > 0).unwrap()
}

fn lose_log(data: &Path) {
    fs::remove_file(newest_log(data)).unwrap();
}

/// All of them, since a compaction may have left some that are no longer needed.
fn lose_tables(data: &Path) {
    files_in(&data.join("state"), "sst").into_iter().for_each(|table| fs::remove_file(table).unwrap());
}

/// A page holds several entries, so some of them have been acknowledged.
fn zero_tail(data: &Path) {
    let mut bytes = fs::read(newest_log(data)).unwrap();
    bytes.iter_mut().rev().take(PAGE_BYTES).for_each(|byte| *byte = 0);
    fs::write(newest_log(data), bytes).unwrap();
}

/// The member must refuse to start, with the remedy. It then gets its files back, so that the cell keeps its members.
fn damage(run: &mut Run, victim: u64, inflict: fn(&Path)) -> Progress {
    // So that its log has acknowledged entries, even if it has just started.
    hold(run)?;
    let reached = run.cell.revision();
    in_time(|| (run.revision_of(victim) >= reached).then_some(())).ok_or("catching up")?;
    run.members.kill(victim);
    let (data, saved) = (run.cell.path(&format!("data/store-{victim}")), run.cell.path("saved"));
    let copy_databases = |from: &Path, to: &Path| {
        let (from, to) = (from.display(), to.display());
        namespaces::run(&format!("rm -rf {to}/raft {to}/state"));
        namespaces::run(&format!("cp -a {from}/raft {from}/state {to}"));
    };
    fs::create_dir_all(&saved).unwrap();
    copy_databases(&data, &saved);
    inflict(&data);

    if run.members.spawn(victim).prints_line("ready") {
        run.members.signal(victim, Signal::KILL);
    }
    let said = run.members.finish(victim).stderr;
    if !(said.contains(&format!("member {victim} has lost its data")) && said.contains("`omega member`")) {
        run.traffic.seen().history.unnoticed_damage.push(format!("member {victim} says only: {said}"));
    }
    let progress = hold(run);
    copy_databases(&saved, &data);
    run.members.start(victim);
    progress
}
