//! Three real members, each in a network namespace and on a file system of its own, under seeded faults, while
//! schedulers place pods. The checks are the simulation's. `docs/faults.md` says how to run it.

#[path = "../../store/src/simulation/checks.rs"]
mod checks;
mod faults;
mod network;
mod traffic;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use fastrand::Rng;
use serde_json::{Value, json};

use self::checks::Action;
use self::faults::FAULTS;
use self::network::MEMBERS;
use self::traffic::Traffic;
use crate::harness::manifests::{fake_node, idle, job, with};
use crate::harness::members::Members;
use crate::harness::namespaces::{self, Disk, isolated};
use crate::harness::{Cell, Process, audit, clock, in_time, items, setting, skip};

/// The error is what did not finish in time.
type Progress = Result<(), &'static str>;

struct Run<'a> {
    cell: &'a Cell,
    dice: Rng,
    traffic: Traffic,
    parts: [Process; 3],
    members: Members<'a>,
    disks: [Disk; 3],
}

/// Each of the two schedulers alone has pods enough for all 12 CPUs, and a pod ends after a second.
fn workload() -> Vec<Value> {
    let endless_job = |scheduler| {
        let endless = job(scheduler, 1_000_000, 12, with(idle(1), "schedulerName", scheduler));
        with(endless, "spec.template.metadata.annotations", json!({"omega/fake-duration": "1s"}))
    };
    ["n1", "n2", "n3"].map(|name| fake_node(name, 4)).into_iter().chain(["batch", "service"].map(endless_job)).collect()
}

impl<'a> Run<'a> {
    fn start(cell: &'a Cell, seed: u64) -> Run<'a> {
        network::build();
        // libfaketime leaves files here for each process that is killed.
        namespaces::run("mount -t tmpfs tmpfs /dev/shm");
        cell.ok(&format!("init --members {} --out data", MEMBERS.map(network::address).join(",")));
        let disks = MEMBERS.map(|id| Disk::under(cell, &format!("data/store-{id}")));
        let (mut members, mut dice) = (Members::none(cell), Rng::with_seed(seed));
        members.launch = network::launch;
        let members = members.started();
        let traffic = Traffic::start(cell, &mut dice);
        let parts = ["scheduler batch", "scheduler service", "controllers"].map(|line| cell.serve(line));
        cell.apply(&workload());
        Run { cell, dice, traffic, parts, members, disks }
    }

    fn disk(&self, member: u64) -> &Disk {
        &self.disks[member as usize - 1]
    }

    fn revision_of(&self, member: u64) -> u64 {
        self.members
            .once("the members are listed", |all| Some(all[member as usize - 1]["revision"].as_u64().unwrap_or(0)))
    }

    fn restart_all(&mut self, meanwhile: impl FnOnce()) {
        MEMBERS.into_iter().for_each(|id| self.members.kill(id));
        meanwhile();
        MEMBERS.into_iter().for_each(|id| self.members.start(id));
    }

    fn await_writes(&self, count: u64) -> Progress {
        let goal = self.traffic.seen().acknowledged + count;
        in_time(|| (self.traffic.seen().acknowledged >= goal).then_some(())).ok_or("a write")
    }

    /// Waits for some writes, and returns whether the last of them got the true time.
    fn has_the_true_time(&self) -> Result<bool, &'static str> {
        self.await_writes(5)?;
        let last = in_time(|| serde_json::from_str::<Value>(&self.cell.run("txn list --limit 1 -o json").stdout).ok());
        let last = last.ok_or("a read of the journal")?;
        let time: jiff::Timestamp = items(&last)[0]["time"].as_str().unwrap().parse().unwrap();
        // A wrong clock is wrong by days.
        Ok(time.duration_since(jiff::Timestamp::now()).as_hours() == 0)
    }

    fn await_work(&self) -> Progress {
        let placed = self.traffic.seen().ledger.placements();
        self.await_writes(5)?;
        in_time(|| (self.traffic.seen().ledger.placements() > placed).then_some(())).ok_or("a placement")
    }

    /// Goes through the kinds in a new order each time, so that a short run has them all. Returns how many of each.
    fn inject(&mut self, only: &str, count: Option<u64>) -> BTreeMap<&'static str, u64> {
        let mut kinds = Vec::from_iter(FAULTS.into_iter().filter(|(name, _)| name.contains(only)));
        assert!(!kinds.is_empty(), "no fault has {only:?} in its name");
        let (mut made, start) = (BTreeMap::new(), Instant::now());
        for number in 0..count.map_or(kinds.len(), |count| count as usize) {
            if number % kinds.len() == 0 {
                self.dice.shuffle(&mut kinds);
            }
            let ((name, fault), leader) = (kinds[number % kinds.len()], self.members.leader());
            let victim = if self.dice.bool() { leader } else { (leader + self.dice.u64(0..2)) % 3 + 1 };
            if count.is_some() {
                eprintln!("{:>4}s fault {number}: {name}, member {victim}, leader {leader}", start.elapsed().as_secs());
            }
            *made.entry(name).or_default() += 1;
            if let Err(stuck) = fault(self, victim).and_then(|()| self.await_work()) {
                self.traffic.seen().history.stuck.extend([stuck, name]);
                break;
            }
        }
        made
    }

    fn stop_traffic(&mut self) {
        self.traffic.stop();
        let has_caught_up = || {
            let history = &self.traffic.seen().history;
            let last = history.changes().pop();
            history.watches.iter().all(|seen| seen.last().copied() >= last).then_some(())
        };
        if in_time(has_caught_up).is_none() {
            self.traffic.seen().history.stuck.push("a watch");
        }
    }

    fn hashes(&self) -> Option<Vec<(u64, String)>> {
        let report: Value = serde_json::from_str(&self.cell.run("verify -o json").stdout).ok()?;
        items(&report).iter().map(|it| Some((it["revision"].as_u64()?, it["hash"].as_str()?.into()))).collect()
    }

    fn broken_promises(&mut self) -> BTreeMap<&'static str, String> {
        let mut history = self.traffic.seen().history.clone();
        match in_time(|| self.hashes()) {
            Some(hashes) => history.hashes = hashes,
            None => history.stuck.push("a comparison of the members"),
        }
        for id in MEMBERS {
            match in_time(|| self.traffic.runtime.block_on(traffic::journal(self.cell, id)).ok()) {
                Some(journal) => history.journals.push(journal),
                None => history.stuck.push("a read of the journal"),
            }
            let member = self.members.process(id);
            history.failures.extend(member.has_ended().then(|| member.stderr()));
        }
        history.failures.extend(self.parts.iter_mut().filter_map(|part| part.has_ended().then(|| part.stderr())));
        history.failures.extend(self.members.logs().lines().filter(|line| line.contains("panicked")).map(String::from));
        let mut broken = history.broken_promises();
        broken.extend(self.traffic.seen().ledger.overcommit.clone().map(|problem| ("no_overcommit", problem)));
        broken
    }

    fn summary(&self) -> String {
        let (seen, logs) = (self.traffic.seen(), self.members.logs());
        let reads = seen.history.calls.iter().filter(|call| matches!(call.action, Action::Read(_))).count() as u64;
        let unanswered = seen.history.calls.len() as u64 - reads - seen.acknowledged;
        let terms = BTreeSet::from_iter(logs.lines().filter_map(|line| Some(line.split_once("leads in term ")?.1)));
        [
            format!("writes: {} acknowledged, {unanswered} unanswered; reads: {reads}", seen.acknowledged),
            format!("placements: {:?}", seen.ledger.placed_by),
            format!("leader changes: {}", terms.len().saturating_sub(1)),
            format!("snapshots installed: {}", logs.matches("installed a snapshot").count()),
            format!("steps of the cell's time: {}", logs.matches("the cell's time steps").count()),
            format!("restarts for lack of space: {}", logs.matches("once its disk has room").count()),
        ]
        .join("\n")
    }
}

#[test]
fn every_promise_holds_for_real_processes() {
    if !cfg!(debug_assertions) {
        return skip("only a debug build can be told to die inside a step");
    } else if !clock::can_be_faked() {
        return;
    }
    isolated(|| {
        let (cell, seed) = (&Cell::unstarted(), setting("OMEGA_SEED").unwrap_or(1));
        let mut run = Run::start(cell, seed);
        let made = run.inject(&std::env::var("OMEGA_ONLY").unwrap_or_default(), setting("OMEGA_FAULTS"));
        run.stop_traffic();
        println!("seed {seed}, {} faults", made.values().sum::<u64>());
        made.iter().for_each(|(name, count)| println!("{count:>5} {name}"));
        println!("{}", run.summary());
        assert_eq!(run.broken_promises(), BTreeMap::new());
        audit::no_overcommit(cell);
    });
}

#[test]
fn disks_that_forget_acknowledged_writes_are_caught() {
    if !clock::can_be_faked() {
        return;
    }
    isolated(|| {
        let cell = &Cell::unstarted();
        let (mut run, root) = (Run::start(cell, 1), cell.path("").display().to_string());
        run.restart_all(|| namespaces::run(&format!("cp -a --sparse=always {root}data {root}copy")));
        run.await_writes(10).unwrap();
        run.stop_traffic();
        run.restart_all(|| {
            for folder in MEMBERS.into_iter().flat_map(|id| ["raft", "state"].map(|name| format!("store-{id}/{name}")))
            {
                namespaces::run(&format!("rm -r {root}data/{folder}"));
                namespaces::run(&format!("cp -a {root}copy/{folder} {root}data/{folder}"));
            }
        });
        let broken = run.broken_promises();
        assert!(broken.contains_key("no_acknowledged_write_is_lost"), "{broken:?}");
    });
}
