//! What a run cost in processor time and memory, read from `/proc`.

use std::collections::BTreeMap;
use std::fs::read_to_string;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::cluster::Cluster;

#[derive(Serialize)]
pub struct Cost {
    pub server_cpu_s: f64,
    generator_cpu_s: f64,
    /// The CPU time of other processes. More than a trace means that something else ran, and that the figures are too
    /// low.
    other_cpu_s: f64,
    peak_rss_mib: u64,
    cpu_s_by_process: BTreeMap<String, f64>,
    pub rss_mib_by_process: BTreeMap<String, u64>,
}

/// A reading of the clock ticks used so far.
pub struct Meter {
    machine: u64,
    generator: u64,
    servers: BTreeMap<String, u64>,
}

fn sum_of_fields(line: &str, fields: &[usize]) -> u64 {
    let numbers = line.split_whitespace().enumerate().filter(|(index, _)| fields.contains(index));
    numbers.filter_map(|(_, number)| number.parse::<u64>().ok()).sum()
}

/// Adds fields of a process's `stat`, counted from after the program's name, which may hold spaces.
fn sum_in_stat(pid: u32, fields: &[usize]) -> Result<u64> {
    Ok(sum_of_fields(read_to_string(format!("/proc/{pid}/stat"))?.rsplit(')').next().unwrap_or_default(), fields))
}

/// Returns a process's user and system time.
pub fn process_ticks(pid: u32) -> Result<u64> {
    sum_in_stat(pid, &[11, 12])
}

/// Returns the same for the children of this process that have ended.
pub fn children_ticks() -> Result<u64> {
    sum_in_stat(std::process::id(), &[13, 14])
}

pub fn in_seconds(ticks: u64) -> f64 {
    ticks as f64 / rustix::param::clock_ticks_per_second() as f64
}

/// Rounds up to three decimals.
pub fn rounded_up(figure: f64) -> f64 {
    (figure * 1e3).ceil() / 1e3
}

/// Returns one JSON object with the fields of all the parts.
pub fn joined(parts: impl IntoIterator<Item = Value>) -> Value {
    parts.into_iter().filter_map(|mut part| part.as_object_mut().map(std::mem::take)).flatten().collect()
}

/// The median and the 99th percentile, by nearest rank.
#[derive(Serialize)]
pub struct Percentiles {
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
}

impl Percentiles {
    pub fn of(mut times: Vec<Duration>) -> Percentiles {
        times.sort_unstable();
        let at = |percent: usize| times.get((times.len() * percent).div_ceil(100).saturating_sub(1));
        let [p50_ms, p99_ms] = [50, 99].map(|percent| at(percent).map(|time| rounded_up(time.as_secs_f64() * 1e3)));
        Percentiles { p50_ms, p99_ms }
    }
}

/// Returns the current resident memory of all the cluster's processes together.
pub fn rss_mib(cluster: &Cluster) -> Result<u64> {
    cluster.processes().map(|(_, pid)| memory_mib(pid, "VmRSS:")).sum()
}

/// Returns the size of a file or folder. A file that is deleted meanwhile counts as empty.
pub fn disk_bytes(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk_bytes(&entry.path())).sum(),
        Err(_) => std::fs::metadata(path).map_or(0, |file| file.len()),
    }
}

fn memory_mib(pid: u32, field: &str) -> Result<u64> {
    Ok(process_figure(pid, "status", field)? / 1024)
}

/// Reads the number after `field` in one of a process's files in `/proc`.
pub fn process_figure(pid: u32, file: &str, field: &str) -> Result<u64> {
    let text = read_to_string(format!("/proc/{pid}/{file}"))?;
    Ok(sum_of_fields(text.lines().find(|line| line.starts_with(field)).context("a server process has ended")?, &[1]))
}

impl Meter {
    pub fn read(cluster: &Cluster) -> Result<Meter> {
        let machine = read_to_string("/proc/stat")?;
        Ok(Meter {
            // These fields are all but idle time, waiting for the disk, and time that a hypervisor took.
            machine: sum_of_fields(machine.lines().next().unwrap_or_default(), &[1, 2, 3, 6, 7]),
            generator: process_ticks(std::process::id())?,
            servers: cluster
                .processes()
                .map(|(name, pid)| Ok((name.into(), process_ticks(pid)?)))
                .collect::<Result<_>>()?,
        })
    }

    /// Returns the cost since this reading. A process that started later counts whole.
    pub fn cost(&self, cluster: &Cluster) -> Result<Cost> {
        let now = Meter::read(cluster)?;
        let spent = now.servers.iter().map(|(name, ticks)| (name, ticks - self.servers.get(name).unwrap_or(&0)));
        let (servers, generator) = (spent.clone().map(|(_, ticks)| ticks).sum(), now.generator - self.generator);
        let rss: BTreeMap<String, u64> = cluster
            .processes()
            .map(|(name, pid)| Ok((name.into(), memory_mib(pid, "VmHWM:")?)))
            .collect::<Result<_>>()?;
        Ok(Cost {
            server_cpu_s: in_seconds(servers),
            generator_cpu_s: in_seconds(generator),
            other_cpu_s: in_seconds(now.machine.saturating_sub(self.machine + servers + generator)),
            peak_rss_mib: rss.values().sum(),
            cpu_s_by_process: spent.map(|(name, ticks)| (name.clone(), in_seconds(ticks))).collect(),
            rss_mib_by_process: rss,
        })
    }
}
