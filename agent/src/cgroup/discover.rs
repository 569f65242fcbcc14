//! Finds the cgroup that a process is in, and the limits that it is under.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::{Cgroup, Controller, Folder, Version};

/// The tightest limits among some cgroups and their ancestors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ceiling {
    pub cpu_millis: Option<u64>,
    pub memory_bytes: Option<u64>,
}

pub(super) fn cgroup_of(process: Pid) -> Option<Cgroup> {
    let read = |path: &str| fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    locate(&read(&format!("/proc/{}/cgroup", process.as_raw_pid()))?, &read("/proc/self/mountinfo")?)
}

/// Finds a process's cgroup, given its `/proc/PID/cgroup` and the mount table. A hybrid machine counts as v1, because
/// its unified tree has none of our controllers.
fn locate(membership: &str, mountinfo: &str) -> Option<Cgroup> {
    let (mut folders, mut others) = (Vec::new(), Vec::new());
    let mut unified = None;
    for line in membership.lines() {
        let [_, names, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let controllers: Vec<_> = Controller::ALL.into_iter().filter(|each| lists(names, each.name())).collect();
        if names.is_empty() {
            unified = mounted_at(mountinfo, path, |kind, _| kind == "cgroup2");
        } else if let Some(first) = names.split(',').next()
            && let Some(path) = mounted_at(mountinfo, path, |kind, has| kind == "cgroup" && lists(has, first))
        {
            if controllers.is_empty() { others.push(path) } else { folders.push(Folder { path, controllers }) }
        }
    }
    if !folders.is_empty() {
        others.extend(unified);
        return Some(Cgroup { version: Version::V1, folders, others });
    }
    let folder = Folder { path: unified?, controllers: Controller::ALL.to_vec() };
    Some(Cgroup { version: Version::V2, folders: vec![folder], others: Vec::new() })
}

fn lists(list: &str, name: &str) -> bool {
    list.split(',').any(|each| each == name)
}

/// Returns the folder of `cgroup` in the mount whose type and options are `wanted`. In a container only a part of the
/// hierarchy is mounted, so the mount's root is stripped from the cgroup's path.
fn mounted_at(mountinfo: &str, cgroup: &str, wanted: impl Fn(&str, &str) -> bool) -> Option<PathBuf> {
    mountinfo.lines().rev().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let [_, _, _, root, point, ..] = mount.split(' ').collect::<Vec<_>>()[..] else { return None };
        let [kind, _, options] = filesystem.split(' ').collect::<Vec<_>>()[..] else { return None };
        let below = Path::new(cgroup).strip_prefix(root).ok().filter(|below| !below.starts_with(".."))?;
        wanted(kind, options).then(|| Path::new(point).components().chain(below.components()).collect())
    })
}

impl Ceiling {
    pub(super) fn tightest(self, other: Ceiling) -> Ceiling {
        let lower = |one: Option<u64>, other: Option<u64>| one.into_iter().chain(other).min();
        Ceiling {
            cpu_millis: lower(self.cpu_millis, other.cpu_millis),
            memory_bytes: lower(self.memory_bytes, other.memory_bytes),
        }
    }

    pub(super) fn above(cgroup: &Cgroup) -> Ceiling {
        let tightest = |controller, limit: &dyn Fn(&Path) -> Option<u64>| {
            let ancestors = cgroup.folder(controller)?.ancestors();
            ancestors.take_while(|folder| folder.join("cgroup.procs").exists()).filter_map(limit).min()
        };
        let millis = |quota: u64, period: u64| quota.saturating_mul(1000).checked_div(period);
        match cgroup.version {
            Version::V1 => Ceiling {
                cpu_millis: tightest(Controller::Cpu, &|folder| {
                    millis(number(folder, "cpu.cfs_quota_us", 0)?, number(folder, "cpu.cfs_period_us", 0)?)
                }),
                memory_bytes: tightest(Controller::Memory, &|folder| number(folder, "memory.limit_in_bytes", 0)),
            },
            Version::V2 => Ceiling {
                cpu_millis: tightest(Controller::Cpu, &|folder| {
                    millis(number(folder, "cpu.max", 0)?, number(folder, "cpu.max", 1)?)
                }),
                memory_bytes: tightest(Controller::Memory, &|folder| number(folder, "memory.max", 0)),
            },
        }
    }
}

/// Reads the number at position `word` of a cgroup's file. "No limit" is written `max` or `-1`, and both give `None`.
pub(super) fn number(folder: &Path, file: &str, word: usize) -> Option<u64> {
    super::read(folder, file)?.split_whitespace().nth(word)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HYBRID: &str = "1 0 0:1 / /cg/cpu,cpuacct rw shared:1 - cgroup cgroup rw,cpu,cpuacct\n\
                          2 0 0:2 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
                          3 0 0:3 /box /cg/memory rw - cgroup cgroup rw,memory\n\
                          4 0 0:4 / /cg/unified rw - cgroup2 cgroup2 rw";
    const UNIFIED: &str = "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw,nsdelegate";

    #[test]
    fn locates_the_process_in_each_hierarchy() {
        for (membership, mounts, expected) in [
            ("3:cpuset:/\n2:cpu,cpuacct:/a\n1:memory:/box/b\n0::/", HYBRID, "V1 /cg/cpu,cpuacct/a /cg/memory/b"),
            ("0::/user.slice/a:b.scope", UNIFIED, "V2 /cg/user.slice/a:b.scope"),
            ("0::/", UNIFIED, "V2 /cg"),
            ("0::/../outside", UNIFIED, ""),
            ("0::/", "", ""),
            ("nonsense", "more - nonsense", ""),
        ] {
            let found = locate(membership, mounts).map(|cgroup| {
                cgroup.paths().fold(format!("{:?}", cgroup.version), |text, path| format!("{text} {}", path.display()))
            });
            assert_eq!(found.unwrap_or_default(), expected, "{membership}");
        }
    }

    #[test]
    fn the_ceiling_is_the_tightest_limit_above() {
        let root = tempfile::tempdir().unwrap();
        for (folder, cpu, memory) in [("a", "150000 100000", "4096"), ("a/b", "max 100000", "1024")] {
            let folder = root.path().join(folder);
            fs::create_dir(&folder).unwrap();
            for (file, text) in [("cgroup.procs", ""), ("cpu.max", cpu), ("memory.max", memory)] {
                fs::write(folder.join(file), text).unwrap();
            }
        }
        let folder = Folder { path: root.path().join("a/b"), controllers: Controller::ALL.to_vec() };
        let ceiling = Ceiling::above(&Cgroup { version: Version::V2, folders: vec![folder], others: Vec::new() });
        assert_eq!(ceiling, Ceiling { cpu_millis: Some(1500), memory_bytes: Some(1024) });
    }
}
