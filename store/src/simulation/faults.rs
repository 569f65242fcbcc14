//! What goes wrong during a run. The plan depends on the seed alone; only who leads is looked up at the time.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::cluster::Cluster;
use super::damage::Damage;
use super::network::MessageFaults;

const FAULTS_PER_RUN: usize = 9;

#[derive(Clone, Copy, Debug)]
enum Fault {
    MessageFaults(MessageFaults),
    /// The victim and this many others are cut off from the rest.
    Partition {
        others: u64,
    },
    Deafen,
    Mute,
    /// The link between the victim and one other member is cut, and both still reach the rest.
    CutOneLink,
    StallDisk,
    Crash {
        kept_percent: u64,
    },
    /// The victim's disk stalls first, so that it has something to lose, and the victim is back before any election.
    Reboot {
        kept_percent: u64,
    },
    RebootAll {
        kept_percent: u64,
    },
    HandOverAndStop,
    /// The others purge their logs while the victim is down, so it may need a snapshot from a new leader.
    LeaveBehind,
    /// The victim's wall clock is wrong until the cell is healed.
    ClockJump {
        days: i64,
    },
    /// All wall clocks are wrong for so many seconds.
    AllClocksJump {
        days: i64,
        seconds: u64,
    },
    Damage(Damage),
    Heal,
}

fn draw(rng: &mut Rng, size: u64) -> Fault {
    let kept_percent = if rng.bool() { 0 } else { rng.u64(..=100) };
    let days = if rng.bool() { 30 } else { -30 };
    let faults = [
        Fault::MessageFaults(MessageFaults { lost: rng.u32(..60), late: rng.u32(..150) }),
        Fault::Partition { others: rng.u64(..size / 2) },
        Fault::Deafen,
        Fault::Mute,
        Fault::CutOneLink,
        Fault::StallDisk,
        Fault::Crash { kept_percent },
        Fault::Reboot { kept_percent },
        Fault::RebootAll { kept_percent },
        Fault::HandOverAndStop,
        Fault::LeaveBehind,
        Fault::ClockJump { days },
        // The longer time is enough for a step, and makes a run three times as long.
        Fault::AllClocksJump { days, seconds: if rng.u32(..4) == 0 { 13 } else { 2 } },
        Fault::Damage(Damage::LostFile),
        Fault::Damage(rng.choice([Damage::LostLog, Damage::CutLog, Damage::ZeroedTail]).unwrap()),
    ];
    if rng.u32(..4) == 0 { Fault::Heal } else { rng.choice(faults).unwrap() }
}

async fn reboot(cluster: &mut Cluster, members: &[u64], kept_percent: u64) {
    members.iter().for_each(|member| cluster.stall_disk(*member, true));
    sleep(Duration::from_millis(120)).await;
    members.iter().for_each(|member| cluster.crash(*member, kept_percent));
    for member in members {
        cluster.start_member(*member).await;
    }
}

async fn inflict(cluster: &mut Cluster, fault: Fault, victim: u64) {
    let all: Vec<u64> = (0..cluster.size).map(|step| (victim - 1 + step) % cluster.size + 1).collect();
    let network = cluster.network.clone();
    let cut = |from: &[u64], to: &[u64]| {
        network.cuts.lock().extend(from.iter().flat_map(|from| to.iter().map(|to| (*from, *to))));
    };
    match fault {
        Fault::MessageFaults(message_faults) => *network.message_faults.lock() = message_faults,
        Fault::Partition { others } => {
            let (few, rest) = all.split_at(1 + others as usize);
            cut(few, rest);
            cut(rest, few);
        }
        Fault::Deafen => cut(&all[1..], &[victim]),
        Fault::Mute => cut(&[victim], &all[1..]),
        Fault::CutOneLink => network.cuts.lock().extend([(victim, all[1]), (all[1], victim)]),
        Fault::StallDisk => cluster.stall_disk(victim, true),
        Fault::Crash { kept_percent } => cluster.crash(victim, kept_percent),
        Fault::Reboot { kept_percent } => reboot(cluster, &[victim], kept_percent).await,
        Fault::RebootAll { kept_percent } => reboot(cluster, &all, kept_percent).await,
        Fault::HandOverAndStop => {
            cluster.hand_over(victim).await;
            cluster.crash(victim, 100);
        }
        Fault::LeaveBehind => {
            cluster.heal().await;
            cluster.crash(victim, 0);
            sleep(Duration::from_secs(2)).await;
            cluster.hand_over(cluster.leader().unwrap_or(victim)).await;
            cluster.start_member(victim).await;
        }
        Fault::ClockJump { days } => cluster.clocks.shift([victim], days),
        Fault::AllClocksJump { days, seconds } => {
            cluster.clocks.shift(all.clone(), days);
            sleep(Duration::from_secs(seconds)).await;
            cluster.clocks.shift(all, 0);
        }
        Fault::Damage(damage) => cluster.damage(victim, damage).await,
        Fault::Heal => cluster.heal().await,
    }
}

/// Injects a run's faults, which accumulate until a `Heal`. Returns what was done, for the report of a failure.
pub async fn inflict_all(cluster: &mut Cluster, mut rng: Rng) -> Vec<String> {
    let (began, mut fault_log) = (tokio::time::Instant::now(), Vec::new());
    for _ in 0..FAULTS_PER_RUN {
        let (fault, anyone, aims_at_leader) = (draw(&mut rng, cluster.size), rng.u64(1..=cluster.size), rng.bool());
        let leader = cluster.leader();
        let victim = leader.filter(|_| aims_at_leader).unwrap_or(anyone);
        fault_log.push(format!("{:?}: {fault:?} for member {victim}, with the leader {leader:?}", began.elapsed()));
        inflict(cluster, fault, victim).await;
        sleep(Duration::from_millis(rng.u64(50..1800))).await;
        if leader.zip(cluster.leader()).is_some_and(|(before, after)| before != after) {
            cluster.network.see("a new leader");
        }
    }
    fault_log
}
