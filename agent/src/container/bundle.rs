//! A container's `config.json`, after the OCI runtime specification. Limits are not in it: the supervisor sets them.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::users::User;
use super::{Mount, Plan, devices, mounts, seccomp};
use crate::cgroup::Cgroup;
use crate::oom_score;
use crate::process::Process;
use crate::workload::{ALL_CAPABILITIES, Security};

const HIDDEN: &str = "/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats \
    /proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats /sys/devices/virtual/powercap /sys/firmware";
const READ_ONLY: &str = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger";

/// The facts about this machine that go into `config.json`.
pub struct Host {
    /// The capabilities that the agent itself can have, as a bit mask.
    bounding_set: u64,
    devices: Vec<Value>,
    /// The supervisor's OOM score, which the container inherits. It is in the file for commands that are run in the
    /// container later.
    oom_score: Option<i32>,
}

impl Host {
    pub fn survey(plan: &Plan) -> Host {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let bits = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapBnd:")?.trim(), 16).ok());
        let devices = plan.devices.iter().flat_map(|it| devices::at(it)).collect();
        Host { bounding_set: bits.unwrap_or(u64::MAX), devices, oom_score: oom_score::current() }
    }

    /// Returns the capabilities that the container gets on this machine, each with its bit.
    fn capabilities(&self, security: &Security) -> impl Iterator<Item = (usize, &'static str)> {
        let possible = ALL_CAPABILITIES.split(' ').enumerate().filter(|(bit, _)| (self.bounding_set >> bit) & 1 == 1);
        possible.filter(|(_, name)| security.capabilities.contains(*name))
    }

    pub fn capability_bits(&self, security: &Security) -> u64 {
        self.capabilities(security).map(|(bit, _)| 1_u64 << bit).sum()
    }
}

pub fn config(plan: &Plan, process: &Process, user: &User, binds: &[Mount], cgroup: &Cgroup, host: &Host) -> Value {
    // `edits` are the devices, mounts, hooks and variables that the container's GPUs add. They come from the vendor's
    // Container Device Interface (CDI) files, which call them `containerEdits`.
    let (security, edits) = (&plan.security, &plan.edits);
    let capabilities = Vec::from_iter(host.capabilities(security).map(|(_, name)| format!("CAP_{name}")));
    // A device's edits must not put a container in root's group.
    let groups = Vec::from_iter(user.groups.iter().chain(edits.additional_gids.iter().filter(|gid| **gid != 0)));
    let mut env = process.env.clone();
    env.entry("HOME".into()).or_insert_with(|| user.home.clone());

    let has_cgroup_namespace = cgroup.is_unified() && !security.is_privileged;
    let namespaces = [
        ("mount", true),
        ("uts", true),
        ("pid", !plan.shares_pids),
        ("ipc", !plan.shares_ipc),
        ("cgroup", has_cgroup_namespace),
    ];
    let namespaces = namespaces.iter().filter(|(_, is_own)| *is_own).map(|(kind, _)| json!({"type": kind}));
    let namespaces =
        namespaces.chain(plan.network.iter().map(|it| json!({"type": "network", "path": it.to_string_lossy()})));
    let mut devices = Vec::from_iter(edits.device_nodes.iter().map(|node| node.oci_device(user)));
    let of_node = host.devices.iter().filter(|device| devices.iter().all(|own| own["path"] != device["path"]));
    devices.extend(Vec::from_iter(of_node.cloned()));
    let allowed = edits.device_nodes.iter().filter_map(|node| node.oci_rule()).filter(|_| !security.is_privileged);
    let device_rules = [json!({"allow": security.is_privileged, "access": "rwm"})].into_iter().chain(allowed);
    let guarded = |paths: &'static str| Vec::from_iter(paths.split(' ').filter(|_| !security.is_privileged));
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": mounts::ROOT, "readonly": security.has_read_only_root},
        "hostname": plan.hostname,
        "process": {
            "args": process.argv,
            "env": Vec::from_iter(env.iter().map(|(name, value)| format!("{name}={value}"))),
            "cwd": PathBuf::from("/").join(&process.working_dir).to_string_lossy(),
            "user": {"uid": user.uid, "gid": user.gid, "additionalGids": groups, "umask": 0o022},
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
            "noNewPrivileges": !security.may_gain_privileges,
            "oomScoreAdj": host.oom_score,
        },
        "mounts": Vec::from_iter(system_mounts(security.is_privileged).into_iter().chain(added_mounts(plan, binds))),
        "hooks": edits.oci_hooks(),
        "linux": {
            "cgroupsPath": cgroup.path_for_runc().to_string_lossy(),
            "namespaces": Vec::from_iter(namespaces),
            "devices": devices,
            "resources": {"devices": Vec::from_iter(device_rules)},
            "maskedPaths": guarded(HIDDEN),
            "readonlyPaths": guarded(READ_ONLY),
            "seccomp": security.has_seccomp.then(|| seccomp::profile(&security.capabilities)),
        },
    })
}

fn system_mounts(is_privileged: bool) -> [Value; 6] {
    let kernel = if is_privileged { "nosuid noexec nodev rw" } else { "nosuid noexec nodev ro" };
    let mounts = [
        ("/proc", "proc", "nosuid noexec nodev"),
        ("/dev", "tmpfs", "nosuid mode=755 size=64m"),
        ("/dev/pts", "devpts", "nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5"),
        ("/dev/mqueue", "mqueue", "nosuid noexec nodev"),
        ("/sys", "sysfs", kernel),
        ("/sys/fs/cgroup", "cgroup", kernel),
    ];
    mounts.map(|(at, kind, options)| {
        json!({"destination": at, "type": kind, "source": kind, "options": Vec::from_iter(options.split(' '))})
    })
}

/// Returns the volumes and the drivers' files, parents first.
fn added_mounts(plan: &Plan, binds: &[Mount]) -> Vec<Value> {
    let of_drivers = plan.edits.mounts.iter().map(|mount| (&mount.container_path, mount.oci_mount()));
    let mut mounts = Vec::from_iter(binds.iter().map(|mount| (&mount.destination, bind(mount))).chain(of_drivers));
    mounts.sort_by_key(|(destination, _)| destination.components().count());
    mounts.into_iter().map(|(_, mount)| mount).collect()
}

fn bind(mount: &Mount) -> Value {
    let mut options = vec!["rbind", "rprivate", if mount.is_read_only { "ro" } else { "rw" }];
    options.extend(mount.is_recursively_read_only.then_some("rro"));
    json!({
        "destination": mount.destination.to_string_lossy(),
        "type": "bind",
        "source": mount.source.to_string_lossy(),
        "options": options,
    })
}
