//! A network namespace for each member, on a bridge in the test's own. Clients are in the test's.

use std::process::Command;

use crate::harness::Cell;
use crate::harness::clock::FakeClock;
use crate::harness::namespaces::run;

pub const MEMBERS: [u64; 3] = [1, 2, 3];
/// Stands for the test, the schedulers and the controllers.
pub const CLIENTS: u64 = 254;
const PORT: u16 = 7411;
/// So that snapshots and purges come several times a second, and a member that is away soon needs a snapshot.
const ENTRIES_BETWEEN_FLUSHES: u64 = 8;

fn host(id: u64) -> String {
    format!("10.77.0.{id}")
}

pub fn address(id: u64) -> String {
    format!("{}:{PORT}", host(id))
}

fn inside(id: u64) -> String {
    format!("nsenter --net=/run/netns/member-{id}")
}

pub fn build() {
    run("ip link add name bridge0 up type bridge");
    run(&format!("ip address add {}/24 dev bridge0", host(CLIENTS)));
    for id in MEMBERS {
        run(&format!("ip netns add member-{id}"));
        run(&format!("ip link add name to-{id} master bridge0 up type veth peer name eth0 netns member-{id}"));
        for line in [
            &format!("ip address add {}/24 dev eth0", host(id)),
            "ip link set eth0 up",
            "ip link set lo up",
            "nft add table ip chaos",
            "nft add chain ip chaos input { type filter hook input priority 0 ; }",
        ] {
            run(&format!("{} {line}", inside(id)));
        }
    }
}

/// The file in which a member reads the step that it is to die in.
pub fn kill_orders(id: u64) -> String {
    format!("kill-{id}")
}

pub fn clock(cell: &Cell, id: u64) -> FakeClock {
    FakeClock::named(cell, &id.to_string())
}

pub fn launch(cell: &Cell, id: u64) -> Command {
    let mut command = Command::new("sh");
    let store = format!("store --data data/store-{id} --entries-between-flushes {ENTRIES_BETWEEN_FLUSHES}");
    command.args(["-c", &format!("exec {} \"$0\" {store}", inside(id)), env!("CARGO_BIN_EXE_omega")]);
    command.current_dir(cell.path("")).env("OMEGA_KILL_DURING", kill_orders(id));
    clock(cell, id).drive(command)
}

pub fn drop_packets(from: u64, to: u64) {
    run(&format!("{} nft add rule ip chaos input ip saddr {} drop", inside(to), host(from)));
}

/// Lost packets stall TCP in both directions. Here calls the other way still get their answers.
pub fn drop_calls(from: u64, to: u64) {
    run(&format!("{} nft add rule ip chaos input ip saddr {} tcp dport {PORT} drop", inside(to), host(from)));
}

pub fn heal() {
    MEMBERS.into_iter().for_each(|id| run(&format!("{} nft flush chain ip chaos input", inside(id))));
}
