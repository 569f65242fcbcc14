//! A store of several members, each a process that the test can stop, freeze and start again.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use super::{Cell, Outcome, Process, eventually, items};

/// On a loopback host of its own, so that no other test takes the port while its member is down.
pub fn free_address() -> String {
    let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    TcpListener::bind((host, 0)).and_then(|listener| listener.local_addr()).unwrap().to_string()
}

/// Member N keeps its data in `data/store-N`.
pub struct Members<'a> {
    cell: &'a Cell,
    running: BTreeMap<u64, Process>,
    /// Makes the command that runs a member.
    pub launch: fn(&Cell, u64) -> Command,
    /// The standard error of the processes that have ended.
    past_logs: String,
}

impl<'a> Members<'a> {
    pub fn none(cell: &'a Cell) -> Members<'a> {
        let launch = |cell: &Cell, id| cell.command(&format!("store --data data/store-{id}"));
        Members { cell, running: BTreeMap::new(), launch, past_logs: String::new() }
    }

    /// Makes the folders of three members, and starts none.
    pub fn init(cell: &'a Cell) -> Members<'a> {
        cell.ok(&format!("init --members {} --out data", [(); 3].map(|()| free_address()).join(",")));
        Members::none(cell)
    }

    pub fn three(cell: &'a Cell) -> Members<'a> {
        Members::init(cell).started()
    }

    pub fn started(mut self) -> Members<'a> {
        (1..=3).for_each(|id| self.start(id));
        self.await_voters(&[1, 2, 3]);
        self
    }

    pub fn start(&mut self, id: u64) {
        self.spawn(id).await_line("ready");
    }

    /// Does not wait until the member is ready.
    pub fn spawn(&mut self, id: u64) -> &mut Process {
        self.running.entry(id).insert_entry(Process::start((self.launch)(self.cell, id), "")).into_mut()
    }

    pub fn process(&mut self, id: u64) -> &mut Process {
        self.running.get_mut(&id).unwrap()
    }

    /// All that any member has written to standard error.
    pub fn logs(&self) -> String {
        self.running.values().map(Process::stderr).fold(self.past_logs.clone(), |all, log| all + &log)
    }

    /// Adds a member to the cell and starts it. Returns its id.
    pub fn add(&mut self) -> u64 {
        let added = self.cell.json(&format!("member add {} --out new", free_address()));
        let id = added["id"].as_u64().unwrap();
        std::fs::rename(self.cell.path("new"), self.cell.path(&format!("data/store-{id}"))).unwrap();
        self.start(id);
        id
    }

    pub fn signal(&mut self, id: u64, signal: Signal) {
        self.process(id).signal(signal);
    }

    /// Waits until the member's process ends.
    pub fn finish(&mut self, id: u64) -> Outcome {
        let outcome = self.running.remove(&id).unwrap().finish();
        self.past_logs += &outcome.stderr;
        outcome
    }

    pub fn stop(&mut self, id: u64) {
        self.signal(id, Signal::TERM);
        self.finish(id).success();
    }

    pub fn kill(&mut self, id: u64) {
        self.signal(id, Signal::KILL);
        self.finish(id);
    }

    /// Lists the members until `answer` finds something in the list.
    #[track_caller]
    pub fn once<T>(&self, what: &str, answer: impl Fn(&[Value]) -> Option<T>) -> T {
        eventually(what, || answer(items(&serde_json::from_str(&self.cell.run("member list -o json").stdout).ok()?)))
    }

    pub fn leader(&self) -> u64 {
        self.once("a member leads", |all| all.iter().find(|member| member["role"] == "leader")?["id"].as_u64())
    }

    /// Waits until these are all the members, all vote and answer, and one leads.
    #[track_caller]
    pub fn await_voters(&self, ids: &[u64]) {
        self.once(&format!("the voters are {ids:?}"), |all| {
            let are_well = all.iter().all(|member| member["isVoter"] == true && member["problem"].is_null());
            let has_leader = all.iter().any(|member| member["role"] == "leader");
            (are_well && has_leader && all.iter().map(|member| &member["id"]).eq(ids)).then_some(())
        });
    }
}
