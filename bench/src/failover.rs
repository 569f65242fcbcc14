//! Times the pause in writes when the leader of three members is killed, and when one hands over.
//!
//! Writes go out at a steady pace without waiting for replies, so no timeout of the benchmark's own is in the figures.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use omega_core::{Client, Draft, Group, Key, Query};
use rustix::process::Signal;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::cluster::{Cluster, settled_leader};
use crate::note;

const MEMBERS: u64 = 3;
const PROBE_KIND: &str = "ConfigMap";
const PROBE_INTERVAL: Duration = Duration::from_millis(5);
const MAX_PROBES_IN_FLIGHT: usize = 4096;
const WRITING_BEFORE_A_FAULT: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Failover {
    /// Fail if writes have not resumed after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 180, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Where to make the store's temporary folder; it must be on a disk
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    data: PathBuf,
}

#[derive(Serialize)]
struct Report {
    peer: &'static str,
    workload: &'static str,
    members: u64,
    /// The time from `kill -9` of the leader until a write that was sent after its death is acknowledged.
    seconds_without_writes: f64,
    /// The longest time without an acknowledgement after SIGTERM to the leader. The probes' spacing is its floor.
    hand_over_seconds: f64,
    /// The number of elections. Two are needed: one for each leader that was stopped.
    elections: u64,
    acknowledged_writes: usize,
    lost_writes: usize,
    valid: bool,
}

/// The writes so far.
#[derive(Default)]
struct Probes {
    sent: u64,
    acknowledged: Vec<String>,
}

/// How writes fared from a signal until they were served without the member that got it.
struct Outage {
    whole: Duration,
    longest_silence: Duration,
}

impl Failover {
    pub async fn run(&self) -> Result<Value> {
        let (mut cluster, client) = Cluster::start(&self.data, MEMBERS).await?;
        let (mut probes, first_term) = (Probes::default(), cluster.term()?);
        let limit = WRITING_BEFORE_A_FAULT + Duration::from_secs(self.limit.into());
        let late = "the store accepted no write within the limit after its leader went";

        let leader = settled_leader(&client).await?;
        note(format!("killing the leader, member {leader}"));
        let killed =
            timeout(limit, probes.across(&client, &mut cluster, leader, Signal::KILL)).await.context(late)??;
        cluster.start_member(leader).await?;

        let leader = settled_leader(&client).await?;
        note(format!("stopping the leader, member {leader}"));
        let stopped =
            timeout(limit, probes.across(&client, &mut cluster, leader, Signal::TERM)).await.context(late)??;

        let (stored, _) = client.list(Query::kind(PROBE_KIND)).await?;
        let stored: BTreeSet<&str> = stored.iter().map(|probe| probe.name().as_str()).collect();
        let lost_writes = probes.acknowledged.iter().filter(|name| !stored.contains(name.as_str())).count();
        let seconds = |time: Duration| (time.as_secs_f64() * 1e3).ceil() / 1e3;
        Ok(serde_json::to_value(Report {
            peer: "omega",
            workload: "failover",
            members: MEMBERS,
            seconds_without_writes: seconds(killed.whole),
            hand_over_seconds: seconds(stopped.longest_silence),
            elections: cluster.term()? - first_term,
            acknowledged_writes: probes.acknowledged.len(),
            lost_writes,
            valid: lost_writes == 0,
        })?)
    }
}

impl Probes {
    /// Keeps writing before, while and after this signal ends the leader.
    async fn across(&mut self, client: &Client, cluster: &mut Cluster, leader: u64, signal: Signal) -> Result<Outage> {
        let mut fault = pin!(async {
            sleep(WRITING_BEFORE_A_FAULT).await;
            let signalled = Instant::now();
            cluster.end_member(leader, signal)?.await.map(|()| (signalled, Instant::now()))
        });
        let (mut pace, mut in_flight) = (interval(PROBE_INTERVAL), FuturesUnordered::new());
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut replies, mut fault_times) = (Vec::new(), None);
        let signalled = loop {
            tokio::select! {
                times = &mut fault, if fault_times.is_none() => fault_times = Some(times?),
                _ = pace.tick(), if in_flight.len() < MAX_PROBES_IN_FLIGHT => {
                    self.sent += 1;
                    in_flight.push(probe(client, format!("probe-{}", self.sent)));
                }
                Some(reply) = in_flight.next() => {
                    let (name, sent) = reply?;
                    self.acknowledged.push(name);
                    replies.push(Instant::now());
                    if let Some((signalled, _)) = fault_times.filter(|(_, ended)| sent > *ended) {
                        break signalled;
                    }
                }
            }
        };
        while let Some(reply) = in_flight.next().await {
            self.acknowledged.push(reply?.0);
        }
        Ok(Outage::of(signalled, &replies))
    }
}

/// Writes one object, and returns its name and when it was sent.
async fn probe(client: &Client, name: String) -> Result<(String, Instant)> {
    let (sent, draft) = (Instant::now(), Draft::new(Key::new(PROBE_KIND, "default", name.as_str()), json!({})));
    client.commit_group(Group::new().create(draft)).await.context("a write failed")?;
    Ok((name, sent))
}

impl Outage {
    fn of(signalled: Instant, replies: &[Instant]) -> Outage {
        let (mut last, mut longest_silence) = (signalled, Duration::ZERO);
        for reply in replies.iter().filter(|reply| **reply > signalled) {
            (last, longest_silence) = (*reply, longest_silence.max(*reply - last));
        }
        Outage { whole: last - signalled, longest_silence }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_counts_from_the_signal() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let outage = Outage::of(at(100), &[0, 99, 105, 145, 150].map(at));
        assert_eq!((outage.whole.as_millis(), outage.longest_silence.as_millis()), (50, 40));
    }
}
