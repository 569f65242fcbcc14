//! What the kernel says about the processes that a test started.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Cell, name, skip};

const CGROUP_MOUNT: &str = "/sys/fs/cgroup";

/// The fields of `/proc/PID/stat` that follow the command's name. The first is the state.
fn stat(pid: u32) -> Option<Vec<String>> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(text.rsplit_once(") ")?.1.split(' ').map(String::from).collect())
}

/// A zombie has ended. Whether it lingers is up to the machine's init.
pub fn is_running(pid: u32) -> bool {
    stat(pid).is_some_and(|fields| fields[0] != "Z")
}

pub fn cpu_seconds(pid: u32) -> f64 {
    let fields = stat(pid).expect("a running process");
    let ticks: f64 = fields[11..=12].iter().map(|ticks| ticks.parse::<f64>().unwrap()).sum();
    ticks / rustix::param::clock_ticks_per_second() as f64
}

/// Its children, their children, and so on.
pub fn descendants(ancestor: u32) -> Vec<u32> {
    let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let parents: Vec<(u32, u32)> = pids.filter_map(|pid| Some((pid, stat(pid)?[1].parse().ok()?))).collect();
    let (mut family, mut next) = (vec![ancestor], 0);
    while let Some(&member) = family.get(next) {
        family.extend(parents.iter().filter(|(_, parent)| *parent == member).map(|(pid, _)| pid));
        next += 1;
    }
    family.split_off(1)
}

fn cgroups(pid: u32) -> Vec<PathBuf> {
    let folder = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let is_hybrid = controllers.is_empty() && Path::new(CGROUP_MOUNT).join("unified").exists();
        Some(Path::new(CGROUP_MOUNT).join(if is_hybrid { "unified" } else { controllers }).join(path))
    };
    fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default().lines().filter_map(folder).collect()
}

/// The cgroups that hold the process and not this test, parents included: those that Omega made for it.
pub fn cgroups_made_for(pid: u32) -> Vec<PathBuf> {
    let own = cgroups(std::process::id());
    let is_new = |folder: &&Path| folder.exists() && !own.iter().any(|own| own.starts_with(folder));
    cgroups(pid).iter().flat_map(|leaf| leaf.ancestors().take_while(is_new)).map(PathBuf::from).collect()
}

/// A cell whose agent enforces limits, or `None` if the test has to be skipped.
pub fn cell_with_limits() -> Option<Cell> {
    let cell = Cell::with_agent();
    let node = name(&cell.real_node()).to_owned();
    let enforced = cell.run(&format!("wait node/{node} --for=condition=LimitsEnforced --timeout=0"));
    if enforced.code != Some(0) {
        assert!(enforced.stderr.contains("LimitsEnforced=False"), "{enforced:?}");
        skip("the agent may not write cgroups here; run the tests as root");
        return None;
    }
    Some(cell)
}
